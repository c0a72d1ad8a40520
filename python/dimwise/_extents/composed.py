"""The moving methods that are more than one op: with a timeline, weights, a fill value or a State.

This takes names and shards off the arguments, has `windows.py`, `varying.py` or the State
compute the results, and writes them to `out`.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dimwise._calls.composing import (
    as_mask,
    checked_fill,
    delivered,
    lined_up,
    plain,
    without_names,
)
from dimwise._core.dispatch import check_storages
from dimwise._core.registry import STATISTICS, traits
from dimwise._extents.arguments import position_in
from dimwise._extents.flattening import Flattening
from dimwise._extents.request import Request, result_dtype
from dimwise._extents.state import State
from dimwise._extents.ticks import key_of
from dimwise._extents.timeline import Timeline
from dimwise._extents.varying import by_varying_ewm
from dimwise._extents.windows import by_ops, with_regressor


def compute(
    op: str,
    arguments: dict[str, Any],
    timeline: Timeline | None,
    fill_value: Any,
    state: State | None,
) -> Any:
    """`arguments` has `out`, any weights, and those of the op by name."""
    if state is not None and not isinstance(state, State):
        raise TypeError(f"{op}(): state must be a dimwise.State, not {type(state).__name__}")
    key = key_of(op, arguments) if state and timeline is None and fill_value is None else None
    if state and state._ticks and state._ticks.key == key:
        return state._ticks.take(arguments["input"])
    function = partial(_of_unnamed, op, timeline or Timeline(), fill_value, state, key)
    if isinstance(alpha := arguments.get("alpha"), Tensor):  # It has been lined up already.
        function = partial(function, alpha=alpha)
        arguments = {name: value for name, value in arguments.items() if name != "alpha"}
    return without_names(function, traits(op), arguments)


def _of_unnamed(
    op: str, timeline: Timeline, fill_value: Any, state: State | None, key: Any, /, **arguments: Any
) -> Any:
    out, x = arguments.pop("out"), arguments["input"]
    operands = [arguments.get(name) for name in ("input", "other", "weights")]
    check_storages(op, input=x, other=operands[1], out=out)
    request = _request_for(op, timeline, fill_value, arguments)
    if state is None:
        result = _in_input_order(request)
    else:
        result, carried = state._continued(op, request)
    if timeline.flattening is not None:
        result = timeline.flattening.unflatten(result)
    if all(each is None or each.dim() == 0 for each in operands):
        result = result[..., 0]
    result = delivered(op, result, operands, out)
    if state is not None:  # This comes last, so that a call that raises leaves it as it was.
        state._commit(request, carried, key)
    return result


def _request_for(op: str, timeline: Timeline, fill_value: Any, given: dict[str, Any]) -> Request:
    """Checks the arguments, and gives their series whole, with one shape and at least one dim."""
    about, options = traits(op), dict(given)
    row, dim = STATISTICS[str(about.statistic)], options.pop("dim")
    operands, other = [plain(options.pop("input"))], plain(options.pop("other", None))
    if other is not None or row.name in ("cov", "corr"):
        if not isinstance(other, Tensor):
            raise TypeError(f"{op}(): other must be a Tensor, not {type(other).__name__}")
        operands.append(other)
    series = list(torch.broadcast_tensors(*operands))  # type: ignore[no-untyped-call]
    dim = position_in(op, series[0], dim) - max(series[0].dim(), 1)
    if (weights := plain(options.pop("weights", None))) is not None:
        operands.append(weights)
        series.append(lined_up(op, "weights", weights, series[0], [dim]))
        if about.selects:
            as_mask(op, weights)
    if timeline.taps is not None and row.name != "count":
        if row.name not in ("sum", "mean") or weights is not None:
            raise ValueError(f"{op}(): taps serve only count, and sum and mean without weights")
        operands.append(timeline.taps)
    else:
        timeline = replace(timeline, taps=None)

    dtype = result_dtype(op, row, operands, options.pop("dtype", None), fill_value is not None)
    fill_value = checked_fill(op, fill_value, dtype)
    if isinstance(options["min_periods"], float):
        raise TypeError(f"{op}(): min_periods must be an int, not float")
    if row.name == "sum" and options.get("adjust") is False:
        raise ValueError(
            f"{op}(): adjust must be True: without it the weights add up to 1, and give the mean"
        )
    timeline.check_offsets()
    series = [x if x.dim() else x[None] for x in series]
    if (flattening := timeline.flattening) is not None:
        series, dim = [flattening.flatten(x) for x in series], flattening.place
        if "alpha" in options:
            options["alpha"] = _for_all_rows(options["alpha"], flattening)
            timeline = replace(timeline, halflife=_for_all_rows(timeline.halflife, flattening))
    for steps in (timeline.times, timeline.order):
        if steps is not None and steps.shape[0] != series[0].shape[dim]:
            raise RuntimeError(
                f"{op}(): other has {series[0].shape[dim]} steps, "
                f"but there are times or labels for {steps.shape[0]}"
            )
    kind = str(about.extent_kind)
    return Request(kind, row, tuple(series), dim, dtype, options, timeline, fill_value)


def _for_all_rows(decay: Any, flattening: Flattening) -> Any:
    if not isinstance(decay, Tensor):
        return decay
    if any(decay.shape[dim] != 1 for dim in flattening.dims):
        raise ValueError("ewm(): a decay cannot differ between rows whose labels differ")
    return replace(flattening, sizes=(1,) * len(flattening.dims)).flatten(decay)


def _in_input_order(request: Request) -> Tensor:
    timeline = request.timeline
    varies = (
        timeline.reach
        or timeline.times is not None
        or torch.is_tensor(request.options.get("alpha"))
    )
    is_extreme = request.row.name in ("min", "max") and request.dtype.is_floating_point
    has_kernel = (is_extreme or "ewm" in request.row.extents) and not request.is_weighted
    expands = request.kind == "expanding" and has_kernel and request.fewest > 0
    if varies and (request.kind == "ewm" or expands):
        if request.length == 0:
            return request.no_results()
        return by_varying_ewm(with_regressor(request, is_sorted=False))[0]
    series = tuple(timeline.sorted(x, request.dim) for x in request.series)
    request = with_regressor(replace(request, series=series))
    if request.row.result != "index" or (steps := timeline.steps()) is None:
        return timeline.unsorted(by_ops(request), request.dim)
    picks = by_ops(replace(request, fill_value=None))
    lacking = picks if request.fill_value is None else by_ops(request)
    return timeline.unsorted(steps[picks].where(picks >= 0, lacking), request.dim)
