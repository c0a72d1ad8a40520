"""Minima and maxima, and where they are."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dtypes import is_integral, working
from dimwise._core.ranking import from_ordered, losing_value, to_ordered
from dimwise._decompositions.tools import Dims, Slices, Table, without_nan


def _best(slices: Slices, x: Tensor, is_max: bool, skip_nan: bool) -> Tensor:
    reduce = torch.amax if is_max else torch.amin
    if is_integral(x.dtype):
        return reduce(x, slices.dims, True)
    # NaN is counted apart, since ONNX does not say what a maximum does with it.
    best = reduce(without_nan(x, -math.inf if is_max else math.inf), slices.dims, True)
    if skip_nan:
        return torch.where(slices.has_any(~x.isnan()), best, math.nan)
    return torch.where(slices.has_any(x.isnan()), math.nan, best)


def _masked(x: Tensor, mask: Tensor | None, is_max: bool) -> Tensor:
    """`to_ordered(x)`, where an element that the mask leaves out can no longer win."""
    values = to_ordered(x)
    return values if mask is None else torch.where(mask, values, losing_value(x.dtype, is_max))


def _value(
    x: Tensor,
    dim: Dims,
    keepdim: bool,
    *,
    is_max: bool,
    skip_nan: bool = False,
    weights: Tensor | None = None,
) -> Tensor:
    slices = Slices(x, dim, keepdim)
    best = _best(slices, _masked(x, weights, is_max), is_max, skip_nan)
    if weights is not None and not is_integral(x.dtype):
        best = torch.where(slices.has_any(weights), best, math.nan)
    return slices.finish(from_ordered(best, x.dtype), x.dtype)


def _saving(x: Tensor, dim: Dims, keepdim: bool, **more: Any) -> tuple[Tensor, ...]:
    slices, value = Slices(x, dim, keepdim), _value(x, dim, True, **more)
    extreme = slices.finish(value.detach().clone(), working(x.dtype))
    ties = slices.ties(x, value, more.get("weights")).to(extreme.dtype)
    return slices.finish(value, x.dtype), extreme, ties


def _saving_aminmax(x: Tensor, dim: Dims, keepdim: bool) -> tuple[Tensor, ...]:
    low, high = (_saving(x, dim, keepdim, is_max=is_max) for is_max in (False, True))
    return low[0], high[0], *low[1:], *high[1:]


def _index(
    x: Tensor,
    dim: Dims,
    keepdim: bool,
    *,
    is_max: bool,
    skip_nan: bool = False,
    weights: Tensor | None = None,
) -> Tensor:
    slices, values = Slices(x, dim, keepdim), _masked(x, weights, is_max)
    wins = values == _best(slices, values, is_max, skip_nan)
    if weights is not None:
        wins = wins & weights
    if not skip_nan and not is_integral(x.dtype):
        wins = wins | values.isnan()
    first = slices.reduce_flat(lambda flat: flat.argmax(-1), wins.int())
    if skip_nan or weights is not None:
        first = torch.where(slices.has_any(wins), first, -1)
    return slices.finish(first, torch.int64)


def _both(x: Tensor, dim: Dims, keepdim: bool, *, is_max: bool) -> tuple[Tensor, Tensor]:
    # Gathered, so that the gradient goes to the index.
    slices, index = Slices(x, dim, keepdim), _index(x, dim, True, is_max=is_max)
    flat_index = index.reshape(*[n for d, n in enumerate(x.shape) if d not in slices.dims], 1)
    value = slices.reduce_flat(lambda flat: flat.gather(-1, flat_index).squeeze(-1), to_ordered(x))
    return slices.finish(from_ordered(value, x.dtype), x.dtype), slices.finish(index, torch.int64)


def _aminmax(x: Tensor, *, dim: Dims, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _value(x, dim, keepdim, is_max=False), _value(x, dim, keepdim, is_max=True)


def _whole(x: Tensor, *, keepdim: bool, is_max: bool) -> Tensor:
    return _value(x, range(x.dim()), keepdim, is_max=is_max)


TABLE: Table = {
    **dict.fromkeys(("amin", "nanmin"), partial(_value, is_max=False)),
    **dict.fromkeys(("amax", "nanmax"), partial(_value, is_max=True)),
    **dict.fromkeys(("argmin", "nanargmin"), partial(_index, is_max=False)),
    **dict.fromkeys(("argmax", "nanargmax"), partial(_index, is_max=True)),
    "min": partial(_whole, is_max=False),
    "max": partial(_whole, is_max=True),
    "min.dim": partial(_both, is_max=False),
    "max.dim": partial(_both, is_max=True),
    "aminmax": _aminmax,
    "_saving_extreme": _saving,
    "_saving_aminmax": _saving_aminmax,
    "_stored": torch.clone,
}
