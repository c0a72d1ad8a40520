"""The statistics of rolling, expanding and ewm, as the tests call them."""

import math
from functools import partial

import pytest
import torch

import dimwise as dw
from functions import leaves
from reference import assert_accurate
from reference.moving import INTEGRAL, PAIRED, STATISTICS, WEIGHTED, exact, lines_of
from tensors import random

# Each takes the input and `dim`.
EXTENTS = {
    "rolling": partial(dw.rolling, window=5, min_periods=2),
    "centred": partial(dw.rolling, window=4, min_periods=0, center=True),
    "expanding": dw.expanding,
    "ewm": partial(dw.ewm, alpha=0.3),
    "unadjusted": partial(dw.ewm, alpha=0.2, adjust=False),
}


def statistics_of(extent):
    if extent == "unadjusted":
        return WEIGHTED[1:]
    return WEIGHTED if extent == "ewm" else STATISTICS


def each_method(extents=tuple(EXTENTS), among=STATISTICS):
    pairs = [(e, s) for e in extents for s in statistics_of(e) if s in among]
    return pytest.mark.parametrize(("extent", "statistic"), pairs)


DIFFERENTIABLE = tuple(name for name in STATISTICS if name not in INTEGRAL)
# One for each accumulator.
DISTINCT = ("mean", "std", "kurtosis", "corr", "max", "argmin", "prod", "logsumexp")


def with_gaps(x, share=0.15, seed=1):
    return x.masked_fill(random(x.shape, seed=seed).erf().abs() < share, math.nan)


def operands(statistic, shape, dtype=torch.float32, gaps=0.15):
    def values(seed):
        x = random(shape, dtype, seed)
        if not dtype.is_floating_point:
            return x
        return with_gaps(1 + x / 8 if statistic == "prod" else x + 3, gaps, seed + 10)

    return (values(0), values(2)) if statistic in PAIRED else (values(0),)


def function_of(extent, statistic, dim, **options):
    return lambda x, *other: getattr(EXTENTS[extent](x, dim=dim), statistic)(*other, **options)


def gradients(function, inputs, create_graph=False):
    inputs = leaves(inputs)
    results = function(*inputs)
    grad = random(results.shape, torch.bfloat16, seed=7).to(results.dtype)
    return torch.autograd.grad(results, inputs, grad, create_graph=create_graph)


def check(extent, statistic, *other, **options):
    """Against the exact results: all of a short line, and of a long one the ends and a sample."""
    results = lines_of(getattr(extent, statistic)(*other, **options), extent.dim)
    length = len(results)
    steps = range(length)
    if length > 150:
        chosen = torch.randint(length, (40,), generator=torch.Generator().manual_seed(length))
        steps = sorted({*steps[:8], *steps[-8:], *chosen.tolist()})
    expected = exact(extent, statistic, steps, *other, **options)
    assert_accurate(results[list(steps)], expected, f"{statistic} along {extent.dim}")
