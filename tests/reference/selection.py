"""Medians and quantiles, from sorted lines."""

import numpy as np
import torch

from reference.accuracy import Exact, widen
from reference.reductions import axes, exactly

INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")


def lines_of(values, axis):
    kept = [d for d in range(values.ndim) if d not in axis]
    moved = values.transpose(*kept, *sorted(axis))
    return moved.reshape(*moved.shape[: len(kept)], int(np.prod(moved.shape[len(kept) :])))


def shaped(results, x, dim, keepdim, first=()):
    axis = axes(x, dim)
    sizes = [1 if d in axis else n for d, n in enumerate(x.shape) if keepdim or d not in axis]
    return results.reshape((*first, *sizes))


def element(x, dim, keepdim, rank_among):
    """`rank_among` takes how many numbers each line has, and its length."""
    lines = lines_of(exactly(x), axes(x, dim))
    rank = rank_among((lines == lines).sum(-1, keepdims=True), lines.shape[-1])
    value = np.take_along_axis(np.sort(lines, -1), rank, -1)
    index = ((lines == value) | (lines != lines) & (value != value)).argmax(-1)
    return Exact(shaped(value, x, dim, keepdim), slack=0), Exact(shaped(index, x, dim, keepdim))


def median(x, dim=None, keepdim=False):
    found = element(x, dim, keepdim, lambda n, all: np.where(n < all, all - 1, (n - 1) // 2))
    return found[:1] if dim is None else found


def nanmedian(x, dim=None, keepdim=False):
    found = element(x, dim, keepdim, lambda n, _: np.maximum(n - 1, 0) // 2)
    return found[:1] if dim is None else found


def kthvalue(x, k, dim=-1, keepdim=False):
    return element(x, dim, keepdim, lambda n, _: np.full_like(n, k - 1))


def snapped(position, dtype, interpolation):
    """The only rank within the rounding of a `q` of this dtype, or else such a tie of "nearest"."""
    error = position * (torch.finfo(dtype).eps / 2 + 2.0**-53)
    first, last, tie = np.ceil(position - error), np.floor(position + error), position // 1 + 0.5
    is_tie = (interpolation == "nearest") & (first > last) & (np.abs(position - tie) <= error)
    return np.where(first == last, first, np.where(is_tie, tie, position))


def of_lines(lines, q, interpolation="linear"):
    """Of the numbers in the last axis, for one q: the values, and the scale of their errors."""
    ordered = np.sort(np.concatenate([lines, np.full((*lines.shape[:-1], 1), np.nan)], -1), -1)
    position = float(q) * np.maximum((~np.isnan(lines)).sum(-1, keepdims=True) - 1, 0)
    dtype = q.dtype if torch.is_tensor(q) else torch.float64
    position = snapped(position.astype(np.longdouble), dtype, interpolation)
    pick = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}.get(interpolation)
    position = pick(position) if pick else position
    a, b = (np.take_along_axis(ordered, f(position).astype(int), -1) for f in (np.floor, np.ceil))
    weight = np.longdouble(0.5 if interpolation == "midpoint" else position - np.floor(position))
    with np.errstate(invalid="ignore"):
        value = np.where(a == b, a, a * (1 - weight) + b * weight)
        scale = np.where(a == b, 0, np.abs(a) * (1 - weight) + np.abs(b) * weight)
    return value[..., 0], scale[..., 0]


def quantile(x, q, dim=None, keepdim=False, interpolation="linear", skips_nan=False):
    lines = lines_of(widen(x), axes(x, dim))
    q = q.detach() if torch.is_tensor(q) else torch.tensor(q, dtype=torch.float64)
    each = [of_lines(lines, fraction, interpolation) for fraction in q.flatten()]
    value, scale = (np.stack(part) for part in zip(*each, strict=True))
    value = value if skips_nan else np.where(np.isnan(lines).any(-1), np.nan, value)
    return (Exact(*(shaped(part, x, dim, keepdim, q.shape) for part in (value, scale))),)


def nanquantile(x, q, **options):
    return quantile(x, q, **options, skips_nan=True)


def of_windows(rolling, q, interpolation="linear"):
    lines, window = np.moveaxis(widen(rolling.input), rolling.dim, -1), rolling.window
    after = (window - 1) // 2 if rolling.center else 0
    edges = [min(steps, lines.shape[-1]) for steps in (window - 1 - after, after)]

    def windows(values, outside):
        padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [edges], constant_values=outside)
        return np.lib.stride_tricks.sliding_window_view(padded, sum(edges) + 1, -1)

    value, scale = of_lines(windows(lines, np.nan), q, interpolation)
    fewest = window if rolling.min_periods is None else rolling.min_periods
    is_gap = windows(~np.isnan(lines), False).sum(-1) < fewest
    if not rolling.skipna:
        is_gap |= windows(np.isnan(lines), False).any(-1)
    return Exact(
        *(np.moveaxis(v, -1, rolling.dim) for v in (np.where(is_gap, np.nan, value), scale))
    )


def of_groups(groups, q, interpolation="linear", fill_value=np.nan):
    dims = [d % groups.input.dim() for d in groups.dim]
    values = np.moveaxis(widen(groups.input), dims, range(-len(dims), 0))
    lines = values.reshape(*values.shape[: -len(dims)], int(np.prod(values.shape[-len(dims) :])))
    found = []
    for group in range(groups.num_groups):
        if groups.labels is None:
            own = lines[..., int(groups.offsets[group]) : int(groups.offsets[group + 1])]
        else:
            own = lines[..., (groups.labels.flatten() == group).cpu().numpy()]
        value, scale = of_lines(own, q, interpolation)
        is_empty = np.isnan(own).all(-1) if groups.skipna else own.shape[-1] == 0
        value = value if groups.skipna else np.where(np.isnan(own).any(-1), np.nan, value)
        found.append((np.where(is_empty, fill_value, value), scale))
    place = sum(d < dims[0] and d not in dims for d in range(groups.input.dim()))
    return Exact(*(np.stack(part, place) for part in zip(*found, strict=True)))
