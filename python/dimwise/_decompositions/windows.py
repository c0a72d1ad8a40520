"""The bounds of windows, by bisection. csrc/ops/bounded/call.h describes the arguments."""

from collections.abc import Callable

import torch
from torch import Tensor

from dimwise._decompositions.bounds import MOST_DOUBLINGS, checked_positions, upper_bound
from dimwise._decompositions.tools import Table


def _first_failing(begin: Tensor, end: Tensor, holds: Callable[[Tensor], Tensor]) -> Tensor:
    """For each step, the first in [begin, end) for which `holds` is false, or else `end`."""
    longest = upper_bound(begin.shape[0])
    for bit in reversed(range(MOST_DOUBLINGS if longest is None else longest.bit_length())):
        probe = begin + (2**bit - 1)
        is_inside = probe < end
        begin = torch.where(is_inside & holds(probe * is_inside), probe + 1, begin)
    return begin


def _groups_of_steps(times: Tensor, offsets: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Where each step's group begins and ends, and whether it has one."""
    length = times.shape[0]
    edges = torch.arange(2, device=times.device) * length if offsets is None else offsets.long()
    starts = edges.new_zeros(length + 1).scatter_add(0, edges, torch.ones_like(edges))
    passed = starts.cumsum(0)[:-1]
    is_grouped = (passed > 0) & (passed < edges.shape[0])
    begin, end = (edges.gather(0, index * is_grouped) for index in (passed - 1, passed))
    return begin, end, is_grouped


def _intervals(times: Tensor, offsets: Tensor | None) -> Tensor:
    begin, _, is_grouped = _groups_of_steps(times, offsets)
    intervals = (times - torch.cat([times[:1], times[:-1]])).double()
    if not times.is_floating_point():  # A difference of integers may have wrapped.
        intervals = intervals.where(intervals >= 0, intervals + 2.0**64)
    follows = is_grouped & (begin < torch.arange(times.shape[0], device=times.device))
    return intervals.where(follows, 0)


def _window_bounds(
    times: Tensor,
    offsets: Tensor | None,
    before: float,
    after: float,
    ends_at_own_step: bool,
    counts_steps: bool,
) -> Tensor:
    length = times.shape[0]
    steps = checked_positions(length, times.device)
    begin, end, is_grouped = _groups_of_steps(times, offsets)

    def is_older(most: float) -> Callable[[Tensor], Tensor]:
        def holds(at: Tensor) -> Tensor:
            age = times - times.gather(0, at)
            return (age > most) | (age < 0)  # A difference of integers may have wrapped.

        return holds

    def is_near(at: Tensor) -> Tensor:
        lead = times.gather(0, at) - times
        return (lead <= after) & (lead >= 0)

    if counts_steps:
        starts = torch.maximum(steps - before, begin)
    else:
        starts = _first_failing(begin, steps, is_older(before))
    if ends_at_own_step:
        ends = steps + 1
    elif counts_steps:
        ends = steps + 1 + (end - steps - 1).clamp_max(after)
    elif after < 0:
        ends = _first_failing(begin, steps, is_older(0))
    else:
        ends = _first_failing(steps, end, is_near)
    return torch.where(is_grouped, torch.stack([starts, ends]), steps)


TABLE: Table = {"_window_bounds": _window_bounds, "_intervals": _intervals}
