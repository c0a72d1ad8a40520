"""The reductions."""

import numpy as np
import torch

from reference.accuracy import Exact, as_signed, is_integral, widen, without_nan


def axes(x, dim):
    return (
        tuple(range(x.dim()))
        if dim in (None, ())
        else tuple(int(d) % x.dim() for d in np.atleast_1d(dim))
    )


def exactly(x):
    return x.cpu().numpy() if is_integral(x) else widen(x)


def weighed(x, weights, aweights=None):
    """The weights of all elements, and the values with 0 where those are."""
    weights = np.broadcast_to(np.longdouble(1) if weights is None else widen(weights), x.shape)
    if aweights is not None:
        weights = weights * widen(aweights)
    return np.where(weights == 0, 0, widen(x)), weights


def sum(x, dim=None, keepdim=False, weights=None):
    axis = axes(x, dim)
    if is_integral(x) and (weights is None or is_integral(weights)):
        terms = x.long() if weights is None else x.long() * weights.long()
        return (Exact(terms.cpu().numpy().sum(axis, keepdims=keepdim)),)
    values, weights = weighed(x, weights)
    terms = np.where(weights == 1, values, values * weights)
    return (Exact(terms.sum(axis, keepdims=keepdim), np.abs(terms).sum(axis, keepdims=keepdim)),)


def mean(x, dim=None, keepdim=False, weights=None, aweights=None):
    values, weights = weighed(x, weights, aweights)
    terms = np.where(weights == 1, values, values * weights)
    total, size, count = (
        v.sum(axes(x, dim), keepdims=keepdim) for v in (terms, np.abs(terms), weights)
    )
    return (Exact(total / count, size / count),)


def variance(
    x, dim=None, correction=1, keepdim=False, weights=None, mean=None, aweights=None, unfree=0
):
    """`unfree` is the divisor where there is no freedom."""
    axis = axes(x, dim)
    centred, weights = weighed(x, weights, aweights)
    count = weights.sum(axis, keepdims=True)
    if aweights is not None:
        correction = correction * (weights * widen(aweights) / count).sum(axis, keepdims=True)
    if mean is not None:
        centred = centred - widen(mean)
    else:
        for _ in range(2):  # so that the rounding of the mean cannot show in a constant
            centred = centred - (centred * weights).sum(axis, keepdims=True) / count
    result = (np.abs(centred) ** 2 * weights).sum(axis, keepdims=True) / np.where(
        count > correction, count - correction, unfree
    )
    return result if keepdim else result.squeeze(axis)


def var(x, **options):
    return (Exact(variance(x, **options)),)


def std(x, **options):
    return (Exact(np.sqrt(variance(x, **options))),)


def var_mean(x, correction=1, **options):
    return *var(x, correction=correction, **options), *mean(x, **options)


def std_mean(x, correction=1, **options):
    return *std(x, correction=correction, **options), *mean(x, **options)


def skipping_nan(reduce, **settings):
    def skipping(x, weights=None, **options):
        present = ~x.isnan()
        if weights is not None:
            bits = as_signed(weights)
            present = torch.where(present, bits, bits.new_zeros(())).view(weights.dtype)
        return reduce(x, weights=present, **options, **settings)

    return skipping


nansum, nanmean, nanvar = skipping_nan(sum), skipping_nan(mean), skipping_nan(var, unfree=np.nan)


def nanstd(x, **options):
    return (Exact(np.sqrt(nanvar(x, **options)[0].value)),)


def standardised_moment(order, skips_nan=False):
    """With the correction in Fisher's k-statistics, which the kernel does not use."""

    def reduce(x, dim=None, keepdim=False, bias=False):
        options = {"axis": axes(x, dim), "keepdims": True}
        centred, weights = weighed(x, ~x.isnan() if skips_nan else None)
        n = weights.sum(**options)
        for _ in range(2):  # as in variance
            centred = (centred - centred.sum(**options) / n) * weights
        squares = centred * centred
        k2, k3, m4 = ((squares * more).sum(**options) / n for more in (1, centred, squares))
        k4 = m4 - 3 * k2 * k2
        if not bias:
            k4 = n * n * ((n + 1) * k4 + 6 * k2 * k2) / ((n - 1) * (n - 2) * (n - 3))
            k3 = n * n * k3 / ((n - 1) * (n - 2))
            k2 = np.where(n < order, np.nan, n * k2 / (n - 1))
        value = k3 / (k2 * np.sqrt(k2)) if order == 3 else k4 / (k2 * k2)
        value = value if keepdim else value.squeeze(options["axis"])
        return (Exact(value, scale=1, slack=4, roundings=4400),)  # 1e-12 in float64

    return reduce


skew, nanskew = standardised_moment(3), standardised_moment(3, skips_nan=True)
kurtosis, nankurtosis = standardised_moment(4), standardised_moment(4, skips_nan=True)


def prod(x, dim=None, keepdim=False):
    axis = axes(x, dim)
    if is_integral(x):
        return (Exact(x.cpu().long().numpy().prod(axis, keepdims=keepdim)),)
    factors = np.ones(x.shape).sum(axis, keepdims=keepdim)
    return (
        Exact(
            widen(x).prod(axis, keepdims=keepdim), roundings=factors * (2 if x.is_complex() else 1)
        ),
    )


def nanprod(x, **options):
    return prod(without_nan(x, 1), **options)


def in_numpy(function):
    def reduce(x, dim=None, keepdim=False):
        return (Exact(function(exactly(x), axis=axes(x, dim), keepdims=keepdim), slack=0),)

    return reduce


count_nonzero, any, all = map(in_numpy, (np.count_nonzero, np.any, np.all))
nanmax, nanmin = map(in_numpy, (np.fmax.reduce, np.fmin.reduce))


