"""Forward mode and higher derivatives of rolling, expanding and ewm."""

import itertools
import math
from functools import partial

import pytest
import torch

import dimwise as dw
import emulation
from allocations import peak_allocated
from extent_checks import MOVING, SMOOTH_METHODS, each_moving_method, moving_function, operands
from functions import check_derivatives, leaves
from tensors import DEVICE, assert_identical, random, tensor

nan, inf = math.nan, math.inf
KERNELS = ("rolling", "expanding", "ewm")
# The degree to which each statistic is homogeneous in the values.
DEGREES = {"var": 2, "std": 1, "cov": 2, "corr": 0, "slope": 0}
COMPOSED = ("sum", "mean", "min", "max", "first", "last", *DEGREES)
BY_RUNS = ("logsumexp", "prod", "skew", "kurtosis")


def directions_of(inputs):
    """They have few digits, so that a change of scale or offset rounds none."""
    return [random(x.shape, torch.bfloat16, seed=3 + k).to(x.dtype) for k, x in enumerate(inputs)]


def whole_numbers(statistic, shape):
    return [(x * 64).round() for x in operands(statistic, shape, torch.float64)]


def tangent(function, inputs, directions):
    return torch.func.jvp(function, tuple(inputs), tuple(directions))[1]


def hessian_product(function, inputs, directions):
    inputs = leaves(inputs)
    results = function(*inputs)
    grad = random(results.shape, torch.bfloat16, seed=7).to(results.dtype)
    gradients = torch.autograd.grad(results, inputs, grad, create_graph=True)
    return torch.stack(torch.autograd.grad(gradients, inputs, directions))


def assert_close_in_norm(actual, expected, tolerance):
    size = expected.abs().max().item()
    assert 0 < size < inf
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * size)


def defined(function):
    return lambda *inputs: function(*inputs).nan_to_num(0)


def with_gaps_at(function, gaps):
    """Finite differences cannot start from a NaN, so the function makes its own."""
    return lambda *inputs: function(*map(partial(torch.masked_fill, value=nan), inputs, gaps))


@each_moving_method(("centred", "unadjusted"), (*COMPOSED, *BY_RUNS))
def test_three_orders_against_finite_differences(extent, statistic):
    given = operands(statistic, (11, 2), torch.float64)
    function = defined(moving_function(extent, statistic, 0))
    function = with_gaps_at(function, [x.isnan() for x in given])

    def gradients(*inputs):
        return torch.autograd.grad(function(*inputs).sin().sum(), inputs, create_graph=True)

    inputs = leaves([x.nan_to_num(0) for x in given])
    check_derivatives(function, inputs)
    assert torch.autograd.gradgradcheck(gradients, inputs, fast_mode=True, atol=1e-4)


@pytest.mark.parametrize("statistic", ["mean", "std", "cov", "slope"])
@pytest.mark.parametrize(
    "extent",
    [
        partial(dw.ewm, alpha=0.4, ignore_na=True, min_periods=3),
        partial(dw.rolling, window=4, min_periods=3, skipna=False),
    ],
    ids=["ignore_na", "without skipping"],
)
def test_options_and_operands_that_broadcast(extent, statistic):
    x, *other = operands(statistic, (12, 3), torch.float64, gaps=0)
    options = {"correction": 0.5} if statistic in ("std", "cov") else {}

    def function(x, *other):
        x = x.index_fill(0, tensor([4]), nan)
        return getattr(extent(x, dim=0), statistic)(*other, **options).nan_to_num(0)

    check_derivatives(function, [x[:, :1] if other else x, *other])


@each_moving_method(KERNELS, ("var", "cov", "slope"))
def test_a_constant_input_has_second_derivatives(extent, statistic):
    x, *other = operands(statistic, (9,), torch.float64, gaps=0)
    check_derivatives(defined(moving_function(extent, statistic, 0)), [x * 0, *other])


