"""A variance's checks of its weights on the CPU, for which no rank has enough data by itself.

Each check reduces the weights over the mesh, and then calls the function on the reduced weights, so
that the error or warning is the function's own.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from dimwise._distributed.call import Call
from dimwise._distributed.states import call_on_shard
from dimwise._functions import extremes, sums


def check_not_negative(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Every rank must refuse a negative weight, or the others would wait for its holder."""
    for name in ("weights", "aweights"):
        weights = options[name]
        if weights is None or not (weights.is_cpu and weights.dtype.is_signed and weights.numel()):
            continue
        least = extremes.nanmin(weights.detach())
        least = least.to_local() if isinstance(least, DTensor) else least
        function(least, correction=0, **{name: least})


def warn_of_light_weights(call: Call, local: dict[str, Any], spread: Tensor) -> None:
    """Warns if a slice's weights sum to no more than the correction, so `spread` is not finite."""
    x, weights = local["input"], local["weights"]
    if weights is None or not x.is_cpu or spread.isfinite().all():
        return
    terms = {"input": weights.detach().expand(x.shape), "dim": call.dims, "keepdim": True}
    totals = call_on_shard(sums.sum, call.shards, call.dims, terms)
    call.function(**local | {"input": torch.zeros_like(totals, dtype=x.dtype), "weights": totals})
