"""Variances and standard deviations."""

from typing import Any

from torch import Tensor

from dimwise._calls.generated import variant_of
from dimwise._calls.public import public
from dimwise._core.dispatch import Dims, Pair, as_tensor, call_one, call_pair


def _arguments(
    op: str, input: Tensor, dim: Dims, unbiased: bool | None, keepdim: bool, *keywords: Any
) -> tuple[Any, ...]:
    """Converts any of torch's ways to call `var` to the arguments of the op's schema."""
    correction, weights, aweights, *mean = keywords  # Only `var` and `std` take a mean.
    if unbiased is None and isinstance(dim, bool):  # var(x, False)
        dim, unbiased = None, dim
    if unbiased is not None:
        if not isinstance(unbiased, bool):
            given = type(unbiased).__name__
            raise TypeError(f"{op}(): argument 'unbiased' must be bool, not {given}")
        if correction is not None:
            raise TypeError(f"{op}(): give either 'unbiased' or 'correction', not both")
        correction = int(unbiased)
    if mean:
        return input, dim, correction, keepdim, weights, as_tensor(mean[0], input), aweights
    return input, dim, correction, keepdim, weights, aweights


def _spread(op: str, out: Tensor | None, *given: Any) -> Tensor:
    return call_one(op, out, *_arguments(op, *given))


def _spread_and_mean(op: str, out: Pair | None, *given: Any) -> Pair:
    return call_pair(op, out, *_arguments(op, *given))


@public
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    weights: Tensor | None = None,
    aweights: Tensor | None = None,
    mean: Tensor | complex | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The variance over `dim`: sum(|x - mean|^2) / max(0, N - correction).

    Args:
        input: Any dtype. Integers and bool give the default float dtype; complex gives real.
        dim: One dim or several. `None` or `()` means all of them.
        unbiased: The older way to say `correction=1` (True) or `correction=0` (False).
        keepdim: Whether the reduced dims stay, with size 1.
        correction: Taken from N in the divisor. 1 by default, and may be fractional.
        weights: A bool mask or non-negative frequency weights that broadcast to `input`, or are 1-D
            along the one `dim`. N is their sum. An element of weight 0 is ignored even if NaN.
        aweights: Non-negative weights that say how much each element matters, such as areas, as in
            `torch.cov`. Their scale has no effect: with w = weights * aweights, the divisor is
            sum(w) - correction * sum(w * aweights) / sum(w).
        mean: A known mean to centre on: a number, or a tensor shaped as with `keepdim=True`.
        out: Where to write the result.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.var(x, dim=1)
    tensor([7., 3.])
    """
    return _spread("var", out, input, dim, unbiased, keepdim, correction, weights, aweights, mean)


@variant_of(var, _spread)
def std() -> None:
    """The standard deviation over `dim`. It takes the arguments of `var`.

    It is finite whenever it fits the dtype, even if the variance does not.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.std(x, dim=0, correction=0)
    tensor([1.5000, 1.0000, 2.5000])
    """


@public
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    weights: Tensor | None = None,
    aweights: Tensor | None = None,
    out: Pair | None = None,
) -> Pair:
    """The variance and the mean over `dim`, in one pass. See `var` for the arguments.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.var_mean(x, dim=1)
    (tensor([7., 3.]), tensor([3., 3.]))
    """
    return _spread_and_mean(
        "var_mean", out, input, dim, unbiased, keepdim, correction, weights, aweights
    )


@variant_of(var_mean, _spread_and_mean)
def std_mean() -> None:
    """The standard deviation and the mean over `dim`, in one pass. See `var` for the arguments.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.std_mean(x, dim=0, correction=0)
    (tensor([1.5000, 1.0000, 2.5000]), tensor([2.5000, 3.0000, 3.5000]))
    """


@public
def nanvar(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    weights: Tensor | None = None,
    aweights: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The variance of the values that are not NaN. NaN where N <= correction.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nanvar(x)
    tensor(7.)
    """
    return _spread("nanvar", out, input, dim, unbiased, keepdim, correction, weights, aweights)


@variant_of(nanvar, _spread)
def nanstd() -> None:
    """The standard deviation of the values that are not NaN. NaN where N <= correction.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nanstd(x)
    tensor(2.6458)
    """
