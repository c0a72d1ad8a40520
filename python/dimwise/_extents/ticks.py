"""The short way for a State to take one step after another, with the same arguments.

After a call of one step, a State keeps a `Ticks`, which takes the next such calls with no checks
but a comparison of their key. Its own memory is a cache: `values` gives what the State stores.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from dimwise._core.dispatch import Pair, call
from dimwise._core.extension import _C
from dimwise._core.torch_internals import is_traced_otherwise
from dimwise._extents.request import Request
from dimwise._extents.varying import Values, settings_of

# A window's cache takes its full size at once, so it waits for this part of the window.
_LEAST_HISTORY = 1 / 8
_CONSTANT_TYPES = {int, float, bool, type(None), torch.dtype}


def key_of(op: str, arguments: dict[str, Any]) -> tuple[Any, ...] | None:
    """All that a call says but its input's values, or None if something may record the call."""
    x = arguments["input"]
    if is_compiling() or type(x) is not Tensor or is_traced_otherwise() or not _C.is_plain(x):
        return None
    options = [value for name, value in arguments.items() if name != "input"]
    types = [*map(type, options)]
    # A tensor could change in place, and the default dtype decides the results of integers.
    if not (_CONSTANT_TYPES.issuperset(types) and x.is_floating_point()):
        return None
    return op, x.shape, x.dtype, x.device, options, types


class Ticks(ABC):
    def __init__(self, key: tuple[Any, ...], before: Mapping[str, Tensor]) -> None:
        self.key, self.before, self.taken = key, before, 0

    def take(self, x: Tensor) -> Tensor:
        result = self._take(x)
        self.taken += 1
        return result

    def values(self) -> Values:
        if self.taken == 0:
            return dict(self.before)
        return {**self.before, "steps": self.before["steps"] + self.taken, **self._changed()}

    @abstractmethod
    def _take(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def _changed(self) -> Values: ...


class _OfDecay(Ticks):
    def __init__(self, key: tuple[Any, ...], before: Values, request: Request) -> None:
        super().__init__(key, before)
        self.carry, eps = before["carry"], float(request.options.get("eps", 0))
        self.rest = (None, None, None, *settings_of(request), True, eps)

    def _take(self, x: Tensor) -> Tensor:
        found: Pair = call("_varying_ewm", x, None, None, self.carry, *self.rest)
        result, self.carry = found
        return result

    def _changed(self) -> Values:
        return {"carry": self.carry}


class _OfWindow(Ticks):
    def __init__(self, key: tuple[Any, ...], before: Values, request: Request) -> None:
        super().__init__(key, before)
        options, self.dim = request.options, request.dim
        self.settings = (request.row.number, options["window"], request.fewest, options["skipna"])
        self.correction = float(request.correction)
        self.ticker: _C.Ticker | None = None
        self.ring = before["input"]  # A compiled function can read this, and not the ticker.

    def _take(self, x: Tensor) -> Tensor:
        if self.ticker is None:
            history = self.before["input"].movedim(self.dim, 0)
            self.ticker = _C.Ticker(history, *self.settings, self.correction)
            self.ring = self.ticker.ring()
        return self.ticker.take(x)

    def _changed(self) -> Values:
        seen, window = self.before["input"].shape[self.dim] + self.taken, self.ring.shape[0]
        steps = self.ring[:seen].clone() if seen < window else self.ring.roll(-(seen % window), 0)
        return {"input": steps.movedim(0, self.dim)}


def ticks_after(key: tuple[Any, ...], request: Request, values: Values) -> Ticks | None:
    """The short way for further calls like this one, if there is any."""
    x = request.series[0]
    if len(request.series) > 1 or request.length != 1 or x.shape != key[1]:
        return None
    if "carry" in values:
        is_final = request.dtype in (torch.float32, torch.float64)
        return _OfDecay(key, values, request) if is_final else None
    if request.kind != "rolling" or request.dtype != x.dtype:
        return None
    window = request.options["window"]
    has_history = values["input"].shape[request.dim] >= _LEAST_HISTORY * window
    if has_history and _C.Ticker.serves(request.row.number, x, window):
        return _OfWindow(key, values, request)
    return None
