"""The CUDA kernels under ASan, UBSan and TSan, and proof that planted defects are seen."""

import shutil
from pathlib import Path

import pytest

DRIVER = Path(__file__).with_name("driver.cpp")
CSRC = DRIVER.parents[2] / "csrc"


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
def test_planted_defect_is_caught(defect, emulate, tmp_path):
    file, right, wrong, build, report = DEFECTS[defect]
    csrc = shutil.copytree(CSRC, tmp_path / "csrc")
    source = (csrc / "cuda" / file).read_text()
    assert source.count(right) == 1
    (csrc / "cuda" / file).write_text(source.replace(right, wrong))
    done = emulate(DRIVER, build, csrc)
    assert done.returncode != 0
    assert report in done.stderr
