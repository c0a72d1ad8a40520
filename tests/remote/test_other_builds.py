"""The kernel tests, on builds of the CPU kernels that Python itself cannot load."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from processes import ROOT, python

HERE = Path(__file__).parent
JOBS = str(os.cpu_count())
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
    "tsan": (
        "g++",
        f"{PLAIN} -fsanitize=thread -w",
        [*FIXED_ADDRESSES, "env", "TSAN_OPTIONS=halt_on_error=1"],
    ),
    "aarch64": ("aarch64-linux-gnu-g++", "-O2 -static", ["qemu-aarch64"]),
    "avx512": ("g++", f"{PLAIN} -w -include {HERE / 'soft_avx512.h'}", []),
}
FUZZ = [ROOT / "tests/hard/test_fuzz.py", ROOT / "tests/hard/test_fuzz_beyond_torch.py"]
# Small calls run on one thread.
THREADED = [ROOT / "tests/kernels", "-k", "same_bits or long_groups or long_lines"]
TESTS = {"asan": [ROOT / "tests/kernels", *FUZZ], "tsan": THREADED}


def run_served(name, client_source, folder, *tests):
    compiler, flags, runner = BUILDS[name]
    for tool in (compiler, *runner[:1]):
        assert shutil.which(tool), f"{tool} is needed; docs/testing.md lists the packages"
    build, client = WORK / name, folder / "libclient.so"
    options = ["-GNinja", f"-DCMAKE_CXX_COMPILER={compiler}", f"-DCMAKE_CXX_FLAGS={flags}"]
    includes = [f"-I{ROOT / 'csrc'}", f"-I{HERE.parent}", f"-I{build / 'generated'}"]
    sources = [client_source, ROOT / "csrc/core/plan.cpp"]
    for command in (
        ["cmake", "-S", HERE, "-B", build, *options],
        ["cmake", "--build", build, "--parallel", JOBS],
        ["c++", "-std=c++20", "-O1", "-shared", "-fPIC", *includes, *sources, "-o", client],
    ):
        subprocess.run(command, check=True)
    return python(
        *("-m", "pytest", "-x", "-q", *tests),
        DIMWISE_TEST_CLIENT=str(client),
        DIMWISE_TEST_SERVER=" ".join([*runner, str(build / "server")]),
        OMP_WAIT_POLICY="passive",
    )


@pytest.mark.parametrize("name", BUILDS)
def test_kernels(name, tmp_path):
    done = run_served(
        name, HERE / "client.cpp", tmp_path, "-n", JOBS, *TESTS.get(name, [ROOT / "tests/kernels"])
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_sanitizer_sees_an_access_past_the_end(tmp_path):
    source = (HERE / "client.cpp").read_text()
    assert source.count("(most + 1) * size") == 1
    short = tmp_path / "client.cpp"
    short.write_text(source.replace("(most + 1) * size", "(most + 1) * size - 1"))
    done = run_served("asan", short, tmp_path, "-s", ROOT / "tests/kernels/test_variance.py")
    assert "heap-buffer-overflow" in done.stderr


def test_sanitizer_sees_a_race(tmp_path):
    source, line = (HERE / "client.cpp").read_text(), "  static_assert(sizeof call <="
    assert source.count(line) == 1
    one_place = (
        "for (int i = 0; i < plan.kept.rank(); ++i) request.plan.kept[i].stride.of[kResult] = 0;"
    )
    racy = tmp_path / "client.cpp"
    racy.write_text(source.replace(line, one_place + line))
    assert "data race" in run_served("tsan", racy, tmp_path, "-s", "--maxfail=9", *THREADED).stderr
