"""The CPU's ways around awkward layouts: repeats, short runs, short slices and narrow lanes."""

import math

import pytest
import torch

import dimwise as dw
import emulation
from op_table import OPS, REDUCTIONS, each_op
from tensors import assert_identical, padded, permuted, random, tensor

pytestmark = [
    pytest.mark.cpu_only("a GPU has other engines"),
    pytest.mark.skipif(bool(emulation.PATH), reason="a GPU has other engines"),
]


def check_along(op, x, *dims):
    """Checks each of the op's calls that takes one of these dims."""
    wanted = [dim % x.dim() for dim in dims]
    calls = [call for call in op.calls(x) if call.get("dim") in (*wanted, *dims, None)]
    assert calls
    for options in calls:
        op.check(x, **options)


@each_op(REDUCTIONS)
def test_expanded_dims(op):
    for dtype in {torch.float32, torch.float64} & set(op.dtypes):
        for stored in ((1, 70, 3), (37, 1, 3), (1, 1, 3)):
            check_along(op, op.input(stored, dtype).expand(37, 70, 3), 0, 1, -1)


def test_an_expanded_dim_is_counted_whatever_its_length():
    x = tensor([[0.1], [-3.0]], torch.float64)
    for length in (33, 1000, 2**40 + 12345):
        repeated = x.expand(2, length)
        torch.testing.assert_close(dw.sum(repeated, 1), x[:, 0] * length, rtol=1e-15, atol=0)
        assert_identical(dw.mean(repeated, 1), x[:, 0])
        assert dw.var(repeated, 1).tolist() == [0, 0]
        assert dw.count_nonzero(repeated).item() == 2 * length


def test_results_are_repeated_into_any_out():
    x = random((1, 300_000)).expand(5, -1)
    out = padded(torch.zeros(5, 1))
    assert_identical(dw.sum(x, 1, True, out=out), dw.sum(x[0]).expand(5, 1))


@pytest.mark.parametrize(
    "dtype", [torch.int8, torch.int16, torch.bfloat16, torch.float32, torch.float64], ids=str
)
@pytest.mark.parametrize("length", [31, 64, 65, 1000, 9000])
def test_every_other_element_up_to_the_end_of_the_storage(dtype, length):
    x = random((2 * length - 1,), dtype)[::2]
    for function in (dw.amax, dw.count_nonzero, dw.diff, dw.argmin):
        assert_identical(function(x), function(x.contiguous()))


@pytest.mark.parametrize("name", ["sum", "var", "argmax", "cumsum"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_runs_of_every_short_length(name, dtype):
    for columns in (2, 3, 5, 8, 15, 17, 31, 33, 63, 65):
        check_along(OPS[name], padded(random((40, 3, columns), dtype)), 0, 1)
        check_along(OPS[name], permuted(random((40, 3, columns), dtype), (1, 0, 2)), 0, 1)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16], ids=str)
@pytest.mark.parametrize("columns", [16, 18, 31, 63])
def test_long_columns_that_fill_no_vector(dtype, columns):
    x = random((2, 3001, columns), dtype) // 2
    x[0, -1], x[1, 1500, 3] = 127, 100
    for view in (x, padded(x)):
        assert_identical(tuple(dw.aminmax(view, dim=1)), tuple(torch.aminmax(x, dim=1)))


@pytest.mark.parametrize("length", range(3, 10))
@pytest.mark.parametrize("lines", [1, 3, 40])
def test_short_slices_keep_their_range(length, lines):
    half = (length - 1) // 2
    terms = [2.0**1023] * (half + 1) + [-(2.0**1023)] * half + [0] * (length - 2 * half - 1)
    factors = [2.0**-149] * (length // 2) + [2.0**127] * (length - length // 2)
    for function, values, dtype, expected in (
        (dw.sum, terms, torch.float64, 2.0**1023),
        (dw.prod, factors, torch.float32, math.prod(factors)),
    ):
        x = tensor(values, dtype).expand(lines, -1)
        for view in (x.contiguous(), permuted(x, (1, 0))):
            assert function(view, 1).tolist() == [expected] * lines


@pytest.mark.parametrize("unit", [2.0**-130, 2.0**-70, 1, 2.0**70, 2.0**120])
def test_a_bfloat16_norm_whose_squares_leave_float32(unit):
    x = (random((300, 64)) * unit).bfloat16()
    x[:, 5] = 0
    check_along(OPS["norm"], x, 0, 1)


@pytest.mark.parametrize("largest", [1, 2**24, 2**24 + 1, 2**40 + 1])
def test_integer_weights_are_never_rounded(largest):
    x = tensor([1.0, -1.0]).repeat(100, 100, 1).mT.contiguous().requires_grad_()
    weights = tensor([[largest], [largest - 1]])
    sums = dw.sum(x, 1, weights=weights)
    assert sums.unique().tolist() == [1]
    (gradient,) = torch.autograd.grad(sums, x, torch.full_like(sums, 3))
    assert_identical(gradient, (weights * 3).float().expand_as(x))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32], ids=str)
def test_rows_narrower_than_a_register(dtype):
    for columns in range(2, 18):
        for spare in (0, 3):
            x = random((77, columns + spare), dtype)[:, :columns]
            assert_identical(dw.amax(x, 1), x.amax(1))
            assert_identical(dw.count_nonzero(x % 3, 1), (x % 3).count_nonzero(1))


@pytest.mark.parametrize("scale", [1e-200, 1e-110, 1e-100, 1, 1e130, 1e140, 1e200])
def test_a_float64_norm_whose_blocks_differ_in_scale(scale):
    x = random((3, 5000), torch.float64)
    x[0] *= scale
    x[1, 2000:] *= scale
    x[2, :2000] *= scale
    peak = x.abs().amax(1)
    expected = (x / peak[:, None]).square().sum(1).sqrt() * peak
    for found in (dw.norm(x, 2, 1), dw.norm(x.T.repeat(1, 7), 2, 0)[:3]):
        torch.testing.assert_close(found, expected, rtol=1e-14, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_long_cumprod_that_underflows_stays_at_zero(dtype):
    x = torch.ones(200_000, dtype=dtype)
    x[50_000:50_012], x[50_012:50_024] = 2.0**-100, 2.0**100
    x[10_000:10_004], x[10_004:10_008] = 2.0**-20, 2.0**20
    assert_identical(dw.cumprod(x, 0), x.double().cumprod(0).to(dtype))
