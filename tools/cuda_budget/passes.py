"""Counts the launches and the traffic of a case's whole passes, forward and backward.

A launch is a kernel of dimwise's, a memset, or any op of torch's that is not a view.

Backward's traffic is all that its launches read and write, and all that forward moves under
autograd beyond what it moves without. The second part is how saving a tensor for backward is
charged to backward. The sum is divided by the least that benchmarks/least_traffic.py defines.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import simulated
from cases import GROUPED, Case

from .launches import Pass, Passes
from .tracing import Launch, Trace, Tracer
from .traffic import bytes_moved

# Of each launch, the emulator runs the blocks that cover about this many elements.
SAMPLE_ELEMENTS, FEWEST_BLOCKS, MOST_BLOCKS = 1 << 16, 2, 32
# The blocks of groups differ widely in their work, so two would not stand for the rest.
FEWEST_GROUP_BLOCKS = 12
# A backward that goes piece by piece is traced for only so many launches of one kernel and grid.
REPEATS_TRACED = 6


@dataclass(frozen=True)
class Counted:
    """One launch of a kernel of dimwise's."""

    bytes: float
    trace: Trace | None  # None for a repeat, which is taken to move the mean of those traced


def allocations_in(trace: Trace) -> list[range]:
    """The device's allocations that the sample touched. Ask before any of them is freed."""
    addresses, found = np.unique(trace.accesses["address"]), []
    while len(addresses):
        found.append(simulated.allocation_at(int(addresses[0])))
        addresses = addresses[addresses >= max(found[-1].stop, addresses[0] + 1)]
    return found


def counter(case: Case, tracer: Tracer, pass_name: str) -> Callable[[Launch], Counted]:
    """The receiver of one pass's launches."""
    fewest = FEWEST_GROUP_BLOCKS if GROUPED.fullmatch(case.op) else FEWEST_BLOCKS
    earlier: dict[tuple[str, int], list[float]] = defaultdict(list)

    def count(launch: Launch) -> Counted:
        repeats = earlier[launch.symbol, launch.blocks]
        if pass_name == "backward" and len(repeats) == REPEATS_TRACED:
            return Counted(statistics.fmean(repeats), None)
        blocks = launch.blocks * SAMPLE_ELEMENTS // math.prod(case.shape)
        trace = tracer.run(launch, min(max(blocks, fewest), MOST_BLOCKS))
        tensors = allocations_in(trace)
        repeats.append(bytes_moved(trace, False, tensors) + bytes_moved(trace, True, tensors))
        return Counted(repeats[-1], trace)

    return count


def traces_of(each: Pass[Counted]) -> list[Trace]:
    return [kernel.trace for kernel in each.kernels if kernel.trace]


def traffic_of(each: Pass[Counted]) -> float:
    return each.other_bytes + sum(kernel.bytes for kernel in each.kernels)


def pass_figures(passes: Passes[Counted]) -> dict[str, float]:
    figures: dict[str, float] = {"forward launches": len(passes.forward.events)}
    if passes.under_autograd and passes.backward:
        saving = max(traffic_of(passes.under_autograd) - traffic_of(passes.forward), 0)
        traffic = traffic_of(passes.backward) + saving
        figures["launches under autograd"] = len(passes.under_autograd.events)
        figures["backward launches"] = len(passes.backward.events)
        figures["backward traffic"] = traffic / passes.least_backward_bytes
    return figures


def describe(each: Pass[Counted]) -> list[str]:
    """A line for each launch, with the MB that it moves."""
    kernels, lines = iter(each.kernels), []
    for event in each.events:
        is_kernel = event.kind == "kernel"
        moved = next(kernels).bytes if is_kernel else event.bytes_read + event.bytes_written
        name = event.name.removeprefix("void ").replace("dimwise::", "").replace("emulated::", "")
        lines.append(f"{moved / 1e6:10.2f} MB  {event.kind:6} {name:.100}")
    return lines
