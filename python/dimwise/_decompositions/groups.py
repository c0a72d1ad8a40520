"""The basic grouped ops, from which C++ composes the rest. They avoid searchsorted, for ONNX."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dtypes import floating, is_integral, working
from dimwise._core.ranking import from_ordered, losing_value, to_ordered
from dimwise._decompositions.scans import Line, State, keep_extreme, log_add
from dimwise._decompositions.tools import Table, detach_neg_inf, terms_of, without_nan


def _sort_groups(labels: Tensor, num_groups: int) -> tuple[Tensor, Tensor]:
    bins = labels.flatten().long().clamp_min(-1) + 1
    steps = torch.arange(bins.shape[0], device=bins.device)
    counts = bins.new_zeros(num_groups + 1).scatter_add(0, bins, torch.ones_like(bins))
    return counts.cumsum(0), (bins * bins.shape[0] + steps).sort().indices


class Groups:
    """Works on tensors whose grouped dims have been made one, which comes last.

    A step's bin is its group plus one. Bin 0 has those that are in none.
    """

    def __init__(
        self,
        x: Tensor,
        dim: int | Sequence[int],
        num_groups: int,
        labels: Tensor | None,
        offsets: Tensor | None,
        order: Tensor | None,
        skipna: bool = True,
    ) -> None:
        self.dims = [d % x.dim() for d in ([dim] if isinstance(dim, int) else dim)]
        self.kept = [d for d in range(x.dim()) if d not in self.dims]
        self.place = sum(d < self.dims[0] for d in self.kept)
        self.shape, self.count = x.shape, num_groups
        self.x = x.permute(self.kept + self.dims).flatten(len(self.kept))
        self.steps = torch.arange(self.x.shape[-1], device=x.device)
        self.order, self.skipna = order, skipna
        if labels is not None:
            self.bins = labels.flatten().long().clamp_min(-1) + 1
            if order is None:
                self.order = _sort_groups(labels, num_groups)[1]
        elif offsets is not None:
            starts = offsets.long()
            marks = starts.new_zeros(self.x.shape[-1] + 1)
            passed = marks.scatter_add(0, starts, torch.ones_like(starts)).cumsum(0)[:-1]
            self.bins = torch.where(passed > num_groups, 0, passed)

    def reduce(self, x: Tensor, how: str, identity: float) -> Tensor:
        """Reduces each bin, including bin 0."""
        start = x.new_full((*x.shape[:-1], self.count + 1), identity)
        return start.scatter_reduce(-1, self.bins.expand(x.shape), x, how)

    def has_any(self, marks: Tensor) -> Tensor:
        return self.reduce(marks.long(), "sum", 0) > 0

    def as_statistic(self, bins: Tensor, fill_value: float | None) -> Tensor:
        """Drops bin 0, fills the empty groups, and moves the groups' dim to its place."""
        if fill_value is not None:
            counts = ~self.x.isnan() | (not self.skipna)
            bins = torch.where(self.has_any(counts), bins, bins.new_full((), fill_value))
        return bins[..., 1:].movedim(-1, self.place).contiguous()

    def as_input(self, x: Tensor, fill_value: float | None) -> Tensor:
        """Fills the elements that are in no group, and restores the input's shape."""
        usual = 0 if is_integral(x.dtype) else math.nan
        x = torch.where(
            self.bins > 0, x, x.new_full((), usual if fill_value is None else fill_value)
        )
        order = self.kept + self.dims
        x = x.reshape([self.shape[d] for d in order])
        return x.permute([order.index(d) for d in range(len(order))]).contiguous()

    def scan(
        self,
        join: Callable[[State, State], State],
        state: State,
        reverse: bool,
        first: float | None = None,
    ) -> State:
        """Scans within each group. Given `first`, the scan is exclusive and starts from it."""
        order = self.steps if self.order is None else self.order.long()
        bins, state = self.bins[order], [part.index_select(-1, order) for part in state]
        line = Line(bins, -1, reverse)
        if first is not None:
            goes_on = line.has_earlier(1) & (line.earlier(bins, 1) == bins)
            state = [torch.where(goes_on, line.earlier(state[0], 1), first)]

        def join_within(before: State, after: State) -> State:
            pairs = zip(join(before[1:], after[1:]), after[1:], strict=True)
            return [after[0], *(torch.where(before[0] == after[0], *pair) for pair in pairs)]

        back = self.steps.scatter(0, order, self.steps)
        return [part.index_select(-1, back) for part in line.scan(join_within, bins, *state)[1:]]


def _total(how: str, identity: int, *args: Any, dtype: Any, fill_value: Any) -> Tensor:
    groups = Groups(*args)
    terms, result = terms_of(groups.x, identity, groups.skipna, dtype)
    return groups.as_statistic(groups.reduce(terms, how, identity), fill_value).to(result)


