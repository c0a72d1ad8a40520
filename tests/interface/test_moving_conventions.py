"""Rolling, expanding and ewm: pandas' conventions, names, and what is refused."""

import math

import pytest
import torch

import dimwise as dw
from extent_checks import each_moving_method, moving_function, operands
from tensors import assert_identical, random, tensor

pytest.importorskip("hypothesis")
pytest.importorskip("pandas")
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

# Small whole numbers, on which pandas' running totals are exact.
VALUES = st.one_of(st.just(math.nan), st.integers(-9, 9).map(float), st.integers(-9, 9).map(float))
PAIRS = st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=14)
examples = settings(deadline=None, derandomize=True, database=None, max_examples=150)


def assert_as_in_pandas(extent, pairs, statistics, *arguments, **options):
    x, y = (pd.Series(side) for side in zip(*pairs, strict=True))

    def ours(values):
        return getattr(dw, extent)(tensor(values.tolist(), torch.float64), *arguments, **options)

    for statistic in statistics:
        other = [y] if statistic in ("cov", "corr") else []
        method = getattr(getattr(x, extent)(*arguments, **options), statistic.replace("osis", ""))
        expected = tensor(method(*other).tolist(), torch.float64)
        actual = getattr(ours(x), statistic)(*(ours(each).input for each in other))
        if statistic in ("skew", "kurtosis", "corr"):  # pandas has numbers for a constant
            sides = [x + 0 * y, y + 0 * x] if other else [x]
            for side in sides:
                expected[ours(side).var(0) == 0] = math.nan
        torch.testing.assert_close(
            actual, expected, equal_nan=True, rtol=1e-6, atol=1e-6, msg=statistic
        )


UNWEIGHTED = ("sum", "mean", "var", "std", "min", "max", "skew", "kurtosis", "cov", "corr")
UNWEIGHTED += ("first", "last")


@examples
@given(PAIRS, st.integers(1, 16), st.booleans(), st.data())
def test_rolling_as_in_pandas(pairs, window, center, data):
    least = data.draw(st.none() | st.integers(0, window))
    assert_as_in_pandas("rolling", pairs, UNWEIGHTED, window, min_periods=least, center=center)
    x = [first for first, _ in pairs]
    counts = pd.Series(x).rolling(window, min_periods=0, center=center).count()
    assert dw.rolling(tensor(x), window, center=center).count().tolist() == counts.tolist()


@examples
@given(PAIRS, st.integers(0, 6))
def test_expanding_as_in_pandas(pairs, least):
    assert_as_in_pandas("expanding", pairs, UNWEIGHTED, min_periods=least)


# Not an alpha of 0.5, for which pandas weighs a gap differently without `adjust`.
RATES = [{"alpha": 0.3}, {"span": 4.5}, {"com": 2}, {"halflife": 1.5}]


@examples
@given(PAIRS, st.sampled_from(RATES), st.booleans(), st.booleans(), st.integers(0, 4))
def test_ewm_as_in_pandas(pairs, rate, adjust, ignore_na, least):
    statistics = ("mean", "var", "std", "cov", "corr", *["sum"] * adjust)
    options = {"adjust": adjust, "ignore_na": ignore_na, "min_periods": least}
    assert_as_in_pandas("ewm", pairs, statistics, **rate, **options)


@each_moving_method(("rolling", "expanding", "ewm"), ("mean", "argmax", "corr"))
def test_names(extent, statistic):
    x, *other = operands(statistic, (9, 4))
    named = dw.Named(x, ("time", "asset")), *(dw.Named(y.T, ("asset", "time")) for y in other)
    result = moving_function(extent, statistic, "time")(*named)
    assert result.names == ("time", "asset")
    torch.testing.assert_close(
        result.tensor, moving_function(extent, statistic, 0)(x, *other), equal_nan=True
    )


def test_numpy_s_spellings():
    x, labels = random((9, 4)), tensor([0, 1, 0] * 3)
    named = dw.Named(x, ("time", "asset"))
    for extent in (
        lambda **dim: dw.rolling(x, 3, **dim),
        lambda **dim: dw.expanding(x, **dim),
        lambda **dim: dw.ewm(x, span=3, **dim),
        lambda **dim: dw.groupby(x, labels, **dim),
    ):
        ours, theirs = extent(dim=0), extent(axis=0)
        assert_identical(theirs.std(ddof=0), ours.std(0))
        assert_identical(theirs.var(ddof=0), ours.var(0))
        assert_identical(theirs.cov(x, ddof=0), ours.cov(x, 0))
    assert_identical(named.std("time", ddof=0).tensor, dw.std(x, 0, correction=0))
    assert_identical(named.rolling(3, axis=0).sum().tensor, dw.rolling(x, 3, 0).sum())
    moments = dw.Moments().to(x.device).update(x)
    assert moments.var(ddof=0) == moments.var(0)
    assert named.rename(time="axis").rolling(axis=3).window == 3


