"""The one-kernel derivatives that scans have on a GPU: their launches, and lines of many tiles."""

import math

import pytest
import torch
from torch import func

import dimwise as dw
import emulation
import simulated
from tensors import DEVICE, assert_identical

pytestmark = pytest.mark.skipif(DEVICE == "cpu", reason="the CPU differentiates scans in pieces")
needs_simulation = pytest.mark.skipif(DEVICE != simulated.NAME, reason="counts launches")

# Each expression may use the dim d and these tensors, which get gradients unless detached.
SHAPES_OF = {
    "x": lambda shape, d: shape,
    "a": lambda shape, d: shape,
    "gaps": lambda shape, d: shape,
    "one": lambda shape, d: (),
    "per_line": lambda shape, d: (*shape[:d], 1, *shape[d + 1 :]),
    "start": lambda shape, d: (*shape[:d], *shape[d + 1 :]),
    "per_step": lambda shape, d: [n if i == d else 1 for i, n in enumerate(shape)],
    "unbatched": lambda shape, d: shape[1:],
    "per_row": lambda shape, d: (*shape[:-1], 1),
    "times": lambda shape, d: (shape[d],),
}
UNSUMMED = [
    "cumsum(x, d, reverse=True, exclusive=True)",
    "cumsum(x, d, dtype=torch.float64)",
    "nancumsum(gaps, d)",
    "nancumsum(gaps, d, reverse=True, exclusive=True)",
    "cumprod(a, d)",
    "cumprod(a, d, reverse=True, exclusive=True, dtype=torch.float64)",
    "nancumprod(gaps, d, reverse=True)",
    "logcumsumexp(x, d)",
    "logcumsumexp(x, d, reverse=True, exclusive=True)",
    "cummax(x, d).values",
    "cummin(x, d, reverse=True).values",
    "ffill(gaps, d)",
    "bfill(gaps, d, limit=2)",
    "linear_recurrence(a, x, d)",
    "linear_recurrence(a, x, d, initial=start, reverse=True)",
    "linear_recurrence(one.detach(), x, d, initial=start)",
    "linear_recurrence(a, x.detach(), d, initial=one.detach())",
    "cumulative_trapezoid(x, dx=0.3, dim=d)",
    "cumulative_trapezoid(x, times.detach(), dim=d)",
    "cumulative_trapezoid(x.detach(), a, dim=d)",
]
# A further launch adds up the partial sums of a broadcast gradient.
SUMMED = [
    "linear_recurrence(one, x, d)",
    "linear_recurrence(per_line, x, d, reverse=True)",
    "linear_recurrence(per_step, x, d, initial=start, reverse=True)",
    "linear_recurrence(unbatched, x, d)",
    "linear_recurrence(per_row, x, d)",
    "linear_recurrence(a.detach(), per_step, d)",
    "linear_recurrence(a.detach(), x, d, initial=one)",
]
SUMMED_TWICE = ["linear_recurrence(per_line, per_step, d, initial=one)"]


def operands_of(expression, shape, dim, make):
    names = [name for name in compile(expression, "", "eval").co_names if name in SHAPES_OF]
    return {name: make(name, SHAPES_OF[name](shape, dim)).requires_grad_() for name in names}


def evaluate(expression, dim, operands):
    return eval(expression, vars(dw) | {"torch": torch, "d": dim} | operands)


def wanted(expression, operands):
    return [x for name, x in operands.items() if f"{name}.detach" not in expression]


def drawn(name, shape, dtype):
    """Factors stay near 1, so that a gradient reaches across many tiles."""
    x = torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(len(name)))
    if name in ("x", "start"):
        return x
    return (1 + x / 128).masked_fill(x.real > 0, math.nan) if name == "gaps" else 0.9995 + x / 2048


def gradients(expression, dim, operands):
    result = evaluate(expression, dim, operands)
    grad = drawn("start", result.shape, torch.bfloat16).to(result.dtype).to(result.device)
    return torch.autograd.grad(result, wanted(expression, operands), grad)


