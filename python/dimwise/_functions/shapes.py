"""The shapes of results, without tensors."""

import operator
from collections.abc import Sequence
from typing import SupportsIndex

import torch
from torch.compiler import is_compiling

from dimwise._core.dispatch import call
from dimwise._core.extension import _C


def reduced_shape(
    shape: Sequence[int],
    dim: SupportsIndex | Sequence[SupportsIndex] | None = None,
    keepdim: bool = False,
) -> torch.Size:
    """The shape that a reduction over `dim` gives. `None` reduces every dim, and `()` none.

    >>> dw.reduced_shape((2, 3, 4), (0, 2), keepdim=True)
    torch.Size([1, 3, 1])
    """
    if is_compiling():  # `any` reads dim in the same way, and works on symbolic sizes
        return torch.Size(call("any", torch.empty(shape, device="meta"), dim, keepdim).shape)
    dims = list(dim) if isinstance(dim, Sequence) else [] if dim is None else [dim]
    if not isinstance(keepdim, bool):
        raise TypeError(f"reduced_shape(): 'keepdim' must be bool, not {type(keepdim).__name__}")
    for argument, values in (("shape", shape), ("dim", dims)):
        if any(isinstance(value, bool) or not isinstance(value, SupportsIndex) for value in values):
            raise TypeError(f"reduced_shape(): '{argument}' must hold ints, but is {values}")
    sizes = [operator.index(size) for size in shape]
    if any(size < 0 for size in sizes):
        raise RuntimeError(f"reduced_shape(): shape {tuple(sizes)} has a negative size")
    indices = None if dim is None else [operator.index(d) for d in dims]
    return torch.Size(_C.reduced_shape(sizes, indices, keepdim))
