"""Rolling, expanding and ewm statistics, each result from its own values in long double."""

import numpy as np
import torch

from dimwise._extents.moving import Ewm, Rolling
from reference import scores
from reference.accuracy import Exact, widen

# The statistics whose result is one of the elements.
ELEMENTS = ("min", "max", "first", "last")


def _covered(extent, step):
    if not isinstance(extent, Rolling):
        return slice(0, step + 1)
    end = step + 1 + ((extent.window - 1) // 2 if extent.center else 0)
    return slice(max(end - extent.window, 0), end)


def _ewm_weights(extent, present):
    """The weights at the last step divided by each line's largest, and that largest weight."""
    alpha, decay = np.longdouble(extent.alpha), np.longdouble(1 - extent.alpha)
    clock = present.cumsum(0) if extent.ignore_na else np.ones_like(present).cumsum(0)
    last = np.where(present, clock, 0).max(0)
    if extent.adjust:
        weights = decay ** np.maximum(last - clock, 0)
        return np.where(present, weights, 0), decay ** (clock[-1] - last)
    weights = np.zeros(present.shape, np.longdouble)
    for line in range(present.shape[1]):
        steps = np.flatnonzero(present[:, line])
        faded = decay ** np.diff(clock[steps, line])
        totals = np.where(faded == decay, 1, faded + alpha)
        own = np.append(1, alpha / totals)
        kept = np.append(np.cumprod((faded / totals)[::-1])[::-1], 1)
        weights[steps, line] = (own * kept)[: len(steps)]
    return weights, 1


def _moments(statistic, x, y, w, correction, bias):
    total = w.sum(0)

    def deviations(values):
        near = np.take_along_axis(values, w.argmax(0)[None], 0)
        shifted = np.where(w > 0, values - near, 0)
        return np.where(w > 0, shifted - (w * shifted).sum(0) / total, 0)

    dx, dy = deviations(x), deviations(y)
    xx, yy, xy = ((w * a * b).sum(0) for a, b in ((dx, dx), (dy, dy), (dx, dy)))
    if statistic == "corr":
        return xy / np.sqrt(xx * yy), 1
    if statistic == "slope":
        return xy / yy, np.sqrt(xx / yy)
    n = total
    if statistic == "skew":
        value = (dx**3).sum(0) / n / (xx / n) ** 1.5
        unbiased = np.where(n < 3, np.nan, value * np.sqrt(n * (n - 1)) / (n - 2))
        return value if bias else unbiased, 1
    if statistic == "kurtosis":
        value = (dx**4).sum(0) * n / xx**2 - 3
        unbiased = np.where(n < 4, np.nan, ((n + 1) * value + 6) * (n - 1) / ((n - 2) * (n - 3)))
        return value if bias else unbiased, 1
    pairs = 2 * (w[1:] * w.cumsum(0)[:-1]).sum(0)
    freedom = ((1 - correction) * total**2 + correction * pairs) / total
    freedom = np.where(freedom > 0, freedom, np.nan)
    if statistic == "cov":
        return xy / freedom, np.sqrt(xx * yy) / freedom
    return np.sqrt(xx / freedom) if statistic == "std" else xx / freedom, 0


def _of_values(statistic, x, w, fading):
    """(value, the scale of its error) from values that are NaN where they are missing."""
    if statistic in ("sum", "mean"):
        terms = np.where(w > 0, w * x, 0) * (fading if statistic == "sum" else 1 / w.sum(0))
        empty = 0 if statistic == "sum" else np.nan
        return np.where(w.any(0), terms.sum(0), empty), np.abs(terms).sum(0)
    if statistic == "prod":
        return np.nanprod(x, 0), 0
    if statistic in ("first", "last"):
        steps = np.arange(1, len(x) + 1)[:: -1 if statistic == "first" else 1, None]
        return np.take_along_axis(x, (steps * w).argmax(0)[None], 0)[0], 0
    top = np.fmax.reduce(-x if "min" in statistic else x, 0)
    if statistic == "logsumexp":
        lead = np.where(np.isfinite(top), top, 0)
        return lead + np.log(np.nansum(np.exp(x - lead), 0)), np.fmax(np.abs(lead), 1)
    best = -top if "min" in statistic else top
    return (x == best).argmax(0) if "arg" in statistic else best, 0


def at_step(extent, statistic, x, y, step, correction=1, bias=False, **scoring):
    covered, own = _covered(extent, step), x[min(step, len(x) - 1)]
    x, y = x[covered], y[covered]
    present = ~(np.isnan(x) | np.isnan(y))
    count = present.sum(0)
    if statistic == "count":
        return count, 0
    is_ewm = isinstance(extent, Ewm)
    w, fading = _ewm_weights(extent, present) if is_ewm else (present.astype(np.longdouble), 1)
    if statistic == "zscore":
        value, scale = scores.z_scores(own, x, w, correction, **scoring)
    elif statistic == "rank":
        value, scale = scores.ranks(own, x, **scoring), 0
    elif statistic in ("var", "std", "skew", "kurtosis", "cov", "corr", "slope"):
        value, scale = _moments(statistic, x, y, w, correction, bias)
    else:
        value, scale = _of_values(statistic, x, w, fading)
    least = extent.window if extent.min_periods is None else extent.min_periods
    is_defined = (count >= max(least, is_ewm)) & (extent.skipna | present.all(0))
    if "arg" in statistic:
        return np.where(is_defined & (count > 0), value + covered.start, -1), 0
    return np.where(is_defined, value, np.nan), scale


def lines_of(x, dim):
    """x as a matrix with a row for each step and a column for each line."""
    return torch.atleast_1d(x).movedim(dim, 0).unsqueeze(-1).flatten(1)


def exact(extent, statistic, steps, other=None, **options):
    """The results at those steps, in the layout of `lines_of`."""
    x, y = torch.broadcast_tensors(extent.input, extent.input if other is None else other)
    x, y = (widen(lines_of(each, extent.dim)) for each in (x, y))
    with np.errstate(all="ignore"):
        found = [at_step(extent, statistic, x, y, step, **options) for step in steps]
    values = np.stack([value for value, _ in found])
    scales = np.stack([np.broadcast_to(scale, value.shape) for value, scale in found])
    result = Exact(values, np.nan_to_num(scales.astype(np.longdouble), posinf=0))
    if statistic in ELEMENTS:
        return result
    if isinstance(extent, Ewm):
        result.roundings = max(4 / extent.alpha - 16, 0)
    elif isinstance(extent, Rolling):
        result.roundings = max(4 * min(extent.window, len(x)) - 16, 0)
    elif statistic == "prod":
        result.roundings = len(x)
    if statistic in ("skew", "kurtosis", "corr"):
        result.slack, result.roundings = 4, 1e-12 * 2**52
    elif statistic in ("logsumexp", "slope"):
        result.slack = 4
    return result
