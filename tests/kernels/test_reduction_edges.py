"""Reductions at each edge of the packs, batches, parts and sectors into which a GPU cuts them."""

import math

import pytest
import torch

import dimwise
from op_table import OPS
from tensors import assert_identical, misaligned, random

NAMES = ("sum", "mean", "nanmean", "var", "amax", "aminmax", "argmax", "min", "norm", "logsumexp")
DTYPES = (torch.bfloat16, torch.float32, torch.float64)
# The lengths are in 16-byte packs and loose elements.
ROWS = [(9, 8, 0), (9, 17, 0), (7, 63, 0), (9, 128, 1), (17, 257, -1), (1, 2700, 3), (3, 2600, -1)]


def shape_of(rows, packs, loose, dtype):
    return rows, packs * 16 // dtype.itemsize + loose


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_rows_are_right_and_have_the_same_bits_at_any_address(name, dtype):
    op = OPS[name]
    for sizes in ROWS:
        x = op.input(shape_of(*sizes, dtype), dtype)
        op.check(x, dim=1)
        assert_identical(op(misaligned(x), dim=1), op(x, dim=1))


@pytest.mark.parametrize("name", ["var", "sum", "amax"])
@pytest.mark.parametrize("shape", [(2, 3, 32), (37, 3, 100), (3, 2, 3001), (300, 1, 64)], ids=str)
def test_slices_of_several_runs(name, shape):
    op = OPS[name]
    op.check(op.input(shape), dim=(0, 2))
    op.check(op.input(shape)[:, :, :-4], dim=(0, 2))
    op.check(op.input((*shape[:2], 3, shape[2]))[:, :, :2], dim=3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("winner", [9.0, math.nan, math.inf])
def test_the_first_of_two_winners_is_found_at_every_place(winner, dtype):
    length = 1061
    x = random((length, length), dtype).clamp(max=8)
    x.diagonal().fill_(winner)
    x.diagonal(131).fill_(winner)
    assert dimwise.argmax(x, 1).tolist() == list(range(length))


def test_the_sign_of_a_maximum_of_zero_is_that_of_the_first_zero():
    x = -random((2, 64)).abs() - 1
    x[:, 5], x[:, 6] = x.new_tensor([-0.0, 0.0]), x.new_tensor([0.0, -0.0])
    values, indices = dimwise.max(x, 1)
    assert (values.signbit().tolist(), indices.tolist()) == ([True, False], [5, 5])


def test_bfloat16_sums_pass_through_what_float32_cannot_hold():
    x = random((1, 64), torch.bfloat16).fill_(2.0**127)
    x[0, 32:63] = -(2.0**127)
    x[0, 63] = 0
    assert dimwise.sum(x, 1).item() == 2.0**127
    assert dimwise.cumsum(x, 1)[0, [0, 1, 61, 62]].tolist() == [2.0**127, *[math.inf] * 2, 2.0**127]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("width", [36, 62, 63, 66])
@pytest.mark.parametrize("name", ["var", "argmax"])
def test_columns_whose_rows_start_inside_a_sector(name, width, dtype):
    op = OPS[name]
    x = op.input((1003, width), dtype)
    op.check(x, dim=0)
    assert_identical(op(misaligned(x), dim=0), op(x, dim=0))


@pytest.mark.parametrize("width", [63, 132, 260])
def test_a_sum_of_no_rows_of_odd_width(width):
    assert dimwise.sum(random((0, width)), 0).tolist() == [0] * width
