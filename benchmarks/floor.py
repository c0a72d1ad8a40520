"""The memory floor: the time just to read some tensors and write others."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from timing import Contenders


def _words_like(tensor: Tensor) -> Tensor:
    """As many bytes in float32, which torch reads and writes at full speed."""
    return torch.zeros(tensor.nbytes // 4)


def floors(*passes: tuple[Sequence[Tensor], Sequence[Tensor]]) -> Contenders:
    """Ways to make some passes, each of which reads its first tensors and writes the others."""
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


def floor_of(times: dict[str, float]) -> float:
    """From a race that included them."""
    return min(times["floor by sum"], times["floor by copy"])
