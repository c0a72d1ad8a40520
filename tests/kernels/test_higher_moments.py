"""Skewness and kurtosis: their conventions, and where they are hard."""

import math

import pytest
import torch

import dimwise as dw
from functions import leaves
from op_table import OPS, each_op
from tensors import FLOATS, assert_identical, random, tensor

inf, nan = math.inf, math.nan
F32, F64 = torch.float32, torch.float64
FAMILY = [OPS[name] for name in ("skew", "kurtosis", "nanskew", "nankurtosis")]
# A shape for each loop, reduced over dim 0 in both orders of memory.
SHAPES = [(70_003, 1), (7, 300), (20_001, 3), (1001, 40)]


def check(x):
    """As it is, and with a third of the values after the first missing."""
    holes = random(x.shape, seed=1) > 0.4
    holes[0] = False
    for op in FAMILY:
        given = x.masked_fill(holes, nan) if op.name.startswith("nan") else x
        exact = op.exact(given, dim=0)
        for view in (given, given.T.contiguous().T):
            op.assert_right(op(view, dim=0), exact, view.stride())


@pytest.mark.parametrize(
    ("name", "from_pandas", "from_scipy"),
    [
        ("skew", 2.0732461168438023, 1.6622949959333575),
        ("kurtosis", 4.90012705046231, 1.6667271668868144),
    ],
)
def test_conventions(name, from_pandas, from_scipy):
    x = tensor([2, 8, 0, 4, 1, 9, 9, 30], F64)
    for op, given in ((OPS[name], x), (OPS[f"nan{name}"], torch.cat([x * nan, x]))):
        assert op(given).item() == pytest.approx(from_pandas, rel=1e-14)
        assert op(given, bias=True).item() == pytest.approx(from_scipy, rel=1e-14)


@pytest.mark.parametrize(
    ("call", "values", "expected"),
    [
        ("skew(x)", [], nan),
        ("kurtosis(x, bias=True)", [], nan),
        ("skew(x[0], 0, bias=True)", [1], nan),
        ("skew(x)", [0.1, 0.7], nan),
        ("skew(x, bias=True)", [1, 2], 0),
        ("skew(x)", [0, 0, 1], math.sqrt(3)),
        ("kurtosis(x)", [1, 2], nan),
        ("kurtosis(x)", [0.1, 0.2, 0.7], nan),
        ("kurtosis(x, bias=True)", [1, 2], -2),
        ("kurtosis(x)", [0, 0, 1, 1], -6),
        ("nanskew(x)", [nan] * 5, nan),
        ("nanskew(x)", [nan, 0.1, nan, 0.7], nan),
        ("nankurtosis(x)", [0.1, nan, 0.2, 0.7], nan),
        ("skew(x)", [1, 2, 4, nan], nan),
        ("skew(x)", [inf, 1, 2, 4], nan),
        ("kurtosis(x)", [1, 2, 4, -inf], nan),
        ("nankurtosis(x)", [nan, inf, 1, 2, 4], nan),
        ("skew(x * 1.7e308)", [-1, -1, -1, 1], 2),
        ("kurtosis(x * 5e-324)", [0, 0, 0, 1], 4),
    ],
)
def test_few_values_and_special_ones(call, values, expected):
    actual = eval(call, vars(dw) | {"x": tensor(values, F64)})
    torch.testing.assert_close(actual, tensor(expected, F64), rtol=1e-14, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
class TestAccuracy:
    def test_mean_far_from_zero(self, shape, dtype):
        check(random(shape, dtype).exp() + (1e8 if dtype == F64 else 1e6))

    def test_first_element_is_an_outlier(self, shape, dtype):
        x = random(shape, dtype)
        x[0] = 1e7
        check(x)
        x[-1] = -1e7  # so that the cubes cancel
        check(x)

    def test_trend(self, shape, dtype):
        check(random(shape, dtype).abs().cumsum(0))

    def test_two_values_one_ulp_apart(self, shape, dtype):
        check((1 + (random(shape) > 1).to(dtype) * torch.finfo(dtype).eps) * 0.7)

    def test_repeated_values(self, shape, dtype):
        check((random(shape) > 0).to(dtype) * 0.1 + 0.3)

    def test_values_that_start_late(self, shape, dtype):
        x = random(shape, dtype) + 1e6
        x[: shape[0] // 3] = nan
        check(x)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(F32, 1e-42), (F32, 3e37), *((F64, s) for s in (1e-320, 1e-200, 1e-70, 1e75, 1e200, 3e307))],
)
def test_the_ends_of_the_range(shape, dtype, scale):
    x = (random(shape, F64) * scale).to(dtype)
    x[: shape[0] // 2, ::2] = 0
    check(x)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_float64_that_grows_through_every_scale(shape):
    x = random(shape, F64)
    scales = torch.logspace(-300, 300, shape[0], dtype=F64, device=x.device)[:, None]
    check(x * scales)
    check(x * scales.flip(0))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_constant_gives_nan(shape, dtype):
    for value in (0, 0.1, -torch.finfo(dtype).max, torch.finfo(dtype).smallest_normal / 4):
        x = tensor(value, dtype).repeat(shape)
        for view in (x, x.T.contiguous().T):
            assert dw.skew(view, 0, bias=True).isnan().all()
            view[::3] = nan
            assert dw.nankurtosis(view, 0, bias=True).isnan().all()


@pytest.mark.parametrize("dtype", [F32, F64])
def test_a_column_s_bits_do_not_depend_on_its_neighbours(dtype):
    """Whose counts make their pivots move at other times."""
    x = (random((700, 1), dtype).exp() + 100).repeat(1, 67)
    expected = dw.nankurtosis(x, 0, out=x.new_empty(67, dtype=F64))
    assert_identical(expected, expected[:1].expand(67))
    x[:300, 1], x[::3, 2], x[400, 3] = nan, nan, torch.finfo(dtype).max
    assert_identical(dw.nankurtosis(x, 0, out=torch.empty_like(expected))[4:], expected[4:])


@each_op(FAMILY)
def test_dtypes(op):
    x = op.input((5, 40), torch.int32)
    assert op(x, dim=1).dtype == op(x > 0, dim=1).dtype == F32
    op.assert_right(
        op(x.bfloat16(), dim=1, out=x.new_empty(5, dtype=F64)), op.exact(x.bfloat16(), dim=1)
    )
    with pytest.raises(RuntimeError, match=rf"{op.name}\(\): .*must be real"):
        op(x * 1j)


def gradient(op, x, **options):
    (x,) = leaves([x])
    return torch.autograd.grad(op(x, dim=-1, **options).sum(), x)[0]


@each_op(FAMILY)
@pytest.mark.parametrize(("offset", "scale"), [(2.0**52, 1), (0, 2.0**700), (0, 2.0**-700)])
def test_gradient_at_any_offset_and_scale(op, offset, scale):
    x = (op.input((3, 41), F64) * 4).round()
    expected = gradient(op, x)
    moved = gradient(op, (x + offset) * scale) * scale
    torch.testing.assert_close(moved, expected, rtol=0, atol=1e-14)


@each_op(FAMILY)
def test_a_result_that_no_element_can_move_gives_no_gradient(op):
    for values, bias in (([3.0] * 5, True), ([3.0] * 5, False), ([1.0, 2], False), ([1.0], True)):
        assert not gradient(op, tensor(values), bias=bias).any()
