"""More than 2^32 elements."""

import math
import os
from functools import partial

import pytest
import torch

import dimwise as dw
from functions import moments_of
from op_table import OF_EXTENTS, WHOLE_DIM
from tensors import random

COUNT = (2**22 + 1) * 1025
MARKED = 2**32 + 12_345


def test_any_and_all_stop_early():
    """There are too many elements for these to return otherwise."""
    # The rows overlap, since an expanded dim is read only once in any case.
    shape, steps = (2**12,) * 4 + (100,), torch.arange(2**15) % 100
    for values in (steps, steps > 50):
        x = values.as_strided(shape, (1,) * 5)
        assert dw.any(x)
        assert not dw.all(x)
    assert dw.any(
        torch.ones(2**15).as_strided((*shape[:4], 20), (2, 2, 2, 1, 1)), (0, 1, 2, 3)
    ).all()


def test_more_than_2_to_the_32_elements():
    rows = 2**22 + 1
    variance, mean = dw.var_mean(
        torch.tensor([0.0, 2.0]).repeat(511 + rows).unfold(0, 1024, 2), correction=0
    )
    assert (variance.item(), mean.item()) == (1, 1)


def test_offsets_past_2_to_the_32():
    x = torch.empty(2**32 + 64, dtype=torch.int8).as_strided((3, 40), (2**31, 1))  # mostly unmapped
    x.copy_(random((3, 40), torch.int8))
    for op in WHOLE_DIM:
        for options in op.calls(x) if x.dtype in op.dtypes else ():
            op.check(x, **options)
    for view in (x, x.T):
        calls = [partial(op, **options) for op in OF_EXTENTS for options in op.calls(view)]
        for function in (*calls, moments_of):
            torch.testing.assert_close(function(view), function(view.clone()), equal_nan=True)


@pytest.fixture
def ones():
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") < 16 << 30:
        pytest.skip("needs 16 GiB of memory")
    x = torch.ones(COUNT, dtype=torch.int8)
    x[MARKED] = 5
    return x


@pytest.mark.slow
def test_reductions_of_one_long_line(ones):
    assert dw.sum(ones) == COUNT + 4
    assert dw.count_nonzero(ones) == COUNT
    assert dw.argmax(ones) == MARKED
    assert dw.aminmax(ones) == (1, 5)
    assert dw.prod(ones) == 5
    assert dw.var(ones).item() == pytest.approx(16 / COUNT, rel=1e-7, abs=0)
    assert dw.logsumexp(ones).item() == pytest.approx(1 + math.log(COUNT - 1 + math.e**4), 1e-7)
    ones[MARKED] = 0
    assert not dw.all(ones)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(-1, 1025), (1025, -1), (-1, 25)], ids=str)
def test_reductions_of_rows_and_columns(ones, shape):
    x = ones.view(shape)
    row, column = divmod(MARKED, x.shape[1])
    peaks = dw.amax(x, 1)
    assert (peaks.min(), peaks.argmax()) == (1, row)
    values, indices = dw.max(x, 0)
    assert (values.argmax(), indices[column], indices.sum()) == (column, row, row)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "dim"), [((-1,), 0), ((-1, 1025), 1), ((-1, 1025), 0)], ids=str)
def test_scans_and_stencils(ones, shape, dim):
    x = ones.view(shape)
    place = torch.unravel_index(torch.tensor(MARKED), x.shape)
    dw.cumsum_(x, dim)  # which wraps, as the differences then do
    assert x[place] == (place[dim] + 5).to(torch.int8)
    steps = dw.diff(x, dim=dim, prepend=0)
    assert steps[place] == 5
    steps[place] = 1
    assert steps.aminmax() == (1, 1)


@pytest.mark.slow
def test_shapes_pairs_and_integrals_of_one_long_line(ones):
    assert dw.skew(ones, bias=True).item() == pytest.approx(math.sqrt(COUNT), rel=1e-6)
    assert dw.covariance(ones, ones).item() == pytest.approx(16 / COUNT, rel=1e-7, abs=0)
    assert dw.trapezoid(ones).item() == pytest.approx(COUNT + 3, rel=1e-7)
    moments = dw.Moments(order=4).update(ones)
    assert moments.count() == COUNT
    assert moments.kurtosis(bias=True).item() == pytest.approx(COUNT - 5, rel=1e-9)


@pytest.mark.slow
def test_selection_from_one_long_line(ones):
    assert dw.kthvalue(ones, COUNT) == (5, MARKED)
    assert dw.median(ones) == 1
    q = torch.tensor([0, 0.3, 0.6, 1 - 0.5 / (COUNT - 1)], dtype=torch.float64)
    assert dw.quantile(ones, q, interpolation="midpoint").tolist() == [1, 1, 1, 3]


@pytest.mark.slow
def test_groups_of_one_long_line(ones):
    by_label = dw.groupby(ones, ones, num_groups=6)
    assert by_label.count().tolist() == [0, COUNT - 1, 0, 0, 0, 1]
    cut = MARKED - 10
    runs = dw.groupby(ones, offsets=torch.tensor([0, cut, COUNT]))
    assert runs.sum().tolist() == [cut, COUNT - cut + 4]
    assert runs.argmax().tolist() == [0, MARKED]
    assert runs.quantile(1).tolist() == [1, 5]
    assert runs.broadcast(runs.max())[cut - 1 : cut + 1].tolist() == [1, 5]
    assert runs.cumsum(dtype=torch.int8)[MARKED - 1 : MARKED + 2].tolist() == [10, 15, 16]


@pytest.mark.slow
def test_moving_statistics_of_one_long_line(ones):
    out = torch.empty(COUNT, dtype=torch.bfloat16)
    way, around = {"dtype": out.dtype, "out": out}, slice(MARKED - 1, MARKED + 3)
    assert dw.rolling(ones, 2).sum(**way)[around].tolist() == [2, 6, 6, 2]
    assert dw.rolling(ones, 2).median(**way)[around].tolist() == [1, 3, 3, 1]
    assert dw.ewm(ones, alpha=0.5).mean(**way)[around].tolist() == [1, 3, 2, 1.5]
    assert dw.expanding(ones).max(**way)[around].tolist() == [1, 5, 5, 5]
    out[MARKED : MARKED + 2] = math.nan
    assert dw.ffill(out, 0, out=out)[around].tolist() == [1, 1, 1, 5]
