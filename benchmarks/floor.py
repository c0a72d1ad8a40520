"""The memory floor: the time just to read some tensors and write others."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness import Contenders, Row, Times, race

Pass = tuple[Sequence[Tensor], Sequence[Tensor]]  # the tensors that are read, and those written


def _words_like(tensor: Tensor) -> Tensor:
    """As many bytes in float32, which torch reads and writes at full speed."""
    return torch.zeros(tensor.nbytes // 4)


def _floors(passes: Sequence[Pass]) -> Contenders:
    """Two ways to move the bytes of the passes."""
    words = [[[_words_like(x) for x in side] for side in each] for each in passes]

    def apart(sources: list[Tensor], targets: list[Tensor]) -> None:
        for source in sources:
            source.sum()
        for target in targets:
            target.fill_(1)

    def together(sources: list[Tensor], targets: list[Tensor]) -> None:
        shared = min(len(sources[0]), len(targets[0]))
        targets[0][:shared].copy_(sources[0][:shared])
        apart([sources[0][shared:], *sources[1:]], [targets[0][shared:], *targets[1:]])

    def make_passes(way: Callable[[list[Tensor], list[Tensor]], None]) -> None:
        for sources, targets in words:
            way(sources, targets)

    return {
        "floor by sum": partial(make_passes, apart),
        "floor by copy": partial(make_passes, together),
    }


def race_with_floor(
    contenders: Contenders, passes: Sequence[Pass], rounds: int, **options: Any
) -> Times:
    """A `race` with the further time "floor", which is the faster way to make the passes."""
    floors = _floors(passes)
    times = race(contenders | floors, rounds, **options)
    times.add_best("floor", floors)
    return times


def standing(times: Times) -> Row:
    """The columns that compare "dimwise" with "floor" and with "best peer"."""
    return times.ratios(["dimwise"], "floor") | times.ratios(["best peer"], "dimwise")