def check(expression, shape, dim, dtype):
    """Against the CPU's pieces in float64. Returns the gradients."""
    given = operands_of(expression, shape, dim, lambda *what: drawn(*what, dtype))
    widest = torch.complex128 if dtype.is_complex else torch.float64
    actual, expected = (
        gradients(
            expression, dim, {k: x.detach().to(*to).requires_grad_() for k, x in given.items()}
        )
        for to in ((DEVICE,), (widest,))
    )
    for got, right in zip(actual, expected, strict=True):
        bound = max(2 * torch.finfo(dtype).eps, 1e-12) * right.abs().max().item()
        torch.testing.assert_close(got.cpu().to(widest), right, rtol=0, atol=bound)
    return actual


@needs_simulation
@pytest.mark.parametrize("expression", UNSUMMED + SUMMED)
def test_launches_do_not_grow_with_the_input(expression, monkeypatch):
    monkeypatch.setenv("DIMWISE_CUDA_SCAN", "one-pass")
    emulation.configure(1, real_tuning=True)
    rows = [((8, 50), 1), ((2**24, 16), 1), ((2**14, 2**14), 1), ((1, 2**28), 1)]
    columns = [((50, 8), 0), ((2**14, 2**14), 0), ((2**24, 64), 0), ((64, 4096, 1024), 1)]
    for shape, dim in rows + columns:
        with simulated.counting_only():
            operands = operands_of(
                expression, shape, dim, lambda _, size: torch.empty(size, device=DEVICE)
            )
            with simulated.recording() as forward:
                result = evaluate(expression, dim, operands)
            grad = torch.empty_like(result)
            with simulated.recording() as backward:
                torch.autograd.grad(result, wanted(expression, operands), grad)
        for events, most in ((forward, 2), (backward, 2 + (expression in SUMMED))):
            assert {"kernel"} <= {event.kind for event in events} <= {"kernel", "clear"}, shape
            assert len(events) <= most, shape


@pytest.mark.parametrize("expression", UNSUMMED + SUMMED + SUMMED_TWICE)
@pytest.mark.parametrize(
    ("shape", "dim", "dtype"),
    [
        ((1, 5003), 1, torch.float32),
        ((5, 700), 1, torch.float64),
        ((700, 5), 0, torch.float32),
        ((3, 150, 7), 1, torch.bfloat16),
        ((2, 200), 1, torch.complex64),
        ((3, 2, 90), 1, torch.float32),
    ],
    ids=str,
)
def test_values_across_tiles(expression, shape, dim, dtype):
    if dtype.is_complex:
        expression = expression.replace("float64", "complex128")
        if expression.startswith(("cummax", "cummin")):
            dtype = torch.float16
    check(expression, shape, dim, dtype)


@pytest.mark.parametrize(
    "expression",
    ["cumprod(a, d)", "logcumsumexp(x, d)", "linear_recurrence(per_line, x, d, initial=start)"],
)
@pytest.mark.parametrize(("shape", "dim"), [((1, 9001), 1), ((900, 3), 0), ((3, 900), 1)], ids=str)
def test_bits_do_not_depend_on_the_schedule(expression, shape, dim):
    found = []
    for seed in range(4):
        if emulation.PATH:
            emulation.configure(seed)
        found.append(check(expression, shape, dim, torch.float64))
        assert_identical(found[-1], found[0])


@pytest.mark.parametrize("expression", ["cumprod(a, d)", "logcumsumexp(x, d)", *SUMMED[1:5]])
@pytest.mark.parametrize(("shape", "dim"), [((2, 10_001), 1), ((2, 500, 37), 1)], ids=str)
def test_with_the_tuning_of_a_real_card(expression, shape, dim):
    if emulation.PATH:
        emulation.configure(1, real_tuning=True)
    check(expression, shape, dim, torch.float32)


