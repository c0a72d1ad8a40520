"""Indexing, by position and by name. Index arrays broadcast by name, as in xarray."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dimwise._named.broadcasting import check_sizes, joint_names
from dimwise._named.names import Names, cached_by_names, position_of
from dimwise._named.tensor import Named, aligned_with, method, wrap
from dimwise._named.writing import assign, write

_BASIC = (int, slice, type(None), type(...))
_ALL = slice(None)
_UNNAMED = "\0"  # starts the names that stand in for None


def _with_stand_ins(names: Names, tag: object) -> Names:
    """Gives each unnamed dim a temporary name, so that indices can broadcast by name."""
    return tuple([f"{_UNNAMED}{tag}.{d}" if name is None else name for d, name in enumerate(names)])


def _is_basic(part: Any) -> bool:
    if isinstance(part, (bool, str)):
        raise TypeError(
            f"Named: cannot be indexed by {part!r}; to name a dim, use isel(name=index)"
        )
    return isinstance(part, (*_BASIC, torch.SymInt)) or (
        not isinstance(part, (Named, Tensor, list, tuple, range)) and getattr(part, "ndim", 0) == 0
    )


@cached_by_names
def _after_basic(names: Names, kinds: str) -> tuple[Names, list[int]]:
    """The names after basic indexing, and the position among them of each part of the key.

    `kinds` has a letter for each part: i for an integer, n for None, e for the ellipsis, and s for
    a slice.
    """
    spare = len(names) - kinds.count("i") - kinds.count("s")
    if spare < 0 or kinds.count("e") > 1:
        raise IndexError(f"Named: too many indices for the dims {names}")
    found: list[str | None] = []
    starts, d = [], 0
    for kind in kinds:
        starts.append(len(found))
        taken = {"e": spare, "n": 0}.get(kind, 1)
        found += [None] if kind == "n" else [] if kind == "i" else names[d : d + taken]
        d += taken
    return (*found, *names[d:]), starts


def _kind(part: Any) -> str:
    return "s" if isinstance(part, slice) else "n" if part is None else "e" if part is ... else "i"


def _as_index(part: Any, name: str | None, size: int, like: Tensor) -> Named:
    """Converts a list, mask or tensor to Named integers. A plain 1-D one takes the dim's name."""
    if isinstance(part, Named):
        index, names = part._view, part._names
    else:
        is_empty = isinstance(part, (list, tuple, range)) and not part
        index = torch.as_tensor(part, dtype=torch.int64 if is_empty else None, device=like.device)
        names = (name,) if index.dim() == 1 else (None,) * index.dim()
    if index.dtype == torch.bool:
        if index.shape != (size,):
            raise IndexError(
                f"Named: a mask of shape {tuple(index.shape)} for a dim of size {size}"
            )
        index = index.nonzero()[:, 0]
    elif index.is_floating_point() or index.is_complex():
        raise IndexError(f"Named: indices must be integers or bool, but are {index.dtype}")
    return wrap(index.long(), _with_stand_ins(names, name))


def _by_arrays(view: Tensor, own: Names, parts: dict[int, Any]) -> Named:
    """Indexes by arrays. `parts` has an index for each of some dims."""
    own = _with_stand_ins(own, "")
    indices = {d: _as_index(part, own[d], view.shape[d], view) for d, part in parts.items()}
    order = [
        name
        for d in range(len(own))
        for name in (indices[d].names if d in indices else own[d : d + 1])
    ]
    # A dim that shares its name with a dim of an index is paired with it element by element.
    for d, name in enumerate(own):
        if d not in indices and order.count(name) > 1:
            indices[d] = wrap(torch.arange(view.shape[d], device=view.device), (name,))
    arrays = list(indices.values())
    first, rest = joint_names(arrays), [d for d in range(len(own)) if d not in indices]
    try:
        found = view.permute([*indices, *rest])[
            tuple([aligned_with("Named", i, first) for i in arrays])
        ]
    except IndexError:
        check_sizes(arrays)
        raise
    lying, names = (*first, *[own[d] for d in rest]), list(dict.fromkeys(order))
    return wrap(
        found.permute([lying.index(name) for name in names]),
        tuple([None if str(name).startswith(_UNNAMED) else name for name in names]),
    )


def _by_mask(x: Named, mask: Named | Tensor) -> Named:
    """Indexes by a mask of several dims, which become one dim with no name."""
    if isinstance(mask, Named):
        x, mask = x if mask._names == x._names else x.permute(*mask._names, ...), mask._view
    return wrap(x._view[mask], (None, *x._names[mask.dim() :]))


@method
def __getitem__(self: Named, key: Any) -> Named:
    if type(key) is int:
        # Iteration ends at an IndexError. A Named with no dims must therefore raise something else,
        # and the bound is checked here because Dynamo cannot catch an error from inside torch.
        view, names = self._view, self._names
        if not names:
            raise TypeError("Named: one with no dims cannot be indexed or iterated over")
        if key >= view.shape[0]:
            raise IndexError(f"Named: index {key} is past the end of the first of the dims {names}")
        return wrap(view[key], names[1:])
    if isinstance(key, dict):
        return isel(self, key)
    if isinstance(key, (Named, Tensor)) and key.dtype == torch.bool and key.ndim != 1:
        return _by_mask(self, key)
    parts = key if isinstance(key, tuple) else (key,)
    arrays = {
        i: part for i, part in enumerate(parts) if type(part) not in _BASIC and not _is_basic(part)
    }
    if arrays:
        parts = tuple([_ALL if i in arrays else part for i, part in enumerate(parts)])
    names, starts = _after_basic(self._names, "".join([_kind(part) for part in parts]))
    if not arrays:
        return wrap(self._view[parts], names)
    return _by_arrays(self._view[parts], names, {starts[i]: part for i, part in arrays.items()})


@method
def __setitem__(self: Named, key: Any, value: Named | Tensor | complex) -> None:
    parts = key.values() if isinstance(key, dict) else key if isinstance(key, tuple) else (key,)
    if not all(_is_basic(part) for part in parts):
        raise TypeError(
            "Named: only integers and slices can be assigned to; for a mask use masked_fill_ or "
            "where, and for other indices assign to x.tensor[...]"
        )
    write("__setitem__", assign, self[key], value)


@method
def isel(self: Named, indices: Mapping[str, Any] | None = None, /, **more: Any) -> Named:
    """Indexes dims by name, each by an integer, a slice, a list, a mask or a Named of integers.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> x.isel(site=1, time=slice(2))
    Named(time: 2)
    tensor([3., 4.])
    """
    own, is_basic = self._names, True
    key: list[Any] = [_ALL] * len(own)
    names = list(own)
    for name, index in ({**indices, **more} if indices else more).items():
        if index is None or index is ...:
            raise TypeError(f"isel(): {name} cannot be indexed by {index}")
        key[position_of("isel", name, own)] = index
        if type(index) is int:
            names.remove(name)
        elif type(index) is not slice:
            is_basic = False
    return wrap(self._view[tuple(key)], tuple(names)) if is_basic else self[tuple(key)]
