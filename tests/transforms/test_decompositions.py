"""decompositions(): programs without dimwise, in ATen and in ONNX."""

import math

import pytest
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException
from torch.utils._python_dispatch import TorchDispatchMode

import dimwise as dw
from dimwise._core.registry import find_overload, operators
from functions import (
    Calling,
    Decomposing,
    as_function,
    compare_each,
    each_share,
    inexact_results,
    leaves,
    together,
    with_dynamic,
    with_gradients_of_each,
)
from lowering import TABLE, in_onnx, lowered
from op_calls import KINDS
from op_table import (
    DIFFERENTIABLE,
    MASKED,
    OF_EXTENTS,
    OPS,
    WITHIN_GROUPS,
    each_op,
    each_op_and_dtype,
)
from processes import python
from tensors import UNSIGNED, as_tuple, as_unsigned, random

pytestmark = pytest.mark.filterwarnings("ignore")


def test_every_op_is_in_the_table():
    """But for state ops, and those that write to an argument, which an export turns into others."""
    schemas = [s for s in torch._C._jit_get_all_schemas() if s.name.startswith("dimwise::")]
    states = {str(find_overload(op.name)._schema) for op in operators() if op.form == "state"}
    functional = {str(s) for s in schemas if not s.is_mutable} - states
    assert {str(op._schema) for op in TABLE} == functional


class Compared(TorchDispatchMode):
    """Holds each call of one of dimwise's ops against its decomposition."""

    calls, least_error = 0, 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        expected = op(*args, **(kwargs or {}))
        if op in TABLE:
            self.calls += 1
            actual = TABLE[op](*args, **(kwargs or {}))
            for ours, theirs in zip(as_tuple(actual), as_tuple(expected), strict=True):
                assert_near(ours, theirs, op, self.least_error)
        return expected


def assert_near(actual, expected, note, least_error=0):
    """Within the errors of plain arithmetic, in ulps of the largest result."""
    tolerances = {}
    if expected.is_floating_point() or expected.is_complex():
        ulps = 2 if expected.element_size() == 2 else 32
        sizes = expected.abs().nan_to_num(0, 0, 0).double()
        largest = max([1, *sizes.flatten().tolist()])
        error = max(ulps * torch.finfo(expected.dtype).eps, least_error)
        tolerances = {"rtol": 0, "atol": error * largest}
    torch.testing.assert_close(
        actual, expected, equal_nan=True, msg=f"{note}: {{}}".format, **tolerances
    )


@each_op_and_dtype(
    dtypes=(torch.bool, torch.int16, torch.bfloat16, torch.float32, torch.complex128)
)
def test_values_and_dtypes(op, dtype):
    x = op.input((9, 5) if op.name == "trace" else (3, 9, 5), dtype)
    x = x // 256 if dtype == torch.int16 else x
    with Compared() as compared:
        for options in op.calls(x):
            op(x, **options)
    assert compared.calls


@each_op([op for op in OPS.values() if torch.int16 in op.dtypes])
@pytest.mark.parametrize("dtype", UNSIGNED, ids=str)
def test_unsigned_values_over_their_whole_range(op, dtype):
    signed = op.input((5, 9), UNSIGNED[dtype])
    with Compared() as compared:
        for options in op.calls(signed):
            given = {k: v if k in KINDS else as_unsigned(v, dtype) for k, v in options.items()}
            op(as_unsigned(signed, dtype), **given)
    assert compared.calls


@each_op()
def test_values_that_are_not_finite(op):
    x = op.input((4, 9))
    x[0, 4], x[1, 2], x[2] = math.nan, -math.inf, math.nan
    x = x.nan_to_num(math.nan, neginf=-3) if op.name == "gradient" else x
    with Compared() as compared:
        for options in op.calls(x):
            op(x, **options)
    assert compared.calls


ONE_OF_EACH_KIND = "sum prod var any amax argmin vector_norm logsumexp cumprod cummax"


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND.split())
def test_no_dims(name):
    with Compared() as compared:
        getattr(dw, name)(random(()), dim=0)
    assert compared.calls


class Backward(Compared):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op == torch.ops.dimwise._logsumexp.default:  # whose lead may be any of the largest terms
            result, lead, excess = TABLE[op](*args, **kwargs)
            assert_near(result, op(*args, **kwargs)[0], op)
            return result, lead, excess
        return super().__torch_dispatch__(op, types, args, kwargs)


