"""Gives a request's results by `_varying_ewm`, and the other expanding ones that carry on.

That op serves an ewm that has times or a tensor as its decay, and an ewm or expanding statistic
that has groups or a State. It takes the series in the input's order.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dispatch import call
from dimwise._extents.request import Request
from dimwise._extents.weighted_windows import with_weights

Values = dict[str, Tensor]


def settings_of(request: Request) -> tuple[Any, ...]:
    """The arguments of the op from `dim` to `dtype`."""
    options, halflife = request.options, request.timeline.halflife
    rate = options.get("alpha", 0) if halflife is None else halflife
    return (
        request.dim,
        request.row.number,
        0.0 if isinstance(rate, Tensor) else float(rate),
        options.get("adjust", True),
        options.get("ignore_na", False),
        options["skipna"],
        float(request.correction),
        request.fewest,
        float(request.fill),
        request.dtype,
    )


def by_varying_ewm(
    request: Request, before: Mapping[str, Tensor] | None = None
) -> tuple[Tensor, Values]:
    """The results, and what to keep if they follow `before`. There must be at least one step."""
    timeline, (x, *other) = request.timeline, request.series
    rate = request.options.get("alpha") if timeline.halflife is None else timeline.halflife
    intervals, times, after = timeline.intervals, timeline.times, {}
    if before is not None and times is not None and intervals is not None:
        after["times"] = times[-1:].clone()
        if before:
            first = call("_intervals", torch.cat([before["times"], times[:1]]), None)[1:]
            intervals = torch.cat([first, intervals[1:]])
    result, after["carry"] = call(
        "_varying_ewm",
        x,
        other[0] if other else None,
        rate if isinstance(rate, Tensor) else None,
        before["carry"] if before else None,
        intervals,
        timeline.offsets,
        timeline.order,
        *settings_of(request),
        before is not None,
        float(request.options.get("eps", 0)),
    )
    return result.to(request.dtype), after


def _weighted_so_far(request: Request, before: Mapping[str, Tensor]) -> tuple[Tensor, Values]:
    """A weighted expanding statistic that follows `before`. Each pass keeps its own values."""
    after: Values = {}
    passes: list[str] = []

    def run(each: Request) -> Tensor:
        passes.append(prefix := f"pass{len(passes)}.")
        own = {
            name.removeprefix(prefix): x for name, x in before.items() if name.startswith(prefix)
        }
        result, kept = so_far(each, own)
        after.update({prefix + name: x for name, x in kept.items()})
        return result

    return with_weights(request, run, carries=True), after


def so_far(request: Request, before: Mapping[str, Tensor]) -> tuple[Tensor, Values]:
    """Any statistic of expanding or ewm that follows `before`, and what to keep."""
    if request.is_weighted:
        return _weighted_so_far(request, before)
    has_carry = request.row.name not in ("count", "min", "max")
    return (by_varying_ewm if has_carry else counts_or_extremes)(request, before)


def counts_or_extremes(request: Request, before: Mapping[str, Tensor]) -> tuple[Tensor, Values]:
    """An expanding count, min or max that follows `before`, and what to keep."""
    (x,), dim, name = request.series, request.dim, request.row.name
    skips = name == "count" or request.options["skipna"]
    counts = torch.ops.dimwise.cumsum(~x.isnan() | (not skips), dim)
    if before:
        counts = counts + before["count"]
    after = {"count": counts.narrow(dim, -1, 1).clone()}
    result = counts
    if name != "count":  # The extreme so far is a step in front.
        whole = torch.cat([before["extreme"], x], dim) if before else x
        if x.is_floating_point():
            found = call(f"expanding_{name}", whole, dim, 1, skips, None)
        else:  # Integers keep their dtype, and so stay exact.
            found = call(f"cum{name}", whole, dim, False)[0]
        after["extreme"] = found.detach().narrow(dim, -1, 1).clone()
        result = found.narrow(dim, -request.length, request.length).to(request.dtype)
    if request.fill_value is None and not result.is_floating_point():
        return result, after
    return request.filled(result, counts), after
