"""Running sums, products and extremes."""

import torch
from torch import Tensor

from dimwise._dispatch import Dim, Pair, call, call_one, call_pair, torch_function


@torch_function
def cumsum(
    input: Tensor, dim: Dim, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """The running sum along `dim`. It never decreases on non-negative input.

    Args:
        input: Any dtype. Integers and bool give int64.
        dim: The dim to run along.
        dtype: The result's dtype, which each element is cast to first. `out`'s, if that is given.
        out: Where to write the result. It may be `input`.
    """
    return call_one("cumsum", out, input, dim, dtype)


@torch_function
def cumprod(
    input: Tensor, dim: Dim, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """The running product along `dim`, carried in float64. It takes the arguments of `cumsum`."""
    return call_one("cumprod", out, input, dim, dtype)


@torch_function
def cumsum_(input: Tensor, dim: Dim, *, dtype: torch.dtype | None = None) -> Tensor:
    """`cumsum` in place. The dtype stays as it is."""
    call("cumsum_", input, dim, dtype)
    return input


@torch_function
def cumprod_(input: Tensor, dim: Dim, *, dtype: torch.dtype | None = None) -> Tensor:
    """`cumprod` in place. The dtype stays as it is."""
    call("cumprod_", input, dim, dtype)
    return input


@torch_function
def cummax(input: Tensor, dim: Dim, *, out: Pair | None = None) -> torch.return_types.cummax:
    """The running maximum along `dim`, as `(values, indices)`. NaN wins, then the last tie."""
    return torch.return_types.cummax(call_pair("cummax", out, input, dim))


@torch_function
def cummin(input: Tensor, dim: Dim, *, out: Pair | None = None) -> torch.return_types.cummin:
    """The running minimum along `dim`, as `(values, indices)`. NaN wins, then the last tie."""
    return torch.return_types.cummin(call_pair("cummin", out, input, dim))


@torch_function
def logcumsumexp(input: Tensor, dim: Dim, *, out: Tensor | None = None) -> Tensor:
    """log(cumsum(exp(input))) along `dim`, without overflow.

    Integers and bool give the default float dtype. `out` may be `input`.
    """
    return call_one("logcumsumexp", out, input, dim)
