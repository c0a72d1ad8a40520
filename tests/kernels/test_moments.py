"""dimwise.Moments, against one exact pass over all the data."""

import math

import pytest
import torch

import dimwise as dw
import emulation
import reference
from reference import assert_accurate
from tensors import DEVICE, ORDERED, assert_identical, layouts, random, tensor, with_gaps

each_order = pytest.mark.parametrize("order", [2, 4])


def moments_of(batches, shape, **options):
    moments = dw.Moments(shape, **options).to(DEVICE)
    for batch in batches:
        moments.update(batch)
    return moments


def check(moments, x, dim=0):
    """To the bound of x's dtype."""
    dtype, nan = x.dtype if x.is_floating_point() else torch.float32, "nan" * moments.skipna
    found = {"mean": moments.mean(), "var": moments.var(), "std": moments.std()}
    if moments.order == 4:
        found |= {"skew": moments.skew(), "kurtosis": moments.kurtosis()}
        assert_accurate(
            moments.skew(True).to(dtype), *reference.of(nan + "skew")(x, dim, bias=True)
        )
    for name, actual in found.items():
        assert_accurate(actual.to(dtype), *reference.of(nan + name)(x, dim=dim), name)
    assert_identical(moments.count(), (~x.isnan() | (not moments.skipna)).sum(dim))


@each_order
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_thousand_batches(order, dtype, offset):
    count = 100 if emulation.PATH else 1000
    x = random((count * 7, 11), dtype).exp() + offset
    x[0] *= 100
    check(moments_of(x.split([3, 11] * (count // 2)), 11, order=order), x)
    parts = [moments_of([batch], 11, order=order) for batch in x.split(7)]
    for part in parts[1:]:
        parts[0].merge(part)
    check(parts[0], x)


@each_order
@pytest.mark.parametrize("dtype", ORDERED, ids=str)
def test_each_dtype_and_layout(order, dtype):
    for _, x in layouts(random((6, 9, 11), dtype)):
        moments = dw.Moments(9, order=order).to(DEVICE).update(x[:2], (0, 2)).update(x[2:], (-1, 0))
        check(moments, x, (0, 2))


@each_order
def test_nan(order):
    x = with_gaps(random((90, 20), torch.float64), 0.3)
    x[:40, 1] = math.nan
    check(moments_of(x.split(8), 20, order=order, skipna=True), x)
    spoilt = moments_of(x.split(8), 20, order=order)
    assert spoilt.mean().isnan().all()
    assert spoilt.reset().update(x.nan_to_num()).var().isfinite().all()


@each_order
@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_no_spurious_overflow_or_underflow(order, scale):
    x = random((60, 9), torch.float64) * scale
    x[:10], x[30:] = 0, x[30:] * 1e9
    check(moments_of([x[:10].float(), *x[10:].split(10)], 9, order=order), x)


@each_order
def test_constants_infinities_and_nothing(order):
    moments = moments_of([random((0,))], (), order=order)
    assert moments.count() == 0
    assert moments.mean().isnan()
    assert moments.update(tensor(0.1)).var().isnan()
    assert moments.var(0) == 0
    moments.update(tensor([0.1] * 7)).update(random((0,)))
    assert (moments.count(), moments.mean(), moments.var()) == (8, tensor(0.1).double(), 0)
    assert order == 2 or moments.skew().isnan()
    assert moments.update(tensor([1, math.inf])).update(tensor([2.0])).mean() == math.inf
    assert moments.var().isnan()


@each_order
@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_mean_of_a_constant_is_that_constant(order, skipna, dtype):
    limits = torch.finfo(dtype)
    special = [0.1, 100.1, -1 / 3, 0, 1e9 + 0.1, limits.max, limits.tiny * 1.1, limits.tiny / 3]
    constants = torch.cat([torch.tensor(special, dtype=dtype).to(DEVICE), random((29,), dtype)])
    sizes = [3, 0, 1, 7, 1000, 49, 2, 6] + [70_001] * (not emulation.PATH)

    def moments(constant, sizes):
        batches = [constant.expand(size, *constant.shape).contiguous() for size in sizes]
        batches[1::2] = [batch.double() for batch in batches[1::2]]
        if skipna:
            batches = [torch.cat([batch[:2] * math.nan, batch]) for batch in batches]
        return moments_of(batches, constant.shape, order=order, skipna=skipna)

    for constant in (constants, *constants[: len(special)]):
        merged = moments(constant, [])
        for size in sizes:
            merged.merge(moments(constant, [size, 3]))
            assert_identical(merged.mean(), constant.double())
        for each in (merged, moments(constant, sizes), moments(constant, [5]).merge(merged)):
            assert_identical(each.mean(), constant.double())
            assert (each.var() == 0).all()
