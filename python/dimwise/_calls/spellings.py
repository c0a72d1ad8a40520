"""NumPy's names for arguments, such as `axis=` for `dim`, which torch accepts too."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")

ALIASES = {
    "axis": "dim",
    "keepdims": "keepdim",
    "ddof": "correction",
    "x": "input",
    "a": "input",
    "x1": "input",
    "x2": "other",
}


def merged(
    op: str, given: dict[str, Any], more: dict[str, Any], aliases: dict[str, str]
) -> dict[str, Any]:
    """Adds the arguments in `more` to `given` under their real names, and refuses a repeat."""
    for spelling, value in more.items():
        name = aliases.get(spelling, spelling)
        if name in given:
            raise TypeError(f"{op}() got multiple values for argument '{name}'")
        given[name] = value
    return given


def takes_numpy_spellings(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Lets a function be given `axis=` for `dim`, and `ddof=` for `correction`."""
    parameters = inspect.signature(function).parameters
    aliases = {alias: ALIASES[alias] for alias in ("axis", "ddof") if ALIASES[alias] in parameters}

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if "axis" in kwargs or "ddof" in kwargs:
            return function(*args, **merged(function.__name__, {}, kwargs, aliases))
        return function(*args, **kwargs)

    return wrapper
