"""The methods of groupby, as the tests call them."""

import math

import pytest
import torch

import dimwise as dw
from moving_table import DIFFERENTIABLE as SMOOTH_STATISTICS
from moving_table import DISTINCT as DISTINCT_STATISTICS
from moving_table import operands as operands_of_statistic
from reference import assert_accurate
from reference.groups import (
    SCANS,
    SOFTMAXES,
    exact,
    exact_scan,
    exact_softmax,
    groups_by_lines,
    steps_by_lines,
)
from reference.moving import STATISTICS
from tensors import DEVICE, as_tuple

PER_ELEMENT = (*SCANS, *SOFTMAXES)  # Their results have the shape of the input.
METHODS = (*STATISTICS, *PER_ELEMENT)
DIFFERENTIABLE = (*SMOOTH_STATISTICS, *PER_ELEMENT)
# One for each accumulator.
DISTINCT = (*DISTINCT_STATISTICS, "cumsum", "cumprod", "cummin", "logcumsumexp", "softmax")
KINDS = ("labels", "offsets")


def each_method(among=METHODS):
    return pytest.mark.parametrize("method", among)


each_kind = pytest.mark.parametrize("kind", KINDS)


def operands(method, shape, dtype=torch.float32, gaps=0.15):
    return operands_of_statistic(SCANS.get(method, method), shape, dtype, gaps)


def grouping(kind, sizes, count, seed=0, crowded=0.0):
    """Arguments for groupby. Group 1 is empty, some steps are in no group, and `crowded` is the
    share of the last but one."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(-1, count, tuple(sizes), generator=generator)
    labels[torch.rand(labels.shape, generator=generator) < crowded] = max(count - 2, 0)
    labels[labels == 1] = 0
    if kind == "labels":
        return {"labels": labels.to(DEVICE), "num_groups": count}
    ends = torch.bincount(labels.flatten() + 1, minlength=count + 1).cumsum(0)
    return {"offsets": (ends - ends[0] // 2).to(DEVICE)}


def groups_of(x, kind, dim, count=5, *, crowded=0.0, **options):
    sizes = [x.shape[d] for d in (dim if isinstance(dim, tuple) else (dim,))]
    return dw.groupby(x, dim=dim, **grouping(kind, sizes, count, crowded=crowded), **options)


def function_of(method, kind, sizes, dim=0, count=4, **options):
    """Of the input and perhaps another, with the same groups every time."""
    given = grouping(kind, sizes, count)
    return lambda x, *other: getattr(dw.groupby(x, dim=dim, **given), method)(*other, **options)


def with_finite_results(function):
    def finite(*inputs):
        results = as_tuple(function(*inputs))[0]
        return torch.where(results.abs() < math.inf, results, 0)

    return finite


def check(groups, method, *other, **options):
    results, note = getattr(groups, method)(*other, **options), f"{method} along {groups.dim}"
    if method in SCANS:
        for each, expected in zip(
            as_tuple(results), exact_scan(groups, method, **options), strict=True
        ):
            assert_accurate(steps_by_lines(each, groups.dim), expected, note)
    elif method in SOFTMAXES:
        assert_accurate(steps_by_lines(results, groups.dim), exact_softmax(groups, method), note)
    else:
        expected = exact(groups, method, *other, **options)
        assert_accurate(groups_by_lines(results, groups), expected, note)
