"""What every public function accepts besides plain tensors and torch's own argument names."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

from torch import Tensor
from torch.compiler import is_compiling
from torch.overrides import handle_torch_function, has_torch_function

from dimwise._named import TORCH_HAS_NAMES, Named, has_native_names
from dimwise._naming import call_with_names, call_with_native_names

_P = ParamSpec("_P")
_R_co = TypeVar("_R_co", covariant=True)

# NumPy's spellings, which torch accepts too.
_ALIASES = {
    "axis": "dim",
    "keepdims": "keepdim",
    "x": "input",
    "a": "input",
    "x1": "input",
    "x2": "other",
}
# Arguments of these types need no second look.
_PLAIN = frozenset({Tensor, int, bool, float, type(None)})


class Public(Protocol[_P, _R_co]):
    @overload
    def __call__(self, input: Named, /, *args: Any, **kwargs: Any) -> Any: ...
    @overload
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R_co: ...


def _flatten(values: tuple[object, ...]) -> list[object]:
    flat: list[object] = []
    for value in values:
        flat.extend(value if isinstance(value, (tuple, list)) else (value,))
    return flat


def _merged(
    op: str, given: dict[str, Any], more: dict[str, Any], aliases: dict[str, str]
) -> dict[str, Any]:
    for spelling, value in more.items():
        name = aliases.get(spelling, spelling)
        if name in given:
            raise TypeError(f"{op}() got multiple values for argument '{name}'")
        given[name] = value
    return given


def public(function: Callable[_P, _R_co]) -> Public[_P, _R_co]:
    """Adds names, NumPy's spellings and `__torch_function__`, and makes it a method of Named."""
    op = function.__name__
    parameters = inspect.signature(function).parameters
    positional = tuple(name for name, p in parameters.items() if p.kind != p.KEYWORD_ONLY)
    aliases = {alias: name for alias, name in _ALIASES.items() if name in parameters}
    reduces = "keepdim" in parameters or op == "trace"
    unchecked: Callable[..., Any] = function

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            kwargs = _merged(op, {}, kwargs, aliases)
        values = (*args, *kwargs.values())
        # While compiling, it is torch.ops that honours __torch_function__.
        compiling = is_compiling()
        if not (compiling or TORCH_HAS_NAMES or has_torch_function(values)) and _PLAIN.issuperset(
            map(type, values)
        ):
            return unchecked(*args, **kwargs)

        operands = _flatten(values)
        if not compiling and has_torch_function(operands):
            return handle_torch_function(wrapper, operands, *args, **kwargs)
        is_named = any(isinstance(operand, Named) for operand in operands)
        is_native = not compiling and TORCH_HAS_NAMES and any(map(has_native_names, operands))
        has_text = any(isinstance(operand, str) for operand in operands)
        if not (is_named or is_native or has_text) or len(args) > len(positional):
            return unchecked(*args, **kwargs)

        given = _merged(op, dict(zip(positional, args, strict=False)), kwargs, {})
        if is_named or is_native or any(isinstance(d, str) for d in _flatten((given.get("dim"),))):
            call = call_with_native_names if is_native and not is_named else call_with_names
            return call(function, op, reduces, given)
        return unchecked(*args, **kwargs)

    wrapper.__module__ = "dimwise"
    setattr(Named, op, wrapper)
    return cast("Public[_P, _R_co]", wrapper)
