"""How often each traced thread reached each line of source, by way of each chain of calls."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .host_code import Function
from .source import Chain, Line

PerThread = NDArray[np.float64]


@dataclass(frozen=True)
class Invocation:
    callers: Chain
    function: Function
    visits: dict[int, NDArray[np.uint32]]  # by basic block, then thread
    threads: int

    def visits_to(self, block: int) -> PerThread:
        return np.zeros(self.threads) + self.visits.get(block, 0)

    def count_loop(self, line: Line) -> tuple[PerThread, PerThread]:
        """How often the loop around a line tested its condition, and how often that held."""
        condition, body = self.function.loops[line]
        tests = [self.visits_to(block) for block in self.function.lines[condition]]
        return np.max(tests, axis=0), self.visits_to(body)


def common_end(one: Chain, other: Chain) -> int:
    pairs = list(zip(reversed(one), reversed(other), strict=False))
    return next((i for i, (a, b) in enumerate(pairs) if a != b), len(pairs))


class Profile:
    def __init__(self, invocations: list[Invocation], lines: set[Line], loading: set[Line]) -> None:
        self.lines = lines  # that have code, whether or not it ran
        self.loading = loading  # the lines that loaded from global memory
        self.entered = {invocation.function.symbol for invocation in invocations}
        self.by_line: dict[Line, list[Invocation]] = defaultdict(list)
        for invocation in invocations:
            for line in invocation.function.lines:
                self.by_line[line].append(invocation)

    def closest(self, chain: Chain) -> list[Invocation]:
        """The invocations whose callers match the chain best.

        Two compilers may put a long call on different lines, so the match need not be whole.
        """
        candidates = self.by_line[chain[-1]]
        # A tie goes to the outermost, and so not to a lambda that starts on the same line.
        ranks = [(common_end(one.callers, chain[:-1]), -len(one.callers)) for one in candidates]
        return [one for one, rank in zip(candidates, ranks, strict=True) if rank == max(ranks)]

    def reached(self, chain: Chain) -> PerThread:
        visits = [one.visits_to(min(one.function.lines[chain[-1]])) for one in self.closest(chain)]
        return np.asarray(sum(visits))

    def trips(self, chain: Chain) -> PerThread | None:
        """The mean trip count of the loop around the chain's last line, if there is one."""
        line = chain[-1]
        loops = [one.count_loop(line) for one in self.closest(chain) if line in one.function.loops]
        if not loops:
            return None
        tests, turns = np.sum(loops, axis=0)
        return np.asarray(np.maximum(turns / np.maximum(tests - turns, 1), turns > 0))
