"""Differences, integrals and windows. A rank fetches what it needs, and calls the function."""

import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dispatch import as_list
from dimwise._distributed.halos import fetch, shifted, steps_of
from dimwise._distributed.shards import Shards
from dimwise._extents.ops import FUNCTIONS
from dimwise._functions import integrals
from dimwise._functions.differences import as_edge, diff, gradient

INTEGRALS = ("trapezoid", "cumulative_trapezoid")

_REACH = 2  # of `gradient`: an edge of order 2 reads two points beyond its own

# From the input, its dims, the other arguments and the results on the Meta device.
_Stencil = Callable[[Shards, Tensor, tuple[int, ...], dict[str, Any], Any], Any]


def _stretch(shards: Shards, part: Tensor, dim: int, wanted: list[range]) -> Tensor:
    """This rank's `wanted` steps of the input, or of a tensor that is joined to it."""
    shards = shards.resized(part.shape)
    if Shards.like(shards.mesh, part.shape, part).splits((dim,)):
        return fetch(shards, shards.local_part(part), dim, wanted)
    whole = shards.local_part(part, [None if d == dim else d for d in range(part.dim())])
    return steps_of(whole, dim, range(part.shape[dim]), wanted[shards.here(dim)])


def _diff(
    shards: Shards, x: Tensor, dims: tuple[int, ...], options: dict[str, Any], like: Tensor
) -> Tensor:
    (dim,), n = dims, operator.index(options["n"])
    # Result i is of steps i to i + n of the joined line.
    spans = shards.resized(like.shape).spans(dim)
    wanted = [range(span.start, span.stop + n) if span else span for span in spans]
    stretches = {}
    for name in ("prepend", "input", "append") if n else ("input",):
        part = x if name == "input" else as_edge(x, options[name])
        if part is None:
            continue
        if part.dim() == 0:
            part = part.to(like.dtype).expand(*x.shape[:dim], 1, *x.shape[dim + 1 :])
        stretches[name] = _stretch(shards, part, dim, wanted)
        wanted = [shifted(steps, -part.shape[dim]) for steps in wanted]
    return shards.result(diff(n=n, dim=dim, **stretches), like)


def _round_the_ends(shards: Shards, local: Tensor, dim: int, step: Any) -> Tensor:
    """A periodic gradient, from the shard between the step on either side of it."""
    length, spans = shards.shape[dim], shards.spans(dim)

    def beside(position: Callable[[range], int]) -> Tensor:
        steps = [position(span) % length for span in spans]
        return fetch(shards, local, dim, [range(at, at + 1) for at in steps])

    padded = torch.cat([beside(lambda s: s.start - 1), local, beside(lambda s: s.stop)], dim)
    return gradient(padded, spacing=step, dim=dim)[0].narrow(dim, 1, local.shape[dim])


def _gradient(
    shards: Shards,
    x: Tensor,
    dims: tuple[int, ...],
    options: dict[str, Any],
    likes: tuple[Tensor, ...],
) -> tuple[Tensor, ...]:
    spacings = options["spacing"]
    if not isinstance(spacings, (tuple, list)):
        spacings = [1 if spacings is None else spacings] * len(dims)
    local, results = shards.local_part(x), []
    cycles = itertools.cycle(as_list(options["periodic"]))
    for dim, given, like in zip(dims, spacings, likes, strict=True):
        if next(cycles):
            step = given.item() if isinstance(given, Tensor) else given
            results.append(shards.result(_round_the_ends(shards, local, dim, step), like))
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
    return tuple(results)


def of_integrand(shards: Shards, options: dict[str, Any]) -> Shards:
    """The shards of an integral's values, once they are broadcast against its coordinates."""
    y, x = options["y"], options["x"]
    if x is None or x.dim() <= 1:
        return shards
    shape = torch.broadcast_shapes(y.shape, x.shape)  # type: ignore[no-untyped-call]
    return Shards.like(shards.mesh, shape, y, x)


def _integral(
    op: str, shards: Shards, y: Tensor, dims: tuple[int, ...], options: dict[str, Any], like: Tensor
) -> Tensor:
    """Of whole lines, which it gathers."""
    x, shards = options["x"], of_integrand(shards, options).whole_along(dims)
    if x is not None:
        x = shards.local_part(x, dims if x.dim() == 1 else None)
    areas = getattr(integrals, op)(shards.local_part(y), x, dx=options["dx"], dim=dims[0])
    return shards.result(areas, like, dims)


def _rolling(
    op: str, shards: Shards, _: Tensor, dims: tuple[int, ...], options: dict[str, Any], like: Tensor
) -> Tensor:
    operands = {name: options[name] for name in ("input", "other") if name in options}
    if not shards.splits(dims):
        local = {name: shards.local_part(x) for name, x in operands.items()}
        return shards.result(FUNCTIONS[op](**options | local), like)

    (dim,), window = dims, operator.index(options["window"])
    after, line = (window - 1) // 2 if options["center"] else 0, range(shards.shape[dim])
    wanted = [
        line[max(s.start + after + 1 - window, 0) : s.stop + after] if s else s
        for s in shards.spans(dim)
    ]
    own, held = shards.span(dim), wanted[shards.here(dim)]

    def with_halo(x: Tensor) -> Tensor:
        local = shards.local_part(x)
        if local.dim() < len(shards.shape) - dim or x.shape[dim - len(shards.shape)] < len(line):
            sizes = (len(held), *[1] * (len(shards.shape) - dim - 1))  # it is the same at each step
            return local.expand(torch.broadcast_shapes(local.shape, sizes))  # type: ignore[no-untyped-call]
        return fetch(shards, local[(None,) * (len(shards.shape) - x.dim())], dim, wanted)

    stretches = {name: with_halo(x) for name, x in operands.items()}
    results = steps_of(FUNCTIONS[op](**options | stretches), dim, held, own)
    if op.endswith(("argmin", "argmax")):
        results = torch.where(results < 0, results, results + held.start)
    return shards.result(results, like)


STENCILS: dict[str, _Stencil] = {
    "diff": _diff,
    "gradient": _gradient,
    **{op: partial(_integral, op) for op in INTEGRALS},
    **{op: partial(_rolling, op) for op in FUNCTIONS if op.startswith("rolling")},
}
