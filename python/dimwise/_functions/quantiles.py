"""Medians, k-th values and quantiles of whole dims."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, cast

import torch
from torch import Tensor

from dimwise._calls.generated import variant_of
from dimwise._calls.public import public
from dimwise._core.dispatch import Dims, Pair, as_number, call_one, call_pair, call_with_indices
from dimwise._functions.masked_selection import masked_median, masked_quantile

Interpolation: TypeAlias = Literal["linear", "lower", "higher", "midpoint", "nearest"]
_NUMPY_DTYPES = {"float32": torch.float32, "float16": torch.float16}


def _median(op: str, out: Any, input: Tensor, dim: Dims, keepdim: bool, weights: Any) -> Any:
    if weights is None:
        return call_with_indices(op, out, input, dim, keepdim)
    return masked_median(op, out, input, dim, keepdim, weights)


@public
def median(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    weights: Tensor | None = None,
    out: Tensor | Pair | None = None,
) -> Tensor | Pair:
    """The middle element, or the lower of the two. NaN wins.

    With `dim` it gives `(values, indices)`. An index is the first that holds the value, and gets
    the gradient. Over several dims it is flat and row-major. Without `dim`, ties share it.
    `weights` is a bool mask of the elements that count.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> tuple(dw.median(x, dim=1))
    (tensor([2., 4.]), tensor([1, 0]))
    """
    found: Tensor | Pair = _median("median", out, input, dim, keepdim, weights)
    return found


@variant_of(median, _median)
def nanmedian() -> None:
    """`median` of the values that are not NaN, or NaN if there are none.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nanmedian(x)
    tensor(2.)
    """


@public
def kthvalue(
    input: Tensor, k: int, dim: Dims = -1, keepdim: bool = False, *, out: Pair | None = None
) -> torch.return_types.kthvalue:
    """The `k`-th least element, counting from 1, and its first index. NaN is the greatest.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> tuple(dw.kthvalue(x, 2))
    (tensor(2.), tensor(2))
    """
    dims = () if dim is None else dim
    return torch.return_types.kthvalue(call_pair("kthvalue", out, input, k, dims, keepdim))


def narrow_dtype_of(q: object) -> torch.dtype | None:
    """The dtype of a `q` that is narrower than float64, which tells how far it was rounded."""
    if isinstance(q, (int, float, torch.SymFloat)):
        return None
    dtype = q.dtype if isinstance(q, Tensor) else _NUMPY_DTYPES.get(type(q).__name__)
    return dtype if dtype in (torch.float32, torch.float16, torch.bfloat16) else None


def _stacked(fractions: Sequence[Any], device: torch.device | None) -> Tensor:
    """A copy from the host would wait for a GPU, so each number is written there by itself."""
    numbers = [as_number(each) for each in fractions]
    for number, given in zip(numbers, fractions, strict=True):
        if number is None or isinstance(number, complex):
            raise TypeError(
                f"quantile(): a list as q must hold numbers, not {type(given).__name__}"
            )
        if not 0 <= number <= 1:
            raise RuntimeError(f"quantile() q must be in the range [0, 1] but got {number}")
    each = [torch.full((1,), number, dtype=torch.float64, device=device) for number in numbers]
    return torch.cat(each) if each else torch.empty(0, dtype=torch.float64, device=device)


def with_its_dtype(q: Any, input: object) -> Any:
    """Makes a tensor of a list, and of a narrow NumPy scalar, whose dtype the op has to see."""
    if isinstance(q, (list, tuple)):
        return _stacked(q, getattr(input, "device", None))
    if isinstance(q, Tensor) or (dtype := narrow_dtype_of(q)) is None:
        return q
    return torch.full((), float(q), dtype=dtype, device=getattr(input, "device", None))


def _quantile(op: str, out: Tensor | None, input: Tensor, q: Any, *others: Any) -> Tensor:
    q, (*arguments, weights) = with_its_dtype(q, input), others
    if weights is not None:
        return cast("Tensor", masked_quantile(op, out, input, q, *others))
    return call_one(op if isinstance(q, Tensor) else op + ".scalar", out, input, q, *arguments)


@public
def quantile(
    input: Tensor,
    q: float | Sequence[float] | Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    interpolation: Interpolation = "linear",
    weights: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The value that lies `q` of the way through the sorted elements. NaN wins.

    Args:
        input: Any real dtype. Integers and bool give float64.
        q: From 0 to 1. A list or 1-D tensor of them adds a first dim to the result. One that is
            within its own rounding of an element's rank gives that element.
        dim: One dim, several, or None for all.
        keepdim: Whether those stay, with size 1.
        interpolation: What to give where `q` falls between two elements.
        weights: A bool mask of the elements that count.
        out: Where to write the result.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.quantile(x, torch.tensor([0.5, 1.0]))
    tensor([2.5000, 6.0000])
    """
    return _quantile("quantile", out, input, q, dim, keepdim, interpolation, weights)


@variant_of(quantile, _quantile)
def nanquantile() -> None:
    """`quantile` of the values that are not NaN, or NaN if there are none.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nanquantile(x, 0.75)
    tensor(4.)
    """
