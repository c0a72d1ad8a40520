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
from floor import floor_of, floors
from timing import Contenders, race

CASES = Path(__file__).with_name("group-cases.csv")
LIBRARIES = ("torch", "numbagg", "pandas")
EMPTY_GROUPS = 1_000_000


class Case(extents.Case):
    """Its size is the number of groups, and its dim the first."""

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
        given: Any = {self.extent: keys}
        groups = dw.groupby(x, dim=0, num_groups=self.size + empty, **given)
        return getattr(groups, self.statistic)()

    def labels_of(self, keys: Tensor) -> Tensor:
        if self.extent == "labels":
            return keys
        return torch.repeat_interleave(keys.diff(), output_size=self.shape[0])


def in_torch(case: Case, keys: Tensor) -> list[Callable[[Tensor], Tensor]]:
    """Each way that torch has."""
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
    """They get float32 for bfloat16, and labels for offsets."""
    array = x.to(torch.promote_types(x.dtype, torch.float32)).numpy()
    labels, statistic = case.labels_of(keys).numpy(), case.statistic
    if statistic == "logsumexp":
        return {}
    frame = pandas.DataFrame(array.reshape(len(array), -1))
    peers: Contenders = {"pandas": lambda: frame.groupby(labels, sort=False).agg(statistic)}
    if function := getattr(numbagg, f"group_nan{statistic}", None):
        peers["numbagg"] = partial(function, array, labels, axis=0, num_labels=case.size)
        peers["numbagg"]()  # which compiles it
    return peers


def measure(case: Case, rounds: int, with_peers: bool) -> dict[str, float | None]:
    (x,), keys = case.inputs(), case.keys()
    leaf, grad = x.clone().requires_grad_(), torch.randn_like(case.grouped(x, keys))

    def with_backward(function: Callable[[Tensor], Tensor]) -> Callable[[], object]:
        return lambda: torch.autograd.grad(function(leaf), leaf, grad)

    contenders: Contenders = {
        "dimwise": partial(case.grouped, x, keys),
        "crowded": partial(case.grouped, x, case.keys(crowded=0.9)),
        "backward": with_backward(partial(case.grouped, keys=keys)),
    }
    if x.dim() == 1:  # or the result would outweigh the input
        contenders["empty"] = partial(case.grouped, x, case.keys(empty=EMPTY_GROUPS), EMPTY_GROUPS)
    if with_peers:
        for k, way in enumerate(in_torch(case, keys)):
            contenders |= {f"torch {k}": partial(way, x), f"their backward {k}": with_backward(way)}
        contenders |= other_peers(case, x, keys)
    times = race(contenders | floors(([x, keys], [grad])), rounds, too_slow=0.25)

    def best(*names: str) -> float:
        return min((time for name, time in times.items() if name.startswith(names)), default=0)

    ours = times["dimwise"]
    return {
        "dimwise, ms": ours * 1e3,
        "dimwise / floor": ours / floor_of(times),
        "best peer / dimwise": best(*LIBRARIES) / ours or None,
        **{f"{name}, ms": best(name) * 1e3 or None for name in LIBRARIES},
        "90% in one / even": times["crowded"] / ours,
        "1M empty / none": best("empty") / ours or None,
        "with backward, ms": times["backward"] * 1e3,
        "torch's / that": best("their backward") / times["backward"] or None,
    }


if __name__ == "__main__":
    extents.main(__doc__, Case, CASES, measure)
