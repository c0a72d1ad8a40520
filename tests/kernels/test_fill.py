"""ffill and bfill, against pandas, and across gaps that outlast a tile."""

import math

import pandas as pd
import pytest
import torch

import dimwise as dw
from functions import leaves
from op_table import OPS, each_op
from tensors import assert_identical, random, tensor

hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies

FAMILY = [OPS["ffill"], OPS["bfill"]]
VALUES = st.one_of(st.just(math.nan), st.sampled_from([math.inf, -0.0, 1.5, -2.0]))


@each_op(FAMILY)
@hypothesis.settings(deadline=None, derandomize=True, database=None)
@hypothesis.given(values=st.lists(VALUES, max_size=40), limit=st.none() | st.integers(1, 5))
def test_conventions(op, values, limit):
    expected = getattr(pd.Series(values, dtype="float64"), op.name)(limit=limit)
    found = op(tensor(values, torch.float64), dim=0, limit=limit)
    assert_identical(found, tensor(expected.tolist(), torch.float64))


@each_op(FAMILY)
@pytest.mark.parametrize("shape", [(300_001,), (9001, 20)], ids=str)
@pytest.mark.parametrize("limit", [None, 3000])
def test_long_gaps(op, shape, limit):
    (x,) = leaves([random(shape, torch.float64).masked_fill(random(shape, seed=1) < 3.6, math.nan)])
    op.check(x.detach(), dim=0, limit=limit)
    grad = random(shape, torch.float64, seed=2)
    actual, expected = (
        torch.autograd.grad(f(x, dim=0, limit=limit), x, grad) for f in (op, op.in_torch)
    )
    torch.testing.assert_close(actual, expected)


def test_large_integers_are_kept():
    x = tensor([2**63 - 1, -(2**63) + 1])
    assert_identical(dw.ffill(x, 0), x)
