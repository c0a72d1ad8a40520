"""Clocks for a GPU, and inputs that its L2 cache cannot hold."""

import itertools
import math
from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

from harness import host_seconds

# The card spins for about 5 ms, so that the host can queue the timed calls before the first runs.
HEAD_START_CYCLES = 10_000_000
MOST_QUEUED_CALLS = 16
MOST_COPIES = 16


def device_seconds(
    call: Callable[[], object], repeats: int, head_start: int = HEAD_START_CYCLES
) -> float:
    """The card's own time for a call, without the time that the host takes to launch it."""
    repeats = min(repeats, MOST_QUEUED_CALLS)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    torch.cuda._sleep(head_start)  # type: ignore[no-untyped-call]
    start.record()
    for _ in range(repeats):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / repeats


def launch_seconds(call: Callable[[], object], repeats: int) -> float:
    """The host's own time for a call, which device_seconds() hides behind its head start.

    The calls are few, since a launch waits for the card once the queue is full.
    """
    torch.cuda.synchronize()
    return host_seconds(call, min(repeats, MOST_QUEUED_CALLS))


def round_trip_seconds(call: Callable[[], object], repeats: int) -> float:
    """From a call on an idle card until the host knows that it is done."""

    def call_and_wait() -> None:
        call()
        torch.cuda.synchronize()

    torch.cuda.synchronize()
    return host_seconds(call_and_wait, repeats)


def queued_seconds(call: Callable[[], object], repeats: int) -> float:
    """The time of one call among many in a row: the host's or the card's, whichever is longer."""
    return round_trip_seconds(lambda: host_seconds(call, repeats), 1) / repeats


def cold_copies(x: Tensor, cache_bytes: int) -> list[Tensor]:
    """Enough copies to fill the cache four times. A tensor that needs too many is left cached."""
    count = math.ceil(4 * cache_bytes / x.nbytes)
    others = count - 1 if count <= MOST_COPIES else 0
    return [x, *(x.detach().clone().requires_grad_(x.requires_grad) for _ in range(others))]


def in_rotation(function: Callable[[Tensor], object], inputs: list[Tensor]) -> Callable[[], object]:
    """Calls on each input in turn. Results are held for a turn, so that they rotate too."""
    turns = itertools.cycle(inputs)
    held: deque[object] = deque(maxlen=len(inputs) - 1)
    return lambda: held.append(function(next(turns)))
