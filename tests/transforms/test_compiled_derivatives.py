"""Derivatives that a compiler traces: under Inductor in 16 bits, and under compiled autograd."""

import contextlib

import pytest
import torch
from torch._dynamo import compiled_autograd
from torch.utils.checkpoint import checkpoint

import dimwise as dw
from functions import as_function, inexact_results, leaves
from op_table import DIFFERENTIABLE, OPS, each_op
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


def calls_along_rows(op, x):
    """The last, and for a norm each order, since each has a derivative of its own."""
    calls = list(op.calls(x))
    if op.name in ("vector_norm", "normalize"):
        return calls
    return [options for options in calls if options["dim"] == 1][-1:]


def gradients(results, inputs):
    grads = [random(result.shape, result.dtype, seed=3) for result in results]
    return torch.autograd.grad(results, inputs, grads)


# Several ops to a graph, since most of a compilation's time is the same whatever it holds.
@pytest.mark.parametrize("share", range(4))
def test_16_bits_behind_a_pointwise_op(share):
    cases = []
    for i, op in enumerate(DIFFERENTIABLE[share::4]):
        is_extreme = "max" in op.name or "min" in op.name
        dtypes = (torch.bfloat16, torch.float16)
        for dtype in dtypes if is_extreme else dtypes[i % 2 :][:1]:
            x = op.input((6, 11), dtype)
            cases += [(op, *as_function(op, x, options)) for options in calls_along_rows(op, x)]
    cases.append(("max of all", lambda x: (dw.max(x),), (random((6, 11), torch.bfloat16),)))
    functions = [inexact_results(function) for _, function, _ in cases]

    def program(inputs):
        return [f(*(t * 1.1 for t in given)) for f, given in zip(functions, inputs, strict=True)]

    def run(program):
        inputs = [leaves(given) for _, _, given in cases]
        results = [result for each in program(inputs) for result in each]
        found = iter(gradients(results, [leaf for each in inputs for leaf in each]))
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


@each_op(DIFFERENTIABLE)
def test_compiled_autograd(op):
    """A second shape makes the sizes symbolic, and another dim must not hit the first's graph."""
    for shape, dim in (((6, 11), 1), ((7, 9), 1), ((7, 9), 0)):
        x = op.input(shape)
        function, inputs = as_function(op, x, [o for o in op.calls(x) if o["dim"] == dim][-1])
        found = []
        for context in (compiling_autograd("eager"), contextlib.nullcontext()):
            given = leaves(inputs)
            results = inexact_results(function)(*given)
            with context:
                found.append(gradients(results, given))
        assert_identical(*found)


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
