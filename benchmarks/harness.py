"""What every benchmark shares: the command line, timing side by side, and the table of results.

A benchmark supplies its cases and a function that measures one. That function gives its contenders
to `race`, and returns a row of the table.
"""

import argparse
import math
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

_Case = TypeVar("_Case")
Contenders = dict[str, Callable[[], object]]
# Gives the mean seconds of a call over a number of repeats.
Clock = Callable[[Callable[[], object], int], float]
# The cells by their columns' names. None is a blank, and a name with "/" is that of a ratio.
Row = dict[str, float | None]
Options = argparse.Namespace

_PER_SECOND = {"ms": 1e3, "us": 1e6}


class CommandLine(argparse.ArgumentParser):
    """Takes a pattern that selects cases, and `--rounds` if that is given a default."""

    def __init__(self, description: str | None, rounds: int | None = None, **more: Any) -> None:
        super().__init__(description=description, **more)
        self.add_argument("pattern", nargs="?", default="", help="only cases that match this regex")
        if rounds:
            self.add_argument("--rounds", type=int, default=rounds, help="timings of a contender")

    def select(self, cases: Iterable[_Case]) -> list[_Case]:
        """The cases whose names match the pattern. If there are none, the program ends."""
        pattern = self.parse_args().pattern
        chosen = [case for case in cases if re.search(pattern, str(case))]
        if not chosen:
            self.error(f"no case matches {pattern!r}")
        return chosen

    def run(self, cases: Iterable[_Case], measure: Callable[[_Case, Options], Row]) -> None:
        """Prints the build and the table. `measure` gets each selected case and the options."""
        self.run_tables((list(cases), measure))

    def run_tables(self, *tables: tuple[list[Any], Callable[[Any, Options], Row]]) -> None:
        """As `run`, for several tables of cases that each have their own `measure`."""
        chosen = self.select(case for cases, _ in tables for case in cases)
        options = self.parse_args()
        describe_build()
        for cases, measure in tables:
            if own := [case for case in cases if case in chosen]:
                print_table(own, lambda case: measure(case, options))  # noqa: B023
                print()


class Times(dict[str, float]):
    """The seconds of each contender in a race."""

    def columns(self, unit: str, *names: str) -> Row:
        """A column of times for each name, which is blank if it took no part."""
        scale = _PER_SECOND[unit]
        return {f"{name} {unit}": self[name] * scale if name in self else None for name in names}

    def ratios(self, names: Iterable[str], base: str) -> Row:
        """A column "name / base" for each name, which is blank if either took no part."""
        return {
            f"{name} / {base}": self[name] / self[base] if {name, base} <= self.keys() else None
            for name in names
        }

    def add_best(self, name: str, among: Iterable[str]) -> None:
        """Enters the fastest of several contenders under another name, if any took part."""
        if found := [self[each] for each in among if each in self]:
            self[name] = min(found)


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
) -> Times:
    """Each contender's median time. They take turns in a shuffled order, to meet the same noise.

    Each is first called outside the rounds, which also compiles it. A turn repeats a quick call for
    about 4 ms. A contender that takes over `too_slow` seconds keeps its time from the start, and is
    left out of the rounds.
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
    return Times(rough | {name: statistics.median(samples) for name, samples in times.items()})


def print_table(cases: list[_Case], measure: Callable[[_Case], Row]) -> list[Row]:
    """Prints a Markdown row as each case finishes, and then the geometric mean of each ratio."""
    rows: list[Row] = []

    def show(label: object, cells: list[str]) -> None:
        padded = (cell.rjust(len(name)) for cell, name in zip(cells, rows[0], strict=True))
        print(f"| {label!s:<46} | {' | '.join(padded)} |", flush=True)

    def mean(name: str) -> str:
        values = [value for row in rows if (value := row[name])]
        return f"{statistics.geometric_mean(values):.2f}" if values and "/" in name else ""

    for number, case in enumerate(cases, 1):
        if sys.stderr.isatty():
            print(f"[{number}/{len(cases)}] {case}", end="\r", file=sys.stderr)
        rows.append(measure(case))
        if number == 1:
            show("case", list(rows[0]))
            show("-" * 46, ["-" * (len(name) - 1) + ":" for name in rows[0]])
        show(case, ["" if value is None else f"{value:.2f}" for value in rows[-1].values()])
    show("geometric mean", [mean(name) for name in rows[0]])
    return rows
