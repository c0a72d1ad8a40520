"""Signed zeros, complex numbers that are not finite, and subnormals under flushing."""

import cmath
import math

import pytest
import torch

import dimwise as dw
import emulation
import serving
from op_table import FILLS, WHOLE_DIM, each_op
from tensors import COMPLEX, DEVICE, FLOATS, as_tuple, layouts, random, tensor

inf, nan = math.inf, math.nan
LENGTHS = [2, 3, 7, 16, 33, 64, 257, 1030, 70_001]


def lines_of_zeros(length, dtype, sign):
    """Rows of zeros of one sign, among numbers beyond them, each with the other zero somewhere."""
    x = (random((9, length), dtype).relu() * sign).copysign(tensor(sign))
    places = torch.linspace(0, length - 1, 9).long()
    x[range(9), (places + 1) % length] = math.copysign(0, sign)
    without = x.clone()
    x[range(9), places] = math.copysign(0, -sign)
    return x, without


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", LENGTHS)
def test_positive_zero_is_above_negative_zero(dtype, length):
    highs = dw.amax, dw.nanmax, lambda x, dim: dw.aminmax(x, dim=dim).max
    lows = dw.amin, dw.nanmin, lambda x, dim: dw.aminmax(x, dim=dim).min
    for functions, sign in ((highs, -1.0), (lows, 1.0)):
        mixed, alike = lines_of_zeros(length, dtype, sign)
        for x, is_negative in ((mixed, sign > 0), (alike, sign < 0)):
            for name, view in layouts(x):
                for function, dim in zip(functions * 2, (1, 1, 1, None, None, None), strict=True):
                    result = function(view, dim)
                    assert ((result == 0) & (result.signbit() == is_negative)).all(), name


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", LENGTHS)
def test_a_zero_with_an_index_is_the_one_at_that_index(dtype, length):
    x = random((9, length), dtype) * 0
    for name, view in layouts(x):
        for function in (dw.max, dw.min, dw.cummax, dw.cummin):
            values, indices = (result.view(9, -1) for result in function(view, 1))
            assert torch.equal(values.signbit(), x.gather(1, indices).signbit()), (name, function)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", LENGTHS)
def test_negative_zeros_add_up_to_a_positive_one(dtype, length):
    for name, view in layouts(torch.full((9, length), -0.0, dtype=dtype, device=DEVICE)):
        for function in (dw.sum, dw.mean, dw.nansum, dw.cumsum):
            assert not function(view, 1).signbit().any(), (name, function)


COMPLEX_OPS = [
    op
    for op in WHOLE_DIM
    if torch.complex64 in op.dtypes
    and op.differentiable
    and op.name not in ("diff", "gradient", *FILLS)
    and not op.name.startswith("nan")
]


@each_op(COMPLEX_OPS)
@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("planted", [complex(nan, 0), complex(1, nan)], ids=str)
def test_nan_in_either_part_is_not_lost(op, dtype, planted):
    for length in (3, 40, 3001):
        x = op.input((length,), dtype)
        x[1] = planted
        for options in op.calls(x):
            counts = options.get("weights", options.get("aweights"))
            if options.get("ord") != 0 and (counts is None or counts[1]):
                assert all(result.isnan().any() for result in as_tuple(op(x, **options))), options


@pytest.mark.parametrize("function", [dw.var, dw.std])
@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize(
    "planted", [complex(nan, 0), complex(0, nan), complex(inf, 0), complex(0, -inf)], ids=str
)
def test_spread_of_complex_numbers_that_are_not_finite(function, dtype, planted):
    x = tensor([1 + 1j, planted, 3 + 5j], dtype)
    assert function(x).isnan()
    assert function(x, weights=tensor([1.0, 2, 3])).isnan()
    assert not function(x, mean=1j).isfinite()
    if not cmath.isnan(planted):
        assert getattr(dw, f"nan{function.__name__}")(x).isnan()
    with dw.enabled():
        assert getattr(torch, function.__name__)(x).isnan()


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("length", [3, 40, 3001])
@pytest.mark.parametrize(
    ("planted", "expected"),
    [
        ([complex(-inf, 1)], 0j),
        ([complex(inf, 1)], complex(inf, 1)),
        ([complex(inf, 0), complex(inf, 1)], complex(inf, 0.5)),
        *(
            ([z], complex(nan, nan))
            for z in (
                complex(nan, 0),
                complex(0, nan),
                complex(0, inf),
                complex(inf, inf),
                complex(-inf, nan),
                complex(-inf, inf),
            )
        ),
    ],
    ids=str,
)
def test_complex_log_sums_that_are_not_finite(dtype, length, planted, expected):
    """Among terms of -inf and one of 0, wherever they are in the line."""
    for start in (0, 1, length - 2):
        x = torch.full((length,), -inf, dtype=dtype, device=DEVICE)
        x[: len(planted) + 1] = tensor([*planted, 0], dtype)
        x = x.roll(start)
        for result in (dw.logsumexp(x), dw.logcumsumexp(x, 0)[-1]):
            parts = torch.view_as_real(result), torch.view_as_real(tensor(expected, dtype))
            torch.testing.assert_close(*parts, equal_nan=True)


@pytest.fixture
def flushing():
    if DEVICE != "cpu" or emulation.PATH or serving.COMMAND:
        pytest.skip("the mode is that of this process's threads")
    dw.sum(torch.ones(1 << 20), 0)  # threads that start later would inherit the mode
    yield torch.set_flush_denormal
    torch.set_flush_denormal(False)


@pytest.mark.parametrize("function", [dw.sum, dw.amax, dw.cumsum])
def test_workers_take_the_mode_of_the_caller(function, set_threads, flushing):
    x = torch.full((4096, 1024), 1e-40)
    kept = function(x, 1)
    assert flushing(True)
    set_threads(1)
    flushed = function(x, 1).view(torch.int32)
    set_threads(2)
    for _ in range(20):
        assert torch.equal(function(x, 1).view(torch.int32), flushed)
    flushing(False)
    assert not torch.equal(flushed, kept.view(torch.int32))
    assert torch.equal(function(x, 1), kept)
    assert (x * 2 != 0).all(), "torch's threads have their own mode back"


def test_float16_subnormals_are_not_flushed(flushing):
    """They are normal numbers in the float32 that they are computed in."""
    every = torch.arange(2**16, dtype=torch.int32).to(torch.int16).view(torch.float16)
    expected, small = every.float(), torch.full((1000,), 1e-5, dtype=torch.float16)
    total = small.double().sum().half()
    assert flushing(True)
    assert dw.sum(small) == total
    widened = dw.sum(every[:, None], 1, dtype=torch.float32)
    torch.testing.assert_close(widened, expected, rtol=0, atol=0, equal_nan=True)
