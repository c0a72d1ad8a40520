"""Windows that have a start and an end for each step, against each window's own exact statistic."""

import math

import pytest
import torch

import dimwise as dw
from extent_checks import PAIRED, SMOOTH_METHODS, operands, statistics_of
from reference import assert_accurate, moving
from tensors import DEVICE, assert_identical, layouts, random, tensor

STATISTICS = statistics_of("rolling")
SUMMARIES = [name for name in STATISTICS if name not in ("median", "quantile")]


def uneven_times(length, seed=0):
    """Bursts of equal and of close times, between gaps that empty a window."""
    draws = torch.rand(length, generator=torch.Generator().manual_seed(seed))
    return ((draws > 0.3) + (draws > 0.8) * 3 + (draws > 0.997) * 5000).cumsum(0)


def covered(times, window, closed="right"):
    ages = times[:, None] - times
    is_past = torch.ones_like(ages).tril().bool() if closed in ("right", "both") else ages > 0
    return is_past & (ages <= window if closed in ("left", "both") else ages < window)


def call(extent, statistic, *other, **options):
    return getattr(extent, statistic)(*other, *[0.3] * (statistic == "quantile"), **options)


def one_window_at_a_time(statistic, covers, x, *other):
    """Each window becomes a line of its own, with NaN in the place of the steps outside it."""
    lines = x[:, None].where(covers.T[:, :, None].to(x.device), math.nan)
    if statistic == "zscore":  # A step's own value need not be in its window.
        mean, std = (one_window_at_a_time(name, covers, x) for name in ("mean", "std"))
        is_defined = (x + std).isfinite()
        found = (x - mean).where(is_defined, 0) / std.where(is_defined, 1)
        return found.where(is_defined, math.nan)
    others = [each[:, None].expand_as(lines) for each in other]
    return call(dw.rolling(lines, len(x), 0, min_periods=1), statistic, *others)[-1]


