"""Rolling, expanding and exponentially weighted statistics: one result for each step of a dim."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dimwise._calls.public import takes_numpy_spellings
from dimwise._core.dispatch import Dim
from dimwise._extents.ops import FUNCTIONS, check, dim_beside_other, dim_of
from dimwise._functions.quantiles import Interpolation, narrow_dtype_of
from dimwise._named import Named, method, position_of


class _Weighted:
    """The methods that all three have.

    Each gives a tensor of the input's shape, or a Named for one. `dtype` is that of the result,
    which is otherwise the input's. For integers it is float64 in `sum`, `prod`, `min`, `max` and
    the quantiles, and otherwise the default. `out` is where to write it.
    """

    input: Tensor | Named
    dim: Dim

    def _compute(self, statistic: str, dim: Dim | None = None, **arguments: Any) -> Any:
        """`dim` takes the place of the object's own, if it is given."""
        raise NotImplementedError

    def _of_pairs(self, statistic: str, **arguments: Any) -> Any:
        dim = dim_beside_other(statistic, self.input, self.dim)
        return self._compute(statistic, dim, **arguments)

    def sum(self, *, dtype: torch.dtype | None = None, out: Tensor | None = None) -> Any:
        """The sum.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 2).sum()
        tensor([nan, 4., 5., 8.])
        """
        return self._compute("sum", dtype=dtype, out=out)

    def mean(self, *, dtype: torch.dtype | None = None, out: Tensor | None = None) -> Any:
        """The mean.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.expanding(x).mean()
        tensor([1., 2., 2., 3.])
        """
        return self._compute("mean", dtype=dtype, out=out)

    @takes_numpy_spellings
    def var(
        self, correction: float = 1, *, dtype: torch.dtype | None = None, out: Tensor | None = None
    ) -> Any:
        """The variance. It is NaN unless more than `correction` values count.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 2).var()
        tensor([   nan, 2.0000, 0.5000, 8.0000])
        """
        return self._compute("var", correction=correction, dtype=dtype, out=out)

    @takes_numpy_spellings
    def std(
        self, correction: float = 1, *, dtype: torch.dtype | None = None, out: Tensor | None = None
    ) -> Any:
        """The square root of `var`.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 2).std(correction=0)
        tensor([   nan, 1.0000, 0.5000, 2.0000])
        """
        return self._compute("std", correction=correction, dtype=dtype, out=out)

    @takes_numpy_spellings
    def cov(
        self,
        other: Tensor | Named,
        correction: float = 1,
        *,
        dtype: torch.dtype | None = None,
        out: Tensor | None = None,
    ) -> Any:
        """The covariance with `other`, after broadcasting. A pair is missing if either is NaN.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 2).cov(2 * x)
        tensor([nan,  4.,  1., 16.])
        """
        return self._of_pairs("cov", other=other, correction=correction, dtype=dtype, out=out)

    def corr(
        self, other: Tensor | Named, *, dtype: torch.dtype | None = None, out: Tensor | None = None
    ) -> Any:
        """Pearson's correlation with `other`: within [-1, 1], or NaN beside a constant.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 2).corr(-x)
        tensor([nan, -1., -1., -1.])
        """
        return self._of_pairs("corr", other=other, dtype=dtype, out=out)


