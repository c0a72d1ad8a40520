"""Medians and quantiles along sharded dims. The ranks halve a range of values until it holds one,
and for each step exchange how many of their elements lie at or below its middle."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

import dimwise
from dimwise._decompositions.tools import along, from_ordered, to_ordered
from dimwise._dispatch import as_list
from dimwise._distributed.groups import GroupedCall, served
from dimwise._distributed.higher_order import with_defined_gradient, with_higher_derivatives
from dimwise._distributed.shards import Shards
from dimwise._groups import GroupBy
from dimwise._ranks import aim, between, holders
from dimwise._registry import Traits

_Options = dict[str, Any]


class _Known(torch.autograd.Function):
    """A value that every rank knows, whose gradient goes to each rank's own part of it."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, part: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, grad


def _value_of(key: Tensor, dtype: torch.dtype) -> Tensor:
    """Keys are int64, and in the order of the values."""
    if not dtype.is_floating_point:
        return key
    size = key.abs().to(torch.int32 if dtype == torch.float32 else torch.int64).view(dtype)
    return torch.where(key < 0, -size, size)


@dataclass(frozen=True)
class _Search:
    """Over the groups of a rank's shard, of which a whole slice is one. What is found for each
    has their dim in the place of the first of `dims`, and the same values on every rank."""

    shards: Shards
    dims: tuple[int, ...]
    x: Tensor  # as `to_ordered` gives it
    grouping: tuple[int, Tensor | None, Tensor | None] | None

    def _groups(self, values: Tensor) -> GroupBy:
        steps = math.prod(self.x.shape[d] for d in self.dims)
        grouping = self.grouping or (1, None, torch.tensor([0, steps], device=values.device))
        return GroupBy(values.expand(self.x.shape), self.dims, *grouping, False)

    def _spread(self, found: Tensor) -> Tensor:
        if self.grouping is not None:
            return cast("Tensor", self._groups(self.x).broadcast(found))
        return found.reshape(dimwise.reduced_shape(self.x.shape, self.dims, keepdim=True))

    def _count(self, marks: Tensor) -> Tensor:
        return cast("Tensor", self._groups(marks).sum())

    def count(self, marks: Tensor) -> Tensor:
        return self.shards.gather(self.dims, self._count(marks)).sum(0)

    def at_ranks(self, ranks: Tensor) -> Tensor:
        """The values, for a first dim of ranks. Past the numbers they are the highest of all."""
        x, highest = self.x.detach(), 2**63 - 1
        if x.is_floating_point():
            highest = 0x7F80 << 16 if x.dtype == torch.float32 else 0x7FF0 << 48
        low = torch.full_like(ranks, -highest - (not x.is_floating_point()))
        high = torch.full_like(ranks, highest)
        while (low < high).any():
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            own = [self._count(x <= self._spread(probe)) for probe in _value_of(middle, x.dtype)]
            is_enough = self.shards.gather(self.dims, torch.stack(own)).sum(0) > ranks
            low = torch.where(is_enough | (low == high), low, middle + 1)
            high = torch.where(is_enough, middle, high)
        return _value_of(low, x.dtype)

    def holders(self, value: Tensor) -> Tensor:
        return holders(self.x, self._spread(value))

    def _steps(self) -> Tensor:
        steps = torch.zeros((), dtype=torch.int64, device=self.x.device)
        for d in self.dims:
            own = torch.arange(self.x.shape[d], device=steps.device) + self.shards.span(d).start
            steps = steps * self.shards.shape[d] + along(own, d, self.x.dim())
        return steps

    def first(self, value: Tensor) -> Tensor:
        steps = torch.where(self.holders(value), self._steps(), 2**63 - 1)
        return self.shards.gather(self.dims, self._groups(steps).min()).amin(0)

    def traced_to(self, value: Tensor, shares: Callable[[], tuple[Tensor, Tensor | int]]) -> Tensor:
        """With a derivative by the elements that are marked, of which there are so many."""
        if not (self.x.requires_grad and torch.is_grad_enabled()):
            return value
        marks, count = shares()
        part = self._groups(torch.where(marks, self.x, 0)).sum() / count
        return cast("Tensor", _Known.apply(value, part))

    def traced_to_step(self, value: Tensor, step: Callable[[], Tensor]) -> Tensor:
        return self.traced_to(value, lambda: (self._steps() == self._spread(step()), 1))


