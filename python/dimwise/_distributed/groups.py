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
from dimwise._distributed.shards import Shards
from dimwise._distributed.states import call_on_shard
from dimwise._functions.extremes import amax

_Options = dict[str, Any]


def _whole(x: Tensor) -> Tensor:
    return x.full_tensor() if isinstance(x, DTensor) else x


@dataclass(frozen=True)
class GroupedCall:
    function: Callable[..., Any]
    op: Traits
    shards: Shards
    dims: tuple[int, ...]
    options: _Options

    def check_values(self) -> None:
        """Of the whole, so that every rank refuses them before any waits."""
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
        for name in self.options.keys() & {"input", "other"}:
            local[name] = shards.local_part(self.options[name])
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
        """This rank's, if only the first of the dims is cut."""
        span = self.shards.span(self.dims[0])
        inner = math.prod(self.shards.shape[d] for d in self.dims[1:])
        return range(span.start * inner, span.stop * inner)

    def dims_of_a_statistic(self) -> list[int | None]:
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
            operands: _Options = {
                name: self.options[name] for name in ("input", "other") if name in local
            }
            local |= {name: with_defined_gradient(local[name]) for name in operands}
            results = as_list(call_on_shard(self.function, self.shards, self.dims, local))
            results = with_higher_derivatives(results, operands, gathered)
        shards = self.shards
        if self.op.drops_dim:
            shards = shards.rearranged(self.dims_of_a_statistic(), likes[0].shape)
        return [shards.result(each, like) for each, like in zip(results, likes, strict=True)]


def served(op: Traits, shards: Shards, dims: tuple[int, ...], options: _Options) -> Shards:
    """With the dims gathered that the call cannot take in shards."""
    is_scan = "reverse" in options
    is_extreme = op.name.endswith(("min", "max"))
    if is_scan or is_extreme or options["labels"] is None:  # which number their steps
        shards = shards.whole_along(dims[1:])
    if op.selects:
        return shards
    operands = [options[name] for name in ("input", "other") if name in options]
    # The gradient's kernel exchanges states, which an empty shard would skip.
    # So do the kernels of scans and softmax, of whose results such a shard has none.
    needs_all = is_scan or op.name.endswith("softmax") or any(x.requires_grad for x in operands)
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
    """The results, which have the shapes and dtypes of `likes`."""
    call = GroupedCall(function, op, served(op, shards, dims, options), dims, options)
    call.check_values()
    return call.run(likes)
