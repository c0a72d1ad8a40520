"""The kernels of first derivatives, against their expansions, which a second derivative uses."""

import math

import pytest
import torch

import dimwise as dw
from functions import as_function, inexact_results, leaves
from op_table import (
    DIFFERENTIABLE,
    DOUBLY_WEIGHTED,
    NARROWED,
    OPS,
    each_op,
    each_op_and_dtype,
    whole_dim,
)
from tensors import random, tensor

pytestmark = pytest.mark.filterwarnings("ignore:.*(degrees of freedom|1-D weights)")

IN_PIECES = [
    OPS[name]
    for name in (
        "cumprod",
        "cumprod directed",
        "nancumprod",
        "logcumsumexp directed",
        "linear_recurrence",
        "mean weighted",
        "gradient",
    )
]


def finite_or_nan(x):
    """Whether infinities meet and give NaN depends on how a scan is cut up."""
    return x.masked_fill(x.isinf(), math.nan)


def check_against_expansion(op, x, options):
    function, inputs = as_function(op, x, options)
    inputs = (x.detach().requires_grad_(), *leaves(inputs[1:]))
    results = inexact_results(function)(*inputs)
    grads = [random(r.shape, r.dtype, seed=3) * (random(r.shape, seed=4) > -1) for r in results]
    fused = torch.autograd.grad(results, inputs, grads, retain_graph=True)
    expanded = torch.autograd.grad(results, inputs, grads, create_graph=True)
    for actual, expected in zip(fused, expanded, strict=True):
        eps = max(torch.finfo(actual.dtype).eps, 1e-11)
        largest = expected.detach().abs().nan_to_num(0, 0).max().item()
        torch.testing.assert_close(
            finite_or_nan(actual),
            finite_or_nan(expected.detach()),
            rtol=0,
            atol=eps * largest,
            equal_nan=True,
            msg=lambda text: f"{options!s:.200} {text}",
        )


@each_op_and_dtype(
    whole_dim(DIFFERENTIABLE), (torch.float16, torch.float32, torch.float64, torch.complex64)
)
def test_in_each_kind_of_tile(op, dtype):
    for shape in ((150, 5), (4, 2100), (5, 4, 70)):
        x = op.input(shape, dtype)
        for view in (x, x.transpose(0, -1)):
            for options in op.calls(view):
                check_against_expansion(op, view, options)


@each_op([*whole_dim(DIFFERENTIABLE), *DOUBLY_WEIGHTED])
@pytest.mark.parametrize("special", [0, math.inf, -math.inf, math.nan])
def test_among_special_values(op, special):
    x = op.input((12, 20), torch.float64)
    x[2, 3] = x[5, 7] = x[5, 11] = x[8] = special
    for options in op.calls(x):
        check_against_expansion(op, x, options)


@each_op(IN_PIECES)
@pytest.mark.parametrize("shape", [(300_001,), (700, 600), (20, 20_000), (3, 300, 530)], ids=str)
def test_across_pieces(op, shape):
    x = op.input(shape, torch.float64)
    for options in op.calls(x):
        check_against_expansion(op, x, options)


@each_op(DOUBLY_WEIGHTED)
@pytest.mark.parametrize("shape", [(), (40_001,), (70, 600), (20, 3000)], ids=str)
def test_both_weights_across_pieces(op, shape):
    x = op.input(shape, torch.float64)
    for options in op.calls(x):
        op.check(x, **options)
        check_against_expansion(op, x, options)


@each_op(NARROWED)
@pytest.mark.parametrize("shape", [(7, 5), (40_001,), (700, 600)], ids=str)
def test_a_narrowing_dtype_has_the_gradients_of_the_narrowed_values(op, shape):
    x = op.input(shape, torch.float64)
    for options in op.calls(x):
        found = []
        for given, dtype in ((x, torch.float32), (x.float().double(), None)):
            function, inputs = as_function(op, given, options | {"dtype": dtype})
            inputs = leaves(inputs)
            (result,) = function(*inputs)
            grad = random(result.shape, seed=3).to(result.dtype)
            found.append(torch.autograd.grad(result, inputs, grad))
        torch.testing.assert_close(*found, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("name", ["prod", "cumprod"])
@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_factor_that_narrowing_rounds_beyond_float16_stays_finite(name, is_grouped, create_graph):
    """As a bfloat16, 65504 is 65536."""
    x = tensor([65504, 0.25, 0.5, 2**-14], torch.float16).requires_grad_()
    if is_grouped:
        groups = dw.groupby(x, tensor([0] * 4, torch.int64), 0, num_groups=1)
        products = getattr(groups, name)(dtype=torch.bfloat16)
    else:
        products = getattr(dw, name)(x, 0, dtype=torch.bfloat16)
    (gradient,) = torch.autograd.grad(products.view(-1)[-1], x, create_graph=create_graph)
    assert gradient.tolist() == [2**-17, 2, 1, 8192]


@pytest.mark.parametrize("name", ["var", "std"])
def test_the_mean_given_for_an_empty_slice_has_no_effect(name):
    mean = random(()).requires_grad_()
    result = getattr(dw, name)(random((0,)), mean=mean)
    assert torch.autograd.grad(result, mean, torch.zeros_like(result))[0] == 0


def test_a_shared_weight_of_zero_hides_what_is_not_finite_from_its_own_gradient():
    x, weights = random((40, 30)), random((30,))
    x[5, 3], weights[3] = math.nan, 0
    (gradient,) = torch.autograd.grad(dw.sum(x, 1, weights=weights.requires_grad_()).sum(), weights)
    torch.testing.assert_close(gradient, x.nansum(0))
