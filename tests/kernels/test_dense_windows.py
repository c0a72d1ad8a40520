"""Where the dense windows of either device could lose what the general ones keep."""

import pytest
import torch

import dimwise as dw
import emulation
from extent_checks import check_moving, rolled
from tensors import DEVICE, FLOATS, assert_identical, random, tensor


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
        for line in x.T if DEVICE == "cpu" else ():  # One line can refuse the path for all.
            check_moving(dw.rolling(line, window), statistic)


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


@pytest.mark.parametrize("window", [4, 7, 20, 100])
def test_the_statistics_of_small_integers_are_exact(window):
    x = random((400, 16), torch.int8).double() % 10
    windows = x.unfold(0, window, 1)
    sums, squares = windows.sum(-1), windows.square().sum(-1)
    rolling = dw.rolling(x, window, 0)
    assert_identical(rolling.mean()[window - 1 :].cpu(), sums.cpu() / window)
    if DEVICE == "cpu" and not emulation.PATH:  # A GPU's pivot is a rounded mean.
        variances = (window * squares - sums.square()) / (window * (window - 1))
        assert_identical(rolling.var()[window - 1 :], variances)
