"""Ordering values, and the arithmetic of quantiles, for decompositions and DTensors.

The quantiles follow csrc/core/ranking.h.
"""

import math

import torch
from torch import Tensor

from dimwise._core.dtypes import is_integral, working


def to_ordered(x: Tensor) -> Tensor:
    """Converts to the working dtype and keeps the order. For that, uint64 moves down by 2^63."""
    values = x.to(working(x.dtype))
    return values ^ -(2**63) if x.dtype == torch.uint64 else values


def from_ordered(values: Tensor, dtype: torch.dtype) -> Tensor:
    return (values ^ -(2**63) if dtype == torch.uint64 else values).to(dtype)


def losing_value(dtype: torch.dtype, is_max: bool) -> float:
    """The value that no other loses to in a maximum or a minimum, as `to_ordered` gives it."""
    if not is_integral(dtype):
        return -math.inf if is_max else math.inf
    if dtype == torch.bool:
        return 0 if is_max else 1
    limits = torch.iinfo(torch.int64 if dtype == torch.uint64 else dtype)
    return limits.min if is_max else limits.max


def _snapped(position: Tensor, dtype: torch.dtype, breaks_ties: bool) -> Tensor:
    """Moves a position to a whole rank if it is within the rounding error of a `q` of this dtype.

    With `breaks_ties`, a position that is as near to halfway between two ranks moves there.
    """
    error = position * ((torch.finfo(dtype).eps + torch.finfo(torch.float64).eps) / 2)
    low = position.floor()
    over = position - low
    may_be_low, may_be_high = over <= error, 1 - over <= error
    if breaks_ties:
        position = torch.where(~may_be_low & ((over - 0.5).abs() <= error), low + 0.5, position)
    return torch.where(may_be_low ^ may_be_high, low + may_be_high.double(), position)


def bracketing_ranks(
    numbers: Tensor, q: Tensor, interpolation: str
) -> tuple[Tensor, Tensor, Tensor]:
    """The two ranks that quantile `q` of `numbers` values lies between, and the second's weight.

    A linear interpolation keeps both ranks where `q` is snapped to one of them, with a weight of 0
    or 1, since its derivative by `q` needs both. Only the private ops use "unsnapped".
    """
    given = q.double() * (numbers - 1).clamp_min(0)
    position = constant = given.detach()
    if interpolation != "unsnapped":
        position = _snapped(constant, q.dtype, interpolation == "nearest")
    if interpolation in ("linear", "unsnapped"):
        low = constant.floor()
        return low.long(), constant.ceil().long(), (position - low) + (given - constant)
    whole = {"higher": torch.ceil, "nearest": torch.round}.get(interpolation, torch.floor)(position)
    if interpolation == "midpoint":
        return whole.long(), position.ceil().long(), (position > whole).double() / 2
    return whole.long(), whole.long(), given * 0


def interpolate(low: Tensor, high: Tensor, weight: Tensor) -> Tensor:
    """Interpolates linearly in float64. An infinite end with a nonzero weight is the result."""
    a, b = low.double(), high.double()
    gap = b - a
    is_finite = gap.abs() < torch.inf
    gap = torch.where(is_finite, gap, 0)
    near = torch.where(weight < 0.5, a + weight * gap, b + (weight - 1) * gap)
    share = weight.detach()
    far = torch.where(share == 0, a, torch.where(share == 1, b, a * (1 - share) + b * share))
    return torch.where(is_finite, near, far)


def equals(x: Tensor, value: Tensor) -> Tensor:
    """Marks the elements that equal `value`, where NaN equals NaN."""
    return (x == value) | (x.isnan() & value.isnan())
