"""Ranks and z-scores, which measure an element against some values."""

import numpy as np

from reference.accuracy import Exact, widen
from reference.reductions import axes


def z_scores(own, values, weights, correction=1, eps=0):
    """The z-scores of `own` among the values along axis 0, and the scale of their error."""
    total = weights.sum(0)
    near = np.take_along_axis(values, weights.argmax(0)[None], 0)[0]
    shifted = np.where(weights > 0, values - near, 0)
    mean = (weights * shifted).sum(0) / total
    pairs = 2 * (weights[1:] * weights.cumsum(0)[:-1]).sum(0)
    freedom = ((1 - correction) * total**2 + correction * pairs) / total
    variance = (weights * (shifted - mean) ** 2).sum(0) / np.where(freedom > 0, freedom, np.nan)
    deviation = np.sqrt(np.where(variance + eps > 0, variance + eps, np.nan))
    return (own - near - mean) / deviation, np.sqrt(variance) / deviation


def ranks(own, values, method="average", pct=False, descending=False):
    """The ranks of `own` among the values along axis 0. For "first", `own` must be those values."""
    own, values = (-own, -values) if descending else (own, values)
    others = values.reshape(len(values), *[1] * (own.ndim - values.ndim + 1), *values.shape[1:])
    counts = ~np.isnan(others)
    if method in ("first", "dense"):
        is_earlier = np.tri(len(values), k=-1, dtype=bool).T.reshape(
            *[len(values)] * 2, *[1] * (own.ndim - 1)
        )
        earlier_ties = ((others == values) & is_earlier).sum(0)
        counts = counts & (method == "first" or (earlier_ties == 0)[:, None])
    low, high = (counts & (others < own)).sum(0) + 1, (counts & (others <= own)).sum(0)
    found = (
        low + earlier_ties
        if method == "first"
        else {"max": high, "average": (low + high) / 2}.get(method, low)
    )
    return np.where(np.isnan(own), np.nan, found / np.longdouble(counts.sum(0) if pct else 1))


def of_members(statistic, x, skipna=True, **options):
    """Each element against all along axis 0: the values, and the scale of their error."""
    present = ~np.isnan(x)
    with np.errstate(all="ignore"):
        if statistic == "rank":
            value, scale = ranks(x, x, **options), 0
        else:
            value, scale = z_scores(x, x, present.astype(np.longdouble), **options)
    return np.where(skipna | present.all(0), value, np.nan), np.nan_to_num(scale) + 0 * present


def _of_slices(statistic, x, dim, **options):
    axis = np.atleast_1d(axes(x, dim)) if x.dim() else [0]
    front = np.moveaxis(np.atleast_1d(widen(x)), axis, range(len(axis)))
    if front.size == 0:
        return (Exact(widen(x)),)
    found = of_members(statistic, front.reshape(-1, *front.shape[len(axis) :]), **options)
    back = (np.moveaxis(each.reshape(front.shape), range(len(axis)), axis) for each in found)
    return (Exact(*(each.reshape(x.shape) for each in back)),)


def zscore(x, dim, **options):
    return _of_slices("zscore", x, dim, **options)


def rank(x, dim):
    """It sorts, so that it can serve a long line."""
    values = np.atleast_1d(widen(x))

    def of_line(line):
        ordered = np.sort(line)
        twice = ordered.searchsorted(line) + ordered.searchsorted(line, "right") + 1
        return np.where(np.isnan(line), np.nan, twice / 2)

    return (
        Exact(
            (np.apply_along_axis(of_line, dim, values) if values.size else values).reshape(x.shape)
        ),
    )