@each_op(DIFFERENTIABLE)
def test_the_private_ops_of_derivatives(op):
    x = op.input((6, 7), torch.float64)
    for options in op.calls(x):
        function, inputs = as_function(op, x, options, torch.float64)
        with Backward() as compared:
            if op.name == "rolling_kurtosis":  # Its terms cancel in a window of four values.
                compared.least_error = 1e-12  # The manual allows kurtosis this much in float64.
            sum(r.nansum() for r in inexact_results(function)(*leaves(inputs))).backward()
        assert compared.calls


def at_zeros(op, x):
    """Zeros, which rules for NaN must not cut a derivative at, and a constant row."""
    x = x.relu() if "prod" not in op.name else x.masked_fill(random(x.shape, seed=2) > 1, 0)
    x[0] = -math.inf if "log" in op.name else 1
    return x


def call_at_zeros(op):
    x = at_zeros(op, op.input((6, 7), torch.float64))
    options = [o for o in op.calls(x) if o.get("dim", 1) == 1 and o.get("ord") != 0][-1]
    for name in options.keys() & {"a", "weights", "aweights"}:
        weights = random(x.shape, x.dtype, seed=4).add(1).relu() * 2
        options[name] = weights > 0 if op in MASKED else weights
    function, inputs = as_function(op, x, options, torch.float64)
    return inexact_results(function), inputs


@each_share([op for op in DIFFERENTIABLE if not op.extent] + WITHIN_GROUPS, 2)
def test_gradients_of_a_lowered_program(ops):
    functions, inputs = zip(*map(call_at_zeros, ops), strict=True)
    module = together(functions)
    found = [with_gradients_of_each(m, inputs) for m in (lowered(module, inputs).module(), module)]
    gradients = [[own[-len(x) :] for own, x in zip(each, inputs, strict=True)] for each in found]
    compare_each(ops, *gradients, torch.testing.assert_close)


def test_aweights_of_very_different_sizes():
    x, aweights = random((50, 3)), random((50, 3), seed=1).exp()
    with Compared() as compared:
        for others in (1e-8, 0):
            dw.var(x, 1, aweights=aweights * x.new_tensor([1, others, others]), mean=x[:, :1])
    assert compared.calls == 2


def call_on_the_cpu(op, length):
    x = op.input((9, length))
    options = op.call_along(x, 1)
    if not op.extent and op not in MASKED:
        options |= {name: v.float() for name, v in options.items() if torch.is_tensor(v)}
    function, inputs = as_function(op, x, options, is_input=torch.is_tensor)
    return function, tuple(t.cpu() for t in inputs)


def check_in_onnx(ops, length, traced, later, optimize=True):
    functions, example = zip(*(call_on_the_cpu(op, traced) for op in ops), strict=True)
    module, shapes = together(functions), with_dynamic(traced, length, example)
    run = in_onnx(lowered(module, example, dynamic_shapes=shapes), optimize)
    for inputs in (example, tuple(call_on_the_cpu(op, later)[1] for op in ops)):
        expected = [(op, r) for op, own in zip(ops, module(inputs), strict=True) for r in own]
        for actual, (op, wanted) in zip(run(inputs), expected, strict=True):
            assert_near(actual, wanted, op)


@each_share([op for op in OPS.values() if not op.extent], 4)
def test_onnx_with_a_dynamic_length(ops):
    check_in_onnx(ops, torch.export.Dim("length", min=8, max=64), 13, 40)


@each_share([op for op in OF_EXTENTS if op.extent != "group"], 4)
def test_moving_statistics_in_onnx(ops):
    """These graphs are large, so the lengths are short and the exporter's optimiser is off."""
    check_in_onnx(ops, torch.export.Dim("length", min=3, max=4), 3, 4, optimize=False)


@each_share([op for op in OF_EXTENTS if op.extent == "group"], 2)
def test_groups_in_onnx(ops):
    check_in_onnx(ops, torch.export.Dim("length", min=5, max=8), 6, 8, optimize=False)


@pytest.mark.slow
@each_op(OF_EXTENTS)
def test_extents_in_optimised_onnx(op):
    check_in_onnx([op], torch.export.Dim("length", min=5, max=8), 6, 8)


def by_parity(x):
    return dw.groupby(x, torch.arange(x.shape[0]) % 2, dim=0, num_groups=2)


