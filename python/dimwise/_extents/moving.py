"""Rolling, expanding and exponentially weighted statistics: one result for each step of a dim."""

import math
import operator
from dataclasses import replace
from datetime import timedelta
from fractions import Fraction
from typing import Any

from torch import Tensor

from dimwise._calls.generated import immutable
from dimwise._calls.spellings import takes_numpy_spellings
from dimwise._calls.types import T
from dimwise._core.dispatch import Dim, as_number, call
from dimwise._core.registry import traits
from dimwise._extents.arguments import check, dim_beside_other, dim_of, position_in
from dimwise._extents.composed import compute
from dimwise._extents.decay import Decay, alpha_from, as_tensor_of_steps, one_decay
from dimwise._extents.methods import with_methods
from dimwise._extents.ops import FUNCTIONS
from dimwise._extents.state import State
from dimwise._extents.statistics import OrderStatistics, UnweightedStatistics, WeightedStatistics
from dimwise._extents.taps import checked_taps
from dimwise._extents.timeline import (
    Closed,
    Timeline,
    is_duration,
    reach_in_steps,
    reach_in_time,
    read_times,
)
from dimwise._functions.quantiles import narrow_dtype_of
from dimwise._named import Named, method, position_of


class _Moving:
    _timeline: Timeline | None = None  # With one, no method is a single op.

    def _compute(
        self, op: str, arguments: dict[str, Any], fill_value: Any, state: State | None = None
    ) -> Any:
        """Every method ends here, with its own arguments and the extent's fields by name."""
        if "other" in arguments:
            name = str(traits(op).statistic)
            arguments["dim"] = dim_beside_other(name, arguments["input"], arguments["dim"])
        if "q" in arguments:
            arguments["q_dtype"] = narrow_dtype_of(arguments["q"])
        if arguments.get("weights") is None:
            arguments.pop("weights", None)
        is_one_op = "weights" not in arguments and not isinstance(arguments.get("q"), (list, tuple))
        if is_one_op and self._timeline is None and fill_value is None and state is None:
            return FUNCTIONS[op](**arguments)
        return compute(op, arguments, self._timeline, fill_value, state)


@with_methods("rolling")
@immutable
class Rolling(_Moving, OrderStatistics[T, State]):
    """The windows that `rolling` gives. For annotations, `Rolling[Tensor]` or `Rolling[Named]`.

    Each method gives a tensor of the input's shape, or a Named for a Named. `dtype` is the result's
    dtype, by default the input's. For integers the default is float64 in `sum`, `prod`, `min`,
    `max` and the quantiles, and otherwise torch's default dtype. `fill_value` replaces a result
    that has too few values, `state` carries on from an earlier chunk, and `out` is where to write.

    >>> isinstance(dw.rolling(torch.ones(3), 2), dw.Rolling)
    True
    """

    input: T
    window: int
    dim: Dim
    min_periods: int | None
    center: bool
    skipna: bool
    _timeline: Timeline | None


@with_methods("expanding")
@immutable
class Expanding(_Moving, UnweightedStatistics[T, State]):
    """The growing windows that `expanding` gives. `Rolling` describes the methods' results.

    >>> isinstance(dw.expanding(torch.ones(3)), dw.Expanding)
    True
    """

    input: T
    dim: Dim
    min_periods: int
    skipna: bool
    _timeline: Timeline | None


@with_methods("ewm")
@immutable
class Ewm(_Moving, WeightedStatistics[T, State]):
    """The decaying windows that `ewm` gives. `Rolling` describes the methods' results.

    >>> isinstance(dw.ewm(torch.ones(3), alpha=0.5), dw.Ewm)
    True
    """

    input: T
    dim: Dim
    alpha: float | Tensor
    adjust: bool
    ignore_na: bool
    min_periods: int
    skipna: bool
    _timeline: Timeline | None


