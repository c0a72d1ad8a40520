"""Covariance, correlation and slope."""

import math
from functools import partial

import torch
from torch import Tensor

from dimwise._core.dtypes import floating, working_for_spread
from dimwise._core.extension import _C
from dimwise._decompositions.tools import Dims, Slices, Table


class _Pairs(Slices):
    """The slices of two broadcast operands. `x` and `y` have had their means subtracted."""

    def __init__(
        self,
        x: Tensor,
        y: Tensor,
        dim: Dims,
        keepdim: bool,
        dtype: torch.dtype | None,
        skip_nan: bool = False,
    ) -> None:
        self.dtype = dtype or floating(_C.result_dtype(x, y))
        x, y = torch.broadcast_tensors(x, y)  # type: ignore[no-untyped-call]
        super().__init__(x, dim, keepdim)
        wide = working_for_spread(self.dtype, x, y)
        self._is_missing = x.isnan() | y.isnan() if skip_nan else None
        self.count = self.total(self._present(torch.ones_like(x, dtype=wide)))
        # Centring twice corrects the rounding of the mean, so that a constant becomes exactly 0.
        self.x, self.y = (
            self._centred(self._centred(self._present(each.to(wide)))) for each in (x, y)
        )

    def _present(self, values: Tensor) -> Tensor:
        return values if self._is_missing is None else torch.where(self._is_missing, 0, values)

    def _centred(self, values: Tensor) -> Tensor:
        return self._present(values - self.total(values) / self.count.clamp_min(1))


def _covariance(x: Tensor, y: Tensor, dim: Dims, keepdim: bool, *, correction: float) -> Tensor:
    pairs = _Pairs(x, y, dim, keepdim, None)
    value = pairs.total(pairs.x * pairs.y) / (pairs.count - correction).clamp_min(0)
    return pairs.finish(value, pairs.dtype)


def _nancovariance(
    x: Tensor, y: Tensor, dim: Dims, keepdim: bool, *, correction: float, skip_nan: bool
) -> Tensor:
    pairs = _Pairs(x, y, dim, keepdim, None, skip_nan)
    is_few = pairs.count <= max(correction, 0)
    value = pairs.total(pairs.x * pairs.y) / torch.where(is_few, 1, pairs.count - correction)
    return pairs.finish(torch.where(is_few, math.nan, value), pairs.dtype)


def _correlation(
    x: Tensor,
    y: Tensor,
    dim: Dims,
    keepdim: bool,
    dtype: torch.dtype | None = None,
    *,
    skip_nan: bool = False,
) -> Tensor:
    pairs = _Pairs(x, y, dim, keepdim, dtype, skip_nan)
    squares = [pairs.total(each * each) for each in (pairs.x, pairs.y)]
    is_constant = (squares[0] == 0) | (squares[1] == 0)
    x_norm, y_norm = (torch.where(is_constant, 1, each).sqrt() for each in squares)
    products = pairs.total(pairs.x * pairs.y)
    value = (products / x_norm / y_norm).clamp(-1, 1)
    # The roots round, so a series beside itself or its negative would miss 1 or -1.
    is_perfect = (products.abs() == squares[0]) & (squares[0] == squares[1])
    value = value + torch.where(is_perfect, products.sign() - value, 0).detach()
    return pairs.finish(torch.where(is_constant, math.nan, value), pairs.dtype)


def _slope(x: Tensor, y: Tensor, dim: Dims, keepdim: bool, *, skip_nan: bool) -> Tensor:
    pairs = _Pairs(x, y, dim, keepdim, None, skip_nan)
    squares = pairs.total(pairs.y * pairs.y)
    value = pairs.total(pairs.x * pairs.y) / torch.where(squares == 0, 1, squares)
    return pairs.finish(torch.where(squares == 0, math.nan, value), pairs.dtype)


def _saving(
    x: Tensor, y: Tensor, dim: Dims, keepdim: bool, *, correction: float, correlates: bool
) -> tuple[Tensor, ...]:
    call = x.double(), y.double(), dim, keepdim
    result = _correlation(*call) if correlates else _covariance(*call, correction=correction)
    pairs, statistics = _Pairs(*call, None), []
    for values, distances in ((call[0], pairs.x), (call[1], pairs.y)):
        mean, variance = (pairs.total(each) / pairs.count for each in (values, distances**2))
        statistics += [mean, torch.zeros_like(mean), variance.sqrt()]
    rounded = result.to(floating(_C.result_dtype(x, y)), copy=True)
    return rounded, result, *(pairs.finish(each.detach(), torch.float64) for each in statistics)


TABLE: Table = {
    "covariance": _covariance,
    "correlation": _correlation,
    "nancovariance": _nancovariance,
    "nancorrelation": _correlation,
    "slope": _slope,
    "_correlation": partial(_correlation, dtype=torch.float64),
    "_saving_covariance": _saving,
}