def _elements(search: _Search, op: Traits, options: _Options) -> list[Tensor]:
    x = search.x
    numbers, k = search.count(~x.isnan()), options.get("k")
    rank = (numbers - 1).clamp_min(0) // 2 if k is None else torch.full_like(numbers, k - 1)
    value = search.at_ranks(rank[None])[0]
    if x.is_floating_point():
        length = math.prod(search.shards.shape[d] for d in search.dims)
        is_nan = (rank >= numbers) | (numbers < length) & (k is None and not op.skips_nan)
        value = torch.where(is_nan, math.nan, value)
    dtype = options["input"].dtype
    if k is not None or options["dim"] is not None:
        first = search.first(value)
        return [from_ordered(search.traced_to_step(value, lambda: first), dtype), first]
    ties = search.holders(value)
    return [from_ordered(search.traced_to(value, lambda: (ties, search.count(ties))), dtype)]


def _quantiles(search: _Search, op: Traits, options: _Options, q: Tensor) -> Tensor:
    x, dtype, are_groups = search.x, options["input"].dtype, search.grouping is not None
    numbers, nans = search.count(~x.isnan()), search.count(x.isnan())
    skips_nan = options["skipna"] if are_groups else op.skips_nan
    is_empty = (numbers == 0) & ((nans == 0) | skips_nan)
    is_nan = is_empty if skips_nan else is_empty | (nans > 0)
    fractions = along(q.reshape(-1), 0, numbers.dim() + 1)
    rank, weight = aim(numbers, fractions, options.get("interpolation", "linear"))
    found = search.at_ranks(torch.cat([rank, rank + (weight > 0)]))
    if x.is_floating_point():
        found = torch.where(is_nan, math.nan, found)
    if q.numel():
        found = torch.stack(
            [search.traced_to_step(each, partial(search.first, each)) for each in found]
        )
    low, high = (from_ordered(found, dtype) if dtype == torch.uint64 else found).tensor_split(2)
    value = between(low, high, torch.where(is_nan, 0, weight))
    if not are_groups:
        return value
    filler = options["fill_value"]
    value = torch.where(is_nan, math.nan, value)
    return value if filler is None else torch.where(is_empty, filler, value)


def on_selection(
    function: Callable[..., Any],
    op: Traits,
    shards: Shards,
    dims: tuple[int, ...],
    options: _Options,
    likes: list[Tensor],
) -> list[DTensor]:
    """The results, which have the shapes and dtypes of `likes`."""
    are_groups, rank = op.extent == "group", len(shards.shape)
    dims = dims if are_groups else tuple(sorted(dims))
    if are_groups:
        shards = served(op, shards, dims, options)
        call = GroupedCall(function, op, shards, dims, options)
        call.check_values()
        local, own = call.local(), call.dims_of_a_statistic()
    else:
        local = options | {"input": shards.local_part(options["input"])}
        own = [None if d in dims else d for d in range(rank) if options["keepdim"] or d not in dims]
    operands = {
        name: options[name] for name in ("input", "q") if torch.is_tensor(options.get(name))
    }
    if "q" in operands:
        local["q"] = shards.local_part(options["q"], [None] * options["q"].dim(), alike=dims)
        own = [None] * options["q"].dim() + own
        dimwise.quantile(local["q"].new_zeros(1), local["q"].detach())  # which checks its values
    of_results = shards.rearranged(own, likes[0].shape)
    shape = [len(of_results.span(d)) for d in range(likes[0].dim())]

    def gathered(**saved: Tensor) -> list[Tensor]:
        wholes = on_selection(function, op, shards.whole_along(dims), dims, options | saved, likes)
        return [each.to_local() for each in wholes]

    # torch's quantile refuses a shard that is empty along another dim.
    if not shards.splits(dims) and (local["input"].numel() or not math.prod(shards.shape)):
        results = as_list(function(**local))
    else:
        local |= {name: with_defined_gradient(local[name]) for name in operands}
        grouping = (local["num_groups"], local["labels"], local["offsets"]) if are_groups else None
        search = _Search(shards, dims, to_ordered(local["input"]), grouping)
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
            results = with_higher_derivatives(results, operands, gathered)
    return [of_results.result(each, like) for each, like in zip(results, likes, strict=True)]
