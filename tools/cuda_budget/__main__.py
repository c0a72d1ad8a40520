"""Reports the budgets of each case of the GPU benchmark, and fails if one gets worse."""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

from cases import GPU_TABLES, SCORED_TABLES, Case, load_cases

from .budgets import ARCHS, BUDGETS, Auditor, issued, resident_warps
from .launches import Device, Passes
from .passes import Counted, counter, describe, pass_figures, traces_of
from .record import settle
from .source import product_includes
from .targets import OUTSIDE, ROW_VARIANCE, SCORED, TARGETS, Figures, hold, is_long_row_variance

KERNEL_COLUMNS = [*BUDGETS, "registers", "local bytes", "warps an SM"]
PASS_TARGETS = [name for name in TARGETS if name not in {ROW_VARIANCE, OUTSIDE}]
PASS_COLUMNS = [*PASS_TARGETS, "backward instructions", "backward float64"]
CASE_WIDTH = 44


def counts_backward_instructions(case: Case, kernels: int) -> bool:
    """Whether backward has few launches. Compiling the kernels of the others takes too long."""
    return case.is_whole_dim and 0 < kernels <= TARGETS["backward launches"]


def auditor_for(cases: list[Case], device: Device, has_nvcc: bool, folder: Path) -> Auditor:
    """Compiles only the kernels that the cases launch."""
    traced: set[str] = set()
    compiled: dict[str, set[str]] = {arch: set() for arch in ARCHS}
    for case in cases:
        passes = device.passes(case, lambda _: lambda launch: launch.symbol, has_values=False)
        for each in filter(None, (passes.forward, passes.under_autograd, passes.backward)):
            traced.update(each.kernels)
        for symbols in compiled.values():
            symbols.update(passes.forward.kernels)
        if passes.backward and counts_backward_instructions(case, len(passes.backward.kernels)):
            compiled["sm_90"].update(passes.backward.kernels)
    return Auditor(product_includes(), traced, compiled if has_nvcc else {}, folder)


def row(case: object, cells: dict[str, object], columns: list[str]) -> str:
    padded = (f"{cells.get(title, '')!s:>{len(title)}}" for title in columns)
    return f"| {case!s:{CASE_WIDTH}} | {' | '.join(padded)} |"


def heading(columns: list[str]) -> str:
    titles = row("case", {title: title for title in columns}, columns)
    return titles + "\n" + row("-" * CASE_WIDTH, {t: "-" * len(t) for t in columns}, columns)


def cell(figure: float, is_met: bool = True) -> str:
    return (str(figure) if isinstance(figure, int) else f"{figure:.2f}") + ("" if is_met else " !")


def report_kernels(case: Case, passes: Passes[Counted], auditor: Auditor) -> dict[str, float]:
    """Prints the case's row of the four budgets of forward's kernels, and returns its figures."""
    traces = traces_of(passes.forward)
    figures = auditor.figures(traces, passes.tensors, passes.forward.other_bytes)
    if case.dtype == torch.float64:
        figures = {name: figure for name, figure in figures.items() if "float64" not in name}
    cells: dict[str, object] = {
        name: cell(figure, BUDGETS[name].admits(figure)) for name, figure in figures.items()
    }
    busiest = max(traces, key=lambda trace: len(trace.accesses) * trace.scale)
    kernel = auditor.kernels["sm_90"][busiest.launch.symbol]
    cells["registers"], cells["local bytes"] = kernel.registers, kernel.local_bytes
    cells["warps an SM"] = round(resident_warps(kernel, busiest.launch))
    print(row(case, cells, KERNEL_COLUMNS), flush=True)
    return figures


def pass_row(case: Case, passes: Passes[Counted], auditor: Auditor) -> str:
    cells: dict[str, object] = {
        name: cell(figure, figure <= TARGETS[name]) for name, figure in pass_figures(passes).items()
    }
    backward = passes.backward
    if auditor.kernels and backward and counts_backward_instructions(case, len(backward.kernels)):
        cells["backward instructions"], cells["backward float64"] = (
            cell(count / passes.least_backward_bytes)
            for count in issued(auditor.paths(traces_of(backward), "sm_90"))
        )
    return row(case, cells, PASS_COLUMNS)


def list_launches(passes: Passes[Counted]) -> list[str]:
    lines = []
    for name in ("forward", "under_autograd", "backward"):
        if each := getattr(passes, name):
            lines += [f"    {name:14}{line}" for line in describe(each)]
    return lines


def parse_options() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(prog="cuda_budget", description=__doc__)
    parser.add_argument("emulator", type=Path, help="libemulator.so")
    parser.add_argument("pattern", nargs="?", default="", help="only cases that match this regex")
    parser.add_argument("--record", action="store_true", help="accept what is met and missed now")
    parser.add_argument("--no-nvcc", action="store_true", help="count only launches and traffic")
    parser.add_argument("--list", action="store_true", help="list each launch, with its bytes")
    options = parser.parse_args()
    cases = [case for table in GPU_TABLES for case in load_cases(options.pattern, table)]
    if not cases:
        parser.error(f"no case matches {options.pattern!r}")
    return options, cases


def main() -> int:
    options, cases = parse_options()
    os.environ.setdefault("DIMWISE_CUDA_SCAN", "one-pass")
    device = Device(options.emulator)
    with tempfile.TemporaryDirectory() as folder:
        auditor = auditor_for(cases, device, not options.no_nvcc, Path(folder))

    print("Budgets, counted with no card: not measurements. A miss is marked with !.")
    if auditor.kernels:
        print("\n" + heading(KERNEL_COLUMNS))
    met: dict[str, list[str]] = {}
    inside: set[Case] = set()
    targets: Figures = {}
    pass_rows = []
    for case in cases:
        passes = device.passes(case, partial(counter, case, auditor.tracer), has_values=True)
        targets[str(case)] = pass_figures(passes)
        pass_rows.append(pass_row(case, passes, auditor))
        pass_rows += list_launches(passes) if options.list else []
        if not auditor.kernels:
            continue
        figures = report_kernels(case, passes, auditor)
        met[str(case)] = [name for name, figure in figures.items() if BUDGETS[name].admits(figure)]
        if len(met[str(case)]) == len(figures):
            inside.add(case)
        if is_long_row_variance(case):
            targets[str(case)][ROW_VARIANCE] = max(figures[f"instructions {a}"] for a in ARCHS)
    print("", heading(PASS_COLUMNS), *pass_rows, sep="\n")

    status = 0
    if auditor.kernels:
        every_scored = {case for table in SCORED_TABLES for case in load_cases("", table)}
        scored = every_scored.intersection(cases)
        among_scored = f"{len(scored & inside)} of {len(scored)} scored cases"
        print(f"\nInside the four budgets: {among_scored}, and {len(inside)} of all {len(cases)}.")
        if scored == every_scored:
            targets[SCORED] = {OUTSIDE: len(scored - inside)}
        status = settle(met, options.pattern, options.record)
    print()
    return status | hold(targets, {str(c) for c in cases if not c.is_whole_dim}, options.record)


if __name__ == "__main__":
    sys.exit(main())
