"""Joins several dims into one and parts them again, for groups whose steps span more than one."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Flattening:
    dims: tuple[int, ...]  # counted from the end, with the slowest of the joined dim first
    sizes: tuple[int, ...]
    indexed: tuple[int, ...] = ()  # Those among `dims`, all adjacent, that an index counts along.

    @property
    def place(self) -> int:
        """The joined dim, counted from the end."""
        return max(self.dims)

    def _block(self) -> tuple[int, ...]:
        return tuple(range(self.place + 1 - len(self.dims), self.place + 1))

    def flatten(self, x: Tensor) -> Tensor:
        """x may be broadcast along the dims, and may lack leading ones."""
        x = x[(None,) * max(-min(self.dims) - x.dim(), 0)]
        shape = list(x.shape)
        for dim, size in zip(self.dims, self.sizes, strict=True):
            if shape[dim] != 1 and shape[dim] != size:
                raise RuntimeError(
                    f"groupby(): a tensor of shape {tuple(x.shape)} must broadcast to a size of "
                    f"{size} in dim {dim}, to fit these groups"
                )
            shape[dim] = size
        block = self._block()
        return x.expand(shape).movedim(self.dims, block).flatten(block[0], block[-1])

    def unflatten(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, self.place, self.sizes).movedim(self._block(), self.dims)

    def indices(self, steps: Tensor) -> Tensor:
        """Turns steps of the joined dim into those of the indexed dims."""
        first, last = self.dims.index(self.indexed[0]), self.dims.index(self.indexed[-1])
        inner, length = math.prod(self.sizes[last + 1 :]), math.prod(self.sizes[first : last + 1])
        return steps // max(inner, 1) % max(length, 1)
