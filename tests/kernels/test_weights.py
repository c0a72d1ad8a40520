"""What weights mean: counts, analytic weights, no freedom, and the dim that they land on."""

import math
import warnings
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import dimwise as dw
import emulation
from functions import Calling, Decomposing, leaves
from op_table import DOUBLY_WEIGHTED, OPS, each_op
from parts import in_parts
from tensors import DEVICE, FLOATS, as_tuple, assert_identical, random, tensor

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

FAMILY = (dw.var, dw.std, dw.var_mean, dw.std_mean, dw.nanvar, dw.nanstd)


def caught(function):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        return function(), [str(warning.message) for warning in seen]


@pytest.mark.parametrize("function", FAMILY)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_weights_that_add_up_to_the_correction(function, dtype, requires_grad):
    areas = random((50, 37), torch.float64).exp().to(dtype)
    for weights in (tensor([0.2, 0.3, 0.5], dtype), areas / areas.sum(1, True)):
        x = random(weights.shape, torch.float64).requires_grad_(requires_grad)
        results, said = caught(lambda: function(x, -1, weights=weights))  # noqa: B023
        spread = as_tuple(results)[0]
        assert (spread.isnan() if "nan" in function.__name__ else spread == math.inf).all()
        assert ["aweights=" in text for text in said] == ([True] if DEVICE == "cpu" else [])
        if requires_grad:
            assert not torch.autograd.grad(spread.sum(), x)[0].isfinite().all()


def test_weights_with_freedom_draw_no_warning():
    x = tensor([[1.0, 2, 3], [math.nan, 2, 3], [1, 2, 3]])
    weights = tensor([[0.25, 0.25, 0.5 + 2**-12], [1, 1, 1], [0, 0, 0]])
    result, said = caught(lambda: dw.var(x, 1, weights=weights))
    assert (said, result.isfinite().tolist()) == ([], [True, False, False])
    assert caught(lambda: dw.var(x[0], weights=tensor([0.2, 0.3, 0.5]), correction=0))[1] == []


def test_aweights_of_areas():
    variance = dw.var(tensor([1.0, 2, 3]), aweights=tensor([0.2, 0.3, 0.5]))
    assert variance.item() == pytest.approx(0.98387, abs=5e-6)


@pytest.mark.parametrize("correction", [0, 1, 2])
@pytest.mark.parametrize("counted", [False, True])
def test_aweights_mean_what_they_do_in_cov(correction, counted):
    x, aweights = random((3, 500), torch.float64), random((500,), torch.float64, seed=1).exp()
    counts = (random((500,), seed=2).abs() * 2).long() if counted else None
    expected = torch.cov(x, correction=correction, fweights=counts, aweights=aweights).diagonal()
    for function in FAMILY:
        for given in (x, x.clone().requires_grad_()):
            results = function(given, 1, correction=correction, weights=counts, aweights=aweights)
            power = 2 if "std" in function.__name__ else 1
            torch.testing.assert_close(as_tuple(results)[0] ** power, expected, rtol=1e-13, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("options", [{}, {"weights": torch.tensor(1)}], ids=["alone", "counted"])
def test_one_aweight_that_is_nearly_all(dtype, options):
    x, aweights = tensor([1.0, 2, 4, 8], dtype), tensor([1e-20, 1, 3e-21, 2e-19], dtype)
    pairs = [(Fraction(v), Fraction(w)) for v, w in zip(x.tolist(), aweights.tolist(), strict=True)]
    total = sum(w for _, w in pairs)
    mean = sum(v * w for v, w in pairs) / total
    freedom = total - sum(w * w for _, w in pairs) / total
    exact = float(sum((v - mean) ** 2 * w for v, w in pairs) / freedom)
    options = {name: value.to(DEVICE) for name, value in options.items()}
    result = dw.var(x, aweights=aweights, **options).item()
    assert result == pytest.approx(exact, rel=8 * torch.finfo(dtype).eps)


def test_a_lone_aweight_leaves_no_freedom():
    x, aweights = tensor([[1.0, 2], [3, 5]]), tensor([[0.3, 0], [1, 2]])
    for leaf in (x, x.clone().requires_grad_()):
        assert_identical(dw.var(leaf, 1, aweights=aweights), tensor([math.nan, 2]))
    dw.var(leaf, 1, aweights=aweights.requires_grad_())[1].backward()
    torch.testing.assert_close(leaf.grad, tensor([[0.0, 0], [-2, 2]]))
    torch.testing.assert_close(aweights.grad, torch.zeros_like(aweights))


WEIGHTED = [OPS[name] for name in ("std_mean analytic", "nanvar weighted", "nanmean weighted")]


@each_op([*WEIGHTED, *DOUBLY_WEIGHTED])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex128])
def test_long_slices(op, dtype):
    for shape in ((70_001,), (40, 1031), (9001, 12)):
        x = op.input(shape, dtype) + 1000
        for options in op.calls(x):
            op.check(x, **options)


