"""Calls and checks for the tests that choose an extent's arguments themselves.

The statistics come from the op table. Here they go by the names of the extents' methods.
"""

from functools import partial

import pytest
import torch

import dimwise as dw
from functions import leaves
from op_calls import KINDS, MOVING_SETTINGS, grouping, settings_of
from op_table import EXTENT_STATISTICS, WITHIN_GROUPS
from reference import assert_accurate, groups, moving, selection
from tensors import as_tuple, random, with_gaps

_ROWS = [*EXTENT_STATISTICS, *WITHIN_GROUPS]


def _methods(rows):
    return tuple(dict.fromkeys(op.statistic for op in rows))


METHODS = _methods(_ROWS)
GROUP_METHODS = _methods(op for op in _ROWS if op.extent == "group")
PER_ELEMENT = _methods(WITHIN_GROUPS)
SMOOTH_METHODS = _methods(op for op in _ROWS if op.differentiable)
DISTINCT_METHODS = _methods(op for op in _ROWS if not op.twin)
PAIRED = _methods(op for op in _ROWS if op.paired)

# Each takes the input and `dim`.
MOVING = {
    name: partial(getattr(dw, extent), **options)
    for name, (extent, options) in MOVING_SETTINGS.items()
}


def statistics_of(setting):
    return _methods(op for op in _ROWS if setting in settings_of(op.extent, op.statistic))


def each_moving_method(extents=tuple(MOVING), among=METHODS):
    pairs = [(e, s) for e in extents for s in statistics_of(e) if s in among]
    return pytest.mark.parametrize(("extent", "statistic"), pairs)


def each_group_method(among=METHODS):
    return pytest.mark.parametrize("method", [m for m in among if m in GROUP_METHODS])


each_kind = pytest.mark.parametrize("kind", KINDS)


def operands(method, shape, dtype=torch.float32, gaps=0.15):
    """The input, and `other` if the method takes it. A share `gaps` of floating values is NaN."""

    def values(seed):
        x = random(shape, dtype, seed)
        if not dtype.is_floating_point:
            return x
        return with_gaps(1 + x / 8 if "prod" in method else x + 3, gaps, seed + 10)

    return (values(0), values(2)) if method in PAIRED else (values(0),)


def moving_function(extent, statistic, dim, **options):
    return lambda x, *other: getattr(MOVING[extent](x, dim=dim), statistic)(*other, **options)


def group_function(method, kind, sizes, dim=0, count=4, **options):
    """A function of the operands, which uses the same groups in every call."""
    given = grouping(kind, sizes, count)
    return lambda x, *other: getattr(dw.groupby(x, dim=dim, **given), method)(*other, **options)


def groups_of(x, kind, dim, count=5, *, crowded=0.0, **options):
    sizes = [x.shape[d] for d in (dim if isinstance(dim, tuple) else (dim,))]
    return dw.groupby(x, dim=dim, **grouping(kind, sizes, count, crowded=crowded), **options)


def selections(length):
    """Medians and quantiles by each algorithm, along a first dim of this length."""
    labels, offsets = (grouping(kind, (length,), 4) for kind in KINDS)
    return {
        "rolling median": lambda x: dw.rolling(x, 4, 0, 2).median(),
        "rolling quantile": lambda x: dw.rolling(x, 5, 0, 1, True, skipna=False).quantile(0.3),
        "rolling nearest": lambda x: dw.rolling(x, 99, 0, 1).quantile(0.8, "nearest"),
        "group median": lambda x: dw.groupby(x, dim=0, **labels).median(fill_value=2),
        "group quantiles": lambda x: dw.groupby(x, dim=0, skipna=False, **offsets).quantile(
            x.new_tensor([0.1, 0.15, 0.7], dtype=torch.float64)
        ),
    }


each_selection = pytest.mark.parametrize("name", selections(4))


def gradients(function, inputs, create_graph=False):
    inputs = leaves(inputs)
    results = function(*inputs)
    grad = random(results.shape, torch.bfloat16, seed=7).to(results.dtype)
    return torch.autograd.grad(results, inputs, grad, create_graph=create_graph)


def rolled(statistic, inputs, window, dim, options):
    """The results, and the gradient of each input if they have any."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = getattr(dw.rolling(inputs[0], window, dim, **options), statistic)(*inputs[1:])
    if not results.requires_grad:
        return [results]
    grad = random(results.shape, torch.bfloat16, seed=7).to(results)
    return [results, *torch.autograd.grad(results, inputs, grad)]


def check_moving(extent, statistic, *other, **options):
    """Checks every step of a short line, and the ends and a sample of a long one."""
    results = moving.lines_of(getattr(extent, statistic)(*other, **options), extent.dim)
    length = len(results)
    steps = range(length)
    if length > 150:
        chosen = torch.randint(length, (40,), generator=torch.Generator().manual_seed(length))
        steps = sorted({*steps[:8], *steps[-8:], *chosen.tolist()})
    expected = moving.exact(extent, statistic, steps, *other, **options)
    assert_accurate(results[list(steps)], expected, f"{statistic} along {extent.dim}")


def check_groups(grouped, method, /, *other, **options):
    results, note = getattr(grouped, method)(*other, **options), f"{method} along {grouped.dim}"
    if method in groups.SCANS:
        expected = groups.exact_scan(grouped, method, **options)
        for each, exact in zip(as_tuple(results), expected, strict=True):
            assert_accurate(groups.steps_by_lines(each, grouped.dim), exact, note)
    elif method in ("rank", "zscore"):
        expected = groups.exact_scores(grouped, method, **options)
        assert_accurate(groups.steps_by_lines(results, grouped.dim), expected, note)
    elif method in groups.SOFTMAXES:
        expected = groups.exact_softmax(grouped, method)
        assert_accurate(groups.steps_by_lines(results, grouped.dim), expected, note)
    else:
        expected = groups.exact(grouped, method, *other, **options)
        assert_accurate(groups.groups_by_lines(results, grouped), expected, note)


def check_rolling_quantile(rolling, q, interpolation="linear"):
    expected = selection.of_windows(rolling, q, interpolation)
    assert_accurate(rolling.quantile(q, interpolation), expected, f"{rolling.window} {q}")


def check_group_quantile(grouped, q, interpolation="linear", **options):
    expected = selection.of_groups(grouped, q, interpolation, **options)
    assert_accurate(grouped.quantile(q, interpolation, **options), expected, f"{grouped.dim} {q}")
