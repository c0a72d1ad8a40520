"""Gives the results of a moving request that has weights, a mask or taps."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dimwise._core.registry import STATISTICS
from dimwise._extents.request import Request
from dimwise._extents.taps import tapped_total
from dimwise._extents.weighted import masked_selection, weighted_total


def with_weights(
    request: Request, run: Callable[[Request], Tensor], carries: bool = False
) -> Tensor:
    """`run` serves the unweighted requests. If it `carries` state, they must always be the same."""
    x, name, skipna = request.series[0], request.row.name, request.options["skipna"]
    timeline = replace(request.timeline, taps=None)

    def over(statistic: str, x: Tensor, skipna: bool, **options: Any) -> Tensor:
        given = request.options | {"min_periods": 0, "skipna": skipna}
        dtype = torch.int64 if statistic == "count" else options.get("dtype", torch.float64)
        row = STATISTICS[statistic]
        return run(Request(request.kind, row, (x,), request.dim, dtype, given, timeline, None))

    is_void: Tensor | None
    values, weights = request.series[0], request.series[-1]
    if request.timeline.taps is not None:
        result, is_void = tapped_total(request, over)
    elif name in ("sum", "mean"):
        is_wide = request.dtype == torch.float64
        result, is_void = weighted_total(over, name, values, weights, skipna, is_wide, not carries)
    else:
        result, is_void = masked_selection(over, name, values, weights, skipna, dtype=request.dtype)

    # A step counts towards min_periods whatever its weight, and so does a NaN that is not skipped.
    counts = over("count", x.detach() if skipna else torch.zeros_like(x), True)
    result = request.filled(result.to(request.dtype), counts)
    return result if is_void is None else result.masked_fill(is_void, request.fill)
