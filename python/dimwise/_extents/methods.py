"""Writes the methods of an extent, from its ops and the declarations in `statistics.py`.

This is what it writes for `Expanding.skew`:

    def skew(self, bias=False, *, dtype=None, out=None):
        return self._compute("expanding_skew", {"input": self.input, "dim": self.dim, ...,
                                                "bias": bias, "dtype": dtype, "out": out})

Where `_compute` would only pass those on, the method first offers them to the op's shortcut, which
takes a call with plain arguments in half the time.
"""

import dataclasses
import sys
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any, TypeVar

from torch.compiler import is_dynamo_compiling

from dimwise._calls.generated import define
from dimwise._calls.spellings import takes_numpy_spellings
from dimwise._core.extension import _C
from dimwise._core.registry import argument_names, traits
from dimwise._extents.ops import FUNCTIONS

_Class = TypeVar("_Class", bound=type)
# What a declaration's `**options` stands for.
_OPTIONS = {
    name: Parameter(name, Parameter.KEYWORD_ONLY, default=None)
    for name in ("dtype", "fill_value", "out")
}


def _method(extent: type, op: str, declared: Callable[..., Any]) -> Callable[..., Any]:
    taken, offered = (*argument_names(op), "out"), {**signature(declared).parameters, **_OPTIONS}
    # Each of the op's arguments comes from a parameter of the method or a field of the extent.
    sources = {field.name: f"self.{field.name}" for field in dataclasses.fields(extent)}
    sources |= {name: name for name in offered}
    arguments = ", ".join(f"{name!r}: {sources[name]}" for name in taken if name in sources)
    parameters = [each for name, each in offered.items() if name in ("self", *taken)]
    result = f"self._compute({op!r}, {{{arguments}}})"
    constants: dict[str, object] = {}
    if traits(op).extent_kind != "group" and not {"other", "q"} & {*taken}:
        shortcut = _C.shortcut(op, tuple(map(sys.intern, taken)), len(taken), None)
        constants = {"shortcut": shortcut, "is_traced": is_dynamo_compiling}
        attempt = f"(found := shortcut(({', '.join(sources[name] for name in taken)}), {{}}))"
        result = f"found if not is_traced() and {attempt} is not None else {result}"
    method: Callable[..., Any] = define(
        declared, parameters, result, extent.__module__, **constants
    )
    method.__qualname__ = f"{extent.__name__}.{method.__name__}"
    return takes_numpy_spellings(method) if "correction" in offered else method


def with_methods(kind: str) -> Callable[[_Class], _Class]:
    """Gives a dataclass a method for each op of this kind of extent."""

    def decorate(extent: _Class) -> _Class:
        for op in map(traits, FUNCTIONS):
            if op.extent_kind == kind and (name := op.statistic):
                setattr(extent, name, _method(extent, op.name, getattr(extent, name)))
        extent.__module__ = "dimwise"  # A pickle then names the public class.
        return extent

    return decorate
