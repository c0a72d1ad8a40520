"""csrc/core/ranking.h in torch's ops, for the decompositions and for DTensors."""

import torch
from torch import Tensor


def _snapped(position: Tensor, dtype: torch.dtype, breaks_ties: bool) -> Tensor:
    """Moves a position to the one rank that the rounding of a `q` of this dtype may have missed."""
    error = position * ((torch.finfo(dtype).eps + torch.finfo(torch.float64).eps) / 2)
    low = position.floor()
    over = position - low
    may_be_low, may_be_high = over <= error, 1 - over <= error
    if breaks_ties:
        position = torch.where(~may_be_low & ((over - 0.5).abs() <= error), low + 0.5, position)
    return torch.where(may_be_low ^ may_be_high, low + may_be_high.double(), position)


def aim(numbers: Tensor, q: Tensor, interpolation: str) -> tuple[Tensor, Tensor, Tensor]:
    """Among so many values, the two ranks that `q` lies between, and the weight of the second.

    A linear interpolation keeps both ranks where `q` is snapped to one of them, with a weight of 0
    or 1, since its derivative by `q` needs both. "unsnapped" is for the private ops alone.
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


def between(low: Tensor, high: Tensor, weight: Tensor) -> Tensor:
    """In float64. An infinity at either end is the result."""
    a, b = low.double(), high.double()
    gap = b - a
    is_tame = gap.abs() < torch.inf
    gap = torch.where(is_tame, gap, 0)
    near = torch.where(weight < 0.5, a + weight * gap, b + (weight - 1) * gap)
    share = weight.detach()
    far = torch.where(share == 0, a, torch.where(share == 1, b, a * (1 - share) + b * share))
    return torch.where(is_tame, near, far)


def holders(x: Tensor, value: Tensor) -> Tensor:
    """Which elements have the value, even if that is NaN."""
    return (x == value) | (x.isnan() & value.isnan())
