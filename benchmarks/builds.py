"""Times this build of dimwise beside another. Each has a process, and the two take turns."""

import argparse
import contextlib
import functools
import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

from cases import Case, load_cases
from harness import CommandLine, Row, host_seconds, print_table, race

# Long enough for the other process's threads to stop spinning.
PAUSE = 0.03


def _look_first_in(folder: str | None) -> None:
    if folder:
        sys.path.insert(0, folder)
        found = import_module("dimwise").__file__
        if not Path(str(found)).is_relative_to(folder):
            raise FileNotFoundError(f"{folder} holds no dimwise")


@functools.lru_cache(1)
def _call(case: Case) -> Callable[[], object]:
    x = case.make_input()
    return functools.partial(case.bind(import_module("dimwise"), x), x)


def _seconds(case: Case, repeats: int) -> float:
    time.sleep(PAUSE)
    _call(case)()
    return host_seconds(_call(case), repeats)


def compare(case: Case, builds: dict[str, ProcessPoolExecutor], rounds: int) -> Row:
    def clock(build: ProcessPoolExecutor, repeats: int) -> float:
        return build.submit(_seconds, case, repeats).result()

    times = race(builds, rounds, clock)
    return times.columns("ms", "other") | times.ratios(["this"], "other")


def main() -> None:
    first = argparse.ArgumentParser(add_help=False)
    first.add_argument("other", help="the folder that holds the other build's package")
    command = CommandLine(__doc__, rounds=15, parents=[first])
    options = command.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        builds = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn, _look_first_in, (folder,)))
            for name, folder in (("this", None), ("other", str(Path(options.other).resolve())))
        }
        measure = functools.partial(compare, builds=builds, rounds=options.rounds)
        print_table(command.select(load_cases()), measure)


if __name__ == "__main__":
    main()
