"""Compiles functions from source text, as `dataclasses` does, for those that only forward a call.

Unlike a wrapper that takes `*args`, such a function has real parameters. Python binds them quickly
and reports a wrong call in its usual words, and Dynamo traces the function like any other.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from dimwise._calls.public import public
from dimwise._core.dispatch import call_one  # noqa: F401 (used by the generated code)
from dimwise._core.registry import argument_names

_Function = TypeVar("_Function")


def define(
    declared: Callable[..., Any], parameters: Iterable[inspect.Parameter], result: str
) -> Any:
    """A function with the name and docstring of `declared`, whose body is `return result`."""
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    scope: dict[str, Any] = {}
    exec(f"def {declared.__name__}{bare}: return {result}", globals(), scope)
    function = scope[declared.__name__]
    function.__doc__, function.__annotations__ = declared.__doc__, declared.__annotations__
    return function


def variant_of(sibling: _Function) -> Callable[[Callable[[], None]], _Function]:
    """Makes a public function from a name and a docstring, with the signature of `sibling`.

    The function passes its arguments, unchanged, to the op of its own name.
    """
    original = cast("Callable[..., Any]", sibling)

    def decorate(declared: Callable[[], None]) -> _Function:
        op, parameters = declared.__name__, inspect.signature(original).parameters.values()
        function = define(
            declared, parameters, f"call_one({op!r}, out, {', '.join(argument_names(op))})"
        )
        function.__annotations__ = original.__annotations__
        return cast("_Function", public(function))

    return decorate
