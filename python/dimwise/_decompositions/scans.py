"""Scans. ONNX has only a running sum, so the others are Hillis-Steele scans of log2(n) rounds."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from dimwise._core.dtypes import floating, is_integral, widest, working
from dimwise._core.extension import _C
from dimwise._core.ranking import from_ordered, to_ordered
from dimwise._decompositions.bounds import MOST_DOUBLINGS, checked_positions, upper_bound
from dimwise._decompositions.tools import Table, along, detach_neg_inf, terms_of, times_or_zero

State = Sequence[Tensor]


def _chosen(is_chosen: Tensor, state: State, otherwise: State) -> State:
    return [torch.where(is_chosen, *pair) for pair in zip(state, otherwise, strict=True)]


class Line:
    """The dim of a scan, and its direction."""

    def __init__(self, x: Tensor, dim: int, reverse: bool) -> None:
        self.rank, self.dim, self.reverse = x.dim(), dim, reverse
        self.length = x.shape[dim] if x.dim() else 1
        self._positions = checked_positions(self.length, x.device)

    def positions(self) -> Tensor:
        return along(self._positions, self.dim, self.rank) if self.rank else self._positions[0]

    def earlier(self, x: Tensor, steps: int) -> Tensor:
        """x as it was that many steps earlier in the scan, clamped to the start of the line."""
        source = self._positions + (steps if self.reverse else -steps)
        return x.index_select(self.dim, source.clamp(0, self.length - 1)) if self.rank else x

    def has_earlier(self, steps: int) -> Tensor:
        return self.positions() < self.length - steps if self.reverse else self.positions() >= steps

    def delayed(self, x: Tensor, first: float) -> Tensor:
        return torch.where(self.has_earlier(1), self.earlier(x, 1), first)

    def scan(self, join: Callable[[State, State], State], *state: Tensor) -> State:
        bound = upper_bound(self.length)
        rounds = MOST_DOUBLINGS if bound is None else max(bound - 1, 0).bit_length()
        for steps in (1 << k for k in range(rounds)):
            joined = join([self.earlier(part, steps) for part in state], state)
            state = tuple(_chosen(self.has_earlier(steps), joined, state))
        return [part.clone() for part in state]


def _running_sum(line: Line, x: Tensor) -> Tensor:
    return x.flip(line.dim).cumsum(line.dim).flip(line.dim) if line.reverse else x.cumsum(line.dim)


def _running_product(line: Line, x: Tensor) -> Tensor:
    return line.scan(lambda before, after: [before[0] * after[0]], x)[0]


def log_add(before: State, after: State) -> State:
    (a,), (b,) = before, after
    lead, other = torch.where(a.real > b.real, a, b), torch.where(a.real > b.real, b, a)
    gap = torch.where(lead.real.isinf() & ~other.isnan(), -math.inf, other - lead)
    return [lead + gap.exp().log1p()]


def _cumulative(
    running: Callable[[Line, Tensor], Tensor],
    identity: int,
    x: Tensor,
    dim: int,
    *,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    skip_nan: bool = False,
) -> Tensor:
    line = Line(x, dim, reverse)
    terms, result = terms_of(x, identity, skip_nan, dtype)
    return running(line, line.delayed(terms, identity) if exclusive else terms).to(result)


def _logcumsumexp(x: Tensor, dim: int, *, reverse: bool = False, exclusive: bool = False) -> Tensor:
    line, result = Line(x, dim, reverse), floating(x.dtype)
    terms = detach_neg_inf(x.to(working(result)))
    return line.scan(log_add, line.delayed(terms, -math.inf) if exclusive else terms)[0].to(result)


def _shares(x: Tensor, dim: int, *, reverse: bool = False) -> tuple[Tensor, Tensor]:
    terms = widest(x)
    sums = _logcumsumexp(terms, dim, reverse=reverse)
    before = Line(x, dim, reverse).delayed(sums, -math.inf)
    own, earlier = (
        torch.where(part.real == -math.inf, 0, (part - sums).exp()) for part in (terms, before)
    )
    return own, earlier


def keep_extreme(is_max: bool, skip_nan: bool, before: State, after: State) -> State:
    """Joins two states of a value and its index. The later wins a tie."""
    wins = after[0] >= before[0] if is_max else after[0] <= before[0]
    if not is_integral(after[0].dtype):
        wins = wins | (before if skip_nan else after)[0].isnan()
    return _chosen(wins, after, before)


def _cumextreme(x: Tensor, dim: int, *, reverse: bool, is_max: bool) -> tuple[Tensor, Tensor]:
    line, join = Line(x, dim, reverse), partial(keep_extreme, is_max, False)
    values, indices = line.scan(join, to_ordered(x), line.positions().expand(x.shape))
    return from_ordered(values, x.dtype), indices


def _fill(x: Tensor, dim: int, *, limit: int | None, reverse: bool, **_: bool) -> Tensor:
    if is_integral(x.dtype):
        return x.clone()

    def join(before: State, after: State) -> State:
        return _chosen(after[0].isnan(), before, after)

    line = Line(x, dim, reverse)
    values, sources = line.scan(join, x, line.positions().expand(x.shape))
    is_missing = values.isnan()
    if limit is not None:
        is_missing = is_missing | ((line.positions() - sources).abs() > limit)
    return torch.where(is_missing, math.nan, values)


def _compose(before: State, after: State) -> State:
    return [times_or_zero(after[0], before[0]), times_or_zero(after[0], before[1]) + after[1]]


def _linear_recurrence(
    a: Tensor,
    b: Tensor,
    dim: int,
    *,
    initial: Tensor | None = None,
    reverse: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    operands = [t for t in (a, b, initial) if t is not None]
    result = (b if b.dim() or not a.dim() else a).dtype
    for operand in operands:
        result = _C.promoted(result, operand.dtype) if operand.dim() else result
    result = floating(result)
    if any(operand.is_complex() for operand in operands):
        result = torch.promote_types(result, torch.complex64)

    a, b = a.to(working(result)), b.to(working(result))
    a, b = a + torch.zeros_like(b), b + torch.zeros_like(a)
    line = Line(b, dim, reverse)
    if initial is not None:
        start = initial.to(b.dtype)
        if start.dim() < b.dim():
            start = start[(None,) * (b.dim() - 1 - start.dim())].unsqueeze(dim)
        b = torch.where(line.has_earlier(1), b, times_or_zero(a, start) + b)
    return line.scan(_compose, a, b)[1].to(dtype or result)


def _recurrence_adjoint(a: Tensor, b: Tensor, dim: int, scale: Tensor, reverse: bool) -> Tensor:
    factors = Line(b, dim, not reverse).delayed(widest(a).expand(b.shape), 0)
    sums = _linear_recurrence(factors, widest(b), dim, reverse=not reverse)
    result = floating(b.dtype)
    if a.is_complex() or scale.is_complex():
        result = torch.promote_types(result, torch.complex64)
    return times_or_zero(sums, widest(scale)).to(result)


TABLE: Table = {
    **dict.fromkeys(("cumsum", "nancumsum"), partial(_cumulative, _running_sum, 0)),
    **dict.fromkeys(("cumprod", "nancumprod"), partial(_cumulative, _running_product, 1)),
    "cummax": partial(_cumextreme, is_max=True),
    "cummin": partial(_cumextreme, is_max=False),
    "logcumsumexp": _logcumsumexp,
    "_shares": _shares,
    "ffill": partial(_fill, reverse=False),
    "bfill": partial(_fill, reverse=True),
    "linear_recurrence": _linear_recurrence,
    "_recurrence_adjoint": _recurrence_adjoint,
}
