"""The methods of the extents: one declaration for each statistic, whichever extents have it.

A declaration is a signature and a docstring, in the class of the extents that have the statistic.
`methods.py` writes its body for each extent. It turns `**options` into real parameters, and leaves
out those that the extent's op does not take.
"""

# mypy: disable-error-code="empty-body"

from collections.abc import Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from dimwise._calls.types import Indexed, T
from dimwise._core.registry import STATISTICS
from dimwise._functions.quantiles import Interpolation
from dimwise._functions.scores import RankMethod
from dimwise._named import Named

# The type of `state`: State, or None for an extent that does not take one.
S = TypeVar("S")
_NEED_MORE = ("cov", "corr", "quantile", "cummin", "cummax")  # They take or give a second tensor.


class CommonOptions(TypedDict, Generic[T, S], total=False):
    """The keyword arguments of every method. Each is None by default."""

    fill_value: float | None
    state: S | None
    out: T | None


class Options(CommonOptions[T, S], total=False):
    """Adds `dtype`, for the methods whose result is not a count or an index."""

    dtype: torch.dtype | None


class WeightedStatistics(Generic[T, S]):
    """The statistics that allow a weight for each value. Every extent has them."""

    def agg(self, *statistics: str, fill_value: float | None = None) -> tuple[T, ...]:
        """The results of the methods with these names, each with its default arguments.

        Groups find any of `mean`, `var`, `std`, `min` and `max` in one pass.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).agg("mean", "max")
        (tensor([1.5000, 4.5000]), tensor([2., 6.]))
        """
        offered = [
            name
            for name in (*STATISTICS, "ffill", "bfill")
            if hasattr(self, name) and name not in _NEED_MORE
        ]
        for name in statistics:
            if name not in offered:
                raise ValueError(
                    f"agg(): takes some of {offered}, each as an argument, not {name!r}"
                )
        found = self._together(statistics, fill_value)
        return tuple(
            found.pop(name) if name in found else getattr(self, name)(fill_value=fill_value)
            for name in statistics
        )

    def _together(self, statistics: tuple[str, ...], fill_value: float | None) -> dict[str, T]:
        """The results of those among the statistics that can share a pass."""
        return {}

    def sum(self, *, weights: Tensor | Named | None = None, **options: Unpack[Options[T, S]]) -> T:
        """The sum. That of an empty group is 0. Every extent but `ewm` takes `weights`.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 2).sum()
        tensor([nan, 4., 5., 8.])
        >>> dw.groupby(x, labels).sum()
        tensor([3., 9.])
        """

    def mean(self, *, weights: Tensor | Named | None = None, **options: Unpack[Options[T, S]]) -> T:
        """The mean. That of an empty group is NaN. Every extent but `ewm` takes `weights`.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.expanding(x).mean()
        tensor([1., 2., 2., 3.])
        >>> dw.groupby(x, labels, num_groups=3).mean(fill_value=0)
        tensor([1.5000, 4.5000, 0.0000])
        """

    def var(
        self,
        correction: float = 1,
        *,
        weights: Tensor | Named | None = None,
        aweights: Tensor | Named | None = None,
        **options: Unpack[Options[T, S]],
    ) -> T:
        """The variance. It is NaN unless more than `correction` values count.

        Only groups take `weights` and `aweights`, which mean what they do in `dimwise.var`.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 2).var()
        tensor([   nan, 2.0000, 0.5000, 8.0000])
        >>> dw.groupby(x, labels).var()
        tensor([0.5000, 4.5000])
        """

    def std(
        self,
        correction: float = 1,
        *,
        weights: Tensor | Named | None = None,
        aweights: Tensor | Named | None = None,
        **options: Unpack[Options[T, S]],
    ) -> T:
        """The square root of `var`.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 2).std(correction=0)
        tensor([   nan, 1.0000, 0.5000, 2.0000])
        >>> dw.groupby(x, labels).std(correction=0)
        tensor([0.5000, 1.5000])
        """

    def zscore(self, correction: float = 1, eps: float = 0, **options: Unpack[Options[T, S]]) -> T:
        """Each element's `(x - mean) / sqrt(var + eps)`, in the input's shape.

        It is NaN for a constant at an `eps` of 0. A result that is NaN passes no gradient back.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 2).zscore(correction=0)
        tensor([nan,  1., -1.,  1.])
        >>> dw.groupby(x, labels).zscore(correction=0)
        tensor([-1., -1.,  1.,  1.])
        """

    def cov(
        self, other: Tensor | Named, correction: float = 1, **options: Unpack[Options[T, S]]
    ) -> T:
        """The covariance with `other`, after broadcasting. A pair is missing if either is NaN.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 2).cov(2 * x)
        tensor([nan,  4.,  1., 16.])
        >>> dw.groupby(x, labels).cov(2 * x)
        tensor([1., 9.])
        """

    def corr(self, other: Tensor | Named, **options: Unpack[Options[T, S]]) -> T:
        """Pearson's correlation with `other`: within [-1, 1], or NaN beside a constant.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 2).corr(-x)
        tensor([nan, -1., -1., -1.])
        >>> dw.groupby(x, labels).corr(-x)
        tensor([-1., -1.])
        """

    def slope(self, other: Tensor | Named | None = None, **options: Unpack[Options[T, S]]) -> T:
        """The least-squares slope on `other`, or on the step's position. NaN if that is constant.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 3).slope()
        tensor([   nan,    nan, 0.5000, 1.5000])
        >>> dw.groupby(x, labels).slope(2 * x)
        tensor([0.5000, 0.5000])
        """


