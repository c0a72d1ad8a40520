"""Sums, means, products and counts."""

import torch
from torch import Tensor

from dimwise._dispatch import Dims, call_one
from dimwise._public import public


@public
def sum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    weights: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum over `dim`.

    Args:
        input: Any dtype. Integers and bool give int64.
        dim: One dim or several. `None` or `()` means all of them.
        keepdim: Whether the reduced dims stay, with size 1.
        dtype: The result's dtype, which each element is cast to first. `out`'s, if that is given.
        weights: A bool mask or real weights that broadcast to `input`. An element of weight 0 is
            ignored even if it is NaN.
        out: Where to write the result.
    """
    return call_one("sum", out, input, dim, keepdim, dtype, weights)


@public
def mean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    weights: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean over `dim`. It takes the arguments of `sum`.

    Integers and bool give the default float dtype. With `weights`, the divisor is their sum.
    """
    return call_one("mean", out, input, dim, keepdim, dtype, weights)


@public
def prod(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The product over `dim`, which overflows or underflows only if the result does."""
    return call_one("prod", out, input, dim, keepdim, dtype)


@public
def nansum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    weights: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`sum` of the values that are not NaN."""
    return call_one("nansum", out, input, dim, keepdim, dtype, weights)


@public
def nanmean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    weights: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`mean` of the values that are not NaN, or NaN if there are none."""
    return call_one("nanmean", out, input, dim, keepdim, dtype, weights)


@public
def nanprod(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`prod` of the values that are not NaN."""
    return call_one("nanprod", out, input, dim, keepdim, dtype)


@public
def count_nonzero(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """How many elements are not 0, over `dim`."""
    return call_one("count_nonzero", out, input, dim, keepdim)


@public
def any(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Whether any element is not 0, over `dim`. `dim=()` reduces nothing."""
    return call_one("any", out, input, dim, keepdim)


@public
def all(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Whether no element is 0, over `dim`. `dim=()` reduces nothing."""
    return call_one("all", out, input, dim, keepdim)


@public
def trace(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sum of a matrix's diagonal."""
    return call_one("trace", out, input)
