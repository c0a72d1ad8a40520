"""How often each thread runs each piece of a kernel's machine code.

Every instruction names the source lines that it came from, and the emulator counts how often each
thread reaches each line. That says which way a thread goes at a branch, and how long it loops.
"""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .control_flow import Block, Loop, blocks_of
from .machine_code import Code, Kernel
from .profile import PerThread
from .source import Chain, Line
from .tracing import Trace

WARP = 32
LOADS, STORES = {"LD", "LDG"}, {"ST", "STG"}  # Only those with a G are surely global.
COPY, END_OF_COPIES = "LDGSTS", "LDGDEPBAR"  # to shared memory
ACCESSES = LOADS | STORES | {COPY}
SHARED = {"LDS", "STS"}


class Piece(NamedTuple):
    """A straight run of instructions."""

    code: Code
    runs: PerThread  # how often each thread runs it
    loops: frozenset[Loop]  # that contain this piece


HotPath = list[Piece]  # in program order


def parting(branch: Chain, other: Chain) -> tuple[Chain, Chain] | None:
    """Cuts both chains after their first difference. It is None if `other` is earlier there."""
    for depth, (a, b) in enumerate(zip(branch, other, strict=False), 1):
        if a != b:
            return (branch[:depth], other[:depth]) if a < b else None
    return (branch, other[: len(branch) + 1]) if branch and len(other) > len(branch) else None


def witnesses(blocks: dict[int, Block], arm: int) -> Code:
    """The instructions whose lines best tell whether an arm runs.

    The optimiser moves arithmetic freely, and branches seldom. It never adds an access.
    """
    start: int | None = arm
    while start is not None:
        code, start = blocks[start].code, blocks[start].sequel
        if accesses := tuple(one for one in code if one.name in ACCESSES and not one.is_guarded):
            return accesses
    code, (following, *others) = blocks[arm].code, blocks[arm].successors
    if not others and following in blocks and len(blocks[following].loops) > len(blocks[arm].loops):
        # The block before a loop holds what was hoisted out of it, from lines that may never run.
        return witnesses(blocks, following)
    return code[-1:] if len(blocks[arm].successors) > 1 else code


class Walk:
    def __init__(self, kernel: Kernel, trace: Trace) -> None:
        self.functions, self.profile = kernel.functions, trace.profile

    def is_entered(self, callee: str) -> bool:
        """Whether the trace entered the function. It enters none of the compiler's own routines.

        Those serve only rare values, such as a huge divisor.
        """
        return callee.rpartition("$")[2] in self.profile.entered

    def is_unreached(self, chain: Chain) -> bool:
        prefixes = (chain[:depth] for depth in range(1, len(chain) + 1))
        known = (prefix for prefix in prefixes if prefix[-1] in self.profile.lines)
        return not all(self.profile.reached(prefix).any() for prefix in known)

    def share(
        self, callers: Chain, blocks: dict[int, Block], fork: int, arm: int
    ) -> PerThread | float:
        """Of the times that a thread comes to the fork, the share in which it takes the arm."""
        if any(call.callee and not self.is_entered(call.callee) for call in blocks[arm].code):
            return 0
        code = (one for start in blocks[arm].dominated for one in blocks[start].code)
        accesses = {callers + one.lines for one in code if one.name in ACCESSES | SHARED}
        if accesses and all(map(self.is_unreached, accesses)):
            return 0
        branch = blocks[fork].code[-1]
        votes = Counter(parting(branch.lines, one.lines) for one in witnesses(blocks, arm))
        for chains, _ in votes.most_common():
            if chains and all(chain[-1] in self.profile.lines for chain in chains):
                met, taken = (self.profile.reached(callers + chain) for chain in chains)
                return np.minimum(taken / np.maximum(met, 1), 1)
        return 1

    def trips(self, callers: Chain, loop: Loop) -> PerThread | float:
        for branch in loop:
            for depth in range(len(branch.lines), 0, -1):
                if (trips := self.profile.trips(callers + branch.lines[:depth])) is not None:
                    return trips
        return 1

    def through(
        self, symbol: str, callers: Chain, calls: PerThread, outer: frozenset[Loop] = frozenset()
    ) -> Iterator[Piece]:
        blocks = blocks_of(self.functions[symbol])
        trips = functools.cache(lambda loop: self.trips(callers, loop))
        arrivals: dict[int, PerThread] = defaultdict(lambda: np.zeros_like(calls), {0: calls})
        for start, block in blocks.items():
            if start not in arrivals or not (flow := arrivals.pop(start)).any():
                continue
            runs = flow * math.prod(map(trips, block.loops))
            done, loops = 0, outer.union(block.loops)
            for end, call in enumerate(block.code, 1):
                if call.callee and self.is_entered(call.callee):
                    yield Piece(block.code[done:end], runs, loops)
                    yield from self.through(call.callee, callers + call.lines, runs, loops)
                    done = end
            yield Piece(block.code[done:], runs, loops)

            usual = block.successors[0]
            if len(block.successors) > 1:
                shares = {to: self.share(callers, blocks, start, to) for to in block.arms}
                # What is left goes to the end of an `if`, or else to the likeliest arm.
                usual = max(block.successors[::-1], key=lambda to: np.mean(shares.get(to, np.inf)))
                for arm in sorted(shares.keys() - {usual}):
                    taken = flow * shares[arm]
                    arrivals[arm], flow = arrivals[arm] + taken, flow - taken
            arrivals[usual] = arrivals[usual] + flow


