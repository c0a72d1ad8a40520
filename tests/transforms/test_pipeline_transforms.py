"""vmap, compile, export and lowering of the methods that Python composes, and of ranks."""

import math

import pytest
import torch

import dimwise as dw
from functions import Calling
from lowering import in_onnx, lowered

LABELS = torch.tensor([0, 2, 0, 0, 2, -1, 2, 0, 0, 2])
ROWS = torch.stack([LABELS, LABELS.flip(0), LABELS.roll(1)], 1)
TAPS = torch.tensor([1.0, 2, 4], dtype=torch.float64)


def groups(x, labels=LABELS):
    return dw.groupby(x, labels, 0, 3)


PIPELINES = {
    "ranks": lambda x: [
        x * dw.rank(x, 0, method="dense", pct=True),
        x * groups(x).rank("first", descending=True),
        x * dw.rolling(x, 4, 0, 2).rank(),
        x * groups(x).rolling(3, 1).rank("min"),
    ],
    "z-scores": lambda x: [
        dw.zscore(x, 0, eps=0.1),
        groups(x).zscore(fill_value=0),
        dw.rolling(x, 4, 0, 3).zscore(),
        groups(x).ewm(span=3).zscore(),
    ],
    "shifts": lambda x: [dw.shift(x, -2, 0), groups(x).shift(1), groups(x).ffill(1)],
    "weights": lambda x: [
        dw.rolling(x, 3, 0, 1).mean(weights=x.nan_to_num().abs()),
        groups(x).std(aweights=x.nan_to_num().exp(), fill_value=0),
        dw.rolling(x, 3, 0, 1, taps=TAPS).mean(),
    ],
    "masks": lambda x: [
        dw.median(x, 0, weights=x > -1)[0],
        dw.quantile(x, [0.2, 0.7], 0, weights=x < 1),
    ],
    "agg and rows": lambda x: [
        *groups(x).agg("mean", "max"),
        groups(x, ROWS).mean(),
        groups(x, ROWS).cumsum(),
    ],
}
each_pipeline = pytest.mark.parametrize("function", PIPELINES.values(), ids=PIPELINES)


def panel(seed=0):
    x = torch.randn(10, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    x[3, 0] = math.nan
    return x


def with_gradient(function):
    x = panel().requires_grad_()
    results = function(x)
    return *results, *torch.autograd.grad(sum(y.nan_to_num(0).square().sum() for y in results), x)


@each_pipeline
def test_compile(function):
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(with_gradient(compiled), with_gradient(function), equal_nan=True)


@each_pipeline
def test_vmap(function):
    batch = torch.stack([panel(1), panel(2)])
    expected = [torch.stack(each) for each in zip(*map(function, batch), strict=True)]
    torch.testing.assert_close(torch.vmap(function)(batch), expected, equal_nan=True)


@each_pipeline
def test_lowering_and_onnx(function):
    program = lowered(Calling(function), (panel(1),))
    for run in (program.module(), in_onnx(program)):
        torch.testing.assert_close(list(run((panel(),))), function(panel()), equal_nan=True)
