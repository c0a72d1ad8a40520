"""torch.ops.dimwise, and what is handed to ATen."""

import re
from pathlib import Path

import pytest
import torch

import dimwise as dw
from op_table import each_op
from tensors import assert_identical, random, tensor

ops = torch.ops.dimwise


def test_released_schemas_still_hold():
    """Exported programs hold these. A schema may gain arguments with defaults, and nothing else."""
    released = Path(__file__).with_name("schemas.txt").read_text().splitlines()
    current = {(s.name, s.overload_name): s for s in torch._C._jit_get_all_schemas()}
    for old in map(torch._C.parse_schema, released):
        assert current.pop((old.name, old.overload_name)).is_backward_compatible_with(old)
    assert not [name for name in current if name[0].startswith("dimwise::")], "add it to the file"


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


@each_op()
def test_runs_on_its_own_kernels(op):
    x = op.input((5, 6))
    for options in op.calls(x):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            op(x, **options)
        names = {event.name for event in profile.events()}
        assert f"dimwise::{op.name}" in names
        assert all(re.search("empty|result_type", name) for name in names if "aten::" in name)


def test_other_dtypes_and_layouts_go_to_aten():
    x = torch.arange(6).view(2, 3).to(torch.uint16)
    assert_identical(dw.cumsum(x, 1), torch.cumsum(x, 1))
    assert_identical(dw.cumsum(x, 1, out=torch.empty(2, 3)), torch.cumsum(x, 1).float())
    with pytest.raises(NotImplementedError, match="aten::var"):
        dw.var(torch.eye(3).to_sparse(), 0)


def test_compiles_with_symbolic_sizes():
    def program(x, out):
        dw.cumsum(x, 0, out=out)
        scanned = dw.cumprod_(x.clone(), 1), dw.cummax(x, 1).values, out
        return *scanned, dw.var(x, axis=1), dw.diff(x.T), dw.diff(x, prepend=0), *dw.gradient(x)

    compiled = torch.compile(program, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape, stance in (((5, 7), "default"), ((9, 11), "fail_on_recompile")):
        x = random(shape)
        with torch.compiler.set_stance(stance):
            assert_identical(compiled(x, torch.empty_like(x)), program(x, torch.empty_like(x)))
