"""Sums, means, products and counts."""

import torch
from torch import Tensor

from dimwise._calls.generated import variant_of
from dimwise._calls.public import public
from dimwise._core.dispatch import Dims, call_one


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
        weights: A bool mask or real weights that broadcast to `input`, or are 1-D along the one
            `dim`. An element of weight 0 is ignored even if it is NaN.
        out: Where to write the result.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.sum(x, dim=1)
    tensor([9., 9.])
    >>> dw.sum(x, dim=1, weights=x > 1)
    tensor([8., 8.])
    """
    return call_one("sum", out, input, dim, keepdim, dtype, weights)


@variant_of(sum)
def mean() -> None:
    """The mean over `dim`. It takes the arguments of `sum`.

    Integers and bool give the default float dtype. With `weights`, the divisor is their sum.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.mean(x, dim=0)
    tensor([2.5000, 3.0000, 3.5000])
    """


@public
def prod(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The product over `dim`, which overflows or underflows only if the result does.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.prod(x, dim=1)
    tensor([12., 16.])
    """
    return call_one("prod", out, input, dim, keepdim, dtype)


@variant_of(sum)
def nansum() -> None:
    """`sum` of the values that are not NaN.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nansum(x)
    tensor(9.)
    """


@variant_of(sum)
def nanmean() -> None:
    """`mean` of the values that are not NaN, or NaN if there are none.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nanmean(x)
    tensor(3.)
    """


@variant_of(prod)
def nanprod() -> None:
    """`prod` of the values that are not NaN.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nanprod(x)
    tensor(12.)
    """


@public
def count_nonzero(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """How many elements are not 0, over `dim`.

    >>> x = torch.tensor([[0, 2, 0], [1, 3, 0]])
    >>> dw.count_nonzero(x, dim=1)
    tensor([1, 2])
    """
    return call_one("count_nonzero", out, input, dim, keepdim)


@variant_of(count_nonzero)
def any() -> None:
    """Whether any element is not 0, over `dim`. `dim=()` reduces nothing.

    >>> x = torch.tensor([[0, 2, 0], [1, 3, 0]])
    >>> dw.any(x, dim=0)
    tensor([ True,  True, False])
    """


@variant_of(count_nonzero)
def all() -> None:
    """Whether no element is 0, over `dim`. `dim=()` reduces nothing.

    >>> x = torch.tensor([[0, 2, 0], [1, 3, 0]])
    >>> dw.all(x, dim=0)
    tensor([False,  True, False])
    """


@public
def trace(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sum of a matrix's diagonal.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.trace(x)
    tensor(5.)
    """
    return call_one("trace", out, input)
