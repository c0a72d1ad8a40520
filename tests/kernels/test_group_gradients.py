"""The kernels of the gradients of groupby's methods, against the same in other ops."""

import math
from contextlib import nullcontext

import pytest
import torch

import dimwise as dw
from extent_checks import (
    PAIRED,
    PER_ELEMENT,
    SMOOTH_METHODS,
    each_group_method,
    each_kind,
    groups_of,
    operands,
)
from functions import Decomposing
from reference.groups import SCANS, SOFTMAXES
from tensors import as_tuple, assert_identical, layouts, random, tensor

nan, inf = math.nan, math.inf


def gradients(method, kind, inputs, dim=0, *, expands=False, skipna=True, **options):
    leaves = [x.detach().requires_grad_() for x in inputs]
    groups = groups_of(leaves[0], kind, dim, crowded=0.6, skipna=skipna)
    results = as_tuple(getattr(groups, method)(*leaves[1:], **options))[0]
    grad = random(results.shape, torch.bfloat16, seed=5).to(results.dtype)
    with Decomposing() if expands else nullcontext():
        return torch.autograd.grad(results, leaves, grad, create_graph=expands)


def gradient_of_one_group(method, values, grad=1.0, dtype=torch.float64):
    x = tensor(values, dtype, requires_grad=True)
    results = as_tuple(getattr(dw.groupby(x, offsets=tensor([0, len(x)])), method)())[0]
    return torch.autograd.grad(results, x, tensor(grad, dtype).expand_as(results))[0].tolist()


@each_group_method(SMOOTH_METHODS)
@each_kind
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_against_the_expansion_in_float64(method, kind, dtype):
    for shape, dim in (((60, 37), 0), ((9, 50), 1), ((200,), 0), ((5, 3, 9), (2, 0))):
        inputs = operands(method, shape, dtype)
        exact = gradients(method, kind, [x.double() for x in inputs], dim, expands=True)
        for actual, expected in zip(gradients(method, kind, inputs, dim), exact, strict=True):
            assert actual.dtype == dtype
            bound = max(4 * torch.finfo(dtype).eps, 1e-12) * expected.abs().max().item()
            torch.testing.assert_close(actual.double(), expected, rtol=0, atol=bound)


@each_group_method(SMOOTH_METHODS)
@each_kind
def test_long_groups(method, kind):
    for shape in ((70_001,), (3001, 24)):
        inputs = operands(method, shape, torch.float64)
        if "prod" in method:
            inputs = [inputs[0] ** (1 / 32)]
        found = [gradients(method, kind, inputs, expands=way) for way in (False, True)]
        torch.testing.assert_close(*found, rtol=1e-9, atol=1e-9)


@each_group_method(SMOOTH_METHODS)
def test_without_skipping(method):
    inputs = operands(method, (30, 9), torch.float64, gaps=0.03)
    found = [
        gradients(method, "labels", inputs, expands=way, skipna=False) for way in (False, True)
    ]
    torch.testing.assert_close(*found, equal_nan=True)


@pytest.mark.parametrize("scan", SCANS)
@each_kind
def test_directions_of_scans(scan, kind):
    inputs = operands(scan, (50, 9), torch.float64)
    for exclusive in [{}] if scan in ("cummax", "cummin") else [{}, {"exclusive": True}]:
        for reverse in (False, True):
            found = [
                gradients(scan, kind, inputs, expands=way, reverse=reverse, **exclusive)
                for way in (False, True)
            ]
            torch.testing.assert_close(*found)


@each_group_method(("mean", "std", "max", "cumprod"))
def test_layouts(method):
    (x,) = operands(method, (7, 9, 40))
    for dim in range(3):
        expected = gradients(method, "labels", [x], dim)
        for _, view in layouts(x):
            torch.testing.assert_close(gradients(method, "labels", [view], dim), expected)


@each_group_method(SMOOTH_METHODS)
def test_an_element_with_no_effect_gets_zero(method):
    x = tensor([1, 2, 4, 9, nan, inf, -inf, nan, inf, 3], requires_grad=True)
    groups = dw.groupby(x, tensor([0, 0, 0, 0, 0, -1, -1, -1, 2, 2]), num_groups=4)
    other = (x.detach().square(),) if method in PAIRED else ()
    results = as_tuple(getattr(groups, method)(*other))[0]
    for expands in (False, True):
        (found,) = torch.autograd.grad(
            results[3 if method in PER_ELEMENT else 0], x, retain_graph=True, create_graph=expands
        )
        assert found[:4].isfinite().all()
        assert_identical(found[4:].abs(), torch.zeros_like(found[4:]))


