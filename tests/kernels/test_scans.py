"""Scans where they are hard: long lines, order, and the ends of the range."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

import dimwise as dw
import emulation
from op_table import OPS, as_out, each_op_and_dtype
from reference import Exact, assert_accurate
from tensors import (
    ALL,
    COMPLEX,
    DEVICE,
    FLOATS,
    as_tuple,
    assert_identical,
    permuted,
    random,
    tensor,
)

# Each is scanned over dim 0.
SHAPES = [(90_001,), (30_001, 3), (5001, 24)]


def along_dim_0(line, shape):
    return line.reshape(-1, *[1] * (len(shape) - 1)).expand(shape).contiguous()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_cumsum_error_does_not_grow(shape, dtype):
    x = tensor(0.1, dtype).repeat(shape)
    counts = along_dim_0(torch.arange(1, shape[0] + 1), shape).numpy()
    assert_accurate(dw.cumsum(x, 0), Exact(counts * np.longdouble(x.view(-1)[0].item())))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.usefixtures("each_cuda_scan")
def test_cumsum_of_non_negative_input_never_decreases(shape, dtype):
    if dtype == torch.float64 and DEVICE != "cpu":
        pytest.skip("not promised on CUDA")
    x = (random(shape, torch.float64) * 6).exp() * (random(shape, seed=1) > 0) * 1e-9
    total = dw.cumsum(x.to(dtype), 0)
    assert (total[1:] >= total[:-1]).all()


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.usefixtures("each_cuda_scan")
def test_cumsum_keeps_its_order_on_a_rounding_tie(shape):
    """The sum waits on a float32 tie, where the order of float64 additions decides the rounding."""
    for seed in range(4):
        crumbs = random(shape, seed=seed).abs() * 2.0**-53 * (random(shape, seed=9) > 3)
        crumbs[0], crumbs[1] = 1, 2.0**-24
        total = dw.cumsum(crumbs, 0)
        assert (total[1:] >= total[:-1]).all()
    # Here each step rounds up by almost half an ulp, and passes a tie that the exact sum does not.
    x = random(shape).zero_()
    x[0], x[1], x[2] = 1, 2.0**-24 - 2.0**-46, 0
    start = shape[0] // 2
    x[start : start + 100] = 2.0**-53 * 1.0625
    total = dw.cumsum(x, 0)
    assert (total[1:] >= total[:-1]).all()


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_cumsum_overflows_only_where_a_plain_loop_does(shape):
    line = random(shape[:1], torch.float64).zero_()
    line[0] = -1.5e308
    line[-1000:-998] = 1.5e308
    x = along_dim_0(line, shape)
    assert_identical(dw.cumsum(x, 0), x.cpu().cumsum(0).to(DEVICE))


@each_op_and_dtype(
    [OPS[name] for name in ("cumsum", "cummax", "cummin")],
    (torch.int8, torch.int64, torch.bfloat16, torch.float32),
)
def test_rows_that_end_anywhere_in_a_vector(op, dtype):
    """A few rows, or long ones, are scanned across lanes, whichever way the result runs."""
    for shape in [(3, length) for length in range(1, 36)] + [(19, 263), (19, 2065)]:
        x = op.input(shape, dtype)
        if dtype.is_floating_point:
            x[1, shape[1] // 2] = x[1, shape[1] * 3 // 4] = math.nan
        op.check(x, dim=1)
        expected = as_tuple(op(x, dim=1))
        outs = [permuted(torch.zeros_like(result), (1, 0)) for result in expected]
        assert_identical(op(x, dim=1, out=as_out(outs)), expected)


def test_cumsum_of_float64_survives_cancellation():
    x = tensor([1e16, 1, 1, -1e16, 0.5], torch.float64)
    exact = np.cumsum([Fraction(value) for value in x.tolist()])
    assert dw.cumsum(x, 0).tolist() == [float(value) for value in exact]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex128])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
class TestCumprodRange:
    def test_zero_then_huge_factors(self, shape, dtype):
        x = tensor(1e30, dtype).repeat(shape)
        x[0] = 0
        assert not dw.cumprod(x, 0).any()

    def test_decay_to_zero_then_huge_factors(self, shape, dtype):
        x = tensor(1e30, dtype).repeat(shape)
        x[:20] = 1e-30
        assert not dw.cumprod(x, 0)[20:].any()

    def test_stretch_that_is_out_of_range_by_itself(self, shape, dtype):
        x = tensor(1, dtype).repeat(shape)
        x[:9], x[2000:2018], x[4000:4009] = 2.0**-100, 2.0**100, 2.0**-100
        result = dw.cumprod(x, 0)
        assert (result[4008:] == 1).all()
        assert not result.isnan().any()


def test_product_of_a_range_from_zero():
    assert not dw.cumprod(torch.arange(1000.0, device=DEVICE), 0).any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_logcumsumexp_at_any_range(shape, dtype):
    op = OPS["logcumsumexp"]
    ramp = along_dim_0(torch.linspace(0, 1, shape[0], dtype=dtype, device=DEVICE), shape)
    noise = random(shape, dtype)
    for x in (ramp, ramp * 300, -ramp * 300, noise * 100, noise - 1e4, noise * 1e30, ramp * 0):
        op.check(x, dim=0)


@pytest.mark.parametrize(("dtype", "small"), [(torch.float32, -80.0), (torch.float64, -700.0)])
def test_logcumsumexp_keeps_a_tiny_result(dtype, small):
    for line in ([0, small], [small, 0], [small, 0, small] + [-math.inf] * 3000):
        exact = np.exp(np.longdouble(small)) * line.count(small)
        assert_accurate(dw.logcumsumexp(tensor(line, dtype), 0)[-1], Exact(exact, slack=4))


def test_logcumsumexp_of_many_float16_zeros():
    assert dw.logcumsumexp(tensor(0, torch.float16).repeat(70_000), 0)[-1].item() == 11.15625


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_logcumsumexp_takes_the_branch_that_torch_does_on_cpu(dtype):
    x = random((40, 4), dtype) * 9
    actual, expected = dw.logcumsumexp(x, 0).cpu(), torch.logcumsumexp(x.cpu(), 0)
    if DEVICE != "cpu" or emulation.PATH:  # where the branch follows the tiling
        actual, expected = (actual - expected).exp(), torch.ones_like(expected)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("name", ["cummax", "cummin"])
def test_extremes_at_the_limits(name):
    op, info = OPS[name], torch.iinfo(torch.int64)
    op.check(tensor([info.min, info.min, info.max, info.max - 1, info.max] * 200), dim=0)
    op.check(tensor([info.max, info.max, info.min + 1, info.min, info.min] * 200), dim=0)
    zeros = tensor([0.0, -0.0, 0.0, -0.0])
    assert_identical(op(zeros, dim=0).values.signbit(), zeros.signbit())


@pytest.mark.filterwarnings("ignore:.*discards the imaginary part")
@pytest.mark.parametrize("source", ALL)
@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_dtype_casts_each_element_first(name, source):
    op = OPS[name]
    x = (random((9, 37), torch.complex128) * 2 + 6).to(source)
    if name == "cumprod":
        x = x[:3, :3]
    for dtype in ALL[1:]:
        for dim in (0, 1):
            result = op(x, dim=dim, dtype=dtype)
            assert result.dtype == dtype
            assert_identical(result, op(x.to(dtype), dim=dim).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_value_is_converted_exactly(dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16, device=DEVICE).view(dtype)[None]
    assert_identical(dw.cumsum(every, 0, dtype=torch.float32), every.float())
    assert_identical(dw.cummax(every, 0).values, every)
    finite = every[every.isfinite()].float().sort().values
    ties = (finite[1:] / 2 + finite[:-1] / 2)[None]
    for x in (ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2), ties * 1.01):
        assert_identical(dw.cumsum(x, 0, dtype=dtype), x.to(dtype))


def test_cumsum_of_bfloat16_comes_back_from_beyond_float32():
    x = random((3, 320), torch.bfloat16).zero_()
    x[:, 36:44] = tensor([3e38] * 4 + [-3e38] * 4, torch.bfloat16)
    x[:, 100:] = 1
    assert_identical(dw.cumsum(x, 1), x.double().cumsum(1).bfloat16())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_cumsum_keeps_its_order_on_a_rounding_tie(dtype):
    """As above, but it is the order of float32 additions that decides."""
    x = random((64, 1000)).abs() * 2.0**-14 * (random((64, 1000), seed=9) > 1)
    x[:, 0], x[:, 1], x[:, 2:20] = 1024, 512 * torch.finfo(dtype).eps, 0
    total = dw.cumsum(x.to(dtype), 1)
    assert (total[:, 1:] >= total[:, :-1]).all()
