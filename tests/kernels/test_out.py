"""out= and in-place: any strides, and any overlap."""

import pytest
import torch

import dimwise as dw
from op_table import (
    DIFFERENTIABLE,
    DISTINCT,
    OPS,
    SCANS,
    WHOLE_DIM,
    as_out,
    described,
    each_op,
    each_op_and_dtype,
    whole_dim,
)
from tensors import as_tuple, assert_identical, layouts, random, tensor


@each_op_and_dtype(
    whole_dim(DISTINCT), (torch.int32, torch.bfloat16, torch.float32, torch.complex64)
)
def test_out_in_any_layout(op, dtype):
    x = op.input((3, 18, 21), dtype)
    for options in op.calls(x):
        exact = op.exact(x, **options)
        blanks = [layouts(torch.zeros_like(result)) for result in as_tuple(op(x, **options))]
        for named in zip(*blanks, strict=False):
            outs = [out for _, out in named]
            strides = [out.stride() for out in outs]
            returned = as_tuple(op(x, **options, out=as_out(outs)))
            assert all(a is b for a, b in zip(returned, outs, strict=True))
            assert [out.stride() for out in outs] == strides
            op.assert_right(outs, exact, f"{named[0][0]} {described(options)}")


@each_op(WHOLE_DIM)
@pytest.mark.parametrize("shape", [(5, 37), (40_003,), (1031, 19)], ids=str)
def test_nothing_around_out_is_written(op, shape):
    x = op.input(shape)
    for options in op.calls(x):
        expected = as_tuple(op(x, **options))
        rooms = [result.new_full((result.numel() + 128,), 7) for result in expected]
        outs = [room[64:-64].view_as(r) for room, r in zip(rooms, expected, strict=True)]
        assert_identical(op(x, **options, out=as_out(outs)), expected)
        assert all(
            (torch.cat([room[:64], room[-64:]]) == room.new_tensor(7)).all() for room in rooms
        )


@each_op([op for op in SCANS if not op.twin])
@pytest.mark.parametrize("shape", [(9, 37), (70_001,), (9001, 3), (3001, 21)], ids=str)
def test_scan_over_its_own_input(op, shape):
    x = op.input(shape)
    for options in op.calls(x):
        exact = op.exact(x, **options)
        for name, view in layouts(x):
            indices = [torch.empty_like(x, dtype=torch.int64)] * (len(exact) - 1)
            op.assert_right(op(view, **options, out=as_out([view, *indices])), exact, name)


@each_op_and_dtype([OPS["cumsum"], OPS["cumprod"]], (torch.int8, torch.float16, torch.complex128))
def test_in_place_keeps_the_dtype(op, dtype):
    x = op.input((9, 37), dtype)
    expected = op(x, dim=1, dtype=dtype)
    assert getattr(dw, op.name + "_")(x, 1) is x
    assert_identical(x, expected)


@each_op(DIFFERENTIABLE)  # whose results can be floats, like the input
@pytest.mark.parametrize("shift", [-37, -1, 0, 1, 37])
def test_out_that_overlaps_the_input(op, shift):
    for options in op.calls(op.input((37, 37))):
        memory = op.input((3000,))
        x = memory[100 : 100 + 37 * 37].view(37, 37)
        expected = as_tuple(op(x, **options))
        outs = [torch.empty_like(result) for result in expected]
        outs[0] = memory[100 + shift :][: outs[0].numel()].view_as(outs[0])
        assert_identical(op(x, **options, out=as_out(outs)), expected)


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@each_op([op for op in whole_dim(DIFFERENTIABLE) if op.name != "kthvalue"])  # torch refuses too.
def test_out_that_is_the_input_transposed_or_resized(op):
    for view in (torch.t, lambda x: x, lambda x: x[:0]):
        x = op.input((37, 37))
        options = next(op.calls(x))
        expected = as_tuple(op(x, **options))
        outs = [view(x), *(torch.empty_like(result) for result in expected[1:])]
        op(x, **options, out=as_out(outs))
        op.assert_right(outs, op.exact(op.input((37, 37)), **options))


def test_out_that_overlaps_another_argument():
    x, other = random((8,)), random((8,), seed=1).abs().cumsum(0)
    expected = dw.gradient(x, spacing=[other]), dw.diff(x, prepend=other[1:2])
    at, edge = other.clone(), other.clone()
    assert_identical(dw.gradient(x, spacing=[at], out=at), expected[0])
    assert_identical(dw.diff(x, prepend=edge[1:2], out=edge), expected[1])


def test_reduction_into_a_row_of_its_input():
    m = tensor([[1.0, 2], [10, 20]])
    dw.var_mean(m, 0, out=(m[1], m[0]))
    assert m.tolist() == [[5.5, 11], [40.5, 162]]
    m = tensor([[1.0, 2], [10, 20]])
    assert dw.sum(m, 0, out=m[0]).tolist() == [11, 22]


def test_first_gradient_may_not_spoil_the_input_of_the_second():
    x = random((5, 6))
    expected = dw.gradient(x)
    assert_identical(dw.gradient(x, out=(x, torch.empty_like(x))), expected)
