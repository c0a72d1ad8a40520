"""Times, `closed`, windows within groups, tensor decays and fill values, mostly against pandas."""

import itertools
import math
from datetime import timedelta

import numpy as np
import pytest
import torch

import dimwise as dw
from reference import assert_accurate, moving
from tensors import assert_identical

pytest.importorskip("hypothesis")
pytest.importorskip("pandas")
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.cpu_only("pandas has CPU data")

CLOSED = st.sampled_from(["right", "left", "both", "neither"])
METHODS = st.sampled_from(["sum", "mean", "var", "min", "max", "median", "first", "last"])
# Each row has a value, the seconds since the row before, and a label.
ROWS = st.lists(
    st.tuples(
        st.integers(-9, 9) | st.just(math.nan),
        st.sampled_from([0, 0, 1, 2, 20]),
        st.sampled_from([-1, 0, 1, 3]),
    ),
    min_size=1,
    max_size=30,
)
often = settings(max_examples=200, deadline=None, derandomize=True, database=None)
X = torch.tensor([1.0, 3, 2, 6])


def table_of(rows):
    values, intervals, labels = zip(*rows, strict=True)
    index = pd.to_datetime(np.cumsum(intervals), unit="s")
    series = pd.Series(values, index, dtype=float)
    return series, torch.tensor(values, dtype=torch.float64), torch.tensor(labels)


def assert_as_in_pandas(found, expected):
    np.testing.assert_allclose(found, np.asarray(expected), rtol=1e-9, atol=1e-9)


def in_each_group(series, labels, function):
    result = np.full(len(series), math.nan)
    for label in set(labels.tolist()) - {-1}:
        result[(labels == label).numpy()] = function(series[(labels == label).numpy()])
    return result


@often
@given(ROWS, st.integers(1, 30), CLOSED, st.booleans(), st.none() | st.integers(0, 3), METHODS)
def test_windows_by_time(rows, seconds, closed, center, min_periods, method):
    series, x, labels = table_of(rows)
    # In pandas an odd number of units closes both ends, which is right only if they are small.
    series.index = series.index.as_unit("ns")
    options = {
        "window": timedelta(seconds=seconds),
        "closed": closed,
        "center": center,
        "min_periods": min_periods,
    }

    def in_pandas(own):
        return getattr(own.rolling(**options), method)()

    assert_as_in_pandas(
        getattr(dw.rolling(x, times=series.index, **options), method)(), in_pandas(series)
    )
    found = getattr(dw.groupby(x, labels).rolling(times=series.index, **options), method)()
    expected = in_each_group(series, labels, in_pandas)
    assert_as_in_pandas(found[labels >= 0], expected[labels.numpy() >= 0])


@often
@given(ROWS, st.integers(1, 6), CLOSED, st.booleans(), st.none() | st.just(1), METHODS)
def test_windows_of_steps(rows, window, closed, center, min_periods, method):
    series, x, labels = table_of(rows)
    options = {"window": window, "closed": closed, "center": center, "min_periods": min_periods}

    def in_pandas(own):
        return getattr(own.rolling(**options), method)()

    assert_as_in_pandas(getattr(dw.rolling(x, **options), method)(), in_pandas(series))
    found = getattr(dw.groupby(x, labels).rolling(**options), method)()
    assert_as_in_pandas(found, in_each_group(series, labels, in_pandas))
    if method != "median":
        found = getattr(dw.groupby(x, labels).expanding(), method)()
        expected = in_each_group(series, labels, lambda own: getattr(own.expanding(), method)())
        assert_as_in_pandas(found, expected)


@often
@given(ROWS, st.booleans(), st.booleans(), st.integers(0, 3), st.sampled_from(["mean", "var"]))
def test_ewm_within_groups(rows, adjust, ignore_na, min_periods, method):
    series, x, labels = table_of(rows)
    options = {"alpha": 0.3, "adjust": adjust, "ignore_na": ignore_na, "min_periods": min_periods}
    expected = in_each_group(series, labels, lambda own: getattr(own.ewm(**options), method)())
    assert_as_in_pandas(getattr(dw.groupby(x, labels).ewm(**options), method)(), expected)