@each_moving_method(KERNELS, ("mean", "max", "cov"))
def test_a_hessian_of_0_is_given_as_zeros(extent, statistic):
    x, *other = operands(statistic, (9,))
    function = moving_function(extent, statistic, 0)
    assert not hessian_product(lambda x: function(x, *other), [x], directions_of([x])).any()


@each_moving_method(KERNELS, ("std", "corr"))
def test_a_deviation_of_0_has_none(extent, statistic):
    x, *other = operands(statistic, (9,), torch.float64, gaps=0)
    function, inputs = moving_function(extent, statistic, 0), [x * 0 + 0.1, *other]
    for derivative in (tangent, hessian_product):
        assert not derivative(function, inputs, directions_of(inputs)).any()


@each_moving_method(KERNELS, (*COMPOSED, *BY_RUNS))
def test_a_tangent_can_be_transposed_at_0(extent, statistic):
    inputs = operands(statistic, (12, 2), torch.float64)
    function, directions = moving_function(extent, statistic, 0), directions_of(inputs)
    zeros = [torch.zeros_like(x) for x in inputs]
    results, transpose = torch.func.vjp(lambda *given: tangent(function, inputs, given), *zeros)
    assert not results.any()
    expected = torch.func.vjp(function, *inputs)[1](directions[0])
    torch.testing.assert_close(transpose(directions[0]), expected, rtol=1e-11, atol=1e-12)


@each_moving_method(among=DEGREES)
@pytest.mark.parametrize("derivative", [tangent, hessian_product])
def test_an_offset_costs_no_digits(extent, statistic, derivative):
    near, function = whole_numbers(statistic, (30, 3)), moving_function(extent, statistic, 0)
    directions = [(u * 64).round() for u in directions_of(near)]
    far = derivative(function, [x + 1e12 for x in near], [u + 1e12 for u in directions])
    assert_close_in_norm(far, derivative(function, near, directions), 1e-13)


@each_moving_method(KERNELS, ("skew", "kurtosis"))
@pytest.mark.parametrize("derivative", [tangent, hessian_product])
def test_an_offset_costs_a_shape_no_digits(extent, statistic, derivative):
    near, function = whole_numbers(statistic, (30, 3)), moving_function(extent, statistic, 0)
    far = derivative(function, [x + 1e12 for x in near], directions_of(near))
    assert_close_in_norm(far, derivative(function, near, directions_of(near)), 1e-12)


def plain_statistic(statistic, values, bias):
    """Of one window's values, in torch's ops. It is None where there is no derivative."""
    n = len(values)
    if statistic in ("logsumexp", "prod"):
        return values.logsumexp(0) if statistic == "logsumexp" else math.prod(values)
    p = 3 if statistic == "skew" else 4
    if values.min() == values.max() or (n < p and not bias):
        return None
    biased = ((values - values.mean()) / values.std(correction=0)).pow(p).mean()
    if bias:
        return biased
    return biased * (math.sqrt(n * (n - 1)) if p == 3 else (n * n - 1) / (n - 3)) / (n - 2)


@pytest.mark.parametrize("statistic", BY_RUNS)
@pytest.mark.parametrize("window", [1, 2, 5, 6, 13, 14, 30, 10**15])
@pytest.mark.parametrize(("center", "skipna", "bias"), [(False, True, False), (True, False, True)])
@pytest.mark.waits_in("IndexBackward0", "IndexPutImplBackward0")  # The reference masks values.
def test_windows_of_any_length(statistic, window, center, skipna, bias):
    x = random((13, 3), torch.float64)
    x[:6, 0], x[4, 1], x[7, 1], x[10, 2] = 0, 0, 0, nan
    after = (window - 1) // 2 if center else 0

    def function(x):
        windows = dw.rolling(x, window, 0, min_periods=1, center=center, skipna=skipna)
        return getattr(windows, statistic)(**{"bias": bias} if statistic in BY_RUNS[2:] else {})

    def plainly(x):
        results = x.nan_to_num(0).square() * 0
        for step, line in itertools.product(range(13), range(3)):
            values = x[max(step + after + 1 - window, 0) : step + after + 1, line]
            is_present = ~values.isnan()
            if is_present.any() if skipna else is_present.all():
                found = plain_statistic(statistic, values[is_present], bias)
                results[step, line] = 0 if found is None else found
        return results

    directions = directions_of([x])
    expected = torch.autograd.functional.jvp(plainly, x, directions[0])[1]
    torch.testing.assert_close(tangent(function, [x], directions), expected)
    expected = hessian_product(plainly, [x], directions)
    torch.testing.assert_close(hessian_product(function, [x], directions), expected)
    for empty in (x[:, :0], x[:0]):
        assert hessian_product(function, [empty], [empty]).shape == (1, *empty.shape)


