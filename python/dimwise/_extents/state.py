"""State, which carries a moving statistic from one chunk of a series to the next.

Format 1 of its state_dict has these tensors:

    version       1, as an int64 of no dims
    description   UTF-8 JSON, as uint8: the method and extent, and each value's dtype and shape
    values.NAME   what the statistic carries. `steps` counts the steps so far. `input` and `other`
                  are the last steps for `rolling`, and otherwise have a length of 0
"""

import json
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_compiling

from dimwise._extents.request import Request
from dimwise._extents.ticks import Ticks, ticks_after
from dimwise._extents.varying import so_far
from dimwise._extents.windows import after_history

_FORMAT = 1
_OF_THE_EXTENT = ("window", "min_periods", "alpha", "adjust", "ignore_na", "skipna")
_Purpose: TypeAlias = tuple[tuple[str, Any], ...]


def _purpose_of(request: Request) -> _Purpose:
    """The method and the extent. A tensor as the decay may change from call to call."""
    timeline = request.timeline
    found = {"method": f"{request.kind}.{request.row.name}", "dim": request.dim}
    found |= {name: request.options[name] for name in _OF_THE_EXTENT if name in request.options}
    found["operands"], found["dtype"] = len(request.series), str(request.dtype)
    if timeline.times is not None:
        found["times"] = "floats" if timeline.times.is_floating_point() else "integers"
        found["seconds_in_a_unit"], found["halflife"] = timeline.seconds, timeline.halflife
    if timeline.taps is not None:
        found["taps"] = timeline.taps
    if timeline.reach is not None and request.kind == "rolling":
        found["before"], found["after"], found["to_own_step"] = timeline.reach
    return tuple((name, _storable(value)) for name, value in found.items())


