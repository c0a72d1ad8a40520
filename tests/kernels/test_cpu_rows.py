"""The CPU's paths along rows, whose vectors hold consecutive steps: short windows, and ewm."""

import math

import pytest
import torch

import dimwise as dw
import emulation
from extent_checks import check_moving
from tensors import DEVICE, assert_identical, random

pytestmark = pytest.mark.skipif(DEVICE != "cpu" or bool(emulation.PATH), reason="the CPU's engines")

nan, inf = math.nan, math.inf
each_dtype = pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str
)
DECAYS = [
    {"alpha": 0.1},
    {"alpha": 1e-5, "min_periods": 600},
    {"alpha": 0.3, "adjust": False},
    {"alpha": 0.02, "adjust": False, "ignore_na": True},
    {"alpha": 0.5, "skipna": False},
    {"alpha": 1},
]
each_decay = pytest.mark.parametrize("decay", DECAYS, ids=str)


def integers(shape, dtype):
    """Sums of these are exact in any order, so every step can be compared."""
    return (random(shape, torch.float64) * 20).round().to(dtype)


@pytest.mark.parametrize("statistic", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("shape", [(9001,), (3, 333), (19, 2500)], ids=str)
@each_dtype
def test_a_short_window_is_the_same_along_rows_and_down_columns(statistic, shape, dtype):
    x = integers(shape, dtype).view(-1, shape[-1])
    for gap in (0, nan, inf):
        x[-1, -40] = gap
        columns = x.T.repeat(1, 16)
        for window in (1, 2, 6, 7, 11, 20, 23, 60, 143, 256):
            options = {"center": window % 2 == 1, "min_periods": 1 if window % 3 == 2 else None}
            expected = getattr(dw.rolling(columns, window, 0, **options), statistic)()
            found = getattr(dw.rolling(x, window, 1, **options), statistic)()
            torch.testing.assert_close(found, expected[:, : len(x)].T, equal_nan=True)


@pytest.mark.parametrize("statistic", ["sum", "mean"])
@each_dtype
def test_a_short_window_along_rows_keeps_its_error_bound(statistic, dtype):
    x = random((2, 1400), dtype)
    x[0, ::7] *= 1e6
    for window in (3, 13, 50):
        check_moving(dw.rolling(x[:, ::2], window, 1), statistic)


@each_decay
@pytest.mark.parametrize("shape", [(40_003,), (1, 2500), (11, 1301)], ids=str)
@each_dtype
def test_an_ewm_along_rows(decay, shape, dtype):
    x = random(shape, dtype) + 2
    for step, value in ((1023, 1), (1023, nan), (-300, torch.finfo(dtype).max / 2), (-200, inf)):
        x[..., step] = value
        for statistic in ("mean", "sum")[: 2 if decay.get("adjust", True) else 1]:
            check_moving(dw.ewm(x, -1, **decay), statistic)


@each_decay
@pytest.mark.parametrize("shape", [(40_003,), (9, 1301)], ids=str)
def test_an_ewm_of_a_constant_is_exact_until_it_changes(decay, shape):
    x = torch.full(shape, 0.1, dtype=torch.float64)
    x[..., -100] = 7
    means = dw.ewm(x, -1, **decay).mean()
    assert means[..., decay.get("min_periods", 0) : -100].eq(0.1).all()
    torch.testing.assert_close(
        means[..., -100:], by_columns(x, decay)[..., -100:].view(*shape[:-1], -1)
    )


def by_columns(x, decay):
    rows = x.view(-1, x.shape[-1])
    return dw.ewm(rows.T.repeat(1, 16), 0, **decay).mean()[:, : len(rows)].T


@each_dtype
def test_the_layout_of_out_changes_no_bit(dtype):
    x = random((37, 700), dtype)
    x[20, 600] = nan
    for extent in (dw.ewm(x, 1, alpha=0.01), dw.rolling(x, 5, 1)):
        assert_identical(extent.mean(out=torch.empty(700, 37, dtype=dtype).T), extent.mean())
    expected = dw.ewm(x, 1, alpha=0.01).mean()
    assert_identical(dw.ewm(x, 1, alpha=0.01).mean(out=x), expected)
