"""Running sums, products and extremes, and linear recurrences."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from dimwise._calls.generated import variant_of
from dimwise._calls.public import public
from dimwise._core.dispatch import Dim, Pair, as_number, as_tensor, call, call_one, call_pair
from dimwise._named import Named, method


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

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.cumsum(x, 0)
    tensor([ 1.,  4.,  6., 12.])
    >>> dw.cumsum(x, 0, reverse=True, exclusive=True)
    tensor([11.,  8.,  6.,  0.])
    """
    return call_one("cumsum", out, input, dim, dtype, reverse, exclusive)


@variant_of(cumsum)
def cumprod() -> None:
    """The running product along `dim`, carried in float64. It takes the arguments of `cumsum`.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.cumprod(x, 0)
    tensor([ 1.,  3.,  6., 36.])
    """


@variant_of(cumsum)
def nancumsum() -> None:
    """`cumsum`, with NaN counted as 0.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nancumsum(x, 0)
    tensor([1., 1., 3., 9.])
    """


@variant_of(cumsum)
def nancumprod() -> None:
    """`cumprod`, with NaN counted as 1.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nancumprod(x, 0)
    tensor([ 1.,  1.,  2., 12.])
    """


def _in_place(op: str, input: Tensor, *arguments: object) -> Tensor:
    call(op, input, *arguments)
    return input


@public
def cumsum_(
    input: Tensor,
    dim: Dim,
    *,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
) -> Tensor:
    """`cumsum` in place. The dtype stays as it is.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.cumsum_(x, 0) is x, x
    (True, tensor([ 1.,  4.,  6., 12.]))
    """
    return _in_place("cumsum_", input, dim, dtype, reverse, exclusive)


@variant_of(cumsum_, _in_place)
def cumprod_() -> None:
    """`cumprod` in place. The dtype stays as it is.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.cumprod_(x, 0) is x, x
    (True, tensor([ 1.,  3.,  6., 36.]))
    """


@public
def cummax(
    input: Tensor, dim: Dim, *, reverse: bool = False, out: Pair | None = None
) -> torch.return_types.cummax:
    """The running maximum along `dim`, as `(values, indices)`. NaN wins, then the latest tie.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> tuple(dw.cummax(x, 0))
    (tensor([1., 3., 3., 6.]), tensor([0, 1, 1, 3]))
    """
    return torch.return_types.cummax(call_pair("cummax", out, input, dim, reverse))


@public
def cummin(
    input: Tensor, dim: Dim, *, reverse: bool = False, out: Pair | None = None
) -> torch.return_types.cummin:
    """The running minimum along `dim`, as `(values, indices)`. NaN wins, then the latest tie.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> tuple(dw.cummin(x, 0, reverse=True))
    (tensor([1., 2., 2., 6.]), tensor([0, 2, 2, 3]))
    """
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

    >>> dw.logcumsumexp(torch.zeros(3), 0).exp()
    tensor([1., 2., 3.])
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
    dtype: torch.dtype | None = None,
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
        dtype: The result's. It rounds the result, and not the operands.
        out: Where to write the result. It may be `b`.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.linear_recurrence(0.5, x, 0)
    tensor([1.0000, 3.5000, 3.7500, 7.8750])
    """
    if isinstance(a, Tensor):
        b = as_tensor(b, a)
    return call_one(
        "linear_recurrence", out, as_tensor(a, b), b, dim, as_tensor(initial, b), reverse, dtype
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

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.ffill(x, 0)
    tensor([1., 1., 2., 6.])
    """
    return call_one("ffill", out, input, dim, limit)


@variant_of(ffill)
def bfill() -> None:
    """Each NaN takes the next value after it along `dim`. See `ffill` for the arguments.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.bfill(x, 0)
    tensor([1., 2., 2., 6.])
    """


def _recurrence_as_a_method(
    a: Named,
    b: Named | Tensor | complex,
    dim: Dim,
    *,
    initial: Named | Tensor | complex | None = None,
    reverse: bool = False,
    out: Named | None = None,
) -> Named:
    """`a.linear_recurrence(b, dim)`, but for a number: `x.linear_recurrence(0.9, dim)` decays x.

    >>> x = dw.Named(torch.tensor([1.0, 3, 2]), ["time"])
    >>> x.linear_recurrence(0.5, "time").tolist()
    [1.0, 3.5, 3.75]
    """
    factors, terms = (a, b) if as_number(b) is None else (b, a)
    function = cast("Callable[..., Named]", linear_recurrence)
    return function(factors, terms, dim, initial=initial, reverse=reverse, out=out)


method(_recurrence_as_a_method, "linear_recurrence")