@pytest.mark.parametrize("statistic", SUMMARIES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("window", "closed", "columns"), [(9, "left", 9), (6000, "right", 1)])
def test_values_are_exact(statistic, dtype, window, closed, columns):
    length = 150 if window < 100 else 1500
    if statistic == "zscore" and closed == "left":
        closed = "both"  # This reference measures the last value of a window.
    x, *other = operands(statistic, (length, columns), dtype, gaps=0.05)
    if statistic != "prod":
        x[40] = 1e6  # It must leave no trace.
    times = uneven_times(length)
    found = call(dw.rolling(x, window, 0, times=times.to(DEVICE), closed=closed), statistic, *other)
    covers = covered(times, window, closed)
    for step in range(0, length, length // 50):
        steps = covers[step].nonzero()[:, 0].tolist()
        if not steps:
            empty = 0 if statistic == "count" else -1 if "arg" in statistic else math.nan
            assert_identical(found[step], torch.full_like(found[step], empty))
            continue
        own, *rest = (each[steps[0] : steps[-1] + 1] for each in (x, *other))
        extent = dw.rolling(own, len(own), 0, min_periods=1)
        exact = moving.exact(extent, statistic, [len(own) - 1], *rest)
        result = found[step : step + 1].cpu()
        result = result - steps[0] * (result >= 0) if "arg" in statistic else result
        assert_accurate(result.to(DEVICE), exact, f"step {step}")


@pytest.mark.parametrize("statistic", ["median", "quantile"])
@pytest.mark.parametrize("window", [4, 300])
def test_quantiles(statistic, window):
    (x,), times = operands(statistic, (200, 2), torch.float64), uneven_times(200)
    found = call(dw.rolling(x, window, 0, times=times.to(DEVICE), closed="left"), statistic)
    windows = x.cpu().where(covered(times, window, "left")[:, :, None], math.nan)
    expected = windows.nanquantile(0.5 if statistic == "median" else 0.3, 1)
    torch.testing.assert_close(found.cpu(), expected, equal_nan=True)


@pytest.mark.parametrize("statistic", ["sum", "max", "argmin", "first", "median"])
@pytest.mark.parametrize("window", [3, 97, 5000])
def test_even_times_give_the_windows_of_steps(statistic, window):
    x = random((20_000,)).mul(100).round()
    timed = dw.rolling(x, 2 * window, times=torch.arange(0, 40_000, 2, device=DEVICE))
    assert_identical(call(timed, statistic), call(dw.rolling(x, window, min_periods=1), statistic))


@pytest.mark.parametrize("statistic", [name for name in STATISTICS if name in SMOOTH_METHODS])
def test_gradients_are_those_of_each_window(statistic):
    inputs = [x.requires_grad_() for x in operands(statistic, (24, 2), torch.float64)]
    times, grad = uneven_times(24), random((24, 2), torch.float64, 5)
    found = call(
        dw.rolling(inputs[0], 9, 0, times=times.to(DEVICE), closed="left"), statistic, *inputs[1:]
    )
    expected = one_window_at_a_time(statistic, covered(times, 9, "left"), *inputs)
    torch.testing.assert_close(found, expected, equal_nan=True)
    gradients = [torch.autograd.grad(each, inputs, grad) for each in (found, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("statistic", ["std", "max", "median"])
def test_gradients_along_a_long_line(statistic):
    x, grad = random((17_000,), torch.float64).requires_grad_(), random((17_000,), torch.float64, 5)
    timed = dw.rolling(x, 300, times=torch.arange(17_000, device=DEVICE))
    extents = timed, dw.rolling(x, 300, min_periods=1)
    torch.testing.assert_close(*(torch.autograd.grad(call(e, statistic), x, grad) for e in extents))


@pytest.mark.parametrize("statistic", ["mean", "std", "max"])
def test_gradients_of_long_windows(statistic):
    (x,), grad = operands(statistic, (700, 9), torch.float32), random((700, 9), seed=5)
    timed = dw.rolling(x.requires_grad_(), 400, 0, times=torch.arange(700, device=DEVICE))
    extents = timed, dw.rolling(x, 400, 0, min_periods=1)
    torch.testing.assert_close(*(torch.autograd.grad(call(e, statistic), x, grad) for e in extents))


@pytest.mark.parametrize("statistic", ["sum", "std", "argmax", "cov", "median"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int64], ids=str)
def test_any_layout(statistic, dtype):
    x, times = random((3, 20, 11), dtype), uneven_times(20).to(DEVICE)
    other = [random((20, 1))] * (statistic in PAIRED)
    lines = [call(dw.rolling(x[i], 7, 0, times=times), statistic, *other) for i in range(3)]
    for _, each in layouts(x):
        found = call(dw.rolling(each, 7, 1, times=times), statistic, *other)
        torch.testing.assert_close(found, torch.stack(lines), equal_nan=True)


def test_indices_compare_long_integers_exactly():
    x, times = tensor([2**62, 2**62 + 1, 2**62, 5]), tensor([0, 1, 2, 9])
    assert dw.rolling(x, 3, times=times).argmax().tolist() == [0, 1, 1, 3]


@pytest.mark.cpu_only("it sets the CPU's threads")
@pytest.mark.parametrize("shape", [(40_000,), (900, 150)], ids=str)
def test_threads_change_no_bit(shape, set_threads):
    x, times, found = random(shape, torch.float64), uneven_times(shape[0]), []
    for threads in (1, 3):
        set_threads(threads)
        found.append(dw.rolling(x, 500, 0, times=times).std())
    assert_identical(*found)


def test_an_ewm_by_times_within_groups():
    (x,), labels = operands("std", (60, 3), torch.float64), tensor([0, 1, 1] * 20)
    groups = dw.groupby(x, labels, 0, 2)
    found = groups.ewm(halflife=6.0, times=tensor(range(60))).std()
    torch.testing.assert_close(found[::3], dw.ewm(x[::3], 0, halflife=2).std(), equal_nan=True)


@pytest.mark.cpu_only("a GPU asserts instead")
@pytest.mark.parametrize("op", ["rolling_sum", "rolling_median"])
@pytest.mark.parametrize(
    "bounds",
    [[[0, 0], [1, 3]], [[-1, 0], [1, 2]], [[1, 0], [1, 2]], [[0, 0], [2, 1]], [[0, 2], [1, 1]]],
    ids=str,
)
def test_the_ops_refuse_bounds_that_would_stray(op, bounds):
    with pytest.raises(ValueError, match="must lie within the length, and never decrease"):
        getattr(torch.ops.dimwise, op)(torch.ones(2), 1, 0, bounds=torch.tensor(bounds))