@often
@given(ROWS, st.booleans(), st.booleans())
def test_ewm_by_time(rows, adjust, ignore_na):
    series, x, labels = table_of(rows)
    options = {"halflife": timedelta(seconds=7), "adjust": adjust, "ignore_na": ignore_na}

    def in_pandas(own):
        return own.ewm(times=own.index, **options).mean()

    assert_as_in_pandas(dw.ewm(x, times=series.index, **options).mean(), in_pandas(series))
    found = dw.groupby(x, labels).ewm(times=series.index, **options).mean()
    assert_as_in_pandas(found, in_each_group(series, labels, in_pandas))


@pytest.mark.parametrize("method", ["mean", "std", "argmax", "median", "count"])
@pytest.mark.parametrize("offsets", [[0, 3, 3, 40, 99, 100, 100], [2, 50, 90]], ids=str)
def test_windows_between_offsets_are_those_of_each_group(method, offsets):
    x = torch.randn(100, 3).requires_grad_(method in ("mean", "std", "median"))
    found = getattr(dw.groupby(x, dim=0, offsets=torch.tensor(offsets)).rolling(5), method)()
    expected = torch.full_like(found, {"argmax": -1, "count": 0}.get(method, math.nan))
    for begin, end in itertools.pairwise(offsets):
        own = getattr(dw.rolling(x[begin:end], 5, 0), method)()
        expected[begin:end] = own + begin * (own >= 0) if method == "argmax" else own
    torch.testing.assert_close(found, expected, equal_nan=True)
    if x.requires_grad:
        torch.testing.assert_close(
            *(torch.autograd.grad(y, x, x.detach()) for y in (found, expected))
        )


def test_indices_within_groups_are_those_of_the_input():
    windows = dw.groupby(X, torch.tensor([10**12, 0, 10**12, 0])).rolling(2)
    assert windows.argmax().tolist() == [-1, -1, 2, 3]
    assert windows.argmin(fill_value=0).tolist() == [0, 0, 0, 1]


def test_a_slope_is_on_the_times_or_the_steps_of_a_group():
    dates = np.datetime64("2024-01-01", "ns") + np.array([0, 2, 3, 5], "timedelta64[s]")
    assert dw.rolling(X, np.timedelta64(3, "s"), times=dates).slope()[[1, 3]].tolist() == [1, 2]
    assert dw.groupby(X, torch.tensor([0, 1, 0, 1])).rolling(2).slope()[2:].tolist() == [1, 3]


def test_integer_times_are_compared_exactly():
    times = torch.tensor([-(2**63), 2**62, 2**62 + 1, 2**62 + 3])
    assert dw.rolling(X, 2, times=times).count().tolist() == [1, 1, 2, 1]
    assert dw.rolling(X, 2.5, times=times).count().tolist() == [1, 1, 2, 2]
    unsigned = torch.tensor([0, 2**63 - 1, 2**63, 2**64 - 1], dtype=torch.uint64)
    assert dw.rolling(X, 2, times=unsigned).count().tolist() == [1, 1, 2, 1]
    halves = torch.arange(4) / 2
    assert dw.rolling(X, 1, times=halves).count().tolist() == [1, 2, 2, 2]
    assert dw.rolling(X, 1, times=halves, closed="both").count().tolist() == [1, 2, 3, 3]


def test_datetimes_of_any_unit_or_zone():
    local = pd.date_range("2024-03-31", periods=4, freq="h", tz="UTC").tz_convert("Europe/Paris")
    for times in (local, local.as_unit("s"), pd.Series(local), local - local[0]):
        found = dw.rolling(X, pd.Timedelta(hours=1, nanoseconds=1), times=times).count()
        assert found.tolist() == [1, 2, 2, 2]
    months = np.arange("2023-01", "2023-05", dtype="datetime64[M]")
    assert dw.rolling(X, timedelta(days=30), times=months).count().tolist() == [1, 1, 2, 1]


