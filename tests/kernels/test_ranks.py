"""Ranks of whole lines, windows and groups, beside SciPy and pandas."""

import math
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import rankdata

import dimwise as dw
from extent_checks import check_groups, check_moving, each_kind, groups_of
from tensors import DEVICE, assert_identical, random, tensor, with_gaps, with_specials

METHODS = ("average", "min", "max", "first", "dense")
each_method = pytest.mark.parametrize("method", METHODS)
each_precision = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
# Each of these crowds the bins of the CPU's kernel in its own way.
DATA = {
    "normal": lambda x: x,
    "ties": lambda x: (x * 3).round(),
    "mostly zero": lambda x: x * (x.abs() > 2),
    "heavy tails": lambda x: x.sign() * (x * 25).exp(),
    "close together": lambda x: 1 + x * 1e-6,
    "specials": lambda x: with_specials(x, 0),
    "sorted": lambda x: x.sort().values,
    "constant": torch.ones_like,
}


def assert_close_to(actual, expected):
    expected = torch.tensor(np.asarray(expected, np.float64)).to(actual.dtype)
    assert_identical(actual.cpu(), expected)


@pytest.mark.parametrize("data", DATA)
@each_method
@each_precision
def test_lines_of_every_size_match_scipy(data, method, dtype):
    for length in (1, 2, 9, 32, 33, 500, 16_384, 50_000)[: None if DEVICE == "cpu" else -2]:
        x = with_gaps(DATA[data](random((length,), dtype)), 0.1 * (length % 4 == 0))
        name = "ordinal" if method == "first" else method
        expected = rankdata(x.cpu().numpy(), name, nan_policy="omit")
        assert_close_to(dw.rank(x, 0, method=method), expected)


@each_method
@pytest.mark.parametrize("pct", [False, True])
@pytest.mark.parametrize("descending", [False, True])
def test_options_match_pandas(method, pct, descending):
    x = with_specials((random((70, 40), torch.float64) * 2).round(), 0)
    frame, labels = pd.DataFrame(x.cpu().numpy()), torch.arange(70, device=DEVICE) * 7 % 5
    ours = {"method": method, "pct": pct, "descending": descending}
    theirs = {"method": method, "pct": pct, "ascending": not descending}
    for dim in (0, 1):
        assert_close_to(dw.rank(x, dim, **ours), frame.rank(axis=dim, **theirs))
    by_label = frame.groupby(labels.cpu().numpy()).rank(**theirs)
    assert_close_to(dw.groupby(x, labels, 0, 5).rank(**ours), by_label)
    if method in METHODS[:3]:
        x = x.nan_to_num(math.nan, 9, -9)  # pandas' windows take an infinity for a gap.
        windows = pd.DataFrame(x.cpu().numpy()).rolling(9, 4)
        assert_close_to(dw.rolling(x, 9, 0, 4).rank(**ours), windows.rank(**theirs))


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64], ids=str)
def test_long_integers_are_compared_exactly(dtype):
    info = torch.iinfo(dtype)
    values = [info.max, info.min, info.max - 1, info.min + 1, info.max, info.min] * 60
    x = torch.tensor(values, dtype=dtype).to(DEVICE)
    small = tensor([3.0, 0, 2, 1, 3, 0] * 60, torch.float64)
    for descending in (False, True):
        for count in (6, 360):
            expected = dw.rank(small[:count], 0, descending=descending)
            assert_identical(dw.rank(x[:count], 0, descending=descending), expected)
        for window in (4, 200):
            ours, exact = (
                dw.rolling(v, window, 0, 1).rank(descending=descending) for v in (x, small)
            )
            assert_identical(ours, exact)


@pytest.mark.parametrize("window", [1, 5, 128, 129, 300, 2500, 10**9])
@pytest.mark.parametrize("center", [False, True])
@each_precision
def test_windows_of_every_size(window, center, dtype):
    length = 7000 if DEVICE == "cpu" else 1500
    x = with_gaps((random((length, 2), dtype) * 40).round(), 0.01)
    for min_periods, skipna, method in ((1, True, "average"), (min(window, 90), False, "max")):
        extent = dw.rolling(x, window, 0, min_periods, center, skipna=skipna)
        check_moving(extent, "rank", method=method, pct=center)


@each_kind
@each_method
def test_groups(kind, method):
    x = with_gaps((random((30, 4, 6)) * 3).round())
    for dim, skipna in ((0, True), (2, False), ((2, 0), True)):
        check_groups(groups_of(x, kind, dim, skipna=skipna), "rank", method=method, pct=True)


@pytest.mark.waits_in("read_times")  # pandas' dates are on the host.
def test_windows_by_time_and_within_groups():
    x = with_gaps((random((400,), torch.float64) * 5).round())
    seconds = (random((400,), seed=3).abs() * 9).long().cumsum(0).cpu().numpy()
    series = pd.Series(x.cpu().numpy(), pd.to_datetime(seconds, unit="s"))
    found = dw.rolling(x, timedelta(seconds=200), times=series.index).rank()
    assert_close_to(found, series.rolling("200s").rank())
    labels = torch.arange(400, device=DEVICE) % 3
    expected = series.groupby(labels.cpu().numpy()).transform(lambda s: s.rolling(7, 2).rank())
    assert_close_to(dw.groupby(x, labels, 0, 3).rolling(7, 2).rank(), expected)


def test_a_step_outside_its_window_is_ranked_as_if_it_joined():
    x = with_gaps(random((200,)), 0.05)
    assert_identical(
        dw.rolling(x, 6, 0, 1, closed="left").rank(pct=True)[20:],
        dw.rolling(x, 7, 0, 1).rank(pct=True)[20:],
    )


def test_dtypes_and_errors():
    x = random((5,))
    for dtype, expected in (
        (torch.float16, torch.float32),
        (torch.int8, torch.float64),
        (torch.bool, torch.float64),
    ):
        assert (
            dw.rank(x.to(dtype), 0).dtype
            == dw.rolling(x.to(dtype), 2).rank(fill_value=0).dtype
            == expected
        )
    assert not dw.rank(x.requires_grad_(), 0).requires_grad
    with pytest.raises(ValueError, match="method must be 'average', 'min', 'max', 'first' or"):
        dw.rank(x, 0, method="ordinal")
    with pytest.raises(ValueError, match="in a window, but is 'dense'"):
        dw.rolling(x, 2).rank("dense")
