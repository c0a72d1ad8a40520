"""Reads the state of a Moments, which csrc/ops/streaming/call.h describes."""

import math

import torch
from torch import Tensor

# The relative error that a valid state may have. Weight averaging of a Moments that is no longer
# updated mixes equal numbers, which rounds them but drops no data.
ROUNDING = 2.0**-38


def words_for(order: int) -> int:
    """The length of a state: the count, the unit, the pivot, and two words for each sum."""
    return 3 + 2 * order


def has_whole_counts_and_units(state: Tensor) -> Tensor:
    """Whether each count is a whole number that is not negative, and each unit a power of two."""
    count, mantissa = state[0], torch.frexp(state[1]).mantissa
    is_unit = (mantissa == 0.5) | (mantissa == 0)
    return is_unit & ((count - count.round()).abs() <= count * ROUNDING)


class SumsOfPowers:
    """A state's count, and its sums of powers about a pivot. All but the count are in `unit`s."""

    def __init__(self, state: Tensor) -> None:
        self.count, self.unit, self.pivot, *self._parts = state.unbind()
        self.order = len(self._parts) // 2

    def of(self, power: int) -> Tensor:
        """The sum of (x / unit - pivot)^power."""
        if power == 0:
            return self.count
        high, low = self._parts[2 * power - 2], self._parts[2 * power - 1]
        return torch.where(low.isnan(), high, high + low)  # `low` is NaN once `high` is infinite.

    @property
    def mean_offset(self) -> Tensor:
        """The mean minus the pivot."""
        return self.of(1) / self.count

    def moved(self, power: int, by: Tensor) -> Tensor:
        """The sum of (x / unit - pivot + by)^power."""
        total = self.count
        for k in range(1, power + 1):
            total = total * by + math.comb(power, k) * self.of(k)
        return total

    def variance(self, correction: float) -> Tensor:
        """The variance, in squared units."""
        first, freedom = self.of(1), self.count - correction
        squares = (self.of(2) - first * (first / self.count)).clamp_min(0)
        return torch.where(freedom > 0, squares / freedom, math.nan)

    def flaw(self) -> str | None:
        """Describes why no data could have given this state, or gives None. It waits for a GPU."""
        is_empty, parts = self.count == 0, torch.stack(self._parts)
        # Moving the pivot can round the sum of an even power to just below 0.
        least = [-ROUNDING * self.count * self.pivot**power for power in (2, 4)]
        flaws = {
            "a count that is not a whole number from 0 to 2^63, or a unit that is not a power of "
            "two": ~has_whole_counts_and_units(torch.stack([self.count, self.unit]))
            | (self.count >= 2.0**63),
            "data but a unit of 0": ~is_empty & (self.unit == 0),
            "sums but a count of 0": is_empty & (parts != 0).any(0),
            "a pivot that is not finite": ~self.pivot.isfinite(),
            "a negative variance": self.moved(2, -self.mean_offset)
            < least[0] - ROUNDING * self.of(2).abs(),
        }
        if self.order == 4:
            flaws["a negative sum of fourth powers"] = self.of(4) < least[1]
        return next((flaw for flaw, found in flaws.items() if found.any()), None)
