"""Times and groups along a dim: checks them, and finds the bounds of each step's window."""

import datetime
import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_compiling

from dimwise._calls.composing import plain
from dimwise._core.dispatch import as_number, call
from dimwise._extents.flattening import Flattening
from dimwise._extents.labels import check_unchanged

Closed: TypeAlias = Literal["right", "left", "both", "neither"]
# How far a window reaches before and after its own step's time, ends included, and whether it ends
# at that step instead. An `after` of -1 leaves out the step, and all others of the same time.
Reach: TypeAlias = tuple[float, float, bool]

_HIGHEST = 2**63 - 1
ALL_SO_FAR: Reach = (_HIGHEST, 0, True)


@dataclass(frozen=True, eq=False)
class Timeline:
    """What an extent has besides the arguments of its ops. Its steps are sorted by group."""

    offsets: Tensor | None = None  # of the groups
    order: Tensor | None = None  # the input's step for each of these, unless they are the same
    places: Tensor | None = None  # The inverse of `order`, if it is known.
    is_checked: bool = False  # Whether the offsets are known to be valid.
    version: int | None = None  # of the offsets, if they are the caller's own tensor
    flattening: Flattening | None = None  # For labels that differ from row to row. See rows.py.
    times: Tensor | None = None  # int64 or float64
    seconds: float = 1.0  # in a unit of the times, if they were datetimes
    reach: Reach | None = None  # None for an ewm outside groups
    halflife: float | Tensor | None = None  # of an ewm by times, in their unit
    intervals: Tensor | None = None  # of such an ewm: the time since the step before
    known_bounds: Tensor | None = None
    taps: Tensor | None = None
    tapped_reach: Reach | None = None  # of the windows that the taps weigh

    def check_offsets(self) -> None:
        if self.version is not None and self.offsets is not None and not is_compiling():
            check_unchanged("offsets", self.offsets, self.version)

    def bounds(self, length: int, device: torch.device) -> Tensor:
        """The first step of each window, and the step after its last, as a tensor of two rows."""
        if self.known_bounds is not None:
            return self.known_bounds
        times = self.times
        if times is None:
            times = torch.empty((), dtype=torch.int64, device=device).expand(length)
        reach = self.reach or ALL_SO_FAR
        found: Tensor = call("_window_bounds", times, self.offsets, *reach, self.times is None)
        return found

    def with_times(self, times: Tensor, **changes: Any) -> "Timeline":
        """Finds the bounds at once, which refuses times that are out of order."""
        timed = replace(self, times=times, known_bounds=None, **changes)
        return replace(timed, known_bounds=timed.bounds(times.shape[0], times.device))

    def steps(self) -> Tensor | None:
        """The step of the input's own dim for each of these, unless they are the same."""
        if self.order is None or self.flattening is None:
            return self.order
        return self.flattening.indices(self.order)

    def sorted_times(self, times: Tensor) -> Tensor:
        return self.sorted(times, -1) if self.flattening is None else times[self.steps()]

    # These two go by `places` if they can. That moves one stream for each group, where going
    # by `order` would miss the cache at every step of a thin table.
    def sorted(self, x: Tensor, dim: int) -> Tensor:
        if self.places is not None and x.numel() < 8 * x.shape[dim]:
            return _scattered(x, dim, self.places)
        return x if self.order is None else x.index_select(dim, self.order)

    def unsorted(self, x: Tensor, dim: int) -> Tensor:
        if self.places is not None:
            return x.index_select(dim, self.places)
        return x if self.order is None else _scattered(x, dim, self.order)


def _scattered(x: Tensor, dim: int, steps: Tensor) -> Tensor:
    if x.dtype in (torch.uint16, torch.uint32, torch.uint64):  # torch cannot scatter these.
        signed = getattr(torch, str(x.dtype).removeprefix("torch.u"))
        return _scattered(x.view(signed), dim, steps).view(x.dtype)
    index = steps[(slice(None),) + (None,) * (-1 - dim)].expand(x.shape)
    return torch.empty_like(x).scatter(dim, index, x)


def is_duration(value: object) -> bool:
    return isinstance(value, datetime.timedelta) or type(value).__name__ == "timedelta64"


