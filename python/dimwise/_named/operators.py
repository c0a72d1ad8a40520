"""Python's operators on a `Named`, which broadcast by name."""

import operator
from collections.abc import Callable
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from dimwise._named.broadcasting import combine
from dimwise._named.tensor import Named, wrap
from dimwise._named.writing import write

_OPERANDS = (Named, Tensor, complex, Number, torch.SymInt, torch.SymFloat)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_BITWISE = ("and", "or", "xor", "lshift", "rshift")


def _unary(function: Callable[[Any], Any]) -> Any:
    return lambda self: wrap(function(self._view), self._names)


def _binary(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Named, other: Any) -> Any:
        if isinstance(other, (float, int)):
            pair = (other, self._view) if reflected else (self._view, other)
            return wrap(function(*pair), self._names)
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return combine(function, other, self) if reflected else combine(function, self, other)

    return method


def _augmented(function: Callable[[Any, Any], Any]) -> Any:
    """An operator such as `-=`, which writes to the left side's tensor as a Tensor's does."""
    op = f"__{function.__name__}__"

    def method(self: Named, other: Any) -> Any:
        if isinstance(other, (float, int)):
            function(self._view, other)
        elif isinstance(other, _OPERANDS):
            write(op, function, self, other)
        else:
            return NotImplemented
        return self

    return method


for _name in ("neg", "pos", "abs", "invert"):
    setattr(Named, f"__{_name}__", _unary(getattr(operator, _name)))
for _name in (*_ARITHMETIC, *_BITWISE, "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Named, f"__{_name}__", _binary(getattr(operator, f"__{_name}__")))
for _name in (*_ARITHMETIC, *_BITWISE):
    setattr(Named, f"__r{_name}__", _binary(getattr(operator, f"__{_name}__"), reflected=True))
    setattr(Named, f"__i{_name}__", _augmented(getattr(operator, f"i{_name}")))
