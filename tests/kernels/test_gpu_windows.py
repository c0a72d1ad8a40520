"""The GPU's window engine: every result and gradient, against the CPU's in float64."""

import math

import pytest
import torch

import dimwise as dw
import emulation
import simulated
from extent_checks import PAIRED, SMOOTH_METHODS, check_moving, operands, rolled, statistics_of
from tensors import DEVICE, FLOATS, assert_identical, misaligned, random, strided

pytestmark = pytest.mark.skipif(DEVICE == "cpu", reason="compares a GPU with the CPU")

DENSE = ("sum", "mean", "var", "std", "min", "max", "argmax", "count")
# With the emulator's small tiles, these have stretches of each length, chunks, groups of them, a
# gap of steps, and a gap of segments.
WINDOWS = (1, 2, 5, 9, 20, 50, 130, 420, 1700)


def check(statistic, inputs, window, dim, **options):
    expected = rolled(statistic, [x.cpu().double() for x in inputs], window, dim, options)
    found = rolled(statistic, inputs, window, dim, options)
    for actual, wanted in zip(found, expected, strict=True):
        if not actual.is_floating_point():
            assert_identical(actual.cpu(), wanted)
            continue
        info, largest = torch.finfo(actual.dtype), wanted.nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(
            actual.cpu().double(),
            wanted,
            rtol=max(info.eps, 1e-11),
            atol=max(info.eps * info.smallest_normal, 1e-11 * max(largest, 1)),
            equal_nan=True,
            msg=lambda message: f"{statistic} {options}: {message}",
        )


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("statistic", ["mean", "std", "max"])
def test_rows_and_columns(window, statistic):
    length = max(3 * window // 2, 200) + 1
    for shape, dim in [((2, length), 1), ((length, 9 if window < 1000 else 2), 0)]:
        check(statistic, operands(statistic, shape, gaps=0), window, dim)
        options = {"min_periods": window * 9 // 10, "center": True}
        check(statistic, operands(statistic, shape, gaps=0.3 / window), window, dim, **options)


@pytest.mark.parametrize(
    ("shape", "dim", "window"),
    [
        ((900, 40), 0, 20),
        ((1500, 9), 0, 250),
        ((2500, 8), 0, 1900),
        ((9001,), 0, 1100),
        ((70, 50), 1, 9),
    ],
    ids=str,
)
def test_with_the_tuning_of_a_real_card(shape, dim, window):
    if emulation.PATH:
        emulation.configure(1, real_tuning=True)
    for statistic in ("sum", "var", "min"):
        check(statistic, operands(statistic, shape, gaps=0.05 / window), window, dim, center=True)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("statistic", DENSE)
def test_dense_steps_beside_missing_ones(dtype, statistic):
    x = random((330, 3), dtype) + 3
    x[100, 0], x[200, 1], x[250, 1], x[90:200, 2] = math.nan, math.inf, -math.inf, 0.3
    for window in (7, 61):
        for options in ({}, {"min_periods": 2}, {"min_periods": 2, "skipna": False}):
            # The sums of a gradient with infinities depend on their order.
            check(
                statistic, [x[:, ::2] if statistic in ("var", "std") else x], window, 0, **options
            )
            check_moving(dw.rolling(x[170:270], window, 0, **options), statistic)


@pytest.mark.parametrize("statistic", statistics_of("rolling"))
def test_every_statistic_across_a_gap(statistic):
    inputs = operands(statistic, (700,), torch.float64, gaps=0.002)
    check(statistic, [x.sqrt() for x in inputs], 400, 0, min_periods=100, center=True)


@pytest.mark.parametrize("statistic", ["sum", "var", "min", "cov"])
def test_views(statistic):
    for shape, dim in [((3, 150, 5), 1), ((40, 2, 33), 2), ((17, 70), 0)]:
        inputs = operands(statistic, shape, gaps=0.01)
        for view in (misaligned, strided, lambda x: x[:1].expand_as(x)):
            check(statistic, [view(x) for x in inputs], 16, dim)


def test_a_broadcast_operand():
    x, y = operands("cov", (300, 4))
    check("cov", [x, y[:, :1]], 70, 0, min_periods=3)


@pytest.mark.parametrize("window", [20, 130, 900])
def test_runs_of_one_pick(window):
    rising = torch.arange(1500.0, device=DEVICE)
    peaks = random((1500,))
    peaks[::1000] = 9
    x = torch.stack([rising, -rising, rising * 0, rising // 100 % 2, peaks])
    check("max", [x], window, 1)
    check("max", [x], window, 1, min_periods=1, center=True)


@pytest.mark.skipif(DEVICE != simulated.NAME, reason="counts launches")
@pytest.mark.parametrize("shape", [(1 << 28,), (1 << 14, 1 << 14), (1 << 12, 1 << 8, 3)], ids=str)
def test_launches_at_any_size(shape):
    emulation.configure(1, real_tuning=True)
    with simulated.counting_only():
        x = torch.empty(shape, device=DEVICE, requires_grad=True)
        for statistic in set(statistics_of("rolling")) & set(SMOOTH_METHODS):
            other = [x.detach()] * (statistic in PAIRED)
            for window, most in [(20, (1, 1)), (shape[0] // 2, (2, 3))]:
                with simulated.recording() as forward:
                    results = getattr(dw.rolling(x, window, 0), statistic)(*other)
                with simulated.recording() as backward:
                    torch.autograd.grad(results, x, results)
                # The derivative of a moving z-score is composed from other ops.
                limits = (40, 30) if statistic == "zscore" else most
                assert len(forward) <= limits[0], (statistic, window, forward)
                assert len(backward) <= limits[1], (statistic, window, backward)
