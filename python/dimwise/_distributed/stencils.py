"""`diff` and `gradient`. A rank fetches a halo, and calls the function on what it then has."""

import operator
from collections.abc import Callable
from typing import Any

from torch import Tensor

import dimwise
from dimwise._differences import as_edge
from dimwise._distributed.halos import fetch, shifted, steps_of
from dimwise._distributed.shards import Shards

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
    return shards.result(dimwise.diff(n=n, dim=dim, **stretches), like)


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
    for dim, given, like in zip(dims, spacings, likes, strict=True):
        own, line = shards.span(dim), range(x.shape[dim])
        wanted = [line[max(s.start - _REACH, 0) : s.stop + _REACH] for s in shards.spans(dim)]
        held, spacing = wanted[shards.here(dim)], given
        if isinstance(given, Tensor) and given.dim():
            spacing = steps_of(shards.local_part(given, [None]), 0, line, held)
        elif isinstance(given, Tensor):
            spacing = given.item()
        (slopes,) = dimwise.gradient(
            fetch(shards, local, dim, wanted),
            spacing=[spacing],
            dim=dim,
            edge_order=options["edge_order"] if own else 1,  # an empty shard gets only two points
        )
        results.append(shards.result(steps_of(slopes, dim, held, own), like))
    return tuple(results)


STENCILS: dict[str, _Stencil] = {"diff": _diff, "gradient": _gradient}
