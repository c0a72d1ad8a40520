"""Ranks and z-scores, which measure each element against the others of its slice."""

from typing import Literal, TypeAlias

from torch import Tensor

from dimwise._calls.public import public
from dimwise._core.dispatch import Dim, Dims, call_one

RankMethod: TypeAlias = Literal["average", "min", "max", "first", "dense"]


@public
def rank(
    input: Tensor,
    dim: Dim,
    *,
    method: RankMethod = "average",
    pct: bool = False,
    descending: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Each element's place in the order of its line, from 1. NaN stays NaN. It has no derivative.

    Args:
        input: Any real dtype. float64, integers and bool give float64, and the others float32.
        dim: One dim.
        method: What tied elements get: the mean, the least or the greatest of their ranks, those
            ranks in the order of the line, or with "dense" one more than the value before.
        pct: Whether to divide by the number of values, or with "dense" of distinct ones.
        descending: Whether the greatest comes first.
        out: Where to write the result.

    >>> dw.rank(torch.tensor([7.0, 2, torch.nan, 7]), 0)
    tensor([2.5000, 1.0000,    nan, 2.5000])
    """
    return call_one("rank", out, input, dim, method, pct, descending)


@public
def zscore(
    input: Tensor,
    dim: Dims,
    *,
    correction: float = 1,
    eps: float = 0,
    skipna: bool = True,
    fill_value: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`(input - mean) / sqrt(var + eps)`. A result that is NaN passes no gradient back.

    Args:
        input: Any real dtype. Integers and bool give the default float dtype.
        dim: One dim, several, or None for all.
        correction: As for `var`.
        eps: At least 0. At 0, a constant gives NaN.
        skipna: If false, a NaN makes NaN of its whole slice.
        fill_value: The results of a slice that has no more than `correction` values.
        out: Where to write the result.

    >>> dw.zscore(torch.tensor([1.0, 3, torch.nan, 5]), 0)
    tensor([-1.,  0., nan,  1.])
    """
    return call_one("zscore", out, input, dim, correction, eps, skipna, fill_value)
