"""Medians and quantiles, by sorting. All work on lines, which are a tensor's last dim."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dtypes import is_integral
from dimwise._core.ranking import bracketing_ranks, equals, from_ordered, interpolate, to_ordered
from dimwise._decompositions.groups import Groups
from dimwise._decompositions.tools import Dims, Table, without_nan

# The value, the two indices and the weight, as the private ops give them.
_Ranked = tuple[Tensor, Tensor, Tensor, Tensor]


def _keys(x: Tensor) -> Tensor:
    """Sort keys with NaN as +inf, since ONNX does not say where a sort puts NaN."""
    return without_nan(to_ordered(x), math.inf)


def _padded(lines: Tensor) -> Tensor:
    """Appends one element, so that even an empty line has something to gather."""
    return torch.cat([lines, lines.new_zeros((*lines.shape[:-1], 1))], -1)


def _counted(marks: Tensor) -> Tensor:
    return marks.long().sum(-1, keepdim=True)


def _first(marks: Tensor) -> Tensor:
    return marks.int().argmax(-1)


def _as_fractions(q: Tensor | float, like: Tensor) -> Tensor:
    return q if isinstance(q, Tensor) else like.new_full((), q, dtype=torch.float64)


def _lines(x: Tensor, dims: Dims) -> Tensor:
    kept = [d for d in range(x.dim()) if d not in dims]
    return x.permute(kept + sorted(dims))[..., None].flatten(len(kept))


def _element(lines: Tensor, k: int | None, skip_nan: bool) -> Tensor:
    """The k-th least element, or with k=None the lower median, as `to_ordered` gives it."""
    numbers = _counted(~lines.isnan())
    rank = (numbers - 1).clamp_min(0) // 2 if k is None else torch.zeros_like(numbers) + (k - 1)
    found = _padded(_keys(lines).sort(-1).values).gather(-1, rank)
    if is_integral(lines.dtype):
        return found
    is_nan = (
        rank >= numbers
        if skip_nan or k is not None
        else (numbers < lines.shape[-1]) | (numbers == 0)
    )
    return torch.where(is_nan, math.nan, found)


def _reduced(result: Tensor, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    """Restores the reduced dims with size 1 if `keepdim`. Leading dims for `q` stay in front."""
    for d in sorted(dim) if keepdim else ():
        result = result.unsqueeze(d - x.dim() + sum(later > d for later in dim))
    return result.contiguous()


def _indexed(
    x: Tensor, dim: Dims, keepdim: bool, k: int | None = None, *, skip_nan: bool = False
) -> tuple[Tensor, Tensor]:
    lines = _lines(x, dim)
    ordered = to_ordered(lines)
    index = _first(equals(ordered, _element(lines.detach(), k, skip_nan)))
    value = from_ordered(ordered.gather(-1, index[..., None])[..., 0], x.dtype)
    return _reduced(value, x, dim, keepdim), _reduced(index, x, dim, keepdim)


def _median(x: Tensor, dim: Dims, keepdim: bool, *, skip_nan: bool = False) -> Tensor:
    lines = _lines(x, dim)
    value = _element(lines.detach(), None, skip_nan)
    if not is_integral(x.dtype):  # Adding a term that is 0 shares the gradient among ties.
        shares = (lines == value) & value.isfinite()
        moves = torch.where(shares, lines - lines.detach(), 0).sum(-1, keepdim=True)
        value = value + moves / _counted(shares).clamp_min(1)
    return _reduced(from_ordered(value[..., 0], x.dtype), x, dim, keepdim)


def _result_dtype(x: Tensor, dtype: torch.dtype | None = None) -> torch.dtype:
    return dtype or (torch.float64 if is_integral(x.dtype) else x.dtype)


def _pair(ordered: Tensor, places: list[Tensor]) -> list[Tensor]:
    """Gathers from the sorted keys the two that each result lies between."""
    return [_padded(ordered).gather(-1, place) for place in places]


def _indices_and_weight(low: Tensor, high: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The two indices and the weight, as the kernels give them.

    If one element has all the weight, both indices are that element's and the weight is 0.
    """
    weight = weight.detach()
    low = torch.where(weight == 1, high, low)
    weight = torch.where(weight == 1, 0, weight)
    return low, torch.where(weight == 0, low, high), weight


def _interpolated(lines: Tensor, low: Tensor, high: Tensor, weight: Tensor) -> Tensor:
    a, b = (_padded(lines.double()).gather(-1, index.clamp_min(0)) for index in (low, high))
    return interpolate(a, b, weight)


def _of_lines(lines: Tensor, q: Tensor, interpolation: str, is_nan: Tensor) -> _Ranked:
    """The quantiles of each line. The results have a last dim for `q`."""
    *ranks, weight = bracketing_ranks(_counted(~lines.isnan()), q.reshape(-1), interpolation)
    pair, weight = _pair(_keys(lines).sort(-1).values, ranks), torch.where(is_nan, 0, weight)
    if not is_integral(lines.dtype):
        pair = [torch.where(is_nan, math.nan, key) for key in pair]
    low, high = (_first(equals(to_ordered(lines)[..., None, :], key[..., None])) for key in pair)
    return _interpolated(lines, low, high, weight), *_indices_and_weight(low, high, weight)


