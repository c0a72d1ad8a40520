"""What a variance checks about its weights on the CPU, and no one rank can see.

Each check reduces the weights over the mesh, and has the function itself judge the result.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

import dimwise
from dimwise._distributed.shards import Shards
from dimwise._distributed.states import call_on_shard


def check_aweights(function: Callable[..., Any], aweights: Tensor | None) -> None:
    """Every rank must refuse a negative one, or the others would wait for the rank that has it."""
    if aweights is None or not aweights.is_cpu or aweights.numel() == 0:
        return
    least = dimwise.nanmin(aweights.detach())
    least = least.to_local() if isinstance(least, DTensor) else least
    function(least, aweights=least, correction=0)


def warn_of_light_weights(
    function: Callable[..., Any],
    shards: Shards,
    dims: tuple[int, ...],
    local: dict[str, Any],
    spread: Tensor,
) -> None:
    """Where a slice's weights add up to no more than the correction, so `spread` is not finite."""
    x, weights = local["input"], local["weights"]
    if weights is None or not x.is_cpu or spread.isfinite().all():
        return
    terms = weights.detach().expand(x.shape)
    sums = call_on_shard(dimwise.sum, shards, dims, {"input": terms, "dim": dims, "keepdim": True})
    function(**local | {"input": torch.zeros_like(sums, dtype=x.dtype), "weights": sums})
