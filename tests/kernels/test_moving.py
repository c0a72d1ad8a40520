"""The values of rolling, expanding and ewm."""

import math
from random import Random

import pytest
import torch

import dimwise as dw
import emulation
from extent_checks import (
    DISTINCT_METHODS,
    MOVING,
    PAIRED,
    SMOOTH_METHODS,
    check_moving,
    each_moving_method,
    moving_function,
    operands,
)
from parts import in_parts
from tensors import (
    FLOATS,
    assert_identical,
    expansions,
    layouts,
    random,
    tensor,
    with_gaps,
)

nan, inf = math.nan, math.inf
KERNELS = ("rolling", "expanding", "ewm")
each_precision = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def doubles(*values):
    return tensor(values, torch.float64)


@each_moving_method()
@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int16, torch.bfloat16, torch.float32, torch.float64], ids=str
)
def test_values(extent, statistic, dtype):
    x, *other = operands(statistic, (11, 19), dtype)
    for dim in (0, -1):
        check_moving(MOVING[extent](x, dim=dim), statistic, *other)


@each_moving_method(KERNELS, DISTINCT_METHODS)
def test_layouts_of_input_and_out(extent, statistic):
    x, *other = operands(statistic, (9, 3, 24))
    for dim in range(3):
        expected = moving_function(extent, statistic, dim)(x, *other)
        for _, view in layouts(x):
            actual = moving_function(extent, statistic, dim)(view, *other)
            torch.testing.assert_close(actual, expected, equal_nan=True)
        for _, out in layouts(torch.zeros_like(expected)):
            assert moving_function(extent, statistic, dim, out=out)(x, *other) is out
            torch.testing.assert_close(out, expected, equal_nan=True)
        for _, view in expansions(x):
            check_moving(MOVING[extent](view, dim=dim), statistic, *other)


@pytest.mark.parametrize("window", [1, 2, 7, 32, 33, 67, 200, 1031, 10**15])
@pytest.mark.parametrize("shape", [(9001,), (3000, 3), (1100, 24), (9, 1500)], ids=str)
def test_windows_of_any_length(window, shape):
    dim = shape.index(max(shape))
    for statistic, dtype, center in [
        ("sum", torch.float32, False),
        ("var", torch.float64, True),
        ("argmax", torch.float32, True),
        ("cov", torch.float32, False),
    ]:
        x, *other = operands(statistic, shape, dtype)
        check_moving(dw.rolling(x, window, dim, min_periods=1, center=center), statistic, *other)


@pytest.mark.parametrize(("shape", "window"), [((70_001,), 300), ((9000, 40), 4500)], ids=str)
def test_every_count_of_a_long_line(shape, window):
    if emulation.PATH:
        emulation.configure(1, real_tuning=True)
    x = with_gaps(random(shape))
    totals = (~x.isnan()).cumsum(0)
    totals[window:] -= totals[:-window].clone()
    assert_identical(dw.rolling(x, window, 0).count(), totals)


@each_moving_method(("expanding", "ewm", "unadjusted"), DISTINCT_METHODS)
@each_precision
def test_long_lines(extent, statistic, dtype):
    x, *other = operands(statistic, (20_001,), dtype, gaps=0.6)
    check_moving(MOVING[extent](x if statistic != "prod" else x.sqrt(), dim=0), statistic, *other)


@each_moving_method(("expanding", "ewm", "unadjusted"))
def test_in_parts(extent, statistic):
    x, *other = operands(statistic, (23, 3), torch.float64, gaps=0.4)
    function = moving_function(extent, statistic, 0)
    torch.testing.assert_close(in_parts(function, x, *other), function(x, *other), equal_nan=True)


@each_moving_method()
def test_without_skipping(extent, statistic):
    x, *other = operands(statistic, (20, 9), gaps=0.05)
    check_moving(MOVING[extent](x, dim=0, skipna=False), statistic, *other)


@each_moving_method(among=("var", "std", "cov", "skew", "kurtosis"))
def test_corrections(extent, statistic):
    x, *other = operands(statistic, (12, 5), torch.float64)
    is_shape = statistic in ("skew", "kurtosis")
    for options in [{"bias": True}] if is_shape else [{"correction": 0}, {"correction": 0.5}]:
        check_moving(MOVING[extent](x, dim=0), statistic, *other, **options)


@each_moving_method()
@each_precision
def test_a_result_depends_only_on_what_it_covers(extent, statistic, dtype):
    huge = 1e200 if dtype == torch.float64 else 1e30
    x, *other = operands(statistic, (40, 8), dtype)
    x[:, 0] += 1e6
    x[:, 1], x[:, 2] = x[:, 1] * huge, x[:, 2] / huge
    x[0, 3], x[9, 4], x[9, 5], x[3:, 6] = 1e9, huge, inf, 0.3
    x[:2, 7] = tensor([-inf, 0])
    if statistic == "prod":  # beyond even a long double
        x = x[:20]
    check_moving(MOVING[extent](x, dim=0), statistic, *other)


