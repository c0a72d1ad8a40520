"""Gives a request's results by the ops of its extent: with bounds, a fill value or a history."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dispatch import call, can_look_at
from dimwise._core.dtypes import is_integral
from dimwise._core.extension import _C
from dimwise._core.registry import STATISTICS
from dimwise._extents.ops import ARGUMENTS
from dimwise._extents.request import Request
from dimwise._extents.weighted_windows import with_weights


def _run(
    request: Request, kind: str, name: str, series: tuple[Tensor, ...], **given: Any
) -> Tensor:
    op = f"{kind}_{name}"
    values = request.options | {"input": series[0], "other": series[-1], "dim": request.dim} | given
    result: Tensor = call(op, *[values.get(argument) for argument in ARGUMENTS[op]])
    return result


def _offsets_to_ignore(request: Request) -> Tensor | None:
    """The groups' offsets, if a window that reaches across one has a result of NaN anyway.

    The other results are then those of a plain window, which has faster loops.
    """
    timeline, window, length = request.timeline, request.options.get("window"), request.length
    offsets = timeline.offsets
    if offsets is None or window is None or window < 2 or timeline.times is not None:
        return None
    is_plain = timeline.reach == (window - 1, 0, False) and request.min_periods == window
    if not is_plain or request.row.name == "count" or not can_look_at(offsets):
        return None
    # Offsets that leave steps in no group need bounds, and so do any that have not been checked.
    is_whole = timeline.is_checked and offsets[:: max(len(offsets) - 1, 1)].tolist() == [0, length]
    return offsets if is_whole and offsets.shape[0] * window <= 2 * length else None


def by_ops(request: Request) -> Tensor:
    """The results, in the order of the timeline."""
    if isinstance(fractions := request.options.get("q"), (list, tuple)):
        each = [by_ops(replace(request, options=request.options | {"q": q})) for q in fractions]
        x = request.series[0]
        return torch.stack(each) if each else x.new_empty((0, *x.shape), dtype=request.dtype)
    if request.is_weighted:
        return with_weights(request, by_ops)
    x, kind, name = request.series[0], request.kind, request.row.name
    extent: dict[str, Any] = {}
    offsets = _offsets_to_ignore(request) if request.fill_value is None else None
    if offsets is None and request.timeline.reach is not None:
        kind, bounds = "rolling", request.timeline.bounds(request.length, x.device)
        extent = {
            "window": 1,
            "center": False,
            "min_periods": request.min_periods,
            "bounds": bounds,
        }

    if request.row.result == "element" and is_integral(request.dtype):
        # float64 would round large integers, so this finds the index of each result instead.
        if name in ("min", "max"):
            picks = _run(request, kind, f"arg{name}", (x,), **extent)
        else:
            steps = request.along(torch.arange(request.length, device=x.device))
            picks = _run(request, kind, name, (steps,), **extent).nan_to_num(0).long()
        integers = x.view(torch.int64) if x.dtype == torch.uint64 else x.long()
        result = integers.gather(request.dim, picks.clamp_min(0).expand(x.shape)).to(request.dtype)
    else:
        result = _run(request, kind, name, request.series, dtype=request.dtype, **extent)

    if offsets is not None:
        blank = -1 if request.row.result == "index" else math.nan
        count = request.options["window"] - 1
        if _C.is_plain(result) and can_look_at(result) and result.is_contiguous():
            _C.fill_heads(result, request.dim, offsets, count, blank)
            return result
        marks = offsets.new_zeros(request.length, dtype=torch.bool)
        _C.fill_heads(marks, -1, offsets, count, 1)
        return result.masked_fill_(request.along(marks), blank)
    if request.fill_value is None:
        return result
    if name == "count":
        return request.filled(result, result)
    # A NaN that is not skipped counts as a value, so that its results stay NaN.
    marks = request.along(torch.zeros(request.length, device=x.device))
    if request.options["skipna"] and any(each.is_floating_point() for each in request.series):
        marks = x.detach() if len(request.series) == 1 else marks.where(~request.gaps(), math.nan)
    counting = "rolling" if kind == "rolling" else "expanding"
    return request.filled(result, _run(request, counting, "count", (marks,), **extent))


def after_history(
    request: Request, before: Mapping[str, Tensor]
) -> tuple[Tensor, dict[str, Tensor]]:
    """The results of a rolling statistic that follows the steps in `before`, and what to keep."""
    dim, length, timeline = request.dim, request.length, request.timeline
    names = ("input", "other")[: len(request.series)]
    whole = request
    if before:
        series = [
            torch.cat([before[n], x], dim) for n, x in zip(names, request.series, strict=True)
        ]
        if timeline.times is not None:
            timeline = timeline.with_times(torch.cat([before["times"], timeline.times]))
        whole = replace(request, series=tuple(series), timeline=timeline)
    earlier = whole.length - length
    result = by_ops(with_regressor(whole)).narrow(dim, earlier, length).clone()
    if request.row.result == "index" and before:
        # The fill value may look like an index, so a call without it tells which results are.
        own = result if request.fill_value is None else by_ops(replace(whole, fill_value=None))
        is_index = own.narrow(dim, own.shape[dim] - length, length) >= 0
        result = result + is_index * (before["steps"] - earlier)

    if timeline.times is None:
        first = max(whole.length - request.options["window"], 0)
    else:  # The last time always stays, so that the next can be checked against it.
        first = min(int(timeline.bounds(whole.length, result.device)[0, -1]), whole.length - 1)
    # A view may stay only of a tensor that is neither the caller's nor much longer.
    is_own = bool(before) and first <= 1
    views = [x.detach().narrow(dim, first, whole.length - first) for x in whole.series]
    kept = {name: x if is_own else x.clone() for name, x in zip(names, views, strict=True)}
    return result, kept if timeline.times is None else kept | {
        "times": timeline.times[first:].clone()
    }


def regressor_of(request: Request) -> Tensor:
    """For a slope that has no `other`: the times or positions, in the timeline's order."""
    timeline, times = request.timeline, request.timeline.times
    if times is None:
        return torch.arange(request.length, device=request.series[0].device)
    if times.is_floating_point():
        return times
    # float64 would round nanoseconds since 1970. So the times start from 0, and lose whatever lies
    # between groups, or in a gap that no window spans.
    intervals = call("_intervals", times, timeline.offsets)
    if request.kind == "rolling" and timeline.reach is not None:
        before, after, _ = timeline.reach
        intervals = intervals.clamp_max(float(before + max(after, 0) + 1))
    steps: Tensor = torch.ops.dimwise.cumsum(intervals, 0)
    return steps * timeline.seconds


def with_regressor(request: Request, is_sorted: bool = True) -> Request:
    if request.row is not STATISTICS["slope"] or len(request.series) == 2:
        return request
    (x,), steps = request.series, regressor_of(request)
    steps = steps if is_sorted else request.timeline.unsorted(steps, -1)
    return replace(request, series=(x, request.along(steps).expand(x.shape)))
