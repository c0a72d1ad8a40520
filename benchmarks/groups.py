"""Times groupby beside torch, numbagg and pandas. Every time includes preparing the labels."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numbagg
import pandas
import torch
from torch import Tensor

import dimwise as dw
import extents
from floor import race_with_floor
from harness import Contenders, Options, Row

CASES = Path(__file__).with_name("group-cases.csv")
LIBRARIES = ("torch", "numbagg", "pandas")
EMPTY_GROUPS = 1_000_000


class Case(extents.Case):
    """`size` is the number of groups, which lie along the first dim."""

    def keys(self, crowded: float = 0, empty: int = 0) -> Tensor:
        """Random labels, or the offsets that they would have once sorted."""
        generator = torch.Generator().manual_seed(1)
        labels = torch.randint(self.size, self.shape[:1], generator=generator)
        labels[torch.rand(labels.shape, generator=generator) < crowded] = self.size // 2
        labels *= 1 + empty // self.size
        if self.extent == "labels":
            return labels
        return torch.bincount(labels + 1, minlength=self.size + empty + 1).cumsum(0)

    def grouped(self, x: Tensor, keys: Tensor, empty: int = 0) -> Any:
        given: Any = {self.extent: keys, "num_groups": self.size + empty}
        return getattr(dw.groupby(x, dim=0, **given), self.statistic)()

    def labels_of(self, keys: Tensor) -> Tensor:
        if self.extent == "labels":
            return keys
        return torch.repeat_interleave(keys.diff(), output_size=self.shape[0])


def in_torch(case: Case, keys: Tensor) -> list[Callable[[Tensor], Tensor]]:
    """Every way to compute the statistic in torch. The fastest one counts."""
    statistic, shape = case.statistic, (case.size, *case.shape[1:])
    column = (-1,) + (1,) * (len(shape) - 1)

    def added(x: Tensor, labels: Tensor, how: str) -> Tensor:
        sums = x.new_zeros(shape).index_add_(0, labels, x)
        return sums if how == "sum" else sums / labels.bincount(minlength=case.size).view(column)

    def scattered(x: Tensor, labels: Tensor, how: str) -> Tensor:
        index, how = labels.view(column).expand_as(x), how.replace("max", "amax")
        return x.new_zeros(shape).scatter_reduce_(0, index, x, how, include_self=how == "sum")

    def segmented(x: Tensor, _: Tensor | None, how: str) -> Tensor:
        return torch.segment_reduce(x, how, offsets=keys)

    def by(reduce: Callable[..., Any], x: Tensor) -> Any:
        is_plain = statistic in ("sum", "mean", "max")
        labels: Any = None if is_plain and reduce is segmented else case.labels_of(keys)
        if is_plain:
            return reduce(x, labels, statistic)
        if statistic == "var":
            counts = labels.bincount(minlength=case.size).view(column)
            deviations = x - reduce(x, labels, "mean").index_select(0, labels)
            return reduce(deviations.square(), labels, "sum") / (counts - 1)
        top = reduce(x.detach(), labels, "max")
        return reduce((x - top.index_select(0, labels)).exp(), labels, "sum").log() + top

    def by_differences(x: Tensor) -> Tensor:
        totals = x.cumsum(0)
        before = torch.where(keys[:-1] > 0, totals[(keys[:-1] - 1).clamp_min(0)], 0)
        return totals - before.repeat_interleave(keys.diff(), output_size=len(x))

    if statistic == "cumsum":
        return [by_differences]
    ways: list[Callable[..., Tensor]] = [scattered]
    ways += [added] * (statistic in ("sum", "mean", "var"))
    ways += [segmented] * (case.extent == "offsets")
    return [partial(by, way) for way in ways]


def other_peers(case: Case, x: Tensor, keys: Tensor) -> Contenders:
    """pandas and numbagg, which get float32 in place of bfloat16 and labels in place of offsets."""
    array = x.to(torch.promote_types(x.dtype, torch.float32)).numpy()
    labels, statistic = case.labels_of(keys).numpy(), case.statistic
    if statistic == "logsumexp":
        return {}
    frame = pandas.DataFrame(array.reshape(len(array), -1))
    peers: Contenders = {"pandas": lambda: frame.groupby(labels, sort=False).agg(statistic)}
    if function := getattr(numbagg, f"group_nan{statistic}", None):
        peers["numbagg"] = partial(function, array, labels, axis=0, num_labels=case.size)
        peers["numbagg"]()  # The first call compiles it.
    return peers


def measure(case: Case, options: Options) -> Row:
    (x,), keys = case.inputs(), case.keys()
    leaf, grad = x.clone().requires_grad_(), torch.randn_like(case.grouped(x, keys))

    def with_backward(function: Callable[[Tensor], Tensor]) -> Callable[[], object]:
        return lambda: torch.autograd.grad(function(leaf), leaf, grad)

    contenders: Contenders = {
        "dimwise": partial(case.grouped, x, keys),
        "crowded": partial(case.grouped, x, case.keys(crowded=0.9)),
        "backward": with_backward(partial(case.grouped, keys=keys)),
    }
    if x.dim() == 1:  # With more dims, the result would be larger than the input.
        contenders["empty"] = partial(case.grouped, x, case.keys(empty=EMPTY_GROUPS), EMPTY_GROUPS)
    if not options.alone:
        for k, way in enumerate(in_torch(case, keys)):
            contenders |= {f"torch {k}": partial(way, x), f"their backward {k}": with_backward(way)}
        contenders |= other_peers(case, x, keys)
    times = race_with_floor(contenders, [([x, keys], [grad])], options.rounds, too_slow=0.25)
    for name in ("torch", "their backward"):
        times.add_best(name, [way for way in contenders if way.startswith(name)])
    times.add_best("best peer", LIBRARIES)
    return extents.beside_peers(times, LIBRARIES) | {
        "90% in one / even": times["crowded"] / times["dimwise"],
        "1M empty / none": times.get("empty", 0) / times["dimwise"] or None,
        "with backward ms": times["backward"] * 1e3,
        "torch's / that": times.get("their backward", 0) / times["backward"] or None,
    }


if __name__ == "__main__":
    extents.main(__doc__, Case, CASES, measure)