class UnweightedStatistics(WeightedStatistics[T, S]):
    """Adds the statistics of `rolling`, `expanding` and `groupby`."""

    def count(self, **options: Unpack[CommonOptions[T, S]]) -> T:
        """How many values are not NaN, in int64, whatever `min_periods` and `skipna` are.

        >>> x = torch.tensor([1.0, torch.nan, 2, 6])
        >>> dw.rolling(x, 2).count()
        tensor([1, 1, 1, 2])
        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).count()
        tensor([2, 2])
        """

    def first(self, **options: Unpack[Options[T, S]]) -> T:
        """The first value that is not NaN. An empty group gives NaN, or 0 for integers.

        >>> x, labels = torch.tensor([torch.nan, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 2, min_periods=1).first()
        tensor([nan, 3., 3., 2.])
        >>> dw.groupby(x, labels).first()
        tensor([2., 3.])
        """

    def last(self, **options: Unpack[Options[T, S]]) -> T:
        """The last value that is not NaN. An empty group gives NaN, or 0 for integers.

        >>> x, labels = torch.tensor([1.0, 3, torch.nan, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.expanding(x).last()
        tensor([1., 3., 3., 6.])
        >>> dw.groupby(x, labels).last()
        tensor([1., 6.])
        """

    def min(self, **options: Unpack[Options[T, S]]) -> T:
        """The least value. Its derivative goes to the element that `argmin` gives.

        An empty group gives NaN, or the highest integer.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 2).min()
        tensor([nan, 1., 2., 2.])
        >>> dw.groupby(x, labels).min()
        tensor([1., 3.])
        """

    def max(self, **options: Unpack[Options[T, S]]) -> T:
        """The greatest value. Its derivative goes to the element that `argmax` gives.

        An empty group gives NaN, or the lowest integer.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 2).max()
        tensor([nan, 3., 3., 6.])
        >>> dw.groupby(x, labels).max()
        tensor([2., 6.])
        """

    def argmin(self, **options: Unpack[CommonOptions[T, S]]) -> T:
        """The first index of `min`, counted from the start of the dim, or -1 where there is none.

        Several grouped dims count as one flat dim.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 2).argmin()
        tensor([-1,  0,  2,  2])
        >>> dw.groupby(x, labels).argmin()
        tensor([0, 1])
        """

    def argmax(self, **options: Unpack[CommonOptions[T, S]]) -> T:
        """The first index of `max`, counted from the start of the dim, or -1 where there is none.

        Several grouped dims count as one flat dim.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 2).argmax()
        tensor([-1,  1,  1,  3])
        >>> dw.groupby(x, labels).argmax()
        tensor([2, 3])
        """

    def prod(self, **options: Unpack[Options[T, S]]) -> T:
        """The product. That of an empty group is 1.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 2).prod()
        tensor([nan,  3.,  6., 12.])
        >>> dw.groupby(x, labels).prod()
        tensor([ 2., 18.])
        """

    def logsumexp(self, **options: Unpack[Options[T, S]]) -> T:
        """The log of the sum of the exponentials. That of an empty group is -inf.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 2).logsumexp()
        tensor([   nan, 3.1269, 3.3133, 6.0181])
        >>> dw.groupby(x, labels).logsumexp()
        tensor([2.3133, 6.0486])
        """

    def skew(self, bias: bool = False, **options: Unpack[Options[T, S]]) -> T:
        """The skewness, as `dimwise.skew` defines it. NaN for a constant.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.rolling(x, 3).skew()
        tensor([   nan,    nan, 0.0000, 1.2933])
        >>> x = torch.tensor([0.0, 0, 0, 1, 1, 2, 3, 4])
        >>> dw.groupby(x, offsets=torch.tensor([0, 4, 8])).skew()
        tensor([2., 0.])
        """

    def kurtosis(self, bias: bool = False, **options: Unpack[Options[T, S]]) -> T:
        """The excess kurtosis, as `dimwise.kurtosis` defines it. NaN for a constant.

        >>> x = torch.tensor([1.0, 3, 2, 6])
        >>> dw.expanding(x).kurtosis()
        tensor([   nan,    nan,    nan, 1.5000])
        >>> x = torch.tensor([0.0, 0, 0, 1, 1, 2, 3, 4])
        >>> dw.groupby(x, offsets=torch.tensor([0, 4, 8])).kurtosis()
        tensor([ 4.0000, -1.2000])
        """