@each_moving_method(KERNELS, (*DEGREES, "skew", "kurtosis"))
@pytest.mark.parametrize("order", [1, 2])
def test_any_scale_at_which_the_derivative_is_in_range(extent, statistic, order):
    near, function = whole_numbers(statistic, (14, 2)), moving_function(extent, statistic, 0)
    derivative, directions = (tangent, hessian_product)[order - 1], directions_of(near)
    expected = derivative(function, near, directions)
    for of_values in (-1060, -700, -400, 0, 400, 700, 1000):
        for of_directions in (-1000, -600, 0, 600, 1000):
            exponent = of_values * (DEGREES.get(statistic, 0) - order) + of_directions
            # A subnormal deviation has few digits, and so has whatever is divided by it.
            is_rounded = of_values < -1022 and (statistic, order) != ("std", 1)
            if abs(exponent) > 1000 or is_rounded:
                continue
            far = [x * 2.0**of_values for x in near]
            found = derivative(function, far, [u * 2.0**of_directions for u in directions])
            assert_close_in_norm(found * 2.0**-exponent, expected, 1e-11)


@pytest.mark.parametrize("extent", KERNELS)
def test_a_correlation_of_operands_of_very_different_sizes(extent):
    near, function = whole_numbers("corr", (14, 2)), moving_function(extent, "corr", 0)
    units, directions = (
        tensor([2.0**-700, 2.0**700], torch.float64).view(2, 1, 1),
        directions_of(near),
    )
    far = [list(torch.stack(each) * units) for each in (near, directions)]
    assert_close_in_norm(tangent(function, *far), tangent(function, near, directions), 1e-11)
    expected = hessian_product(function, near, directions)
    assert_close_in_norm(hessian_product(function, *far) * units, expected, 1e-11)


@each_moving_method(KERNELS, ("std", "corr", "slope", "skew", "kurtosis"))
def test_tangent_of_a_line_that_passes_through_every_scale(extent, statistic):
    """Along the input itself, a tangent is the result, or 0 if that is blind to scale."""
    sizes = torch.linspace(-1000, 1000, 400, dtype=torch.float64, device=DEVICE).exp2()
    first = {"skew": 2, "kurtosis": 3}.get(statistic, 1)  # Earlier results have too few values.
    x, *other = (each * sizes for each in operands(statistic, (400,), torch.float64, gaps=0))

    def function(x):
        return moving_function(extent, statistic, 0)(x, *other)[first:]

    expected = function(x) * (statistic in ("std", "slope"))
    torch.testing.assert_close(
        tangent(function, [x], [x]), expected, rtol=1e-11, atol=1e-11 * (statistic != "std")
    )


@each_moving_method(["rolling"], (*DEGREES, *BY_RUNS))
@pytest.mark.parametrize("spike", [1e15, inf])
def test_a_spike_spoils_nothing_else(extent, statistic, spike):
    calm = operands(statistic, (30,), torch.float64, gaps=0)
    spiked, directions = [x.clone() for x in calm], directions_of(calm)
    spiked[0][3] = spike

    def function(*inputs):
        return moving_function(extent, statistic, 0)(*inputs)[8:].square()

    for derivative in (tangent, hessian_product):
        found, expected = (derivative(function, x, directions) for x in (spiked, calm))
        assert_close_in_norm(found, expected, 1e-12)


