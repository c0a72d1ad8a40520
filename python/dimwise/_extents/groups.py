"""Statistics of the groups along a dim, and scans within them."""

import math
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, cast

from torch import Tensor
from torch.compiler import is_compiling

from dimwise._calls.public import is_dtensor
from dimwise._calls.spellings import takes_numpy_spellings
from dimwise._calls.types import T
from dimwise._core.dispatch import Dims, as_list, as_number, as_tensor, call, check_storages
from dimwise._core.extension import _C
from dimwise._core.registry import Traits, traits
from dimwise._core.torch_internals import version_of
from dimwise._extents.arguments import check, dim_beside_other, dim_of, position_in
from dimwise._extents.decay import Decay, one_decay
from dimwise._extents.labels import (
    are_sparse,
    as_indices,
    can_stay_unsorted,
    count_from,
    needs_sort,
    renumbered,
    stream_of,
    with_version,
)
from dimwise._extents.methods import with_methods
from dimwise._extents.moving import Ewm, Expanding, Rolling, ewm_on, rolling_on
from dimwise._extents.ops import FUNCTIONS
from dimwise._extents.request import can_look_at
from dimwise._extents.statistics import GroupStatistics
from dimwise._extents.timeline import ALL_SO_FAR, Closed, Timeline, plain
from dimwise._functions.quantiles import with_its_dtype
from dimwise._named import Named, method, position_of
from dimwise._named.names import positions_of, without
from dimwise._named.tensor import as_named, unwrapped, wrap


