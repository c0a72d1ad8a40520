"""Differences, integrals and windows. A rank fetches what it needs, and calls the function."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from dimwise._core.dispatch import as_list
from dimwise._core.extension import _C
from dimwise._distributed.call import Call
from dimwise._distributed.halos import fetch, shifted, steps_of
from dimwise._distributed.shards import Shards
from dimwise._functions.differences import as_edge, diff, gradient

INTEGRALS = ("trapezoid", "cumulative_trapezoid")

_REACH = 2  # of `gradient`: an edge of order 2 reads two points beyond its own


def _wanted_steps(shards: Shards, part: Tensor, dim: int, wanted: list[range]) -> Tensor:
    """The steps that this rank wants of the input, or of `prepend` or `append`."""
    shards = shards.resized(part.shape)
    if Shards.like(shards.mesh, part.shape, part).splits((dim,)):
        return fetch(shards, shards.local_part(part), dim, wanted)
    whole = shards.local_part(part, [None if d == dim else d for d in range(part.dim())])
    return steps_of(whole, dim, range(part.shape[dim]), wanted[shards.here(dim)])


def _diff(call: Call) -> DTensor:
    shards, options, (dim,), (like,) = call.shards, call.options, call.dims, call.likes
    x, n = options["input"], operator.index(options["n"])
    # Result i reads steps i to i + n of `prepend`, the input and `append` joined together.
    spans = shards.resized(like.shape).spans(dim)
    wanted = [range(span.start, span.stop + n) if span else span for span in spans]
    stretches = {}
    for name in ("prepend", "input", "append") if n else ("input",):
        part = x if name == "input" else as_edge(x, options[name])
        if part is None:
            continue
        if part.dim() == 0:
            part = part.to(like.dtype).expand(*x.shape[:dim], 1, *x.shape[dim + 1 :])
        stretches[name] = _wanted_steps(shards, part, dim, wanted)
        wanted = [shifted(steps, -part.shape[dim]) for steps in wanted]
    return shards.result(diff(n=n, dim=dim, **stretches), like)


def _periodic_gradient(shards: Shards, local: Tensor, dim: int, step: Any) -> Tensor:
    """A periodic gradient, from the shard padded with one step on each side, wrapping around."""
    length, spans = shards.shape[dim], shards.spans(dim)

    def beside(position: Callable[[range], int]) -> Tensor:
        steps = [position(span) % length for span in spans]
        return fetch(shards, local, dim, [range(at, at + 1) for at in steps])

    padded = torch.cat([beside(lambda s: s.start - 1), local, beside(lambda s: s.stop)], dim)
    return gradient(padded, spacing=step, dim=dim)[0].narrow(dim, 1, local.shape[dim])


def _gradient(call: Call) -> list[DTensor]:
    shards, options, dims = call.shards, call.options, call.dims
    x, spacings = options["input"], options["spacing"]
    if not isinstance(spacings, (tuple, list)):
        spacings = [1 if spacings is None else spacings] * len(dims)
    local, results = shards.local_part(x), []
    cycles = itertools.cycle(as_list(options["periodic"]))
    for dim, given, like in zip(dims, spacings, call.likes, strict=True):
        if next(cycles):
            step = given.item() if isinstance(given, Tensor) else given
            results.append(shards.result(_periodic_gradient(shards, local, dim, step), like))
            continue
        own, line = shards.span(dim), range(x.shape[dim])
        wanted = [line[max(s.start - _REACH, 0) : s.stop + _REACH] for s in shards.spans(dim)]
        held, spacing = wanted[shards.here(dim)], given
        if isinstance(given, Tensor) and given.dim():
            spacing = steps_of(shards.local_part(given, [None]), 0, line, held)
        elif isinstance(given, Tensor):
            spacing = given.item()
        (slopes,) = gradient(
            fetch(shards, local, dim, wanted),
            spacing=[spacing],
            dim=dim,
            edge_order=options["edge_order"] if own else 1,  # an empty shard gets only two points
        )
        results.append(shards.result(steps_of(slopes, dim, held, own), like))
    return results


def of_integrand(call: Call) -> Shards:
    """The shards of an integral's values, once they are broadcast against its coordinates."""
    y, x = call.options["y"], call.options["x"]
    if x is None or x.dim() <= 1:
        return call.shards
    shape = torch.broadcast_shapes(y.shape, x.shape)  # type: ignore[no-untyped-call]
    return Shards.like(call.shards.mesh, shape, y, x)


def _integral(call: Call) -> DTensor:
    """An integral. It gathers the dim, and so works on whole lines."""
    y, x, dims = call.options["y"], call.options["x"], call.dims
    shards = of_integrand(call).whole_along(dims)
    if x is not None:
        x = shards.local_part(x, dims if x.dim() == 1 else None)
    areas = call.function(shards.local_part(y), x, dx=call.options["dx"], dim=dims[0])
    return shards.result(areas, call.likes[0], dims)


def _rolling(call: Call) -> DTensor:
    op, shards, options, dims, (like,) = call.op, call.shards, call.options, call.dims, call.likes
    if not shards.splits(dims):
        local = {name: shards.local_part(x) for name, x in call.series().items()}
        return shards.result(call.function(**options | local), like)

    (dim,) = dims
    before, after = _C.window_halo(operator.index(options["window"]), options["center"])
    line = range(shards.shape[dim])
    wanted = [
        line[max(s.start - before, 0) : s.stop + after] if s else s for s in shards.spans(dim)
    ]
    own, held = shards.span(dim), wanted[shards.here(dim)]

    def with_halo(x: Tensor) -> Tensor:
        local = shards.local_part(x)
        if local.dim() < len(shards.shape) - dim or x.shape[dim - len(shards.shape)] < len(line):
            sizes = (len(held), *[1] * (len(shards.shape) - dim - 1))  # x is broadcast along dim.
            return local.expand(torch.broadcast_shapes(local.shape, sizes))  # type: ignore[no-untyped-call]
        return fetch(shards, local[(None,) * (len(shards.shape) - x.dim())], dim, wanted)

    stretches = {name: with_halo(x) for name, x in call.series().items()}
    results = steps_of(call.function(**options | stretches), dim, held, own)
    if op.row is not None and op.row.result == "index":  # It counts from the start of `held`.
        results = torch.where(results < 0, results, results + held.start)
    return shards.result(results, like)


def on_stencil(call: Call) -> list[DTensor]:
    """Runs a stencil on the shards."""
    if call.op.halo == "window":
        return [_rolling(call)]
    if call.op.name in INTEGRALS:
        return [_integral(call)]
    return [_diff(call)] if call.op.name == "diff" else _gradient(call)
