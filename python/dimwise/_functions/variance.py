"""Variances and standard deviations."""

from typing import Any

from torch import Tensor

from dimwise._calls.public import public
from dimwise._core.dispatch import Dims, Pair, as_tensor, call_one, call_pair


def _arguments(
    op: str, dim: Dims, unbiased: bool | None, keepdim: bool, correction: float | None
) -> tuple[Any, ...]:
    """Converts any of torch's ways to call `var` to the schema's (dim, correction, keepdim)."""
    if unbiased is None and isinstance(dim, bool):  # var(x, False)
        dim, unbiased = None, dim
    if unbiased is None:
        return dim, correction, keepdim
    if not isinstance(unbiased, bool):
        raise TypeError(f"{op}(): argument 'unbiased' must be bool, not {type(unbiased).__name__}")
    if correction is not None:
        raise TypeError(f"{op}(): give either 'unbiased' or 'correction', not both")
    return dim, int(unbiased), keepdim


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
    arguments = _arguments("var", dim, unbiased, keepdim, correction)
    return call_one("var", out, input, *arguments, weights, as_tensor(mean, input), aweights)


@public
def std(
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
    """The standard deviation over `dim`. It takes the arguments of `var`.

    It is finite whenever it fits the dtype, even if the variance does not.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.std(x, dim=0, correction=0)
    tensor([1.5000, 1.0000, 2.5000])
    """
    arguments = _arguments("std", dim, unbiased, keepdim, correction)
    return call_one("std", out, input, *arguments, weights, as_tensor(mean, input), aweights)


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
    arguments = _arguments("var_mean", dim, unbiased, keepdim, correction)
    return call_pair("var_mean", out, input, *arguments, weights, aweights)


@public
def std_mean(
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
    """The standard deviation and the mean over `dim`, in one pass. See `var` for the arguments.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.std_mean(x, dim=0, correction=0)
    (tensor([1.5000, 1.0000, 2.5000]), tensor([2.5000, 3.0000, 3.5000]))
    """
    arguments = _arguments("std_mean", dim, unbiased, keepdim, correction)
    return call_pair("std_mean", out, input, *arguments, weights, aweights)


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
    arguments = _arguments("nanvar", dim, unbiased, keepdim, correction)
    return call_one("nanvar", out, input, *arguments, weights, aweights)


@public
def nanstd(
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
    """The standard deviation of the values that are not NaN. NaN where N <= correction.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nanstd(x)
    tensor(2.6458)
    """
    arguments = _arguments("nanstd", dim, unbiased, keepdim, correction)
    return call_one("nanstd", out, input, *arguments, weights, aweights)
