"""What weights mean: counts, analytic weights, no freedom, and the dim that they land on."""

import math
import warnings
from fractions import Fraction

import pytest
import torch

import dimwise as dw
from op_table import DOUBLY_WEIGHTED, OPS, each_op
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


@pytest.mark.parametrize("function", [dw.sum, dw.mean, dw.nansum, dw.nanmean, *FAMILY])
def test_weights_that_may_be_meant_for_another_dim(function):
    x, weights = random((3, 3)), tensor([1.0, 2, 3])

    def train(x, dim, weights):
        leaves = x.clone().requires_grad_(), weights.clone().requires_grad_()
        as_tuple(function(leaves[0], dim, weights=leaves[1]))[0].sum().backward()

    for call in (lambda: function(x, 0, weights=weights), lambda: train(x, 0, weights)):
        (text,) = caught(call)[1]
        assert "weights[:, None]" in text
    assert_identical(
        caught(lambda: function(x, 0, weights=weights))[0], function(x, 0, weights=weights[None])
    )
    for arguments in (
        (x, 1, weights),
        (x, None, weights),
        (x, 0, weights[:, None]),
        (x, 0, weights[None]),
        (x[:2], 0, weights),
        (x, 0, weights[2:]),
    ):
        assert caught(lambda: train(*arguments))[1] == []  # noqa: B023


@pytest.mark.skipif(DEVICE != "cpu", reason="it would wait for the card")
@pytest.mark.parametrize("function", FAMILY)
def test_negative_aweights_are_refused(function):
    x, aweights = tensor([1.0, 2, 3]), tensor([0.5, -0.25, math.nan])
    for given, weights in ((x, None), (x, x), (x.clone().requires_grad_(), None)):
        with pytest.raises(RuntimeError, match=r"aweights cannot be negative, but one is -0\.25"):
            function(given, weights=weights, aweights=aweights)