def mask_of(x, weights):
    return np.broadcast_to(True if weights is None else weights.cpu().numpy(), x.shape)


def masked_extreme(function, opposite):
    def reduce(x, dim=None, keepdim=False, weights=None):
        values, options = exactly(x), {"axis": axes(x, dim), "keepdims": keepdim}
        if weights is None:
            return (Exact(function(values, **options), slack=0),)
        mask = mask_of(x, weights)
        found = function(np.where(mask, values, opposite(values, axis=None)), **options)
        is_full = mask.any(**options)
        return (Exact(found if is_full.all() else np.where(is_full, found, np.nan), slack=0),)

    return reduce


amax, amin = masked_extreme(np.max, np.fmin.reduce), masked_extreme(np.min, np.fmax.reduce)


def aminmax(x, **options):
    return *amin(x, **options), *amax(x, **options)


def index_of(extreme):
    def first(x, dim=None, keepdim=False, **mask):
        axis, values = sorted(axes(x, dim)), exactly(x)
        best = extreme(x, dim, keepdim=True, **mask)[0].value
        wins = values == best
        if extreme in (amax, amin):
            wins |= values != values
        wins = np.moveaxis(wins & mask_of(x, mask.get("weights")), axis, range(-len(axis), 0))
        wins = wins.reshape(*wins.shape[: x.dim() - len(axis)], -1)
        index = np.where(wins.any(-1), wins.argmax(-1), -1)
        return (Exact(index.reshape(best.shape) if keepdim else index),)

    return first


argmax, argmin, nanargmax, nanargmin = map(index_of, (amax, amin, nanmax, nanmin))


def max(x, dim=None, keepdim=False):
    return *amax(x, dim, keepdim), *(argmax(x, dim, keepdim) if dim is not None else ())


def min(x, dim=None, keepdim=False):
    return *amin(x, dim, keepdim), *(argmin(x, dim, keepdim) if dim is not None else ())


def trace(x):
    return sum(x.diagonal())


def vector_norm(x, ord=2, dim=None, keepdim=False):
    sizes, options = np.abs(widen(x)), {"axis": axes(x, dim), "keepdims": keepdim}
    if ord == 0:
        return (Exact((sizes != 0).sum(**options).astype(np.longdouble)),)
    if np.isinf(ord):
        return (Exact((np.max if ord > 0 else np.min)(sizes, **options)),)
    order = np.longdouble(ord)
    return (Exact((sizes**order).sum(**options) ** (1 / order), slack=1 if ord in (1, 2) else 4),)


def norm(x, p=2, **options):
    return vector_norm(x, p, **options)


def normalize(x, p=2, dim=1, eps=1e-12):
    (length,) = vector_norm(x, p, dim, keepdim=True)
    return (Exact(widen(x) / np.maximum(length.value, eps), slack=length.slack),)


def logsumexp(x, dim=None, keepdim=False, weights=None):
    values, axis = np.where(mask_of(x, weights), widen(x), -np.inf), axes(x, dim)
    largest = values.real.max(axis, keepdims=True)
    shift = np.where(np.isfinite(largest), largest, 0)
    terms = np.exp(values - shift)
    total = terms.sum(axis, keepdims=True)
    cancellation = np.abs(terms).sum(axis, keepdims=True) / np.abs(total)
    parts = np.log(total) + shift, np.maximum(1, np.abs(shift)) * cancellation
    return (Exact(*(part if keepdim else part.squeeze(axis) for part in parts), slack=4),)


def sums_of_pairs(x, other, dim, keepdim, skips_nan=False):
    """The count, and the central sums of x x, x y and y y."""
    x, y = np.broadcast_arrays(widen(x), widen(other))
    axis = axes(torch.empty(x.shape, device="meta"), dim)
    counts = ~(np.isnan(x) | np.isnan(y)) | (not skips_nan)
    x, y, count = np.where(counts, x, 0), np.where(counts, y, 0), counts.sum(axis, keepdims=True)
    for _ in range(2):  # as in variance
        x, y = (
            np.where(counts, each - each.sum(axis, keepdims=True) / count, 0) for each in (x, y)
        )
    return [terms.sum(axis, keepdims=keepdim) for terms in (counts * 1.0, x * x, x * y, y * y)]


def covariance(x, other, dim=None, keepdim=False, correction=1):
    count, xx, xy, yy = sums_of_pairs(x, other, dim, keepdim)
    freedom = np.maximum(count - correction, 0)
    return (Exact(xy / freedom, np.sqrt(xx * yy) / freedom),)


def correlation(x, other, dim=None, keepdim=False):
    _, xx, xy, yy = sums_of_pairs(x, other, dim, keepdim)
    return (Exact(xy / np.sqrt(xx * yy), scale=1, slack=4),)


def nancovariance(x, other, dim=None, keepdim=False, correction=1):
    count, xx, xy, yy = sums_of_pairs(x, other, dim, keepdim, skips_nan=True)
    freedom = np.where((count > correction) & (count > 0), count - correction, np.nan)
    return (Exact(xy / freedom, np.nan_to_num(np.sqrt(xx * yy) / freedom)),)


def nancorrelation(x, other, dim=None, keepdim=False):
    _, xx, xy, yy = sums_of_pairs(x, other, dim, keepdim, skips_nan=True)
    return (Exact(xy / np.sqrt(xx * yy), scale=1, slack=4),)


def slope(x, other, dim=None, keepdim=False):
    _, xx, xy, yy = sums_of_pairs(x, other, dim, keepdim, skips_nan=True)
    return (Exact(xy / yy, np.nan_to_num(np.sqrt(xx / yy), posinf=0), slack=4),)
