"""Kernels that are compiled beforehand, in a small project that stands in for this one."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from processes import ROOT

CMAKE = shutil.which("cmake", path=Path(sys.executable).parent) or "cmake"
FILES = {
    "CMakeLists.txt": f"""
        cmake_minimum_required(VERSION 3.24)
        project(small LANGUAGES CXX)
        include({ROOT}/cmake/prebuilt.cmake)
        include_directories(csrc)
        add_executable(dimwise csrc/glue.cpp)
        add_library(kernels OBJECT csrc/cpu/kernel.cpp)
        target_compile_options(kernels PRIVATE -DSCALE=${{SCALE}} ${{WARNING}})
        dimwise_link_kernels(kernels ${{ARCHITECTURE}})""",
    "csrc/glue.cpp": "int kernel();\nint main() { return kernel(); }",
    "csrc/cpu/kernel.cpp": '#include "math/outer.h"\nint kernel() { return SCALE * kValue; }',
    "csrc/math/outer.h": '#include "inner.h"  // beside this; [not] from the root',
    "csrc/math/inner.h": "constexpr int kValue = 3;",
}


def build(folder, *settings):
    """What CMake said, and what the program returned."""
    folders = ["-S", folder, "-B", folder / "build", f"-DDIMWISE_PREBUILT={folder}/prebuilt"]
    said = ""
    for arguments in ([*folders, "-DSCALE=1", *settings], ["--build", folder / "build"]):
        done = subprocess.run([CMAKE, *arguments], capture_output=True, text=True, check=True)
        said += done.stdout + done.stderr
    return said, subprocess.run([folder / "build/dimwise"], check=False).returncode


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    said, value = build(folder)
    assert ("is not prebuilt" in said, "kernel.cpp" in said, value) == (True, True, 3)
    return folder


@pytest.fixture
def away(home, tmp_path):
    """The sources and the archive, on another path."""
    return shutil.copytree(home, tmp_path / "away", ignore=shutil.ignore_patterns("build"))


def test_only_the_glue_is_compiled(away):
    (away / "csrc/glue.cpp").write_text("int kernel();\nint main() { return kernel() + 1; }")
    said, value = build(away, "-DWARNING=-Werror")
    assert ("kernels is prebuilt" in said, "kernel.cpp" in said, value) == (True, False, 4)


def test_an_edited_header_makes_them_stale_even_with_no_new_configuration(away):
    build(away)
    (away / "csrc/math/inner.h").write_text("constexpr int kValue = 5;")
    done = subprocess.run([CMAKE, "--build", away / "build"], capture_output=True, check=True)
    assert b"is stale" in done.stderr
    assert subprocess.run([away / "build/dimwise"], check=False).returncode == 5
    assert len(list((away / "prebuilt").iterdir())) == 1


@pytest.mark.parametrize(("setting", "expected"), [("-DSCALE=2", 6), ("-DARCHITECTURE=89", 3)])
def test_other_settings_make_them_stale(away, setting, expected):
    said, value = build(away, setting)
    assert ("is stale" in said, "kernel.cpp" in said, value) == (True, True, expected)
