"""torch.compile, torch.export and opcheck."""

import io
import uuid
from functools import partial

import pytest
import torch
from torch._inductor.utils import run_and_get_code
from torch.utils._python_dispatch import TorchDispatchMode

import dimwise as dw
from functions import (
    as_function,
    compare_each,
    each_share,
    is_inexact,
    leaves,
    results_and_gradients,
    together,
    with_dynamic,
)
from op_table import MASKED, OPS, as_out, each_op
from tensors import as_tuple, assert_identical, random

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def last_call(op, shape, is_input=is_inexact):
    x = op.input(shape)
    options = op.call_along(x, 1)
    for name in options.keys() & {"weights", "aweights"}:  # Floats get gradients too.
        options[name] = options[name] if op in MASKED else options[name].float()
    return as_function(op, x, options, is_input=is_input)


def check_compiled(op, backend, compare):
    """Every size and every number among the arguments is symbolic."""

    def program(x, options, outs):
        with torch.no_grad():
            op(x, **options, out=as_out(outs))
        return as_tuple(op(x, **options))

    def run(program, shape):
        x = op.input(shape)
        options = op.call_along(x, 1)
        outs = [torch.zeros_like(result) for result in as_tuple(op(x, **options))]
        return *results_and_gradients(lambda x: program(x, options, outs), [x]), *outs

    compiled = torch.compile(program, fullgraph=True, dynamic=True, backend=backend)
    for shape, stance in (((9, 13), "default"), ((12, 17), "fail_on_recompile")):
        with torch.compiler.set_stance(stance):
            compare(run(compiled, shape), run(program, shape))


@each_op()
def test_compile_with_backward_and_out(op):
    check_compiled(op, "aot_eager", assert_identical)


# Inductor treats all the ops that it calls alike, so a few kinds are enough.
@each_op([OPS[name] for name in ("std", "cumprod", "rolling_cov", "group_median", "group_softmax")])
def test_inductor(op):
    check_compiled(op, "inductor", partial(torch.testing.assert_close, equal_nan=True))


def test_inductor_fuses_short_rows_within_the_error_bounds():
    ops = [OPS[name] for name in ("sum", "mean", "amin", "var", "std_mean", "norm")]

    def program(x):
        return [op(x, dim=-1) for op in ops]

    x = random((70, 100)).cpu()
    x[0] += 1e6
    x[1], x[2], x[3, 0], x[4, 0], x[5, 9] = 0.1, 2e36, 1e12, torch.inf, torch.nan
    x[6] *= 1e-30
    compiled = torch.compile(program, fullgraph=True, dynamic=False)
    for given, is_fused in ((x, True), (x.T.contiguous().T, False), (x.double(), False)):
        results, (code,) = run_and_get_code(compiled, given)
        assert ("torch.ops.dimwise" not in code.partition("def call")[2]) == is_fused
        for op, result in zip(ops, results, strict=True):
            op.assert_right(result, op.exact(given, dim=-1))


@pytest.fixture
def _cold_cache():
    with torch.compiler.config.patch(cache_key_tag=uuid.uuid4().hex):
        yield


def variance_of_rows(x):
    return dw.var(x, -1)


def is_fused_if_dynamic(dim, **bounds):
    x = random((70, 100)).cpu()
    torch._dynamo.mark_dynamic(x, dim, **bounds)
    _, (code,) = run_and_get_code(torch.compile(variance_of_rows, fullgraph=True), x)
    return "torch.ops.dimwise" not in code.partition("def call")[2]


@pytest.mark.usefixtures("_cold_cache")
@pytest.mark.parametrize(("dim", "is_fused"), [(0, True), (1, False)])
def test_rows_of_any_number_are_fused_but_not_of_any_length(dim, is_fused):
    assert is_fused_if_dynamic(dim) == is_fused


@pytest.mark.usefixtures("_cold_cache")
@pytest.mark.parametrize("cache_has_short_rows", [False, True])
def test_long_rows_keep_their_accuracy_in_a_dynamic_graph(cache_has_short_rows):
    if cache_has_short_rows:
        assert is_fused_if_dynamic(1, min=2, max=999)
        torch.compiler.reset()
    compiled, short = torch.compile(variance_of_rows, fullgraph=True), random((70, 100)).cpu()
    torch._dynamo.maybe_mark_dynamic(short, 1)
    compiled(short)
    x = torch.full((70, 1 << 18), 0.1)
    x[:, 0] = 1e6
    assert_identical(compiled(x), variance_of_rows(x))