@pytest.mark.parametrize("window", [8, 32, 47, 48, 64, 100])
def test_float64_variance_beside_outliers(window):
    x = random((130, 512), torch.float64)
    x[::window] += 1e4
    check_moving(dw.rolling(x, window, 0), "var")


def test_where_running_totals_go_wrong():
    def last(results, count):
        return results[-count:].tolist()

    for spike in (1e9, 1e200):
        assert last(dw.rolling(doubles(spike, 1, 2, 3, 4, 5), 3).std(), 3) == [1, 1, 1]
    assert last(dw.rolling(doubles(7e8, 0.3, 0, 0, 0, 0), 4).std(), 1) == [0]
    assert last(dw.rolling(doubles(0, 1, 2, 3, 4) + 1e9, 3).var(), 3) == [1, 1, 1]
    assert_identical(dw.rolling(doubles(1, inf, 1, 1, 1), 2).sum(), doubles(nan, inf, inf, 2, 2))
    assert last(dw.rolling(doubles(1e17, 1, 1, 1, 1), 2).mean(), 3) == [1, 1, 1]
    assert last(dw.rolling(doubles(1e308, 1e308), 2).mean(), 1) == [1e308]
    small = doubles(1, 4, 2, 8, 5, 7, 1, 3)
    for statistic in ("skew", "kurtosis"):
        near, far = (getattr(dw.rolling(x, 5), statistic)() for x in (small, small + 1e8))
        torch.testing.assert_close(far, near, rtol=0, atol=1e-12, equal_nan=True)
    assert dw.ewm(doubles(1, 2) + 1e9, alpha=0.5).var()[1].item() == pytest.approx(0.5, 1e-15)


@pytest.mark.parametrize("gap", [0, 200, 1100, 30_000])
@pytest.mark.parametrize("adjust", [True, False])
@each_precision
def test_ewm_across_a_gap(gap, adjust, dtype):
    weighted = dw.ewm(tensor([10, *[nan] * gap, 12], dtype), alpha=0.5, adjust=adjust)
    assert weighted.var()[-1].item() == pytest.approx(2, rel=1e-15)
    assert weighted.mean()[-2] == 10


@pytest.mark.parametrize("length", [3000, 50_000])
def test_ewm_forgets_a_spike_but_not_an_infinity(length):
    x = random((length,), torch.float64)
    spiked, infinite = x.clone(), x.clone()
    spiked[0], infinite[0] = 1e200, inf
    for statistic in ("mean", "var"):
        calm, after = (getattr(dw.ewm(each, alpha=0.5), statistic)()[2000:] for each in (x, spiked))
        torch.testing.assert_close(after, calm, rtol=1e-14, atol=1e-14)
    assert dw.ewm(infinite, alpha=0.5).mean().eq(inf).all()
    assert_identical(dw.ewm(infinite, alpha=1).mean(), infinite)


@each_moving_method(("rolling", "expanding", "ewm"), ("sum", "prod", "min", "max"))
@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.int64, torch.uint64], ids=str)
def test_integers_are_not_rounded_to_float32(extent, statistic, dtype):
    x = tensor([20_000_001, 2, 1_700_000_003, 1, 0]).to(dtype)
    function = moving_function(extent, statistic, 0)
    assert_identical(function(x), function(x.double()))
    assert moving_function(extent, statistic, 0, dtype=torch.float32)(x).dtype == torch.float32


@each_moving_method(("rolling", "centred", "expanding"), ("argmin", "argmax"))
@pytest.mark.parametrize("shape", [(50,), (3001,), (40, 19)], ids=str)
def test_indices_are_exact_for_any_integers(extent, statistic, shape):
    function = moving_function(extent, statistic, 0)
    small = random(shape, torch.int8).long()
    expected = function(small)
    for offset in (1_700_000_000 * 10**9, 2**62, 2**63 - 200, -(2**63) + 200):
        for _, view in layouts(small + offset):
            assert_identical(function(view), expected)
    assert_identical(function(torch._neg_view(-small - 2**60)), expected)
    # These lie on either side of 2^63, and just below 2^64.
    for offset in (-(2**63), -200):
        assert_identical(function((small + offset).view(torch.uint64)), expected)
    if extent == "expanding":
        assert_identical(in_parts(function, small[:23] + 2**62), expected[:23])


