"""Medians and quantiles of slices, groups and windows, on each of the engines' methods."""

import math

import pytest
import torch

import dimwise as dw
import emulation
from extent_checks import (
    check_group_quantile,
    check_rolling_quantile,
    each_kind,
    groups_of,
    selections,
)
from op_table import OPS
from reference.selection import INTERPOLATIONS
from tensors import FLOATS, HARD_DATA, ORDERED, assert_identical, layouts, random, tensor, with_gaps

# Tiny, short and long slices, in rows and in columns.
LONG = 3001 if emulation.PATH else 70_001
SHAPES = [((63, 70), 0), ((75, 7), 1), ((9, 700), 1), ((301, 19), 0), ((LONG,), 0), ((LONG, 3), 0)]
each_data = pytest.mark.parametrize("data", HARD_DATA)
each_float = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


@each_data
@each_float
def test_slices_of_any_data(data, dtype):
    for shape, dim in SHAPES:
        x = HARD_DATA[data](random(shape, dtype), dim)
        OPS["median"].check(x, dim=dim)
        OPS["nanmedian"].check(x, dim=dim)
        OPS["kthvalue"].check(x, k=shape[dim] * 9 // 10, dim=dim)
        OPS["nanquantile"].check(x, q=tensor([0, 0.31, 0.99, 1], torch.float64), dim=dim)


def test_every_length_of_a_network():
    for length in range(1, 67):
        x = random((length, 17), seed=length)
        ranks = torch.stack([dw.kthvalue(x, k + 1, 0).values for k in range(0, length, 3)])
        assert_identical(ranks, x.sort(0).values[::3])


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_many_quantiles(interpolation):
    q = torch.linspace(0, 1, 41, dtype=torch.float64).flip(0).to(random((1,)).device)
    for shape, dim in (((12, 20), 0), ((3, 101), 1), ((520, 17), 0), ((LONG // 2,), 0)):
        x = with_gaps(random(shape, torch.float64))
        OPS["nanquantile"].check(x, q=q, dim=dim, interpolation=interpolation)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64], ids=str)
def test_integers_are_exact_to_the_last_bit(dtype):
    for length in (5, 301, LONG):
        x = (random((length, 9), torch.int64) * 2**22 + random((length, 9), torch.int16)).view(
            dtype
        )
        OPS["median"].check(x, dim=0)
    ends = tensor([-(2**63), 2**63 - 1, 2**63 - 1, -1, 0]).view(dtype)
    for k in range(1, 6):
        OPS["kthvalue"].check(ends, k=k)


def test_a_long_slice_of_several_dims_is_numbered_in_row_major_order():
    x = (random((LONG // 50, 2, 51)) * 2).round()
    for _, view in layouts(x):
        OPS["median"].check(view, dim=(2, 0))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_infinities_and_nan(dtype):
    def of_every_extent(values, q):
        x = tensor(values, dtype)
        window = dw.rolling(x, len(x), skipna=False).quantile(q)[-1]
        group = dw.groupby(x, offsets=tensor([0, len(x)]), skipna=False).quantile(q)[0]
        found = torch.stack([dw.quantile(x, q), window, group])
        assert_identical(found, found[0].expand(3))
        return found[0].item()

    largest = torch.finfo(dtype).max
    assert of_every_extent([1, 2, math.inf], 0.5) == 2
    assert of_every_extent([0, math.inf], 0.5) == math.inf
    assert of_every_extent([-math.inf, 0], 0.9) == -math.inf
    assert of_every_extent([math.inf, math.inf], 0.5) == math.inf
    assert of_every_extent([-largest, largest], 0.5) == 0
    assert math.isnan(of_every_extent([-math.inf, math.inf], 0.5))
    assert math.isnan(of_every_extent([1, -math.nan, 2], 0.5))
    signed = tensor([1, -math.nan, 2], dtype)
    assert dw.median(signed).isnan()
    assert dw.nanmedian(signed) == 1
    assert dw.kthvalue(signed, 3).indices == 1


@each_data
@each_float
def test_windows_of_any_data(data, dtype):
    for shape, dim, window in (((90, 19), 0, 5), ((2, 130), 1, 12), ((2, 200), 1, 41)):
        x = HARD_DATA[data](random(shape, dtype), dim)
        check_rolling_quantile(dw.rolling(x, window, dim), 0.5)
        check_rolling_quantile(dw.rolling(x, window, dim, 2, True, skipna=False), 0.8)


@pytest.mark.parametrize("window", [1, 2, 3, 7, 8, 24, 25, 64, 99, 10**12])
def test_windows_of_each_size(window):
    x = with_gaps(random((3, 100)), 0.05)
    for interpolation in INTERPOLATIONS:
        check_rolling_quantile(
            dw.rolling(x, window, 1, 1, interpolation == "lower"), 0.35, interpolation
        )
    for q in (0, 1):
        check_rolling_quantile(dw.rolling(x.T, window, 0, 0, True), q)


@each_data
@each_float
def test_long_windows_of_any_data(data, dtype):
    for shape, dim, window in (((70, 2), 0, 66), ((2, 450), 1, 131)):
        x = HARD_DATA[data](random(shape, dtype), dim)
        check_rolling_quantile(dw.rolling(x, window, dim, 3), 0.3)
        check_rolling_quantile(dw.rolling(x, window, dim, 1, True, skipna=False), 0.9, "higher")


def test_a_long_window_s_gradient_goes_to_the_first_holder():
    x = (random((400,)) * 2).round().requires_grad_()
    medians = dw.rolling(x, 151).median()[150:]
    holders = (x.unfold(0, 151, 1) == medians[:, None]).int().argmax(1)
    firsts = holders + torch.arange(250, device=x.device)
    assert_identical(
        torch.autograd.grad(medians.sum(), x)[0], firsts.bincount(minlength=400).float()
    )


@pytest.mark.skipif(bool(emulation.PATH), reason="the sample is the CPU's")
@pytest.mark.parametrize("data", ["random", "mostly zero", "adjacent", "all exponents"])
def test_a_slice_whose_sample_and_catch_are_long_too(data):
    x = HARD_DATA[data](random((6_000_001,)), 0)
    q = tensor([0.5, 0.25, 0.75, 0.125, 0.875])
    expected = torch.stack([x.kthvalue(int(each * 6_000_000) + 1).values for each in q.tolist()])
    for count in (1, 2, 5):
        assert_identical(dw.quantile(x, q[:count]), expected[:count])


@pytest.mark.skipif(bool(emulation.PATH), reason="the chunks are the CPU's")
@pytest.mark.parametrize(("length", "window"), [(40_000, 3), (20_000, 40), (20_000, 2500)])
def test_windows_of_long_lines(length, window):
    pandas = pytest.importorskip("pandas")
    x = with_gaps(random((length,), torch.float64), 0.02)
    expected = pandas.Series(x.cpu().numpy()).rolling(window, 2, center=True).quantile(0.4)
    found = dw.rolling(x, window, 0, 2, True).quantile(0.4)
    torch.testing.assert_close(found.cpu(), torch.tensor(expected.to_numpy()), equal_nan=True)


@each_data
@each_kind
def test_groups_of_any_data(data, kind):
    for shape, dim, count in (((200, 19), 0, 9), ((2, 500), 1, 200), ((LONG,), 0, 4)):
        x = HARD_DATA[data](random(shape), dim)
        check_group_quantile(groups_of(x, kind, dim, count, crowded=0.6), 0.5)
        check_group_quantile(
            groups_of(x, kind, dim, count, skipna=False), 0.2, "higher", fill_value=7
        )


@pytest.mark.parametrize("dtype", ORDERED, ids=str)
def test_extents_in_each_dtype_and_layout(dtype):
    for _, x in layouts(random((6, 9, 11), dtype)):
        check_rolling_quantile(dw.rolling(x, 4, 1, 1), 0.5)
        check_group_quantile(groups_of(x, "labels", (2, 0)), 0.4)


def test_extents_against_pandas():
    pandas = pytest.importorskip("pandas")
    x = with_gaps(random((80, 3), torch.float64))
    frame, labels = pandas.DataFrame(x.cpu().numpy()), random((80,), torch.uint8) % 5
    for interpolation in INTERPOLATIONS:
        for ours, theirs in (
            (dw.rolling(x, 6, 0, 3, True), frame.rolling(6, 3, center=True)),
            (dw.groupby(x, labels, 0), frame.groupby(labels.cpu().numpy())),
        ):
            found = torch.stack([ours.quantile(0.25, interpolation), ours.median()]).cpu()
            expected = theirs.quantile(0.25, interpolation), theirs.median()
            expected = torch.stack([torch.tensor(each.to_numpy()) for each in expected])
            torch.testing.assert_close(found, expected, equal_nan=True)


def test_many_quantiles_of_groups_come_first():
    groups, q = groups_of(random((3, 50, 2)), "labels", 1), [0.75, 0.25]
    assert_identical(groups.quantile(tensor(q)), torch.stack([groups.quantile(each) for each in q]))


def test_extents_of_nothing():
    x = random((0, 3))
    assert dw.rolling(x, 2, 0).median().shape == (0, 3)
    assert (
        dw.groupby(x, tensor([], torch.int64), 0, 2).median(fill_value=1).tolist() == [[1] * 3] * 2
    )
    assert dw.rolling(tensor(2.0), 1).median() == 2


@pytest.mark.skipif(bool(emulation.PATH), reason="has no threads")
def test_same_bits_with_any_number_of_threads(set_threads):
    x = (random((LONG * 3, 2)) * 9).round()
    functions = [lambda x: dw.median(x, 0), *selections(len(x)).values()]
    set_threads(1)
    expected = [function(x) for function in functions]
    set_threads(5)
    for function, results in zip(functions, expected, strict=True):
        assert_identical(function(x), results)
