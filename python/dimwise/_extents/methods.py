"""Writes the methods of an extent, from its ops and the declarations in `statistics.py`.

This is what it writes for `Expanding.skew`:

    def skew(self, bias=False, *, dtype=None, fill_value=None, out=None):
        return self._compute("expanding_skew", {"input": self.input, "dim": self.dim, ...,
                                                "bias": bias, "dtype": dtype, "out": out},
                             fill_value)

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
    for name in ("dtype", "fill_value", "state", "out")
}
# The methods of expanding and ewm that take a State. Every method of rolling does.
_CONTINUED = ("count", "sum", "mean", "var", "std", "zscore", "min", "max", "cov", "corr")
# For each kind of extent, the methods that take the weights which their declarations have.
_WEIGHTED = {
    "rolling": ("sum", "mean", "median", "quantile"),
    "expanding": ("sum", "mean"),
    "group": ("sum", "mean", "var", "std", "median", "quantile"),
}


def _method(extent: type, op: str, declared: Callable[..., Any]) -> Callable[..., Any]:
    about, offered = traits(op), {**signature(declared).parameters, **_OPTIONS}
    # Each of the op's arguments comes from a parameter of the method or a field of the extent. Only
    # `_compute` gives bounds.
    taken = [name for name in (*argument_names(op), "out") if name != "bounds"]
    sources = {field.name: f"self.{field.name}" for field in dataclasses.fields(extent)}
    sources |= {name: name for name in offered}
    is_weighted = about.statistic in _WEIGHTED.get(str(about.extent_kind), ())
    weights = [name for name in ("weights", "aweights") if is_weighted and name in offered]
    passed = [name for name in (*taken, *weights) if name in sources]
    arguments = ", ".join(f"{name!r}: {sources[name]}" for name in passed)
    composed = [] if about.extent_kind == "group" else ["fill_value"]
    if composed and (about.extent_kind == "rolling" or about.statistic in _CONTINUED):
        composed.append("state")
    parameters = [each for name, each in offered.items() if name in ("self", *passed, *composed)]
    result = f"self._compute({', '.join([repr(op), f'{{{arguments}}}', *composed])})"
    constants: dict[str, object] = {}
    if composed and not {"other", "q"} & {*taken}:
        shortcut = _C.shortcut(op, tuple(map(sys.intern, taken)), len(taken), None)
        constants = {"shortcut": shortcut, "is_traced": is_dynamo_compiling}
        is_one_op = " and ".join(
            f"{name} is None" for name in ("self._timeline", *weights, *composed)
        )
        attempt = f"(found := shortcut(({', '.join(sources[name] for name in taken)}), {{}}))"
        result = f"found if {is_one_op} and not is_traced() and {attempt} is not None else {result}"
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
