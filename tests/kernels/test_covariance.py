"""Covariance and correlation: their conventions, and where they are hard."""

import math

import pandas as pd
import pytest
import torch

import dimwise as dw
from functions import leaves
from op_table import OPS, each_op
from tensors import FLOATS, assert_identical, random, tensor

inf, nan = math.inf, math.nan
F32, F64 = torch.float32, torch.float64
FAMILY = [OPS["covariance"], OPS["correlation"]]
# A shape for each loop, reduced over dim 0 in both orders of memory.
each_shape = pytest.mark.parametrize(
    "shape", [(70_003, 1), (7, 300), (20_001, 3), (1001, 40)], ids=str
)


def pair(shape, dtype):
    x = random(shape, dtype)
    return x, x / 2 + random(shape, dtype, seed=1)


def check(x, y):
    for op in FAMILY:
        exact = op.exact(x, other=y, dim=0)
        for one, other in (
            (x, y),
            (x.T.contiguous().T, y),
            (y.T.contiguous().T, x.T.contiguous().T),
        ):
            op.assert_right(op(one, other=other, dim=0), exact, f"{op} {one.stride()}")


def test_conventions():
    x, y = pair((30,), F64)
    a, b = pd.Series(x.tolist()), pd.Series(y.tolist())
    assert dw.covariance(x, y).item() == pytest.approx(a.cov(b), rel=1e-14)
    assert dw.covariance(x, y, correction=0).item() == pytest.approx(a.cov(b, ddof=0), rel=1e-14)
    assert dw.correlation(x, y).item() == pytest.approx(a.corr(b), rel=1e-14)


@each_shape
@pytest.mark.parametrize(("dtype", "offset"), [(F32, 1e6), (F64, 1e13)])
def test_far_from_zero_and_after_an_outlier(shape, dtype, offset):
    x, y = pair(shape, dtype)
    check(x + offset, y - offset)
    x[0] = offset
    check(x, y)
    y[0] = -offset
    check(x, y)


@each_shape
@pytest.mark.parametrize(
    ("dtype", "of_x", "of_y"),
    [
        (F32, 1e37, 1e-37),
        (F32, 1e18, 1e18),
        (F64, 1e300, 1e-300),
        (F64, 1e153, 1e153),
        (F64, 1e-150, 1e-150),
        (F64, 1, 1e200),
    ],
)
def test_over_the_whole_range(shape, dtype, of_x, of_y):
    x, y = pair(shape, dtype)
    check(x * of_x, y * of_y)
    x[: len(x) // 2] /= of_x  # so that a scale changes on the way
    check(x * of_x, y * of_y)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_correlation_stays_within_one(dtype):
    x = random((3000, 7), dtype)
    for factor in (1, -3, 0.7):
        found = dw.correlation(x, x * factor, 1)
        assert found.abs().max() == 1
        assert (found.sign() == math.copysign(1, factor)).all()


@each_shape
@pytest.mark.parametrize("dtype", [F32, F64])
def test_beside_a_constant(shape, dtype):
    x, level = leaves([random(shape, dtype), torch.full_like(random(shape, dtype), 0.1)])
    assert not dw.covariance(x, level, 0).any()
    found = dw.correlation(x, level, 0)
    assert found.isnan().all()
    assert not any(g.any() for g in torch.autograd.grad(found, (x, level), torch.ones_like(found)))


@each_op(FAMILY)
@pytest.mark.parametrize("special", [inf, -inf, nan])
def test_what_is_not_finite_spoils_only_its_slice(op, special):
    x, y = pair((2, 50), F64)
    x[0, 20] = special
    for one, other in (leaves((x, y)), leaves((y, x))):
        found = op(one, other=other, dim=1)
        assert found.isnan().tolist() == [True, False]
        for gradient in torch.autograd.grad(found[1], (one, other)):
            assert not gradient[0].any()
            assert gradient[1].isfinite().all()


def test_too_few_pairs():
    x = random((1,))
    assert_identical(dw.covariance(x, x, correction=0), tensor(0.0))
    for few in (x, x[:0], x[0]):
        assert dw.covariance(few, few).isnan()
        assert dw.correlation(few, few).isnan()


@each_op(FAMILY)
@pytest.mark.parametrize(
    "shapes", [((9,), (4, 9)), ((4, 1, 9), (3, 9)), ((700, 1, 130), (3, 130))], ids=str
)
def test_both_sides_broadcast(op, shapes):
    given = leaves(random(shape, F64, seed) for seed, shape in enumerate(shapes))
    found = []
    for function in (op, op.in_torch):
        result = function(given[0], other=given[1], dim=-1)
        found.append((result, *torch.autograd.grad(result, given, random(result.shape, F64))))
    torch.testing.assert_close(*found)


def test_dtypes_promote():
    x, y = pair((9,), F32)
    assert dw.covariance(x.half(), y.bfloat16()).dtype == F32
    assert dw.correlation(x > 0, y.double()).dtype == F64
    assert_identical(
        dw.covariance(tensor([2**24 + 1, 2**24 + 3]), tensor([0, 1], torch.half)),
        tensor(1, torch.half),
    )


def test_the_gradient_of_a_correlation_near_one_is_not_noise():
    x = random((100,)) + 1000
    given = (x, x + random((100,), seed=1) / 1000)
    narrow, wide = leaves(given), leaves(each.double() for each in given)
    actual = torch.autograd.grad(dw.correlation(*narrow), narrow)
    expected = torch.autograd.grad(FAMILY[1].in_torch(wide[0], other=wide[1], dim=0), wide)
    for got, want in zip(actual, expected, strict=True):
        torch.testing.assert_close(got.double(), want, rtol=0, atol=1e-3 * want.abs().max().item())
