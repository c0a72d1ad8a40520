import functools
import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"

COMPILER = [os.environ.get("CXX", "c++"), "-std=c++20", f"-I{HERE.parent}"]
FUSED = ["-mfma", "-ffp-contract=off"] if platform.machine() == "x86_64" else []
# Flags for the kernels, and for the scheduler.
BUILDS = {
    "plain": ([], []),
    "asan": (["-fsanitize=address,undefined", "-fno-sanitize-recover=all"], ["-DSIMT_ASAN"]),
    "tsan": (["-fsanitize=thread"], ["-DSIMT_TSAN"]),
}


@pytest.fixture(scope="session")
def scheduler_for(tmp_path_factory):
    @functools.cache
    def compiled(build):
        scheduler = tmp_path_factory.mktemp(build) / "simt.o"
        flags = BUILDS[build][1]
        subprocess.run([*COMPILER, *flags, "-c", HERE / "simt.cpp", "-o", scheduler], check=True)
        return scheduler

    return compiled


@pytest.fixture
def planted(tmp_path):
    """A copy of csrc, with one change to a file of csrc/cuda."""

    def plant(file, right, wrong):
        csrc = shutil.copytree(CSRC, tmp_path / "csrc")
        source = (csrc / "cuda" / file).read_text()
        assert source.count(right) == 1
        (csrc / "cuda" / file).write_text(source.replace(right, wrong))
        return csrc

    return plant


@pytest.fixture
def emulate(scheduler_for, tmp_path):
    """Builds a program of kernels with the emulator, and runs it."""

    def run(source, build, csrc=CSRC):
        program = tmp_path / "program"
        flags = [
            *BUILDS[build][0],
            *FUSED,
            f"-I{csrc}",
            "-DDIMWISE_TARGET=emulated",
            "-DDIMWISE_GPU",
        ]
        sources = [scheduler_for(build), csrc / "core/plan.cpp", source]
        subprocess.run([*COMPILER, *flags, *sources, "-o", program], check=True)
        # Older sanitizers cannot cope with all of a newer kernel's address randomisation.
        fixed_addresses = ["setarch", platform.machine(), "-R"] if shutil.which("setarch") else []
        options = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1"}
        return subprocess.run(
            [*fixed_addresses, program],
            env=os.environ | options,
            capture_output=True,
            text=True,
            check=False,
            timeout=600,
        )

    return run