def _extreme_steps(is_max: bool, groups: Groups, keys: Tensor) -> Tensor:
    """The first step that holds each bin's extreme key, or -1."""
    keys = to_ordered(keys.detach())
    lowest = -(2**63) if is_integral(keys.dtype) else -math.inf
    keys = keys if is_max else ~keys if is_integral(keys.dtype) else -keys
    best = groups.reduce(without_nan(keys, lowest), "amax", lowest).index_select(-1, groups.bins)
    nowhere = 2**62
    first = groups.reduce(torch.where(keys == best, groups.steps, nowhere), "amin", nowhere)
    has_none = first == nowhere
    return torch.where(
        has_none if groups.skipna else has_none | groups.has_any(keys.isnan()), -1, first
    )


def _argextreme(is_max: bool, *args: Any, fill_value: Any) -> Tensor:
    groups = Groups(*args)
    return groups.as_statistic(_extreme_steps(is_max, groups, groups.x), fill_value)


def _extreme(
    is_max: bool, x: Tensor, *args: Any, fill_value: Any, dtype: Any, of_steps: bool = False
) -> Tensor:
    """Each group's extreme element, or with `of_steps` the element at its extreme step."""
    groups = Groups(x.to(dtype or x.dtype), *args)  # Rounding keeps the order.
    dtype, values = groups.x.dtype, to_ordered(groups.x)
    keys = torch.where(groups.x.isnan(), math.nan, groups.steps.double()) if of_steps else groups.x
    zero = losing_value(dtype, True) if dtype == torch.uint64 else 0  # as `to_ordered` gives it
    no_integer = zero if of_steps else losing_value(dtype, is_max)
    nothing = math.nan if dtype.is_floating_point else no_integer
    padded = torch.cat([values.new_full((*values.shape[:-1], 1), nothing), values], -1)
    found = padded.gather(-1, _extreme_steps(is_max, groups, keys) + 1)
    return groups.as_statistic(from_ordered(found, dtype), fill_value)


def _broadcast(x: Tensor, result: Tensor, *args: Any, fill_value: Any) -> Tensor:
    groups = Groups(x, *args)
    sizes = [x.shape[d] for d in groups.kept]
    sizes.insert(groups.place, groups.count)
    values = result.expand(sizes).movedim(groups.place, -1)
    bins = torch.cat([values.new_zeros((*values.shape[:-1], 1)), values], -1)
    return groups.as_input(bins.index_select(-1, groups.bins), fill_value)


def _cumulative(
    combine: Callable[[Tensor, Tensor], Tensor], identity: int, *args: Any, **options: Any
) -> Tensor:
    groups = Groups(*args)
    terms, result = terms_of(groups.x, identity, groups.skipna, options["dtype"])
    first = identity if options["exclusive"] else None
    (found,) = groups.scan(lambda a, b: [combine(a[0], b[0])], [terms], options["reverse"], first)
    return groups.as_input(found, options["fill_value"]).to(result)


def _logcumsumexp(
    *args: Any, reverse: bool, exclusive: bool, fill_value: Any, dtype: Any
) -> Tensor:
    groups = Groups(*args)
    result = dtype or floating(groups.x.dtype)
    terms = groups.x.to(working(torch.promote_types(result, floating(groups.x.dtype))))
    terms = detach_neg_inf(without_nan(terms, -math.inf) if groups.skipna else terms)
    (found,) = groups.scan(log_add, [terms], reverse, -math.inf if exclusive else None)
    return groups.as_input(found, fill_value).to(result)


def _cumextreme(is_max: bool, *args: Any, reverse: bool, fill_value: Any) -> tuple[Tensor, Tensor]:
    groups = Groups(*args)
    keys, join = to_ordered(groups.x), partial(keep_extreme, is_max, groups.skipna)
    values, steps = groups.scan(join, [keys, groups.steps.expand(keys.shape)], reverse)
    if groups.skipna:  # A NaN then means that there is no value yet, so no element is its source.
        steps = torch.where(values.isnan(), -1, steps)
        values = torch.where(values.isnan(), values.detach(), values)
    values = from_ordered(values, groups.x.dtype)
    return groups.as_input(values, fill_value), groups.as_input(steps, -1)


TABLE: Table = {
    "_sort_groups": _sort_groups,
    "group_sum": partial(_total, "sum", 0),
    "group_prod": partial(_total, "prod", 1),
    "group_max": partial(_extreme, True),
    "group_min": partial(_extreme, False),
    "group_first": partial(_extreme, False, of_steps=True),
    "group_last": partial(_extreme, True, of_steps=True),
    "group_argmax": partial(_argextreme, True),
    "group_argmin": partial(_argextreme, False),
    "group_broadcast": _broadcast,
    "group_cumsum": partial(_cumulative, torch.add, 0),
    "group_cumprod": partial(_cumulative, torch.mul, 1),
    "group_logcumsumexp": _logcumsumexp,
    "group_cummax": partial(_cumextreme, True),
    "group_cummin": partial(_cumextreme, False),
}
