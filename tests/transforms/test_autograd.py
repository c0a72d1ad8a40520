"""Reverse mode, forward mode and second order, against finite differences."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import dimwise as dw
from functions import (
    as_function,
    check_derivatives,
    inexact_results,
    leaves,
    smooth_input,
    without_gaps,
)
from op_table import DIFFERENTIABLE, OPS, each_op, each_op_and_dtype
from tensors import assert_identical, random, tensor

pytestmark = pytest.mark.filterwarnings("ignore:.*(degrees of freedom|torch.jit.script)")


@each_op_and_dtype(DIFFERENTIABLE, (torch.float64, torch.complex128))
def test_against_finite_differences(op, dtype):
    x = smooth_input(op, (7, 8), dtype)
    for options in op.calls(x):
        function, inputs = as_function(op, x, options, torch.float64)
        function = inexact_results(without_gaps(op, function))
        assert function(*inputs)[0].any()  # If every result were NaN, nothing would be checked.
        check_derivatives(function, inputs)


@pytest.mark.parametrize(
    "call",
    [
        "dw.cumsum_(x.clone(), 1, reverse=True)",
        "dw.cumprod_(x.clone(), 0)",
        "dw.cumprod_((x * 2)[1], 0, exclusive=True)",
        "dw.cumsum(x, 0, dtype=torch.complex128)",
        "dw.cumprod(x, 0, dtype=torch.complex128)",
        "dw.sum(x, 0, dtype=torch.complex128)",
        "dw.cumprod(x * (x > -0.3), 1)",
        "dw.prod(x - c, 1)",
        "dw.prod(x - c * (c > 0))",
        "dw.trace(x)",
        "dw.max(x) + dw.min(x, keepdim=True)",
        "dw.var(x, False) + dw.std(x, 1, True, True)",
        "dw.var(x, mean=x[0, 0]) + dw.std(x, 1, mean=0.5)",
        "dw.var_mean(x, 0)[1]",
        "dw.normalize(x, eps=2.0)",
        "dw.diff(x, prepend=x[0, 0], append=1)",
        "dw.diff(x, n=0, prepend=x)",
        "dw.diff(x, n=9).sum() + x.sum()",
        "dw.gradient(x[:2], spacing=[x[:2, 0].exp().cumsum(0)], dim=0)",
        "dw.gradient(x, spacing=[x[:, 0].exp().cumsum(0) * 1j], dim=0, edge_order=2)",
        "dw.gradient(x, spacing=[2j, 0.5], edge_order=2)",
        "dw.gradient(torch.arange(4, device=x.device) ** 2, spacing=[x[0].exp().cumsum(0)])",
        "dw.gradient(x, spacing=[torch.arange(4, device=x.device) ** 2], dim=1)",
        "dw.linear_recurrence(x[0, 0], x, 1, initial=x[1, 1])",
        "dw.linear_recurrence(x[0], x, 0, initial=x[:1], reverse=True)",
        "dw.linear_recurrence(0.5j, x, 1, initial=x[:1, 0])",
        "dw.linear_recurrence(x - c, c, 1)",
        *(
            f"dw.{name}(x[0, 0], 0)"
            for name in ("sum", "prod", "amax", "logsumexp", "cumprod", "logcumsumexp")
        ),
        "dw.cummax(x[0, 0], 0).values + dw.max(x[0, 0], 0).values + dw.vector_norm(x[0, 0])",
        "dw.cumprod(x[0, 0], 0, exclusive=True)",
        "dw.linear_recurrence(x[0, 0], x[0, 1], 0, initial=x[0, 2])",
    ],
)
def test_other_forms(call):
    c = random((3, 4), torch.float64)
    check_derivatives(lambda x: eval(call, {"dw": dw, "torch": torch, "x": x, "c": c}), [c])


@each_op([op for op in DIFFERENTIABLE if op.name not in ("quantile", "nanquantile", "trace")])
def test_empty_input(op):
    """The quantiles of whole dims refuse an empty input, as in torch."""
    x = op.input((0, 5), torch.float64)
    options = next(o for o in op.calls(op.input((1, 5))) if o["dim"] == 1)
    options = {k: v[:0] if torch.is_tensor(v) and len(v) == 1 else v for k, v in options.items()}
    function, inputs = as_function(op, x, options)
    inputs = leaves(inputs)
    function(*inputs)[0].sum().backward()
    assert inputs[0].grad.shape == (0, 5)


@pytest.mark.parametrize(
    "function", [dw.sum, dw.prod, dw.var, dw.logsumexp, dw.cumprod, dw.logcumsumexp]
)
def test_empty_dim(function):
    x = random((3, 0)).requires_grad_()
    function(x, 1).sum().backward()
    assert x.grad.shape == (3, 0)


@each_op(DIFFERENTIABLE)
def test_results_have_the_same_bits_under_autograd(op):
    for dtype in (torch.bfloat16, torch.float32, torch.float64):
        x = op.input((9, 300), dtype)
        for options in op.calls(x):
            assert_identical(op(x.clone().requires_grad_(), **options), op(x, **options))


@each_op(
    [OPS[name] for name in ("var", "prod", "amax", "norm", "logsumexp", "cumprod", "logcumsumexp")]
)
def test_a_saved_tensor_that_was_changed_is_detected(op):
    x = op.input((3, 4)).requires_grad_().clone()
    loss = op(x, dim=1).sum()
    dw.cumsum_(x.detach(), 0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_nothing_is_saved_that_is_not_needed():
    x = random((3, 4)).requires_grad_().clone()
    results = dw.sum(x, 0), dw.cumsum(x, 0), dw.diff(x), *dw.gradient(x), dw.max(x, 1).values
    x.zero_()
    sum(result.sum() for result in results).backward()


@pytest.mark.parametrize("function", [dw.var, dw.std, dw.norm, dw.logsumexp, dw.prod, dw.cumprod])
def test_a_result_may_be_changed_in_place(function):
    x = random((3, 4), torch.float64).requires_grad_()
    losses = function(x, dim=1).mul_(2).sum(), function(x, dim=1).mul(2).sum()
    assert_identical(*(torch.autograd.grad(loss, x) for loss in losses))


def test_saved_tensors_are_freed_by_backward():
    loss = dw.cumprod(random((5,)).requires_grad_(), 0)[-1]
    loss.backward()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@each_op(DIFFERENTIABLE)
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(op, reentrant):
    x = op.input((7, 8))
    function, inputs = as_function(op, x, next(op.calls(x)))

    def loss(*inputs):
        return function(*inputs)[0].square().nansum()

    plain, saved = leaves(inputs), leaves(inputs)
    loss(*plain).backward()
    checkpoint(loss, *saved, use_reentrant=reentrant).backward()
    assert_identical([t.grad for t in saved], [t.grad for t in plain])


@pytest.mark.parametrize(
    "call",
    [
        "amax(x)",
        "amin(x, 1)",
        "max(x)",
        "min(x)",
        "max(x, 1)[0]",
        "cummax(x, 1)[0]",
        "cummin(x, 1)[0]",
        "norm(x, torch.inf)",
        "norm(x, 1)",
        "norm(x, 0.5, 1)",
        "norm(x * 0)",
        "norm(x * 0, 3)",
        "std(x * 0)",
    ],
)
@pytest.mark.waits_in("MaxBackward1", "MinBackward1")  # torch's, which are the reference
def test_ties_and_zeros_follow_torch(call):
    def gradient(library):
        x = tensor([[0.0, 2, 2, 0], [2, -2, 1, -2]], requires_grad=True)
        return torch.autograd.grad(
            eval(f"library.{call}", {"library": library, "x": x, "torch": torch}).sum(), x
        )

    torch.testing.assert_close(gradient(dw), gradient(torch))