class _Unweighted(_Weighted):
    def count(self, *, out: Tensor | None = None) -> Any:
        """How many values are not NaN, in int64, whatever `min_periods` and `skipna` are.

        >>> x = torch.tensor([1.0, torch.nan, 2, 6])
        >>> dw.rolling(x, 2).count()
        tensor([1, 1, 1, 2])
        """
        return self._compute("count", out=out)

    def min(self, *, dtype: torch.dtype | None = None, out: Tensor | None = None) -> Any:
        """The least value. Its derivative goes to the element that `argmin` gives.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 2).min()
        tensor([nan, 1., 2., 2.])
        """
        return self._compute("min", dtype=dtype, out=out)

    def max(self, *, dtype: torch.dtype | None = None, out: Tensor | None = None) -> Any:
        """The greatest value. Its derivative goes to the element that `argmax` gives.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 2).max()
        tensor([nan, 3., 3., 6.])
        """
        return self._compute("max", dtype=dtype, out=out)

    def argmin(self, *, out: Tensor | None = None) -> Any:
        """The first index of `min`, from the start of the dim, or -1 where that is NaN.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 2).argmin()
        tensor([-1,  0,  2,  2])
        """
        return self._compute("argmin", out=out)

    def argmax(self, *, out: Tensor | None = None) -> Any:
        """The first index of `max`, from the start of the dim, or -1 where that is NaN.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 2).argmax()
        tensor([-1,  1,  1,  3])
        """
        return self._compute("argmax", out=out)

    def prod(self, *, dtype: torch.dtype | None = None, out: Tensor | None = None) -> Any:
        """The product.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 2).prod()
        tensor([nan,  3.,  6., 12.])
        """
        return self._compute("prod", dtype=dtype, out=out)

    def logsumexp(self, *, dtype: torch.dtype | None = None, out: Tensor | None = None) -> Any:
        """The log of the sum of the exponentials.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 2).logsumexp()
        tensor([   nan, 3.1269, 3.3133, 6.0181])
        """
        return self._compute("logsumexp", dtype=dtype, out=out)

    def skew(
        self, bias: bool = False, *, dtype: torch.dtype | None = None, out: Tensor | None = None
    ) -> Any:
        """The skewness, as `dimwise.skew` has it. NaN for a constant.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 3).skew()
        tensor([   nan,    nan, 0.0000, 1.2933])
        """
        return self._compute("skew", bias=bias, dtype=dtype, out=out)

    def kurtosis(
        self, bias: bool = False, *, dtype: torch.dtype | None = None, out: Tensor | None = None
    ) -> Any:
        """The excess kurtosis, as `dimwise.kurtosis` has it. NaN for a constant.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.expanding(x).kurtosis()
        tensor([   nan,    nan,    nan, 1.5000])
        """
        return self._compute("kurtosis", bias=bias, dtype=dtype, out=out)


@dataclass(frozen=True, eq=False)
class Rolling(_Unweighted):
    """What `rolling` gives."""

    input: Tensor | Named
    window: int
    dim: Dim
    min_periods: int | None
    center: bool
    skipna: bool

    def median(self, *, dtype: torch.dtype | None = None, out: Tensor | None = None) -> Any:
        """The middle value, or the mean of the two.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 3).median()
        tensor([nan, nan, 2., 3.])
        """
        return self._compute("median", dtype=dtype, out=out)

    def quantile(
        self,
        q: float,
        interpolation: Interpolation = "linear",
        *,
        dtype: torch.dtype | None = None,
        out: Tensor | None = None,
    ) -> Any:
        """As `dimwise.quantile` has it, for one `q`.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 3).quantile(0.25)
        tensor([   nan,    nan, 1.5000, 2.5000])
        """
        way: dict[str, Any] = {
            "q": q,
            "q_dtype": narrow_dtype_of(q),
            "interpolation": interpolation,
        }
        return self._compute("quantile", **way, dtype=dtype, out=out)

    def _compute(self, statistic: str, dim: Dim | None = None, **arguments: Any) -> Any:
        return FUNCTIONS["rolling_" + statistic](
            input=self.input,
            window=self.window,
            dim=self.dim if dim is None else dim,
            min_periods=self.min_periods,
            center=self.center,
            skipna=self.skipna,
            **arguments,
        )


@dataclass(frozen=True, eq=False)
class Expanding(_Unweighted):
    """What `expanding` gives."""

    input: Tensor | Named
    dim: Dim
    min_periods: int
    skipna: bool

    def _compute(self, statistic: str, dim: Dim | None = None, **arguments: Any) -> Any:
        return FUNCTIONS["expanding_" + statistic](
            input=self.input,
            dim=self.dim if dim is None else dim,
            min_periods=self.min_periods,
            skipna=self.skipna,
            **arguments,
        )