@each_group_method(("sum", "mean", "var", "std", "cov", "corr", "slope"))
@each_kind
@pytest.mark.parametrize("skipna", [True, False])
def test_second_derivatives_beside_missing_values(method, kind, skipna):
    gaps = [x.isnan() for x in operands(method, (24, 2), gaps=0.05)]
    inputs = [x.requires_grad_() for x in operands(method, (24, 2), torch.float64, gaps=0)]

    def function(*given):
        x, *other = (each.masked_fill(gap, nan) for each, gap in zip(given, gaps, strict=True))
        return getattr(groups_of(x, kind, 0, 4, skipna=skipna), method)(*other).nan_to_num()

    assert any(gap.any() for gap in gaps)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True, check_fwd_over_rev=True)


def test_where_the_peers_are_wrong():
    assert gradient_of_one_group("var", [256, 258], dtype=torch.bfloat16) == [-2, 2]
    assert gradient_of_one_group("logsumexp", [-1e9] * 4, dtype=torch.float32) == [0.25] * 4
    assert gradient_of_one_group("logsumexp", [-inf, -inf]) == [0, 0]
    assert gradient_of_one_group("logcumsumexp", [-inf, 0, 0], [0, 0, 1]) == [0, 0.5, 0.5]
    assert gradient_of_one_group("prod", [0, 3, 2]) == [6, 0, 0]
    assert gradient_of_one_group("prod", [1e-200, 1e-200]) == [1e-200, 1e-200]
    assert gradient_of_one_group("std", [3, 3, 3]) == [0, 0, 0]
    tiny, huge = 2.0**-100, 2.0**100
    found = gradient_of_one_group("cumprod", [tiny, tiny, huge, huge], [0, 0, 0, 1], torch.float32)
    assert found == [huge, huge, tiny, tiny]


@each_group_method(SOFTMAXES)
def test_gradient_of_softmax_as_in_torch(method):
    for offset in (0, -1e9):
        x = (tensor([0, 3, -inf, 1, -2], torch.float64) + offset).requires_grad_()
        grad = [1.0, -2, 0.5, 4, 3]
        (expected,) = torch.autograd.grad(getattr(x, method)(0), x, tensor(grad, torch.float64))
        found = gradient_of_one_group(method, x.tolist(), grad)
        assert found == pytest.approx(expected.tolist(), rel=1e-14)
    assert gradient_of_one_group(method, [-inf, -inf], [1, 2]) == [0, 0]


def test_ties():
    assert gradient_of_one_group("max", [1, 5, 5]) == [0, 1, 0]
    assert gradient_of_one_group("cummax", [1, 5, 5, 2]) == [1, 1, 2, 0]


@pytest.mark.parametrize(
    ("scan", "dtype"),
    [("cumprod", torch.float32), ("logcumsumexp", torch.float16), ("logcumsumexp", torch.bfloat16)],
)
@each_kind
def test_scans_whose_gradients_take_pieces(scan, dtype, kind):
    for shape, dim, options in (
        ((140_001,), 0, {"reverse": True}),
        ((700, 200), 0, {"exclusive": True, "skipna": False}),
        ((70, 3, 700), (2, 0), {"exclusive": True, "reverse": True}),
    ):
        (x,) = operands(scan, shape, dtype, gaps=0.1 if options.get("skipna", True) else 0.001)
        x = x ** (1 / 32) if scan == "cumprod" else x
        (exact,) = gradients(scan, kind, [x.double()], dim, **options)
        assert_accurate_gradient(gradients(scan, kind, [x], dim, **options)[0], exact)


def assert_accurate_gradient(found, exact):
    unit = torch.finfo(found.dtype)
    tiny = max(unit.eps * unit.tiny, 1e-9)
    torch.testing.assert_close(found.double(), exact, rtol=unit.eps, atol=tiny, equal_nan=True)


@pytest.mark.parametrize("value", [-3e38, -1e20, 5.0, 1e30, inf])
def test_equal_exponents_share_a_gradient_across_pieces(value):
    count = 1 << 18
    last = [0.0] * (count - 1) + [1.0]
    found = gradient_of_one_group("logcumsumexp", [value] * count, last, torch.bfloat16)
    assert set(found) == {1 / count}


@pytest.mark.parametrize("method", ["sum", "prod", "cumsum", "cumprod"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_dtype_rounds_each_element_first(method, dtype):
    for shape in ((40, 9), (30, 5000)):
        (x,) = operands(method, shape, torch.float64)
        found = getattr(groups_of(x, "labels", 0), method)(dtype=dtype)
        expected = getattr(groups_of(x.to(dtype).double(), "labels", 0), method)()
        assert_accurate_gradient(found, expected)
        torch.testing.assert_close(
            gradients(method, "labels", [x], dtype=dtype),
            gradients(method, "labels", [x.to(dtype).double()]),
        )
