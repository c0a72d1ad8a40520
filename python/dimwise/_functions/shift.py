"""Moves the elements along a dim."""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from dimwise._calls.composing import checked_fill, checked_out
from dimwise._calls.public import public
from dimwise._core.dispatch import Dim, check_storages
from dimwise._core.dtypes import is_integral
from dimwise._core.positions import wrapped_dim
from dimwise._core.registry import Traits, declare

declare(Traits("shift", "scan"))


def filler_of_shift(op: str, x: Tensor, n: Any, fill_value: Any) -> tuple[int, Tensor]:
    """Checks the arguments, and gives `n` and the fill value as a tensor of no dims."""
    if not isinstance(n, (int, torch.SymInt)):
        if not hasattr(n, "__index__"):
            raise TypeError(f"{op}(): n must be an int, not {type(n).__name__}")
        n = operator.index(n)
    if fill_value is None and is_integral(x.dtype):
        raise TypeError(f"{op}(): {x.dtype} cannot hold NaN, so it needs a fill_value")
    fill = math.nan if fill_value is None else checked_fill(op, fill_value, x.dtype)
    if not x.is_floating_point():
        return n, x.new_full((), fill)
    # A cast rounds a number that is out of range to an infinity, which new_full() would refuse.
    return n, x.new_full((), fill, dtype=torch.float64).to(x.dtype)


@public
def shift(
    input: Tensor, n: int, dim: Dim, *, fill_value: float | None = None, out: Tensor | None = None
) -> Tensor:
    """The element `n` steps earlier along `dim`, or for a negative `n` later.

    Args:
        input: Any dtype.
        n: It may exceed the length.
        dim: One dim.
        fill_value: The result where there is no such element. It is NaN by default, so integers
            need one.
        out: Where to write the result. It must not overlap the input.

    >>> dw.shift(torch.tensor([1.0, 3, 2, 6]), 1, 0)
    tensor([nan, 1., 3., 2.])
    """
    if not isinstance(input, Tensor):
        raise TypeError(f"shift(): input must be a Tensor, not {type(input).__name__}")
    check_storages("shift", input=input)
    n, filler = filler_of_shift("shift", input, n, fill_value)
    position = wrapped_dim("shift", dim, input.dim())
    if out is not None:
        checked_out("shift", out, input.dtype)
    if input.dim() == 0:
        return torch.where(input.new_full((), n == 0, dtype=torch.bool), input, filler, out=out)
    length = input.shape[position]
    count = torch.sym_min(abs(n), length)
    fills = filler.expand([count if d == position else size for d, size in enumerate(input.shape)])
    kept = input.narrow(position, 0 if n >= 0 else count, length - count)
    return torch.cat([fills, kept] if n >= 0 else [kept, fills], position, out=out)
