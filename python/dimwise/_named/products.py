"""Sums of products over named dims."""

import string
from collections.abc import Callable
from types import EllipsisType
from typing import Any

import torch

from dimwise._core.dispatch import Dims
from dimwise._named.broadcasting import check_sizes
from dimwise._named.names import Names, cached_by_names, checked, joined, positions_of, without
from dimwise._named.tensor import RULES, Named, input_of, method, unwrapped, wrap


@cached_by_names
def _equation(op: str, first: Names, second: Names, dims: Any) -> tuple[str, Names]:
    if None in first or None in second:
        raise RuntimeError(f"{op}(): cannot line up {first} with {second}; name every dim")
    every = joined(first, second)
    if dims is None:
        dims = [name for name in first if name in second]
    names = () if dims is ... else without(every, positions_of(op, dims, every))
    a, b, result = (
        "".join([string.ascii_letters[every.index(n)] for n in each])
        for each in (first, second, names)
    )
    return f"{a},{b}->{result}", names


def _check_is_named(op: str, other: object) -> None:
    if not isinstance(other, Named):
        raise TypeError(f"{op}(): other must be a Named, not {type(other).__name__}; wrap it")


@method
def dot(self: Named, other: Named, dim: Dims | EllipsisType = None) -> Named:
    """The sum of the products over `dim`: by default all dims that both have, as in xarray.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> x.dot(x, "time")
    Named(site: 2)
    tensor([ 5., 50.])
    """
    _check_is_named("dot", other)
    dims = tuple(dim) if isinstance(dim, list) else dim
    equation, names = _equation("dot", self._names, other._names, dims)
    a, b = self._view, other._view
    if a.dtype != b.dtype:
        dtype = torch.promote_types(a.dtype, b.dtype)
        a, b = a.to(dtype), b.to(dtype)
    try:
        return wrap(torch.einsum(equation, a, b), names)
    except RuntimeError:
        check_sizes((self, other))
        raise


method(dot, "__matmul__")


@method
def matmul(self: Named, other: Named) -> Named:
    """As in torch, over the last dim and the other's last but one. The rest broadcast by name.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> x.matmul(x.T.rename(site="other")).sizes
    {'site': 2, 'other': 2}
    """
    _check_is_named("matmul", other)
    first, second = self._names, other._names
    batch = joined(first[:-2], second[:-2])
    names = (*batch, *first[-2:-1], *(second[-1:] if len(second) > 1 else ()))

    def lined_up(x: Named) -> torch.Tensor:
        own = x._names[:-2]
        return x._view if own == batch or not own else x.align_to(*batch, ...)._view  # type: ignore[arg-type]

    return wrap(lined_up(self) @ lined_up(other), checked(names, len(names)))


def _linear(
    op: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Named:
    """The last dim keeps its name, unless a Named weight has one for it."""
    x, weight, bias = list(args) + [kwargs.get(n) for n in ("input", "weight", "bias")[len(args) :]]
    last = input_of(op, [x])._names[-1:]
    if isinstance(weight, Named):
        if weight._names[-1:] != last:
            raise RuntimeError(
                f"{op}(): the last of {x._names} must be the last of weight's {weight._names}"
            )
        last = weight._names[:-1]
    result = function(*[unwrapped(v) for v in (x, weight, bias)])
    return wrap(result, checked((*x._names[:-1], *last[: result.dim() - x.ndim + 1]), result.dim()))


RULES["linear"] = _linear
