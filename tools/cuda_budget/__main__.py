"""Reports the budgets of each case of the GPU benchmark, and fails if one that was met is lost."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import torch

from cases import GPU_TABLES, Case, load_cases

from .budgets import BUDGETS, Auditor, resident_warps
from .launches import blank_input, catch_launches, filled_input
from .record import settle
from .source import product_includes

COLUMNS = [*BUDGETS, "registers", "local bytes", "warps an SM"]
# Of each launch, the emulator runs the blocks that cover about this many elements.
SAMPLE_ELEMENTS, FEWEST_BLOCKS, MOST_BLOCKS = 1 << 16, 2, 32


def symbols_for(cases: list[Case], emulator: Path) -> list[str]:
    symbols: set[str] = set()
    for case in cases:
        catch_launches(emulator, case, blank_input(case), lambda launch: symbols.add(launch.symbol))
    return sorted(symbols)


def report(case: Case, emulator: Path, auditor: Auditor) -> list[str]:
    """Prints the case's row, and returns the budgets that it meets."""
    x = filled_input(case)

    def sample_size(blocks: int) -> int:
        return min(max(blocks * SAMPLE_ELEMENTS // x.numel(), FEWEST_BLOCKS), MOST_BLOCKS)

    traces, tensors = catch_launches(
        emulator, case, x, lambda launch: auditor.tracer.run(launch, sample_size(launch.blocks))
    )
    figures = auditor.figures(traces, tensors)
    if case.dtype == torch.float64:
        figures = {name: figure for name, figure in figures.items() if "float64" not in name}
    met = [name for name, figure in figures.items() if BUDGETS[name].admits(figure)]
    cells = {name: f"{figure:.2f}{'' if name in met else ' !'}" for name, figure in figures.items()}
    busiest = max(traces, key=lambda trace: len(trace.accesses) * trace.scale)
    kernel = auditor.kernels["sm_90"][busiest.launch.symbol]
    warps = round(resident_warps(kernel, busiest.launch))
    resources = kernel.registers, kernel.local_bytes, warps
    print_row(case, *(cells.get(name, "") for name in BUDGETS), *resources)
    return met


def print_row(case: object, *cells: object) -> None:
    padded = (f"{cell!s:>{len(title)}}" for cell, title in zip(cells, COLUMNS, strict=True))
    print(f"| {case!s:44} |", " | ".join(padded), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="cuda_budget", description=__doc__)
    parser.add_argument("emulator", type=Path, help="libemulator.so")
    parser.add_argument("pattern", nargs="?", default="", help="only cases that match this regex")
    parser.add_argument("--record", action="store_true", help="accept what is met and missed now")
    options = parser.parse_args()
    cases = [case for table in GPU_TABLES for case in load_cases(options.pattern, table)]
    if not cases:
        parser.error(f"no case matches {options.pattern!r}")
    os.environ.setdefault("DIMWISE_CUDA_SCAN", "one-pass")
    with tempfile.TemporaryDirectory() as folder:
        auditor = Auditor(product_includes(), symbols_for(cases, options.emulator), Path(folder))

    print("Budgets, counted with no card: not measurements. A miss is marked with !.\n")
    print_row("case", *COLUMNS)
    print_row("-" * 44, *("-" * len(title) for title in COLUMNS))
    met = {str(case): report(case, options.emulator, auditor) for case in cases}
    return settle(met, options.pattern, options.record)


if __name__ == "__main__":
    sys.exit(main())
