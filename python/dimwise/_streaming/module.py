"""Moments of data that arrives in batches."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dimwise._calls.public import is_dtensor
from dimwise._calls.spellings import takes_numpy_spellings
from dimwise._core.dispatch import Dims, as_list, call, call_one
from dimwise._core.registry import STATISTICS
from dimwise._core.sums_of_powers import SumsOfPowers, has_whole_counts_and_units, words_for
from dimwise._core.torch_internals import is_exporting, is_replica, version_of
from dimwise._named import Named
from dimwise._named.names import resolved
from dimwise._streaming import ranks
from dimwise._streaming.loading import refusal
from dimwise._streaming.ranks import WHOLE
from dimwise._streaming.recomputation import History
from dimwise._streaming.state import (
    is_plain_cpu,
    is_tally,
    lock_of,
    new_tally,
    require,
    snapshot,
    take_in,
)

_AVERAGED = (
    "Moments: its buffers have been averaged or edited, and are no longer the statistics of any "
    "data. Copy them instead: give AveragedModel or WeightAveraging use_buffers=False"
)
_OVERWRITTEN = (
    "Moments: the data of one rank has replaced that of another, as happens when "
    "DistributedDataParallel broadcasts buffers or torch.distributed.checkpoint loads them. "
    "Use Moments(sync=True), or keep each rank's Moments out of both"
)
_COUNTED_TWICE = (
    "Moments.all_reduced(): several ranks hold the same data, from one checkpoint or an earlier "
    "all_reduced(), and it would be counted once for each. Use Moments(sync=True), or reduce only "
    "each rank's new data and merge() the result into the old"
)


class Moments(torch.nn.Module):
    """The count, mean and variance of all the data so far, and with `order=4` two more moments.

    The statistics are float64, and hold no graph. They are as accurate as one call on all the data.

    Args:
        shape: The shape of each statistic.
        order: 2, or 4 for `skew` and `kurtosis`.
        skipna: Whether NaN is skipped. If not, it makes NaN of its statistics until `reset`.
        sync: Whether `update` takes in the batches of all the ranks, which must all call it.
        process_group: With `sync`, the ranks among which the data is divided. By default, all.

    >>> moments = dw.Moments(2)
    >>> for batch in torch.arange(12.0).view(3, 2, 2):
    ...     _ = moments.update(batch)
    >>> moments.mean()
    tensor([5., 6.], dtype=torch.float64)
    """

    __module__ = "dimwise"
    state: Tensor
    version: Tensor
    tally: Tensor

    def __init__(
        self,
        shape: int | Sequence[int] = (),
        *,
        order: int = 2,
        skipna: bool = False,
        sync: bool = False,
        process_group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        super().__init__()
        if order not in (2, 4):
            raise ValueError(f"Moments(): order must be 2 or 4, but is {order!r}")
        if process_group is not None and not sync:
            raise ValueError("Moments(): process_group is used only with sync=True")
        self.shape, self.order, self.skipna = torch.Size(as_list(shape)), order, bool(skipna)
        state = torch.zeros(words_for(order), *self.shape, dtype=torch.float64)
        self.register_buffer("state", state)
        self.register_buffer("version", torch.tensor(WHOLE))
        self._add_safeguards(bool(sync), process_group)

    def _add_safeguards(self, sync: bool, group: "torch.distributed.ProcessGroup | None") -> None:
        self.register_buffer("tally", new_tally(self.state.device), persistent=False)
        self.sync, self._group, self._history = sync, ranks.GroupReference(group), History()
        # The rank that has put its own data in. Unlike `version`, no broadcast can overwrite this.
        self._holder = WHOLE
        self._checked_signature: tuple[int, int] | None = None

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes)  # type: ignore[no-untyped-call]
        if "sync" not in attributes:  # It was pickled by dimwise 0.2.0.
            self._add_safeguards(False, None)
        self._checked_signature = None

    def update(self, x: Tensor | Named, dim: Dims = None) -> "Moments":
        """Takes in a batch, whose `dim` is reduced. By default, that is the dims before `shape`.

        >>> dw.Moments(3).update(torch.ones(2, 3, 4), dim=(0, 2)).count()
        tensor([8, 8, 8])
        """
        if isinstance(x, Named):
            dim = resolved("update", dim, x.names)
            x = x.tensor
        if not isinstance(x, Tensor):
            raise TypeError(f"Moments.update(): x must be a Tensor, not {type(x).__name__}")
        if type(x) is not Tensor and is_dtensor(x):
            raise TypeError(
                "Moments.update(): give each rank x.to_local(), and use sync=True or all_reduced()"
            )
        dims = tuple(range(x.dim() - len(self.shape))) if dim is None else dim
        if not self._admits_write():
            return self
        if x.requires_grad:
            x = x.detach()
        holder = ranks.this_holder()
        if holder == WHOLE:
            self._take_in(x, dims)
        elif self.sync:
            batch = call("_add_to_moments", x, torch.zeros_like(self.state), dims, self.skipna)
            self._take_in(ranks.pooled_batches(batch, self.state, self._group.get()))
        elif is_exporting():  # An exported program belongs to no rank.
            self._take_in(x, dims)
        else:
            self._add_to_share(holder, x, dims)
        return self

    def merge(self, other: "Moments") -> "Moments":
        """Takes in the data of another, which has the same shape and at least the same order.

        >>> earlier = dw.Moments().update(torch.tensor([1.0, 2, 6]))
        >>> earlier.merge(dw.Moments().update(torch.tensor([7.0]))).mean()
        tensor(4., dtype=torch.float64)
        """
        if not isinstance(other, Moments):
            raise TypeError(f"Moments.merge(): other must be a Moments, not {type(other).__name__}")
        if other.order < self.order:
            raise ValueError(
                f"Moments.merge(): has order {self.order}, but other only {other.order}"
            )
        if not self._admits_write():
            return self
        device, holder = self.state.device, ranks.this_holder()
        more = other._checked_state()[: words_for(self.order)].to(device)
        version = other.version.to(device)
        if holder == WHOLE or is_exporting():
            self._take_in(more)
        elif self.sync:
            require(
                version == WHOLE,
                "Moments.merge(): other has only one rank's data, but with sync=True this has "
                "every rank's. Merge other.all_reduced()",
            )
            self._take_in(more)
        else:
            require(self._is_held_by(holder), _OVERWRITTEN)
            fingerprint = ranks.fingerprint_of(self.state, self.version) + ranks.fingerprint_of(
                more, version
            )
            stays_whole = (self.version == WHOLE) & (version == WHOLE)
            self._take_in(more)
            share = ranks.version_of_share(holder, fingerprint)
            self.version.copy_(torch.where(stays_whole, WHOLE, share))
        return self

    def all_reduced(self, group: "torch.distributed.ProcessGroup | None" = None) -> "Moments":
        """A new one with the data of every rank, and the same bits on each.

        With `sync=True` this already has that data, so the ranks only check that they agree.

        >>> import torch.distributed as dist
        >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        >>> dw.Moments().update(torch.tensor([1.0, 2, 6])).all_reduced().mean()
        tensor(3., dtype=torch.float64)
        >>> dist.destroy_process_group()
        """
        total = Moments(self.shape, order=self.order, skipna=self.skipna).to(self.state.device)
        if self.sync:
            if group is not None and group is not (
                self._group.get() or torch.distributed.group.WORLD
            ):
                raise ValueError(
                    "Moments.all_reduced(): with sync=True it has the data of its own "
                    "process_group, so leave group out"
                )
            total.sync, total._group = True, self._group
            total.state.copy_(self._checked_state())
            if ranks.this_holder() != WHOLE:
                # An exchange of empty batches raises if the ranks' data differs after all.
                ranks.pooled_batches(torch.zeros_like(total.state), total.state, self._group.get())
            return total
        # The ranks share their findings first, so that all of them raise and none is left waiting.
        state, tally = self._snapshot()
        is_sound = (has_whole_counts_and_units(state) & is_tally(tally)).all()
        is_own = is_sound.new_ones(()) & self._is_held_by(ranks.this_holder())
        findings = torch.stack([is_sound, is_own, ranks.fingerprint_of(state, self.version)])
        are_sound, are_own, fingerprints = ranks.gathered(findings, group).unbind(1)
        require(are_sound == 1, _AVERAGED)
        require(are_own == 1, _OVERWRITTEN)
        ordered = fingerprints.sort().values
        require((ordered[1:] != ordered[:-1]) | (ordered[1:] == 0), _COUNTED_TWICE)
        total.state.copy_(ranks.pooled(ranks.gathered(state, group)))
        return total

    def reset(self) -> "Moments":
        """Forgets all the data.

        >>> dw.Moments().update(torch.tensor([1.0, 2, 6])).reset().count()
        tensor(0)
        """
        if not self._admits_write():
            return self
        if is_dynamo_compiling():
            self._clear()
        else:
            with lock_of(self.state):
                self._clear()
        return self

    def reset_parameters(self) -> None:
        """`reset`, by the name that FSDP calls on a module that was built on the meta device.

        >>> dw.Moments().reset_parameters()
        """
        self.reset()

    def count(self) -> Tensor:
        """How many values there have been, in int64.

        >>> dw.Moments().update(torch.tensor([1.0, 2, 6])).count()
        tensor(3)
        """
        count = self._checked_state()[0]
        if not is_exporting():
            require(count < 2.0**63, "Moments.count(): overflows int64. Merge each part only once")
        return count.round().long()

    def mean(self) -> Tensor:
        """The mean, or NaN.

        >>> dw.Moments().update(torch.tensor([1.0, 2, 6])).mean()
        tensor(3., dtype=torch.float64)
        """
        return self._read("mean", 0)

    @takes_numpy_spellings
    def var(self, correction: float = 1) -> Tensor:
        """The variance. It is NaN unless there have been more than `correction` values.

        >>> dw.Moments().update(torch.tensor([1.0, 2, 6])).var()
        tensor(7., dtype=torch.float64)
        """
        return self._read("var", correction)

    @takes_numpy_spellings
    def std(self, correction: float = 1) -> Tensor:
        """The square root of `var`.

        >>> dw.Moments().update(torch.tensor([1.0, 2, 6])).std()
        tensor(2.6458, dtype=torch.float64)
        """
        return self._read("std", correction)

    def skew(self, bias: bool = False) -> Tensor:
        """The skewness, as `dimwise.skew` defines it. NaN for a constant.

        >>> dw.Moments(order=4).update(torch.tensor([0.0, 0, 0, 1])).skew()
        tensor(2.0000, dtype=torch.float64)
        """
        n, biased = self._standardised("skew", 3)
        corrected = biased * (n * (n - 1)).sqrt() / (n - 2)
        return biased if bias else torch.where(n < 3, math.nan, corrected)

    def kurtosis(self, bias: bool = False) -> Tensor:
        """The excess kurtosis, as `dimwise.kurtosis` defines it. NaN for a constant.

        >>> dw.Moments(order=4).update(torch.tensor([0.0, 0, 0, 1])).kurtosis()
        tensor(4.0000, dtype=torch.float64)
        """
        n, fourth = self._standardised("kurtosis", 4)
        corrected = ((n + 1) * (fourth - 3) + 6) * (n - 1) / ((n - 2) * (n - 3))
        return fourth - 3 if bias else torch.where(n < 4, math.nan, corrected)

    def extra_repr(self) -> str:
        options = f"shape={tuple(self.shape)}, order={self.order}, skipna={self.skipna}"
        return options + ", sync=True" * self.sync

    def _admits_write(self) -> bool:
        """Whether to write. It is False while activation checkpointing repeats a forward pass."""
        if is_replica(self):
            raise RuntimeError(
                "Moments: DataParallel throws its replicas away, and this data with them. Update "
                "the Moments outside it, or use DistributedDataParallel and Moments(sync=True)"
            )
        return self._history.admits_write()

    def _take_in(self, more: Tensor, dims: Dims = None) -> None:
        buffers: Any = self._buffers  # Module.__getattr__ would add a fifth to a small update.
        take_in(buffers["state"], buffers["tally"], more, dims, self.skipna)

    def _add_to_share(self, holder: int, x: Tensor, dims: Dims) -> None:
        """Adds a batch that only this rank has, and marks the state as this rank's share."""
        require(self._is_held_by(holder), _OVERWRITTEN)
        if self._holder == holder:
            self._take_in(x, dims)
            return
        version = ranks.version_of_share(holder, ranks.fingerprint_of(self.state, self.version))
        self._take_in(x, dims)
        self.version.copy_(version)
        self._holder = holder

    def _is_held_by(self, holder: int) -> Any:
        """Whether the state is that rank's share, or is whole and has replaced no share."""
        version: Any = self._buffers["version"]
        version = version.item() if is_plain_cpu(version) else version
        is_share = ranks.holder_in(version) == holder
        return is_share | (version == WHOLE) if self._holder == WHOLE else is_share

    def _clear(self) -> None:
        self.state.zero_()
        self.version.fill_(WHOLE)
        self.tally.copy_(new_tally(self.tally.device))
        self._holder = WHOLE

    def _snapshot(self, copies: bool = True) -> tuple[Tensor, Tensor]:
        buffers: Any = self._buffers
        if (dtype := buffers["state"].dtype) != torch.float64:
            raise RuntimeError(
                f"Moments: its state has been cast to {dtype}, which loses data. "
                "Leave it out of mixed precision for buffers, such as FSDP's buffer_dtype"
            )
        if not is_dynamo_compiling():
            self._history.note_read()
        both = buffers["state"], buffers["tally"]
        return snapshot(*both) if copies else both

    def _signature(self) -> tuple[int, int] | None:
        """Changes when the state is written and the tally is not. It is None if that is unknown."""
        buffers: Any = self._buffers
        state, tally = buffers["state"], buffers["tally"]
        if is_dynamo_compiling() or state.is_inference() or tally.is_inference():
            return None
        return id(state), version_of(state) - version_of(tally)

    def _checked_state(self, copies: bool = True) -> Tensor:
        """The state, which only a caller that holds its lock need not have copied.

        It raises if anything but this class has changed the state.
        """
        if is_exporting():
            return self.state
        signature = self._signature()
        state, tally = self._snapshot(copies)
        require(tally.is_meta or is_tally(tally), _AVERAGED)
        # Averaged state_dicts do not show in the tally, which is not saved. Checking the state
        # itself costs more than a read, so it is done only after an outside write.
        if signature is None or signature != self._checked_signature:
            require(has_whole_counts_and_units(state), _AVERAGED)
            if signature is not None:
                self._checked_signature = signature
        if (holder := ranks.this_holder()) != WHOLE:
            # A Moments that another rank has pickled and sent here can be read and merged.
            require(
                self._is_held_by(holder if self._holder == WHOLE else self._holder), _OVERWRITTEN
            )
        return state

    def _read(self, statistic: str, correction: float) -> Tensor:
        number = STATISTICS[statistic].number
        if is_dynamo_compiling():
            return call_one("_read_moments", None, self._checked_state(), number, correction)
        with lock_of(self._buffers["state"]):  # type: ignore[arg-type]
            return call_one("_read_moments", None, self._checked_state(False), number, correction)

    def _standardised(self, name: str, power: int) -> tuple[Tensor, Tensor]:
        """The count, and the central moment of this power over that power of the deviation."""
        if self.order < power:
            raise ValueError(f"Moments.{name}(): needs order=4, but this has order={self.order}")
        sums = SumsOfPowers(self._checked_state())
        moment = sums.moved(power, -sums.mean_offset) / sums.count
        return sums.count, moment / sums.variance(0) ** (power / 2)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follows a move to another device, but keeps the buffers' dtypes and values."""
        was_meta = self.state.is_meta

        def with_its_dtype_and_values(buffer: Tensor) -> Tensor:
            changed = fn(buffer)
            if changed.dtype != buffer.dtype:
                changed = torch.empty_like(buffer, device=changed.device)
            if changed is not buffer and not buffer.is_meta:
                changed.copy_(buffer)  # to_empty() gives uninitialised memory
            return changed

        super()._apply(with_its_dtype_and_values, recurse)  # type: ignore[no-untyped-call]
        if was_meta:
            self._clear()
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        self._checked_state()
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *others: Any
    ) -> None:
        """Reports a state that does not fit as an error, and then changes nothing."""
        errors: list[str] = others[-1]
        keys = prefix + "state", prefix + "version"
        if not any(key in state_dict for key in keys):
            super()._load_from_state_dict(state_dict, prefix, metadata, *others)
            return
        state, version = map(state_dict.get, keys)
        name, assign = f"Moments({self.extra_repr()})", metadata.get("assign_to_params_buffers")
        if reason := refusal(state, version, self.state, prefix, name, self.sync, bool(assign)):
            errors.append(reason)
            return
        # torch would load the state before it reports these, and does not say if it is strict.
        known = {*self._buffers, *self._parameters, *self._modules, "_extra_state"} - {"tally"}
        for key in state_dict:
            if key.startswith(prefix) and key[len(prefix) :].partition(".")[0] not in known:
                errors.append(f"{name} has no {key}. Take that out of the state_dict")
                return
        # With assign=True, two modules that loaded one state_dict would otherwise share a state.
        state = state_dict[keys[0]].detach().clone()
        state_dict[keys[0]] = state
        state_dict[keys[1]] = state_dict[keys[1]].to(state.device, torch.int64, copy=True)
        with lock_of(self.state):
            super()._load_from_state_dict(state_dict, prefix, metadata, *others)
            if self.tally.device != self.state.device:
                self.tally = new_tally(self.state.device)
            self.tally.copy_(new_tally(self.state.device))
        self._holder = WHOLE
