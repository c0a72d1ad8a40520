"""Sums, products, counts and variances."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dtypes import floating, is_integral, widest, working, working_for_spread
from dimwise._core.extension import _C
from dimwise._decompositions.tools import (
    Dims,
    Slices,
    Table,
    terms_of,
    without_nan,
    zero_non_finite,
)


def _dtype_of_product(x: Tensor, *weights: Tensor | None) -> torch.dtype:
    dtype = x.dtype
    for given in weights:
        if given is not None:
            dtype = _C.promoted(dtype, _C.result_dtype(x, given))
    return dtype


def _counts(x: Tensor, weights: Tensor | None, skip_nan: bool, dtype: torch.dtype) -> Tensor:
    """How often each element counts. It broadcasts to x."""
    counts = x.new_ones((), dtype=dtype) if weights is None else weights.to(dtype)
    return torch.where(x.isnan(), 0, counts) if skip_nan and not is_integral(x.dtype) else counts


def _weighted(x: Tensor, weights: Tensor) -> Tensor:
    return zero_non_finite(x, weights) * weights


def _mean(slices: Slices, x: Tensor, counts: Tensor, is_weighted: bool) -> Tensor:
    """The mean in two passes. The second corrects the first, so that a constant's mean is exact."""

    def average(terms: Tensor) -> Tensor:
        return slices.total(_weighted(terms, counts) if is_weighted else terms) / count

    count = slices.total(counts)
    rough = average(x)
    residual = average(x - rough).detach()
    return rough + torch.where(residual.isfinite(), residual, 0)


def _sum(
    x: Tensor,
    dim: Dims,
    keepdim: bool,
    *,
    dtype: torch.dtype | None = None,
    weights: Tensor | None = None,
    skip_nan: bool = False,
    averages: bool = False,
) -> Tensor:
    slices, own = Slices(x, dim, keepdim), _dtype_of_product(x, weights)
    result = dtype or (floating(own) if averages else torch.int64 if is_integral(own) else own)
    terms = without_nan(x, 0) if skip_nan else x
    terms = (terms.to(dtype) if dtype else terms).to(working(result))
    counts = _counts(x, weights, skip_nan, terms.dtype.to_real())
    if averages:
        return slices.finish(_mean(slices, terms, counts, skip_nan or weights is not None), result)
    return slices.finish(
        slices.total(terms if weights is None else _weighted(terms, counts)), result
    )


def _saving_mean(
    x: Tensor, dim: Dims, keepdim: bool, *, weights: Tensor | None, skip_nan: bool, **more: Any
) -> tuple[Tensor, Tensor]:
    slices = Slices(x, dim, keepdim)
    mean = _sum(x, dim, keepdim, weights=weights, skip_nan=skip_nan, averages=True, **more)
    count = slices.total(_counts(x, weights, skip_nan, torch.float64))
    return mean, slices.finish(count, torch.float64)


def _scale_of_weights(like: Tensor, *weights: Tensor | None) -> Tensor:
    """The decompositions scale no weights. A saving op has a scale only for float64 ones."""
    if any(each is not None and each.dtype == torch.float64 for each in weights):
        return torch.ones_like(like)
    return like.new_empty(*like.shape, 0)


def _saving_weighted_mean(x: Tensor, dim: Dims, keepdim: bool, **more: Any) -> tuple[Tensor, ...]:
    rounded, count = _saving_mean(x, dim, keepdim, **more)
    more["dtype"] = _C.promoted(rounded.dtype, torch.float64)
    mean = _sum(x, dim, keepdim, averages=True, **more)
    return rounded, mean, count, _scale_of_weights(count, more["weights"])


def _prod(
    x: Tensor, dim: Dims, keepdim: bool, *, dtype: torch.dtype | None = None, skip_nan: bool = False
) -> Tensor:
    slices = Slices(x, dim, keepdim)
    factors, result = terms_of(x, 1, skip_nan, dtype)
    return slices.finish(slices.reduce_flat(lambda flat: flat.prod(-1), factors), result)


def _saving_prod(x: Tensor, dim: Dims, keepdim: bool, **more: Any) -> tuple[Tensor, ...]:
    factors, slices = widest(x.detach()), Slices(x, dim, keepdim)
    kinds = [factors == 0, factors.isinf(), factors.isnan() & (not more["skip_nan"])]
    ordinary = torch.where(kinds[0] | kinds[1], factors.new_ones(()).copysign(factors), factors)
    whole = _prod(ordinary, dim, True, skip_nan=True)
    exponent = whole.abs().log2().floor()
    statistics = whole / exponent.exp2(), exponent, *(slices.total(kind.long()) for kind in kinds)
    return _prod(x, dim, keepdim, **more), *(slices.finish(s, torch.float64) for s in statistics)


