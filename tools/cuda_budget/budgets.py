"""The budgets, and the figures that a call's launches reach on each."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .hot_path import WARP, by_warp, count_waits, hot_path
from .machine_code import Kernel, compile_for
from .tracing import Launch, Trace, Tracer
from .traffic import bytes_moved, sectors_requested

ARCHS = ("sm_90", "sm_89")

# An H100's. Registers go to a warp in steps of 256, and each quarter of an SM has its own.
SMS, SM_WARPS, SM_BLOCKS, SM_SHARED_BYTES = 132, 64, 32, 228 << 10
QUARTER_REGISTERS, REGISTER_STEP = 16384, 256


@dataclass(frozen=True)
class Budget:
    least: float = 0
    most: float = math.inf

    def admits(self, figure: float) -> bool:
        # Many land just on a limit, and a sample of blocks is good for four digits at most.
        return math.isfinite(figure) and self.least <= float(f"{figure:.4g}") <= self.most


BUDGETS = {
    "bytes": Budget(most=1.05),
    "sectors": Budget(most=1.05),
    "KiB in flight": Budget(least=32),  # twice an H100's bandwidth times its latency, for each SM
    **{f"instructions {arch}": Budget(most=7) for arch in ARCHS},  # 70% of an H100's issue rate
    **{f"float64 {arch}": Budget(most=0.7) for arch in ARCHS},  # all that an RTX 4090 has
}


def resident_warps(kernel: Kernel, launch: Launch) -> float:
    """On an SM of an H100."""
    warps = launch.threads // WARP
    registers = math.ceil(kernel.registers * WARP / REGISTER_STEP) * REGISTER_STEP
    blocks = min(
        min(QUARTER_REGISTERS // registers * 4, SM_WARPS) // warps,
        SM_SHARED_BYTES // max(kernel.shared_bytes + launch.shared_bytes, 1),
        SM_BLOCKS,
        launch.blocks / SMS,
    )
    return blocks * warps


class Auditor:
    """Has some kernels compiled for the tracer and for each card."""

    def __init__(self, includes: str, symbols: list[str], folder: Path) -> None:
        with ThreadPoolExecutor() as pool:
            compiled = pool.map(lambda arch: compile_for(arch, includes, symbols, folder), ARCHS)
            self.tracer = Tracer(includes, symbols, folder)
            self.kernels = dict(zip(ARCHS, compiled, strict=True))

    def figures(self, traces: list[Trace], tensors: list[range]) -> dict[str, float]:
        """Of a call that had to read or write each of `tensors`, given as ranges of addresses."""
        needed = sum(map(len, tensors))
        read = sum(bytes_moved(trace, False, tensors) for trace in traces)
        written = sum(bytes_moved(trace, True, tensors) for trace in traces)
        touched, fewest = map(sum, zip(*map(sectors_requested, traces), strict=True))
        figures = dict.fromkeys(BUDGETS, 0.0)
        figures.update(bytes=(read + written) / needed, sectors=touched / fewest)

        waits = 0.0  # one after another, on each of the SMs
        for trace in traces:
            for arch in ARCHS:
                kernel = self.kernels[arch][trace.launch.symbol]
                path = hot_path(kernel, trace)
                for code, runs in path:
                    per_byte = by_warp(runs).sum() * WARP * trace.scale / needed
                    figures[f"instructions {arch}"] += per_byte * len(code)
                    figures[f"float64 {arch}"] += per_byte * sum(i.is_float64 for i in code)
                if arch == "sm_90":
                    resident = resident_warps(kernel, trace.launch)
                    waits += count_waits(path, trace.profile.loading) * trace.scale / resident
        figures["KiB in flight"] = read / waits / 1024 if waits else math.nan
        return figures
