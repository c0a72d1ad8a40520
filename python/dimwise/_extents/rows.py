"""Groups whose labels differ from row to row.

The dims along which the labels vary join the grouped ones, and each row's groups get numbers of
their own. That makes them ordinary groups along one dim.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dispatch import can_look_at
from dimwise._core.extension import _C
from dimwise._extents.flattening import Flattening


@dataclass(frozen=True)
class Rows:
    steps: Flattening  # of a tensor that has an element for each step
    groups: Flattening  # of a statistic, once it has a dim of size 1 for each of `dropped`
    dropped: tuple[int, ...]  # the grouped dims but the first, counted from the end

    @staticmethod
    def of(shape: torch.Size, dims: list[int], rows: list[int], count: int) -> "Rows":
        dims, rows = ([d - len(shape) for d in each] for each in (dims, rows))
        # With one grouped dim, the order of memory serves, and usually spares a copy.
        joined = sorted(rows + dims) if len(dims) == 1 else rows + dims
        return Rows(
            Flattening(tuple(joined), tuple(shape[d] for d in joined), tuple(dims)),
            Flattening((*rows, *dims), (*[shape[d] for d in rows], count, *[1] * len(dims[1:]))),
            tuple(dims[1:]),
        )

    @property
    def total(self) -> int:
        """The number of groups in all rows."""
        return math.prod(self.groups.sizes)

    def flat_labels(self, labels: Tensor) -> Tensor:
        """`labels` has the input's rank. One that is too large stays so."""
        at = len(self.groups.dims) - len(self.steps.indexed)
        count, sizes = self.groups.sizes[at], self.groups.sizes[:at]
        if can_look_at(labels):
            _C.check_labels("groupby", labels, count)
        firsts = torch.arange(math.prod(sizes), device=labels.device) * count
        shape = [1] * labels.dim()
        for dim, size in zip(self.groups.dims, sizes, strict=False):
            shape[dim] = size
        labels = labels.long()
        flat = (labels + firsts.view(shape)).masked_fill(labels < 0, -1)
        return self.steps.flatten(flat.masked_fill(labels >= count, self.total)).flatten()

    def of_statistic(self, flat: Tensor) -> Tensor:
        result = self.groups.unflatten(flat)
        return result.squeeze(self.dropped) if self.dropped else result

    def flat_statistic(self, statistic: Any) -> Tensor:
        for dim in sorted(self.dropped, reverse=True):
            statistic = statistic[(None,) * max(-dim - 1 - statistic.dim(), 0)].unsqueeze(dim)
        return self.groups.flatten(statistic)


def varying_dims(labels: Tensor, shape: torch.Size, dims: list[int]) -> list[int]:
    """For labels that have the input's rank, the other dims along which they vary."""
    if any(n != 1 and n != m for n, m in zip(labels.shape, shape, strict=True)):
        raise RuntimeError(
            f"groupby(): labels that have the input's rank must broadcast to its shape, "
            f"{tuple(shape)}, but have the shape {tuple(labels.shape)}"
        )
    return [d for d, size in enumerate(labels.shape) if d not in dims and size != 1]
