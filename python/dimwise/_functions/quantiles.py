"""Medians, k-th values and quantiles of whole dims."""

from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from dimwise._calls.generated import variant_of
from dimwise._calls.public import public
from dimwise._core.dispatch import Dims, Pair, call_one, call_pair, call_with_indices

Interpolation: TypeAlias = Literal["linear", "lower", "higher", "midpoint", "nearest"]
_NUMPY_DTYPES = {"float32": torch.float32, "float16": torch.float16}


@public
def median(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | Pair | None = None
) -> Tensor | Pair:
    """The middle element, or the lower of the two. NaN wins.

    With `dim` it gives `(values, indices)`. An index is the first that holds the value, and gets
    the gradient. Over several dims it is flat and row-major. Without `dim`, ties share it.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> tuple(dw.median(x, dim=1))
    (tensor([2., 4.]), tensor([1, 0]))
    """
    return call_with_indices("median", out, input, dim, keepdim)


@variant_of(median, call_with_indices)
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


def with_its_dtype(q: Any, input: object) -> Any:
    """Makes a narrow NumPy scalar a tensor, so that the op sees its dtype. Other `q` stay."""
    if isinstance(q, Tensor) or (dtype := narrow_dtype_of(q)) is None:
        return q
    return torch.full((), float(q), dtype=dtype, device=getattr(input, "device", None))


def _quantile(op: str, out: Tensor | None, input: Tensor, q: Any, *arguments: object) -> Tensor:
    q = with_its_dtype(q, input)
    return call_one(op if isinstance(q, Tensor) else op + ".scalar", out, input, q, *arguments)


@public
def quantile(
    input: Tensor,
    q: float | Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    interpolation: Interpolation = "linear",
    out: Tensor | None = None,
) -> Tensor:
    """The value that lies `q` of the way through the sorted elements. NaN wins.

    Args:
        input: Any real dtype. Integers and bool give float64.
        q: From 0 to 1. A 1-D tensor of them adds a first dim to the result. One that is within
            its own rounding of an element's rank gives that element.
        dim: One dim, several, or None for all.
        keepdim: Whether those stay, with size 1.
        interpolation: What to give where `q` falls between two elements.
        out: Where to write the result.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.quantile(x, torch.tensor([0.5, 1.0]))
    tensor([2.5000, 6.0000])
    """
    return _quantile("quantile", out, input, q, dim, keepdim, interpolation)


@variant_of(quantile, _quantile)
def nanquantile() -> None:
    """`quantile` of the values that are not NaN, or NaN if there are none.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nanquantile(x, 0.75)
    tensor(4.)
    """