def _count_nonzero(x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    slices = Slices(x, dim, keepdim)
    return slices.finish(slices.total(x.bool().long()), torch.int64)


def _any(x: Tensor, dim: Dims, keepdim: bool, *, negated: bool = False) -> Tensor:
    found = ~x.bool() if negated else x.bool()
    if dim:
        found = _count_nonzero(found, dim, keepdim) > 0
    return (~found if negated else found).to(
        x.dtype if x.dtype == torch.uint8 else torch.bool, copy=True
    )


def _mean_of_the_others(slices: Slices, a: Tensor, w: Tensor, whole: Tensor) -> Tensor:
    """The mean of `whole - a`, weighted by w, with no cancellation if one a is most of `whole`."""
    leads = a > whole / 2
    leading, rest = (slices.total(torch.where(part, w, 0)) for part in (leads, ~leads))
    return slices.total(_weighted(torch.where(leads, (leading - a) + rest, whole - a), w / whole))


def _statistics(
    x: Tensor,
    dim: Dims,
    *,
    correction: float,
    keepdim: bool,
    weights: Tensor | None = None,
    mean: Tensor | None = None,
    aweights: Tensor | None = None,
    root: bool = False,
    skip_nan: bool = False,
) -> tuple[Tensor, ...]:
    """The spread, the mean, the count and the degrees of freedom."""
    slices, result = Slices(x, dim, keepdim), floating(_dtype_of_product(x, weights, aweights))
    values = x.to(working_for_spread(result, x))
    real = values.dtype.to_real()
    counts = _counts(x, weights, skip_nan, real)
    if aweights is not None:
        counts = _weighted(aweights.to(real), counts)
    is_weighted = skip_nan or weights is not None or aweights is not None

    def total(terms: Tensor) -> Tensor:
        return slices.total(_weighted(terms, counts) if is_weighted else terms)

    count = slices.total(counts)
    average = _mean(slices, values, counts, is_weighted)
    values = zero_non_finite(values, counts) if is_weighted else values
    distances = (values - (average if mean is None else mean.to(values.dtype))).abs()

    rounding = 0 if weights is None else _C.rounding_of_weights(weights.dtype)
    freedom = count - correction
    least: Tensor | float = rounding * correction
    if aweights is not None:
        others = _mean_of_the_others(slices, aweights.to(real), counts, count)
        spent = (correction - 1) * count
        freedom = correction * others - spent
        least = least * (count - others) + _C.rounding_of_weights(real) * spent
    freedom = torch.where(freedom <= least, math.nan if skip_nan else 0, freedom)
    # ONNX cannot raise, as the kernels do for a negative weight.
    for given in (weights, aweights):
        if given is not None and given.dtype.is_signed:
            freedom = torch.where(slices.has_any(given < 0), math.nan, freedom)
    spread = total(distances * distances) / freedom
    if root:  # a constant gets a gradient of 0
        spread = torch.where(spread == 0, 0, torch.where(spread == 0, 1, spread).sqrt())
    freedom = torch.where(freedom.isnan(), 0, freedom)
    counted = (slices.finish(each, torch.float64) for each in (count, freedom))
    return slices.finish(spread, result.to_real()), slices.finish(average, result), *counted


def _moments(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    return _statistics(*args, **kwargs)[:2]


def _spread(*args: Any, **kwargs: Any) -> Tensor:
    return _moments(*args, **kwargs)[0]


def _saving_variance(
    x: Tensor, *args: Any, analytic: bool = False, **kwargs: Any
) -> tuple[Tensor, ...]:
    weights = kwargs["weights"], kwargs["aweights"]
    dtype = floating(_dtype_of_product(x, *weights))
    is_plain = kwargs["weights"] is None and kwargs["mean"] is None and not kwargs["skip_nan"]
    if analytic:
        kwargs["aweights"] = kwargs.pop("weights")
    spread, mean, *counted = _statistics(widest(x), *args, **kwargs)
    rounded = spread.to(dtype.to_real(), copy=True), mean.to(dtype, copy=True)
    scale = _scale_of_weights(spread, *weights)
    if is_plain:
        counted = [each.new_empty(*each.shape, 0) for each in counted]
    return *rounded, spread, mean, torch.zeros_like(mean), *counted, scale


def _unbiased(
    function: Any, x: Tensor, dim: Dims, unbiased: bool, keepdim: bool, root: bool = False
) -> Any:
    return function(x, dim, correction=int(unbiased), keepdim=keepdim, root=root)


TABLE: Table = {
    **dict.fromkeys(("sum", "nansum"), _sum),
    **dict.fromkeys(("mean", "nanmean"), partial(_sum, averages=True)),
    **dict.fromkeys(("prod", "nanprod"), _prod),
    "trace": lambda x: _sum(x.diagonal(), [0], False),
    "count_nonzero": _count_nonzero,
    "any": _any,
    "all": partial(_any, negated=True),
    **dict.fromkeys(("var", "std", "nanvar", "nanstd"), _spread),
    **dict.fromkeys(("var_mean", "std_mean"), _moments),
    **dict.fromkeys(("var.unbiased", "std.unbiased"), partial(_unbiased, _spread)),
    **dict.fromkeys(("var_mean.unbiased", "std_mean.unbiased"), partial(_unbiased, _moments)),
    "_moments": lambda *args, **kwargs: _saving_variance(*args, **kwargs)[2:5],
    "_saving_variance": _saving_variance,
    "_saving_mean": _saving_mean,
    "_saving_weighted_mean": _saving_weighted_mean,
    "_saving_prod": _saving_prod,
}
