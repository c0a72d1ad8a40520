"""Runs a sample of a launch's blocks in the emulator, and says what each thread did."""

import ctypes
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .host_code import compile_traced
from .profile import Invocation, Profile
from .source import Chain

# As in tests/emulator/tracer.h.
SITE = np.dtype([("caller", "u4"), ("place", "u4"), ("visits", "u8")])
ACCESS = np.dtype(
    {
        "names": ["address", "site", "thread", "turn", "bytes", "is_store"],
        "formats": ["i8", "u4", "u4", "u4", "u2", "u2"],
    }
)


class RawTrace(ctypes.Structure):
    _fields_ = (
        ("sites", ctypes.c_void_p),
        ("accesses", ctypes.c_void_p),
        ("site_count", ctypes.c_uint64),
        ("access_count", ctypes.c_uint64),
    )


@dataclass(frozen=True)
class Launch:
    symbol: str
    blocks: int
    threads: int
    shared_bytes: int
    job: int  # the address of the kernel's argument


@dataclass(frozen=True)
class Trace:
    launch: Launch
    threads: int  # in the sample
    accesses: NDArray[np.void]
    profile: Profile

    @property
    def scale(self) -> float:
        """The factor that takes a count in the sample to one for the whole launch."""
        return self.launch.blocks * self.launch.threads / self.threads


def spread(count: int, blocks: int) -> list[int]:
    """Picks blocks in golden-ratio steps, which cover the grid evenly and match no tile size."""
    if count >= blocks:
        return list(range(blocks))
    return sorted({int(blocks * (i * (math.sqrt(5) - 1) / 2 % 1)) for i in range(1, count + 1)})


def copy_of(address: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.frombuffer(ctypes.string_at(address, count * dtype.itemsize), dtype)


class Tracer:
    def __init__(self, includes: str, symbols: list[str], folder: Path) -> None:
        self.code = compile_traced(includes, symbols, folder)
        self.library = ctypes.CDLL(str(self.code.library))
        self.library.trace.restype = RawTrace
        runners = (ctypes.c_void_p * len(symbols)).in_dll(self.library, "runners")
        self.runners = dict(zip(symbols, map(ctypes.c_void_p, runners), strict=True))

    def run(self, launch: Launch, blocks: int) -> Trace:
        sample = spread(blocks, launch.blocks)
        raw = self.library.trace(
            self.runners[launch.symbol],
            ctypes.c_void_p(launch.job),
            launch.blocks,
            launch.threads,
            launch.shared_bytes,
            (ctypes.c_uint * len(sample))(*sample),
            len(sample),
        )
        threads = len(sample) * launch.threads
        sites = copy_of(raw.sites, raw.site_count, SITE)
        accesses = copy_of(raw.accesses, raw.access_count, ACCESS)
        return Trace(launch, threads, accesses, self.profile(sites, accesses, threads))

    def profile(self, sites: NDArray[np.void], accesses: NDArray[np.void], threads: int) -> Profile:
        chains: list[Chain] = [()]
        visits: dict[int, dict[int, NDArray[np.uint32]]] = defaultdict(dict)
        for caller, place, counts in sites[1:].tolist():
            chains.append((*chains[caller], self.code.calls.get(place, ("", 0))))
            if place in self.code.functions:
                visits[caller][place] = copy_of(counts, threads, np.dtype("u4"))
        invocations = [
            Invocation(chains[call], self.code.functions[min(places)], places, threads)
            for call, places in visits.items()
        ]
        loads = np.unique(accesses["site"][accesses["is_store"] == 0])
        return Profile(invocations, self.code.lines, {chains[site][-1] for site in loads})