def read_times(
    extent: str, name: str, times: Any, span: Any, length: int, device: torch.device
) -> tuple[Tensor, Any, float]:
    """The times as int64 or float64, the window or halflife in their unit, and its seconds."""
    times, seconds = plain(times), 1.0
    has_dates = False
    if not isinstance(times, Tensor):
        if not hasattr(times, "__array__"):
            raise TypeError(
                f"{extent}(): times must be a tensor, or a NumPy or pandas array, "
                f"not {type(times).__name__}"
            )
        times, unit = _from_array(extent, times)
        times, has_dates = times.to(device), unit is not None
        if unit is not None and is_duration(span):
            span, seconds = _nanoseconds_in(span) / unit, float(unit / 10**9)
        elif unit is not None:
            raise TypeError(
                f"{extent}(): beside datetimes, {name} must be a timedelta, "
                f"not {type(span).__name__}"
            )
    if is_duration(span) and not has_dates:
        raise TypeError(f"{extent}(): a timedelta as {name} needs datetimes as times")
    if times.is_complex() or times.dtype == torch.bool:
        raise TypeError(f"{extent}(): times must be integers or floats, but is {times.dtype}")
    if times.dim() != 1 or times.shape[0] != length:
        raise ValueError(
            f"{extent}(): times must have one dim, with a time for each of the {length} steps, "
            f"but has shape {tuple(times.shape)}"
        )
    if times.device != device:
        raise RuntimeError(f"{extent}(): times is on {times.device}, but input is on {device}")
    if times.dtype == torch.uint64:  # Flipping the top bit keeps their order and differences.
        times = times.view(torch.int64) ^ (-_HIGHEST - 1)
    return (
        times.detach().to(torch.float64 if times.is_floating_point() else torch.int64),
        span,
        seconds,
    )


def _from_array(extent: str, given: Any) -> tuple[Tensor, Fraction | None]:
    """The array as a tensor, and the nanoseconds in its unit if it holds datetimes or durations."""
    import numpy as np  # noqa: PLC0415 (only callers who have an array need NumPy)

    # pandas would give datetimes that have a zone as objects. In their `base` dtype they are UTC.
    has_zone = getattr(getattr(given, "dtype", None), "tz", None) is not None
    array = np.asarray(given, given.dtype.base if has_zone else None)
    if array.dtype.kind in "iuf":
        return torch.tensor(np.ascontiguousarray(array)), None
    if array.dtype.kind not in "mM":
        raise TypeError(f"{extent}(): times must be numbers or datetimes, but is {array.dtype}")
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.size > 0 and np.isnat(array.view(np.int64).min().view(array.dtype)):  # NaT is lowest.
        raise ValueError(f"{extent}(): times must not be NaT")
    if array.dtype.kind == "M" and np.datetime_data(array.dtype)[0] in "YM":
        array = array.astype("datetime64[D]")  # Months and years have no one length.
    unit = _nanoseconds_in(np.ones((), array.dtype.str.replace("M8", "m8"))[()])
    return torch.from_numpy(np.require(array.view(np.int64), None, ["C", "W"])), unit


def _nanoseconds_in(duration: Any) -> Fraction:
    import numpy as np  # noqa: PLC0415

    if type(duration) is datetime.timedelta:  # The longest do not fit NumPy's.
        return Fraction(duration // datetime.timedelta(microseconds=1) * 1000)
    exact = np.timedelta64(getattr(duration, "asm8", duration))  # pandas' has nanoseconds.
    if np.isnat(exact):
        raise ValueError("a timedelta must not be NaT")
    unit = np.ones((), exact.dtype) / np.timedelta64(1, "ns")
    return int(exact.astype(np.int64)) * Fraction(str(unit))


def _ends(closed: Closed) -> tuple[bool, bool]:
    if closed not in ("right", "left", "both", "neither"):
        raise ValueError(
            f"rolling(): closed must be 'right', 'left', 'both' or 'neither', but is {closed!r}"
        )
    return closed in ("left", "both"), closed in ("right", "both")


def reach_in_steps(window: int, center: bool, closed: Closed) -> Reach:
    has_left, has_right = _ends(closed)
    after = (window - 1) // 2 if center else 0
    before = window - 1 - after + has_left
    return min(before, _HIGHEST), min(after - (not has_right), _HIGHEST), False


def reach_in_time(window: Any, center: bool, closed: Closed, times: Tensor) -> Reach:
    has_left, has_right = _ends(closed)
    window = window if isinstance(window, Fraction) else as_number(window)
    parts = 2 if center else 1

    def edge(is_included: bool) -> float:
        if times.is_floating_point():
            return float(window / parts) if is_included else math.nextafter(window / parts, 0)
        whole: int = math.floor(window) if is_included else math.ceil(window) - 1
        return min(whole // parts, _HIGHEST)

    if center:
        return edge(has_left), edge(has_right), False
    return edge(has_left), -1, has_right