def test_derivatives_by_both_weights():
    x = random((3, 9), torch.float64)
    holes = torch.where(random(x.shape, seed=11) > 0.8, math.nan, 0)
    inputs = [
        t.requires_grad_() for t in (x, x[0].abs() + 1, random(x.shape, x.dtype, seed=1).exp() ** 2)
    ]

    def function(x, weights, aweights):
        return dw.nanstd(x + holes, 1, weights=weights, aweights=aweights)

    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs)


MASKED = (dw.amax, dw.amin, dw.argmax, dw.argmin, dw.logsumexp)
with_cpu_kernels = pytest.mark.skipif(
    DEVICE != "cpu" or bool(emulation.PATH), reason="CUDA has a device assertion instead"
)
each_use_of_weights = pytest.mark.parametrize(
    ("function", "name"),
    [(f, "weights") for f in (dw.sum, dw.mean, dw.nansum, dw.nanmean, *FAMILY, *MASKED)]
    + [(f, "aweights") for f in FAMILY],
)


def weights_for(function, length):
    weights = random((length,), torch.float64, seed=1).exp() + 1
    return weights > weights.min() if function in MASKED else weights


def with_derivatives(function, inputs):
    """The results, then the gradients, then the tangents."""
    inputs = [each.clone().requires_grad_(each.is_floating_point()) for each in inputs]
    results = as_tuple(function(*inputs))
    if not results[0].requires_grad:
        return results
    wanted = [each for each in inputs if each.requires_grad]
    gradients = torch.autograd.grad(sum(each.square().sum() for each in results), wanted)
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(t, t.cos()) if t.requires_grad else t for t in inputs]
        tangents = [forward_ad.unpack_dual(each).tangent for each in as_tuple(function(*duals))]
    return (*results, *gradients, *tangents)


@each_use_of_weights
@pytest.mark.parametrize(("shape", "dim"), [((5, 3), 0), ((5, 1), 0), ((5, 5, 3), -2)], ids=str)
def test_1d_weights_run_along_the_reduced_dim(function, name, shape, dim):
    inputs = random(shape, torch.float64), weights_for(function, 5)

    def plain(x, weights):
        return function(x, dim, **{name: weights})

    expected = with_derivatives(lambda x, weights: plain(x, weights[:, None]), inputs)
    assert_identical(with_derivatives(plain, inputs), expected)
    count = len(as_tuple(plain(*inputs)))
    with Decomposing():
        torch.testing.assert_close(as_tuple(plain(*inputs)), expected[:count])
    for in_dims in ((0, None), (None, 0), (0, 0)):
        batch = [
            t if d is None else t.expand(5, *t.shape) for t, d in zip(inputs, in_dims, strict=True)
        ]
        found = as_tuple(torch.vmap(plain, in_dims)(*batch))
        torch.testing.assert_close(tuple(each[3] for each in found), expected[:count])


def test_1d_weights_as_in_numpy():
    x, weights = random((5, 3), torch.float64), weights_for(dw.mean, 5)
    expected = tensor(np.average(x.cpu(), 0, weights.cpu()))
    torch.testing.assert_close(dw.mean(x, 0, weights=weights), expected)
    torch.testing.assert_close(dw.mean(x, 0, weights=weights, out=x[0].clone()), expected)
    named = dw.Named(x, ("time", "site"))
    torch.testing.assert_close(named.mean("time", weights=weights).tensor, expected)
    both = {"weights": weights.round().long(), "aweights": weights}
    expected = torch.cov(x.T, fweights=both["weights"], aweights=weights).diagonal()
    for given in (x, x.clone().requires_grad_()):
        torch.testing.assert_close(dw.var(given, 0, **both), expected)


def test_1d_weights_with_dynamic_sizes():
    def spread(x, weights):
        return dw.std(x, 0, weights=weights) + dw.mean(x, 0, weights=weights)

    def inputs_of(length):
        return random((length, 3), torch.float64), weights_for(dw.std, length)

    time = {0: torch.export.Dim("time")}
    program = torch.export.export(Calling(spread), (inputs_of(5),), dynamic_shapes=((time, time),))
    lowered = program.run_decompositions(dw.decompositions())
    torch.testing.assert_close(lowered.module()(inputs_of(8)), spread(*inputs_of(8)))
    compiled = torch.compile(spread, backend="aot_eager", fullgraph=True, dynamic=True)
    for length in (5, 8):
        inputs = leaves(inputs_of(length))
        found, expected = (
            torch.autograd.grad(f(*inputs).sum(), inputs) for f in (compiled, spread)
        )
        torch.testing.assert_close(found, expected)


@each_use_of_weights
def test_1d_weights_that_fit_two_dims_are_refused(function, name):
    x, weights = random((3, 3)), weights_for(function, 3)
    remedy = rf"fit both .* {name}\[:, None\]; for the last dim, pass {name}\[None\]"
    for call in (
        lambda: function(x, 0, **{name: weights}),
        lambda: function(x.clone().requires_grad_(), 0, **{name: weights}),
        lambda: function(x.expand(2, 3, 3), (0, 1), **{name: weights}),
        lambda: torch.vmap(lambda x: function(x, 0, **{name: weights}))(x[None]),
    ):
        with pytest.raises(RuntimeError, match=remedy):
            call()
    for given, dim in ((x, 1), (x, None), (x[:2], 0)):
        found, expected = (function(given, dim, **{name: w}) for w in (weights, weights[None]))
        assert_identical(found, expected)


