"""Tensors that outgrow the cache, whose results are written past it."""

import pytest
import torch

import emulation
from op_table import OPS, as_out, each_op, each_op_and_dtype
from tensors import as_tuple, assert_identical

pytestmark = pytest.mark.skipif(bool(emulation.PATH), reason="too large for the emulator")

LARGE = 33 << 20  # bytes


def repeated_rows(op, length, dtype=torch.float32):
    """(a few rows, enough copies of them to be large), so that the few are the reference."""
    few = op.input((8, length), dtype)
    return few, few.repeat(-(-LARGE // few.nbytes), 1)


def assert_repeats(op, results, few, options):
    for result, exact in zip(as_tuple(results), op.exact(few, **options), strict=True):
        copies = result.unflatten(0, (-1, len(few)))
        op.assert_right(copies[0], [exact])
        assert torch.equal(copies[1:-8], copies[:1].expand_as(copies[1:-8]))
        op.assert_right(copies[-1], [exact])


@each_op([OPS[name] for name in ("sum", "aminmax", "max", "norm")])
@pytest.mark.parametrize("length", [100, 4099, 70_001])
def test_rows_that_come_from_memory(op, length):
    few, x = repeated_rows(op, length)
    assert_repeats(op, op(x, dim=1), few, {"dim": 1})


@each_op_and_dtype(
    [OPS[name] for name in ("cumsum", "cummin directed", "diff", "gradient")],
    (torch.bfloat16, torch.float32, torch.float64),
)
@pytest.mark.parametrize("length", [21, 1031])
def test_streamed_results(op, dtype, length):
    few, x = repeated_rows(op, length, dtype)
    options = next(call for call in op.calls(few) if call["dim"] == 1)
    expected = as_tuple(op(x, **options))
    assert_repeats(op, expected, few, options)
    rooms = [result.new_full((result.numel() + 6,), 7) for result in expected]
    outs = [room[3:-3].view_as(result) for room, result in zip(rooms, expected, strict=True)]
    op(x, **options, out=as_out(outs))
    assert all(map(torch.equal, outs, expected))
    for room in rooms:
        assert_identical(torch.cat([room[:3], room[-3:]]), room.new_full((6,), 7))