class OrderStatistics(UnweightedStatistics[T, S]):
    """Adds the statistics of `rolling` and `groupby`, which select among all the values."""

    def rank(
        self,
        method: RankMethod = "average",
        pct: bool = False,
        descending: bool = False,
        **options: Unpack[Options[T, S]],
    ) -> T:
        """Each element's rank in its own window or group, as `dimwise.rank` defines it.

        `rolling` has the methods "average", "min" and "max".

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 3).rank()
        tensor([nan, nan, 2., 3.])
        >>> dw.groupby(x, labels).rank(pct=True)
        tensor([0.5000, 0.5000, 1.0000, 1.0000])
        """

    def median(
        self, *, weights: Tensor | Named | None = None, **options: Unpack[Options[T, S]]
    ) -> T:
        """The middle value, or the mean of the two middle ones. Integers give float64.

        `weights` is a bool mask of the elements that count.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 3).median()
        tensor([nan, nan, 2., 3.])
        >>> dw.groupby(x, labels).median()
        tensor([1.5000, 4.5000])
        """

    def quantile(
        self,
        q: float | Sequence[float] | Tensor | Named,
        interpolation: Interpolation = "linear",
        *,
        weights: Tensor | Named | None = None,
        **options: Unpack[Options[T, S]],
    ) -> T:
        """The quantile, as `dimwise.quantile` defines it.

        A list as `q` adds a first dim, and so does a 1-D tensor, which only `groupby` takes.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.rolling(x, 3).quantile(0.25)
        tensor([   nan,    nan, 1.5000, 2.5000])
        >>> dw.groupby(x, labels).quantile(0.25)
        tensor([1.2500, 3.7500])
        """


class GroupStatistics(OrderStatistics[T, S]):
    """Adds the methods that only `groupby` has. Their results have the shape of the input."""

    def softmax(self, **options: Unpack[Options[T, S]]) -> T:
        """Each element's share of its group's exponentials. A group that is all -inf gives 0.

        >>> x, labels = torch.tensor([-1e9, 3, -1e9, 4]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).softmax()
        tensor([0.5000, 0.2689, 0.5000, 0.7311])
        """

    def log_softmax(self, **options: Unpack[Options[T, S]]) -> T:
        """The logarithm of `softmax`, which keeps its digits where that underflows.

        >>> x, labels = torch.tensor([-1e9, 3, -1e9, 4]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).log_softmax()
        tensor([-0.6931, -1.3133, -0.6931, -0.3133])
        """

    def cumsum(
        self, *, reverse: bool = False, exclusive: bool = False, **options: Unpack[Options[T, S]]
    ) -> T:
        """`dimwise.cumsum` within each group. At a NaN that is skipped, it is the sum so far.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).cumsum()
        tensor([1., 3., 3., 9.])
        """

    def cumprod(
        self, *, reverse: bool = False, exclusive: bool = False, **options: Unpack[Options[T, S]]
    ) -> T:
        """`dimwise.cumprod` within each group.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).cumprod()
        tensor([ 1.,  3.,  2., 18.])
        """

    def logcumsumexp(
        self, *, reverse: bool = False, exclusive: bool = False, **options: Unpack[Options[T, S]]
    ) -> T:
        """`dimwise.logcumsumexp` within each group.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).logcumsumexp()
        tensor([1.0000, 3.0000, 2.3133, 6.0486])
        """

    def cummax(
        self,
        *,
        reverse: bool = False,
        fill_value: float | None = None,
        out: tuple[T, T] | None = None,
    ) -> Indexed[T]:
        """`dimwise.cummax` within each group, as `(values, indices)`. The latest tie wins.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> tuple(dw.groupby(x, labels).cummax(reverse=True))
        (tensor([2., 6., 2., 6.]), tensor([2, 3, 2, 3]))
        """

    def cummin(
        self,
        *,
        reverse: bool = False,
        fill_value: float | None = None,
        out: tuple[T, T] | None = None,
    ) -> Indexed[T]:
        """`dimwise.cummin` within each group, as `(values, indices)`. The latest tie wins.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> tuple(dw.groupby(x, labels).cummin())
        (tensor([1., 3., 1., 3.]), tensor([0, 1, 0, 1]))
        """

    def broadcast(self, result: T, **options: Unpack[CommonOptions[T, S]]) -> T:
        """Gives each element its group's value in `result`, which is shaped like a statistic.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> groups = dw.groupby(x, labels)
        >>> x - groups.broadcast(groups.mean())
        tensor([-0.5000, -1.5000,  0.5000,  1.5000])
        """