@dataclass(frozen=True, eq=False)
class Ewm(_Weighted):
    """What `ewm` gives."""

    input: Tensor | Named
    dim: Dim
    alpha: float
    adjust: bool
    ignore_na: bool
    min_periods: int
    skipna: bool

    def _compute(self, statistic: str, dim: Dim | None = None, **arguments: Any) -> Any:
        return FUNCTIONS["ewm_" + statistic](
            input=self.input,
            dim=self.dim if dim is None else dim,
            alpha=self.alpha,
            adjust=self.adjust,
            ignore_na=self.ignore_na,
            min_periods=self.min_periods,
            skipna=self.skipna,
            **arguments,
        )


@takes_numpy_spellings
def rolling(
    input: Tensor | Named,
    window: int,
    dim: Dim | None = None,
    min_periods: int | None = None,
    center: bool = False,
    *,
    skipna: bool = True,
) -> Rolling:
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
    check("rolling", "window", window, "at least 1", lambda n: n > 0)
    if min_periods is not None:
        check("rolling", "min_periods", min_periods, "from 0 to window", lambda n: 0 <= n <= window)
    return Rolling(input, window, dim_of("rolling", input, dim), min_periods, center, skipna)


def _rolling_of(self: Named, /, *args: Any, **given: Any) -> Rolling:
    """`dimwise.rolling`, which also takes its dim and window as `time=20` or `{"time": 20}`.

    >>> x = dw.Named(torch.tensor([1.0, 3, 2]), ["time"])
    >>> x.rolling(time=2, min_periods=1).sum().tolist()
    [1.0, 4.0, 5.0]
    """
    if args and isinstance(args[0], dict):
        windows, args = args[0], args[1:]
    else:
        windows, given = given, {}
        for name in _OF_ROLLING:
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


_OF_ROLLING = ("window", "dim", "min_periods", "center", "skipna")
method(_rolling_of, "rolling")


@method
@takes_numpy_spellings
def expanding(
    input: Tensor | Named, dim: Dim | None = None, min_periods: int = 1, *, skipna: bool = True
) -> Expanding:
    """The steps of `dim` up to each one, whose methods give a statistic of them.

    See `rolling` for the arguments.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.expanding(x).max()
    tensor([1., 3., 3., 6.])
    """
    check("expanding", "min_periods", min_periods, "at least 0", lambda n: n >= 0)
    return Expanding(input, dim_of("expanding", input, dim), min_periods, skipna)


def _alpha_from(name: str, value: float) -> float:
    if name == "alpha":
        check("ewm", name, value, "above 0 and at most 1", lambda n: 0 < n <= 1)
        return value
    if name == "halflife":
        check("ewm", name, value, "finite and above 0", lambda n: 0 < n < math.inf)
        return -math.expm1(-math.log(2) / float(value))
    least = 1 if name == "span" else 0
    check("ewm", name, value, f"finite and at least {least}", lambda n: least <= n < math.inf)
    return (1 + least) / (1 + float(value))


@method
@takes_numpy_spellings
def ewm(
    input: Tensor | Named,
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
) -> Ewm:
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
    offered = (("alpha", alpha), ("span", span), ("com", com), ("halflife", halflife))
    given = [(name, value) for name, value in offered if value is not None]
    if len(given) != 1:
        names = " and ".join([name for name, _ in given]) or "none"
        raise ValueError(
            f"ewm(): takes one of alpha, span, com and halflife by keyword, as in "
            f"ewm(x, dim, alpha=0.5), but got {names}. The first positional one in pandas is com"
        )
    check("ewm", "min_periods", min_periods, "at least 0", lambda n: n >= 0)
    dim = dim_of("ewm", input, dim)
    return Ewm(input, dim, _alpha_from(*given[0]), adjust, ignore_na, min_periods, skipna)
