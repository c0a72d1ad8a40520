"""Sums, means and quantiles with a weight for each element, for any extent.

They are composed in float64 from the extent's own statistics, so each result still depends only on
the values that it covers. A weight of 0 hides an element, even one that is not finite.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from dimwise._core.dispatch import can_look_at
from dimwise._functions.masked_selection import with_gaps

# A product of two float64 numbers is taken in a unit of this, squared, or of its reciprocal, if it
# is not within _ORDINARY of 1.
_UNIT, _ORDINARY = 2.0**540, 2.0**960


class Over(Protocol):
    """Gives a statistic of x over the extent. Only an extent that has no values is too few."""

    def __call__(self, statistic: str, x: Tensor, skipna: bool, **options: Any) -> Tensor: ...


def _exact(constant: float) -> Tensor:
    """ONNX would round a Python float to float32."""
    return torch.tensor(constant, dtype=torch.float64, device="cpu")


def _is_finite(x: Tensor) -> Tensor:
    return x.abs() < math.inf  # ONNX has no isfinite() for float64.


def _smooth_where(is_regular: Tensor, f: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
    """f(a, b). Elsewhere than `is_regular` it has no derivative, which could only be NaN."""
    smooth = f(a.where(is_regular, 0), b.where(is_regular, 1))
    return smooth.where(is_regular, f(a.detach(), b.detach()))


def product(a: Tensor, b: Tensor) -> Tensor:
    return _smooth_where(_is_finite(a) & _is_finite(b), torch.mul, a, b)


def ratio(a: Tensor, b: Tensor) -> Tensor:
    return _smooth_where(_is_finite(a) & _is_finite(b) & (b != 0), torch.div, a, b)


def terms_of(x: Tensor, weights: Tensor, skipna: bool) -> tuple[Tensor, Tensor]:
    """The values and the weights in float64. Both are 0 for a missing value."""
    values, weights = x.double(), weights.double()
    if skipna:
        weights = weights.masked_fill(x.isnan(), 0)
    return values.masked_fill((weights == 0) & ~_is_finite(values), 0), weights


def exact_for_constants(means: Tensor, over: Over, values: Tensor) -> Tensor:
    """Makes the mean of equal values exact. `values` is NaN for those that do not count."""
    least, greatest = (over(name, values.detach(), True) for name in ("min", "max"))
    error = least - means.detach()
    return means + error.where((least == greatest) & _is_finite(error), 0)


def weighted_total(
    over: Over,
    name: str,
    x: Tensor,
    weights: Tensor,
    skipna: bool,
    is_wide: bool,
    may_skip: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """The sum or mean, and for a mean where the weights add up to 0.

    `is_wide` asks for float64's accuracy. With `may_skip`, which passes run depends on the values.
    """
    values, w = terms_of(x, weights, skipna)
    can_leave_range = torch.float64 in (x.dtype, weights.dtype)
    # The ratio of two means is that of their sums, and neither can overflow.
    total = "mean" if name == "mean" and can_leave_range else "sum"
    divisor = over(total, w, False) if name == "mean" else None

    def share(terms: Tensor, unit: Tensor | None) -> Tensor:
        """The part of the result that some terms give, which have been divided by unit^2."""
        found = over(total, terms, False)
        if unit is None:
            return found if divisor is None else ratio(found, divisor)
        if divisor is None:
            return found * unit * unit
        # A part of 0 does not depend on the divisor, and its second derivative would overflow.
        scaled = divisor.where(found != 0, divisor.detach()) / unit
        return ratio(found, scaled.where((scaled != 0) & _is_finite(scaled), 1)) * unit

    parts: list[tuple[Tensor, Tensor]] = []
    if can_leave_range:
        size = values.detach().abs() * w.detach().abs()
        is_regular = _is_finite(values) & _is_finite(w) & (values != 0) & (w != 0)
        for sign in (1, -1):
            unit, bound = _exact(_UNIT**sign), _exact(_ORDINARY**sign)
            is_far = (size > bound if sign > 0 else size < bound) & is_regular
            if may_skip and can_look_at(is_far) and not is_far.any():
                continue
            # The factor that is further from 1, on the same side as the product, takes the unit.
            a, b = values.where(is_far, 0), w.where(is_far, 0)
            takes_unit = (a.abs() > b.abs()) == (sign > 0)
            parts.append((a.where(takes_unit, b) / unit / unit * b.where(takes_unit, a), unit))
            values = values.masked_fill(is_far, 0)
    result = share(product(values, w), None)
    for terms, unit in parts:
        result = result + share(terms, unit)
    if divisor is None:
        return result, None
    if is_wide:
        result = exact_for_constants(result, over, with_gaps(x, w != 0))
    return result, divisor == 0


def masked_selection(
    over: Over, name: str, x: Tensor, mask: Tensor, skipna: bool, **options: Any
) -> tuple[Tensor, Tensor]:
    """The median or quantile, and where the mask has left no value."""
    kept = with_gaps(x, mask)
    result, is_empty = over(name, kept, True, **options), over("count", kept.detach(), True) == 0
    if skipna:
        return result, is_empty
    has_nan = over("sum", (x.isnan() & mask).double(), False) > 0
    return result.masked_fill(has_nan, math.nan), is_empty & ~has_nan
