"""The fields of a GroupBy, and what it keeps from one method to the next: the sort of its labels,
and the checked copy of its offsets.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Generic, cast

from torch import Tensor
from torch.compiler import is_compiling

from dimwise._calls.composing import plain
from dimwise._calls.public import is_dtensor
from dimwise._calls.types import T
from dimwise._core.dispatch import call, can_look_at, check_storages
from dimwise._core.extension import _C
from dimwise._core.registry import Traits, traits
from dimwise._extents.arguments import position_in
from dimwise._extents.labels import (
    are_sparse,
    can_stay_unsorted,
    check_unchanged,
    lasting,
    needs_sort,
    renumbered,
    stream_of,
    with_version,
)
from dimwise._extents.rows import Rows
from dimwise._extents.timeline import ALL_SO_FAR, Timeline
from dimwise._named.tensor import unwrapped


@dataclass(frozen=True, eq=False)
class Grouping(Generic[T]):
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
    _places: list[Tensor] = field(default_factory=list, repr=False)  # the order's inverse, or none
    _renumbered: list[Any] = field(default_factory=list, repr=False)  # one Grouping, or none
    # For labels that differ from row to row: how the dims join, and the groups along that.
    _rows: Rows | None = field(default=None, repr=False)
    _flat: Any = field(default=None, repr=False)

    @classmethod
    def _by_labels(
        cls,
        input: Any,
        dims: list[int],
        count: int,
        labels: Tensor,
        skipna: bool,
        name: str | None = None,
    ) -> Any:
        labels, version = with_version(labels)
        is_lazy = can_stay_unsorted(labels, math.prod(input.shape), count)
        groups = cls(input, tuple(dims), count, labels, None, skipna, name, version, is_lazy)
        if not is_lazy and groups._sort_is_valid():
            groups._sort()
        return groups

    def _timeline(self, extent: str) -> Timeline:
        if len(self.dim) != 1 or not self.input.shape:
            raise ValueError(
                f"{extent}(): needs groups along one dim, but has dims {self.dim} of an "
                f"input of shape {tuple(self.input.shape)}"
            )
        is_valid = self._sort_is_valid()
        if self._rows is not None:
            flat: Timeline = self._flat._timeline(extent)
            return replace(flat, flattening=self._rows.steps)
        if self.labels is None:
            assert self.offsets is not None
            if self.offsets.shape[0] != self.num_groups + 1:
                raise RuntimeError(
                    f"{extent}(): offsets must have one more element than num_groups"
                )
            check_storages(extent, offsets=self.offsets)
            offsets = plain(self._checked_offsets(extent))
            if offsets is not self.offsets and not is_dtensor(self.offsets):
                return Timeline(offsets, is_checked=True, reach=ALL_SO_FAR)
            version = self._version if offsets is self.offsets else None
            return Timeline(offsets, version=version, reach=ALL_SO_FAR)
        length = self.input.shape[position_in(extent, self.input, self.dim[0])]
        if self.labels.shape != (length,):
            raise RuntimeError(
                f"{extent}(): labels must have the size of dim, {length}, "
                f"but has shape {tuple(self.labels.shape)}"
            )
        if self._has_sparse_labels():
            timeline: Timeline = self._without_empty_groups()._timeline(extent)
            return timeline
        kept = is_valid and self._sort_for(traits("group_cumsum"))
        offsets, order = kept or call("_sort_groups", plain(self.labels), self.num_groups)
        # The kernel of an ewm follows the order itself.
        moves_steps = (
            bool(kept) and extent in ("rolling", "shift", "ffill", "bfill") and can_look_at(order)
        )
        if moves_steps and not self._places:
            with lasting():
                self._places[:] = [_C.places_in_sort(self.labels, offsets)]
        places = self._places[0] if moves_steps else None
        return Timeline(offsets, order, places, is_checked=True, reach=ALL_SO_FAR)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out a sort that is tied to a stream, since a copy may live on another device."""
        self._sort_is_valid()
        state: dict[str, Any] = vars(self) | {"_checked": [], "_places": [], "_renumbered": []}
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
        check_unchanged(name, getattr(self, name), self._version)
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
        with lasting():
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

    def _offsets_and_order(self, op: Traits) -> Any:
        """Those two arguments of a group's op."""
        return (self._sort_is_valid() and self._sort_for(op)) or (
            self._checked_offsets(op.name),
            None,
        )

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

    def _without_empty_groups(self) -> Any:
        """The same groups, numbered so that there are no more of them than steps."""
        labels = cast("Tensor", self.labels)
        # Another stream has no reason to have waited for labels that were renumbered on a GPU.
        if not self._renumbered or labels.is_cuda:
            labels = renumbered(labels, self.num_groups)
            x, dims = unwrapped(self.input), list(self.dim)
            self._renumbered[:] = [self._by_labels(x, dims, labels.numel(), labels, self.skipna)]
        return self._renumbered[0]