@takes_numpy_spellings
def rolling(
    input: T,
    window: float | timedelta,
    dim: Dim | None = None,
    min_periods: int | None = None,
    center: bool = False,
    *,
    times: Any = None,
    closed: Closed = "right",
    taps: Tensor | None = None,
    skipna: bool = True,
) -> Rolling[T]:
    """The windows along `dim`, whose methods give a statistic of each.

    Args:
        input: Any real dtype. NaN is missing, and infinity is a value.
        window: How many steps a result covers, or how much of `times`. It may exceed the length,
            and costs no time.
        dim: Required, unless `input` has one dim.
        min_periods: A result is NaN if fewer values count. By default, the window, or 1 with
            `times`.
        center: Whether a result is in the middle of its window, and not at the end. An even
            window then has one more step before it than after.
        times: The time of each step, which never decreases: numbers, with `window` in their unit,
            or NumPy's or pandas' datetimes, with a timedelta.
        closed: Which ends of a window it includes. "left" and "neither" leave out the step itself.
        taps: A weight for each step of a window, oldest first, for `sum` and `mean`. It has a
            derivative.
        skipna: If false, a NaN makes NaN of every result that covers it.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.rolling(x, 2).mean()
    tensor([   nan, 2.0000, 2.5000, 4.0000])
    >>> dw.rolling(x, 60, times=torch.tensor([0, 10, 65, 500])).sum()
    tensor([1., 4., 5., 6.])
    """
    dim = dim_of("rolling", input, dim)
    if times is not None or closed != "right" or taps is not None:
        return rolling_on(
            Timeline(), input, window, dim, min_periods, center, times, closed, taps, skipna
        )
    if type(window) is not int or window < 1 or min_periods is not None:
        _check_steps(window, min_periods)
    return Rolling(input, window, dim, min_periods, center, skipna, None)  # type: ignore[arg-type]


def _check_steps(window: Any, min_periods: int | None) -> None:
    if is_duration(window):
        raise TypeError("rolling(): a timedelta as window needs datetimes as times")
    check("rolling", "window", window, "at least 1", lambda n: n > 0)
    if min_periods is not None:
        check("rolling", "min_periods", min_periods, "from 0 to window", lambda n: 0 <= n <= window)


def _timed(
    extent: str, name: str, input: Tensor | Named, dim: Dim, times: Any, span: Any
) -> tuple[Tensor, Any, float]:
    """As `read_times`. It checks the window or halflife too, unless that is a tensor."""
    length = input.shape[position_in(extent, input, dim)] if input.shape else 1
    times, span, seconds = read_times(extent, name, times, span, length, input.device)
    if extent == "rolling" or not isinstance(span, (Tensor, Named)):
        number = float(span) if isinstance(span, Fraction) else span
        check(extent, name, number, "finite and above 0", lambda n: 0 < n < math.inf)
    return times, span, seconds


def rolling_on(
    timeline: Timeline,
    input: T,
    window: Any,
    dim: Dim,
    min_periods: int | None,
    center: bool,
    times: Any,
    closed: Closed,
    taps: Any,
    skipna: bool,
) -> Rolling[T]:
    """`rolling` with bounds, which stay within the timeline's groups if it has any."""
    if times is None:
        _check_steps(window, min_periods)
        if not hasattr(window, "__index__"):
            raise TypeError(f"rolling(): without times, window must be an int, but is {window}")
        window = operator.index(window)
        reach = reach_in_steps(window, center, closed)
        if taps is not None:
            taps = checked_taps(taps, reach, input.device)
            timeline = replace(timeline, taps=taps, tapped_reach=reach)
        if closed != "right" or timeline.offsets is not None:
            timeline = replace(timeline, reach=reach)
        return Rolling(input, window, dim, min_periods, center, skipna, timeline)
    if taps is not None:
        raise ValueError("rolling(): taps weigh a window of steps, and cannot serve one by times")
    times, window, seconds = _timed("rolling", "window", input, dim, times, window)
    min_periods = 1 if min_periods is None else min_periods
    check("rolling", "min_periods", min_periods, "at least 0", lambda n: n >= 0)
    reach = reach_in_time(window, center, closed, times)
    timeline = timeline.with_times(timeline.sorted_times(times), seconds=seconds, reach=reach)
    window = float(window) if isinstance(window, Fraction) else as_number(window)
    return Rolling(input, window, dim, min_periods, center, skipna, timeline)


def _rolling_as_a_method(self: Named, /, *args: Any, **given: Any) -> Rolling[Named]:
    """`dimwise.rolling`, which also takes its dim and window as `time=20` or `{"time": 20}`.

    >>> x = dw.Named(torch.tensor([1.0, 3, 2]), ["time"])
    >>> x.rolling(time=2, min_periods=1).sum().tolist()
    [1.0, 4.0, 5.0]
    """
    if args and isinstance(args[0], dict):
        windows, args = args[0], args[1:]
    else:
        windows, given = given, {}
        for name in _ROLLING_KEYWORDS:
            if name in windows:
                given[name] = windows.pop(name)
        for name in ("axis", "times", "closed", "taps"):  # A dim may have one of these names.
            if name in windows and not (
                name in self._names
                and hasattr(windows[name], "__index__")
                and not getattr(windows[name], "ndim", 0)
            ):
                given[name] = windows.pop(name)
        if not windows:
            return rolling(self, *args, **given)
    if len(windows) != 1:
        raise TypeError(f"rolling(): takes the window of one dim, but got {list(windows)}")
    ((dim, window),) = windows.items()
    return rolling(self, window, position_of("rolling", dim, self._names), *args, **given)


