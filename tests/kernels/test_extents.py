"""What holds for every extent alike: constants, second operands, and the range of derivatives."""

import math

import numpy as np
import pytest
import torch

import dimwise as dw
from extent_checks import MOVING, gradients, operands, statistics_of
from functions import Decomposing
from reference.accuracy import widen
from tensors import assert_identical, random, tensor, with_gaps

inf = math.inf


def _halves(x, dim):
    return tensor([0, x.shape[dim] // 2, x.shape[dim]])


# Each takes the input and `dim`.
EXTENTS = {
    **MOVING,
    "labels": lambda x, dim: dw.groupby(x, tensor([0, 1] * x.shape[dim])[: x.shape[dim]], dim),
    "offsets": lambda x, dim: dw.groupby(x, offsets=_halves(x, dim), dim=dim),
}
each_extent = pytest.mark.parametrize("extent", EXTENTS)
each_pair = pytest.mark.parametrize("statistic", ["cov", "corr", "slope"])
# The degree to which the gradient of each statistic is homogeneous in the values.
DEGREES = {"var": 1, "std": 0, "cov": 1, "corr": -1, "skew": -1, "kurtosis": -1, "slope": -1}
each_moment = pytest.mark.parametrize(
    ("extent", "statistic"),
    [(extent, s) for extent in EXTENTS for s in statistics_of(extent) if s in DEGREES],
)


def function_of(extent, statistic, dim=0):
    return lambda x, *other: getattr(EXTENTS[extent](x, dim=dim), statistic)(*other)


def assert_close_in_norm(actual, expected, tolerance):
    size = expected.nan_to_num(0).abs().max().item()
    assert 0 < size < math.inf
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * size, equal_nan=True)


@each_extent
@pytest.mark.parametrize("shape", [(7, 1), (3001, 1), (100, 1000)], ids=str)
def test_the_mean_of_a_constant_is_that_constant(extent, shape):
    for first in (0.1, 100.1, -1 / 3, 1.7e308, 7e-320):
        values = first * tensor([1 - k / 2000 for k in range(shape[1])], torch.float64)
        x = values.expand(shape).contiguous()
        for given in (x, with_gaps(x)):
            means = function_of(extent, "mean")(given)
            assert ((means == values) | means.isnan()).all()
            assert (means == values).sum() >= means.numel() // 2


def test_a_window_that_has_become_constant():
    x = tensor([5, 0.1, 0.1, 0.1], torch.float64)
    assert dw.rolling(x, 3).mean()[-1] == 0.1
    assert_identical(dw.ewm(x, alpha=1).mean(), x)


@each_extent
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_series_has_a_correlation_of_exactly_1_with_itself(extent, dtype):
    for shape in ((9001,), (300, 19)):
        x = with_gaps(random(shape, dtype) + 1000)
        for sign in (1, -1):
            found = function_of(extent, "corr")(x, sign * x)
            assert found[~found.isnan()].unique().tolist() == [sign]


@each_extent
def test_second_derivatives_of_a_correlation_of_equal_sides(extent):
    x = random((8,), torch.float64)

    def hessian(other):
        return torch.func.hessian(lambda x: function_of(extent, "corr")(x, other)[-1])(x)

    torch.testing.assert_close(hessian(x), hessian(3 * x))


@each_extent
@each_pair
def test_dim_is_the_input_s_whatever_dims_the_other_adds(extent, statistic):
    market, returns = random((8,)), random((8, 8), seed=1)  # so that the wrong dim would fit too
    expected = function_of(extent, statistic, 1)(market.expand(8, 8), returns)
    assert_identical(function_of(extent, statistic, 0)(market, returns), expected)

    named, others = dw.Named(market, ("time",)), dw.Named(returns, ("asset", "time"))
    for own, other in (
        (named, others),
        (named, others.T),
        (market, others),
        (dw.Named(market[:, None], ("time", "asset")), others),
    ):
        found = function_of(extent, statistic, 0)(own, other)
        torch.testing.assert_close(found.permute("asset", "time").tensor, expected, equal_nan=True)


@pytest.mark.parametrize("statistic", ["cov", "corr"])  # which are symmetric
def test_extents_by_name_beside_more_dims(statistic):
    market = dw.Named(random((8,)), ("time",))
    returns = dw.Named(random((8, 8), seed=1), ("asset", "time"))
    month = dw.Named(tensor([0, 1] * 4), ("time",))
    for extent in (lambda x: x.rolling(time=3), lambda x: x.groupby(month, name="month")):
        found = getattr(extent(market), statistic)(returns)
        expected = getattr(extent(returns), statistic)(market)
        assert found.names == expected.names
        torch.testing.assert_close(found.tensor, expected.tensor, equal_nan=True)


@each_extent
@each_pair
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_an_integer_operand_is_not_rounded_in_derivatives(extent, statistic, dtype):
    x, steps = random((12,), dtype), random((12,), torch.int8, seed=1).long()
    function = function_of(extent, statistic)
    for create_graph in (False, True):
        for of in (lambda x, t: function(x, t), lambda x, t: function(t, x)):  # noqa: PLW0108
            far, near = (
                gradients(lambda x, t=t, of=of: of(x, t), [x], create_graph)[0]
                for t in (steps + 1_700_000_000, steps.double())
            )
            assert_close_in_norm(far, near, 1e-6)


@each_moment
@pytest.mark.parametrize("exponent", [-1030, -600, -300, 300, 600, 1000])
def test_gradients_at_any_scale(extent, statistic, exponent):
    """Scaling by a power of two changes no digit, and these values have few enough to lose none."""
    near = [(x * 64).round() for x in operands(statistic, (20, 9), torch.float64)]
    exponent = max(exponent, -1000) if DEGREES[statistic] else exponent
    unit = 2.0**exponent
    function = function_of(extent, statistic)
    far = gradients(function, [x * unit for x in near])
    for actual, expected in zip(far, gradients(function, near), strict=True):
        assert_close_in_norm(actual, expected * unit ** DEGREES[statistic], 1e-12)


@pytest.mark.parametrize(
    ("extent", "statistic"),
    [(extent, "std") for extent in EXTENTS]
    + [(e, s) for e in ("rolling", "expanding", "labels") for s in ("corr", "kurtosis", "slope")]
    + [("ewm", "corr"), ("offsets", "skew")],
)
@pytest.mark.parametrize("exponent", [-990, -600, 600, 1000])
def test_other_modes_at_any_scale(extent, statistic, exponent):
    near, unit = operands(statistic, (9, 2), torch.float64), 2.0**exponent
    far, function = [x * unit for x in near], function_of(extent, statistic)
    factor = unit ** DEGREES[statistic]
    assert_close_in_norm(
        gradients(function, far, create_graph=True)[0], gradients(function, near)[0] * factor, 1e-11
    )
    tangents = tuple(random(x.shape, torch.float64, seed=3 + k) for k, x in enumerate(near))
    changes = [torch.func.jvp(function, tuple(inputs), tangents)[1] for inputs in (far, near)]
    assert_close_in_norm(changes[0], changes[1] * factor, 1e-11)
    with Decomposing():
        decomposed, gradient = function(*far), gradients(function, far, create_graph=True)[0]
    assert_close_in_norm(decomposed, function(*far), 1e-12)
    assert_close_in_norm(gradient, gradients(function, near)[0] * factor, 1e-11)


@each_extent
@pytest.mark.parametrize("statistic", ["var", "cov"])
@pytest.mark.parametrize("unit", [2.0**-600, 2.0**490, 2.0**665])
def test_graph_of_a_variance_whose_squares_leave_the_range(extent, statistic, unit):
    near = [(x * 64).round() for x in operands(statistic, (9, 2), torch.float64)]
    function = function_of(extent, statistic)
    found, *_ = gradients(function, [(x + 2**30) * unit for x in near], create_graph=True)
    assert_close_in_norm(found, gradients(function, near)[0] * unit, 1e-11)


@pytest.mark.parametrize("extent", ["rolling", "expanding", "offsets"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, inf, 2], [inf, 0, 0]),
        ([-inf, 2, 3], [6, -inf, -inf]),
        ([inf, -inf, 3], [-inf, inf, -inf]),
        ([0, 0, inf], [0, 0, 0]),
    ],
    ids=str,
)
def test_gradient_of_a_product_with_infinities(extent, values, expected):
    def product(x):
        groups = dw.groupby(x, offsets=tensor([0, 3]))
        return (groups if extent == "offsets" else EXTENTS[extent](x, dim=0)).prod()[-1]

    x = tensor(values, torch.float64, requires_grad=True)
    assert_identical(product(x).detach(), x.detach().prod())
    for create_graph in (False, True):
        assert torch.autograd.grad(product(x), x, create_graph=create_graph)[0].tolist() == expected
    assert torch.func.jacfwd(product)(x).tolist() == expected


