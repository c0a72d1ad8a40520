"""Kernels that are compiled beforehand, in a small project that stands in for this one."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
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


def build(folder, *settings, store="DIMWISE_PREBUILT"):
    """What CMake said, and what the program returned."""
    folders = ["-S", folder, "-B", folder / "build", f"-D{store}={folder}/prebuilt"]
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
    assert ("so it is compiled" in said, "kernel.cpp" in said, value) == (True, True, 3)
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
    assert b"so it is compiled" in done.stderr
    assert subprocess.run([away / "build/dimwise"], check=False).returncode == 5
    assert len(list((away / "prebuilt").iterdir())) == 1


@pytest.mark.parametrize(("setting", "expected"), [("-DSCALE=2", 6), ("-DARCHITECTURE=89", 3)])
def test_other_settings_make_them_stale(away, setting, expected):
    said, value = build(away, setting)
    assert ("so it is compiled" in said, "kernel.cpp" in said, value) == (True, True, expected)


def build_afresh(folder, *settings):
    """With the cache. Whether the kernel was compiled, and what the program returned."""
    shutil.rmtree(folder / "build", ignore_errors=True)
    said, value = build(folder, *settings, store="DIMWISE_KERNEL_CACHE")
    return "kernel.cpp" in said, value


def test_the_cache_keeps_the_four_that_were_used_last(away):
    for scale in (1, 2, 3, 4):
        assert build_afresh(away, f"-DSCALE={scale}") == (True, 3 * scale)
    for scale, is_compiled in ((1, False), (5, True), (1, False), (2, True)):
        assert build_afresh(away, f"-DSCALE={scale}") == (is_compiled, 3 * scale)
    assert len(list((away / "prebuilt").iterdir())) == 4


def test_another_compiler_has_kernels_of_its_own(away):
    compiler = away / "compiler"
    for version, is_compiled in ((1, True), (1, False), (2, True)):
        compiler.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo {version}\nexec c++ "$@"')
        compiler.chmod(0o755)
        assert build_afresh(away, f"-DCMAKE_CXX_COMPILER={compiler}") == (is_compiled, 3)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:99], lambda data: data.replace(b"\3", b"\4")]
)
def test_a_damaged_archive_is_replaced(away, damage):
    build_afresh(away)
    for archive in (away / "prebuilt").iterdir():
        archive.write_bytes(damage(archive.read_bytes()))
    assert [build_afresh(away), build_afresh(away)] == [(True, 3), (False, 3)]


def test_a_cache_that_cannot_be_written_is_done_without(away):
    shutil.rmtree(away / "prebuilt")
    (away / "prebuilt").write_text("a file")
    assert build_afresh(away) == (True, 3)


def test_the_cache_can_be_turned_off(away):
    build_afresh(away)
    assert build_afresh(away, "-DDIMWISE_KERNEL_CACHE=OFF") == (True, 3)


def test_builds_share_a_cache_at_the_same_time(away, tmp_path):
    def build_a_copy(number):
        folder = shutil.copytree(away, tmp_path / str(number))
        return build_afresh(folder, f"-DDIMWISE_KERNEL_CACHE={tmp_path}/shared")[1]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(build_a_copy, range(3))) == [3] * 3
    assert build_afresh(away, f"-DDIMWISE_KERNEL_CACHE={tmp_path}/shared") == (False, 3)


def test_a_flag_after_a_warning_counts(away):
    for flags in ("-Wall", "-Wall -fwrapv"):
        assert build_afresh(away, f"-DCMAKE_CXX_FLAGS={flags}") == (True, 3)


def test_flags_in_cxx_count(away, monkeypatch):
    wrapper = away / "wrapper"
    wrapper.write_text('#!/bin/sh\nexec c++ -ffast-math "$@"')
    wrapper.chmod(0o755)
    commands = {"c++": True, "c++ -fwrapv": True, wrapper: True, "env c++ -fwrapv": False}
    for cxx, is_compiled in commands.items():
        monkeypatch.setenv("CXX", str(cxx))
        assert build_afresh(away) == (is_compiled, 3)


def test_kernels_whose_source_changes_during_the_build_are_not_kept(away):
    header, editor = away / "csrc/math/inner.h", away / "editor"
    editor.write_text(f'#!/bin/sh\necho "constexpr int kValue = 7;" > {header}\nexec "$@"')
    editor.chmod(0o755)
    assert build_afresh(away, f"-DCMAKE_CXX_COMPILER_LAUNCHER={editor}") == (True, 7)
    header.write_text(FILES["csrc/math/inner.h"])
    assert build_afresh(away) == (True, 3)