_ROLLING_KEYWORDS = ("window", "dim", "min_periods", "center", "skipna")
method(_rolling_as_a_method, "rolling")


@method
@takes_numpy_spellings
def expanding(
    input: T, dim: Dim | None = None, min_periods: int = 1, *, skipna: bool = True
) -> Expanding[T]:
    """The steps of `dim` up to each one, whose methods give a statistic of them.

    See `rolling` for the arguments.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.expanding(x).max()
    tensor([1., 3., 3., 6.])
    """
    if type(min_periods) is not int or min_periods < 0:
        check("expanding", "min_periods", min_periods, "at least 0", lambda n: n >= 0)
    return Expanding(input, dim_of("expanding", input, dim), min_periods, skipna, None)


@method
@takes_numpy_spellings
def ewm(
    input: T,
    dim: Dim | None = None,
    *,
    alpha: Decay | None = None,
    span: Decay | None = None,
    com: Decay | None = None,
    halflife: Decay | timedelta | None = None,
    times: Any = None,
    adjust: bool = True,
    ignore_na: bool = False,
    min_periods: int = 0,
    skipna: bool = True,
) -> Ewm[T]:
    """Like `expanding`, but each step multiplies the weights so far by 1 - alpha, as in pandas.

    Args:
        input: Any real dtype.
        dim: Required, unless `input` has one dim.
        alpha: Above 0 and at most 1. Give exactly one of it and the next three. Each may be a
            tensor that broadcasts to one step of the input, and then has a derivative.
        span: For an alpha of 2 / (span + 1).
        com: For an alpha of 1 / (com + 1).
        halflife: The steps in which a weight halves, or the time.
        times: As for `rolling`. It needs `halflife`.
        adjust: Whether a new value weighs 1. If not it weighs alpha, and all before it 1.
        ignore_na: Whether the weights stand still at a NaN.
        min_periods: A result is NaN if fewer values have counted.
        skipna: If false, all results from the first NaN on are NaN.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.ewm(x, alpha=0.5, adjust=False).mean()
    tensor([1., 2., 2., 4.])
    """
    name, value = one_decay(alpha, span, com, halflife)
    dim = dim_of("ewm", input, dim)
    if (
        times is None
        and type(value) in (int, float)
        and type(min_periods) is int
        and min_periods >= 0
    ):
        return Ewm(
            input, dim, alpha_from(name, value), adjust, ignore_na, min_periods, skipna, None
        )
    return ewm_on(None, input, dim, name, value, times, adjust, ignore_na, min_periods, skipna)


def ewm_on(
    timeline: Timeline | None,
    input: T,
    dim: Dim,
    name: str,
    value: Any,
    times: Any,
    adjust: bool,
    ignore_na: bool,
    min_periods: int,
    skipna: bool,
) -> Ewm[T]:
    """`ewm` within the timeline's groups, if there is one. `name` says which decay `value` is."""
    if type(min_periods) is not int or min_periods < 0:
        check("ewm", "min_periods", min_periods, "at least 0", lambda n: n >= 0)
    if times is not None:
        if name != "halflife":
            raise ValueError(f"ewm(): with times, give halflife in their unit, and not {name}")
        times, value, seconds = _timed("ewm", name, input, dim, times, value)
    elif is_duration(value):
        raise TypeError(f"ewm(): a timedelta as {name} needs datetimes as times")
    if isinstance(value, (Tensor, Named)):
        value, timeline = as_tensor_of_steps(name, value, input, dim), timeline or Timeline()
    if times is not None:
        timeline = timeline or Timeline()
        value, times = (
            value if isinstance(value, Tensor) else float(value),
            timeline.sorted_times(times),
        )
        intervals = call("_intervals", times, timeline.offsets)
        timeline = replace(
            timeline, times=times, seconds=seconds, halflife=value, intervals=intervals
        )
    return Ewm(
        input, dim, alpha_from(name, value), adjust, ignore_na, min_periods, skipna, timeline
    )
