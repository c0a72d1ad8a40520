"""Ops that move, join, cut and add dims."""

from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any

import torch

from dimwise._core.dispatch import Dim, Dims, as_list
from dimwise._named.broadcasting import check_sizes
from dimwise._named.names import Names, cached_by_names, checked, positions_of, without
from dimwise._named.tensor import RULES, Named, aligned_with, method, wrap


@method
def permute(self: Named, /, *order: Any, dims: Sequence[Dim] = ()) -> Named:
    """With every dim in this order, where `...` stands for the rest.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> x.permute("time", ...).names
    ('time', 'site')
    """
    given = [d for each in (*order, dims) for d in as_list(each)]
    at = given.index(...) if ... in given else len(given)
    listed = positions_of("permute", given[:at] + given[at + 1 :], self._names)
    rest = [d for d in range(len(self._names)) if d not in listed]
    if rest and at == len(given):
        raise RuntimeError(f"permute(): {tuple(given)} leaves out some of the names {self._names}")
    listed[at:at] = rest
    return wrap(self._view.permute(listed), tuple([self._names[d] for d in listed]))


@cached_by_names
def _swapped(names: Names, first: Any, second: Any) -> tuple[int, int, Names]:
    (a,), (b,) = positions_of("transpose", first, names), positions_of("transpose", second, names)
    swapped = list(names)
    swapped[a], swapped[b] = names[b], names[a]
    return a, b, tuple(swapped)


@method
def transpose(self: Named, /, *dims: Dim | EllipsisType) -> Named:
    """Swaps two dims, as in torch. Otherwise it takes them all, or reverses them, as in xarray.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> x.transpose("site", "time").sizes
    {'time': 3, 'site': 2}
    """
    if len(dims) != 2 or ... in dims:
        return permute(self, *dims or range(self.ndim)[::-1])
    a, b, names = _swapped(self._names, *dims)
    return wrap(self._view.transpose(a, b), names)


@method
def align_as(self: Named, other: Named) -> Named:
    """`align_to` the names of another.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> x.sum("site").align_as(x).sizes
    {'site': 1, 'time': 3}
    """
    return self.align_to(*other.names)  # type: ignore[arg-type]


@method
def expand_as(self: Named, other: Named) -> Named:
    """Broadcast by name to the dims of another.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> x.sum("site").expand_as(x).sizes
    {'site': 2, 'time': 3}
    """
    return wrap(aligned_with("expand_as", self, other._names).expand(other.shape), other._names)


@method
def flatten(
    self: Named, start_dim: Dims = 0, end_dim: Any = None, out_dim: str | None = None
) -> Named:
    """`flatten(["h", "w"], "pixel")` makes one dim of some, in the place of the first.

    `flatten(start_dim, end_dim, out_dim)` takes all from one dim to another, as in torch.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> x.flatten(["site", "time"], "sample").sizes
    {'sample': 6}
    """
    if not self._names:
        return wrap(self._view.flatten(), checked((out_dim,), 1))
    joined = positions_of("flatten", start_dim, self._names)
    if isinstance(start_dim, (tuple, list)):
        out_dim = out_dim or end_dim
    else:
        (end,) = positions_of("flatten", -1 if end_dim is None else end_dim, self._names)
        joined = list(range(joined[0], end + 1))
    if not joined:
        raise RuntimeError(f"flatten(): there are no dims to join; the names are {self._names}")
    at, rest = min(joined), [d for d in range(len(self._names)) if d not in joined]
    view = self._view.permute(rest[:at] + joined + rest[at:]).flatten(at, at + len(joined) - 1)
    names = without(self._names, joined)
    return wrap(view, checked((*names[:at], out_dim, *names[at:]), view.dim()))


@method
def unflatten(self: Named, dim: Dim, sizes: Mapping[str, int] | Sequence[Any]) -> Named:
    """Cuts a dim into those of `sizes`: a dict, or (name, size) pairs. One size may be -1.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> x.unflatten("time", {"day": 1, "hour": -1}).sizes
    {'site': 2, 'day': 1, 'hour': 3}
    """
    (at,) = positions_of("unflatten", dim, self._names)
    given = list(sizes.items() if isinstance(sizes, Mapping) else sizes)
    pairs = [each if isinstance(each, (tuple, list)) else (None, each) for each in given]
    view = torch.unflatten(self._view, at, [size for _, size in pairs])
    names = (*self._names[:at], *[name for name, _ in pairs], *self._names[at + 1 :])
    return wrap(view, checked(names, view.dim()))


@method
def squeeze(self: Named, dim: Dims = None) -> Named:
    """Without those of the dims that have size 1.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> x[:1].squeeze("site").sizes
    {'time': 3}
    """
    dims = range(self.ndim) if dim is None else positions_of("squeeze", dim, self._names)
    dropped = [d for d in dims if self.shape[d] == 1]
    return wrap(self._view.squeeze(dropped), without(self._names, dropped))


def _with_new_dim(op: str, names: Names, dim: Dim, name: str | None) -> tuple[int, Names]:
    name = dim if isinstance(dim, str) else name
    (at,) = positions_of(op, 0 if isinstance(dim, str) else dim, (*names, name))
    return at, checked((*names[:at], name, *names[at:]), len(names) + 1)


@method
def unsqueeze(self: Named, dim: Dim, name: str | None = None) -> Named:
    """With a new dim of size 1. A name alone puts it first.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> x.unsqueeze("batch").sizes
    {'batch': 1, 'site': 2, 'time': 3}
    """
    at, names = _with_new_dim("unsqueeze", self._names, dim, name)
    return wrap(self._view.unsqueeze(at), names)


def _in_one_order(op: str, tensors: Sequence[Named]) -> tuple[list[torch.Tensor], Names]:
    is_list = isinstance(tensors, (tuple, list))
    if not (is_list and tensors and all(isinstance(x, Named) for x in tensors)):
        raise TypeError(f"{op}(): takes a list of one Named or more; wrap each plain tensor")
    names = tensors[0]._names
    for x in tensors:
        if len(x._names) != len(names):
            raise RuntimeError(f"{op}(): all must have the dims {names}, but one has {x._names}")
    return [aligned_with(op, x, names) for x in tensors], names


def cat(tensors: Sequence[Named], dim: Dim = 0) -> Named:
    """Joins Named tensors along a dim. They have the same names, in any order.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> dw.cat([x, x.T], "time").sizes
    {'site': 2, 'time': 6}
    """
    views, names = _in_one_order("cat", tensors)
    return wrap(torch.cat(views, positions_of("cat", dim, names)[0]), names)


def stack(tensors: Sequence[Named], dim: Dim = 0, name: str | None = None) -> Named:
    """Joins Named tensors along a new dim. A name alone puts it first.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> dw.stack([x, x], "run").sizes
    {'run': 2, 'site': 2, 'time': 3}
    """
    views, names = _in_one_order("stack", tensors)
    at, names = _with_new_dim("stack", names, dim, name)
    try:
        return wrap(torch.stack(views, at), names)
    except RuntimeError:
        check_sizes(tensors)
        raise


RULES.update(dict.fromkeys(("cat", "concat", "concatenate"), lambda _, __, a, k: cat(*a, **k)))
RULES["stack"] = lambda _, __, args, kwargs: stack(*args, **kwargs)