@each_moving_method(["rolling"], ("sum", "mean", *DEGREES))
@pytest.mark.parametrize("value", [nan, -inf])
def test_a_tangent_that_is_not_finite_is_skipped_only_in_a_gap(extent, statistic, value):
    inputs = operands(statistic, (20,), torch.float64, gaps=0)
    function, directions = moving_function(extent, statistic, 0), directions_of(inputs)
    inputs[0][3] = nan
    expected = tangent(function, inputs, directions)
    directions[0][3], directions[0][10] = value, value
    expected[10:15] = nan if statistic in DEGREES else value
    assert_identical(tangent(function, inputs, directions), expected)


@each_moving_method(KERNELS, ("sum", "mean", "first", "last"))
def test_a_linear_statistic_keeps_an_infinite_tangent(extent, statistic):
    u, function = random((20, 3)), moving_function(extent, statistic, 0)
    u[0, 0], u[10, 1], u[10, 2], u[12, 2] = inf, -inf, inf, -inf
    x = random((20, 3), seed=1)
    assert_identical(tangent(function, [x], [u]), function(u).masked_fill(function(x).isnan(), 0))


@each_moving_method(KERNELS, SMOOTH_METHODS)
def test_an_undefined_result_has_a_tangent_of_0(extent, statistic):
    x, *other = operands(statistic, (6,), gaps=0)
    x[:2] = nan
    found = tangent(moving_function(extent, statistic, 0), [x, *other], directions_of([x, *other]))
    assert found[:2].tolist() == [0, 0]


@each_moving_method(KERNELS, (*DEGREES, *BY_RUNS))
@pytest.mark.parametrize("derivative", [tangent, hessian_product])
def test_float32_is_rounded_once(extent, statistic, derivative):
    narrow, function = operands(statistic, (40, 3)), moving_function(extent, statistic, 0)
    wide = [x.double() for x in narrow]
    found, expected = (derivative(function, x, directions_of(x)) for x in (narrow, wide))
    assert_close_in_norm(found.double(), expected, 2 * torch.finfo(torch.float32).eps)


def gradient_of_a_penalty(function, x, *other):
    (x,) = leaves([x])
    (gradient,) = torch.autograd.grad(function(x, *other).square().nansum(), x, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), x)


@each_moving_method(KERNELS, ("mean", "max", *DEGREES, *BY_RUNS))
@pytest.mark.skipif(DEVICE != "cpu" or bool(emulation.PATH), reason="counts the CPU's allocations")
def test_memory_is_a_few_times_the_input_s(extent, statistic):
    def function(x, *other):
        wide = {"window": 5000} if extent == "rolling" else {}
        return getattr(MOVING[extent](x, dim=0, **wide), statistic)(*other)

    inputs = operands(statistic, (1 << 15,))
    directions = directions_of(inputs)
    for derivative in (
        partial(gradient_of_a_penalty, function, *inputs),
        partial(tangent, function, inputs, directions),
    ):
        assert peak_allocated(derivative) <= 40 * sum(x.nbytes for x in inputs)


@pytest.mark.parametrize("statistic", ["skew", "kurtosis"])
def test_a_second_derivative_of_a_shape_follows_the_scale_of_its_own_windows(statistic):
    """The line's largest direction, divided by its smallest variance, is far out of range."""
    x, u, grad = (random((3, 12), torch.float64, seed) for seed in range(3))
    x[:, -1] = math.nan  # This parts the three stretches.
    scales = x.new_tensor([2.0**-800, 1, 2.0**800])[:, None]

    def second(x, u):
        x = x.flatten().requires_grad_()
        results = getattr(dw.rolling(x, 5), statistic)()
        (first,) = torch.autograd.grad(results, x, grad.flatten(), create_graph=True)
        return torch.autograd.grad(first, x, u.flatten())[0].view(3, 12)

    torch.testing.assert_close(second(x * scales, u * scales) * scales, second(x, u))
