"""Medians and quantiles of the elements that a mask keeps, from the ops that skip NaN."""

import math
from typing import Any

import torch
from torch import Tensor

from dimwise._calls.composing import as_mask, delivered, lined_up
from dimwise._core.dispatch import Dims, as_list, call, check_storages
from dimwise._core.positions import wrapped_dim
from dimwise._core.registry import traits


def with_gaps(x: Tensor, mask: Tensor) -> Tensor:
    """NaN takes the place of each element that the mask leaves out. Integers become float64."""
    return (x if x.is_floating_point() or x.is_complex() else x.double()).where(mask, math.nan)


def _read(op: str, x: Tensor, dim: Dims, weights: Any) -> tuple[list[int], Tensor]:
    check_storages(op, input=x)
    for d in [] if dim is None else as_list(dim):
        wrapped_dim(op, d, x.dim())
    dims = sorted(traits("nanmedian.dim").dims(dim, x.dim()))
    return dims, as_mask(op, lined_up(op, "weights", weights, x, dims))


def _has_nan(x: Tensor, mask: Tensor, dims: list[int], keepdim: bool) -> Tensor:
    found: Tensor = call("any", x.isnan() & mask, dims or None, keepdim)
    return found


def masked_quantile(
    op: str, out: Any, x: Tensor, q: Any, dim: Dims, keepdim: bool, interpolation: str, weights: Any
) -> Any:
    dims, mask = _read(op, x, dim, weights)
    overload = "nanquantile" if isinstance(q, Tensor) else "nanquantile.scalar"
    result = call(overload, with_gaps(x, mask), q, dim, keepdim, interpolation)
    if op == "quantile":
        result = result.masked_fill(_has_nan(x, mask, dims, keepdim), math.nan)
    return delivered(op, result, [], out)


def masked_median(op: str, out: Any, x: Tensor, dim: Dims, keepdim: bool, weights: Any) -> Any:
    """A slice that the mask empties gives NaN, or 0 for integers, and an index of -1."""
    dims, mask = _read(op, x, dim, weights)
    kept = [d for d in range(x.dim()) if d not in dims]
    lines, marks = (each.permute(kept + dims)[..., None].flatten(len(kept)) for each in (x, mask))
    if dim is None and x.numel() == 0:
        return delivered(op, call(op, x, keepdim), [], out)
    if x.is_floating_point() and dim is None:  # Ties then share the gradient.
        values, indices = call("nanmedian", with_gaps(lines, marks), False), None
    else:
        # The ranks of integers are in their order, and unlike them are exact in float64.
        keys = lines if x.is_floating_point() else call("rank", lines, -1, "min", False, False)
        values, indices = call("nanmedian.dim", with_gaps(keys, marks), -1, False)
        is_empty = values.isnan()
        if not x.is_floating_point():
            signed = lines.view(torch.int64) if x.dtype == torch.uint64 else lines.long()
            values = (
                signed.gather(-1, indices[..., None])[..., 0].masked_fill(is_empty, 0).to(x.dtype)
            )
        indices = indices.masked_fill(is_empty, -1)
    if op == "median" and x.is_floating_point():
        has_nan, first = call("max.dim", lines.isnan() & marks, -1, False)
        values = values.masked_fill(has_nan, math.nan)
        indices = None if indices is None else first.where(has_nan, indices)

    shape = [1 if d in dims else size for d, size in enumerate(x.shape) if keepdim or d in kept]
    if dim is None or indices is None:
        return delivered(op, values.reshape(shape), [], out)
    pair = getattr(torch.return_types, op)((values.reshape(shape), indices.reshape(shape)))
    return delivered(op, pair, [], out)
