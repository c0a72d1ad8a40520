"""The CUDA kernels under ASan, UBSan and TSan, and proof that planted defects are seen."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"

# Flags for the kernels, and for the scheduler.
BUILDS = {
    "plain": ([], []),
    "asan": (["-fsanitize=address,undefined", "-fno-sanitize-recover=all"], ["-DSIMT_ASAN"]),
    "tsan": (["-fsanitize=thread"], ["-DSIMT_TSAN"]),
}


def run_driver(build, csrc, folder):
    kernel_flags, scheduler_flags = BUILDS[build]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", f"-I{csrc}", f"-I{HERE.parent}"]
    scheduler, driver = folder / "simt.o", folder / "driver"
    subprocess.run(
        [*compiler, *scheduler_flags, "-c", HERE / "simt.cpp", "-o", scheduler], check=True
    )
    sources = [HERE / "driver.cpp", csrc / "core/plan.cpp", scheduler]
    subprocess.run(
        [*compiler, *kernel_flags, "-DDIMWISE_TARGET=emulated", *sources, "-o", driver], check=True
    )
    # Older sanitizers cannot cope with all of a newer kernel's address randomisation.
    fixed_addresses = ["setarch", platform.machine(), "-R"] if shutil.which("setarch") else []
    options = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1"}
    return subprocess.run(
        [*fixed_addresses, driver],
        env=os.environ | options,
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_kernels_are_clean(build, tmp_path):
    done = run_driver(build, CSRC, tmp_path)
    assert (done.returncode, done.stdout) == (0, "all agree\n"), done.stderr


DEFECTS = {
    "no barrier before a merge": (
        "collectives.h",
        "= summary;\n  __syncthreads();",
        "= summary;",
        "plain",
        "wrong result",
    ),
    "a barrier that some threads skip": (
        "collectives.h",
        "= total;\n    __syncthreads();",
        "= total;\n if (warp) __syncthreads();",
        "plain",
        "deadlock",
    ),
    "no barrier before reuse": (
        "collectives.h",
        "    __syncthreads();  // before the next",
        "//",
        "tsan",
        "data race",
    ),
    "a read past the end": (
        "access.h",
        "if (n < count) pack",
        "if (n <= count) pack",
        "asan",
        "heap-buffer-overflow",
    ),
    "a misaligned pack": (
        "access.h",
        "% alignof(Pack<T, N>) == 0",
        "!= 0",
        "asan",
        "misaligned address",
    ),
}


@pytest.mark.parametrize("defect", DEFECTS)
def test_planted_defect_is_caught(defect, tmp_path):
    file, right, wrong, build, report = DEFECTS[defect]
    csrc = shutil.copytree(CSRC, tmp_path / "csrc")
    source = (csrc / "cuda" / file).read_text()
    assert source.count(right) == 1
    (csrc / "cuda" / file).write_text(source.replace(right, wrong))
    done = run_driver(build, csrc, tmp_path)
    assert done.returncode != 0
    assert report in done.stderr
