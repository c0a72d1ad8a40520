"""Derivatives that a compiler traces: under Inductor in 16 bits, and under compiled autograd."""

import contextlib

import pytest
import torch
from torch._dynamo import compiled_autograd
from torch.utils.checkpoint import checkpoint

import dimwise as dw
from functions import (
    as_function,
    compare_each,
    each_share,
    gradients_of,
    inexact_results,
    leaves,
    together,
    with_gradients_of_each,
)
from op_table import DIFFERENTIABLE, OPS, whole_dim
from tensors import assert_identical, random, tensor

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def test_a_rounded_maximum_is_found_again():
    x = tensor([1, 3, 2], torch.bfloat16, requires_grad=True)
    torch.compile(lambda x: dw.amax(x * 1.1, 0))(x).backward()
    assert_identical(x.grad, tensor([0, 1.1, 0], torch.bfloat16))


@pytest.mark.parametrize(
    "extreme",
    [lambda x: dw.amax(x, 1), lambda x: dw.vector_norm(x, torch.inf, 1)],
    ids=["amax", "norm"],
)
def test_a_maximum_is_found_again_in_an_input_that_is_recomputed(extreme):
    def function(a, b, c):
        y = a * b + c
        return extreme(checkpoint(lambda y: y.sin() * 3, y, use_reentrant=False)), y

    a, b, c = (random((200, 8), torch.bfloat16, seed).requires_grad_() for seed in range(3))
    torch.compile(function)(a, b, c)[0].sum().backward()
    assert c.grad.any(1).all()


def test_compiled_autograd_tells_the_steps_of_a_joint_gradient_apart():
    def gradient(step, context):
        x = random((3, 4)).requires_grad_()
        down, across = torch.ops.dimwise._gradient_2d(x, [0, 1], [step, step], 1, 0)
        loss = (down * x.detach() + across).sum()
        with context:
            loss.backward()
        return x.grad

    for step in (1.0, 2.0):
        compiled = compiled_autograd._enable(torch.compile(backend="eager"))
        assert_identical(gradient(step, compiled), gradient(step, contextlib.nullcontext()))


def is_extreme(op):
    return "max" in op.statistic or "min" in op.statistic


# An extreme's gradient may compare rounded values. Other twins repeat another row's formulas.
IN_16_BITS = [op for op in whole_dim(DIFFERENTIABLE) if is_extreme(op) or not op.twin]
IN_16_BITS += [OPS[name] for name in ("rolling_max", "rolling_median", "group_cummax")]


def calls_along_rows(op, x):
    """One call, but for a norm one of each order, since each has a derivative of its own."""
    return op.calls(x) if op.name in ("vector_norm", "normalize") else [op.call_along(x, 1)]


@each_share(IN_16_BITS, 4)
def test_16_bits_behind_a_pointwise_op(ops):
    cases = []
    for i, op in enumerate(ops):
        dtypes = (torch.bfloat16, torch.float16)
        for dtype in dtypes if is_extreme(op) else dtypes[i % 2 :][:1]:
            x = op.input((6, 11), dtype)
            cases += [(op, *as_function(op, x, options)) for options in calls_along_rows(op, x)]
    cases.append(("max of all", lambda x: (dw.max(x),), (random((6, 11), torch.bfloat16),)))
    functions = [inexact_results(function) for _, function, _ in cases]

    def program(inputs):
        return [f(*(t * 1.1 for t in given)) for f, given in zip(functions, inputs, strict=True)]

    def run(program):
        inputs = [leaves(given) for _, _, given in cases]
        results = [result for each in program(inputs) for result in each]
        found = iter(gradients_of(results, [leaf for each in inputs for leaf in each]))
        return [[next(found) for _ in each] for each in inputs]

    compiled, eager = run(torch.compile(program, fullgraph=True)), run(program)
    for (name, _, _), actual, expected in zip(cases, compiled, eager, strict=True):
        for ours, theirs in zip(actual, expected, strict=True):
            # Eager rounds once more, between the derivative and its factor of 1.1.
            bound = 2 * torch.finfo(theirs.dtype).eps
            # That of normalize is the sum of two rounded terms, which can cancel.
            terms = theirs.abs().max().item() if str(name) == "normalize" else 0
            # A subnormal number is rounded as coarsely as the least normal one.
            terms = max(terms, torch.finfo(theirs.dtype).smallest_normal)
            torch.testing.assert_close(
                ours,
                theirs,
                rtol=bound,
                atol=bound * terms,
                equal_nan=True,
                msg=f"{name}: {{}}".format,
            )


def compiling_autograd(backend):
    return compiled_autograd._enable(torch.compile(backend=backend, fullgraph=True))


@each_share(DIFFERENTIABLE, 8)
def test_compiled_autograd(ops):
    """A second shape makes the sizes symbolic, and another dim must not hit the first's graph."""
    for shape, dim in (((6, 11), 1), ((7, 9), 1), ((7, 9), 0)):
        cases = [as_function(op, x := op.input(shape), op.call_along(x, dim)) for op in ops]
        functions, inputs = zip(*cases, strict=True)
        compiled, eager = (
            with_gradients_of_each(together(functions), inputs, context)
            for context in (compiling_autograd("eager"), contextlib.nullcontext())
        )
        compare_each(ops, compiled, eager)


@pytest.mark.parametrize("routes", [contextlib.nullcontext, dw.enabled])
def test_compiled_autograd_under_inductor(routes):
    def loss(x):
        in_torch = x.diff().nanmean() + torch.gradient(x, dim=0)[0].var()
        return in_torch + dw.cumprod(dw.std(x, 0), 0).sum() + dw.amax(x)

    compiled, eager = leaves([OPS["std"].input((5, 6))] * 2)
    loss(eager).backward()
    with routes():
        result = loss(compiled)
        with compiling_autograd("inductor"):
            result.backward()
    torch.testing.assert_close(compiled.grad, eager.grad)