def _ranked(
    x: Tensor,
    q: Tensor | float,
    dim: Dims,
    keepdim: bool,
    *,
    interpolation: str,
    skip_nan: bool = False,
) -> _Ranked:
    lines, q = _lines(x, dim), _as_fractions(q, x)
    nans = _counted(lines.isnan())
    is_nan = nans == lines.shape[-1] if skip_nan else nans > 0
    found = _of_lines(lines, q, interpolation, is_nan)
    value, low, high, weight = (
        _reduced(each.movedim(-1, 0) if q.dim() else each[..., 0], x, dim, keepdim)
        for each in found
    )
    return value.to(_result_dtype(x)), low, high, weight


def _rolling_ranked(
    x: Tensor,
    q: float,
    window: int,
    dim: int,
    min_periods: int | None,
    center: bool,
    skipna: bool,
    *,
    interpolation: str = "linear",
    dtype: torch.dtype | None,
    q_dtype: torch.dtype | None = None,
    bounds: Tensor | None = None,
) -> _Ranked:
    lines = torch.atleast_1d(x).movedim(dim, -1).double()  # type: ignore[no-untyped-call]
    length, after = lines.shape[-1], (window - 1) // 2 if center else 0
    before, after = (torch.sym_min(n, length) for n in (window - 1 - after, after))
    if bounds is None:
        starts = torch.arange(length, device=x.device)[:, None] - before
        steps = starts + torch.arange(before + after + 1, device=x.device)
        exists = (steps >= 0) & (steps < length)
    else:  # Any window may be as long as the line.
        starts = bounds[0, :, None]
        steps = starts + torch.arange(length + 1, device=x.device)
        exists = steps < bounds[1, :, None]
    windows = torch.where(exists, lines[..., torch.where(exists, steps, 0)], math.nan)
    numbers = _counted(~windows.isnan())
    is_gap = numbers < max(window if min_periods is None else min_periods, 1)
    is_gap = is_gap if skipna else is_gap | (numbers < _counted(exists))
    fraction = _as_fractions(q, x).to(q_dtype or torch.float64)
    value, low, high, weight = _of_lines(windows, fraction, interpolation, is_gap)
    value = torch.where(is_gap, math.nan, value)
    low, high = (torch.where(is_gap, -1, index + starts) for index in (low, high))
    value, low, high, weight = (
        each[..., 0].movedim(-1, dim).reshape(x.shape).contiguous()
        for each in (value, low, high, weight)
    )
    return value.to(_result_dtype(x, dtype)), low, high, weight


def _group_ranked(
    x: Tensor,
    q: Tensor | float,
    dim: Sequence[int],
    *grouping: Any,
    interpolation: str = "linear",
    fill_value: float | None,
    dtype: torch.dtype | None,
) -> _Ranked:
    groups, q = Groups(x, dim, *grouping), _as_fractions(q, x)
    # The dim of q goes in front.
    lines = groups.x.expand(*q.shape, *groups.x.shape)
    fractions = q[(...,) + (None,) * groups.x.dim()]
    keys, steps = _keys(lines).sort(-1)
    ordered = keys.gather(
        -1, (groups.bins[steps] * lines.shape[-1] + groups.steps).sort(-1).indices
    )
    counts = groups.reduce(torch.ones_like(steps), "sum", 0)
    numbers = groups.reduce((~lines.isnan()).long(), "sum", 0)
    *ranks, weight = bracketing_ranks(numbers, fractions, interpolation)
    is_empty = (numbers if groups.skipna else counts) == 0
    is_gap = is_empty if groups.skipna else is_empty | (numbers < counts)

    def first_holder(key: Tensor) -> Tensor:
        holds = to_ordered(lines) == key.index_select(-1, groups.bins)
        from_the_end = groups.reduce((lines.shape[-1] - groups.steps) * holds, "amax", 0)
        return torch.where(is_gap, -1, lines.shape[-1] - from_the_end)

    starts = counts.cumsum(-1) - counts
    low, high = map(first_holder, _pair(ordered, [starts + rank for rank in ranks]))
    weight = torch.where(is_gap, 0, weight)
    value = torch.where(is_gap, math.nan, _interpolated(lines, low, high, weight))
    value = value if fill_value is None else torch.where(is_empty, fill_value, value)
    found = value, *_indices_and_weight(low, high, weight)
    value, low, high, weight = (
        each[..., 1:].movedim(-1, groups.place + q.dim()).contiguous() for each in found
    )
    return value.to(_result_dtype(x, dtype)), low, high, weight


def _value(ranked: Any, *args: Any, **kwargs: Any) -> Any:
    return ranked(*args, **kwargs)[0]


def _middle(ranked: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    return ranked(x, 0.5, *args, **kwargs)[0]


TABLE: Table = {
    **dict.fromkeys(("median.dim", "nanmedian.dim"), _indexed),
    **dict.fromkeys(("_median", "_nanmedian"), _median),
    **dict.fromkeys(
        ("median", "nanmedian"),
        lambda x, keepdim, skip_nan=False: _median(x, range(x.dim()), keepdim, skip_nan=skip_nan),
    ),
    "kthvalue": lambda x, k, dim, keepdim: _indexed(x, dim, keepdim, k),
    **dict.fromkeys(
        ("quantile", "quantile.scalar", "nanquantile", "nanquantile.scalar"),
        partial(_value, _ranked),
    ),
    "_ranked": _ranked,
    "rolling_median": partial(_middle, _rolling_ranked),
    "rolling_quantile": partial(_value, _rolling_ranked),
    "_rolling_ranked": _rolling_ranked,
    "group_median": partial(_middle, _group_ranked),
    "group_quantile": partial(_value, _group_ranked),
    "_group_ranked": _group_ranked,
}
