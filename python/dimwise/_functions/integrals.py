"""Integrals by the trapezoid rule."""

from torch import Tensor

from dimwise._calls.generated import variant_of
from dimwise._calls.public import public
from dimwise._core.dispatch import Dim, call_one


@public
def trapezoid(
    y: Tensor,
    x: Tensor | None = None,
    *,
    dx: float | None = None,
    dim: Dim = -1,
    out: Tensor | None = None,
) -> Tensor:
    """The area under straight lines between the values along `dim`, in one pass.

    Args:
        y: Any dtype but bool. Integers give the default float dtype.
        x: The values' coordinates: 1-D along `dim`, or else broadcast with `y`.
        dx: In place of `x`, the step between the values. It is 1 by default.
        dim: The dim to integrate along.
        out: Where to write the result.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.trapezoid(x, dx=2)
    tensor(17.)
    """
    return call_one("trapezoid", out, y, x, dx, dim)


@variant_of(trapezoid)
def cumulative_trapezoid() -> None:
    """The area up to the end of each interval, so one step shorter than `y`. See `trapezoid`.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.cumulative_trapezoid(x)
    tensor([2.0000, 4.5000, 8.5000])
    """
