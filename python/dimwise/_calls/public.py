"""What every public function accepts besides plain tensors and torch's own argument names."""

# The overloads of `public` are tried in order, so the last one may overlap the others.
# mypy: disable-error-code="overload-overlap"

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function
from torch.return_types import aminmax, cummax, cummin, kthvalue

from dimwise._calls.foreign import call_in_torch, has_foreign
from dimwise._calls.spellings import ALIASES, merged
from dimwise._calls.types import Indexed, IndexedWithDim, MinMax, Public
from dimwise._core.dispatch import Pair, as_list
from dimwise._core.extension import _C
from dimwise._core.registry import traits as traits_of
from dimwise._named import Named, has_native_names, method
from dimwise._named.calls import call_with_names, call_with_native_names
from dimwise._named.shortcut import named_shortcut

_P = ParamSpec("_P")
_Indexed = TypeVar("_Indexed", cummax, cummin, kthvalue)
_Tensors = tuple[Tensor, ...]


def _flatten(values: tuple[object, ...]) -> list[object]:
    return [item for value in values for item in as_list(value)]


_call_on_dtensors: Callable[..., Any]
_call_on_jagged: Callable[..., Any]  # It gives None for a call that it leaves to torch.


def set_handlers(of_dtensors: Callable[..., Any], of_jagged: Callable[..., Any]) -> None:
    """These two are written in the public functions, so this module cannot import them."""
    global _call_on_dtensors, _call_on_jagged
    _call_on_dtensors, _call_on_jagged = of_dtensors, of_jagged


def is_dtensor(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # No DTensor exists until this is loaded.
    return module is not None and isinstance(value, module.DTensor)


def for_any_tensor(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function of plain tensors so that it takes every kind of argument.

    The wrapper adds names, DTensors, NumPy's spellings and `__torch_function__`. It first tries two
    shortcuts, which go from common arguments straight to the op and skip `function`.
    """
    op = function.__name__
    parameters = inspect.signature(function).parameters
    positional = tuple(name for name, p in parameters.items() if p.kind != p.KEYWORD_ONLY)
    aliases = {alias: name for alias, name in ALIASES.items() if name in parameters}
    takes_n = op == "diff"

    result_type = getattr(torch.return_types, traits_of(op).statistic or op, None)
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
            return wrapper(*args, **merged(op, {}, kwargs, aliases))
        # xarray's order is diff(x, "time", n).
        if takes_n and len(args) in (2, 3) and isinstance(args[1], str):
            return wrapper(args[0], *args[2:], dim=args[1], **kwargs)

        traits = traits_of(op)  # Dynamo cannot always read this from a closure.
        operands = _flatten((*args, *kwargs.values()))
        if has_foreign(operands):
            given = dict(zip(positional, args, strict=False)) | kwargs
            found = _call_on_jagged(op, given)
            return call_in_torch(traits, args, kwargs) if found is None else found
        # While compiling, it is torch.ops that honours __torch_function__.
        compiling = is_compiling()
        has_names = any(isinstance(operand, Named) for operand in operands)
        if not (compiling or has_names) and has_torch_function(operands):
            return handle_torch_function(wrapper, operands, *args, **kwargs)
        if len(args) > len(positional):
            return function(*args, **kwargs)  # Python raises its TypeError for too many arguments.
        given = merged(op, dict(zip(positional, args, strict=False)), kwargs, {})
        if has_names:
            return call_with_names(wrapper, traits, given)
        if any(has_native_names(operand) for operand in operands):
            return call_with_native_names(wrapper, traits, given)
        if any(isinstance(dim, str) for dim in as_list(given.get("dim"))):
            return call_with_names(wrapper, traits, given)  # This raises, as there are no names.
        if not compiling and any(map(is_dtensor, operands)):
            return _call_on_dtensors(function, op, given)
        return function(*args, **kwargs)

    wrapper.__module__ = "dimwise"
    return wrapper


@overload
def public(function: Callable[_P, Tensor]) -> Public[_P, Tensor, Named]: ...
@overload
def public(function: Callable[_P, aminmax]) -> Public[_P, aminmax, MinMax]: ...
@overload
def public(function: Callable[_P, _Indexed]) -> Public[_P, _Indexed, Indexed[Named]]: ...
@overload
def public(function: Callable[_P, Pair]) -> Public[_P, Pair, tuple[Named, Named]]: ...
@overload
def public(function: Callable[_P, _Tensors]) -> Public[_P, _Tensors, tuple[Named, ...]]: ...
@overload
def public(function: Callable[_P, Tensor | Pair]) -> IndexedWithDim: ...
def public(function: Callable[..., Any]) -> Any:
    """Applies `for_any_tensor`, and makes the function a method of `Named` too."""
    return method(for_any_tensor(function))
