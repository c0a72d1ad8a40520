"""var, std, var_mean and std_mean."""

from typing import Any

from torch import Tensor

from dimwise._dispatch import Dims, Pair, call_one, call_pair, torch_function


def _arguments(
    op: str, dim: Dims, unbiased: bool | None, keepdim: bool, correction: float | None
) -> tuple[Any, ...]:
    """The schema's (dim, correction, keepdim), from any of torch's signatures."""
    if unbiased is None and isinstance(dim, bool):  # var(x, False)
        dim, unbiased = None, dim
    if unbiased is None:
        return dim, correction, keepdim
    if not isinstance(unbiased, bool):
        raise TypeError(f"{op}(): argument 'unbiased' must be bool, not {type(unbiased).__name__}")
    if correction is not None:
        raise TypeError(f"{op}(): give either 'unbiased' or 'correction', not both")
    return dim, int(unbiased), keepdim


@torch_function
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The variance over `dim`: sum(|x - mean|^2) / max(0, N - correction).

    Args:
        input: Any dtype. Integers and bool give the default float dtype; complex gives real.
        dim: One dim or several. `None` or `()` means all of them.
        unbiased: The older way to say `correction=1` (True) or `correction=0` (False).
        keepdim: Whether the reduced dims stay, with size 1.
        correction: Taken from N in the divisor. 1 by default, and may be fractional.
        out: Where to write the result.
    """
    return call_one("var", out, input, *_arguments("var", dim, unbiased, keepdim, correction))


@torch_function
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The standard deviation over `dim`. It takes the arguments of `var`.

    It is finite whenever it fits the dtype, even if the variance does not.
    """
    return call_one("std", out, input, *_arguments("std", dim, unbiased, keepdim, correction))


@torch_function
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Pair | None = None,
) -> Pair:
    """The variance and the mean over `dim`, in one pass. See `var` for the arguments."""
    arguments = _arguments("var_mean", dim, unbiased, keepdim, correction)
    return call_pair("var_mean", out, input, *arguments)


@torch_function
def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Pair | None = None,
) -> Pair:
    """The standard deviation and the mean over `dim`, in one pass. See `var` for the arguments."""
    arguments = _arguments("std_mean", dim, unbiased, keepdim, correction)
    return call_pair("std_mean", out, input, *arguments)
