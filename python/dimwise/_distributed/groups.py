"""Groups along sharded dims. A reduction's kernel exchanges a state for each group, and a scan
adds to its own results what the earlier shards had in each group."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

import dimwise
from dimwise._distributed.higher_order import with_defined_gradient, with_higher_derivatives
from dimwise._distributed.shards import Shards
from dimwise._distributed.states import call_on_shard
from dimwise._extension import _C
from dimwise._groups import GroupBy
from dimwise._registry import Traits

_Options = dict[str, Any]

# A scan's total, and its identity.
_TOTALS = {"cumsum": ("sum", 0), "cumprod": ("prod", 1), "logcumsumexp": ("logsumexp", -math.inf)}


def _whole(x: Tensor) -> Tensor:
    return x.full_tensor() if isinstance(x, DTensor) else x


@dataclass(frozen=True)
class GroupedCall:
    function: Callable[..., Any]
    op: Traits
    shards: Shards
    dims: tuple[int, ...]
    options: _Options

    def check_values(self) -> None:
        """Of the whole, so that every rank refuses them before any waits."""
        labels, offsets = self.options["labels"], self.options["offsets"]
        if labels is None:
            steps = math.prod(self.shards.shape[d] for d in self.dims)
            _C.check_offsets(self.op.name, _whole(offsets).long().contiguous(), steps)
        elif labels.numel():
            _C.check_labels(self.op.name, _whole(dimwise.amax(labels)), self.options["num_groups"])

    def local(self) -> _Options:
        """The arguments for this rank's shard."""
        shards = self.shards
        local: _Options = self.options | {"offsets": None, "order": None}
        for name in self.options.keys() & {"input", "other"}:
            local[name] = shards.local_part(self.options[name])
        if "result" in local:
            along = self.dims_of_a_statistic()
            local["result"] = shards.local_part(local["result"], along[-local["result"].dim() :])
        if self.options["labels"] is not None:
            return local | {"labels": shards.local_part(self.options["labels"], self.dims)}
        span = self.steps()
        offsets = _whole(self.options["offsets"]).long()
        return local | {"offsets": (offsets - span.start).clamp(0, len(span))}

    def steps(self) -> range:
        """This rank's, if only the first of the dims is cut."""
        span = self.shards.span(self.dims[0])
        inner = math.prod(self.shards.shape[d] for d in self.dims[1:])
        return range(span.start * inner, span.stop * inner)

    def dims_of_a_statistic(self) -> list[int | None]:
        every = range(len(self.shards.shape))
        return [None if d == self.dims[0] else d for d in every if d not in self.dims[1:]]

    def reduce(self) -> Tensor:
        if not self.shards.splits(self.dims):
            result: Tensor = self.function(**self.local())
            return result

        def gathered(**saved: Tensor) -> list[Tensor]:
            whole = self.shards.whole_along(self.dims)
            return [replace(self, shards=whole, options=self.options | saved).reduce()]

        operands: _Options = {
            name: self.options[name] for name in ("input", "other") if name in self.options
        }
        local = self.local()
        local |= {name: with_defined_gradient(local[name]) for name in operands}
        results = [call_on_shard(self.function, self.shards, self.dims, local)]
        return with_higher_derivatives(results, operands, gathered)[0]

    def as_statistic(self, local: Tensor, like: Tensor) -> DTensor:
        return self.shards.rearranged(self.dims_of_a_statistic(), like.shape).result(local, like)

    def _groups(self, local: _Options, x: Tensor) -> GroupBy:
        count, labels, offsets = local["num_groups"], local["labels"], local["offsets"]
        return GroupBy(x, self.dims, count, labels, offsets, local["skipna"])

    def _with_strays(self, groups: GroupBy, x: Tensor, filler: float | None) -> Tensor:
        ones = torch.ones((), dtype=torch.bool, device=x.device)
        usual = math.nan if x.is_floating_point() else 0
        return torch.where(groups.broadcast(ones), x, usual if filler is None else filler)

    def scan(self, dtype: torch.dtype) -> Tensor:
        method, local = self.op.name.removeprefix("group_"), self.local()
        total, identity = _TOTALS[method]
        x = local["input"]
        if local.get("dtype") is not None:
            is_skipped = x.isnan() if local["skipna"] else torch.zeros_like(x, dtype=torch.bool)
            x = torch.where(is_skipped, identity, x).to(dtype)
        groups = self._groups(local, x.to(torch.float64 if dtype.is_floating_point else torch.long))
        way = {"reverse": local["reverse"], "fill_value": identity}
        own = getattr(groups, method)(**way, exclusive=local["exclusive"])
        totals = self.shards.gather(self.dims, getattr(groups, total)())
        before = getattr(dimwise, method)(totals, 0, reverse=local["reverse"], exclusive=True)
        carry = groups.broadcast(before[self.shards.here(self.dims[0])], fill_value=identity)
        joined = getattr(dimwise, total)(torch.stack([carry, own]), 0)
        return self._with_strays(groups, joined, local["fill_value"])

    def scan_extremes(self) -> list[Tensor]:
        local, (dim,) = self.local(), self.dims
        x, reverse, is_max = local["input"], local["reverse"], self.op.name.endswith("max")

        def then(earlier: Any, later: Any, counts: bool = True) -> list[Tensor]:
            (a, i), (b, j) = earlier, later
            wins = (j >= 0) & ((i < 0) | (b >= a if is_max else b <= a) | b.isnan()) & counts
            return [torch.where(wins, b, a), torch.where(wins, j, i)]

        values, steps = self.function(**local | {"fill_value": None})
        # A group's leader only ever moves on.
        known = torch.where(steps < 0, math.nan, steps.double())
        leaders = self._groups(local | {"skipna": True}, known)
        last = (leaders.min if reverse else leaders.max)(fill_value=-1).long()
        start = self.steps().start
        own = x.gather(dim, last.clamp_min(0)), torch.where(last < 0, -1, last + start)
        totals = list(zip(*(self.shards.gather(self.dims, each) for each in own), strict=True))

        # Every shard goes into the graph, or some ranks would not join backward's exchange.
        here, before = self.shards.here(dim), [own[0], torch.full_like(last, -1)]
        for shard in range(len(totals))[:: -1 if reverse else 1]:
            before = then(before, totals[shard], shard > here if reverse else shard < here)
        carry = leaders.broadcast(before[0]), leaders.broadcast(before[1], fill_value=-1)
        found, at = then(carry, (values, torch.where(steps < 0, -1, steps + start)))
        found = torch.where(at < 0, values, found)
        return [self._with_strays(leaders, found, local["fill_value"]), at]