@with_methods("group")
@dataclass(frozen=True, eq=False)
class GroupBy(GroupStatistics[T, None]):
    """The groups that `groupby` gives. For annotations, `GroupBy[Tensor]` or `GroupBy[Named]`.

    A statistic has one dim of `num_groups` in the place of the first of `dim`, and is `fill_value`
    for a group that has too few values. A scan or softmax has the input's shape, and is
    `fill_value` for an element that is in no group. Dtypes are those of the function for a whole
    dim. `dtype` casts each element first in sums, products and means, and otherwise rounds the
    result. `out` is where to write.

    >>> isinstance(dw.groupby(torch.ones(2), torch.tensor([0, 1])), dw.GroupBy)
    True
    """

    input: T
    dim: tuple[int, ...]
    num_groups: int
    labels: Tensor | None
    offsets: Tensor | None
    skipna: bool
    name: str | None = None
    # The version counter of the labels or offsets, or None if this holds a copy of its own.
    _version: int | None = field(default=None, repr=False)
    _sorts_lazily: bool = field(default=False, repr=False)  # It waits for a method that needs it.
    _sorted: list[Tensor] = field(default_factory=list, repr=False)  # the offsets and the order
    # The stream of a method that sorted. Another stream has no reason to have waited for that.
    _sorted_on: list[int] = field(default_factory=list, repr=False)
    _checked: list[Tensor] = field(default_factory=list, repr=False)  # a copy of offsets, or none
    _renumbered: list["GroupBy[Any]"] = field(default_factory=list, repr=False)  # one or none

    def rolling(
        self,
        window: float | timedelta,
        min_periods: int | None = None,
        center: bool = False,
        *,
        times: Any = None,
        closed: Closed = "right",
        skipna: bool | None = None,
    ) -> Rolling[T]:
        """`dimwise.rolling` within each group. The results are in the input's order.

        `times` needs to be in order only within each group. `skipna` is by default the groups' own.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).rolling(2).sum()
        tensor([nan, nan, 3., 9.])
        """
        timeline, skips = self._timeline("rolling"), self.skipna if skipna is None else skipna
        return rolling_on(
            timeline, self.input, window, self.dim[0], min_periods, center, times, closed, skips
        )

    def expanding(self, min_periods: int = 1, *, skipna: bool | None = None) -> Expanding[T]:
        """`dimwise.expanding` within each group. The results are in the input's order.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).expanding().mean()
        tensor([1.0000, 3.0000, 1.5000, 4.5000])
        """
        check("expanding", "min_periods", min_periods, "at least 0", lambda n: n >= 0)
        timeline, skips = self._timeline("expanding"), self.skipna if skipna is None else skipna
        return Expanding(self.input, self.dim[0], min_periods, skips, timeline)

    def ewm(
        self,
        *,
        alpha: Decay | None = None,
        span: Decay | None = None,
        com: Decay | None = None,
        halflife: Decay | timedelta | None = None,
        times: Any = None,
        adjust: bool = True,
        ignore_na: bool = False,
        min_periods: int = 0,
        skipna: bool | None = None,
    ) -> Ewm[T]:
        """`dimwise.ewm` within each group. The results are in the input's order.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).ewm(alpha=0.5, adjust=False).mean()
        tensor([1.0000, 3.0000, 1.5000, 4.5000])
        """
        name, value = one_decay(alpha, span, com, halflife)
        timeline, skips = self._timeline("ewm"), self.skipna if skipna is None else skipna
        return ewm_on(
            timeline,
            self.input,
            self.dim[0],
            name,
            value,
            times,
            adjust,
            ignore_na,
            min_periods,
            skips,
        )

    def _timeline(self, extent: str) -> Timeline:
        if len(self.dim) != 1 or not self.input.shape:
            raise ValueError(f"{extent}(): needs groups along one dim, but has dims {self.dim}")
        is_valid = self._sort_is_valid()
        if self.labels is None:
            assert self.offsets is not None
            if self.offsets.shape[0] != self.num_groups + 1:
                raise RuntimeError(
                    f"{extent}(): offsets must have one more element than num_groups"
                )
            check_storages(extent, offsets=self.offsets)
            # A copy, since the extent may outlive a change to the caller's.
            return Timeline(plain(self.offsets).clone(), reach=ALL_SO_FAR)
        length = self.input.shape[position_in(extent, self.input, self.dim[0])]
        if self.labels.shape != (length,):
            raise RuntimeError(
                f"{extent}(): labels must have the size of dim, {length}, "
                f"but has shape {tuple(self.labels.shape)}"
            )
        if self._has_sparse_labels():
            return self._without_empty_groups()._timeline(extent)
        kept = is_valid and self._sort_for(traits("group_cumsum"))
        offsets, order = kept or call("_sort_groups", plain(self.labels), self.num_groups)
        return Timeline(offsets, order, reach=ALL_SO_FAR)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out a sort that is tied to a stream, since a copy may live on another device."""
        self._sort_is_valid()
        state: dict[str, Any] = vars(self) | {"_checked": [], "_renumbered": []}
        return state | {"_sorted": [], "_sorted_on": []} if self._sorted_on else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Records the version again, since the tensors of a copy have counters of their own."""
        name = "offsets" if state["labels"] is None else "labels"
        indices, version = with_version(state[name])
        vars(self).update(state, **{name: indices}, _version=version, _checked=[])

    def _sort_is_valid(self) -> bool:
        """Whether the kept sort may be used. It raises if the labels or offsets have changed.

        A compiled graph cannot read their version, so there every method ignores the kept sort.
        """
        if self._version is None:
            return True
        if is_compiling():
            return False
        name = "offsets" if self.labels is None else "labels"
        if version_of(getattr(self, name)) != self._version:
            raise RuntimeError(
                f"groupby(): {name} has been modified by an in-place operation since these groups "
                f"were made; call groupby() again, or give it {name}.clone()"
            )
        return True

    def _sort(self) -> None:
        """Sorts the labels and keeps the result."""
        if self.labels is None or self._sorted:
            return
        # Each shard of a DTensor sorts its own labels.
        if is_dtensor(unwrapped(self.input)) or is_dtensor(self.labels):
            return
        if self._sorts_lazily and self.labels.is_cuda:
            if (stream := stream_of(self.labels)) is None:
                return
            self._sorted_on.append(stream)
        # Assigning to the slice is safe if another thread is sorting too.
        self._sorted[:] = call("_sort_groups", self.labels, self.num_groups)

    def _sort_for(self, op: Traits) -> list[Tensor]:
        """The kept sort, or nothing if the op needs none or this stream could overtake the sort.

        Earlier methods have no bearing on whether an op gets it. So a checkpointed function saves
        the same tensors when it runs again.
        """
        if self._sorts_lazily:
            if not needs_sort(op, unwrapped(self.input), self.dim, self.num_groups):
                return []
            self._sort()
        if self._sorted_on and self.labels is not None:
            return self._sorted if set(self._sorted_on) == {stream_of(self.labels)} else []
        return self._sorted

    def _checked_offsets(self, op: str) -> Tensor | None:
        """The offsets. On the CPU they are checked and copied once, and a GPU checks as it goes."""
        offsets, x = self.offsets, unwrapped(self.input)
        if offsets is None or not (can_look_at(offsets) and can_look_at(x)) or x.dim() == 0:
            return offsets
        if not self._checked:
            steps = math.prod([x.shape[position_in(op, x, d)] for d in self.dim])
            self._checked[:] = [_C.checked_copy(op, offsets, steps)]
        return self._checked[0]

    def _has_sparse_labels(self) -> bool:
        if not self._sorts_lazily or is_compiling() or is_dtensor(unwrapped(self.input)):
            return False
        return self.labels is not None and are_sparse(self.labels, self.num_groups)

    def _without_empty_groups(self) -> "GroupBy[Any]":
        """The same groups, numbered so that there are no more of them than steps."""
        labels = cast("Tensor", self.labels)
        # Another stream has no reason to have waited for labels that were renumbered on a GPU.
        if not self._renumbered or labels.is_cuda:
            labels = renumbered(labels, self.num_groups)
            self._renumbered[:] = [
                groupby(unwrapped(self.input), labels, self.dim, labels.numel(), skipna=self.skipna)
            ]
        return self._renumbered[0]

    def _renamed(self, statistic: Any, to_groups: bool) -> Any:
        """Swaps between `name` and the name that the ops give the groups' dim: that of `dim[0]`."""
        if self.name is None or not isinstance(statistic, Named):
            return statistic
        own = as_named(self.input).names[self.dim[0]]
        old, new = (own, self.name) if to_groups else (self.name, own)
        return wrap(
            statistic._view, tuple([new if name == old else name for name in statistic.names])
        )

    def _compute(self, op: str, arguments: dict[str, Any]) -> Any:
        """Every method ends here, with its own arguments and the fields by name."""
        about, out = traits(op), arguments["out"]
        if "q" in arguments:
            arguments["q"] = _as_fractions(arguments["q"], self.input)
        if "result" in arguments:  # `broadcast` reads only the input's shape.
            arguments["input"] = self.input.detach()
            arguments["result"] = self._renamed(arguments["result"], to_groups=False)
        if "other" in arguments:
            arguments["dim"] = [
                dim_beside_other(str(about.statistic), self.input, d) for d in self.dim
            ]
        is_valid = self._sort_is_valid()
        if self._has_sparse_labels() and not about.drops_dim and "result" not in arguments:
            # No result has an element for each group, so the empty groups need not exist.
            dense = self._without_empty_groups()
            return dense._compute(
                op, arguments | {"labels": dense.labels, "num_groups": dense.num_groups}
            )
        kept = is_valid and self._sort_for(about)
        arguments["offsets"], arguments["order"] = kept or (self._checked_offsets(op), None)
        if self.name is None or not about.drops_dim:
            return FUNCTIONS[op](**arguments)
        arguments["out"] = self._renamed(out, to_groups=False)
        result = FUNCTIONS[op](**arguments)
        return out if isinstance(out, Named) else self._renamed(result, to_groups=True)


