"""The steps' positions along a dim, which stand in for a second operand that is left out."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from dimwise._core.dispatch import as_list

_EXACT_IN_FLOAT32 = 2**24


def other_or_positions(input: Tensor, other: Tensor | None, dim: Any) -> Tensor:
    """`other`, or else 0, 1, 2, ... along the one `dim`, in a dtype that does not promote."""
    if other is not None:
        return other
    if not isinstance(input, Tensor):
        raise TypeError(f"slope(): input must be a Tensor or Named, not {type(input).__name__}")
    shape = input.shape or (1,)
    rank = len(shape)
    dims = [] if dim is None else [operator.index(d) for d in as_list(dim)]
    dims = dims or list(range(rank))
    if len(dims) != 1:
        raise ValueError(f"slope(): needs other, or one dim to count along, but got dims {dims}")
    if not -rank <= dims[0] < rank:
        raise IndexError(f"slope(): dim must be in [{-rank}, {rank - 1}], but is {dims[0]}")
    length = shape[dims[0]]
    # The kernels read two float32 operands directly, and would widen both beside integers. A
    # compiled graph may meet any length.
    is_narrow = input.dtype == torch.float32 and not is_compiling() and length <= _EXACT_IN_FLOAT32
    dtype = input.dtype if is_narrow or input.dtype == torch.float64 else torch.int64
    positions = torch.arange(length, dtype=dtype, device=input.device)
    return (
        positions.view(length, *[1] * (rank - 1 - dims[0] % rank)) if input.dim() else positions[0]
    )


def wrapped_dim(op: str, dim: Any, rank: int) -> int:
    """The dim as a position from 0. A tensor of no dims counts as having one."""
    rank = max(rank, 1)
    if not (isinstance(dim, int) or hasattr(dim, "__index__")):
        raise TypeError(f"{op}(): dim must be an int, not {type(dim).__name__}")
    if not -rank <= (position := operator.index(dim)) < rank:
        raise IndexError(f"{op}(): dim must be in [{-rank}, {rank - 1}], but is {position}")
    return position % rank