DATES = pd.date_range("2024", periods=4)


@pytest.mark.parametrize(
    ("span", "times", "error", "message"),
    [
        (2, torch.tensor([0, 2, 1, 3]), ValueError, "never decrease, but 1 follows 2"),
        (2, torch.tensor([0, math.nan, 1, 3]), ValueError, "finite, and not NaN"),
        (2, torch.tensor([0, 1, 2, math.inf]), ValueError, "finite, and not NaN"),
        (2, torch.arange(3), ValueError, "a time for each of the 4 steps"),
        (2, torch.zeros(4, 1), ValueError, "must have one dim"),
        (2, X > 2, TypeError, "integers or floats"),
        (2, [0, 1, 2, 3], TypeError, "must be a tensor"),
        (0, torch.arange(4), ValueError, "above 0"),
        (2, DATES, TypeError, "must be a timedelta"),
        ("2D", DATES, TypeError, "must be a timedelta"),
        (timedelta(1), torch.arange(4), TypeError, "needs datetimes"),
        (timedelta(1), None, TypeError, "needs datetimes"),
        (timedelta(1), DATES.insert(1, pd.NaT)[:4], ValueError, "NaT"),
    ],
)
def test_bad_times(span, times, error, message):
    with pytest.raises(error, match=message):
        dw.rolling(X, span, times=times)
    with pytest.raises(error, match=message):
        dw.ewm(X, halflife=span, times=times)


def test_other_bad_arguments():
    with pytest.raises(ValueError, match="closed must be"):
        dw.rolling(X, 2, closed="open")
    with pytest.raises(ValueError, match="give halflife"):
        dw.ewm(X, span=2, times=torch.arange(4))
    with pytest.raises(ValueError, match="offsets must never decrease"):
        dw.groupby(X, offsets=torch.tensor([0, 3, 2, 4])).rolling(2).sum()
    with pytest.raises(ValueError, match="along one dim"):
        dw.groupby(X.view(2, 2), torch.zeros(2, 2).long(), (0, 1)).expanding()
    with pytest.raises(ValueError, match=r"at most 1, but has the value 1\.5"):
        dw.ewm(X, alpha=torch.tensor(1.5))
    with pytest.raises(RuntimeError, match=r"one step of the input, \(2,\), but has shape \(3,\)"):
        dw.ewm(X.view(2, 2), 0, span=torch.ones(3))
    with pytest.raises(TypeError, match="fill_value must be a real number"):
        dw.rolling(X, 2).sum(fill_value="0")
    with pytest.raises(ValueError, match="cannot hold"):
        dw.rolling(X, 2).argmax(fill_value=0.5)
    with pytest.raises(TypeError, match="need a fill_value"):
        dw.rolling(X.long(), 2).sum(fill_value=0, dtype=torch.int64)


@pytest.mark.parametrize("method", ["sum", "mean", "var", "std", "cov", "corr", "slope"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"adjust": False}, {"ignore_na": True}, {"skipna": False}], ids=str
)
def test_a_decay_for_each_line_is_exact(method, dtype, options):
    if method == "sum" and "adjust" in options:
        return
    torch.manual_seed(0)
    x, y = torch.randn(2, 120, 3, dtype=dtype) + (1e9 if dtype == torch.float64 else 1e3)
    x[[30, 50, 51, 52]], x[:2, 1], alphas = math.nan, math.nan, torch.tensor([0.05, 0.3, 0.9])
    other = [y] * (method in ("cov", "corr", "slope"))
    found = getattr(dw.ewm(x, 0, alpha=alphas, **options), method)(*other)
    for k, alpha in enumerate(alphas.tolist()):
        extent = dw.ewm(x[:, k], alpha=alpha, **options)
        exact = moving.exact(extent, method, range(120), *(each[:, k] for each in other))
        assert_accurate(found[:, k : k + 1], exact)