@each_moment
def test_other_modes_beside_a_subnormal_value(extent, statistic):
    x, *other = operands(statistic, (12,), torch.float64, gaps=0)
    x[6] = 1e-320

    def function(x):
        return function_of(extent, statistic)(x, *other)

    (expected,) = gradients(function, [x])
    (found,) = gradients(lambda x: function(x) * 2.0**-70, [x], create_graph=True)
    assert_close_in_norm(found * 2.0**70, expected, 1e-11)
    tangent = random(x.shape, torch.float64, seed=3)
    small, large = (torch.func.jvp(function, (x,), (tangent * k,))[1] for k in (1, 2.0**70))
    assert_close_in_norm(large, small * 2.0**70, 1e-14)


def exact_derivative(statistic, w, x, y):
    """Of one result by x, and its natural size. A long double has the range for all its powers."""
    n = w.sum()
    dx, dy = x - w @ x / n, y - w @ y / n
    xx, yy = w @ dx**2, w @ dy**2
    if statistic == "std":
        return w * dx / np.sqrt(xx * n), 1
    if statistic == "corr":
        return w * (dy - dx * (w @ (dx * dy)) / xx) / np.sqrt(xx * yy), 1 / np.sqrt(xx)
    return 4 * n * w * (dx**3 - w @ dx**3 / n - dx * (w @ dx**4) / xx) / xx**2, 1 / np.sqrt(xx)


