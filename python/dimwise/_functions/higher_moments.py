"""Skewness and kurtosis."""

from torch import Tensor

from dimwise._calls.generated import variant_of
from dimwise._calls.public import public
from dimwise._core.dispatch import Dims, call_one


@public
def skew(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    bias: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The skewness over `dim`: the mean cube of the standardised values. NaN for a constant.

    Args:
        input: Any real dtype. Integers and bool give the default float dtype.
        dim: One dim or several. `None` or `()` means all of them.
        keepdim: Whether the reduced dims stay, with size 1.
        bias: True leaves the result as it is, which is SciPy's default. False corrects it for the
            sample's size as pandas does, by sqrt(N (N - 1)) / (N - 2), and gives NaN where N < 3.
        out: Where to write the result.

    >>> dw.skew(torch.tensor([0.0, 0, 0, 1]))
    tensor(2.)
    """
    return call_one("skew", out, input, dim, keepdim, bias)


@variant_of(skew)
def kurtosis() -> None:
    """The excess kurtosis over `dim`: the mean fourth power of the standardised values, less 3.

    It takes the arguments of `skew`. Unless `bias` is set, that g becomes
    ((N + 1) g + 6) (N - 1) / ((N - 2) (N - 3)), or NaN where N < 4.

    >>> dw.kurtosis(torch.tensor([0.0, 0, 0, 1]))
    tensor(4.)
    """


@variant_of(skew)
def nanskew() -> None:
    """The skewness of the values that are not NaN. See `skew` for the arguments.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nanskew(x)
    tensor(1.4579)
    """


@variant_of(skew)
def nankurtosis() -> None:
    """The excess kurtosis of the values that are not NaN. See `kurtosis` for the arguments.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nankurtosis(x, bias=True)
    tensor(-1.5000)
    """
