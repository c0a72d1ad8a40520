"""How the build decides on CUDA, given made-up installations of torch and nvcc."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from processes import ROOT

CMAKE = shutil.which("cmake", path=Path(sys.executable).parent) or "cmake"
BUILDS = (75, 80, 86, 89, 90, 100, 120)  # what nvcc can build for, unless a case says otherwise


@pytest.fixture
def decide(tmp_path):
    def program(name, output):
        file = tmp_path / "bin" / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"#!/bin/sh\nprintf '{output}'\n")
        file.chmod(0o755)

    def run(torch_cuda="13.0", nvcc="13.1", switch="AUTO", cards="", wanted="", builds=BUILDS):
        (tmp_path / "lib").mkdir()
        (tmp_path / "version.py").write_text(f"cuda: Optional[str] = {torch_cuda!r}\n")
        if torch_cuda:
            (tmp_path / "lib/libc10_cuda.so").touch()
        if nvcc:
            known = "".join(rf"compute_{number}\n" for number in builds)
            program("nvcc", rf"Cuda compilation tools, release {nvcc}, V{nvcc}.88\n{known}")
        program("nvidia-smi", cards)
        script = tmp_path / "decide.cmake"
        script.write_text(f"""
            cmake_minimum_required(VERSION 3.24)
            macro(enable_language)
              set(CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES include)
            endmacro()
            include({ROOT}/cmake/cuda.cmake)""")
        return subprocess.run(
            [CMAKE, f"-DDIMWISE_CUDA={switch}", f"-DDIMWISE_TORCH_DIR={tmp_path}", "-P", script],
            env={
                "PATH": f"{tmp_path}/bin:/usr/bin",
                "CUDA_HOME": tmp_path,
                "TORCH_CUDA_ARCH_LIST": wanted,
            },
            capture_output=True,
            text=True,
            check=False,
        )

    return run


@pytest.mark.parametrize(
    ("machine", "says"),
    [
        ({}, "kernels for 75-real 80-real 90-real 100-real 120-real 120-virtual,"),
        ({"builds": (70, 75, 80, 90)}, "kernels for 75-real 80-real 90-real 90-virtual,"),
        ({"wanted": "7.0;8.0 Pascal"}, "kernels for 80-real,"),
        ({"wanted": "7.0;8.0"}, "leaving out the architecture '7.0'"),
        ({"wanted": "sm_70", "cards": "8.6", "switch": "ON"}, "kernels for 86-real,"),
        ({"wanted": "sm_90 nonsense"}, "kernels for 90-real,"),
        ({"wanted": "7.0", "cards": "6.1"}, "kernels for 75-real 80-real"),
        ({"cards": r"9.0\n8.6\n9.0\n"}, "kernels for 90-real 86-real,"),
        ({"cards": "9.0", "wanted": "7.5;8.9+PTX"}, "kernels for 75-real 89-real 89-virtual,"),
        ({"wanted": "Hopper 10.0a"}, "kernels for 90-real 90-virtual 100-real,"),
        ({"torch_cuda": None}, "CPU only, because torch is not a CUDA build"),
        ({"nvcc": None}, "CPU only, because nvcc was not found"),
        ({"nvcc": "12.8"}, "CPU only, because nvcc is for CUDA 12 and torch for CUDA 13"),
        ({"switch": "OFF"}, "CPU only, because DIMWISE_CUDA is off"),
    ],
)
def test_choice(decide, machine, says):
    done = decide(**machine)
    assert done.returncode == 0
    assert says in done.stderr


def test_refusal(decide):
    done = decide(switch="ON", nvcc=None)
    assert done.returncode != 0
    assert "nvcc was not found" in " ".join(done.stderr.split())
