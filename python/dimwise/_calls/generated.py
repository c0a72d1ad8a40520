"""Compiles functions from source text, as `dataclasses` does, for those that only forward a call.

Unlike a wrapper that takes `*args`, such a function has real parameters. Python binds them quickly
and reports a wrong call in its usual words, and Dynamo traces the function like any other.
"""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from typing_extensions import dataclass_transform

from dimwise._calls.public import public
from dimwise._core.dispatch import call_one

_Class = TypeVar("_Class", bound=type)
_Function = TypeVar("_Function")


def define(
    declared: Callable[..., Any],
    parameters: Iterable[inspect.Parameter],
    result: str,
    module: str,
    **constants: object,
) -> Any:
    """A function with the name and docstring of `declared`, whose body is `return result`.

    The names in `result` are those of `constants`, and the globals of `module`.
    """
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    scope: dict[str, Any] = {}
    name = declared.__name__
    source = (
        f"def bind({', '.join(constants)}):\n def {name}{bare}: return {result}\n return {name}"
    )
    exec(source, vars(sys.modules[module]), scope)
    function = scope["bind"](**constants)
    function.__qualname__ = name
    function.__doc__, function.__annotations__ = declared.__doc__, declared.__annotations__
    return function


@dataclass_transform(frozen_default=True, eq_default=False)
def immutable(cls: _Class) -> _Class:
    """A frozen dataclass that is made in half the time, since it writes straight to `__dict__`."""
    made: Any = dataclasses.dataclass(frozen=True, eq=False, init=False)(cls)
    names = [field.name for field in dataclasses.fields(made)]
    body = "; ".join(f"own[{name!r}] = {name}" for name in names)
    scope: dict[str, Any] = {}
    source = f"def __init__(self, {', '.join(names)}): own = self.__dict__; {body}"
    exec(source, vars(sys.modules[cls.__module__]), scope)
    scope["__init__"].__qualname__ = f"{cls.__name__}.__init__"
    made.__init__ = scope["__init__"]
    return cls


def variant_of(
    sibling: _Function, body: Callable[..., Any] = call_one
) -> Callable[[Callable[[], None]], _Function]:
    """Makes a public function from a name and a docstring, with the signature of `sibling`.

    The function calls `body` with its own name, then `out` if it has that, then its other arguments
    in order.
    """
    original = cast("Callable[..., Any]", sibling)
    parameters = inspect.signature(original).parameters
    arguments = ", ".join(sorted(parameters, key=lambda name: name != "out"))

    def decorate(declared: Callable[[], None]) -> _Function:
        result = f"{body.__name__}({declared.__name__!r}, {arguments})"
        function = define(declared, parameters.values(), result, body.__module__)
        function.__annotations__ = original.__annotations__
        return cast("_Function", public(function))

    return decorate
