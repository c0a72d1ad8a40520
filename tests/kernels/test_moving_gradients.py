"""The gradient kernels of rolling, expanding and ewm, against their decomposition."""

import math

import pytest
import torch

import dimwise as dw
import emulation
from allocations import peak_allocated
from extent_checks import (
    MOVING,
    SMOOTH_METHODS,
    each_moving_method,
    gradients,
    moving_function,
    operands,
)
from functions import Decomposing, leaves
from tensors import DEVICE, assert_identical, random, tensor


def assert_gradients_agree(function, inputs, ulps=2):
    with Decomposing() as mode:
        expected = gradients(function, [x.double() for x in inputs], create_graph=True)
    assert mode.seen
    for actual, wanted in zip(gradients(function, inputs), expected, strict=True):
        tolerance = max(ulps * torch.finfo(actual.dtype).eps, 1e-11)
        size = max(wanted.abs().max().item(), 1)
        torch.testing.assert_close(actual.double(), wanted, rtol=tolerance, atol=1e-11 * size)


@each_moving_method(among=SMOOTH_METHODS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_gradients(extent, statistic, dtype):
    for dim in (0, 1):
        assert_gradients_agree(
            moving_function(extent, statistic, dim), operands(statistic, (17, 21), dtype)
        )


@each_moving_method(among=("var", "std", "cov", "corr", "skew", "kurtosis"))
def test_an_offset_costs_no_digits(extent, statistic):
    near = [(x * 64).round() for x in operands(statistic, (30, 3), torch.float64)]
    function = moving_function(extent, statistic, 0)
    far = gradients(function, [x + 2.0**40 for x in near])
    torch.testing.assert_close(far, gradients(function, near), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("statistic", ["mean", "std", "max"])
@pytest.mark.parametrize("extent", ["rolling", "expanding", "unadjusted"])
@pytest.mark.skipif(bool(emulation.PATH), reason="pieces are cut above the kernels")
def test_lines_that_span_pieces(extent, statistic):
    if (extent, statistic) == ("unadjusted", "max"):
        extent, statistic = "ewm", "var"

    def function(x):
        wide = {"window": 70, "center": True} if extent == "rolling" else {}
        return getattr(MOVING[extent](x, dim=0, **wide), statistic)()

    (x,) = operands(statistic, (300_000,), torch.float64)
    tangent = random(x.shape, torch.float64, seed=3)
    _, change = torch.func.jvp(function, (x,), (tangent,))
    (gradient,) = gradients(function, [x])
    grad = random(x.shape, torch.bfloat16, seed=7).double()
    torch.testing.assert_close(gradient @ tangent, change @ grad, rtol=1e-10, atol=0)


@each_moving_method(("rolling", "expanding", "ewm"), ("cov", "corr"))
def test_an_operand_that_is_broadcast(extent, statistic):
    x, y = operands(statistic, (14, 6))
    assert_gradients_agree(moving_function(extent, statistic, 0), (x, y[:, :1]))
    assert_gradients_agree(moving_function(extent, statistic, -1), (x[0], y))


@each_moving_method(("rolling", "expanding"), ("prod", "logsumexp"))
def test_zeros_and_absences(extent, statistic):
    (x,) = operands(statistic, (14, 4), torch.float64)
    x[:3, 0], x[4, 1], x[[2, 5], 2] = [0 if statistic == "prod" else -math.inf] * 3
    assert_gradients_agree(moving_function(extent, statistic, 0), [x])


@each_moving_method(["rolling"], SMOOTH_METHODS)
@pytest.mark.parametrize("spike", [1e15, math.inf])
def test_a_spike_spoils_no_other_gradient(extent, statistic, spike):
    calm = operands(statistic, (30,), torch.float64, gaps=0)
    spiked = [x.clone() for x in calm]
    spiked[0][3] = spike
    function = moving_function(extent, statistic, 0)
    for actual, expected in zip(
        gradients(function, spiked), gradients(function, calm), strict=True
    ):
        torch.testing.assert_close(actual[8:], expected[8:], rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("statistic", ["slope", "corr"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_spread_that_decays_to_nothing_spoils_no_gradient(statistic, dtype):
    """After about 1,000 equal steps the spread is subnormal, and a division by it overflows."""
    x, y = (random((1300,), dtype, seed) for seed in range(2))
    x[20:1250], y[20:1250] = x[20].clone(), y[20].clone()
    x, y = leaves([x, y])
    results = getattr(dw.ewm(x, alpha=0.5), statistic)(y)
    for gradient in torch.autograd.grad(results, (x, y), torch.ones_like(results)):
        assert not gradient.isnan().any()
        assert gradient[:20].isfinite().all()


@pytest.mark.parametrize("statistic", ["var", "std"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_too_few_values_pass_no_gradient_back_even_beside_an_infinity(statistic, dtype):
    x = tensor([1, math.inf, 2], dtype).requires_grad_()
    results = getattr(dw.ewm(x, alpha=0.1), statistic)(correction=5)
    assert torch.autograd.grad(results, x, torch.ones_like(results))[0].tolist() == [0, 0, 0]


def test_a_constant_has_a_gradient_of_0():
    for extent in MOVING:
        (gradient,) = gradients(moving_function(extent, "std", 0), [tensor([0.1] * 9)])
        assert_identical(gradient, torch.zeros_like(gradient))


@each_moving_method(("rolling", "expanding", "ewm"), ("mean", "std", "corr", "max"))
@pytest.mark.skipif(DEVICE != "cpu" or bool(emulation.PATH), reason="counts the CPU's allocations")
def test_backward_makes_only_the_gradient(extent, statistic):
    x, *other = operands(statistic, (1 << 23,), gaps=0)
    results = moving_function(extent, statistic, 0)(x.requires_grad_(), *other)
    grad = torch.ones_like(results)
    assert peak_allocated(lambda: torch.autograd.grad(results, x, grad)) < 1.9 * x.nbytes


def test_the_gradient_of_an_extreme_goes_to_its_index():
    x = tensor([1.0, 3, 3, 2, 0], requires_grad=True)
    dw.rolling(x, 2).max().nansum().backward()
    assert x.grad.tolist() == [0, 2, 1, 1, 0]


@each_moving_method(("centred", "expanding", "ewm"), ("corr", "min"))
@pytest.mark.skipif(bool(emulation.PATH), reason="pieces are cut above the kernels")
def test_a_line_has_the_same_gradient_among_many_pieces(extent, statistic):
    inputs = operands(statistic, (2, 1500, 300), torch.float64)
    function = moving_function(extent, statistic, 1)

    def of_sum(*given):
        given = leaves(given)
        return torch.autograd.grad(function(*given).nansum(), given)

    line = (slice(1, 2), slice(None), slice(297, 298))
    together, alone = of_sum(*inputs), of_sum(*(x[line] for x in inputs))
    torch.testing.assert_close([each[line] for each in together], list(alone))
