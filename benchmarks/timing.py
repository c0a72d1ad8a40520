"""Timing contenders side by side, and printing the outcome."""

import math
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

_Case = TypeVar("_Case")
Contenders = dict[str, Callable[[], object]]
Clock = Callable[[Callable[[], object], int], float]


def describe_build() -> None:
    subprocess.run([sys.executable, "-m", "dimwise"], check=True)
    print()


def host_seconds(call: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def race(
    contenders: dict[str, Any],
    rounds: int,
    clock: Callable[[Any, int], float] = host_seconds,
    too_slow: float = math.inf,
) -> dict[str, float]:
    """Median seconds for each, taking turns in a shuffled order so that all meet the same noise.

    `clock` gives the mean seconds of so many calls. A contender that takes over `too_slow` seconds
    is timed at the start and then left out.
    """

    def seconds(name: str, repeats: int) -> float:
        return clock(contenders[name], repeats)

    def rough_seconds(name: str) -> float:
        first = seconds(name, 1)
        return first if first > 10 * too_slow else min(first, seconds(name, 1))

    rough = {name: rough_seconds(name) for name in contenders}
    repeats = {name: max(1, int(0.004 / once)) for name, once in rough.items() if once <= too_slow}
    times: dict[str, list[float]] = {name: [] for name in repeats}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(repeats), len(repeats)):
            times[name].append(seconds(name, repeats[name]))
    return rough | {name: statistics.median(samples) for name, samples in times.items()}


def table(cases: list[_Case], measure: Callable[[_Case], dict[str, float | None]]) -> Iterator[str]:
    """A Markdown table, a line at a time as the cases finish. Ratios get a geometric mean."""
    rows: list[dict[str, float | None]] = []

    def line(label: object, cells: list[str]) -> str:
        padded = (cell.rjust(len(name)) for cell, name in zip(cells, rows[0], strict=True))
        return f"| {label!s:<46} | {' | '.join(padded)} |"

    def mean(name: str) -> str:
        values = [value for row in rows if (value := row[name])]
        return f"{statistics.geometric_mean(values):.2f}" if values and "/" in name else ""

    for number, case in enumerate(cases, 1):
        if sys.stderr.isatty():
            print(f"[{number}/{len(cases)}] {case}", end="\r", file=sys.stderr)
        rows.append(measure(case))
        if number == 1:
            yield line("case", list(rows[0]))
            yield line("-" * 46, ["-" * (len(name) - 1) + ":" for name in rows[0]])
        yield line(case, ["" if value is None else f"{value:.2f}" for value in rows[-1].values()])
    yield line("geometric mean", [mean(name) for name in rows[0]])
