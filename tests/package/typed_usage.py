"""A user's program that calls every public function and method.

`make lint` checks it with mypy, and the setting below makes any expression of type Any an error.
mypy checks a function of `T` twice, for a Tensor and for a Named. test_types.py runs the program,
to check that the types are true and that it leaves nothing out.
"""

# mypy: disallow-any-expr

from typing import TypeVar

import torch
from torch import Tensor
from typing_extensions import assert_type

import dimwise as dw
from dimwise import Named

T = TypeVar("T", Tensor, Named)


def functions(x: T) -> list[T]:
    found: list[T] = []
    found += [dw.all(x), dw.amax(x), dw.amin(x), dw.any(x), dw.argmax(x), dw.argmin(x)]
    found += [dw.count_nonzero(x), dw.kurtosis(x), dw.logsumexp(x), dw.max(x), dw.mean(x)]
    found += [dw.median(x), dw.min(x), dw.nanargmax(x), dw.nanargmin(x), dw.nankurtosis(x)]
    found += [dw.nanmax(x), dw.nanmean(x), dw.nanmedian(x), dw.nanmin(x), dw.nanprod(x)]
    found += [dw.nanskew(x), dw.nanstd(x), dw.nansum(x), dw.nanvar(x), dw.norm(x), dw.normalize(x)]
    found += [dw.prod(x), dw.skew(x), dw.sqrt(x), dw.std(x), dw.sum(x), dw.trace(x)]
    found += [dw.cumulative_trapezoid(x), dw.diff(x), dw.var(x), dw.vector_norm(x), dw.bfill(x, 0)]
    found += [dw.cumprod(x, 0), dw.cumprod_(x, 0), dw.cumsum(x, 0), dw.cumsum_(x, 0)]
    found += [dw.logcumsumexp(x, 0), dw.nancumprod(x, 0), dw.nancumsum(x, 0), dw.covariance(x, x)]
    found += [dw.correlation(x, x), dw.quantile(x, 0.5), dw.nanquantile(x, 0.5), dw.slope(x, x)]
    found += [dw.linear_recurrence(x, x, 0), dw.linear_recurrence(0.5, x, 0), dw.max(x, x)]
    found += [dw.min(x, other=x), dw.trapezoid(x), dw.ffill(x, 0)]
    found += [dw.aminmax(x).min, dw.max(x, 1).values, dw.max(x, 1).indices]
    found += [dw.min(x, 1).values, dw.min(x, 1).indices]
    found += [dw.median(x, 1).values, dw.median(x, 1).indices]
    found += [dw.nanmedian(x, 1).values, dw.nanmedian(x, 1).indices]
    found += [dw.kthvalue(x, 1).values, dw.kthvalue(x, 1).indices]
    found += [dw.cummax(x, 1).values, dw.cummax(x, 1).indices]
    found += [dw.cummin(x, 1).values, dw.cummin(x, 1).indices]
    # mypy misreads `*` on these results, so each is added by itself.
    found += dw.var_mean(x)
    found += dw.std_mean(x)
    found += dw.gradient(x)
    found += dw.aminmax(x)
    found += dw.max(x, 1)
    found += dw.min(x, 1)
    found += dw.median(x, 1)
    found += dw.nanmedian(x, 1)
    found += dw.kthvalue(x, 1)
    found += dw.cummax(x, 1)
    found += dw.cummin(x, 1)
    return found


