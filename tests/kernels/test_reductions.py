"""Reductions on hostile values: range, length, ties, and slices with nothing in them."""

import math

import pytest
import torch

import dimwise as dw
from op_table import OPS, each_op, each_op_and_dtype
from tensors import DEVICE, assert_identical, layouts, random, tensor

inf, nan = math.inf, math.nan
F16, F32, F64 = torch.float16, torch.float32, torch.float64


def copies(value, count, dtype=F32):
    return torch.full((count,), value, dtype=dtype, device=DEVICE)


@pytest.mark.parametrize(
    ("call", "values", "dtype", "expected"),
    [
        ("norm(x)", [3e19, 4e19], F32, 5e19),
        ("norm(x)", [3e-30, 4e-30], F32, 5e-30),
        ("norm(x)", [3e200, 4e200], F64, 5e200),
        ("norm(x)", [3 * 5e-324, 4 * 5e-324], F64, 5 * 5e-324),
        ("norm(x * 1j)", [3e200, 4e200], F64, 5e200),
        ("norm(x, 40)", [1e300, 1e-300], F64, 1e300),
        ("norm(x, -1)", [1e-310, 1e-310], F64, 5e-311),
        ("norm(x, -2)", [0, 5], F32, 0),
        ("norm(x, -2)", [inf, 5], F32, 5),
        ("norm(x, 0)", [nan, 0, -0.0, 1e-40], F32, 2),
        ("normalize(x, dim=0)", [3e38, 3e38], F32, [0.5**0.5] * 2),
        ("normalize(x, dim=0)", [0, 0], F16, [0, 0]),
        ("mean(x)", [2e38, 2e38], F32, 2e38),
        ("mean(x)", [1.5e308] * 100, F64, 1.5e308),
        ("nanmean(x)", [1.5e308, nan, 1.5e308], F64, 1.5e308),
        ("nanmean(x)", [100] * 4096, F16, 100),
        ("sum(x)", [2.0**1023] * 40 + [-(2.0**1023)] * 39, F64, 2.0**1023),
        ("sum(x)", [3e38, 3e38, -3e38], F32, 3e38),
        ("trace(x.diag())", [6e4, 6e4, -6e4], F16, 6e4),
        ("prod(x)", list(range(1000)), F32, 0),
        ("prod(x)", [2.0**1000] * 50 + [2.0**-1000] * 50, F64, 1),
        ("prod(x)", [2.0**-140] * 99 + [2.0**70] * 198, F32, 1),
        ("prod(x)", [0, inf], F32, nan),
        ("logsumexp(x)", [0] * 70_000, F16, math.log(70_000)),
        ("logsumexp(x)", [-60, 0], F32, math.exp(-60)),
        ("logsumexp(x)", [0, -700], F64, math.exp(-700)),
        ("logsumexp(x)", [-inf, -inf], F32, -inf),
        ("logsumexp(x)", [inf, -inf, inf], F32, inf),
        ("logsumexp(x)", [-1e308, 1e308], F64, 1e308),
        ("nanvar(x)", [2**24, nan, 2**24 + 2], F32, 2),
        ("nanvar(x)", [nan, 1], F32, nan),
        ("nanvar(x, correction=2)", [nan, 1, 2], F32, nan),
        ("nanstd(x, correction=0)", [1e200, nan, 3e200], F64, 1e200),
        ("nanmax(x)", [nan, -inf], F32, -inf),
        ("nanmin(x)", [nan, nan], F64, nan),
        ("nanprod(x)", [nan, nan], F32, 1),
        ("var(x, weights=x < 2)", [1, nan, inf], F32, nan),
        ("var(x, weights=x / 8)", [1, 2], F32, inf),
        ("mean(x, weights=x > 2)", [1, 2], F32, nan),
        ("var(x, mean=0, correction=0)", [3], F32, 9),
        ("var(x, mean=0)", [3], F32, inf),
        ("var(x, mean=2**24 + 1)", [2**24, 2**24], F32, 2),
        ("std(x, mean=1e200, correction=0)", [0, 0], F64, 1e200),
    ],
)
def test_range_and_rounding(call, values, dtype, expected):
    actual = eval(call, vars(dw) | {"x": tensor(values, dtype)})
    wanted = tensor(expected, F64).to(dtype)
    torch.testing.assert_close(
        actual, wanted, rtol=4 * torch.finfo(dtype).eps, atol=0, equal_nan=True
    )


def test_norm_of_many_copies():
    assert dw.norm(tensor(0.1).expand(2**24)) == tensor(409.6)


@each_op_and_dtype(
    [OPS[name] for name in ("sum", "nanmean", "vector_norm", "logsumexp")], (F32, F64)
)
def test_error_does_not_grow_with_length(op, dtype):
    rising = torch.linspace(1, 40, 120_000, dtype=dtype, device=DEVICE)
    for x in (copies(0.1, 120_000, dtype), rising, rising.flip(0), rising.view(-1, 20)):
        for options in op.calls(x):
            op.check(x, **options)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("shape", [(30_001,), (1500, 20), (20, 100)], ids=str)
def test_weighted_variance_far_from_zero(dtype, shape):
    x = random(shape, dtype) + 1e6
    weights = random(shape, dtype, seed=1).abs()
    x.view(-1)[0], weights.view(-1)[0] = 1e15, 1e-30  # an outlier first, which hardly counts
    for dim in range(x.dim()):
        for given in (weights, torch.full_like(x, 0.1), x < 1e6 + 1):
            OPS["var_mean weighted"].check(x, dim=dim, weights=given, correction=0)
        OPS["nanvar"].check(x.masked_fill(weights < 0.3, nan), dim=dim, correction=0)
        constant = torch.full_like(x, 0.1)
        assert (dw.var(constant, dim, weights=weights, correction=0) == 0).all()


