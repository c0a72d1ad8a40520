"""Medians and quantiles along sharded dims, by bisection on the value.

In each round the ranks exchange how many of their elements are at or below the middle of a range of
values, and halve the range, until it holds one value.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, cast

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from dimwise._core.dispatch import as_list
from dimwise._core.ranking import bracketing_ranks, equals, from_ordered, interpolate, to_ordered
from dimwise._core.registry import Traits
from dimwise._decompositions.tools import along
from dimwise._distributed.call import Call
from dimwise._distributed.groups import check_values, gathered_as_needed, local_arguments
from dimwise._distributed.higher_order import with_defined_gradient, with_higher_derivatives
from dimwise._distributed.shards import Shards
from dimwise._extents.groups import GroupBy
from dimwise._functions.quantiles import quantile
from dimwise._functions.shapes import reduced_shape

_Options = dict[str, Any]
_Grouping = tuple[int, Tensor | None, Tensor | None]  # their number, and labels or offsets

# Masks are made for one piece of the shard at a time, which bounds their memory.
_FEWEST_IN_A_PIECE, _MOST_PIECES = 1 << 16, 256


def _value_of(key: Tensor, dtype: torch.dtype) -> Tensor:
    """Converts int64 keys, which are ordered as the values are, back to values."""
    if not dtype.is_floating_point:
        return key
    size = key.abs().to(torch.int32 if dtype == torch.float32 else torch.int64).view(dtype)
    return torch.where(key < 0, -size, size)


@dataclass(frozen=True)
class _Piece:
    """Some steps of a rank's shard, and their groups. With no grouping, a slice is one group.

    A tensor with a value for each group has the groups' dim in the place of the first of `dims`.
    """

    shards: Shards
    dims: tuple[int, ...]
    x: Tensor  # as `to_ordered` gives it
    origin: dict[int, int]  # in the whole, along each of `dims`
    grouping: _Grouping | None
    sorted_labels: list[Tensor]  # as a GroupBy keeps them

    def groups(self, values: Tensor) -> GroupBy[Tensor]:
        steps = math.prod(self.x.shape[d] for d in self.dims)
        grouping = self.grouping or (1, None, torch.tensor([0, steps], device=values.device))
        groups = GroupBy(
            values.expand(self.x.shape), self.dims, *grouping, False, _sorted=self.sorted_labels
        )
        groups._sort()
        return groups

    def spread(self, found: Tensor) -> Tensor:
        """Gives each element its group's value in `found`."""
        if self.grouping is not None:
            return self.groups(self.x).broadcast(found, fill_value=0)
        return found.reshape(reduced_shape(self.x.shape, self.dims, keepdim=True))

    def steps(self) -> Tensor:
        """The flat position of each element in the whole, unsharded slice."""
        steps = torch.zeros((), dtype=torch.int64, device=self.x.device)
        for d in self.dims:
            own = torch.arange(self.x.shape[d], device=steps.device) + self.origin[d]
            steps = steps * self.shards.shape[d] + along(own, d, self.x.dim())
        return steps

    def at_most(self, value: Tensor) -> Tensor:
        return self.x <= self.spread(value)

    def equals(self, value: Tensor) -> Tensor:
        return equals(self.x, self.spread(value))

    def at_step(self, step: Tensor) -> Tensor:
        return self.steps() == self.spread(step)


_Marks = Callable[[_Piece], Tensor]


