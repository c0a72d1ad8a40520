"""The moving methods that are more than one op: with a timeline, a fill value or a State.

This takes names and shards off the arguments, has `windows.py`, `varying.py` or the State
compute the results, and writes them to `out`.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dimwise._calls.public import is_dtensor
from dimwise._core.dispatch import as_number, check_storages
from dimwise._core.registry import STATISTICS, traits
from dimwise._extents.arguments import position_in
from dimwise._extents.request import Request, result_dtype
from dimwise._extents.state import State
from dimwise._extents.ticks import key_of
from dimwise._extents.timeline import Timeline, plain
from dimwise._extents.varying import by_varying_ewm
from dimwise._extents.windows import by_ops, with_regressor
from dimwise._named import Named, has_native_names
from dimwise._named.calls import call_with_names, call_with_native_names


def compute(
    op: str,
    arguments: dict[str, Any],
    timeline: Timeline | None,
    fill_value: Any,
    state: State | None,
) -> Any:
    """`arguments` has `out`, and those of the op by name."""
    if fill_value is not None and not isinstance(number := as_number(fill_value), (int, float)):
        raise TypeError(
            f"{op}(): fill_value must be a real number, not {type(fill_value).__name__}"
        )
    if state is not None and not isinstance(state, State):
        raise TypeError(f"{op}(): state must be a dimwise.State, not {type(state).__name__}")
    key = key_of(op, arguments) if state and timeline is None and fill_value is None else None
    if state and state._ticks and state._ticks.key == key:
        return state._ticks.take(arguments["input"])
    fill_value = None if fill_value is None else number
    function = partial(_without_names, op, timeline or Timeline(), fill_value, state, key)
    if isinstance(alpha := arguments.get("alpha"), Tensor):  # It has been lined up already.
        function = partial(function, alpha=alpha)
        arguments = {name: value for name, value in arguments.items() if name != "alpha"}
    if any(has_native_names(value) for value in arguments.values()):
        return call_with_native_names(function, traits(op), arguments)
    if isinstance(arguments["dim"], str) or any(isinstance(v, Named) for v in arguments.values()):
        return call_with_names(function, traits(op), arguments)
    return function(**arguments)


def _without_names(
    op: str, timeline: Timeline, fill_value: Any, state: State | None, key: Any, /, **arguments: Any
) -> Tensor:
    out, dim, dtype = arguments.pop("out"), arguments.pop("dim"), arguments.pop("dtype", None)
    operands = [arguments.pop("input")]
    about = traits(op)
    row = STATISTICS[str(about.statistic)]
    other = arguments.pop("other", None)
    if other is not None or row.name in ("cov", "corr"):
        if not isinstance(other, Tensor):
            raise TypeError(f"{op}(): other must be a Tensor, not {type(other).__name__}")
        operands.append(other)
    check_storages(op, input=operands[0], other=other, out=out)
    sharded = [x for x in operands if is_dtensor(x)]
    dtype = result_dtype(op, row, operands, dtype, fill_value is not None)
    if fill_value is not None and not _can_hold(dtype, fill_value):
        raise ValueError(f"{op}(): fill_value is {fill_value}, which {dtype} cannot hold")
    if isinstance(arguments["min_periods"], float):
        raise TypeError(f"{op}(): min_periods must be an int, not float")
    series = torch.broadcast_tensors(*map(plain, operands))  # type: ignore[no-untyped-call]
    shape = series[0].shape
    dim = position_in(op, series[0], dim) - max(len(shape), 1)
    for steps in (timeline.times, timeline.order):
        if steps is not None and shape and steps.shape[0] != shape[dim]:
            raise RuntimeError(
                f"{op}(): other has {shape[dim]} steps, "
                f"but there are times or labels for {steps.shape[0]}"
            )
    if row.name == "sum" and arguments.get("adjust") is False:
        raise ValueError(
            f"{op}(): adjust must be True: without it the weights add up to 1, and give the mean"
        )

    series = tuple(x if shape else x[None] for x in series)
    kind = str(about.extent_kind)
    request = Request(kind, row, series, dim, dtype, arguments, timeline, fill_value)
    if state is None:
        result = _in_input_order(request)
    else:
        result, carried = state._continued(op, request)
    result = (result if shape else result[0]).contiguous()
    if sharded:
        result = _sharded_as(sharded[0], result)
    if out is not None:
        result = _written(op, result, out)
    if state is not None:  # This comes last, so that a call that raises leaves it as it was.
        state._commit(request, carried, key)
    return result


def _can_hold(dtype: torch.dtype, number: float) -> bool:
    if dtype.is_floating_point:
        return True
    lowest, highest = (
        (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    )
    return lowest <= number <= highest and number == int(number)


def _in_input_order(request: Request) -> Tensor:
    timeline = request.timeline
    varies = (
        timeline.reach
        or timeline.times is not None
        or torch.is_tensor(request.options.get("alpha"))
    )
    is_extreme = request.row.name in ("min", "max") and request.dtype.is_floating_point
    has_kernel = is_extreme or "ewm" in request.row.extents
    expands = request.kind == "expanding" and has_kernel and request.fewest > 0
    if varies and (request.kind == "ewm" or expands):
        if request.length == 0:
            return request.no_results()
        return by_varying_ewm(with_regressor(request, is_sorted=False))[0]
    series = tuple(timeline.sorted(x, request.dim) for x in request.series)
    request = with_regressor(replace(request, series=series))
    if request.row.result != "index" or timeline.order is None:
        return timeline.unsorted(by_ops(request), request.dim)
    picks = by_ops(replace(request, fill_value=None))
    lacking = picks if request.fill_value is None else by_ops(request)
    return timeline.unsorted(timeline.order[picks].where(picks >= 0, lacking), request.dim)


def _sharded_as(like: Any, whole: Tensor) -> Tensor:
    """A DTensor of results that every rank has computed, which is sharded as an operand is."""
    from torch.distributed.tensor import DTensor, Replicate, Shard  # noqa: PLC0415 (slow)

    added = whole.dim() - like.dim()
    placements = [
        Shard(p.dim + added) if type(p) is Shard else Replicate() for p in like.placements
    ]
    replicated = DTensor.from_local(whole, like.device_mesh, [Replicate()] * len(placements))
    return replicated.redistribute(placements=placements)


def _written(op: str, result: Tensor, out: Any) -> Tensor:
    if not isinstance(out, Tensor):
        raise TypeError(f"{op}(): out must be a Tensor, not {type(out).__name__}")
    if out.dtype != result.dtype:
        raise RuntimeError(f"{op}(): out must have the dtype {result.dtype}, but has {out.dtype}")
    # Unlike copy_(), this resizes `out` and refuses a derivative, as every other out= does.
    return torch.mul(result, True, out=out)
