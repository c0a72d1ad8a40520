"""Minima and maxima, and where they are."""

from typing import Any, cast

import torch
from torch import Tensor

from dimwise._calls.generated import variant_of
from dimwise._calls.public import public
from dimwise._core.dispatch import (
    Dims,
    Pair,
    call_one,
    call_pair,
    call_with_indices,
    check_storages,
)
from dimwise._core.registry import traits


@public
def amax(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    weights: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The maximum over `dim`. NaN wins. Elements that tie share the gradient.

    `weights` is a bool mask that broadcasts to `input`. Where it leaves no element, the result is
    NaN, or the least integer.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.amax(x, dim=1)
    tensor([6., 4.])
    """
    return call_one("amax", out, input, dim, keepdim, weights)


@public
def nanmax(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The maximum of the values that are not NaN, or NaN if there are none.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nanmax(x)
    tensor(6.)
    """
    return call_one("nanmax", out, input, dim, keepdim)


@variant_of(amax)
def argmax() -> None:
    """The first index of the maximum, or of a NaN. Over several dims it is flat and row-major.

    `weights` is a bool mask that broadcasts to `input`. Where it leaves nothing, the index is -1.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.argmax(x, dim=1)
    tensor([2, 0])
    """


@variant_of(nanmax)
def nanargmax() -> None:
    """`argmax` of the values that are not NaN, or -1 if there are none.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nanargmax(x)
    tensor(3)
    """


@variant_of(amax)
def amin() -> None:
    """Like `amax`, for the minimum.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.amin(x, dim=1)
    tensor([1., 1.])
    """


@variant_of(nanmax)
def nanmin() -> None:
    """The minimum of the values that are not NaN, or NaN if there are none.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nanmin(x)
    tensor(1.)
    """


@variant_of(amax)
def argmin() -> None:
    """Like `argmax`, for the minimum.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> dw.argmin(x, dim=1)
    tensor([0, 2])
    """


@variant_of(nanmax)
def nanargmin() -> None:
    """`argmin` of the values that are not NaN, or -1 if there are none.

    >>> x = torch.tensor([1.0, torch.nan, 2, 6])
    >>> dw.nanargmin(x)
    tensor(0)
    """


@public
def aminmax(
    input: Tensor, *, dim: Dims = None, keepdim: bool = False, out: Pair | None = None
) -> torch.return_types.aminmax:
    """The minimum and the maximum over `dim` in one pass, as `(min, max)`.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> tuple(dw.aminmax(x, dim=1))
    (tensor([1., 1.]), tensor([6., 4.]))
    """
    return torch.return_types.aminmax(call_pair("aminmax", out, input, dim, keepdim))


def _extreme(
    op: str, out: Any, input: Tensor, dim: Any, keepdim: bool, other: Tensor | None
) -> Tensor | Pair:
    if other is None and isinstance(dim, Tensor):
        dim, other = None, dim
    if other is not None and (binary := traits(op).binary):
        if dim is not None or keepdim:
            raise TypeError(f"{op}(): give either another tensor, or 'dim' and 'keepdim'")
        check_storages(op, input=input, other=other, out=out)
        return cast("Tensor", getattr(torch, binary)(input, other, out=out))
    return call_with_indices(op, out, input, dim, keepdim)


@public
def max(
    input: Tensor,
    dim: Dims | Tensor = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
    out: Tensor | Pair | None = None,
) -> Tensor | Pair:
    """The maximum of all elements, or with `dim`, `(values, indices)` as from `amax` and `argmax`.

    With `dim`, the gradient goes to the element at the index. Given a second tensor, it is
    `torch.maximum`.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> tuple(dw.max(x, dim=1))
    (tensor([6., 4.]), tensor([2, 0]))
    """
    return _extreme("max", out, input, dim, keepdim, other)


@variant_of(max, _extreme)
def min() -> None:
    """Like `max`, for the minimum.

    >>> x = torch.tensor([[1.0, 2, 6], [4, 4, 1]])
    >>> tuple(dw.min(x, dim=1))
    (tensor([1., 1.]), tensor([0, 2]))
    """