@pytest.mark.parametrize(
    ("extent", "statistic"),
    [(e, s) for e in ("rolling", "expanding") for s in ("std", "corr", "kurtosis")]
    + [("ewm", "std"), ("ewm", "corr")],
)
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("length", [12, 400])
@pytest.mark.parametrize("create_graph", [False, True])
def test_gradients_of_a_line_that_passes_through_every_scale(
    extent, statistic, direction, length, create_graph
):
    sizes = tensor(2.0 ** np.linspace(-900, 900, length)[::direction], torch.float64)
    inputs = [random((length,), torch.float64, seed) * sizes for seed in (0, 1)]
    (x, y), steps = map(widen, inputs), np.arange(length)
    options = {"std": {"correction": 0}, "corr": {"other": inputs[1]}, "kurtosis": {"bias": True}}

    def function(x):
        return getattr(EXTENTS[extent](x, dim=0), statistic)(**options[statistic])[4:]

    grad = widen(random((length - 4,), torch.bfloat16, seed=7))
    expected, bound = np.zeros_like(x), np.zeros_like(x)
    for step in range(4, length):
        covered = steps[step - 4 if extent == "rolling" else 0 : step + 1]
        weights = np.longdouble(1 - 0.3 if extent == "ewm" else 1) ** (step - covered)
        derivative, size = exact_derivative(statistic, weights, x[covered], y[covered])
        expected[covered] += grad[step - 4] * derivative
        bound[covered] += 1e-11 * abs(grad[step - 4]) * np.maximum(abs(derivative).max(), size)
    if create_graph:  # Each gradient is then scaled by its element on the way, and can underflow.
        bound += 1e-320 / np.maximum(abs(x), 2.0**-900)
    (found,) = gradients(function, inputs[:1], create_graph)
    np.testing.assert_array_less(abs(widen(found) - expected) / bound, 1)


@pytest.mark.parametrize("statistic", ["mean", "var", "std", "corr"])
@pytest.mark.parametrize("alpha", [1e-8, 1e-20, 1e-100])
def test_gradient_of_an_ewm_that_barely_moves(statistic, alpha):
    inputs = operands(statistic, (9,), torch.float64, gaps=0)

    def function(x, *other):
        return getattr(dw.ewm(x, alpha=alpha, adjust=False), statistic)(*other)

    def plainly(x, y=None):
        weights = alpha * (1 - alpha) ** torch.arange(8.0, -1, -1, dtype=x.dtype, device=x.device)
        weights[0] /= alpha
        dx, dy = (v - v[0] - weights @ (v - v[0]) for v in (x, x if y is None else y))
        variance = weights @ dx**2 / (2 * weights[1:] @ weights.cumsum(0)[:-1])
        correlation = weights @ (dx * dy) / (weights @ dx**2).sqrt() / (weights @ dy**2).sqrt()
        return {"mean": weights @ x, "var": variance, "std": variance.sqrt()}.get(
            statistic, correlation
        )

    found = gradients(lambda *given: function(*given)[-1], inputs)
    torch.testing.assert_close(found, gradients(plainly, inputs), rtol=1e-9, atol=0)


def test_gradient_of_a_float32_ewm_deviation_that_has_decayed():
    x = tensor([107] + [100.1] * 1499, requires_grad=True)
    deviation = dw.ewm(x, alpha=0.1).std()[-1]
    (found,) = torch.autograd.grad(deviation, x)
    # The deviation is proportional to the first value's distance, and blind to a common shift.
    first = deviation.item() / (x[0] - x[1]).item()
    weights = 0.1 * 0.9 ** torch.arange(1498.0, -1, -1, dtype=torch.float64, device=x.device)
    assert_close_in_norm(found.double(), torch.cat([weights.new_ones(1), -weights]) * first, 1e-6)
