"""csrc/core/ranking.h in torch's ops, for the decompositions and for DTensors."""

import torch
from torch import Tensor


def aim(numbers: Tensor, q: Tensor, interpolation: str) -> tuple[Tensor, Tensor]:
    """Among so many values, the rank that `q` wants, and the weight of the next one."""
    position = q.double() * (numbers - 1).clamp_min(0)
    whole = {"higher": torch.ceil, "nearest": torch.round}.get(interpolation, torch.floor)(position)
    over = position - whole.detach()
    weight = {"linear": over, "midpoint": (over > 0).double() / 2}.get(interpolation, over * 0)
    return whole.long(), weight


def between(low: Tensor, high: Tensor, weight: Tensor) -> Tensor:
    """In float64. An infinity at either end is the result."""
    a, b = low.double(), high.double()
    gap = b - a
    is_tame = gap.abs() < torch.inf
    gap = torch.where(is_tame, gap, 0)
    near = torch.where(weight < 0.5, a + weight * gap, b + (weight - 1) * gap)
    share = weight.detach()
    return torch.where(is_tame, near, torch.where(share == 0, a, a * (1 - share) + b * share))


def holders(x: Tensor, value: Tensor) -> Tensor:
    """Which elements have the value, even if that is NaN."""
    return (x == value) | (x.isnan() & value.isnan())
