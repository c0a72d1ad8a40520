"""Results that are exact: a constant's mean, and a series' correlation with itself."""

import math

import pytest
import torch

import dimwise as dw
from functions import Decomposing
from parts import in_parts
from tensors import FLOATS, assert_identical, layouts, random, tensor

CONSTANTS = (0.1, -100.1, 1e-320, 3e-200, 1e300 / 3, torch.finfo(torch.float64).max)
SHAPES = [(3, 6), (7, 6), (37, 6), (1003, 6), (9001, 6)]
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)


def means_of(x):
    """Along dim 0. Every other value is hidden, by NaN or by a weight of 0."""
    weights = random(x.shape, torch.float64, seed=1).exp() + 1
    is_hidden = random(x.shape, seed=2) > 0.5
    is_hidden[0], is_hidden[1:3] = True, False
    holed, masked = x.masked_fill(is_hidden, math.nan), weights.masked_fill(is_hidden, 0)
    return {
        "mean": dw.mean(x, 0),
        "weighted": dw.mean(x, 0, weights=weights),
        "masked": dw.mean(x.masked_fill(is_hidden, 5), 0, weights=masked),
        "nanmean": dw.nanmean(holed, 0),
        "weighted nanmean": dw.nanmean(holed, 0, weights=weights),
        "var_mean": dw.var_mean(x, 0)[1],
        "weighted var_mean": dw.var_mean(holed, 0, weights=masked)[1],
        "analytic std_mean": dw.std_mean(x, 0, aweights=weights * 1e-200)[1],
        "doubly weighted": dw.std_mean(x, 0, weights=masked, aweights=weights)[1],
    }


@each_shape
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_the_mean_of_a_constant(shape, dtype):
    constants = tensor(CONSTANTS, torch.float64)
    constants = torch.complex(constants, constants.roll(1)) if dtype.is_complex else constants
    x = constants.expand(shape)
    for layout, view in [("expanded", x), *list(layouts(x))[:3]]:
        for name, mean in means_of(view).items():
            assert torch.equal(mean, constants), (layout, name)
    assert torch.equal(in_parts(dw.mean, x, 0), constants)
    for column, constant in zip(x.T.contiguous(), constants, strict=True):
        assert dw.mean(column) == constant


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_decomposed_mean_of_a_constant(dtype):
    constants = random((50,), dtype)
    with Decomposing():
        means = means_of(constants.expand(37, 50))
    for name, mean in means.items():
        assert torch.equal(mean.to(dtype), constants), name


@pytest.mark.parametrize("length", [2, 5, 300, 40_003])
@pytest.mark.parametrize("odd", [0.0, 3.0, math.inf, math.nan])
def test_one_other_value_is_no_constant(length, odd):
    places = sorted({0, 1, min(4, length - 1), length // 2, length - 1})
    x = torch.full((len(places), length), 2.0, dtype=torch.float64).to(tensor(0).device)
    x[range(len(places)), places] = odd
    expected = x.new_full((len(places),), (2 * (length - 1) + odd) / length)
    assert_identical((dw.mean(x, 1), dw.mean(x.T.contiguous(), 0)), (expected, expected))


def test_a_constant_whose_weights_cancel_has_no_mean():
    x = tensor([0.1] * 3, torch.float64)
    assert not dw.mean(x, weights=tensor([1.0, 2, -3])).isfinite()
    assert dw.mean(x, weights=tensor([0, 0, 0])).isnan()


@each_shape
@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64], ids=str)
def test_the_correlation_of_a_series_with_itself(shape, dtype):
    x = random((shape[0], 40), dtype)
    if dtype == torch.float64:
        x = (x + x[0] * 1000) * torch.logspace(-300, 300, 40, dtype=dtype, device=x.device)
    for view in (x, x.T.contiguous().T):
        for sign in (1, -1):
            assert (dw.correlation(view, sign * view, 0) == sign).all()
            assert (in_parts(dw.correlation, view, sign * view, 0) == sign).all()
    assert dw.correlation(x[:, 20], x[:, 20]) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_decomposed_correlation_of_a_series_with_itself(dtype):
    x = random((37, 40), dtype)
    with Decomposing():
        assert (dw.correlation(x, x, 0) == 1).all()
        assert (dw.correlation(x, -x, 0) == -1).all()


@pytest.mark.parametrize(("value", "weight"), [(1e-200, 1e-170), (1e200, 1e170), (1, 1e308)])
@pytest.mark.parametrize("shape", [(2,), (2000,), (600, 20)], ids=str)
def test_a_weighted_mean_keeps_its_range(value, weight, shape):
    x, weights = (random(shape, torch.float64, seed).erf() + 2 for seed in (0, 1))
    weights = weights / 3 * torch.linspace(1e-9, 1, x.numel(), device=x.device).view(shape)
    for mean in (dw.mean, dw.nanmean):
        found = mean(x * value, 0, weights=weights * weight)
        expected = (x * weights).sum(0) / weights.sum(0) * value
        torch.testing.assert_close(found, expected, rtol=1e-14, atol=0)