def hot_path(kernel: Kernel, trace: Trace) -> HotPath:
    path = list(Walk(kernel, trace).through(kernel.symbol, (), np.ones(trace.threads)))
    # The path must move the bytes that the emulator did. It moves more if the compiler has unrolled
    # a loop, which then makes fewer trips than the source's.
    least = most = 0.0
    for code, runs, _ in path:
        accesses = [instruction for instruction in code if instruction.name in ACCESSES]
        certain = (
            one for one in accesses if one.name in {"LDG", "STG", COPY} and not one.is_guarded
        )
        least += runs.sum() * sum(one.width for one in certain)
        most += runs.sum() * sum(one.width for one in accesses)
    traced = trace.accesses["bytes"].sum()
    correction = traced / np.clip(traced, least, most) if traced and most else 1
    return [Piece(code, runs * correction, loops) for code, runs, loops in path if runs.any()]


def by_warp(runs: PerThread) -> PerThread:
    """How often each warp runs a piece, which is as often as its busiest lane does."""
    return np.asarray(runs.reshape(-1, WARP).max(axis=1))


def count_waits(path: HotPath, loading: set[Line]) -> float:
    """How often warps wait for global memory: once for all the loads before a first use, and once
    for all the copies that end together.

    A loop that asks for its next loads before it uses the last ones still waits once for each
    batch. So it is credited with one batch in flight, although at times it has two.
    """
    runs = np.array([by_warp(piece.runs) for piece in path])
    routes, route_of = np.unique(runs > 0, axis=1, return_inverse=True)
    ends = [sum(one.name == END_OF_COPIES for one in piece.code) for piece in path]
    waits = float(np.dot(ends, runs.sum(axis=1)))
    for number, route in enumerate(routes.T):
        pending: set[int] = set()
        batches: list[float] = []
        loops: frozenset[Loop] = frozenset()  # around the last load
        for piece in np.flatnonzero(route):
            if not loops <= path[piece].loops:
                # The loop's next turn waits for what is pending, so no later load joins the batch.
                pending.clear()
            for instruction in path[piece].code:
                is_load = instruction.name in LOADS and not loading.isdisjoint(instruction.lines)
                if not is_load and not pending:
                    continue
                registers = [int(r) for r in re.findall(r"\bR(\d+)", instruction.operands)]
                if pending.intersection(registers[1:] if is_load else registers):
                    pending.clear()
                if is_load:
                    loops = path[piece].loops
                    issued = runs[piece, route_of == number].sum()
                    batches.append(max(batches.pop(), issued) if pending else issued)
                    pending.update(
                        range(registers[0], registers[0] + max(instruction.width // 4, 1))
                    )
        waits += sum(batches)
    return waits
