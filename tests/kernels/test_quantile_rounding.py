"""What a quantile must not round: `q` away from its rank, and integers to float32."""

import contextlib
import math
from fractions import Fraction

import numpy as np
import pytest
import torch

import dimwise as dw
from functions import Decomposing
from reference.selection import INTERPOLATIONS
from tensors import DEVICE, FLOATS, ORDERED, assert_identical, tensor

F64 = torch.float64
each_way = pytest.mark.parametrize(
    "way", [contextlib.nullcontext, Decomposing], ids=["kernel", "decomposed"]
)


def steps(length):
    return torch.arange(length, dtype=F64, device=DEVICE)


def whole_group(x):
    return dw.groupby(x, offsets=tensor([0, len(x)]))


def exact(position, interpolation):
    """The quantile of 0, 1, 2, ... at a position that is a Fraction."""
    low, high = math.floor(position), math.ceil(position)
    ranks = {"lower": low, "higher": high, "midpoint": (low + high) / 2, "nearest": round(position)}
    return float(ranks.get(interpolation, position))


@each_way
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_q_within_its_rounding_of_a_rank(way, interpolation, dtype):
    last = 100 if dtype.itemsize > 2 else 10
    parts = 2 if interpolation == "nearest" else 1  # to reach its ties too
    positions = [Fraction(k, parts) for k in range(parts * last + 1)]
    q = tensor([float(position / last) for position in positions], dtype)
    x, expected = steps(last + 1), [exact(position, interpolation) for position in positions]
    with way():
        assert dw.quantile(x, q, interpolation=interpolation).tolist() == expected
        holed = torch.cat([x, x * math.nan])
        assert dw.nanquantile(holed, q, interpolation=interpolation).tolist() == expected
        assert whole_group(x).quantile(q, interpolation)[:, 0].tolist() == expected


@each_way
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_a_number_within_its_rounding_of_a_rank(way, interpolation):
    x = steps(101)
    for q in ("0.07", "0.29", "0.57", *(("0.545", "0.575") if interpolation == "nearest" else ())):
        assert float(q) * 100 != Fraction(q) * 100
        with way():
            found = (
                dw.quantile(x, float(q), interpolation=interpolation),
                dw.rolling(x, 101).quantile(float(q), interpolation)[-1],
                whole_group(x).quantile(float(q), interpolation)[0],
            )
        assert [each.item() for each in found] == [exact(Fraction(q) * 100, interpolation)] * 3


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("dtype", [torch.float32, F64], ids=str)
def test_twentieths_of_every_length(interpolation, dtype):
    q = tensor([k / 20 for k in range(21)], dtype)
    for last in range(130):
        expected = tensor([exact(Fraction(k * last, 20), interpolation) for k in range(21)], F64)
        found = dw.quantile(steps(last + 1), q, interpolation=interpolation)
        torch.testing.assert_close(found, expected, rtol=2 * torch.finfo(dtype).eps, atol=0)


@each_way
def test_any_other_q_stays_where_it_is(way):
    with way():
        assert dw.quantile(steps(11), tensor(0.8999998), interpolation="lower") == 8
        assert dw.quantile(steps(11), 0.9 - 1e-15, interpolation="lower") == 8
        # These cannot tell neighbouring ranks apart.
        quartiles = dw.quantile(steps(2000), tensor([0.25, 0.5, 0.75], torch.bfloat16))
        assert quartiles.tolist() == [499.75, 999.5, 1499.25]


@each_way
def test_a_rank_ignores_an_infinite_neighbour(way):
    x = tensor([-math.inf] * 9 + [5, math.inf])
    with way():
        assert dw.quantile(x, tensor(0.9)) == 5
        assert dw.quantile(-x, tensor(0.1)) == -5


@pytest.mark.cpu_only("enable() routes the CPU")
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_through_enable(interpolation):
    x, q = torch.arange(11.0), torch.arange(11) / 10
    with dw.enabled():
        assert_identical(torch.quantile(x, q, interpolation=interpolation), x)


@each_way
@pytest.mark.parametrize(("fraction", "rank", "slope"), [(0.9, 9, 170), (0.1, 1, 30)])
def test_derivatives_where_q_is_moved_to_a_rank(way, fraction, rank, slope):
    """The slope is that of the interval which holds the rounded `q`."""
    for function in (dw.quantile, lambda x, q: whole_group(x).quantile(q)[0]):
        x, q = steps(11).square().requires_grad_(), tensor(fraction).requires_grad_()
        with way():
            value = function(x, q)
            by_x, by_q = torch.autograd.grad(value, (x, q))
        assert (value, by_q) == (rank**2, slope)
        assert by_x.tolist() == [k == rank for k in range(11)]


def test_a_decomposition_keeps_the_derivative_by_q():
    decomposition = dw.decompositions()[torch.ops.dimwise.quantile.default]
    q = tensor([0.9, 0.1]).requires_grad_()
    decomposition(steps(11).square(), q).sum().backward()
    assert q.grad.tolist() == [170, 30]


@each_way
def test_integers_are_not_rounded_to_float32(way):
    x = tensor([1_700_000_001, 1_700_000_004])
    with way():
        found = (
            dw.quantile(x, 0.5),
            dw.nanquantile(x, tensor(0.5)),
            dw.rolling(x, 2).median()[1],
            dw.rolling(x.int(), 2).quantile(0.5)[1],
            whole_group(x).median()[0],
            whole_group(x).quantile(0.5)[0],
        )
    assert_identical(found, (tensor(1_700_000_002.5, F64),) * 6)


@each_way
@pytest.mark.parametrize("dtype", [*ORDERED, torch.uint64], ids=str)
def test_dtypes(way, dtype):
    x = tensor([0, 1, 1]).to(dtype)
    usual = dtype if dtype.is_floating_point else F64
    with way():
        assert dw.quantile(x, 0.25).dtype == usual
        for extent in (dw.rolling(x, 3), whole_group(x)):
            for given in (None, torch.float16, F64):
                assert_identical(extent.median(dtype=given)[-1], tensor(1, given or usual))
                assert_identical(
                    extent.quantile(0.25, dtype=given)[-1], tensor(0.5, given or usual)
                )
    with pytest.raises(TypeError, match="dtype must be a floating one"):
        whole_group(x).median(dtype=torch.int64)


def test_a_group_s_dtype_with_a_gradient():
    x = tensor([2.0**24, 2.0**24 + 2]).requires_grad_()
    median = whole_group(x).median(dtype=F64)
    assert_identical(median.detach(), tensor([2.0**24 + 1], F64))
    assert torch.autograd.grad(median, x)[0].tolist() == [0.5, 0.5]


@pytest.mark.parametrize("kind", [np.float32, np.float16, tensor])
@pytest.mark.parametrize(("q", "interpolation"), [(0.9, "lower"), (0.1, "higher"), (0.6, "higher")])
@pytest.mark.waits_in("_Moving._compute")  # Rolling.quantile reads a tensor q as a number.
def test_a_narrow_scalar_keeps_its_rounding(kind, q, interpolation):
    x, rank, q = tensor([*range(11)], torch.float32), round(10 * q), kind(q)
    assert dw.quantile(x, q, interpolation=interpolation) == rank
    assert dw.groupby(x, offsets=tensor([0, 11])).quantile(q, interpolation) == rank
    for given in (x, x.clone().requires_grad_()):
        assert dw.rolling(given, 11).quantile(q, interpolation)[-1] == rank
    with Decomposing():
        assert dw.rolling(x, 11).quantile(q, interpolation)[-1] == rank