@pytest.mark.parametrize("dtype", [F16, F32, F64, torch.int8, torch.int64, torch.bool])
@pytest.mark.parametrize("shape", [(5, 7, 3), (3, 300, 20), (140_003, 1, 1)], ids=str)
def test_the_first_index_wins(dtype, shape):
    lowest = (
        False
        if dtype == torch.bool
        else -inf
        if dtype.is_floating_point
        else torch.iinfo(dtype).min
    )
    marks = random(shape) > 1.5
    flat = torch.full(shape, lowest, dtype=dtype, device=DEVICE)
    inputs = [flat, flat.masked_fill(marks, 1)]
    if dtype.is_floating_point:
        inputs.append(flat.masked_fill(marks, nan).masked_fill(random(shape, seed=1) > 0, inf))
    for x in inputs:
        for dim in (None, (2, 0), (0, 1)):
            for name in ("argmax", "argmin", "nanargmax"):
                exact = OPS[name].exact(x, dim=dim)
                for layout, view in list(layouts(x))[:6:5]:
                    OPS[name].assert_right(OPS[name](view, dim=dim), exact, layout)


def test_no_index_among_nan():
    assert dw.nanargmin(tensor([[nan, nan], [nan, inf]]), 1).tolist() == [-1, 1]


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, F32])
@pytest.mark.parametrize("shape", [(300_007,), (3, 40_001), (40_001, 3), (2000, 70)], ids=str)
def test_one_element_decides_any_and_all(dtype, shape):
    for place in (0, 63, 64, math.prod(shape) // 2, math.prod(shape) - 1):
        x = torch.zeros(shape, dtype=dtype, device=DEVICE)
        x.view(-1)[place] = -128
        for dim in (None, *range(x.dim())):
            assert_identical(dw.any(x, dim), torch.any(x, dim))
            assert_identical(dw.all((x == 0).to(dtype), dim), torch.all(x == 0, dim))
            assert_identical(dw.count_nonzero(x == 0, dim), torch.count_nonzero(x == 0, dim))


def test_any_byte_but_zero_is_true():
    x = torch.arange(1024, device=DEVICE).to(torch.uint8).view(torch.bool)
    assert dw.sum(x) == 1020


@each_op([OPS[name] for name in ("sum", "mean", "prod", "nansum")])
@pytest.mark.parametrize("dtype", [F16, torch.bfloat16, F32, torch.complex64])
def test_dtype_casts_each_element_first(op, dtype):
    x = op.input((5, 300), F64)
    assert_identical(op(x, dim=1, dtype=dtype), op(x.to(dtype), dim=1))


def test_nan_is_skipped_before_a_cast_to_integers():
    x = tensor([2.5, nan, 3.5])
    assert_identical(dw.nansum(x, dtype=torch.int64), tensor(5))
    assert_identical(dw.nanprod(x, dtype=torch.int64), tensor(6))
    assert_identical(dw.nancumsum(x, 0, dtype=torch.int64), tensor([2, 2, 5]))


def test_weights_promote_as_a_product_does():
    counts = tensor([1, 2, 3], torch.int8)
    assert_identical(dw.sum(counts, weights=counts), tensor(14))
    assert_identical(dw.sum(counts, weights=counts / 2), tensor(7.0))
    assert_identical(dw.mean(counts, weights=counts.double()), tensor(14 / 6, F64))
    many = tensor([2**24 + 1, 2**24])
    assert dw.sum(tensor([1.0, -1.0]), weights=many) == 1
    assert dw.var(tensor([1.0, 4.0]), weights=tensor([2, 1])) == dw.var(tensor([1.0, 1.0, 4.0]))


@pytest.mark.parametrize("name", ["amax", "amin"])
def test_int64_extremes_are_exact(name):
    x = 2**62 + random((3, 300), torch.int8).long()
    assert_identical(getattr(dw, name)(x, 1), getattr(torch, name)(x, 1))


@pytest.mark.parametrize("name", ["sum", "var", "max", "prod", "logsumexp", "count_nonzero"])
@pytest.mark.parametrize(
    ("shape", "dim"),
    [((21, 700, 2), 0), ((9, 90, 15), 0), ((150, 9, 2), 2), ((70, 13, 2, 2), 2)],
    ids=str,
)
def test_few_columns_or_rows_between_gaps(name, shape, dim):
    op = OPS[name]
    for dtype in {torch.float32, torch.complex64} & set(op.dtypes):
        whole = op.input([size + 1 for size in shape], dtype)
        x = whole[tuple(slice(size) for size in shape)]
        op.assert_right(op(x, dim=dim), op.exact(x, dim=dim))


@pytest.mark.parametrize("name", ["sum", "var", "amax", "max", "prod"])
@pytest.mark.parametrize("shape", [(70, 17, 8), (70, 31, 15), (70, 63, 15), (9, 64, 3)], ids=str)
def test_short_narrow_columns(name, shape):
    op = OPS[name]
    for dtype in {torch.uint8, torch.int16, torch.float32, torch.complex128} & set(op.dtypes):
        x = op.input(shape, dtype)
        op.assert_right(op(x, dim=1), op.exact(x, dim=1))