@pytest.mark.parametrize("adjust", [True, False])
def test_float32_ewm_deviation_keeps_falling_while_values_repeat(adjust):
    x = tensor([107] + [100.1] * 1499)
    for lines in (x, x[:, None].repeat(1, 40)):
        for statistic in ("var", "std"):
            check_moving(dw.ewm(lines, 0, alpha=0.1, adjust=adjust), statistic)


@pytest.mark.skipif(bool(emulation.PATH), reason="a GPU thread's stretch is always short")
def test_float32_expanding_variance_of_a_long_constant_run(set_threads):
    set_threads(1)  # so that the lines are walked whole
    line = tensor([1.0000001] + [1.0] * 59_999)[:, None]
    found = dw.expanding(line.expand(-1, 1024), 0).var()
    assert found[-1, 0].item() == pytest.approx(line.double().var().item(), rel=2**-23, abs=0)


def test_ties_go_to_the_first():
    windows = dw.rolling(doubles(nan, 2, 2, -inf, 2, nan, nan, nan, -inf), 3, min_periods=1)
    assert windows.argmax().tolist() == [-1, 1, 1, 1, 2, 4, 4, -1, 8]
    assert dw.expanding(tensor([3, 1, 1, 0])).argmin().tolist() == [0, 1, 1, 3]


@each_moving_method(KERNELS, PAIRED)
def test_pairs_broadcast(extent, statistic):
    x, y = operands(statistic, (12, 5))
    check_moving(MOVING[extent](x, dim=0), statistic, y[:, :1].double())
    check_moving(MOVING[extent](x[:1], dim=-2), statistic, y)


@each_moving_method(KERNELS)
def test_no_dims_and_no_elements(extent, statistic):
    check_moving(
        MOVING[extent](tensor(2.0), dim=0), statistic, *[tensor(1.0)] * (statistic in PAIRED)
    )
    for dim in (0, 1):
        result = moving_function(extent, statistic, dim)(*operands(statistic, (0, 3)))
        assert result.shape == (0, 3)
        assert result.dtype == (torch.float32 if statistic in SMOOTH_METHODS else torch.int64)


@each_moving_method(KERNELS, ("mean", "std"))
def test_dtype_is_that_of_the_result(extent, statistic):
    x = random((30,), torch.int32)
    wide = moving_function(extent, statistic, 0, dtype=torch.float64)(x)
    assert_identical(wide, moving_function(extent, statistic, 0)(x.double()))
    assert (
        moving_function(extent, statistic, 0, dtype=torch.float16)(x / 1e9).dtype == torch.float16
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_windows_of_random_views(seed):
    """Every result, against unfold."""
    chance = Random(seed)
    shape = [chance.choice([1, 2, 3, 8, 9, 17, 40]) for _ in range(chance.randint(1, 3))]
    dim = chance.randrange(len(shape))
    shape[dim] = chance.randint(1, max(20_000 // math.prod(shape), 70))
    window, center = chance.randint(1, chance.choice([8, 80, 400])), chance.random() < 0.5
    x = random(shape, torch.int8, seed).to(chance.choice([torch.int8, *FLOATS]))
    _, view = chance.choice(list(layouts(x)))

    after = (window - 1) // 2 if center else 0
    lines = torch.nn.functional.pad(
        x.double().movedim(dim, -1), (window - 1 - after, after), value=nan
    )
    windows = lines.unfold(-1, window, 1).movedim(-2, dim)
    ours = dw.rolling(view, window, dim, min_periods=1, center=center)
    assert_identical(ours.sum(dtype=torch.float64), windows.nansum(-1))
    assert_identical(ours.max().double(), windows.nan_to_num(-inf).amax(-1))
    assert_identical(x.double().gather(dim, ours.argmin()), windows.nan_to_num(inf).amin(-1))


@pytest.mark.skipif(bool(emulation.PATH), reason="only the CPU writes large results otherwise")
@pytest.mark.parametrize(
    ("shape", "dim"), [((4100, 2052), 0), ((1030, 8200), 1), ((8_400_001,), 0)], ids=str
)
def test_results_that_outgrow_the_cache(shape, dim):
    x = random(shape, torch.int8).float()
    totals = x.double().cumsum(dim)
    expected = totals.narrow(dim, 50, shape[dim] - 50) - totals.narrow(dim, 0, shape[dim] - 50)
    assert_identical(
        dw.rolling(x, 50, dim).sum().narrow(dim, 50, shape[dim] - 50), expected.float()
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_an_ewm_variance_needs_more_values_than_its_correction(dtype):
    """With a tiny alpha, the divisor of two values cancels to a number of either sign."""
    found = dw.ewm(random((4,), dtype), alpha=1e-9).var(2)
    assert found.isnan().tolist() == [True, True, False, False]
