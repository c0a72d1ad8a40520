"""The covariance, the correlation and the slope of pairs."""

from torch import Tensor

from dimwise._calls.generated import variant_of
from dimwise._calls.public import public
from dimwise._core.dispatch import Dims, call_one
from dimwise._core.positions import other_or_positions


@public
def covariance(
    input: Tensor,
    other: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    correction: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """The covariance of the pairs of `input` and `other` over `dim`, in one pass.

    Args:
        input: Any real dtype. Integers and bool give the default float dtype.
        other: Likewise. It and `input` broadcast together.
        dim: One dim of their joint shape, or several. `None` or `()` means all of them.
        keepdim: Whether the reduced dims stay, with size 1.
        correction: The sum of the products is divided by max(0, N - correction).
        out: Where to write the result.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.covariance(x, 3 * x)
    tensor(14.)
    """
    return call_one("covariance", out, input, other, dim, keepdim, correction)


@public
def correlation(
    input: Tensor,
    other: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Pearson's correlation over `dim`: within [-1, 1], or NaN if either side is constant.

    See `covariance` for the arguments.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.correlation(x, -x)
    tensor(-1.)
    """
    return call_one("correlation", out, input, other, dim, keepdim)


@variant_of(covariance)
def nancovariance() -> None:
    """`covariance` of the pairs that have no NaN, or NaN if there are too few.

    >>> x = torch.tensor([1.0, 3, torch.nan, 5])
    >>> dw.nancovariance(x, torch.tensor([1.0, 3, 0, 5]))
    tensor(4.)
    """


@variant_of(correlation)
def nancorrelation() -> None:
    """`correlation` of the pairs that have no NaN.

    >>> x = torch.tensor([1.0, 3, torch.nan, 5])
    >>> dw.nancorrelation(x, torch.tensor([5.0, 3, 0, 1]))
    tensor(-1.)
    """


@public
def slope(
    input: Tensor,
    other: Tensor | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The least-squares slope of `input` on `other`, over the pairs that have no NaN.

    By default `other` is the step's position along the one `dim`. The slope is NaN where `other` is
    constant. See `covariance` for the arguments.

    >>> x = torch.tensor([1.0, 3, torch.nan, 7])
    >>> dw.slope(x), dw.slope(x, 4 * x)
    (tensor(2.), tensor(0.2500))
    """
    return call_one("slope", out, input, other_or_positions(input, other, dim), dim, keepdim)
