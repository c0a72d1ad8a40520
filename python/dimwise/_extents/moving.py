"""Rolling, expanding and exponentially weighted statistics: one result for each step of a dim."""

import math
from typing import Any

from dimwise._calls.generated import immutable
from dimwise._calls.spellings import takes_numpy_spellings
from dimwise._calls.types import T
from dimwise._core.dispatch import Dim
from dimwise._core.registry import traits
from dimwise._extents.arguments import check, dim_beside_other, dim_of
from dimwise._extents.methods import with_methods
from dimwise._extents.ops import FUNCTIONS
from dimwise._extents.statistics import OrderStatistics, UnweightedStatistics, WeightedStatistics
from dimwise._functions.quantiles import narrow_dtype_of
from dimwise._named import Named, method, position_of


class _Moving:
    def _compute(self, op: str, arguments: dict[str, Any]) -> Any:
        """Every method ends here, with its own arguments and the extent's fields by name."""
        if "other" in arguments:
            name = str(traits(op).statistic)
            arguments["dim"] = dim_beside_other(name, arguments["input"], arguments["dim"])
        if "q" in arguments:
            arguments["q_dtype"] = narrow_dtype_of(arguments["q"])
        return FUNCTIONS[op](**arguments)


@with_methods("rolling")
@immutable
class Rolling(_Moving, OrderStatistics[T, None]):
    """The windows that `rolling` gives. For annotations, `Rolling[Tensor]` or `Rolling[Named]`.

    Each method gives a tensor of the input's shape, or a Named for a Named. `dtype` is the result's
    dtype, by default the input's. For integers the default is float64 in `sum`, `prod`, `min`,
    `max` and the quantiles, and otherwise torch's default dtype. `out` is where to write.

    >>> isinstance(dw.rolling(torch.ones(3), 2), dw.Rolling)
    True
    """

    input: T
    window: int
    dim: Dim
    min_periods: int | None
    center: bool
    skipna: bool


@with_methods("expanding")
@immutable
class Expanding(_Moving, UnweightedStatistics[T, None]):
    """The growing windows that `expanding` gives. `Rolling` describes the methods' results.

    >>> isinstance(dw.expanding(torch.ones(3)), dw.Expanding)
    True
    """

    input: T
    dim: Dim
    min_periods: int
    skipna: bool


@with_methods("ewm")
@immutable
class Ewm(_Moving, WeightedStatistics[T, None]):
    """The decaying windows that `ewm` gives. `Rolling` describes the methods' results.

    >>> isinstance(dw.ewm(torch.ones(3), alpha=0.5), dw.Ewm)
    True
    """

    input: T
    dim: Dim
    alpha: float
    adjust: bool
    ignore_na: bool
    min_periods: int
    skipna: bool


@takes_numpy_spellings
def rolling(
    input: T,
    window: int,
    dim: Dim | None = None,
    min_periods: int | None = None,
    center: bool = False,
    *,
    skipna: bool = True,
) -> Rolling[T]:
    """The windows along `dim`, whose methods give a statistic of each.

    Args:
        input: Any real dtype. NaN is missing, and infinity is a value.
        window: How many steps a result covers. It may exceed the length, and costs no time.
        dim: Required, unless `input` has one dim.
        min_periods: A result is NaN if fewer values count. By default, the window.
        center: Whether a result is in the middle of its window, and not at the end. An even
            window then has one more step before it than after.
        skipna: If false, a NaN makes NaN of every result that covers it.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.rolling(x, 2).mean()
    tensor([   nan, 2.0000, 2.5000, 4.0000])
    """
    if type(window) is not int or window < 1:
        check("rolling", "window", window, "at least 1", lambda n: n > 0)
    if min_periods is not None:
        check("rolling", "min_periods", min_periods, "from 0 to window", lambda n: 0 <= n <= window)
    return Rolling(input, window, dim_of("rolling", input, dim), min_periods, center, skipna)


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
        if "axis" in windows and "axis" not in self._names:
            given["axis"] = windows.pop("axis")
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
    return Expanding(input, dim_of("expanding", input, dim), min_periods, skipna)


def _alpha_from(name: str, value: float) -> float:
    if name == "alpha":
        check("ewm", name, value, "above 0 and at most 1", lambda n: 0 < n <= 1)
        return value
    if name == "halflife":
        check("ewm", name, value, "finite and above 0", lambda n: 0 < n < math.inf)
        return -math.expm1(-math.log(2) / float(value))
    if name == "span":
        check("ewm", name, value, "finite and at least 1", lambda n: 1 <= n < math.inf)
        return 2 / (1 + float(value))
    check("ewm", name, value, "finite and at least 0", lambda n: 0 <= n < math.inf)
    return 1 / (1 + float(value))


@method
@takes_numpy_spellings
def ewm(
    input: T,
    dim: Dim | None = None,
    *,
    alpha: float | None = None,
    span: float | None = None,
    com: float | None = None,
    halflife: float | None = None,
    adjust: bool = True,
    ignore_na: bool = False,
    min_periods: int = 0,
    skipna: bool = True,
) -> Ewm[T]:
    """Like `expanding`, but each step multiplies the weights so far by 1 - alpha, as in pandas.

    Args:
        input: Any real dtype.
        dim: Required, unless `input` has one dim.
        alpha: Above 0 and at most 1. Give exactly one of it and the next three.
        span: For an alpha of 2 / (span + 1).
        com: For an alpha of 1 / (com + 1).
        halflife: The steps in which a weight halves.
        adjust: Whether a new value weighs 1. If not it weighs alpha, and all before it 1.
        ignore_na: Whether the weights stand still at a NaN.
        min_periods: A result is NaN if fewer values have counted.
        skipna: If false, all results from the first NaN on are NaN.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.ewm(x, alpha=0.5, adjust=False).mean()
    tensor([1., 2., 2., 4.])
    """
    name, value = (
        ("alpha", alpha) if alpha is not None
        else ("span", span) if span is not None
        else ("com", com) if com is not None
        else ("halflife", halflife)
    )  # fmt: skip
    if value is None or (alpha is None) + (span is None) + (com is None) + (halflife is None) < 3:
        offered = {"alpha": alpha, "span": span, "com": com, "halflife": halflife}
        names = " and ".join([key for key, each in offered.items() if each is not None]) or "none"
        raise ValueError(
            f"ewm(): takes one of alpha, span, com and halflife by keyword, as in "
            f"ewm(x, dim, alpha=0.5), but got {names}. The first positional one in pandas is com"
        )
    if type(min_periods) is not int or min_periods < 0:
        check("ewm", "min_periods", min_periods, "at least 0", lambda n: n >= 0)
    dim = dim_of("ewm", input, dim)
    return Ewm(input, dim, _alpha_from(name, value), adjust, ignore_na, min_periods, skipna)
