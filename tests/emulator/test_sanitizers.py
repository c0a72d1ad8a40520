"""The CUDA kernels under ASan, UBSan and TSan, and proof that planted defects are seen."""

from pathlib import Path

import pytest

DRIVER = Path(__file__).with_name("driver.cpp")


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_kernels_are_clean(build, emulate):
    done = emulate(DRIVER, build)
    assert (done.returncode, done.stdout) == (0, "all agree\n"), done.stderr


DEFECTS = {
    "no barrier before a merge": (
        "collectives.h",
        "= state;\n  __syncthreads();",
        "= state;",
        "plain",
        "wrong result",
    ),
    "a barrier that some threads skip": (
        "collectives.h",
        "= total;\n    __syncthreads();",
        "= total;\n if (threadIdx.x >= kWarp) __syncthreads();",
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
    "no barrier before records change hands": (
        "scan/adjoint.h",
        "if (teams.depth() > 1) __syncthreads();",
        "",
        "tsan",
        "data race",
    ),
    "no wait for a tile's copies": (
        "memory/tile.h",
        "wait_for_tiles() {\n  wait_for_copies();",
        "wait_for_tiles() {",
        "plain",
        "wrong result",
    ),
    "a pack past the end": (
        "memory/tile.h",
        "(bytes - head) & -kPackBytes",
        "(bytes - head + Size) & -kPackBytes",
        "asan",
        "heap-buffer-overflow",
    ),
    "a misaligned pack": (
        "memory/tile.h",
        "min(-row.shared & (kPackBytes - 1), bytes)",
        "0",
        "asan",
        "misaligned address",
    ),
}


@pytest.mark.parametrize("defect", DEFECTS)
def test_planted_defect_is_caught(defect, emulate, planted):
    file, right, wrong, build, report = DEFECTS[defect]
    done = emulate(DRIVER, build, planted(file, right, wrong))
    assert done.returncode != 0
    assert report in done.stderr
