"""A call on a rank that is not in the mesh, and so has no shard and joins no exchange.

As with torch's own ops, its results have the shapes, dtypes and placements that they have on the
mesh, and no elements.
"""

from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from dimwise._distributed.shards import Shards

# A result on the Meta device, and how the ranks of the mesh hold it.
Layout = tuple[Tensor, Shards]


class _Absent(torch.autograd.Function):
    """Makes results that have no local elements, and whose gradients have none either."""

    @staticmethod
    def forward(ctx: Any, layouts: list[Layout], *operands: DTensor) -> Any:
        ctx.save_for_backward(*operands)
        results = [
            operands[0]
            .new_zeros(like.shape, dtype=like.dtype)
            .redistribute(placements=shards.placements())  # type: ignore[attr-defined]
            for like, shards in layouts
        ]
        pairs = zip(results, layouts, strict=True)
        ctx.mark_non_differentiable(*(each for each, (like, _) in pairs if not like.requires_grad))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        # Each gradient depends on the operands and on `grads`, so that it can be differentiated.
        layouts = [(x, Shards.like(x.device_mesh, x.shape, x)) for x in ctx.saved_tensors]
        sources = [x for x in (*ctx.saved_tensors, *grads) if isinstance(x, DTensor)]
        return None, *absent_results(layouts, sources)


def absent_results(layouts: list[Layout], operands: list[DTensor]) -> list[DTensor]:
    # Copies are saved, since the mesh may allow an operand to be changed before backward.
    return list(_Absent.apply(layouts, *(x.clone() for x in operands)))
