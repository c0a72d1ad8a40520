"""Reads the state of a Moments, which csrc/ops/streaming/call.h describes."""

import math

import torch
from torch import Tensor


def words_for(order: int) -> int:
    return 3 + 2 * order


class SumsOfPowers:
    def __init__(self, state: Tensor) -> None:
        self.count, self.unit, self.pivot, *self._parts = state.unbind()
        self.order = len(self._parts) // 2

    def of(self, power: int) -> Tensor:
        """The sum of (x / unit - pivot)^power."""
        if power == 0:
            return self.count
        high, low = self._parts[2 * power - 2], self._parts[2 * power - 1]
        return torch.where(low.isnan(), high, high + low)  # as it is once `high` is infinite

    @property
    def lead(self) -> Tensor:
        """From the pivot to the mean."""
        return self.of(1) / self.count

    def moved(self, power: int, by: Tensor) -> Tensor:
        """The sum of (x / unit - pivot + by)^power."""
        total = self.count
        for k in range(1, power + 1):
            total = total * by + math.comb(power, k) * self.of(k)
        return total

    def variance(self, correction: float) -> Tensor:
        """In squared units."""
        first, freedom = self.of(1), self.count - correction
        squares = (self.of(2) - first * (first / self.count)).clamp_min(0)
        return torch.where(freedom > 0, squares / freedom, math.nan)
