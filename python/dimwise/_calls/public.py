"""What every public function accepts besides plain tensors and torch's own argument names."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

import torch
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from dimwise._calls.foreign import call_in_torch, has_foreign
from dimwise._core.dispatch import as_list
from dimwise._core.extension import _C
from dimwise._core.registry import traits as traits_of
from dimwise._named import Named, has_native_names, method
from dimwise._named.calls import call_with_names, call_with_native_names
from dimwise._named.shortcut import named_shortcut

_P = ParamSpec("_P")
_R = TypeVar("_R")
_R_co = TypeVar("_R_co", covariant=True)

# NumPy's spellings, which torch accepts too.
_ALIASES = {
    "axis": "dim",
    "keepdims": "keepdim",
    "ddof": "correction",
    "x": "input",
    "a": "input",
    "x1": "input",
    "x2": "other",
}


class Public(Protocol[_P, _R_co]):
    @overload
    def __call__(self, input: Named, /, *args: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R_co: ...


def _flatten(values: tuple[object, ...]) -> list[object]:
    return [item for value in values for item in as_list(value)]


def _merged(
    op: str, given: dict[str, Any], more: dict[str, Any], aliases: dict[str, str]
) -> dict[str, Any]:
    for spelling, value in more.items():
        name = aliases.get(spelling, spelling)
        if name in given:
            raise TypeError(f"{op}() got multiple values for argument '{name}'")
        given[name] = value
    return given


def takes_numpy_spellings(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Lets a function be given `axis=` for `dim`, and `ddof=` for `correction`."""
    parameters = inspect.signature(function).parameters
    aliases = {
        alias: _ALIASES[alias] for alias in ("axis", "ddof") if _ALIASES[alias] in parameters
    }

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        own = _merged(function.__name__, {}, kwargs, aliases) if kwargs else kwargs
        return function(*args, **own)

    return wrapper


_call_on_dtensors: Callable[[Callable[..., Any], str, dict[str, Any]], Any]


def set_dtensor_handler(handler: Callable[[Callable[..., Any], str, dict[str, Any]], Any]) -> None:
    """DTensor support is written in the public functions, so this module cannot import it."""
    global _call_on_dtensors  # noqa: PLW0603
    _call_on_dtensors = handler


def is_dtensor(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # if it is not loaded, there are none
    return module is not None and isinstance(value, module.DTensor)


def for_any_tensor(function: Callable[_P, _R_co]) -> Public[_P, _R_co]:
    """Adds names, DTensors, NumPy's spellings and `__torch_function__`."""
    op = function.__name__
    parameters = inspect.signature(function).parameters
    positional = tuple(name for name, p in parameters.items() if p.kind != p.KEYWORD_ONLY)
    aliases = {alias: name for alias, name in _ALIASES.items() if name in parameters}
    plain: Callable[..., Any] = function
    takes_n = "n" in parameters

    result_type = getattr(torch.return_types, op.removeprefix("group_"), None)
    shortcut = _C.shortcut(op, tuple(map(sys.intern, parameters)), len(positional), result_type)
    by_name = named_shortcut(op, parameters, shortcut)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling() and (
            (result := shortcut(args, kwargs)) is not None
            or (result := by_name(args, kwargs)) is not None
        ):
            return result
        if any(name in aliases for name in kwargs):
            return wrapper(*args, **_merged(op, {}, kwargs, aliases))
        if takes_n and len(args) in (2, 3) and isinstance(args[1], str):  # as in xarray
            return wrapper(args[0], *args[2:], dim=args[1], **kwargs)

        traits = traits_of(op)  # here, since Dynamo cannot always read it from a closure
        operands = _flatten((*args, *kwargs.values()))
        if has_foreign(operands):
            return call_in_torch(traits, args, kwargs)
        # While compiling, it is torch.ops that honours __torch_function__.
        compiling = is_compiling()
        has_names = any(isinstance(operand, Named) for operand in operands)
        if not (compiling or has_names) and has_torch_function(operands):
            return handle_torch_function(wrapper, operands, *args, **kwargs)
        if len(args) > len(positional):
            return plain(*args, **kwargs)  # which raises
        given = _merged(op, dict(zip(positional, args, strict=False)), kwargs, {})
        if has_names:
            return call_with_names(wrapper, traits, given)
        if any(has_native_names(operand) for operand in operands):
            return call_with_native_names(wrapper, traits, given)
        if any(isinstance(dim, str) for dim in as_list(given.get("dim"))):
            return call_with_names(wrapper, traits, given)  # which says that there are none
        if not compiling and any(map(is_dtensor, operands)):
            return _call_on_dtensors(function, op, given)
        return plain(*args, **kwargs)

    wrapper.__module__ = "dimwise"
    return cast("Public[_P, _R_co]", wrapper)


def public(function: Callable[_P, _R_co]) -> Public[_P, _R_co]:
    """The same, for a function that is a method of Named too."""
    return method(for_any_tensor(function))
