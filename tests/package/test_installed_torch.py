"""An install from source builds against the user's torch, and leaves it in place.

The torches here are stand-ins of two files, and CMake is a script that records its arguments.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pip
import pytest
from packaging.version import Version

from processes import ROOT

# pip's isolation applies to this backend as to any other, but has nothing to install for it.
BACKEND = """
import sys
sys.path.append({tools!r})
from setuptools.build_meta import *
"""
IN_A_VENV = pytest.param(
    ["--use-feature=venv-isolation"],
    marks=pytest.mark.skipif(Version(pip.__version__) < Version("26.3"), reason="pip is too old"),
)


def torch_files(version):
    info = f"torch-{version}.dist-info"
    return {
        "torch/__init__.py": "",
        "torch/version.py": f"__version__ = '{version}'",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class User:
    """An empty environment, a copy of the project, and an index that offers two torches."""

    def __init__(self, folder):
        self.folder, self.source = folder, folder / "dimwise-0.3.0"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
        (self.site,) = folder.glob("env/lib/*/site-packages")
        (self.site / "pip").symlink_to(Path(pip.__file__).parent)
        (folder / "tools").mkdir()
        for name in ("setuptools", "setuptools-*", "_distutils_hack", "pybind11"):
            for path in Path(sysconfig.get_path("purelib")).glob(name):
                (folder / "tools" / path.name).symlink_to(path)

        backend = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        project = '[project]\nname = "dimwise"\nversion = "0.3.0"\ndynamic = ["dependencies"]\n'
        write(
            self.source,
            {
                "setup.py": (ROOT / "setup.py").read_text(),
                "pyproject.toml": backend + project + "[tool.setuptools]\npackages = []",
                "backend.py": BACKEND.format(tools=str(folder / "tools")),
            },
        )
        write(folder, {"bin/cmake": f'#!/bin/sh\necho "$@" >> {folder}/cmake.log'})
        (folder / "bin/cmake").chmod(0o755)
        for version in ("2.12.0", "2.99.0"):
            with zipfile.ZipFile(folder / f"torch-{version}-py3-none-any.whl", "w") as wheel:
                for name, text in torch_files(version).items():
                    wheel.writestr(name, text)

    def pip(self, *arguments, **environment):
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "PYTHON"))}
        settings = {
            "PATH": f"{self.folder}/bin:{self.folder}/env/bin:{os.environ['PATH']}",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.folder),
            "PIP_CACHE_DIR": str(self.folder / "cache"),
        }
        return subprocess.run(
            ["python", "-m", "pip", *arguments],
            env=kept | settings | environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
        )

    def install(self, *arguments, **environment):
        """What pip installed, as the metadata of each package by its name."""
        done = self.pip("install", "--report", "report.json", *arguments, **environment)
        assert done.returncode == 0, done.stdout + done.stderr
        report = json.loads((self.folder / "report.json").read_text())
        return {each["metadata"]["name"]: each["metadata"] for each in report["install"]}

    def built_against(self):
        return re.findall(r"-DDIMWISE_TORCH_DIR=(\S+)", (self.folder / "cmake.log").read_text())


@pytest.fixture
def user(tmp_path):
    return User(tmp_path.resolve())


@pytest.mark.parametrize("isolation", [[], IN_A_VENV], ids=["path", "venv"])
@pytest.mark.parametrize("place", ["site-packages", "PYTHONPATH"])
def test_an_isolated_build_uses_the_installed_torch(user, place, isolation):
    folder = user.folder / "packages" if place == "PYTHONPATH" else user.site
    write(folder, torch_files("2.12.0"))
    assert user.install(*isolation, user.source, PYTHONPATH="packages").keys() == {"dimwise"}
    assert user.built_against() == [str(folder / "torch")]


def test_a_cached_wheel_leaves_another_torch_in_place(user):
    shutil.make_archive(user.source, "gztar", user.folder, user.source.name)
    write(user.folder / "first", torch_files("2.12.0"))
    user.install("dimwise", PYTHONPATH="first")
    for version in ("2.10.0", "2.13.0"):
        shutil.rmtree(user.site / "dimwise-0.3.0.dist-info")
        write(user.folder / version, torch_files(version))
        assert user.install("dimwise", PYTHONPATH=version).keys() == {"dimwise"}
    assert user.built_against() == [str(user.folder / "first/torch")]


def test_with_no_torch_the_newest_is_installed(user):
    assert user.install(user.source)["torch"]["version"] == "2.99.0"


def test_an_old_torch_is_refused_and_not_upgraded(user):
    write(user.folder / "packages", torch_files("2.10.0"))
    done = user.pip("install", user.source, PYTHONPATH="packages")
    assert done.returncode != 0
    assert "dimwise needs torch 2.11 or later, but 2.10.0 is installed" in done.stdout + done.stderr


def test_a_release_wheel_requires_its_own_torch(user):
    write(user.site, torch_files("2.12.0"))
    installed = user.install("--dry-run", user.source, DIMWISE_PIN_TORCH="1")
    assert installed["dimwise"]["requires_dist"] == ["torch==2.12.*"]


def test_the_matrix_and_the_releases_cover_every_supported_torch():
    def minors(file, line):
        text = re.search(rf"^ *{line}.*", (ROOT / file).read_text(), re.MULTILINE)[0]
        return [int(minor) for minor in re.findall(r"\b2\.(\d+)", text)]

    (oldest,), (newest,) = minors("setup.py", "OLDEST"), minors("requirements-torch.txt", "torch")
    supported = list(range(oldest, newest + 1))
    assert minors("Makefile", "MATRIX") == supported
    assert minors(".github/workflows/release.yml", "torch:") == supported
