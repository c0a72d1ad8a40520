"""Statistics of groups and scans within them, each group from its own values in long double."""

import itertools

import numpy as np
import torch

from dimwise._extents.moving import Expanding
from reference import scores
from reference.accuracy import Exact, is_integral, widen
from reference.moving import ELEMENTS, at_step

SCANS = {
    "cumsum": "sum",
    "cumprod": "prod",
    "cummax": "max",
    "cummin": "min",
    "logcumsumexp": "logsumexp",
}
SOFTMAXES = ("softmax", "log_softmax")
# The result for an empty group, where that is not NaN.
_OF_NOTHING = {"count": 0, "sum": 0, "prod": 1, "logsumexp": -np.inf, "argmin": -1, "argmax": -1}


def members_of(groups):
    """The steps of each group."""
    if groups.labels is None:
        offsets = groups.offsets.tolist()
        return [np.arange(*ends) for ends in itertools.pairwise(offsets)]
    labels = groups.labels.cpu().flatten().long().numpy()
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], range(groups.num_groups + 1)))[1:-1]


def steps_by_lines(x, dims):
    return x.movedim(dims, tuple(range(len(dims)))).flatten(0, len(dims) - 1)[..., None].flatten(1)


def groups_by_lines(result, groups):
    dims = [d % groups.input.dim() for d in groups.dim]
    return steps_by_lines(result, (sum(d not in dims for d in range(dims[0])),))


def _bounded(statistic, values, scales, longest):
    result = Exact(values, np.nan_to_num(np.asarray(scales, np.longdouble), posinf=0))
    if statistic in ELEMENTS:
        result.slack = 0
    elif statistic == "prod":
        result.roundings = longest
    elif statistic in ("skew", "kurtosis", "corr"):
        result.slack, result.roundings = 4, 1e-12 * 2**52
    elif statistic in ("logsumexp", "slope"):
        result.slack = 4
    return result


def _of_integers(statistic, x):
    values = x.numpy() if statistic in ELEMENTS else x.long().numpy()
    if statistic in ("first", "last"):
        return values[-(statistic == "last")] if len(values) else values.sum(0, values.dtype)
    if len(values) or statistic in ("sum", "prod"):
        return getattr(values, statistic)(0)
    low, high = (
        (0, 1)
        if x.dtype == torch.bool
        else (np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
    )
    return np.full(x.shape[1], low if statistic == "max" else high, values.dtype)


def exact(groups, statistic, other=None, **options):
    """The results, in the layout of `groups_by_lines`."""
    x, y = torch.broadcast_tensors(groups.input, groups.input if other is None else other)
    x, y = (steps_by_lines(each.cpu(), groups.dim) for each in (x, y))
    members = members_of(groups)
    if is_integral(x) and statistic in ("sum", "prod", *ELEMENTS):
        return Exact(np.stack([_of_integers(statistic, x[steps]) for steps in members]))
    x, y, so_far = widen(x), widen(y), Expanding(None, 0, 1, groups.skipna, None)
    values = np.full((len(members), x.shape[1]), _OF_NOTHING.get(statistic, np.nan), np.longdouble)
    scales = np.zeros_like(values)
    for group, steps in enumerate(members):
        if not len(steps):
            continue
        with np.errstate(all="ignore"):
            value, scales[group] = at_step(
                so_far, statistic, x[steps], y[steps], len(steps), **options
            )
        if "arg" in statistic:
            value = np.where(value < 0, -1, steps[value])
        is_empty = groups.skipna & np.isnan(x[steps]).all(0)
        values[group] = np.where(is_empty, values[group], value)
    return _bounded(statistic, values, scales, max(map(len, members), default=0))


def exact_softmax(groups, method):
    """The results, in the layout of `steps_by_lines`."""
    x = widen(steps_by_lines(groups.input.cpu(), groups.dim))
    logs = np.full_like(x, np.nan)
    for steps in filter(len, members_of(groups)):
        own = x[steps]
        lead = (np.fmax if groups.skipna else np.maximum).reduce(own, 0)
        with np.errstate(all="ignore"):
            gaps = np.where(own == lead, 0, own - lead)
            others = np.nansum(np.where(gaps == 0, 0, np.exp(gaps)), 0) + ((gaps == 0).sum(0) - 1)
            logs[steps] = np.where(lead == -np.inf, own, gaps - np.log1p(others))
    return Exact(logs if method == "log_softmax" else np.exp(logs), slack=4)


def exact_scores(groups, method, /, **options):
    """Ranks or z-scores, in the layout of `steps_by_lines`."""
    x = widen(steps_by_lines(groups.input.cpu(), groups.dim))
    values, scales = np.full_like(x, np.nan), np.zeros_like(x)
    for steps in filter(len, members_of(groups)):
        values[steps], scales[steps] = scores.of_members(method, x[steps], groups.skipna, **options)
    return Exact(values, scales)


def _running_extreme(x, steps, is_max, skipna):
    keys = x if is_max else -x
    best = (np.fmax if skipna else np.maximum).accumulate(keys, 0)
    leads = (keys == best) | (np.isnan(keys) & (not skipna))
    rank = np.maximum.accumulate(np.where(leads, np.arange(len(x))[:, None], -1), 0)
    return best if is_max else -best, np.where(rank < 0, -1, steps[rank])


def exact_scan(groups, scan, reverse=False, exclusive=False):
    """The values, and any indices, in the layout of `steps_by_lines`."""
    given, statistic = steps_by_lines(groups.input.cpu(), groups.dim), SCANS[scan]
    is_whole = is_integral(given) and statistic != "logsumexp"
    x = given.long().numpy() if is_whole else widen(given)
    values = np.full_like(x, 0 if is_whole else np.nan)
    scales, indices = np.zeros(x.shape, np.longdouble), np.full(x.shape, -1)
    for members in members_of(groups):
        steps = members[::-1] if reverse else members
        terms = x[steps]
        if statistic in ("min", "max"):
            found = _running_extreme(terms, steps, statistic == "max", groups.skipna)
            values[steps], indices[steps] = found
            continue
        identity = _OF_NOTHING[statistic]
        terms = np.where(np.isnan(terms) & groups.skipna, identity, terms)
        if exclusive:
            terms = np.concatenate([np.full_like(terms[:1], identity), terms[:-1]])
        join = {"sum": np.add, "prod": np.multiply, "logsumexp": np.logaddexp}[statistic]
        with np.errstate(all="ignore"):
            values[steps] = join.accumulate(terms, 0)
        if statistic == "sum":
            scales[steps] = np.abs(terms).cumsum(0)
        elif statistic == "logsumexp":
            scales[steps] = np.fmax(np.abs(np.maximum.accumulate(terms, 0)), 1)
    found = [_bounded(statistic, values, scales, len(x))]
    return [*found, Exact(indices)] if statistic in ("min", "max") else found
