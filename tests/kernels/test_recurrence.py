"""linear_recurrence against a plain loop, and at the ends of its range."""

import math

import pytest
import torch

import dimwise as dw
from tensors import DEVICE, assert_identical, random, tensor

SHAPES = [(2048,), (40_001,), (9, 2048), (2048, 20)]


def long_dim(shape):
    return shape.index(max(shape))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex128])
def test_equals_a_loop_in_float64(reverse, dtype):
    b = random((40_001,), dtype)
    h, expected = 3.0, []
    for term in b.tolist()[:: -1 if reverse else 1]:
        expected.append(h := 0.999 * h + term)
    wanted = tensor(expected[:: -1 if reverse else 1], dtype)
    actual = dw.linear_recurrence(0.999, b, 0, initial=3, reverse=reverse)
    torch.testing.assert_close(actual, wanted, rtol=torch.finfo(dtype).eps, atol=1e-11)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_zeros_do_not_grow(shape, dtype):
    b = torch.zeros(shape, dtype=dtype, device=DEVICE)
    assert_identical(dw.linear_recurrence(2, b, long_dim(shape)), b)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("special", [1.0, math.nan, math.inf])
def test_a_zero_factor_starts_afresh(shape, special):
    dim = long_dim(shape)
    a, b = torch.ones(shape, device=DEVICE), random(shape, torch.int8).float()
    a.select(dim, 700).zero_()
    a.select(dim, 5).fill_(special), b.select(dim, 690).fill_(special)
    later = dw.linear_recurrence(a, b, dim).narrow(dim, 700, shape[dim] - 700)
    assert_identical(later, b.narrow(dim, 700, shape[dim] - 700).cumsum(dim))


def test_a_stretch_may_leave_the_range_that_the_line_keeps():
    a = torch.ones(40_000, dtype=torch.float64, device=DEVICE)
    a[20_000:20_015] = 2.0**100
    h = dw.linear_recurrence(a, torch.zeros_like(a), 0, initial=2.0**-1000)
    assert h[-1] == 2.0**500


def test_dtypes():
    b = random((4,))
    for a, terms, expected in (
        (0.5, b.half(), torch.float16),
        (0.5j, b, torch.complex64),
        (b.double(), b, torch.float64),
        (b > 0, b, torch.float32),
        (2, b.long(), torch.float32),
    ):
        assert dw.linear_recurrence(a, terms, 0).dtype == expected