@pytest.mark.parametrize("name", ["alpha", "span", "com", "halflife"])
@pytest.mark.parametrize("method", ["mean", "std"])
def test_special_values_with_a_tensor_as_the_decay(name, method):
    x = torch.tensor([[0.1] * 6, [1, 2, math.inf, 3, 4, 5], [math.nan] * 6], dtype=torch.float64)
    found = getattr(dw.ewm(x, 1, **{name: torch.tensor(1.0)}), method)()
    expected = getattr(dw.ewm(x, 1, **{name: 1.0}), method)()
    assert_identical(found[0], expected[0])
    torch.testing.assert_close(found, expected, equal_nan=True)


def test_an_infinity_stays_in_its_group():
    x, labels = torch.tensor([math.inf, 1, 2, 4]), torch.tensor([0, 0, 1, 1])
    extent = dw.groupby(x, labels).ewm(alpha=0.5, adjust=False)
    assert extent.mean().tolist() == [math.inf, math.inf, 2, 3]
    assert extent.var(0)[2:].tolist() == [0, 1]


def test_fill_value_replaces_only_results_with_too_few_values():
    x = torch.tensor([1.0, 1, math.nan, math.inf, 2])
    assert dw.rolling(x, 2).mean(fill_value=7).tolist() == [7, 1, 7, 7, math.inf]
    assert_identical(
        dw.rolling(x, 2, min_periods=1).std(fill_value=7), torch.tensor([7, 0, 7, 7, math.nan])
    )
    assert_identical(
        dw.rolling(x, 2, skipna=False).max(fill_value=7),
        torch.tensor([7, 1, math.nan, math.nan, math.inf]),
    )
    assert_identical(
        dw.expanding(X).corr(x[:4], fill_value=7)[:3], torch.tensor([7, math.nan, math.nan])
    )
    assert dw.ewm(x[:3], alpha=0.5).var(fill_value=7).tolist() == [7, 0, 0]
    assert dw.ewm(x[:3], alpha=torch.tensor(0.5)).var(fill_value=7).tolist() == [7, 0, 0]
    assert dw.rolling(X, 3).median(fill_value=7).tolist() == [7, 7, 2, 3]


@pytest.mark.parametrize(
    ("method", "picks"), [("max", [1, 1]), ("min", [0, 2]), ("first", [0, 1]), ("last", [1, 2])]
)
def test_a_fill_value_lets_integers_stay_exact(method, picks):
    x = torch.tensor([1, 3, 2]) + 2**62
    found = getattr(dw.rolling(x, 2), method)(fill_value=0, dtype=torch.int64)
    assert found.tolist() == [0, *x[picks].tolist()]


def test_names_and_out():
    x = dw.Named(torch.randn(2, 5), ("site", "time"))
    times, halflives = (
        dw.Named(torch.arange(5), ("time",)),
        dw.Named(torch.tensor([1.0, 2]), ("site",)),
    )
    found = x.ewm("time", halflife=halflives, times=times).mean()
    assert found.names == x.names
    torch.testing.assert_close(found.tensor[1], dw.ewm(x.tensor[1], halflife=2).mean())
    out = dw.Named(torch.empty(2, 5), x.names)
    assert x.rolling(time=2, times=times).sum(out=out) is out
    assert_identical(out.tensor, x.rolling(time=2, min_periods=1).sum().tensor)
    assert dw.Named(X, ("times",)).rolling(times=2).sum().tolist()[1:] == [4, 5, 8]
    with pytest.raises(RuntimeError, match=r"out must have the dtype torch\.float32"):
        dw.rolling(X, 2).sum(fill_value=0, out=torch.empty(4).double())


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0)], ids=str)
def test_no_dims_or_no_elements(shape):
    x, times = torch.ones(shape), torch.arange(shape[0] if shape else 1)
    for extent in (dw.rolling(x, 2, 0, times=times), dw.ewm(x, 0, halflife=2, times=times)):
        assert_identical(extent.mean(), x)


