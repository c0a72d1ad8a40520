"""One call of a function on DTensors, as the modules for each kind of op receive it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from dimwise._core.registry import Traits
from dimwise._distributed.shards import Shards


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]  # of plain tensors
    op: Traits
    shards: Shards  # of the operands, once they are broadcast
    dims: tuple[int, ...]
    options: dict[str, Any]  # every argument, by name
    likes: list[Tensor]  # the results, on the Meta device

    def whole_along(self, dims: Collection[int]) -> "Call":
        return replace(self, shards=self.shards.whole_along(dims))

    def series(self) -> dict[str, Tensor]:
        """The one or two tensors whose elements a statistic of an extent covers."""
        return {name: x for name in ("input", "other") if (x := self.options.get(name)) is not None}

    def dims_of_a_statistic(self) -> list[int | None]:
        """The input's dim for each dim of a result, or None for the groups' dim or a kept one."""
        every = range(len(self.shards.shape))
        if self.op.extent == "group":
            return [None if d == self.dims[0] else d for d in every if d not in self.dims[1:]]
        keeps = self.options.get("keepdim")
        return [None if d in self.dims else d for d in every if keeps or d not in self.dims]

    def shards_of_a_statistic(self, like: Tensor) -> Shards:
        """How a result that reduces `dims` is sharded. The dim of `q`, if any, comes first."""
        along = self.dims_of_a_statistic()
        return self.shards.rearranged([None] * (like.dim() - len(along)) + along, like.shape)
