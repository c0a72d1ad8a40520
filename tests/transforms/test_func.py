"""torch.func, against the same transforms of torch's ops and against loops."""

import pytest
import torch
from torch import func

import dimwise as dw
from functions import as_function, inexact_results, leaves, smooth_input, without_gaps
from op_table import DIFFERENTIABLE, each_op
from tensors import as_tuple, assert_identical, random, tensor

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


@pytest.fixture
def no_fallback():
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


def looped(function, *inputs):
    """Over the first dim of each input."""
    results = [as_tuple(function(*example)) for example in zip(*inputs, strict=True)]
    return tuple(torch.stack(column) for column in zip(*results, strict=True))


@each_op()
@pytest.mark.usefixtures("no_fallback")
def test_vmap(op):
    x = op.input((4, 5), torch.float64)
    for options in op.calls(x):
        function, inputs = as_function(op, x, options)
        # Each input batched alone, in its last dim, and then all of them together.
        for batched in [*({i} for i in range(len(inputs))), set(range(len(inputs)))]:
            examples = [
                [t * (k + 1) if i in batched else t for k in range(3)] for i, t in enumerate(inputs)
            ]
            stacked = [torch.stack(e, -1) if i in batched else e[0] for i, e in enumerate(examples)]
            in_dims = tuple(-1 if i in batched else None for i in range(len(inputs)))
            torch.testing.assert_close(
                func.vmap(function, in_dims)(*stacked), looped(function, *examples), equal_nan=True
            )


@pytest.mark.parametrize(
    "call",
    [
        "dw.var(x, correction=0)",
        "dw.argmax(x)",
        "dw.any(x > 0, ())",
        "dw.max(x, keepdim=True)",
        "dw.trace(x)",
        "dw.sum(x[0, 0], -1, True)",
        "dw.all(x[0, 0], ())",
        "dw.cummax(x[0, 0], 0)",
        "dw.cumsum_(x.clone(), -2)",
        "dw.cumprod(x, 1, out=torch.empty_like(x))",
        "dw.diff(x, prepend=x[0, 0].double(), append=2)",
        "dw.linear_recurrence(x[0, 0].double(), x, -1, initial=x[1, 1])",
        "dw.gradient(x)",
        "func.vmap(lambda row: dw.std(row * x[0], 0))(x)",
    ],
)
@pytest.mark.usefixtures("no_fallback")
def test_vmap_of_other_forms(call):
    def function(x):
        return as_tuple(eval(call, {"dw": dw, "torch": torch, "func": func, "x": x}))

    batch = random((2, 3, 4))
    torch.testing.assert_close(func.vmap(function)(batch), looped(function, batch))


def test_vmap_reports_the_dims_of_one_example():
    with pytest.raises(IndexError, match=r"\[-1, 0\], but got 1"):
        func.vmap(lambda row: dw.cumsum(row, 1))(random((2, 3)))


def loss_of(function):
    def loss(*inputs):
        results = inexact_results(function)(*inputs)
        return sum(
            (r * torch.arange(r.numel(), device=r.device).view(r.shape).sin() + r * r).sum()
            for r in results
        )

    return loss


@each_op([op for op in DIFFERENTIABLE if not (op.extent and op.twin)])
@pytest.mark.waits_in("CumprodBackward0", "ProdBackward")  # torch's, which are the reference
def test_derivatives_equal_those_of_torch(op):
    """torch has no extents. Theirs are held to plain autograd, which test_autograd.py checks."""
    x = smooth_input(op, (7, 6), torch.float64)
    for options in list(op.calls(x))[:2]:
        ours, inputs = as_function(op, x, options, torch.float64)
        theirs, _ = as_function(op if op.extent else op.in_torch, x, options, torch.float64)
        ours, theirs = without_gaps(op, ours), without_gaps(op, theirs)
        tangents = tuple(random(t.shape, t.dtype, seed=5) for t in inputs)
        # The expectations use reverse mode alone, where torch is right for all of these.
        gradients = torch.autograd.functional.jacobian(loss_of(theirs), inputs)
        hessian = torch.autograd.functional.hessian(lambda x: loss_of(theirs)(x, *inputs[1:]), x)  # noqa: B023
        loss, every = loss_of(ours), tuple(range(len(inputs)))

        torch.testing.assert_close(func.grad(loss, every)(*inputs), gradients)
        slope = sum((g * t).sum() for g, t in zip(gradients, tangents, strict=True))
        torch.testing.assert_close(func.jvp(loss, inputs, tangents)[1], slope)
        for second in (
            func.hessian(loss),
            func.jacfwd(func.jacfwd(loss)),
            func.jacrev(func.jacfwd(loss)),
            func.jacrev(func.grad(loss)),
        ):
            torch.testing.assert_close(second(*inputs), hessian)


@each_op(DIFFERENTIABLE)
@pytest.mark.usefixtures("no_fallback")
def test_gradients_for_each_example(op):
    batch = smooth_input(op, (3, 7, 6), torch.float64)
    for options in op.calls(batch[0]):
        function, inputs = as_function(op, batch[0], options)
        function = without_gaps(op, function)
        gradient = func.grad(lambda x: function(x, *inputs[1:])[0].square().sum())  # noqa: B023
        torch.testing.assert_close(
            (func.vmap(gradient)(batch),), looped(gradient, batch), equal_nan=True
        )


@each_op(DIFFERENTIABLE)
def test_gradient_penalties(op):
    """A backward pass that torch.func recorded is differentiated, by it or by plain autograd."""
    x = smooth_input(op, (7, 6), torch.float64)
    for options in list(op.calls(x))[-2:]:
        function, inputs = as_function(op, x, options, torch.float64)
        loss, every = loss_of(without_gaps(op, function)), tuple(range(len(inputs)))

        def by_autograd(*given, loss=loss):
            gradients = torch.autograd.grad(loss(*given), given, create_graph=True)
            return sum(gradient.square().sum() for gradient in gradients)

        def by_func(*given, loss=loss, every=every):
            return sum(gradient.square().sum() for gradient in func.grad(loss, every)(*given))

        given = leaves(inputs)
        expected = torch.autograd.grad(by_autograd(*given), given)
        torch.testing.assert_close(func.grad(by_autograd, every)(*inputs), expected)
        torch.testing.assert_close(torch.autograd.grad(by_func(*given), given), expected)


def test_forward_over_forward_of_cumprod_at_zero():
    second = func.jacfwd(func.jacfwd(lambda t: dw.cumprod(t.expand(3), 0)))(tensor(0.0))
    assert_identical(second, tensor([0.0, 2, 0]))


def test_functionalize():
    def program(x):
        return dw.cumsum_(x.clone(), 0) + dw.var(x, 0, out=x.new_empty(4))

    x = random((3, 4))
    assert_identical(func.functionalize(program)(x), program(x))


@pytest.mark.parametrize(
    "call",
    [
        dw.var,
        dw.norm,
        lambda z: dw.cumprod(z, 0),
        lambda z: dw.logcumsumexp(z, 0),
        torch.func.grad(lambda z: dw.prod(z).abs()),
    ],
)
def test_jvp_at_a_conjugated_view(call):
    z, tangent = (random((3,), torch.complex128, seed=seed) for seed in (0, 1))
    torch.testing.assert_close(
        torch.func.jvp(call, (z.conj(),), (tangent,)),
        torch.func.jvp(call, (z.conj().resolve_conj(),), (tangent,)),
    )
