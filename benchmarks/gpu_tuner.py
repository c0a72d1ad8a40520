"""Sweeps the numbers in csrc/cuda/tuning.h on a GPU, and prints the best. It needs no torch.

Every combination of the constants is compiled, on all cores. In each, the fields of kTuning are
improved one at a time. A setting scores the geometric mean of its speed-ups over the benchmark's
cases, and is refused if it changes a result.
"""

import argparse
import contextlib
import difflib
import itertools
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpu_tuner_build import (
    ROOT,
    TUNING,
    Number,
    Setting,
    Workload,
    build,
    emulator_command,
    kernels_of,
    nvcc_command,
    read_numbers,
    read_workloads,
    with_setting,
)
from timing import table

TABLES = [ROOT / "benchmarks/gpu-cases.csv", ROOT / "benchmarks/speed-cases.csv"]
# Twice the most that a result may be from the exact one, as a share of it.
TOLERANCES = {"float32": 2 * 32 * 2.0**-23, "bfloat16": 2 * 2.0**-7}
# A smaller gain is taken for noise.
LEAST_GAIN = 1.005


class Reply(NamedTuple):
    seconds: float
    checksum: float


class RefusedError(Exception):
    """The kernels fail with a setting, or give other results."""


Measure = Callable[[Setting], list[Reply]]


@contextlib.contextmanager
def started(program: Path, workloads: list[Workload], fields: list[str]) -> Iterator[Measure]:
    """A process for each build, since a fault spoils the whole of one."""
    kernels, pipe = kernels_of(workloads), subprocess.PIPE
    with subprocess.Popen([program], stdin=pipe, stdout=pipe, bufsize=0) as harness:

        def ask(workload: Workload, setting: Setting) -> Reply:
            assert harness.stdin
            assert harness.stdout
            words = [kernels.index(workload.kernel), *workload.shape, *map(setting.get, fields)]
            with contextlib.suppress(BrokenPipeError):
                harness.stdin.write(f"{' '.join(map(str, words))}\n".encode())
            if not (reply := harness.stdout.readline()):
                raise RefusedError(f"{workload.label} fails with {describe(setting)}")
            return Reply(*map(float, reply.split()))

        yield lambda setting: [ask(workload, setting) for workload in workloads]


def describe(setting: Setting) -> str:
    return " ".join(f"{name}={value}" for name, value in setting.items())


def speed_up(
    measure: Measure, workloads: list[Workload], baseline: list[Reply], setting: Setting
) -> float:
    replies = measure(setting)
    for workload, old, new in zip(workloads, baseline, replies, strict=True):
        if not math.isclose(new.checksum, old.checksum, rel_tol=TOLERANCES[workload.dtype]):
            raise RefusedError(f"{workload.label} gives other results with {describe(setting)}")
    pairs = zip(baseline, replies, strict=True)
    return statistics.geometric_mean(old.seconds / new.seconds for old, new in pairs)


def climb(
    score: Callable[[Setting], float], start: Setting, numbers: list[Number]
) -> tuple[float, Setting]:
    """Changes one number at a time, until no change gains."""
    best, setting, tried = score(start), start, [start]
    improved = True
    while improved:
        improved = False
        for number in numbers:
            for value in number.candidates:
                if (trial := setting | {number.name: value}) in tried:
                    continue
                tried.append(trial)
                if (gain := score(trial)) > best * LEAST_GAIN:
                    best, setting, improved = gain, trial, True
    return best, setting


def combinations(current: Setting, constants: list[Number]) -> list[Setting]:
    """The current one comes first."""
    names = [number.name for number in constants]
    grid = itertools.product(*(number.candidates for number in constants))
    settings = (current | dict(zip(names, values, strict=True)) for values in grid)
    return [current, *(setting for setting in settings if setting != current)]


def build_all(
    compiler: list[str | Path], settings: list[Setting], workloads: list[Workload], folder: Path
) -> list[Path | None]:
    def attempt(index: int, setting: Setting) -> Path | None:
        try:
            return build(compiler, setting, kernels_of(workloads), folder / str(index))
        except subprocess.CalledProcessError as error:
            print(f"refused: {describe(setting)} does not compile\n{error.stderr:.2000}")
            return None

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(attempt, itertools.count(), settings))


def report(workloads: list[Workload], old: list[Reply], new: list[Reply], best: Setting) -> None:
    rows: dict[str, dict[str, float | None]] = {
        workload.label: {
            "current us": before.seconds * 1e6,
            "best us": after.seconds * 1e6,
            "current / best": before.seconds / after.seconds,
        }
        for workload, before, after in zip(workloads, old, new, strict=True)
    }
    print("", *table(list(rows), rows.__getitem__), f"\nThe best: {describe(best)}\n", sep="\n")
    header, name = TUNING.read_text(), TUNING.relative_to(ROOT)
    texts = [text.splitlines(keepends=True) for text in (header, with_setting(header, best))]
    patch = "".join(difflib.unified_diff(texts[0], texts[1], f"a/{name}", f"b/{name}"))
    print(patch or f"{name} has these numbers already.")


def tune(
    compiler: list[str | Path], workloads: list[Workload], swept: list[str], folder: Path
) -> None:
    numbers = read_numbers(TUNING.read_text())
    current = {number.name: number.value for number in numbers}
    fields = [number for number in numbers if not number.is_compiled_in]
    start = partial(started, workloads=workloads, fields=[field.name for field in fields])
    settings = combinations(current, [n for n in numbers if n.is_compiled_in and n.name in swept])
    print(f"Compiling {len(settings)} builds for {len(workloads)} cases.", flush=True)
    programs = build_all(compiler, settings, workloads, folder)
    if not (current_program := programs[0]):
        raise RefusedError("the current numbers do not compile")

    with start(current_program) as measure:
        measure(current)  # an idle card's clock is slow
        baseline = measure(current)
        score = partial(speed_up, measure, workloads, baseline)
        print(f"{score(current):.3f}  the current numbers against themselves", flush=True)

    top, best, best_program = 1.0, current, current_program
    for setting, program in zip(settings, programs, strict=True):
        if not program:
            continue
        try:
            with start(program) as measure:
                score = partial(speed_up, measure, workloads, baseline)
                gain, found = climb(score, setting, [f for f in fields if f.name in swept])
        except RefusedError as refusal:
            print(f"refused: {refusal}", flush=True)
            continue
        print(f"{gain:.3f}  {describe(found)}", flush=True)
        if gain > top * LEAST_GAIN:
            top, best, best_program = gain, found, program

    # Afresh, since the winner of many trials was also lucky.
    with start(current_program) as old, start(best_program) as new:
        old(current)
        report(workloads, old(current), new(best), best)


def main() -> None:
    names = [number.name for number in read_numbers(TUNING.read_text())]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only cases that match this regex")
    parser.add_argument("--cases", type=Path, nargs="+", default=TABLES, help="tables of cases")
    parser.add_argument("--numbers", nargs="+", choices=names, default=names, help="sweep these")
    parser.add_argument("--emulate", action="store_true", help="try the tuner out, with no card")
    options = parser.parse_args()
    if not (workloads := read_workloads(options.cases, options.pattern)):
        parser.error(f"no case that can be tuned matches {options.pattern!r}")
    if options.emulate:
        print("A trial in the emulator. These figures say nothing about a GPU.")
    compiler = emulator_command() if options.emulate else nvcc_command("native")
    with tempfile.TemporaryDirectory() as folder:
        try:
            tune(compiler, workloads, options.numbers, Path(folder))
        except RefusedError as refusal:
            sys.exit(str(refusal))


if __name__ == "__main__":
    main()