def _storable(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    return "tensor" if isinstance(value, Tensor) else value.item()  # The rest are NumPy's scalars.


def _in_words(purpose: _Purpose) -> str:
    return ", ".join(f"{name}={value}" for name, value in purpose)


def _layout_of(values: dict[str, Tensor]) -> dict[str, list[Any]]:
    return {name: [str(x.dtype), list(x.shape)] for name, x in values.items()}


class State(torch.nn.Module):
    """Carries one method of `rolling`, `expanding` or `ewm` from call to call.

    Give it as `state=`, and the chunks have the results of one call on them all. The first chunk
    decides which method, extent, dtype and shape it serves. It holds no graph.

    >>> state = dw.State()
    >>> dw.rolling(torch.tensor([1.0, 3]), 2).sum(state=state)
    tensor([nan, 4.])
    >>> dw.rolling(torch.tensor([2.0]), 2).sum(state=state)
    tensor([5.])
    """

    _place: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Buffers would be cast by `.half()`, and overwritten with rank 0's by DDP. This one only
        # remembers the device for a state_dict.
        self.register_buffer("_place", torch.empty(0, dtype=torch.int64), persistent=False)
        self._purpose: _Purpose = ()
        self._settled: dict[str, Tensor] = {}
        self._ticks: Ticks | None = None  # If there is one, it has the latest values.

    @property
    def _values(self) -> dict[str, Tensor]:
        return self._settled if self._ticks is None else self._ticks.values()

    def _hold(self, values: dict[str, Tensor]) -> None:
        self._settled, self._ticks = values, None

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | {"_settled": self._values, "_ticks": None}

    def reset(self) -> None:
        """Forgets all chunks, and what it served.

        >>> state = dw.State()
        >>> _ = dw.expanding(torch.ones(3)).sum(state=state)
        >>> state.reset()
        >>> dw.expanding(torch.ones(1)).sum(state=state)
        tensor([1.])
        """
        self._purpose = ()
        self._hold({})

    def extra_repr(self) -> str:
        return _in_words(self._purpose)

    def _continued(self, op: str, request: Request) -> tuple[Tensor, dict[str, Tensor]]:
        """The results of a chunk, and the values after it. It changes nothing."""
        x, before = request.series[0], self._values
        self._check(op, request, before)
        # Backward cannot save what a chunk in inference mode has left.
        if not is_compiling() and any(each.is_inference() for each in before.values()):
            before = {name: each.clone() for name, each in before.items()}
        if request.length == 0:
            return request.no_results(), before
        if request.kind == "rolling":
            result, after = after_history(request, before)
        else:
            result, after = so_far(request, before)
            for name, each in zip(("input", "other"), request.series, strict=False):
                after[name] = before[name] if before else each.new_empty(_no_steps(each, request))
        steps = before["steps"] if before else torch.zeros((), dtype=torch.int64, device=x.device)
        return result, after | {"steps": steps + request.length}

    def _commit(self, request: Request, values: dict[str, Tensor], key: Any) -> None:
        if values and not self._purpose:
            self._purpose = _purpose_of(request)
        self._hold(values)
        if key is not None:
            self._ticks = ticks_after(key, request, values)

    def _check(self, op: str, request: Request, values: dict[str, Tensor]) -> None:
        if request.timeline.offsets is not None or request.options.get("center"):
            raise ValueError(
                f"{op}(): state cannot serve a window that is centred or within groups"
            )
        given = (
            *request.series,
            request.timeline.times,
            request.timeline.taps,
            request.options.get("alpha"),
        )
        tensors = [] if is_compiling() else [x for x in given if isinstance(x, Tensor)]
        if any(torch.func.debug_unwrap(x) is not x for x in tensors):
            raise RuntimeError(
                f"{op}(): state cannot be updated under vmap or another transform of torch.func"
            )
        if not self._purpose:
            return
        if (purpose := _purpose_of(request)) != self._purpose:
            raise ValueError(
                f"{op}(): state carries {_in_words(self._purpose)}, but this call has "
                f"{_in_words(purpose)}. Give each method a State of its own"
            )
        for name, x in zip(("input", "other"), request.series, strict=False):
            own = values[name]
            shapes = [_no_steps(each, request) for each in (own, x)]
            if shapes[0] != shapes[1] or own.dtype != x.dtype or own.device != x.device:
                raise ValueError(
                    f"{op}(): state carries {own.dtype} of shape {shapes[0]} on {own.device}, with "
                    f"0 for the dim, but {name} is {x.dtype} of shape {shapes[1]} on {x.device}"
                )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follows a move to another device, but keeps the values and their dtypes."""
        values = self._values
        place = values["steps"].new_empty(0) if values else self._place
        self._place = torch.empty(0, dtype=torch.int64, device=fn(place).device)
        self._hold({name: x.to(self._place.device) for name, x in values.items()})
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        values = self._values
        text = json.dumps({"purpose": self._purpose, "values": _layout_of(values)})
        destination[f"{prefix}version"] = torch.tensor(_FORMAT, device="cpu")
        destination[f"{prefix}description"] = torch.tensor(
            list(text.encode()), dtype=torch.uint8, device="cpu"
        )
        for name, x in values.items():
            destination[f"{prefix}values.{name}"] = x

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *others: Any
    ) -> None:
        """Reports entries that do not fit together as an error, and then changes nothing."""
        _, missing, unexpected, errors = others
        own = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        if not own:
            missing.extend((f"{prefix}version", f"{prefix}description"))
            return
        values = {k.removeprefix("values."): v for k, v in own.items() if k.startswith("values.")}
        try:
            purpose = _read_purpose(own, values)
        except ValueError as reason:
            errors.append(f"the State at {prefix!r} cannot be loaded: {reason}")
            return
        known = ("version", "description", *(f"values.{name}" for name in values))
        unexpected.extend(prefix + key for key in own if key not in known)
        device = self._settled.get("steps", self._place).device
        self._purpose = purpose
        self._hold({name: x.detach().to(device, copy=True) for name, x in values.items()})


def _no_steps(x: Tensor, request: Request) -> tuple[int, ...]:
    return tuple(0 if d == x.dim() + request.dim else n for d, n in enumerate(x.shape))


def _read_purpose(entries: dict[str, Any], values: dict[str, Any]) -> _Purpose:
    needed = (entries.get("version"), entries.get("description"), *values.values())
    if not all(isinstance(each, Tensor) and not each.is_meta for each in needed):
        raise ValueError("it needs version, description and its values, as tensors that have data")
    if (version := entries["version"].tolist()) != _FORMAT:
        raise ValueError(f"its version is {version}, but this dimwise reads format {_FORMAT}")
    try:
        described = json.loads(bytes(entries["description"].tolist()))
        purpose = tuple((name, value) for name, value in described["purpose"])
        layout = described["values"]
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError("its description is damaged") from error
    if layout != _layout_of(values):
        raise ValueError(f"it was saved with the values {layout}, but has {_layout_of(values)}")
    return purpose


State.__module__ = "dimwise"  # A pickle then names the public class.
