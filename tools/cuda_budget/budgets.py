"""The budgets, and the figures that a call's launches reach on each."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .hot_path import WARP, HotPath, by_warp, count_waits, hot_path
from .machine_code import Kernel, compile_for
from .tracing import Launch, Trace, Tracer
from .traffic import bytes_moved, sectors_requested

ARCHS = ("sm_90", "sm_89")

# The limits of an H100. A warp gets registers in steps of 256, from its quarter of the SM.
SMS, SM_WARPS, SM_BLOCKS, SM_SHARED_BYTES = 132, 64, 32, 228 << 10
QUARTER_REGISTERS, REGISTER_STEP = 16384, 256


@dataclass(frozen=True)
class Budget:
    least: float = 0
    most: float = math.inf

    def admits(self, figure: float) -> bool:
        # Many figures land right on a limit, and a sample of blocks gives at most four digits.
        return math.isfinite(figure) and self.least <= float(f"{figure:.4g}") <= self.most


BUDGETS = {
    "bytes": Budget(least=0.9, most=1.05),  # Much less than 1 means that the sample missed work.
    "sectors": Budget(most=1.05),
    "KiB in flight": Budget(least=32),  # twice an H100's bandwidth times its latency, for each SM
    **{f"instructions {arch}": Budget(most=7) for arch in ARCHS},  # 70% of an H100's issue rate
    **{f"float64 {arch}": Budget(most=0.7) for arch in ARCHS},  # all that an RTX 4090 has
}


def resident_warps(kernel: Kernel, launch: Launch) -> float:
    """How many of the launch's warps an SM of an H100 holds at once."""
    warps = launch.threads // WARP
    registers = math.ceil(kernel.registers * WARP / REGISTER_STEP) * REGISTER_STEP
    blocks = min(
        min(QUARTER_REGISTERS // registers * 4, SM_WARPS) // warps,
        SM_SHARED_BYTES // max(kernel.shared_bytes + launch.shared_bytes, 1),
        SM_BLOCKS,
        launch.blocks / SMS,
    )
    return blocks * warps


def issued(paths: list[tuple[Trace, Kernel, HotPath]]) -> tuple[float, float]:
    """The instructions of all lanes of some launches, and how many of them are float64."""
    every = float64 = 0.0
    for trace, _, path in paths:
        for code, runs, _ in path:
            lanes = float(by_warp(runs).sum()) * WARP * trace.scale
            every += lanes * len(code)
            float64 += lanes * sum(instruction.is_float64 for instruction in code)
    return every, float64


class Auditor:
    """Compiles the `traced` kernels for the tracer, and the `compiled` ones for each card."""

    def __init__(
        self, includes: str, traced: set[str], compiled: dict[str, set[str]], folder: Path
    ) -> None:
        def compile_one(arch: str) -> dict[str, Kernel]:
            return compile_for(arch, includes, sorted(compiled[arch]), folder)

        with ThreadPoolExecutor() as pool:
            kernels = pool.map(compile_one, compiled)
            self.tracer = Tracer(includes, sorted(traced), folder)
            self.kernels = dict(zip(compiled, kernels, strict=True))

    def paths(self, traces: list[Trace], arch: str) -> list[tuple[Trace, Kernel, HotPath]]:
        kernels = ((trace, self.kernels[arch][trace.launch.symbol]) for trace in traces)
        return [(trace, kernel, hot_path(kernel, trace)) for trace, kernel in kernels]

    def figures(
        self, traces: list[Trace], tensors: list[range], other_bytes: int = 0
    ) -> dict[str, float]:
        """The figures of a call that must read or write `tensors`, which are ranges of addresses.

        `other_bytes` were moved by memsets and by torch's ops.
        """
        needed = sum(map(len, tensors))
        read = sum(bytes_moved(trace, False, tensors) for trace in traces)
        written = sum(bytes_moved(trace, True, tensors) for trace in traces)
        touched, fewest = map(sum, zip(*map(sectors_requested, traces), strict=True))
        figures = dict.fromkeys(BUDGETS, 0.0)
        figures.update(bytes=(read + written + other_bytes) / needed, sectors=touched / fewest)

        # A sample that holds a short block moves too few bytes, and runs too few instructions.
        covered = min(needed, read + written)
        paths = {arch: self.paths(traces, arch) for arch in ARCHS}
        for arch in ARCHS:
            for name, count in zip(("instructions", "float64"), issued(paths[arch]), strict=True):
                figures[f"{name} {arch}"] = count / covered
        waits = 0.0  # one after another, on each of the SMs
        for trace, kernel, path in paths["sm_90"]:
            resident = resident_warps(kernel, trace.launch)
            waits += count_waits(path, trace.profile.loading) * trace.scale / resident
        figures["KiB in flight"] = read / waits / 1024 if waits else math.nan
        return figures
