"""Scans and `gradient` along a sharded dim. Ranks exchange only the ends of their shards."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import dimwise
from dimwise._distributed.reductions import elements, widest
from dimwise._distributed.shards import Shards

_HALO = 2  # an edge of order 2 reads two points beyond its own


def _times(carry: Tensor, later: Tensor) -> Tensor:
    """A zero followed by huge factors stays 0."""
    return carry * torch.where((carry == 0) & later.isinf(), 0, later)


def _log_add(carry: Tensor, later: Tensor) -> Tensor:
    return dimwise.logsumexp(torch.stack(torch.broadcast_tensors(carry, later)), 0)  # type: ignore[no-untyped-call]


# Each scan's identity, and how it joins a carry to what comes later.
SCANS: dict[str, tuple[float, Callable[[Tensor, Tensor], Tensor]]] = {
    "cumsum": (0, torch.add),
    "nancumsum": (0, torch.add),
    "cumprod": (1, _times),
    "nancumprod": (1, _times),
    "logcumsumexp": (-math.inf, _log_add),
}


def _shaped_as_steps(x: Tensor, dim: int, count: int, value: float) -> Tensor:
    return x.new_full((*x.shape[:dim], count, *x.shape[dim + 1 :]), value)


def scan(op: str, shards: Shards, dim: int, options: dict[str, Any], dtype: torch.dtype) -> Tensor:
    identity, join = SCANS[op]
    reverse, wide = options["reverse"], widest(dtype)
    local = elements(shards.local, options.get("dtype"))
    if op == "logcumsumexp":
        own = dimwise.logcumsumexp(local.to(wide), dim, reverse=reverse)
    else:
        own = getattr(dimwise, op)(local, dim, dtype=wide, reverse=reverse)
    length, start = own.shape[dim], _shaped_as_steps(own, dim, 1, identity)

    last = own.narrow(dim, 0 if reverse else max(length - 1, 0), min(length, 1))
    (totals,) = shards.gather(
        (dim,), torch.cat([last, start], dim).narrow(dim, 0, 1), used_alike=False
    )
    # Joined in order, exactly as each shard's last result is, so that a sum never steps back.
    # Stacked, so that backward reaches the collective on the first rank too.
    order = totals.flip(0) if reverse else totals
    carries = torch.stack(list(itertools.accumulate(order.unbind(), join, initial=start)))
    lengths, here = shards.along(dim)
    carry = carries[len(lengths) - 1 - here if reverse else here]

    results = join(carry, own)
    if not options["exclusive"]:
        return results
    return torch.cat([results, carry] if reverse else [carry, results], dim).narrow(
        dim, int(reverse), length
    )


def gradient(shards: Shards, dim: int, spacing: Any, edge_order: int) -> Tensor:
    """`spacing` is a number, or all the coordinates of the dim."""
    local, (lengths, here) = shards.local, shards.along(dim)
    length, held = lengths[here], [min(n, _HALO) for n in lengths]
    padding = _shaped_as_steps(local, dim, _HALO - held[here], 0)
    ends = (
        torch.cat([local.narrow(dim, first, held[here]), padding], dim)
        for first in (0, length - held[here])
    )
    heads, tails = shards.gather((dim,), *ends, used_alike=False)

    # Every rank's ends are joined, so that backward reaches the collective whatever is used.
    def line(ends: Tensor) -> Tensor:
        return torch.cat(
            [end.narrow(dim, 0, n) for end, n in zip(ends.unbind(), held, strict=True)], dim
        )

    before, after = min(sum(held[:here]), _HALO), min(sum(held[here + 1 :]), _HALO)
    left = line(tails).narrow(dim, sum(held[:here]) - before, before)
    right = line(heads).narrow(dim, sum(held[: here + 1]), after)
    if isinstance(spacing, Tensor):
        spacing = spacing.narrow(0, sum(lengths[:here]) - before, before + length + after)
    (slopes,) = dimwise.gradient(
        torch.cat([left, local, right], dim),
        spacing=[spacing],
        dim=dim,
        edge_order=edge_order if length else 1,
    )
    return slopes.narrow(dim, before, length)