@with_cpu_kernels
@pytest.mark.parametrize("function", FAMILY)
@pytest.mark.parametrize(("name", "other"), [("weights", "aweights"), ("aweights", "weights")])
def test_negative_weights_are_refused(function, name, other):
    x, weights = tensor([1.0, 2, 3]), tensor([5, -0.25, math.nan])
    message = rf"(var|std)\w*\(\): {name} cannot be negative, but one is -0\.25"
    out = [x.new_ones(2) for _ in as_tuple(function(x))]
    for call in (
        lambda: function(x, **{name: weights}),
        lambda: function(x, **{name: weights, other: x}),
        lambda: function(x.clone().requires_grad_(), **{name: weights.double()}),
        lambda: function(x.expand(2, 3), **{name: weights.expand(2, 3)}),
        lambda: function(x, **{name: weights}, out=out[0] if len(out) == 1 else tuple(out)),
        lambda: torch.vmap(lambda w: function(x, **{name: w}))(torch.stack([x, weights])),
    ):
        with pytest.raises(RuntimeError, match=message):
            call()
    assert all(each.tolist() == [1, 1] for each in out)
    with Decomposing():
        assert as_tuple(function(x, **{name: tensor([5, -1, 5])}))[0].isnan()


@with_cpu_kernels
@pytest.mark.parametrize("function", [dw.var, dw.nanstd])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64, torch.complex64])
def test_one_slightly_negative_weight_is_found(function, dtype):
    for shape, dim in (((70_001,), 0), ((300, 41), 0), ((41, 300), 1), ((900, 3), 1)):
        for place in (0, 1234, -1):
            x, weights = random(shape, dtype), random(shape, dtype.to_real()).exp() + 1
            weights.view(-1)[place] = -1e-30
            if function is dw.nanstd:
                x.view(-1)[place] = math.nan
            with pytest.raises(RuntimeError, match="weights cannot be negative"):
                function(x, dim, weights=weights)


@with_cpu_kernels
def test_negative_weights_are_refused_when_compiled():
    compiled = torch.compile(lambda x, w: dw.var(x, weights=w), backend="aot_eager", fullgraph=True)
    x = tensor([1.0, 2, 4]).requires_grad_()
    assert compiled(x, tensor([1, 1, 0])) == 0.5
    with pytest.raises(RuntimeError, match="weights cannot be negative, but one is -1"):
        compiled(x, tensor([1, -1, 3]))


def test_sums_and_means_take_weights_of_any_sign():
    x, weights = tensor([1.0, 2, 4]), tensor([1.0, -1, 2])
    assert (dw.sum(x, weights=weights), dw.mean(x, weights=weights)) == (7, 3.5)


@pytest.mark.parametrize("function", [dw.var, dw.std_mean, dw.nanstd])
@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("exponent", [-1070, -565, 565, 1020])
@pytest.mark.parametrize("size", [1e-100, 1e100])
def test_aweights_of_any_scale(function, counted, exponent, size):
    x = random((2, 700), torch.float64) * size
    aweights = random((700,), torch.uint8, seed=1).remainder(8).double()
    counts = random((700,), torch.uint8, seed=2) if counted else None
    if function is dw.nanstd:  # whose weight must not set the scale
        x[:, 3] = math.nan

    def spread(x, aweights):
        return as_tuple(function(x, 1, weights=counts, aweights=aweights))

    scaled = aweights * 2.0**exponent
    scaled[3] = 1.0 if function is dw.nanstd else scaled[3]
    compare = partial(torch.testing.assert_close, rtol=1e-13, atol=0)
    compare(spread(x, scaled), spread(x, aweights))
    found, expected = leaves([x, scaled]), leaves([x, aweights])
    for inputs in (found, expected):
        spread(*inputs)[0].sum().backward()
    compare(found[0].grad, expected[0].grad, rtol=1e-10)
    by_weight = expected[1].grad * 2.0 ** (-exponent // 2) * 2.0 ** -(exponent // 2)
    if 1e-290 < by_weight.abs().max() < 1e290:
        compare(found[1].grad, by_weight, rtol=1e-9)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_each_slice_has_its_own_scale_of_aweights(dtype):
    x, aweights = (
        random((3, 9001), dtype),
        random((9001,), torch.float64, seed=1).exp().sort().values,
    )
    scales = tensor([[1e-170], [1], [1e170]], torch.float64)
    expected = dw.var(x, 1, aweights=aweights)
    for found in (
        dw.var(x, 1, aweights=aweights * scales),
        dw.var(x.T.contiguous(), 0, aweights=(aweights * scales).T.contiguous()),
        in_parts(dw.var, x, 1, aweights=aweights * scales),
    ):
        torch.testing.assert_close(found, expected, rtol=1e-14, atol=0)