def test_dtype_of_a_recurrence_rounds_only_the_result():
    a, b = (torch.rand(50, dtype=torch.bfloat16).requires_grad_() for _ in range(2))
    found = dw.linear_recurrence(a, b, 0, dtype=torch.float32)
    expected = dw.linear_recurrence(a.float(), b.float(), 0)
    assert_identical(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, (a, b), y) for y in (found, expected)))
    wide = [torch.rand(50, dtype=torch.float64).requires_grad_() for _ in range(2)]
    found, expected = (
        dw.linear_recurrence(*wide, 0, dtype=torch.float32),
        dw.linear_recurrence(*wide, 0).float(),
    )
    assert_identical(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, wide, y) for y in (found, expected)))
    with pytest.raises(TypeError, match="dtype must be a floating one"):
        dw.linear_recurrence(a, b, 0, dtype=torch.int64)


def test_a_slope_keeps_its_digits_far_from_the_first_time():
    times = torch.tensor([0, 2**60, 2**60 + 1, 2**60 + 3])
    assert dw.rolling(X, 3, times=times).slope()[2:].tolist() == [-1, 2]
    groups = dw.groupby(X, offsets=torch.tensor([0, 1, 4]))
    assert groups.ewm(halflife=2, times=times).slope()[2] == -1


@pytest.mark.parametrize("spike", [1e17, math.inf])
@pytest.mark.parametrize("method", ["mean", "var"])
def test_a_value_without_weight_leaves_no_trace(spike, method):
    x, times = (
        torch.tensor([1, 2.1, spike, 3.3, 4], dtype=torch.float64),
        torch.tensor([0, 1, 1, 2, 3]),
    )
    found, expected = (
        getattr(dw.ewm(x[steps], halflife=1, times=times[steps], adjust=False), method)()[-1]
        for steps in ([0, 1, 2, 3, 4], [0, 1, 3, 4])
    )
    assert found == expected


def test_a_wide_mean_of_a_narrow_constant_is_exact():
    x = torch.full((200,), 0.1)
    assert_identical(dw.ewm(x, alpha=torch.tensor(0.3)).mean(dtype=torch.float64), x.double())


@pytest.mark.parametrize("method", ["corr", "slope"])
def test_a_long_constant_run_spoils_no_gradient(method):
    x = torch.tensor([1.0, 2] + [3] * 1100, dtype=torch.float64, requires_grad=True)
    found, expected = (
        torch.autograd.grad(getattr(dw.ewm(x, alpha=alpha), method)(x * x)[2], x)
        for alpha in (torch.tensor(0.5), 0.5)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("adjust", [True, False])
def test_a_later_infinity_spoils_no_gradient_of_the_decay(adjust):
    x, alpha = torch.tensor([1, 2, 3, math.inf, 4]), torch.tensor(0.5, requires_grad=True)
    found, expected = (
        torch.autograd.grad(dw.ewm(each, alpha=alpha, adjust=adjust).mean()[2], alpha)
        for each in (x, x[:3])
    )
    torch.testing.assert_close(found, expected)


def test_other_cannot_add_steps_to_the_times():
    with pytest.raises(RuntimeError, match="other has 4 steps"):
        dw.ewm(X[:1], halflife=2, times=torch.tensor([1])).cov(X)


def test_count_ignores_skipna_beside_a_fill_value():
    x = torch.tensor([math.nan, 1])
    for state in (None, dw.State()):
        assert dw.expanding(x, skipna=False).count(fill_value=-7, state=state).tolist() == [-7, 1]


@pytest.mark.parametrize("correction", [math.inf, math.nan, 1e30])
def test_a_correction_that_leaves_no_freedom(correction):
    assert dw.ewm(X, alpha=torch.tensor(0.5)).var(correction).isnan().all()


def test_an_extreme_within_groups_keeps_the_sign_of_zero():
    groups = dw.groupby(torch.tensor([-0.0, -0.0]), offsets=torch.tensor([0, 2]))
    assert groups.expanding().min().signbit().all()
