"""From a public function to the dispatcher."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, SupportsIndex, TypeAlias, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.overrides import handle_torch_function, has_torch_function

from dimwise._extension import _C

Dim: TypeAlias = SupportsIndex
Dims: TypeAlias = Dim | Sequence[Dim] | None
Pair: TypeAlias = tuple[Tensor, Tensor]

_P = ParamSpec("_P")
_R = TypeVar("_R")

# NumPy's spellings, which torch accepts too.
_ALIASES = {
    "axis": "dim",
    "keepdims": "keepdim",
    "x": "input",
    "a": "input",
    "x1": "input",
}

_EAGER: dict[str, Callable[[tuple[object, ...]], Any]] = {}
# Each op's overload, and the names of its keyword-only arguments, which come last.
_TRACEABLE: dict[str, tuple[Any, tuple[str, ...]]] = {}


def _find_ops() -> None:
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, key = qualified.partition("::")
        if namespace != "dimwise":
            continue
        name, _, overload = key.partition(".")
        op = getattr(getattr(torch.ops.dimwise, name), overload or "default")
        _EAGER[key] = _C.Op(name, overload).call
        _TRACEABLE[key] = op, tuple(a.name for a in op._schema.arguments if a.kwarg_only)


_find_ops()


def call(op: str, *arguments: object) -> Any:
    """Calls an op, such as "var.out", with every argument of its schema in order."""
    if not is_compiling():
        return _EAGER[op](arguments)
    # Dynamo cannot see into pybind11.
    overload, keywords = _TRACEABLE[op]
    split = len(arguments) - len(keywords)
    return overload(*arguments[:split], **dict(zip(keywords, arguments[split:], strict=True)))


def call_one(op: str, out: Tensor | None, *arguments: object) -> Tensor:
    """Calls an op that has one result, or its `.out` overload."""
    if out is None:
        result: Tensor = call(op, *arguments)
        return result
    call(op + ".out", *arguments, out)
    return out


def call_pair(op: str, out: Pair | None, *arguments: object) -> Pair:
    """Calls an op that has two results, or its `.out` overload."""
    if out is None:
        first, second = call(op, *arguments)
    elif isinstance(out, (tuple, list)) and len(out) == 2:
        first, second = out
        call(op + ".out", *arguments, first, second)
    else:
        raise TypeError(f"{op}(): argument 'out' must be a tuple of 2 Tensors")
    return first, second


def _resolve_aliases(op: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    resolved = {}
    for given, value in kwargs.items():
        name = _ALIASES.get(given, given)
        if name in resolved:
            raise TypeError(f"{op}() got multiple values for argument '{name}'")
        resolved[name] = value
    return resolved


def _flatten(values: Sequence[object]) -> list[object]:
    flat: list[object] = []
    for value in values:
        flat.extend(value if isinstance(value, (tuple, list)) else (value,))
    return flat


def torch_function(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Makes a function take NumPy's argument names and honour `__torch_function__`."""
    name = function.__name__

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        operands: Sequence[object] = args
        if kwargs:
            kwargs = _resolve_aliases(name, kwargs)
            operands = (*args, *_flatten(tuple(kwargs.values())))
        # While compiling, torch.ops does this.
        if not is_compiling() and has_torch_function(operands):
            return handle_torch_function(public, operands, *args, **kwargs)
        return function(*args, **kwargs)

    public.__module__ = "dimwise"
    return public
