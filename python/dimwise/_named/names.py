"""Functions of the dims' names alone, with no tensor. The costly ones are cached."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from torch.compiler import is_dynamo_compiling

from dimwise._core.dispatch import as_list, for_each

Names: TypeAlias = tuple[str | None, ...]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def cached_by_names(function: _Function) -> _Function:
    """Caches a function, except under Dynamo, which evaluates it once and warns about caches."""
    cached = functools.lru_cache(maxsize=4096, typed=True)(function)

    def recall(*key: Any) -> Any:
        return function(*key) if is_dynamo_compiling() else cached(*key)

    return cast("_Function", recall)


def checked(names: Sequence[str | None], rank: int) -> Names:
    """Checks that there is one name or None for each dim, with no repeats, and gives a tuple."""
    if not isinstance(names, (tuple, list)) or any(
        name is not None and not isinstance(name, str) for name in names
    ):
        raise TypeError(f"Named: names must be a tuple of strings or None, not {names!r}")
    if len(names) != rank:
        raise RuntimeError(f"Named: {len(names)} names, {tuple(names)}, for {rank} dims")
    for i, name in enumerate(names):
        if name is not None and name in names[:i]:
            raise RuntimeError(f"Named: the name {name!r} is repeated in {tuple(names)}")
    return tuple(names)


def position_of(op: str, name: str, names: Names) -> int:
    if name not in names:
        raise RuntimeError(f"{op}(): there is no dim named {name!r}; the names are {names}")
    return names.index(name)


def resolved(op: str, dim: Any, names: Names) -> Any:
    """Replaces the names in `dim` by positions. Invalid values stay, for the op to refuse."""
    if isinstance(dim, str):
        return position_of(op, dim, names)
    numbers = for_each(lambda d: position_of(op, d, names) if isinstance(d, str) else d, dim)
    rank = len(names)
    positions = [d % rank for d in as_list(numbers) if isinstance(d, int) and -rank <= d < rank]
    for i, position in enumerate(positions):
        if position in positions[:i]:
            raise RuntimeError(
                f"{op}(): dim {names[position] or position!r} is repeated in {dim}; "
                f"the names are {names}"
            )
    return numbers


def positions_of(op: str, dims: Any, names: Names) -> list[int]:
    """The non-negative positions of one dim or several."""
    numbers = [operator.index(d) for d in as_list(resolved(op, dims, names))]
    for d in numbers:
        if not -len(names) <= d < len(names):
            raise IndexError(f"{op}(): dim {d} is out of range for the names {names}")
    return [d % len(names) for d in numbers]


def without(names: Names, dims: Sequence[int]) -> Names:
    return tuple([name for d, name in enumerate(names) if d not in dims])


@cached_by_names
def joined(first: Names, second: Names) -> Names:
    """The names of the result when two tensors broadcast. Those of `first` come first."""
    if first and second and first != second and (None in first or None in second):
        raise RuntimeError(f"Named: cannot line up {first} with {second}; name every dim")
    return first + tuple([name for name in second if name not in first])


@cached_by_names
def alignment(op: str, own: Names, names: Names) -> tuple[list[int] | None, list[int]]:
    """The permutation (or None) and the dims to add that make `own` broadcast to `names`."""
    if None in own:
        raise RuntimeError(f"{op}: cannot line up {own} with {names}, since some dims have no name")
    places = [position_of(op, name, names) for name in own if name is not None]
    ordered = sorted(places)
    added = [d - ordered[0] for d in range(ordered[0], len(names)) if d not in places]
    return None if places == ordered else [places.index(place) for place in ordered], added
