"""Variance where it is hard: offsets, outliers, constants and the ends of the range."""

import math

import pytest
import torch

import dimwise as dw
from op_table import OPS, VARIANCES, each_op_and_dtype
from tensors import ALL, COMPLEX, FLOATS, assert_identical, random, tensor

WIDE = (torch.float32, torch.float64, *COMPLEX)
# A shape for each loop, reduced over dim 0 once `slices` has turned it.
SHAPES = [(100_003, 1), (7, 300), (40_001, 3), (1001, 40)]


def slices(x):
    yield x
    yield x.T.contiguous().T


def check(x):
    for view in slices(x):
        OPS["var_mean"].check(view, dim=0)
        OPS["std"].check(view, dim=0)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
class TestAccuracy:
    def test_mean_far_from_zero(self, shape, dtype):
        check(random(shape, dtype) + 1e6)

    def test_first_element_is_an_outlier(self, shape, dtype):
        x = random(shape, dtype)
        x[0] = 1e7
        check(x)

    def test_trend(self, shape, dtype):
        check(random(shape, dtype).abs().cumsum(0).to(dtype))

    def test_values_one_ulp_apart(self, shape, dtype):
        check((1 + (random(shape) > 1).to(dtype) * torch.finfo(dtype).eps) * 0.7)

    def test_repeated_values(self, shape, dtype):
        check((random(shape) > 0).to(dtype) * 0.1 + 0.3)


@pytest.mark.parametrize("dtype", FLOATS + COMPLEX)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_constant_has_no_variance(shape, dtype):
    for value in (0, 0.1, -torch.finfo(dtype).max, torch.finfo(dtype).smallest_normal / 4):
        for x in slices(tensor(value, dtype).repeat(shape)):
            variance, mean = dw.var_mean(x, 0)
            assert not variance.any()
            assert_identical(mean, x[0])


@pytest.mark.parametrize("scale", [1e-320, 1e-200, 1e-121, 1e141, 1e200, 3e307])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_float64_at_the_ends_of_its_range(shape, scale):
    x = random(shape, torch.float64) * scale
    check(x)
    x[: shape[0] // 2] = 0
    check(x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("scale", [1e-39, 1e-30, 1e-22, 1e-12, 1e18, 1e25, 5e37])
@pytest.mark.parametrize("shape", SHAPES[1:], ids=str)
def test_squares_that_leave_float32_s_range(shape, scale, dtype):
    x = (random(shape, torch.float64) * scale).to(dtype)
    check(x)
    check(x.abs())
    x[: shape[0] // 2] = 0
    check(x)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_float64_that_grows_through_every_scale(shape):
    scales = torch.logspace(-300, 300, shape[0], dtype=torch.float64)[:, None]
    x = random(shape, torch.float64)
    check(x * scales.to(x.device))
    check(x * scales.flip(0).to(x.device))


def test_where_torch_is_wrong():
    assert_identical(dw.var_mean(tensor([2e38, 2e38])), (tensor(0.0), tensor(2e38)))
    assert dw.var(tensor([2.0**24, 2.0**24 + 2])).item() == 2
    huge = dw.std(tensor([1e200, 3e200], torch.float64)).item()
    assert huge == pytest.approx(math.sqrt(2) * 1e200, rel=1e-15)
    assert dw.var_mean(tensor([math.inf, 1]))[1].item() == math.inf


@each_op_and_dtype(VARIANCES, ALL[:6])
def test_integers_give_the_default_dtype(op, dtype):
    x = op.input((5, 40), dtype)
    torch.set_default_dtype(torch.float64)
    try:
        op.check(x, dim=1)
        assert op(x, dim=1)[0].dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("correction", [3, 3.5, 100])
def test_divisor_stops_at_zero(correction):
    with pytest.warns(UserWarning, match=r"var\(\): degrees of freedom is <= 0"):
        result = dw.var(tensor([[1.0, 2, 3], [1, 1, 1]]), 1, correction=correction)
    assert_identical(result, tensor([math.inf, math.nan]))


def test_wider_out_gets_its_own_precision():
    x = random((5, 300), torch.bfloat16)
    outs = tuple(x.new_empty(5, dtype=torch.float64) for _ in range(2))
    op = OPS["var_mean"]
    op.assert_right(op(x, dim=1, out=outs), op.exact(x, dim=1))
