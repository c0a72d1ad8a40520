"""The trapezoid rule, where torch's samples do not reach."""

import math

import pytest
import torch

import dimwise as dw
from functions import leaves
from op_table import OPS, each_op
from tensors import assert_identical, random, tensor

F64 = torch.float64
FAMILY = [OPS["trapezoid"], OPS["cumulative_trapezoid"]]


def test_integers_do_not_wrap():
    y = tensor([100, 100, 100], torch.int8)
    assert dw.trapezoid(y) == 200
    assert dw.cumulative_trapezoid(y, tensor([-100, 100, 120], torch.int8)).tolist() == [
        20000,
        22000,
    ]


@each_op(FAMILY)
@pytest.mark.parametrize("length", [2, 3, 70_001])
def test_an_infinite_end_gives_an_infinite_area(op, length):
    y = random((length,))
    y[0] = math.inf
    assert (op(y) == math.inf).all()
    assert op(-y.flip(0)).flatten()[-1] == -math.inf


def test_timestamps_are_subtracted_before_they_are_rounded():
    assert dw.trapezoid(tensor([1.0, 3]), tensor([2**62 + 1, 2**62 + 4])) == 6


def test_a_long_line_does_not_stall():
    y = torch.ones_like(tensor(0, torch.half)).expand(70_001)
    assert dw.trapezoid(y, dx=0.5) == tensor(35_000, torch.half)


@each_op(FAMILY)
def test_an_interval_of_no_width_hides_no_nan(op):
    assert op(tensor([1, math.nan, 1]), x=tensor([0.0, 0, 0])).isnan().all()


@each_op(FAMILY)
@pytest.mark.parametrize(
    "shapes",
    [
        ((70_001,), (70_001,)),
        ((20, 3000), (20, 3000)),
        ((1, 300), (90, 300)),
        ((9, 40, 130), (40, 130)),
        ((9000, 3), (3,)),
        ((700, 3), (700, 3)),
        ((19, 23), (19, 23)),
        ((4, 2), (2,)),
    ],
    ids=str,
)
def test_across_pieces(op, shapes):
    y, x = leaves(random(shape, F64, seed) for seed, shape in enumerate(shapes))
    op.check(y.detach(), x=x.detach())
    found = []
    for function in (op, op.in_torch):
        result = function(y, x=x)
        found.append(torch.autograd.grad(result, (y, x), random(result.shape, F64, seed=2)))
    torch.testing.assert_close(*found)


@each_op(FAMILY)
@pytest.mark.parametrize("length", [0, 1])
@pytest.mark.parametrize("create_graph", [False, True])
def test_with_no_interval(op, length, create_graph):
    y, x = leaves([random((3, length)), random((length,))])
    result = op(y, x=x)
    assert_identical(result.detach(), op.in_torch(y, x=x).detach())
    for gradient, like in zip(
        torch.autograd.grad(result.sum(), (y, x), create_graph=create_graph), (y, x), strict=True
    ):
        assert_identical(gradient.detach(), torch.zeros_like(like))


@pytest.mark.parametrize(
    ("ends", "dtype"), [((0, 2**63 + 2**40), torch.uint64), ((-(2**63), 2**40), torch.int64)]
)
def test_integer_coordinates_never_wrap(ends, dtype):
    y, x = tensor([1.0, 1.0], torch.float64, requires_grad=True), tensor(ends, dtype)
    for integral in (dw.trapezoid, dw.cumulative_trapezoid):
        area = integral(y, x).sum()
        assert area.item() == 2**63 + 2**40
        assert torch.autograd.grad(area, y)[0].tolist() == [2**62 + 2**39] * 2
