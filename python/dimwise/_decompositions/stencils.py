"""diff and gradient, their transposes, and the trapezoid rule."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dtypes import floating, is_integral, working
from dimwise._core.extension import _C
from dimwise._core.ranking import to_ordered
from dimwise._decompositions.tools import Table, along, times_or_zero


def _neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """All steps but the last, and all but the first."""
    before = (slice(None),) * (dim % x.dim())
    return x[(*before, slice(None, -1))], x[(*before, slice(1, None))]


def _differenced(x: Tensor, dim: int) -> Tensor:
    earlier, later = _neighbours(x, dim)
    return later ^ earlier if x.dtype == torch.bool else later - earlier


def _distances(earlier: Tensor, later: Tensor, dtype: torch.dtype) -> Tensor:
    """later - earlier in `dtype`. Integers and wider floats are subtracted before rounding."""
    if later.dtype in (torch.int64, torch.uint64):  # Their differences need 65 bits.
        a, b = to_ordered(earlier), to_ordered(later)
        return ((b // 2**32 - a // 2**32).double() * 2**32 + (b % 2**32 - a % 2**32)).to(dtype)
    exact = torch.int64 if is_integral(later.dtype) else torch.promote_types(later.dtype, dtype)
    return (later.to(exact) - earlier.to(exact)).to(dtype)


def _diff(x: Tensor, n: int, dim: int, prepend: Tensor | None, append: Tensor | None) -> Tensor:
    if n == 0:
        return x.clone()
    given = [part for part in (prepend, x, append) if part is not None]
    result = x.dtype
    for part in given:
        result = _C.promoted(result, _C.result_dtype(x, part))
    one_step = [1 if d == dim % x.dim() else size for d, size in enumerate(x.shape)]
    parts = [(part if part.dim() else part.expand(one_step)).to(result) for part in given]
    line = torch.cat(parts, dim) if len(parts) > 1 else parts[0]
    line = line if result == torch.bool else line.to(working(result))
    # An empty result needs no more steps, however large n is.
    for _ in range(min(n, line.shape[dim]) if isinstance(line.shape[dim], int) else n):
        line = _differenced(line, dim)
    return line.to(result)


def _diff_adjoint(x: Tensor, n: int, dim: int) -> Tensor:
    zeros = x.new_zeros([n if d == dim % x.dim() else size for d, size in enumerate(x.shape)])
    return _diff(x, n, dim, zeros, zeros) * (-1) ** n  # type: ignore[no-any-return]


class _Grid:
    """A derivative is (1 - mix) times the slope of its lower interval, plus mix times its upper.

    Those are the intervals on either side of a point, or the nearest two at an edge.
    """

    def __init__(
        self, x: Tensor, dim: int, coordinates: Tensor | None, step: complex, edge_order: int
    ) -> None:
        if coordinates is None:
            self.result = floating(torch.result_type(x, step))
        else:
            self.result = _C.promoted(x.dtype, floating(coordinates.dtype))
        self.dim, self.dtype, length = dim, working(self.result), x.shape[dim]
        points = torch.arange(length, device=x.device)
        self.lower = (points - 1).clamp_max(length - 3).clamp_min(0)
        self.upper = (self.lower + 1).clamp_max(length - 2)
        is_last = along(points == length - 1, dim, x.dim())
        self.is_edge = is_last | along(points == 0, dim, x.dim())

        self.widths: Any = step
        share: Any = 0.5
        if coordinates is not None:
            line = along(coordinates, dim, x.dim()) if coordinates.dim() == 1 else coordinates
            self.widths = self.differences(line[(None,) * (x.dim() - line.dim())])
            lower, upper = self.on_either_side(self.widths)
            share = lower / (lower + upper)
        sign = 1 - edge_order * self.is_edge.to(self.dtype)
        self.mix = edge_order * is_last.to(self.dtype) + sign * share

    def differences(self, x: Tensor) -> Tensor:
        return _distances(*_neighbours(x, self.dim), self.dtype)

    def on_either_side(self, intervals: Tensor) -> tuple[Tensor, Tensor]:
        lower = intervals.index_select(self.dim, self.lower)
        return lower, intervals.index_select(self.dim, self.upper)


def _periodic_gradient(x: Tensor, dim: int, step: complex) -> Tensor:
    result = floating(torch.result_type(x, step))
    padded = torch.cat([x.narrow(dim, -1, 1), x, x.narrow(dim, 0, 1)], dim)
    earlier, later = (padded.narrow(dim, first, x.shape[dim]) for first in (0, 2))
    return (_distances(earlier, later, working(result)) / (2 * step)).to(result)


def _gradient_along(
    x: Tensor, dim: int, coordinates: Tensor | None, step: complex, edge_order: int, periodic: bool
) -> Tensor:
    if periodic:
        return _periodic_gradient(x, dim, step)
    grid = _Grid(x, dim, coordinates, step, edge_order)
    lower, upper = grid.on_either_side(grid.differences(x) / grid.widths)
    slopes = times_or_zero(1 - grid.mix, lower) + times_or_zero(grid.mix, upper)
    # With even spacing a central difference does not read the centre, even if that is NaN.
    if coordinates is None and not is_integral(x.dtype):
        values = x.to(grid.dtype)
        across = values.index_select(dim, grid.upper + 1) - values.index_select(dim, grid.lower)
        slopes = torch.where(grid.is_edge, slopes, across / (2 * step))
    return slopes.to(grid.result)


def _gradient_adjoint(
    x: Tensor, dim: int, coordinates: Tensor | None, step: complex, edge_order: int, periodic: bool
) -> Tensor:
    if periodic:
        return _periodic_gradient(x, dim, -step)
    grid = _Grid(x, dim, coordinates, step, edge_order)
    values = x.to(grid.dtype)
    shares = torch.zeros_like(_differenced(values, dim))
    shares = shares.index_add(dim, grid.lower, times_or_zero(1 - grid.mix, values))
    shares = shares.index_add(dim, grid.upper, times_or_zero(grid.mix, values))
    return _diff_adjoint(shares / grid.widths, 1, dim).to(grid.result)


def _gradient(
    x: Tensor,
    *,
    coordinates: Sequence[Tensor | None] = (),
    spacing: Any = None,
    dim: Sequence[int] | None = None,
    edge_order: int = 1,
    periodic: Sequence[bool] | None = None,
) -> list[Tensor]:
    dims = range(x.dim()) if dim is None else dim
    if not isinstance(spacing, (tuple, list)):
        spacing = [1 if spacing is None else spacing] * len(dims)
    results = []
    for i, (d, step) in enumerate(zip(dims, spacing, strict=True)):
        at = step if isinstance(step, Tensor) else coordinates[i] if coordinates else None
        wraps = periodic[i % len(periodic)] if periodic else False
        results.append(_gradient_along(x, d, at, step if at is None else 1, edge_order, wraps))
    return results


def _integral(y: Tensor, x: Tensor | None, *, dx: float, dim: int, is_cumulative: bool) -> Tensor:
    result, dim = floating(y.dtype if x is None else _C.promoted(y.dtype, x.dtype)), dim % y.dim()
    if isinstance(y.shape[dim], int) and y.shape[dim] == 0 and not is_cumulative:
        result = y.dtype
    widths: Tensor | float = dx
    if x is not None:
        x = along(x, dim, y.dim()) if x.dim() == 1 else x[(None,) * (y.dim() - x.dim())]
        widths = _distances(*_neighbours(x, dim), working(result))
    starts, ends = _neighbours(y.to(working(result)), dim)
    areas = (starts + ends) * (widths / 2)
    return (areas.cumsum(dim) if is_cumulative else areas.sum(dim)).to(result)


TABLE: Table = {
    "diff": _diff,
    "_diff_adjoint": _diff_adjoint,
    **{f"gradient{overload}": _gradient for overload in ("", ".steps", ".coordinates", ".mixed")},
    "_gradient_along": _gradient_along,
    "_gradient_adjoint": _gradient_adjoint,
    "trapezoid": partial(_integral, is_cumulative=False),
    "cumulative_trapezoid": partial(_integral, is_cumulative=True),
}
