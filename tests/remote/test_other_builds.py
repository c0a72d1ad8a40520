"""The kernel tests, on builds of the CPU kernels that Python itself cannot load."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
WORK = ROOT / "build" / "remote"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="cross-compiles from x86-64"),
]

AVX2 = "-mavx2 -mfma -mf16c"
PLAIN = f"-O1 {AVX2} -include {HERE / 'plain_functions.h'}"
SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"
# Older sanitizers cannot cope with all of a newer kernel's address randomisation.
FIXED_ADDRESSES = ["setarch", "x86_64", "-R"]

# The compiler, its flags, and what runs the server.
BUILDS = {
    "asan": ("g++", f"{PLAIN} {SANITIZE}", FIXED_ADDRESSES),
    "aarch64": ("aarch64-linux-gnu-g++", "-O2 -static", ["qemu-aarch64"]),
    "avx512": ("g++", f"{PLAIN} -w -include {HERE / 'soft_avx512.h'}", []),
}


@pytest.mark.parametrize("name", BUILDS)
def test_kernels(name):
    compiler, flags, runner = BUILDS[name]
    for tool in (compiler, *runner[:1]):
        assert shutil.which(tool), f"{tool} is needed; docs/testing.md lists the packages"
    build, jobs = WORK / name, str(os.cpu_count())
    client = build / "libclient.so"
    options = ["-GNinja", f"-DCMAKE_CXX_COMPILER={compiler}", f"-DCMAKE_CXX_FLAGS={flags}"]
    includes = [f"-I{ROOT / 'csrc'}", f"-I{HERE.parent}"]
    sources = [HERE / "client.cpp", ROOT / "csrc/core/plan.cpp"]
    for command in (
        ["cmake", "-S", HERE, "-B", build, *options],
        ["cmake", "--build", build, "--parallel", jobs],
        ["c++", "-std=c++20", "-O1", "-shared", "-fPIC", *includes, *sources, "-o", client],
    ):
        subprocess.run(command, check=True)

    served = {
        "DIMWISE_TEST_CLIENT": str(client),
        "DIMWISE_TEST_SERVER": " ".join([*runner, str(build / "server")]),
        "OMP_WAIT_POLICY": "passive",
    }
    tests = [sys.executable, "-m", "pytest", "-x", "-q", "-n", jobs, ROOT / "tests/kernels"]
    subprocess.run(tests, env=os.environ | served, check=True)
