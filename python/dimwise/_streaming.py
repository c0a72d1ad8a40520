"""Moments of data that arrives in batches."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dimwise._dispatch import Dims, as_list, call
from dimwise._named import Named
from dimwise._named.names import resolved
from dimwise._public import is_dtensor
from dimwise._sums_of_powers import SumsOfPowers, words_for

_FORMAT = 1


class Moments(torch.nn.Module):
    """The count, mean and variance of all the data so far, and with `order=4` its shape too.

    The statistics are float64, and hold no graph. They are as accurate as one call on all the data.

    Args:
        shape: That of each statistic.
        order: 2, or 4 for `skew` and `kurtosis`.
        skipna: Whether NaN is passed by. If not, it makes NaN of its statistics until `reset`.

    >>> moments = dw.Moments(2)
    >>> for batch in torch.arange(12.0).view(3, 2, 2):
    ...     _ = moments.update(batch)
    >>> moments.mean()
    tensor([5., 6.], dtype=torch.float64)
    """

    __module__ = "dimwise"
    state: Tensor
    version: Tensor

    def __init__(
        self, shape: int | Sequence[int] = (), *, order: int = 2, skipna: bool = False
    ) -> None:
        super().__init__()
        if order not in (2, 4):
            raise ValueError(f"Moments(): order must be 2 or 4, but is {order!r}")
        self.shape, self.order, self.skipna = torch.Size(as_list(shape)), order, bool(skipna)
        state = torch.zeros(words_for(order), *self.shape, dtype=torch.float64)
        self.register_buffer("state", state)
        self.register_buffer("version", torch.tensor(_FORMAT))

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
            raise TypeError("Moments.update(): give each rank x.to_local(), and use all_reduced()")
        dims = tuple(range(x.dim() - len(self.shape))) if dim is None else dim
        state = self.state
        state.copy_(
            call("_add_to_moments", x.detach() if x.requires_grad else x, state, dims, self.skipna)
        )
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
        self._take_in(other.state[: words_for(self.order)].to(self.state.device))
        return self

    def all_reduced(self, group: "torch.distributed.ProcessGroup | None" = None) -> "Moments":
        """A new one with the data of every rank, and the same bits on each.

        >>> import torch.distributed as dist
        >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        >>> dw.Moments().update(torch.tensor([1.0, 2, 6])).all_reduced().mean()
        tensor(3., dtype=torch.float64)
        >>> dist.destroy_process_group()
        """
        states = [
            torch.empty_like(self.state) for _ in range(torch.distributed.get_world_size(group))
        ]
        torch.distributed.all_gather(states, self.state, group)
        total = Moments(self.shape, order=self.order, skipna=self.skipna).to(self.state.device)
        for state in states:
            total._take_in(state)
        return total

    def reset(self) -> "Moments":
        """Forgets all the data.

        >>> dw.Moments().update(torch.tensor([1.0, 2, 6])).reset().count()
        tensor(0)
        """
        self.state.zero_()
        return self

    def count(self) -> Tensor:
        """How many values there have been, in int64.

        >>> dw.Moments().update(torch.tensor([1.0, 2, 6])).count()
        tensor(3)
        """
        return SumsOfPowers(self.state).count.long()

    def mean(self) -> Tensor:
        """The mean, or NaN.

        >>> dw.Moments().update(torch.tensor([1.0, 2, 6])).mean()
        tensor(3., dtype=torch.float64)
        """
        sums = SumsOfPowers(self.state)
        return (sums.pivot + sums.lead) * sums.unit

    def var(self, correction: float = 1) -> Tensor:
        """The variance. It is NaN unless there have been more than `correction` values.

        >>> dw.Moments().update(torch.tensor([1.0, 2, 6])).var()
        tensor(7., dtype=torch.float64)
        """
        sums = SumsOfPowers(self.state)
        return sums.variance(correction) * sums.unit * sums.unit

    def std(self, correction: float = 1) -> Tensor:
        """The square root of `var`.

        >>> dw.Moments().update(torch.tensor([1.0, 2, 6])).std()
        tensor(2.6458, dtype=torch.float64)
        """
        sums = SumsOfPowers(self.state)
        return sums.variance(correction).sqrt() * sums.unit

    def skew(self, bias: bool = False) -> Tensor:
        """The skewness, as `dimwise.skew` has it. NaN for a constant.

        >>> dw.Moments(order=4).update(torch.tensor([0.0, 0, 0, 1])).skew()
        tensor(2.0000, dtype=torch.float64)
        """
        n, biased = self._standardised("skew", 3)
        return (
            biased
            if bias
            else torch.where(n < 3, math.nan, biased * (n * (n - 1)).sqrt() / (n - 2))
        )

    def kurtosis(self, bias: bool = False) -> Tensor:
        """The excess kurtosis, as `dimwise.kurtosis` has it. NaN for a constant.

        >>> dw.Moments(order=4).update(torch.tensor([0.0, 0, 0, 1])).kurtosis()
        tensor(4.0000, dtype=torch.float64)
        """
        n, fourth = self._standardised("kurtosis", 4)
        corrected = ((n + 1) * (fourth - 3) + 6) * (n - 1) / ((n - 2) * (n - 3))
        return fourth - 3 if bias else torch.where(n < 4, math.nan, corrected)

    def extra_repr(self) -> str:
        return f"shape={tuple(self.shape)}, order={self.order}, skipna={self.skipna}"

    def _take_in(self, state: Tensor) -> None:
        self.state.copy_(call("_merge_moments", state, self.state))

    def _standardised(self, name: str, power: int) -> tuple[Tensor, Tensor]:
        if self.order < power:
            raise ValueError(f"Moments.{name}(): needs order=4, but this has order={self.order}")
        sums = SumsOfPowers(self.state)
        moment = sums.moved(power, -sums.lead) / sums.count
        return sums.count, moment / sums.variance(0) ** (power / 2)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        def in_its_own_dtype(buffer: Tensor) -> Tensor:
            changed = fn(buffer)
            return changed if changed.dtype == buffer.dtype else buffer.to(changed.device)

        return super()._apply(in_its_own_dtype, recurse)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """A state that does not fit is reported, and leaves this as it was."""
        errors: list[str] = others[-1]
        state, version = state_dict.get(prefix + "state"), state_dict.get(prefix + "version")
        if version is not None and int(version) != _FORMAT:
            errors.append(
                f"{prefix}version is {int(version)}, "
                f"but this dimwise reads Moments of format {_FORMAT}"
            )
        elif isinstance(state, Tensor) and (state.shape, state.dtype) != (
            self.state.shape,
            torch.float64,
        ):
            errors.append(
                f"{prefix}state is {state.dtype} of shape {tuple(state.shape)}, but that of "
                f"Moments({self.extra_repr()}) is float64 of shape {tuple(self.state.shape)}"
            )
        else:
            super()._load_from_state_dict(state_dict, prefix, *others)
