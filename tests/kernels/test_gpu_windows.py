"""The GPU's window engine: every result and gradient, against the CPU's in float64."""

import math

import pytest
import torch

import dimwise as dw
import emulation
import simulated
from extent_checks import PAIRED, SMOOTH_METHODS, check_moving, operands, statistics_of
from tensors import DEVICE, FLOATS, assert_identical, misaligned, random, strided, tensor

pytestmark = pytest.mark.skipif(DEVICE == "cpu", reason="compares a GPU with the CPU")

DENSE = ("sum", "mean", "var", "std", "min", "max", "argmax", "count")
# With the emulator's small tiles, these have stretches of each length, chunks, groups of them, a
# gap of steps, and a gap of segments.
WINDOWS = (1, 2, 5, 9, 20, 50, 130, 420, 1700)


def rolled(statistic, inputs, window, dim, options):
    """The results, and the gradient of each input if they have any."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = getattr(dw.rolling(inputs[0], window, dim, **options), statistic)(*inputs[1:])
    if not results.requires_grad:
        return [results]
    grad = random(results.shape, torch.bfloat16, seed=7).to(results)
    return [results, *torch.autograd.grad(results, inputs, grad)]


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


@pytest.mark.parametrize("window", [3, 20, 130, 900])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_constants_are_exact(window, dtype):
    x = tensor([0.1, -1e6 / 3, 1e-30], dtype).repeat(1000, 1)
    assert_identical(dw.rolling(x, window, 0).mean()[window:], x[window:])
    for statistic in ("var", "std"):
        results, gradient = rolled(statistic, [x], window, 0, {})
        assert not results[window:].cpu().any()
        assert not gradient.cpu().any()


@pytest.mark.parametrize("window", [3, 20, 130])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_sum_of_zeros_is_positive(window, dtype):
    x = tensor([-0.0], dtype).repeat(300)
    assert not dw.rolling(x, window, 0).sum()[window:].cpu().signbit().any()


@pytest.mark.parametrize("correction", [-1e200, -1e308])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_huge_correction_gives_no_nan(correction, dtype):
    x = random((60,), dtype).requires_grad_()
    results = dw.rolling(x, 5, 0).var(correction=correction)
    (gradient,) = torch.autograd.grad(results, x, torch.ones_like(results))
    assert results[4:].cpu().isfinite().all()
    assert gradient.cpu().isfinite().all()


@pytest.mark.parametrize("window", [5, 20, 130])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_dense_steps_of_any_size(window, dtype):
    info = torch.finfo(dtype)
    x = random((300, 6), dtype)
    x[:, 0], x[:, 1] = x[:, 0].sign() * info.max, x[:, 1] * info.smallest_normal
    x[:, 2], x[:, 3] = x[:, 2] * info.max**0.6, x[:, 3] * info.max**-0.6
    x[:, 4] += 1e6
    x[:: window + 1, 5] = 1e9
    for statistic in ("mean", "var", "std"):
        check_moving(dw.rolling(x, window, 0), statistic)


@pytest.mark.parametrize("statistic", ["var", "std"])
def test_a_spike_or_an_offset_costs_a_float32_gradient_nothing(statistic):
    calm = (random((200,)) * 64).round()
    spiked = calm.clone()
    spiked[100] = 1e15
    expected, far, beside = (
        rolled(statistic, [x], 20, 0, {})[1] for x in (calm, calm + 2**22, spiked)
    )
    torch.testing.assert_close(far, expected, rtol=1e-6, atol=1e-7)
    for steps in (slice(81), slice(120, None)):
        torch.testing.assert_close(beside[steps], expected[steps], rtol=1e-6, atol=1e-9)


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
                assert len(forward) <= most[0], (statistic, window, forward)
                assert len(backward) <= most[1], (statistic, window, backward)
