"""torch.ops.dimwise, and what is handed to ATen."""

import re

import pytest
import torch

import dimwise as dw
from op_table import INTEGRALS, WHOLE_DIM, each_op
from tensors import assert_identical, random, tensor

ops = torch.ops.dimwise


@pytest.mark.parametrize(
    "call",
    [
        "var(x, [1], correction=0, keepdim=True)",
        "var(x, [1], correction=0, out=new(3))",
        "std(x, dim=[0], unbiased=False)",
        "std(x, [0], False, True, out=new(1, 4))",
        "var_mean(x, [0, 1], correction=2)",
        "std_mean(x, [1], correction=1, out0=new(3), out1=new(3))",
        "cumsum(x, dim=1, dtype=torch.float64)",
        "cumprod.out(x, 0, out=new(3, 4))",
        "cumsum_(x, 1)",
        "cumprod_(x, dim=0)",
        "cummax(x, 1)",
        "cummin(x, 0, values=new(3, 4), indices=new(3, 4).long())",
        "logcumsumexp(x, 1, out=new(3, 4))",
        "diff(x, 2, 0, prepend=x, out=new(4, 4))",
        "sum(x, [1], True, dtype=torch.float64)",
        "mean(x, [0], out=new(4))",
        "prod(x, 1)",
        "any(x, [0], True)",
        "aminmax(x, dim=1, min=new(3), max=new(3))",
        "argmax(x, 1, True)",
        "max(x)",
        "min(x, 1, keepdim=True)",
        "norm(x, 3, [1])",
        "logsumexp(x, [0, 1])",
        "trace(x)",
        "gradient(x)",
        "gradient(x, spacing=2.0, dim=1, edge_order=2)",
        "gradient(x, spacing=[2.0, 3.0], dim=[1, 0])",
        "gradient(x, spacing=[x[0].abs().cumsum(0)], dim=[1])",
    ],
)
def test_takes_aten_s_arguments(call):
    def evaluate(namespace):
        x = random((3, 4))
        return eval(f"ops.{call}", {"ops": namespace, "torch": torch, "x": x, "new": x.new_zeros})

    torch.testing.assert_close(evaluate(ops), evaluate(torch.ops.aten))


def test_gradient_out_overloads():
    x, at = random((3, 4)), tensor([0.0, 1, 3, 4])
    for spacing in (2.0, [2.0], [at]):
        out = torch.empty_like(x)
        ops.gradient(x, spacing=spacing, dim=[1], out=[out])
        assert_identical(out, dw.gradient(x, spacing=spacing, dim=1))


@each_op(WHOLE_DIM)
def test_runs_on_its_own_kernels(op):
    x = op.input((5, 6))
    if op.name == "rank" and not x.is_cpu:
        pytest.skip("on a GPU it takes torch's sort")
    for options in op.calls(x):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            op(x, **options)
        names = {event.name for event in profile.events()}
        assert f"dimwise::{op.name}" in names
        allowed = "empty|result_type|full|fill_|clamp_min|unsqueeze|as_strided"
        if torch.is_tensor(options.get("q")):  # which is read as float64, for a view of a result
            allowed += "|detach|to$|resolve_neg|select"
        if op.name in INTEGRALS:  # which make the widths, and carry states from piece to piece
            allowed += "|narrow|slice|select|view|reshape|copy|to$|sub|add|div|zero|cat|stack"
        if not x.is_cpu and {"q", "weights", "aweights"} & set(options):  # a GPU checks their range
            allowed += "|::(lt|ge|le|all|logical_not|__and__|bitwise_and|resize_|_assert_async)$"
        assert [name for name in names if "aten::" in name and not re.search(allowed, name)] == []


def test_other_dtypes_and_layouts_go_to_aten():
    x = torch.arange(6).view(2, 3).to(torch.float8_e4m3fn)
    expected = torch.cumsum(x, 1, dtype=torch.float32)
    assert_identical(dw.cumsum(x, 1, dtype=torch.float32), expected)
    assert_identical(dw.cumsum(x, 1, out=torch.empty(2, 3)), expected)
    assert_identical(dw.sum(x, 0, dtype=torch.float32), torch.sum(x, 0, dtype=torch.float32))
    with pytest.raises(NotImplementedError, match="torch has no argument 'reverse'"):
        dw.cumsum(x, 1, reverse=True)
    with pytest.raises(NotImplementedError, match="torch has no such op"):
        dw.nanprod(x)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.not_simulated("it has only strided tensors")
def test_sparse_tensors():
    dense = random((3, 4)).relu()
    coo, csr = dense.to_sparse(), dense.to_sparse_csr()
    for name, *arguments in (
        ("sum", coo),
        ("sum", coo, 0),
        ("sum", coo, (0, 1), True),
        ("sum", csr),
        ("sum", csr, 1, True),
        ("norm", coo),
        ("norm", coo, 1),
        ("norm", coo, 3, (0, 1)),
    ):
        torch.testing.assert_close(getattr(dw, name)(*arguments), getattr(torch, name)(*arguments))
    for function in (dw.var, dw.mean, dw.amax, dw.vector_norm, dw.nanvar, dw.trace, dw.gradient):
        with pytest.raises(NotImplementedError, match=f"{function.__name__}.*no sparse form"):
            function(coo)

    leaf = coo.clone().requires_grad_()
    ours, theirs = (torch.autograd.grad(library.sum(leaf), leaf) for library in (dw, torch))
    torch.testing.assert_close(ours, theirs)


def foreign_tensors():
    x = random((6, 4))
    yield "jagged", torch.nested.nested_tensor([x[:2], x[2:]], layout=torch.jagged)
    yield "masked", torch.masked.masked_tensor(x, x > -0.5)
    if x.is_cpu:
        yield "quantized", torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)
    yield "nested", torch.nested.nested_tensor([x[:2], x[2:]])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.not_simulated("it has only strided tensors")
def test_nested_masked_and_quantized_tensors_go_to_torch():
    def outcome(function, *arguments):
        try:
            return repr(function(*arguments))
        except (RuntimeError, TypeError, ValueError) as error:
            return type(error)

    for kind, x in foreign_tensors():
        served = 0
        for name in ("sum", "mean", "prod", "var", "std", "amax", "max", "min", "argmax", "cumsum"):
            for arguments in ((x,), (x, 1), (x, -1), (x, -1, True)):
                if kind == "jagged" and arguments[1:] == (1,):
                    continue  # dimwise serves the ragged dim itself.
                expected = outcome(getattr(torch, name), *arguments)
                assert outcome(getattr(dw, name), *arguments) == expected, (kind, name)
                served += isinstance(expected, str)
        assert served, kind
        with pytest.raises(NotImplementedError, match="no argument 'weights'"):
            dw.sum(x, -1, weights=random((4,)))
        with pytest.raises(NotImplementedError, match="no such op"):
            dw.nanvar(x)
