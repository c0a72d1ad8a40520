"""Sweeps the numbers in csrc/cuda/tuning.h on a GPU, and prints the best.

A sweep races every change of one number against the current setting, on each of the benchmark's
cases. The change with the best geometric mean is kept, and the next sweep starts from there.
"""

import ctypes
import re
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import cpu_kernels
import dimwise
from cases import GPU_TABLES, Case, as_tuple, load_cases
from gpu import cold_inputs, on_device
from gpu_timing import device_seconds, in_rotation
from harness import CommandLine, Row, print_table, race

HEADER = Path(__file__).parents[1] / "csrc/cuda/tuning.h"
SWEPT = re.compile(r"\.(\w+) = \d+, +// sweep:([ \d]+)")
# A smaller gain is taken for noise.
LEAST_GAIN = 1.005
ROUNDS = 3
# This is about a millisecond, which is ample to queue the forward calls.
HEAD_START_CYCLES = 2_000_000

Setting = dict[str, int]
Gains = dict[str, float]


class Numbers:
    """The library's own `tuned_numbers`, whose fields are int64 in the header's order."""

    def __init__(self, library: Path = cpu_kernels.PATH, target: str = "cuda") -> None:
        swept = SWEPT.findall(HEADER.read_text())
        self.candidates = {name: list(map(int, values.split())) for name, values in swept}
        symbol = cpu_kernels.symbol("dimwise", target, "tuned_numbers")
        self._fields = (ctypes.c_int64 * len(swept)).in_dll(ctypes.CDLL(str(library)), symbol)

    def read(self) -> Setting:
        return dict(zip(self.candidates, self._fields, strict=True))

    def write(self, setting: Setting) -> None:
        self._fields[:] = [setting[name] for name in self.candidates]


def describe(setting: Setting) -> str:
    return " ".join(f"{name}={value}" for name, value in setting.items())


def require_same(actual: Tensor, expected: Tensor, label: str) -> None:
    """Ends the program unless the results agree to a few roundings of the largest."""
    bound = 0.0
    if expected.is_floating_point():
        roundings = 2 if expected.itemsize == 2 else 64
        bound = roundings * torch.finfo(expected.dtype).eps * expected.abs().max().item()
    if not torch.allclose(actual, expected, rtol=0, atol=bound):
        raise SystemExit(f"{label} changes the results")


def speed_ups(case: Case, numbers: Numbers, changes: list[Setting], device: str) -> Gains:
    """How many times as fast each change is as the current numbers."""
    x, current = case.make_input(device), numbers.read()
    function = case.bind(dimwise, x)
    expected, call = as_tuple(function(x)), in_rotation(function, cold_inputs(x))
    settings = {"": current} | {describe(change): current | change for change in changes}
    for name, setting in settings.items():
        numbers.write(setting)
        for pair in zip(as_tuple(function(x)), expected, strict=True):
            require_same(*pair, f"{name}, on {case},")

    def clock(setting: Setting, repeats: int) -> float:
        numbers.write(setting)
        return on_device(partial(device_seconds, head_start=HEAD_START_CYCLES), x)(call, repeats)

    times = race(settings, ROUNDS, clock)
    numbers.write(current)
    return {name: times[""] / seconds for name, seconds in times.items() if name}


def sweep(cases: list[Case], numbers: Numbers, changes: list[Setting], device: str) -> Gains:
    """Prints each case's speed-ups, and returns their geometric means."""
    rows: list[Gains] = []

    def measure(case: Case) -> Row:
        rows.append(speed_ups(case, numbers, changes, device))
        return {f"now / {name}": gain for name, gain in rows[-1].items()}

    print(f"From {describe(numbers.read())}\n")
    print_table(cases, measure)
    return {name: statistics.geometric_mean(row[name] for row in rows) for name in rows[0]}


def climb(numbers: Numbers, names: list[str], gains: Callable[[list[Setting]], Gains]) -> None:
    """Makes the best single change until none gains, and never returns to an earlier setting."""
    visited: list[Setting] = []
    while True:
        current = numbers.read()
        visited.append(current)
        changes = [{name: value} for name in names for value in numbers.candidates[name]]
        changes = [change for change in changes if current | change not in visited]
        found = gains(changes) if changes else {}
        best = max(changes, key=lambda change: found[describe(change)], default={})
        if not best or found[describe(best)] < LEAST_GAIN:
            return
        numbers.write(current | best)


def main() -> None:
    parser = CommandLine(__doc__)
    parser.add_argument("--cases", type=Path, nargs="+", default=GPU_TABLES, help="tables of cases")
    parser.add_argument("--numbers", nargs="+", help="sweep only these")
    parser.add_argument("--emulator", type=Path, help="try the tuner out with libemulator.so")
    options = parser.parse_args()
    cases = parser.select(case for file in options.cases for case in load_cases("", file))

    if options.emulator:
        print("A trial in the emulator. These figures say nothing about a GPU.\n")
        cpu_kernels.emulate(options.emulator)
    numbers = Numbers(options.emulator, "emulated") if options.emulator else Numbers()
    names = options.numbers or list(numbers.candidates)
    if unknown := set(names) - set(numbers.candidates):
        parser.error(f"tuning.h sweeps no {', '.join(unknown)}")
    device = "cpu" if options.emulator else "cuda"
    climb(numbers, names, lambda changes: sweep(cases, numbers, changes, device))
    print(f"\nThe best: {describe(numbers.read())}")


if __name__ == "__main__":
    main()
