"""Halos: the steps of a sharded dim that a rank needs and its neighbours hold."""

import torch
from torch import Tensor

from dimwise._distributed.shards import Shards


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def shifted(steps: range, by: int) -> range:
    return range(steps.start + by, steps.stop + by)


def steps_of(x: Tensor, dim: int, held: range, wanted: range) -> Tensor:
    """Cuts the `wanted` steps out of x, which holds the steps `held` of the whole dim."""
    found = overlap(held, wanted)
    return x.narrow(dim, found.start - held.start if found else 0, len(found))


def _zeros(like: Tensor, dim: int, length: int) -> Tensor:
    return like.new_zeros((*like.shape[:dim], length, *like.shape[dim + 1 :]))


def _hull(held: range, wanted: list[range]) -> range:
    """The shortest range within `held` that covers its overlap with every wanted range."""
    found = [steps for each in wanted if (steps := overlap(held, each))]
    return range(min(s.start for s in found), max(s.stop for s in found)) if found else range(0)


def fetch(shards: Shards, local: Tensor, dim: int, wanted: list[range]) -> Tensor:
    """Collects the steps that this rank wants, as far as they exist.

    `wanted` has a range for each shard. Every rank sends the head of its shard for the ranks before
    it, and the tail for those after it.
    """
    spans, here = shards.spans(dim), shards.here(dim)
    heads = [_hull(span, wanted[:i]) for i, span in enumerate(spans)]
    tails = [_hull(span, wanted[i + 1 :]) for i, span in enumerate(spans)]
    lengths = [len(head) + len(tail) for head, tail in zip(heads, tails, strict=True)]
    own = steps_of(local, dim, spans[here], wanted[here])
    if not any(lengths):
        return own

    ends = [steps_of(local, dim, spans[here], end[here]) for end in (heads, tails)]
    padding = _zeros(local, dim, max(lengths) - lengths[here])
    sent = shards.gather((dim,), torch.cat([*ends, padding], dim)).unbind()
    # Empty pieces are joined too, so that backward reaches the collective on every rank.
    before = [
        steps_of(sent[i].narrow(dim, len(heads[i]), len(tails[i])), dim, tails[i], wanted[here])
        for i in range(here)
    ]
    after = [steps_of(sent[i], dim, heads[i], wanted[here]) for i in range(here + 1, len(spans))]
    return torch.cat([*before, own, *after], dim)


def delayed(shards: Shards, local: Tensor, dim: int, reverse: bool) -> Tensor:
    """Shifts the whole line by one step in the scan's direction, and fills the gap with 0."""
    wanted = [shifted(span, 1 if reverse else -1) for span in shards.spans(dim)]
    moved = fetch(shards, local, dim, wanted)
    first = _zeros(local, dim, local.shape[dim] - moved.shape[dim])
    return torch.cat([moved, first] if reverse else [first, moved], dim)
