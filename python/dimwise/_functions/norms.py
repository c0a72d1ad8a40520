"""Norms and logsumexp."""

from typing import Any

import torch
from torch import Tensor

from dimwise._calls.public import public
from dimwise._core.dispatch import Dims, call_one, check_storages
from dimwise._core.registry import Traits, declare


@public
def vector_norm(
    input: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """sum(|x|^ord)^(1/ord) over `dim`, as `torch.linalg.vector_norm`, without overflow on the way.

    Args:
        input: Floating or complex.
        ord: Any real number. 0 counts the elements that are not 0; inf and -inf give the largest
            and the smallest magnitude.
        dim: One dim or several. `None` or `()` means all of them.
        keepdim: Whether the reduced dims stay, with size 1.
        dtype: A dtype at least as wide as the input's, to compute in.
        out: Where to write the result.

    >>> dw.vector_norm(torch.tensor([3e19, 4e19]))
    tensor(5.0000e+19)
    """
    return call_one("vector_norm", out, input, ord, dim, keepdim, dtype)


@public
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`vector_norm` with the arguments of `torch.norm`. `p="nuc"` is left to torch.

    >>> dw.norm(torch.tensor([3.0, -4]), p=1)
    tensor(7.)
    """
    if isinstance(p, str):
        if p != "fro" or (isinstance(dim, (tuple, list)) and len(dim) > 2):
            check_storages("norm", input=input, out=out)
            in_torch: Any = torch.norm
            result: Tensor = in_torch(input, p, dim, keepdim, out, dtype)
            return result
        p = 2
    return call_one("norm", out, input, p, dim, keepdim, dtype)


@public
def normalize(
    input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """input / max(norm, eps) along `dim`, as `torch.nn.functional.normalize`, rounded once.

    >>> dw.normalize(torch.tensor([[3.0, 4]]))
    tensor([[0.6000, 0.8000]])
    """
    return call_one("normalize", out, input, p, dim, eps)


@public
def logsumexp(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    weights: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """log(sum(exp(input))) over `dim`, in one pass and without overflow.

    Integers and bool give the default float dtype. `weights` is a bool mask that broadcasts to
    `input`. Where it leaves no element, the result is -inf.

    >>> dw.logsumexp(torch.tensor([100.0, 100]), 0)
    tensor(100.6931)
    """
    return call_one("logsumexp", out, input, dim, keepdim, weights)


declare(Traits("sqrt", "elementwise"))


@public
def sqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.sqrt`, but it also takes a `Named` and keeps its names.

    >>> dw.sqrt(dw.Named(torch.tensor([4.0, 9]), ["site"]))
    Named(site: 2)
    tensor([2., 3.])
    """
    check_storages("sqrt", input=input, out=out)
    return torch.sqrt(input) if out is None else torch.sqrt(input, out=out)
