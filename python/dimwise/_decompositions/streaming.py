"""The ops behind Moments. Unlike the kernels, they use a unit of 1 and uncompensated sums."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dimwise._core.registry import STATISTICS
from dimwise._core.sums_of_powers import SumsOfPowers
from dimwise._decompositions.tools import Table


def _packed(count: Tensor, pivot: Tensor, sums: list[Tensor]) -> Tensor:
    parts = [part for each in sums for part in (each, torch.zeros_like(each))]
    return torch.stack([count, (count > 0).double(), pivot, *parts])


def _finite(x: Tensor) -> Tensor:
    return torch.where(x.abs() < torch.inf, x, 0)


def _merge(more: Tensor, state: Tensor) -> Tensor:
    sides = SumsOfPowers(state), SumsOfPowers(more)
    count = sides[0].count + sides[1].count
    own, other = (each.pivot * each.unit for each in sides)
    own = torch.where(sides[0].count > 0, own, other)
    pivot = own + _finite((other - own) * (sides[1].count / count))

    def about_pivot(side: SumsOfPowers, power: int) -> Tensor:
        # A state that has so small a unit here holds only zeros, for which any unit will do.
        unit = torch.where(side.unit > 2**-100, side.unit, 1)
        return side.moved(power, side.pivot - pivot / unit) * unit**power

    powers = range(1, sides[0].order + 1)
    return _packed(
        count, pivot, [about_pivot(sides[0], k) + about_pivot(sides[1], k) for k in powers]
    )


def _add(x: Tensor, state: Tensor, dim: Sequence[int], skip_nan: bool) -> Tensor:
    values = x.double()[..., None]
    dims = [*(d % max(x.dim(), 1) for d in dim if x.dim()), x.dim()]
    counts = ~values.isnan() if skip_nan else torch.ones_like(values, dtype=torch.bool)
    count = counts.double().sum(dims, keepdim=True)
    pivot = _finite(torch.where(counts, values, 0).sum(dims, keepdim=True) / count)
    # A second pass takes the rounding out of the pivot, so that a constant is its own pivot.
    pivot = pivot + _finite(torch.where(counts, values - pivot, 0).sum(dims, keepdim=True) / count)
    distances = torch.where(counts, values - pivot, 0)
    sums = [(distances**k).sum(dims) for k in range(1, SumsOfPowers(state).order + 1)]
    return _merge(_packed(count.view_as(sums[0]), pivot.view_as(sums[0]), sums), state)


def _read(state: Tensor, statistic: int, correction: float) -> Tensor:
    sums = SumsOfPowers(state)
    if statistic == STATISTICS["mean"].number:
        return (sums.pivot + sums.mean_offset) * sums.unit
    variance = sums.variance(correction)
    is_root = statistic == STATISTICS["std"].number
    return (variance.sqrt() if is_root else variance * sums.unit) * sums.unit


TABLE: Table = {"_read_moments": _read, "_add_to_moments": _add, "_merge_moments": _merge}
