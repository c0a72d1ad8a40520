"""The trapezoid rule."""

from functools import partial

from torch import Tensor

from dimwise._core.extension import _C
from dimwise._decompositions.tools import Table, along, distances, floating, neighbours, working


def _integral(y: Tensor, x: Tensor | None, *, dx: float, dim: int, is_cumulative: bool) -> Tensor:
    result, dim = floating(y.dtype if x is None else _C.promoted(y.dtype, x.dtype)), dim % y.dim()
    if isinstance(y.shape[dim], int) and y.shape[dim] == 0 and not is_cumulative:
        result = y.dtype
    widths: Tensor | float = dx
    if x is not None:
        x = along(x, dim, y.dim()) if x.dim() == 1 else x[(None,) * (y.dim() - x.dim())]
        widths = distances(*neighbours(x, dim), working(result))
    starts, ends = neighbours(y.to(working(result)), dim)
    areas = (starts + ends) * (widths / 2)
    return (areas.cumsum(dim) if is_cumulative else areas.sum(dim)).to(result)


TABLE: Table = {
    "trapezoid": partial(_integral, is_cumulative=False),
    "cumulative_trapezoid": partial(_integral, is_cumulative=True),
}
