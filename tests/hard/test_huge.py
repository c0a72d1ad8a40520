"""More than 2^32 elements."""

import math
import os

import pytest
import torch

import dimwise as dw
from op_table import OPS
from tensors import random

COUNT = (2**22 + 1) * 1025
MARKED = 2**32 + 12_345


def test_any_and_all_stop_early():
    """There are too many elements for these to return otherwise."""
    for row in (torch.arange(100), torch.arange(100) > 50):
        x = row.expand(2**50, 100)
        assert dw.any(x)
        assert not dw.all(x)
    assert dw.any(torch.ones(20).expand(2**50, 20), 0).all()


def test_more_than_2_to_the_32_elements():
    rows = 2**22 + 1
    variance, mean = dw.var_mean(
        torch.tensor([0.0, 2.0]).repeat(512).expand(rows, -1), correction=0
    )
    assert (variance.item(), mean.item()) == (1, 1)


def test_offsets_past_2_to_the_32():
    x = torch.empty(2**32 + 64, dtype=torch.int8).as_strided((3, 40), (2**31, 1))  # mostly unmapped
    x.copy_(random((3, 40), torch.int8))
    for op in OPS.values():
        for options in op.calls(x) if x.dtype in op.dtypes else ():
            op.check(x, **options)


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
