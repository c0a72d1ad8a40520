"""Finds the user's torch and runs CMake against it. The sources are listed in CMakeLists.txt."""

import ast
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
OLDEST_TORCH = "2.11"


def installer_python() -> tuple[str, dict[str, str], Path] | None:
    """The interpreter, environment and folder that pip was started with, if Python runs this build.

    pip's isolation replaces PYTHONPATH, and with venv-isolation the interpreter too, so only pip's
    own process still shows where the user's packages are.
    """
    if (
        sys.platform != "linux"
    ):  # Without /proc, the most that can be done is to drop the isolation.
        isolation = ("PYTHONPATH", "PYTHONNOUSERSITE")
        return sys.executable, {k: v for k, v in os.environ.items() if k not in isolation}, ROOT
    parent = Path("/proc", str(os.getppid()))
    try:
        if not (parent / "exe").samefile(sys.executable):
            return None
        command = os.fsdecode((parent / "cmdline").read_bytes()).partition("\0")[0]
        settings = os.fsdecode((parent / "environ").read_bytes()).split("\0")
    except OSError:  # The parent belongs to another user, as it does under sudo.
        return None
    return command, dict(each.split("=", 1) for each in settings if "=" in each), parent / "cwd"


def find_torch() -> Path | None:
    """The torch that this build can see, or else the one that pip's isolation hides from it.

    A build requirement would bring the newest torch instead, and the result would not load.
    """
    script = (
        "import importlib.util, sys; sys.path = [folder for folder in sys.path if folder]; "
        "print(importlib.util.find_spec('torch').origin)"
    )
    for python, env, cwd in filter(None, [(sys.executable, os.environ, ROOT), installer_python()]):
        found = subprocess.run(
            [python, "-c", script], env=env, cwd=cwd, capture_output=True, text=True, check=False
        )
        if found.returncode == 0 and Path(found.stdout.strip()).is_file():
            return Path(found.stdout.strip()).parent
    return None


def torch_version(torch: Path) -> str:
    found = re.search(r"^__version__ = (.+)$", (torch / "version.py").read_text(), re.MULTILINE)
    if not found:
        sys.exit(f"dimwise cannot read the version of the torch in {torch}")
    return str(ast.literal_eval(found[1]))


def torch_requirement(torch: Path | None) -> str:
    """Any torch, except in a release wheel, which requires the minor version that it is built for.

    pip keeps the wheels that it builds from source, and reuses them beside any torch. A version in
    their requirement would make it replace that torch. The import checks the version instead.
    """
    if torch is None:
        return "torch"
    version = torch_version(torch)
    major, minor = map(int, version.split(".")[:2])
    if (major, minor) < tuple(map(int, OLDEST_TORCH.split("."))):
        sys.exit(f"dimwise needs torch {OLDEST_TORCH} or later, but {version} is installed")
    return f"torch=={major}.{minor}.*" if os.environ.get("DIMWISE_PIN_TORCH") == "1" else "torch"


def kernel_cache() -> Path | str:
    setting = os.environ.get("DIMWISE_KERNEL_CACHE")
    if not setting:
        return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "dimwise"
    return "OFF" if setting.upper() in ("0", "OFF") else Path(setting).expanduser().absolute()


class CMakeBuild(build_ext):
    def run(self) -> None:
        import pybind11  # noqa: PLC0415 (not there yet when pip first asks for the requirements)

        if TORCH is None:
            sys.exit("dimwise is built against torch: install torch first")
        name = f"{sys.implementation.cache_tag}-torch-{torch_version(TORCH)}"
        build = os.environ.get("DIMWISE_BUILD_DIR", ROOT / "build" / name)
        if self.editable_mode or self.inplace:
            package = ROOT / "python" / "dimwise"
        else:
            package = Path(self.build_lib, "dimwise").resolve()
        options = [
            "-GNinja",
            "-UCMAKE_MAKE_PROGRAM",  # an earlier isolated build's ninja is gone
            "-DDIMWISE_PYTHON=ON",
            f"-DDIMWISE_CUDA={os.environ.get('DIMWISE_CUDA', 'AUTO')}",
            f"-DDIMWISE_INSTRUCTION_SETS={os.environ.get('DIMWISE_INSTRUCTION_SETS', 'native')}",
            f"-DDIMWISE_KERNEL_CACHE={kernel_cache()}",
            f"-DDIMWISE_TORCH_DIR={TORCH}",
            f"-DDIMWISE_PYBIND11_INCLUDE={pybind11.get_include()}",
            f"-DPython_EXECUTABLE={sys.executable}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        path = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
        jobs = os.environ.get("MAX_JOBS", str(os.cpu_count() or 1))
        # With paths relative to the source, ccache also serves a build in a new temporary folder.
        environment = {"CCACHE_BASEDIR": str(ROOT), **os.environ, "PATH": path}
        for arguments in (
            ["-S", ROOT, "-B", build, *options],
            ["--build", build, "--parallel", jobs],
            ["--install", build, "--prefix", package],
        ):
            subprocess.run(["cmake", *arguments], env=environment, check=True)


TORCH = find_torch()

setup(
    ext_modules=[Extension("dimwise._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
    install_requires=[torch_requirement(TORCH)],
    setup_requires=[] if TORCH else [f"torch>={OLDEST_TORCH}"],
)