def extents(x: T) -> list[T]:
    rolling: dw.Rolling[T] = dw.rolling(x, 2, 0)
    expanding: dw.Expanding[T] = dw.expanding(x, 0)
    ewm: dw.Ewm[T] = dw.ewm(x, 0, alpha=0.5)
    groupby: dw.GroupBy[T] = dw.groupby(x, torch.arange(2), 0)
    found: list[T] = [groupby.mean(dtype=torch.float64, fill_value=0, out=None)]
    found += [rolling.sum(), rolling.mean(), rolling.var(), rolling.std(), rolling.cov(x)]
    found += [rolling.corr(x), rolling.count(), rolling.min(), rolling.max(), rolling.argmin()]
    found += [rolling.argmax(), rolling.prod(), rolling.logsumexp(), rolling.skew()]
    found += [rolling.kurtosis(), rolling.median(), rolling.quantile(0.5)]
    found += [rolling.mean(fill_value=0, state=dw.State()), groupby.rolling(2, closed="left").sum()]
    found += [groupby.expanding().max(), groupby.ewm(alpha=torch.ones(())).mean()]
    found += [rolling.first(), rolling.last(), rolling.slope(), ewm.slope(x)]
    found += [expanding.sum(), expanding.mean(), expanding.var(), expanding.std(), expanding.cov(x)]
    found += [expanding.corr(x), expanding.count(), expanding.min(), expanding.max()]
    found += [expanding.argmin(), expanding.argmax(), expanding.prod(), expanding.logsumexp()]
    found += [expanding.skew(), expanding.kurtosis()]
    found += [expanding.first(), expanding.last(), expanding.slope()]
    found += [ewm.sum(), ewm.mean(), ewm.var(), ewm.std(), ewm.cov(x), ewm.corr(x)]
    found += [groupby.sum(), groupby.mean(), groupby.var(), groupby.std(), groupby.cov(x)]
    found += [groupby.corr(x), groupby.count(), groupby.min(), groupby.max(), groupby.argmin()]
    found += [groupby.argmax(), groupby.prod(), groupby.logsumexp(), groupby.skew()]
    found += [groupby.kurtosis(), groupby.median(), groupby.quantile(0.5), groupby.softmax()]
    found += [groupby.log_softmax(), groupby.cumsum(), groupby.cumprod(), groupby.logcumsumexp()]
    found += [groupby.first(), groupby.last(), groupby.slope()]
    found += [rolling.zscore(), expanding.zscore(), ewm.zscore(), groupby.zscore(), rolling.rank()]
    found += [groupby.rank(), groupby.shift(1), groupby.ffill(), groupby.bfill()]
    found += rolling.agg("sum") + expanding.agg("sum") + ewm.agg("sum") + groupby.agg("sum")
    found += [dw.zscore(x, 0), dw.rank(x, 0), dw.shift(x, 1, 0)]
    found += [dw.nancovariance(x, x), dw.nancorrelation(x, x)]
    found += [groupby.broadcast(x), groupby.cummax().values, groupby.cummin().indices]
    return found


def named_methods(x: Named) -> list[Named]:
    """Those of `Named` that give one `Named` all have their type from its `__getattr__`."""
    found: list[Named] = [dw.cat([x, x]), dw.stack([x, x], "run")]
    found += [x.sum("time"), x.exp(), x[0], -x, 2 * x, x - x, x @ x, x > 0, x == x, x.real]
    found += iter(x)
    found += [x.rolling(time=2).mean(), x.expanding("time").max(), x.ewm("time", alpha=0.5).var()]
    found += [x.groupby(torch.arange(2), "time").sum(), x.max(), x.min(x), x.max("time").values]
    found += [*x.min("time"), x.median("time").indices, *x.nanmedian("time"), *x.kthvalue(1)]
    found += [x.cummax("time").values, *x.cummin("time"), x.aminmax().max, *x.var_mean()]
    found += [*x.std_mean(), *x.gradient(), *x.unbind("time"), x.sort("time").values]
    return found


def moments(x: Tensor) -> list[Tensor]:
    moments = dw.Moments(order=4).reset().update(x).merge(dw.Moments(order=4))
    found = [moments.count(), moments.mean(), moments.var(), moments.std()]
    return [*found, moments.skew(), moments.kurtosis()]


def only_checked(x: Tensor, named: Named, moments: dw.Moments) -> None:
    """This is not run, since some of these calls change the process or need other ranks."""
    values, indices = dw.max(x, dim=0)
    assert_type((values, indices), tuple[Tensor, Tensor])
    assert_type(dw.median(named, dim="time").values, Named)
    assert_type(dw.rolling(torch.nn.Parameter(x), 2).mean(), Tensor)
    assert_type(dw.groupby(named, x).std(), Named)
    assert_type((named.size(), named.size("time")), tuple[torch.Size, int])
    assert_type(dw.named_attribute("weight", ["time"]), Named)
    assert_type(dw.reduced_shape((2, 3)), torch.Size)
    assert_type(moments.all_reduced(), dw.Moments)
    assert_type(moments.reset_parameters(), None)
    assert_type(dw.enable(), None)
    assert_type(dw.disable(), None)
    assert_type(dw.empty_cache(), None)
    with dw.enabled() as nothing:
        assert_type(nothing, None)
    # Strict mypy reports a `type: ignore` that is not needed, so these two must be errors.
    dw.ewm(x, alpha=0.5).median()  # type: ignore[attr-defined]
    dw.rolling(x, 2).count(dtype=torch.int32)  # type: ignore[call-arg]
