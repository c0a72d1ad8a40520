"""Z-scores of whole dims and of every extent: their digits, their range and their gradients."""

import math

import pandas as pd
import pytest
import torch

import dimwise as dw
from extent_checks import MOVING, check_groups, check_moving, groups_of
from op_table import OPS
from tensors import DEVICE, assert_identical, random, with_gaps

LABELS = torch.arange(40) * 7 % 3
TIMES = torch.arange(40) ** 2 // 30
EXTENTS = {
    "whole": lambda x, **options: dw.zscore(x, 0, **options),
    "groups": lambda x, **options: dw.groupby(x, LABELS.to(DEVICE), 0, 3).zscore(**options),
    "rolling": lambda x, **options: dw.rolling(x, 5, 0).zscore(**options),
    "expanding": lambda x, **options: dw.expanding(x, 0).zscore(**options),
    "ewm": lambda x, **options: dw.ewm(x, 0, span=4).zscore(**options),
    "by time": lambda x, **options: dw.rolling(x, 6, 0, times=TIMES.to(DEVICE)).zscore(**options),
    "ewm in groups": lambda x, **options: (
        dw.groupby(x, LABELS.to(DEVICE), 0, 3).ewm(span=4).zscore(**options)
    ),
}
each_extent = pytest.mark.parametrize("zscore", EXTENTS.values(), ids=EXTENTS)


@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [
        (torch.float32, 1e6, 1),
        (torch.float32, 0, 1e37),
        (torch.float32, 0, 1e-37),
        (torch.float64, 1e13, 1),
        (torch.float64, 0, 3e307),
        (torch.float64, 0, 1e-300),
    ],
)
@pytest.mark.parametrize("eps", [0, 1e-5])
def test_offsets_and_extreme_scales_cost_no_digits(dtype, offset, scale, eps):
    for x in (random((140, 19), dtype), with_gaps(random((140, 3), dtype))):
        x = x * scale + offset  # noqa: PLW2901
        OPS["zscore"].check(x, dim=0, eps=eps)
        check_groups(groups_of(x, "labels", 0), "zscore", eps=eps)
        for make in (*MOVING.values(), lambda x, dim: dw.rolling(x, 70, dim)):
            check_moving(make(x, dim=0), "zscore", eps=eps)


@each_extent
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_constant_is_nan_unless_eps_is_given(zscore, dtype):
    x = torch.full((40, 9), 0.1, dtype=dtype, device=DEVICE)
    assert zscore(x).isnan().all()
    assert zscore(x, eps=1e-9)[12:].eq(0).all()


@each_extent
def test_a_nan_result_passes_no_gradient_whatever_it_is_given(zscore):
    x = with_gaps(random((40, 3)))
    x[20:30, 1], x[:, 2] = 1, 2
    results = zscore(x.requires_grad_())
    assert_identical(results.detach(), zscore(x.detach()))
    grad = random(x.shape, seed=5)
    clean, spoiled = (
        torch.autograd.grad(results, x, grad.masked_fill(results.isnan(), value), retain_graph=True)
        for value in (0, math.nan)
    )
    assert clean[0].isfinite().all()
    assert clean[0].any()
    assert_identical(spoiled, clean)


@each_extent
def test_the_gradient_ignores_an_offset_and_follows_a_scale(zscore):
    x, grad = (random((40, 2), torch.float64) * 64).round(), random((40, 2), torch.float64, seed=5)

    def gradient(values):
        return torch.autograd.grad(zscore(values.requires_grad_()), values, grad)[0]

    expected = gradient(x.clone())
    for found in (gradient(x + 2.0**48), *(gradient(x * k) * k for k in (2.0**900, 2.0**-900))):
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-14)


@each_extent
def test_derivatives_with_eps(zscore):
    x = with_gaps(random((40, 2), torch.float64), 0.05).requires_grad_()

    def function(x):
        return zscore(x, eps=0.3).nan_to_num(0)

    assert torch.autograd.gradcheck(function, [x], check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, [x], fast_mode=True)


def test_bounds_and_groups_match_pandas():
    x = with_gaps(random((40,), torch.float64))
    series = pd.Series(x.cpu().numpy())

    def of(extent):
        return lambda s: (s - extent(s).mean()) / extent(s).std()

    groups = dw.groupby(x, LABELS.to(DEVICE), 0, 3)
    by_label = series.groupby(LABELS.numpy())
    for found, expected in (
        (
            dw.rolling(x, 5, 0, 3, closed="left"),
            of(lambda s: s.rolling(5, 3, closed="left"))(series),
        ),
        (groups.rolling(4, 2), by_label.transform(of(lambda s: s.rolling(4, 2)))),
        (groups.expanding(), by_label.transform(of(lambda s: s.expanding()))),
        (groups.ewm(span=4), by_label.transform(of(lambda s: s.ewm(span=4)))),
    ):
        torch.testing.assert_close(found.zscore().cpu(), torch.tensor(expected), equal_nan=True)


@each_extent
def test_fill_value_replaces_only_too_few_values(zscore):
    x = random((40, 2))
    x[1:, 0], x[:, 1] = math.nan, 3
    for values in (x, x.clone().requires_grad_()):
        found = zscore(values, fill_value=7)
        assert found[:, 0].eq(7).all()
        assert found[12:, 1].isnan().all()


@each_extent
def test_a_negative_eps_is_refused(zscore):
    with pytest.raises(ValueError, match="eps must be finite and at least 0"):
        zscore(random((40, 2)), eps=-1)


def of_columns_and_of_groups(x, skipna=True):
    yield dw.zscore(x, 0, skipna=skipna)
    labels = torch.zeros(len(x), dtype=torch.int64, device=x.device)
    yield dw.groupby(x, labels, 0, 1, skipna=skipna).zscore()


@pytest.mark.parametrize("skipna", [True, False])
def test_only_a_defined_result_passes_on_a_nan(skipna):
    x, grad = random((40, 4), torch.float64), random((40, 4), torch.float64, 1)
    x[5, 1], x[:, 3], grad[5, 1:] = math.nan, 7, math.nan
    for scores in of_columns_and_of_groups(x.requires_grad_(), skipna=skipna):
        assert scores.isnan().sum(0).tolist() == [0, 1 if skipna else 40, 0, 40]
        (found,) = torch.autograd.grad(scores, x, grad)
        assert found.isnan().sum(0).tolist() == [0, 0, 40, 0]
        assert found.count_nonzero(0).tolist() == [40, 39 * skipna, 40, 0]


@pytest.mark.parametrize(("offset", "unit"), [(2.0**45, 1), (0, 2.0**900), (0, 2.0**-900)])
def test_the_gradient_keeps_its_digits_at_any_offset_and_scale(offset, unit):
    plain = random((300, 9), torch.float64).mul(9).round().requires_grad_()
    grad, x = random((300, 9), torch.float64, 1), (plain * unit + offset)
    (expected,) = torch.autograd.grad((plain - plain.mean(0)) / plain.std(0), plain, grad)
    for scores in of_columns_and_of_groups(x):
        (found,) = torch.autograd.grad(scores, x, grad)
        torch.testing.assert_close(found * unit, expected, rtol=0, atol=1e-15)