@dataclass(frozen=True)
class _Search:
    """Searches a rank's shard a piece at a time. Every rank gets the same results."""

    shards: Shards
    dims: tuple[int, ...]
    x: Tensor
    grouping: _Grouping | None
    sorted_labels: dict[int, list[Tensor]] = field(default_factory=dict)  # by a piece's start

    def cut(self, like_shard: Tensor) -> tuple[Tensor, ...]:
        count = min(max(self.x.numel() // _FEWEST_IN_A_PIECE, 1), _MOST_PIECES)
        return like_shard.chunk(count, self._cut_dim())

    def _cut_dim(self) -> int:
        has_offsets = self.grouping is not None and self.grouping[1] is None
        return self.dims[0] if has_offsets else max(self.dims, key=self.x.size)

    def pieces(self) -> Iterator[_Piece]:
        dim, start = self._cut_dim(), 0
        origin = {d: self.shards.span(d).start for d in self.dims}
        inner = math.prod(self.x.shape[d] for d in self.dims if d != dim)
        for x in self.cut(self.x.detach()):
            grouping, length = self.grouping, x.shape[dim]
            match grouping:
                case (count, Tensor() as labels, _):
                    grouping = count, labels.narrow(self.dims.index(dim), start, length), None
                case (count, None, Tensor() as offsets):
                    grouping = count, None, (offsets - start * inner).clamp(0, length * inner)
            own = origin | {dim: origin[dim] + start}
            sorted_labels = self.sorted_labels.setdefault(start, [])
            yield _Piece(self.shards, self.dims, to_ordered(x), own, grouping, sorted_labels)
            start += length

    def count(self, *marks: _Marks) -> Tensor:
        """How many elements of all ranks each of `marks` selects, along a new first dim."""
        each = (torch.stack([p.groups(f(p)).sum() for f in marks]) for p in self.pieces())
        return self.shards.gather(self.dims, reduce(torch.add, each)).sum(0)

    def numbers_and_nans(self) -> Tensor:
        return self.count(lambda piece: ~piece.x.isnan(), lambda piece: piece.x.isnan())

    def at_ranks(self, ranks: Tensor) -> Tensor:
        """The values at these sorted positions. One past the non-NaN values gives the maximum."""
        dtype, highest = to_ordered(self.x.new_empty(0)).dtype, 2**63 - 1
        if dtype.is_floating_point:
            highest = 0x7F80 << 16 if dtype == torch.float32 else 0x7FF0 << 48  # infinity
        low = torch.full_like(ranks, -highest - (not dtype.is_floating_point))
        high = torch.full_like(ranks, highest)
        while (low < high).any():
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            probes = (partial(_Piece.at_most, value=each) for each in _value_of(middle, dtype))
            is_enough = self.count(*probes) > ranks
            low = torch.where(is_enough | (low == high), low, middle + 1)
            high = torch.where(is_enough, middle, high)
        return _value_of(low, dtype)

    def first(self, value: Tensor) -> Tensor:
        """The first flat position that holds `value`, over all ranks."""
        each = (
            p.groups(torch.where(p.equals(value), p.steps(), 2**63 - 1)).min()
            for p in self.pieces()
        )
        return self.shards.gather(self.dims, reduce(torch.minimum, each)).amin(0)

    def needs_gradient(self) -> bool:
        return self.x.requires_grad and torch.is_grad_enabled()


class _Found(torch.autograd.Function):
    """Attaches a gradient to found values. It is split evenly among the `count` marked elements."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, search: _Search, values: Tensor, marks: list[_Marks], count: Any
    ) -> Tensor:
        ctx.save_for_backward(x)
        ctx.search = partial(_Search, search.shards, search.dims, grouping=search.grouping)
        ctx.marks, ctx.count = marks, count
        return values.clone()

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> Any:
        (x,) = ctx.saved_tensors
        search, gradient = ctx.search(x), torch.empty_like(x)
        shares = list(zip(ctx.marks, grads / ctx.count, strict=True))
        for piece, own in zip(search.pieces(), search.cut(gradient), strict=True):
            terms = (torch.where(marks(piece), piece.spread(g), 0) for marks, g in shares)
            own.copy_(sum(terms, grads.new_zeros(())))
        return gradient, None, None, None, None


def _with_gradient(
    search: _Search, values: Tensor, marks: list[_Marks], count: Tensor | int = 1
) -> Tensor:
    return cast("Tensor", _Found.apply(search.x, search, values, marks, count))


def _elements(search: _Search, op: Traits, options: _Options) -> list[Tensor]:
    """`median` and `kthvalue`, whose result is one of the elements."""
    x = search.x
    (numbers, nans), k = search.numbers_and_nans(), options.get("k")
    rank = (numbers - 1).clamp_min(0) // 2 if k is None else torch.full_like(numbers, k - 1)
    value = search.at_ranks(rank[None])[0]
    if x.is_floating_point():
        is_nan = (rank >= numbers) | (nans > 0) & (k is None and not op.skips_nan)
        value = torch.where(is_nan, math.nan, value)
    if k is not None or options["dim"] is not None:
        first = search.first(value)
        if search.needs_gradient():
            value = _with_gradient(search, value[None], [partial(_Piece.at_step, step=first)])[0]
        return [from_ordered(value, x.dtype), first]
    if search.needs_gradient():
        ties = partial(_Piece.equals, value=value)
        value = _with_gradient(search, value[None], [ties], search.count(ties))[0]
    return [from_ordered(value, x.dtype)]


def _quantiles(search: _Search, op: Traits, options: _Options, q: Tensor) -> Tensor:
    x, dtype, are_groups = search.x, options["input"].dtype, op.extent == "group"
    numbers, nans = search.numbers_and_nans()
    skips_nan = options["skipna"] if are_groups else op.skips_nan
    is_empty = (numbers == 0) & ((nans == 0) | skips_nan)
    is_nan = is_empty if skips_nan else is_empty | (nans > 0)
    fractions = along(q.reshape(-1), 0, numbers.dim() + 1)
    *ranks, weight = bracketing_ranks(numbers, fractions, options.get("interpolation", "linear"))
    found = search.at_ranks(torch.cat(ranks))
    if x.is_floating_point():
        found = torch.where(is_nan, math.nan, found)
    if search.needs_gradient():
        steps = map(search.first, found)
        found = _with_gradient(
            search, found, [partial(_Piece.at_step, step=each) for each in steps]
        )
    low, high = (from_ordered(found, dtype) if dtype == torch.uint64 else found).tensor_split(2)
    value = interpolate(low, high, torch.where(is_nan, 0, weight))
    if not are_groups:
        return value
    filler = options["fill_value"]
    value = torch.where(is_nan, math.nan, value)
    return value if filler is None else torch.where(is_empty, filler, value)


def on_selection(call: Call) -> list[DTensor]:
    """Runs an order statistic on the shards."""
    op, options, likes = call.op, call.options, call.likes
    if are_groups := op.extent == "group":
        call = gathered_as_needed(call)
        check_values(call)
        local = local_arguments(call)
    else:
        call = replace(call, dims=tuple(sorted(call.dims)))
        call = call if math.prod(call.shards.shape) else call.whole_along(call.dims)
        local = options | {"input": call.shards.local_part(options["input"])}
    shards, dims = call.shards, call.dims
    operands = {
        name: options[name] for name in ("input", "q") if torch.is_tensor(options.get(name))
    }
    if "q" in operands:
        local["q"] = shards.local_part(options["q"], [None] * options["q"].dim(), alike=dims)
        # This call only checks the values of q.
        quantile(local["q"].new_zeros(1), local["q"].detach())
    of_results = call.shards_of_a_statistic(likes[0])
    shape = [len(of_results.span(d)) for d in range(likes[0].dim())]

    # torch's quantile refuses a shard that is empty along another dim.
    if not shards.splits(dims) and (local["input"].numel() or not math.prod(shards.shape)):
        results = as_list(call.function(**local))
    else:
        local |= {name: with_defined_gradient(local[name]) for name in operands}
        grouping = (local["num_groups"], local["labels"], local["offsets"]) if are_groups else None
        search = _Search(shards, dims, local["input"], grouping)
        if are_groups or "q" in local:
            q = torch.as_tensor(
                local.get("q", 0.5), dtype=None if "q" in operands else torch.float64
            )
            results = [_quantiles(search, op, local, q.to(search.x.device))]
        else:
            results = _elements(search, op, local)
        results = [
            each.reshape(shape).to(like.dtype) for each, like in zip(results, likes, strict=True)
        ]
        if shards.splits(dims):
            results = with_higher_derivatives(results, operands, call, on_selection)
    return [of_results.result(each, like) for each, like in zip(results, likes, strict=True)]