def test_fused_rows_keep_signed_zeros_and_float64_results():
    def program(x):
        extremes = dw.amax(x, -1), dw.amin(x, -1), dw.amax(-x.abs(), -1), dw.amin(x.abs(), -1)
        return *extremes, dw.sum(x, -1, dtype=torch.float64)

    x = torch.zeros(70, 1000).copysign(random((70, 1000)).cpu())
    x[0], x[1], x[2], x[3, 5], x[4, 6], x[5, 7] = 0.0, -0.0, 2.0**-54, -1, 1, torch.nan
    x[2, :64] = 1
    for actual, expected in zip(torch.compile(program, fullgraph=True)(x), program(x), strict=True):
        assert_identical(actual, expected)
        assert torch.equal(actual[:5].signbit(), expected[:5].signbit())
        assert torch.equal(actual[6:].signbit(), expected[6:].signbit())


def test_fused_derivatives_equal_eager_ones():
    def program(x):
        return *dw.std_mean(x, -1), dw.var(x, -1), dw.norm(x, 2, -1), dw.mean(x, -1), dw.amax(x, -1)

    x = random((70, 100)).cpu() + 1e4
    x[1] = 0
    actual, expected = (
        results_and_gradients(f, [x])[-1] for f in (torch.compile(program, fullgraph=True), program)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=2**-22 * expected.abs().max().item())


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_python_numbers_as_symbols(backend):
    def program(x, number):
        return (
            dw.linear_recurrence(number, x, 0, initial=number),
            dw.linear_recurrence(x, number, 0),
            dw.var(x, 0, mean=number),
            dw.diff(x, prepend=number, append=number),
        )

    x = random((4, 5), torch.float64)
    compiled = torch.compile(program, fullgraph=True, dynamic=True, backend=backend)
    for number in (0.3, 0.7, 3, 4):
        assert_identical(compiled(x, number), program(x, number))


def test_compile_in_place_and_other_spellings():
    def program(x, state):
        dw.cumsum_(state, 0, reverse=True)
        scanned = dw.cumprod_(x * 2, 1), dw.cummax(x, 1).values, dw.max(x, 0).values, dw.max(x)
        shaped = x.new_ones(dw.reduced_shape(x.shape, 0, True)) * dw.trace(x)
        return (
            *scanned,
            shaped,
            dw.var(x, axis=1),
            dw.diff(x.T),
            dw.diff(x, prepend=0),
            *dw.gradient(x),
        )

    def run(program, shape):
        state = random(shape)
        return *results_and_gradients(lambda x: program(x, state), [random(shape)]), state

    compiled = torch.compile(program, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape, stance in (((5, 7), "default"), ((9, 11), "fail_on_recompile")):
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(run(compiled, shape), run(program, shape))
    with torch.inference_mode():
        x, states = random((5, 7)), (random((5, 7)), random((5, 7)))
        assert_identical((*compiled(x, states[0]), states[0]), (*program(x, states[1]), states[1]))


@each_share(OPS.values(), 4)
def test_export_with_a_dynamic_length(ops):
    functions, inputs = zip(*(last_call(op, (9, 13), torch.is_tensor) for op in ops), strict=True)
    longer = tuple(last_call(op, (9, 40), torch.is_tensor)[1] for op in ops)
    module, stored = together(functions), io.BytesIO()
    shapes = with_dynamic(13, torch.export.Dim("length", min=8), inputs)
    torch.export.save(torch.export.export(module, (inputs,), dynamic_shapes=shapes), stored)
    stored.seek(0)
    compare_each(ops, torch.export.load(stored).module()(longer), module(longer))


class Calls(TorchDispatchMode):
    """Collects one call of each of dimwise's ops."""

    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "dimwise":
            self.seen.setdefault(op, (args, kwargs or {}))
        return op(*args, **(kwargs or {}))


@each_op()
def test_opcheck(op, monkeypatch):
    """Checks the op in full, and the schemas and fake kernels of the private ops that it uses."""
    # opcheck has no option to let a NaN equal a NaN, which extents give for too few values.
    monkeypatch.setattr(
        torch.testing, "assert_close", partial(torch.testing.assert_close, equal_nan=True)
    )
    function, inputs = last_call(op, (7, 8))
    with Calls() as calls:
        function(*inputs)
        results_and_gradients(function, inputs)
    assert calls.seen
    for overload, (args, kwargs) in calls.seen.items():
        if not overload.__name__.startswith("_"):
            given = [leaves([a])[0] if is_inexact(a) else a for a in args]
            torch.library.opcheck(overload, given, kwargs)
        else:
            given = [a.detach() if is_inexact(a) else a for a in args]
            torch.library.opcheck(
                overload, given, kwargs, test_utils=("test_schema", "test_faketensor")
            )


def test_opcheck_of_the_writing_forms():
    ops, x = torch.ops.dimwise, random((3, 4))
    for overload, args, kwargs in (
        (ops.cumprod_.default, (x.clone(), 1), {"reverse": True}),
        (ops.cumsum.out, (x, 0), {"out": torch.empty_like(x)}),
        (ops.var_mean.out, (x, [1]), {"out0": x.new_empty(3), "out1": x.new_empty(3)}),
        (ops.gradient.out, (x,), {"dim": [0], "out": [torch.empty_like(x)]}),
    ):
        torch.library.opcheck(overload, args, kwargs)