def served(op: Traits, shards: Shards, dims: tuple[int, ...], options: _Options) -> Shards:
    """With the dims gathered that the call cannot take in shards."""
    x, is_scan = options["input"], "reverse" in options
    is_extreme = op.name.endswith(("min", "max"))
    if is_scan or is_extreme or options["labels"] is None:  # which number their steps
        shards = shards.whole_along(dims[1:])
    if op.selects:
        return shards
    operands = [options[name] for name in ("input", "other") if name in options]
    # The gradient's kernel exchanges states, which an empty shard would skip.
    if shards.has_empty(dims) and (is_scan or any(each.requires_grad for each in operands)):
        return shards.whole_along(dims)
    is_comparable = x.dtype not in (torch.uint16, torch.uint32, torch.uint64)
    if is_scan and is_extreme and not (len(dims) == 1 and is_comparable):
        return shards.whole_along(dims)
    return shards


def on_groups(
    function: Callable[..., Any],
    op: Traits,
    shards: Shards,
    dims: tuple[int, ...],
    options: _Options,
    likes: list[Tensor],
) -> list[DTensor]:
    """The results, which have the shapes and dtypes of `likes`."""
    call = GroupedCall(function, op, served(op, shards, dims, options), dims, options)
    call.check_values()
    if op.drops_dim:
        return [call.as_statistic(call.reduce(), likes[0])]
    if "result" in options or not call.shards.splits(dims):
        found = function(**call.local())
        local = list(found) if isinstance(found, tuple) else [found]
    else:
        local = call.scan_extremes() if len(likes) == 2 else [call.scan(likes[0].dtype)]
    return [call.shards.result(each, like) for each, like in zip(local, likes, strict=True)]