UNROLLED = {
    "recurrence": lambda x: dw.linear_recurrence(1.0, x, 0),
    "cummax": lambda x: dw.cummax(x, 0).indices,
    "masked": lambda x: dw.cumprod(x[:, 0][x[:, 0] > -9], 0),
    "expanding": lambda x: dw.expanding(x, dim=0).max(),
    "ewm": lambda x: dw.ewm(x, alpha=0.1, dim=0).sum(),
    "long window": lambda x: dw.rolling(x, 20, 0, min_periods=1).max(),
    "median": lambda x: dw.rolling(x, 20, 0, min_periods=1).median(),
    "partner": lambda x: dw.expanding(x.T, dim=1).cov(x[:, 0]),
    "groups": lambda x: by_parity(x).cumsum(),
}


@pytest.mark.parametrize("name", UNROLLED)
def test_onnx_fails_past_the_max_of_an_unrolled_length(name):
    function = UNROLLED[name]
    shapes = ({0: torch.export.Dim("length", max=4), 1: torch.export.Dim("width", max=3)},)
    program = lowered(Calling(function), (random((3, 2)).cpu(),), dynamic_shapes=(shapes,))
    run = in_onnx(program)
    for shape in ((4, 3), (2, 3), (3, 7)):  # No op here is unrolled for the width.
        x = random(shape).cpu()
        assert_near(*run((x,)), function(x), name)
    for length in (5, 100):
        with pytest.raises((Fail, RuntimeException), match="cannot be reshaped"):
            run((torch.ones(length, 3),))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_float64_constants_survive_in_onnx(dtype):
    def program(x):
        weighted, groups = dw.ewm(x, alpha=0.2), by_parity(x)
        return weighted.mean(), weighted.std(), groups.std(), groups.softmax()

    x = torch.tensor([1.0, 2, 4, 8], dtype=dtype)
    results = in_onnx(lowered(Calling(program), (x,)))((x,))
    tolerance = 8 * torch.finfo(dtype).eps
    torch.testing.assert_close(results, list(program(x)), rtol=tolerance, atol=0, equal_nan=True)


def test_wide_integers_keep_their_digits():
    x, times = torch.tensor([1.0, 2, 4]), 1_700_000_000 + torch.tensor([1, 5, 6])
    far = torch.tensor([-3 * 2**61, 3 * 2**61])

    def results():
        spreads = dw.covariance(x, times), dw.correlation(times, x), dw.var(times), dw.skew(times)
        return *spreads, dw.trapezoid(x[:2], far)

    with Decomposing():
        decomposed = results()
    torch.testing.assert_close(decomposed, results())


def test_nan_wins_in_onnx():
    def program(x):
        return dw.amax(x, 1), *dw.min(x, 1), dw.vector_norm(x, math.inf, 1), *dw.cummax(x, 1)

    x = random((4, 4)).cpu().fill_diagonal_(math.nan)
    results = in_onnx(lowered(Calling(program), (x,)))((x,))
    torch.testing.assert_close(results, list(program(x)), equal_nan=True)


class Model(torch.nn.Module):
    """Parameters, composite and writing forms, and a scan of a length that has no bound."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, inputs):
        h = self.linear(inputs[0])
        z = dw.normalize(h) / dw.std(h, 0) + dw.logsumexp(h, 1, True) + dw.max(h) * dw.norm(h)
        smooth = dw.linear_recurrence(0.9, dw.cumsum_(z, 1), 0)
        spread = torch.ops.dimwise.var.unbiased(smooth, [0], False) + dw.trace(h[:2])
        return spread, *dw.gradient(smooth, spacing=[2.0, torch.arange(4.0) ** 2])


def test_a_model_runs_where_dimwise_is_not_installed(tmp_path):
    model, longer = Model().eval(), (torch.randn(70, 4),)
    length = torch.export.Dim("length", min=4)
    program = lowered(model, (torch.randn(9, 4),), dynamic_shapes=(({0: length},),))
    expected = [result.detach() for result in model(longer)]
    for actual, wanted in zip(in_onnx(program)(longer), expected, strict=True):
        assert_near(actual, wanted, "ONNX")

    torch.export.save(program, tmp_path / "model.pt2")
    torch.save(longer, tmp_path / "inputs.pt")
    done = python(
        "-c",
        f"""import os, sys, torch
sys.modules["dimwise"] = None
os.chdir({str(tmp_path)!r})
torch.save(torch.export.load("model.pt2").module()(torch.load("inputs.pt")), "results.pt")""",
    )
    assert done.returncode == 0, done.stderr
    for actual, wanted in zip(torch.load(tmp_path / "results.pt"), expected, strict=True):
        assert_near(actual.detach(), wanted, "ATen")