def test_an_extent_is_immutable_and_its_methods_are_ops():
    x = random((9,))
    windows = dw.rolling(x, 3)
    with pytest.raises(AttributeError):
        windows.window = 4
    assert_identical(windows.var(0), torch.ops.dimwise.rolling_var(x, 3, 0, correction=0))


OPS = torch.ops.dimwise
REFUSED = [
    (ValueError, "window", lambda x, out: dw.rolling(x, 0, 0)),
    (ValueError, "window", lambda x, out: OPS.rolling_sum.out(x, 0, 0, out=out)),
    (TypeError, "window", lambda x, out: dw.rolling(x, "30D", 0)),
    (TypeError, "window", lambda x, out: dw.rolling(x, 2.5, 0).sum(out=out)),
    (ValueError, "min_periods", lambda x, out: dw.rolling(x, 2, 0, 3)),
    (ValueError, "min_periods", lambda x, out: OPS.rolling_sum.out(x, 2, 0, 3, out=out)),
    (ValueError, "min_periods", lambda x, out: dw.expanding(x, 0, -1)),
    (ValueError, "min_periods", lambda x, out: OPS.expanding_sum.out(x, 0, -1, out=out)),
    (TypeError, "dim is required", lambda x, out: dw.rolling(x, 2)),
    (IndexError, "[dD]im", lambda x, out: dw.rolling(x, 2, 2).sum(out=out)),
    (TypeError, "input", lambda x, out: dw.expanding([1.0, 2.0])),
    (ValueError, "got alpha and span", lambda x, out: dw.ewm(x, 0, alpha=0.5, span=3)),
    (ValueError, "got none", lambda x, out: dw.ewm(x, 0)),
    (ValueError, "by keyword, as in", lambda x, out: dw.ewm(x[0], 0.5)),
    (ValueError, "'window' must fit int64", lambda x, out: dw.rolling(x, 2**63, 0).sum(out=out)),
    (ValueError, "'min_periods' must fit", lambda x, out: dw.expanding(x, 0, 2**63).sum(out=out)),
    (ValueError, "'limit' must fit int64", lambda x, out: dw.ffill(x, 0, limit=2**63, out=out)),
    (TypeError, "multiple values .* 'dim'", lambda x, out: dw.rolling(x, 2, 0, axis=0)),
    (IndexError, "one of the input's", lambda x, out: dw.rolling(x[0], 2, -2).cov(x, out=out)),
    (ValueError, "alpha", lambda x, out: dw.ewm(x, 0, alpha=math.nan)),
    (ValueError, "alpha", lambda x, out: OPS.ewm_mean.out(x, 0, 1.5, out=out)),
    (ValueError, "span", lambda x, out: dw.ewm(x, 0, span=0.5)),
    (ValueError, "com", lambda x, out: dw.ewm(x, 0, com=-1)),
    (ValueError, "halflife", lambda x, out: dw.ewm(x, 0, halflife=0)),
    (ValueError, "adjust", lambda x, out: dw.ewm(x, 0, com=1, adjust=False).sum(out=out)),
    (RuntimeError, "other", lambda x, out: dw.rolling(x, 2, 0).cov(x[:2], out=out)),
    (RuntimeError, "complex", lambda x, out: dw.rolling(x * 1j, 2, 0).sum(out=out)),
    (RuntimeError, "complex", lambda x, out: dw.ewm(x, 0, com=1).corr(x * 1j, out=out)),
    (TypeError, "dtype", lambda x, out: dw.expanding(x, 0).sum(dtype=torch.int64, out=out)),
    (RuntimeError, "dtype", lambda x, out: dw.expanding(x, 0).argmax(out=out)),
]


@pytest.mark.parametrize(("error", "cause", "call"), REFUSED)
def test_refused_before_anything_is_written(error, cause, call):
    x, out = random((5, 3)), random((5, 3), seed=1)
    with pytest.raises(error, match=cause):
        call(x, out)
    assert_identical(out, random((5, 3), seed=1))
