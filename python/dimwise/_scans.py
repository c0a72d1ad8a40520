"""Running sums, products and extremes, and linear recurrences."""

from typing import Any

import torch
from torch import Tensor

from dimwise._dispatch import Dim, Pair, as_number, as_tensor, call, call_one, call_pair
from dimwise._named import Named, method
from dimwise._public import public


@public
def cumsum(
    input: Tensor,
    dim: Dim,
    *,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The running sum along `dim`. It never decreases on non-negative input.

    Args:
        input: Any dtype. Integers and bool give int64.
        dim: The dim to run along.
        dtype: The result's dtype, which each element is cast to first. `out`'s, if that is given.
        reverse: Whether to run from the last element to the first.
        exclusive: Whether each result leaves out its own element, so that the first is 0.
        out: Where to write the result. It may be `input`.
    """
    return call_one("cumsum", out, input, dim, dtype, reverse, exclusive)


@public
def cumprod(
    input: Tensor,
    dim: Dim,
    *,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The running product along `dim`, carried in float64. It takes the arguments of `cumsum`."""
    return call_one("cumprod", out, input, dim, dtype, reverse, exclusive)


@public
def nancumsum(
    input: Tensor,
    dim: Dim,
    *,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`cumsum`, with NaN counted as 0."""
    return call_one("nancumsum", out, input, dim, dtype, reverse, exclusive)


@public
def nancumprod(
    input: Tensor,
    dim: Dim,
    *,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`cumprod`, with NaN counted as 1."""
    return call_one("nancumprod", out, input, dim, dtype, reverse, exclusive)


@public
def cumsum_(
    input: Tensor,
    dim: Dim,
    *,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
) -> Tensor:
    """`cumsum` in place. The dtype stays as it is."""
    call("cumsum_", input, dim, dtype, reverse, exclusive)
    return input


@public
def cumprod_(
    input: Tensor,
    dim: Dim,
    *,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
) -> Tensor:
    """`cumprod` in place. The dtype stays as it is."""
    call("cumprod_", input, dim, dtype, reverse, exclusive)
    return input


@public
def cummax(
    input: Tensor, dim: Dim, *, reverse: bool = False, out: Pair | None = None
) -> torch.return_types.cummax:
    """The running maximum along `dim`, as `(values, indices)`. NaN wins, then the latest tie."""
    return torch.return_types.cummax(call_pair("cummax", out, input, dim, reverse))


@public
def cummin(
    input: Tensor, dim: Dim, *, reverse: bool = False, out: Pair | None = None
) -> torch.return_types.cummin:
    """The running minimum along `dim`, as `(values, indices)`. NaN wins, then the latest tie."""
    return torch.return_types.cummin(call_pair("cummin", out, input, dim, reverse))


@public
def logcumsumexp(
    input: Tensor,
    dim: Dim,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """log(cumsum(exp(input))) along `dim`, without overflow.

    Integers and bool give the default float dtype. An exclusive scan starts from -inf. `out` may be
    `input`.
    """
    return call_one("logcumsumexp", out, input, dim, reverse, exclusive)


@public
def linear_recurrence(
    a: Tensor | complex,
    b: Tensor | complex,
    dim: Dim,
    *,
    initial: Tensor | complex | None = None,
    reverse: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """h[t] = a[t] h[t-1] + b[t] along `dim`, carried in float64.

    Args:
        a: A number, or a tensor. It and `b` broadcast together. A zero starts the sum afresh, even
            after a NaN or an infinity.
        b: Likewise, real or complex. Integers and bool give the default float dtype.
        dim: The dim of the result to run along.
        initial: h before the first step, or else 0: a number, or a tensor that broadcasts to one
            step of the result.
        reverse: Whether to run backwards, as h[t] = a[t] h[t+1] + b[t].
        out: Where to write the result. It may be `b`.
    """
    if isinstance(a, Tensor):
        b = as_tensor(b, a)
    return call_one(
        "linear_recurrence", out, as_tensor(a, b), b, dim, as_tensor(initial, b), reverse
    )


@public
def ffill(
    input: Tensor, dim: Dim, *, limit: int | None = None, out: Tensor | None = None
) -> Tensor:
    """Each NaN takes the last value before it along `dim`, or stays if there is none.

    Args:
        input: Any dtype, which the result has too.
        dim: The dim to run along.
        limit: How many steps a value may be carried. `None` means any number.
        out: Where to write the result. It may be `input`.
    """
    return call_one("ffill", out, input, dim, limit)


@public
def bfill(
    input: Tensor, dim: Dim, *, limit: int | None = None, out: Tensor | None = None
) -> Tensor:
    """Each NaN takes the next value after it along `dim`. See `ffill` for the arguments."""
    return call_one("bfill", out, input, dim, limit)


def _recurrence_as_a_method(
    a: Named,
    b: Named | Tensor | complex,
    dim: Dim,
    *,
    initial: Named | Tensor | complex | None = None,
    reverse: bool = False,
    out: Named | None = None,
) -> Any:
    """`a.linear_recurrence(b, dim)`, but for a number: `x.linear_recurrence(0.9, dim)` decays x."""
    factors, terms = (a, b) if as_number(b) is None else (b, a)
    function: Any = linear_recurrence
    return function(factors, terms, dim, initial=initial, reverse=reverse, out=out)


method(_recurrence_as_a_method, "linear_recurrence")