def test_a_checkpoint_keeps_what_the_result_rounds_away():
    x = torch.ones(1000, device=DEVICE)
    x[:2], x[-2:] = 2.0**-100, 2.0**100
    (gradient,) = torch.autograd.grad(dw.cumprod(x.requires_grad_(), 0)[-1], x)
    assert_identical(gradient, 1 / x.detach())
    x = torch.full((1024,), -1e30, device=DEVICE, requires_grad=True)
    (gradient,) = torch.autograd.grad(dw.logcumsumexp(x, 0)[-1], x)
    assert_identical(gradient, torch.full_like(gradient, 2**-10))


@pytest.mark.parametrize("reverse", [False, True])
def test_checkpoints_equal_their_decompositions_and_may_be_left_out(reverse):
    x, a, gaps, grad = (
        drawn(name, (300, 3), torch.float64).to(DEVICE) for name in ("x", "a", "gaps", "start")
    )
    ops, table, start = torch.ops.dimwise, dw.decompositions(), x[:1]
    for op, inputs, options, adjoint in (
        (
            ops._saving_cumprod,
            (a, 0),
            {"reverse": reverse},
            lambda saved: ops._cumprod_adjoint(a, grad, 0, reverse, False, False, None, saved),
        ),
        (
            ops._saving_logcumsumexp,
            (x, 0),
            {"reverse": reverse},
            lambda saved: ops._logcumsumexp_adjoint(x, grad, 0, reverse, False, False, None, saved),
        ),
        (
            ops._saving_fill,
            (gaps, 0, 1, reverse),
            {},
            lambda saved: ops._fill_adjoint(gaps, grad, 0, reverse, 1, saved),
        ),
        (
            ops._saving_recurrence,
            (a, x, 0),
            {"initial": start, "reverse": reverse},
            lambda saved: (
                ops._recurrence_gradient(grad, a, x, start, 0, reverse, 0)
                if saved is None
                else ops._recurrence_gradients(grad, a, x, start, 0, reverse, 1, 0, 0, saved)[0]
            ),
        ),
    ):
        result, checkpoints = op(*inputs, **options)
        composed = table[op.default](*inputs, **options)
        torch.testing.assert_close(composed[0], result, equal_nan=True)
        assert_identical(adjoint(None), adjoint(checkpoints))
        torch.testing.assert_close(adjoint(composed[1]), adjoint(checkpoints))
        with pytest.raises(RuntimeError, match="checkpoints must have shape"):
            adjoint(checkpoints[1:])


def losses(x):
    """One for each op that saves checkpoints."""
    results = (
        dw.cumprod(x, -1),
        dw.logcumsumexp(x, -1, reverse=True),
        dw.ffill(x.masked_fill(x > 1, math.nan), -1, limit=1).nan_to_num(),
        dw.linear_recurrence(x, x * x, -1, initial=x[..., 0]),
    )
    return torch.stack([result.sin().sum() for result in results])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    "transform",
    [
        func.jacrev,
        lambda f: func.vmap(func.grad(lambda x: f(x).sum())),
        lambda f: func.grad(lambda x: func.vmap(f)(x).sum()),
        lambda f: func.grad(lambda x: func.grad(lambda x: f(x).sum())(x).sum()),
        lambda f: lambda x: func.jvp(func.grad(lambda x: f(x).sum()), (x,), (x,)),
    ],
    ids=["jacrev", "vmap of grad", "grad of vmap", "grad of grad", "jvp of grad"],
)
def test_checkpoints_under_transforms(transform):
    x = drawn("a", (2, 200), torch.float64)
    torch.testing.assert_close(
        transform(losses)(x.to(DEVICE)), transform(losses)(x), check_device=False
    )


def test_one_compiled_graph_serves_short_and_long_lines():
    compiled = torch.compile(losses, backend="aot_eager", dynamic=True, fullgraph=True)
    for length, stance in ((200, "default"), (7, "fail_on_recompile"), (700, "fail_on_recompile")):
        x = drawn("a", (2, length), torch.float32).to(DEVICE).requires_grad_()
        with torch.compiler.set_stance(stance):
            found = [torch.autograd.grad(f(x).sum(), x) for f in (compiled, losses)]
        torch.testing.assert_close(*found)