def _as_fractions(q: Any, input: object) -> Any:
    """The op takes `q` as a tensor. A number is checked here, where that waits for no device."""
    if (number := as_number(q)) is not None and not 0 <= number <= 1:
        raise RuntimeError(f"group_quantile() q must be in the range [0, 1] but got {number}")
    return as_tensor(with_its_dtype(q, input), input)


def _check_name(name: str, input: Tensor | Named, dims: list[int]) -> None:
    if not isinstance(input, Named) or not isinstance(name, str):
        raise TypeError("groupby(): name must be a string, and needs a Named input")
    positions = positions_of("groupby", dims, input.names)
    if input.names[positions[0]] is None or name in without(input.names, positions):
        raise RuntimeError(
            f"groupby(): name {name!r} must replace a named dim, and differ from those that stay; "
            f"the names are {input.names}"
        )


@method
@takes_numpy_spellings
def groupby(
    input: T,
    labels: Tensor | Named | None = None,
    dim: Dims = None,
    num_groups: int | None = None,
    *,
    offsets: Tensor | Named | None = None,
    skipna: bool = True,
    name: str | None = None,
) -> GroupBy[T]:
    """The groups along `dim`, whose methods give a statistic of each, or scan within them.

    Args:
        input: Any real dtype. NaN is missing, and infinity is a value.
        labels: Integers with the sizes of `dim`, in any order. A negative one is in no group.
        dim: One dim or several. Required, unless `input` has one, or `labels` name theirs.
        num_groups: By default the highest label plus one. Finding that waits for a GPU.
        offsets: Instead of labels: where each group starts, and where the last ends.
        skipna: If false, a NaN makes NaN of every result that covers it.
        name: The name of the groups' dim, for a Named input. By default, the name of `dim[0]`.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.groupby(x, torch.tensor([0, 1, 0, 1])).sum()
    tensor([3., 9.])
    >>> dw.groupby(x, offsets=torch.tensor([0, 3, 4])).mean()
    tensor([2., 6.])
    """
    if (labels is None) == (offsets is None):
        raise TypeError("groupby(): takes either labels or offsets")
    named, given = as_named(input), as_named(labels)
    if dim is None and isinstance(given, Named) and isinstance(named, Named):
        dim = [each for each in named.names if each is not None and each in given.names] or None
    dims = as_list(dim_of("groupby", input, dim))
    names = named.names if isinstance(named, Named) else (None,) * len(input.shape)
    dims = [position_of("groupby", d, names) if isinstance(d, str) else d for d in dims]
    if name is not None:
        _check_name(name, input, dims)

    if offsets is not None:
        offsets, version = with_version(as_indices("offsets", offsets, []))
        if offsets.dim() != 1 or offsets.shape[0] == 0:
            raise RuntimeError(
                f"groupby(): offsets must have one dim, and one more element than there are "
                f"groups, but has shape {tuple(offsets.shape)}"
            )
        count = offsets.shape[0] - 1 if num_groups is None else num_groups
        return GroupBy(input, tuple(dims), count, None, offsets, skipna, name, version)

    grouped = [names[d] if -len(names) <= d < len(names) else None for d in dims]
    labels, version = with_version(as_indices("labels", labels, grouped))
    count = count_from(labels) if num_groups is None else num_groups
    is_lazy = can_stay_unsorted(labels, math.prod(input.shape), count)
    groups = GroupBy(input, tuple(dims), count, labels, None, skipna, name, version, is_lazy)
    if not is_lazy and groups._sort_is_valid():
        groups._sort()
    return groups
