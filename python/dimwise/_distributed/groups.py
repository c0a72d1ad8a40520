"""Groups along sharded dims, whose kernels exchange a state for each group."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor

from dimwise._core.dispatch import as_list
from dimwise._core.extension import _C
from dimwise._core.registry import Traits
from dimwise._distributed.higher_order import with_defined_gradient, with_higher_derivatives
from dimwise._distributed.shards import Shards, series_in
from dimwise._distributed.states import call_on_shard
from dimwise._functions.extremes import amax

_Options = dict[str, Any]


def _whole(x: Tensor) -> Tensor:
    return x.full_tensor() if isinstance(x, DTensor) else x


@dataclass(frozen=True)
class GroupedCall:
    """One call of a grouped op on a DTensor. `options` has all of its arguments by name."""

    function: Callable[..., Any]
    op: Traits
    shards: Shards
    dims: tuple[int, ...]
    options: _Options

    def check_values(self) -> None:
        """Checks all the labels or offsets, so that every rank raises before any rank waits."""
        labels, offsets = self.options["labels"], self.options["offsets"]
        if labels is None:
            steps = math.prod(self.shards.shape[d] for d in self.dims)
            _C.check_offsets(self.op.name, _whole(offsets).long().contiguous(), steps)
        elif labels.numel():
            _C.check_labels(self.op.name, _whole(amax(labels)), self.options["num_groups"])

    def local(self) -> _Options:
        """The arguments for this rank's shard."""
        shards = self.shards
        local: _Options = self.options | {"offsets": None, "order": None}
        local |= {name: shards.local_part(x) for name, x in series_in(self.options).items()}
        if "result" in local:
            along = self.dims_of_a_statistic()
            local["result"] = shards.local_part(
                local["result"], along[len(along) - local["result"].dim() :]
            )
        if self.options["labels"] is not None:
            return local | {"labels": shards.local_part(self.options["labels"], self.dims)}
        span = self.steps()
        offsets = _whole(self.options["offsets"]).long()
        return local | {"offsets": (offsets - span.start).clamp(0, len(span))}

    def steps(self) -> range:
        """The flat steps that this rank holds. Only the first of the dims may be sharded."""
        span = self.shards.span(self.dims[0])
        inner = math.prod(self.shards.shape[d] for d in self.dims[1:])
        return range(span.start * inner, span.stop * inner)

    def dims_of_a_statistic(self) -> list[int | None]:
        """For each dim of a statistic, the input's dim that it is, or None for the groups' dim."""
        every = range(len(self.shards.shape))
        return [None if d == self.dims[0] else d for d in every if d not in self.dims[1:]]

    def run(self, likes: list[Tensor]) -> list[DTensor]:
        """The results, which have the shapes and dtypes of `likes`."""

        def gathered(**saved: Tensor) -> list[Tensor]:
            whole = self.shards.whole_along(self.dims)
            wholes = replace(self, shards=whole, options=self.options | saved).run(likes)
            return [
                x.to_local() if self.op.drops_dim else self.shards.local_part(x) for x in wholes
            ]

        local = self.local()
        if "result" in local or not self.shards.splits(self.dims):
            results = as_list(self.function(**local))
        else:
            operands = series_in(self.options)
            local |= {name: with_defined_gradient(local[name]) for name in operands}
            results = as_list(call_on_shard(self.function, self.shards, self.dims, local))
            results = with_higher_derivatives(results, operands, gathered)
        shards = self.shards
        if self.op.drops_dim:
            shards = shards.rearranged(self.dims_of_a_statistic(), likes[0].shape)
        return [shards.result(each, like) for each, like in zip(results, likes, strict=True)]


def gathered_as_needed(
    op: Traits, shards: Shards, dims: tuple[int, ...], options: _Options
) -> Shards:
    """Marks as whole the dims along which this call cannot run on shards."""
    # Scans, offsets and the choice of an element go by the steps' flat positions. A shard's are
    # consecutive only if the first of the dims is the only one that is cut.
    picks_an_element = op.row is not None and op.row.result in ("index", "element")
    if op.is_scan_in_groups or picks_an_element or options["labels"] is None:
        shards = shards.whole_along(dims[1:])
    if op.selects:
        return shards
    # Gradients, scans and softmax exchange states inside a kernel that has a result for each
    # element. An empty shard would skip that kernel, and the other ranks would wait for it.
    is_per_element = op.row is not None and not op.drops_dim
    needs_all = is_per_element or any(x.requires_grad for x in series_in(options).values())
    if shards.has_empty(dims) and needs_all:
        return shards.whole_along(dims)
    return shards


def on_groups(
    function: Callable[..., Any],
    op: Traits,
    shards: Shards,
    dims: tuple[int, ...],
    options: _Options,
    likes: list[Tensor],
) -> list[DTensor]:
    """Runs a grouped op on the shards. The results have the shapes and dtypes of `likes`."""
    call = GroupedCall(function, op, gathered_as_needed(op, shards, dims, options), dims, options)
    call.check_values()
    return call.run(likes)
