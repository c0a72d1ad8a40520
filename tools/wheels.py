"""Builds an sdist, and from it a wheel for each torch that is named, such as torch==2.16.0.

A wheel's local version says which torch it is for: dimwise-0.3.0+torch2.16.cpu. Each is built in an
environment of its own, and tried there before it is kept.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ("build", "setuptools>=77", "cmake>=3.26", "ninja", "pybind11>=3")

WRITE_LOCAL_VERSION = """
import pathlib, sys, torch
major, minor = torch.__version__.split(".")[:2]
cuda = "cu" + torch.version.cuda.partition(".")[0] if torch.version.cuda else "cpu"
pathlib.Path(sys.argv[1]).write_text(f"[egg_info]\\ntag_build = +torch{major}.{minor}.{cuda}")
"""
TRIAL = "import torch, dimwise; assert dimwise.var(torch.tensor([2.0**24, 2**24 + 2])) == 2"


def build(torch: str, work: Path, dist: Path) -> Path:
    tools, settings = work / "venv/bin", work / "local-version.cfg"
    subprocess.run([sys.executable, "-m", "venv", tools.parent], check=True)

    def python(*arguments: str | Path, **more: str) -> None:
        environment = os.environ | {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"} | more
        subprocess.run([tools / "python", *arguments], cwd=work, env=environment, check=True)

    python("-m", "pip", "install", "--quiet", torch, *TOOLS)
    python("-m", "build", "--no-isolation", "--sdist", "--outdir", work, ROOT)
    (sdist,) = work.glob("*.tar.gz")

    python("-c", WRITE_LOCAL_VERSION, settings)
    shutil.unpack_archive(sdist, work)
    source = work / sdist.name.removesuffix(".tar.gz")
    wheel_of_source = ("build", "--no-isolation", "--wheel", "--outdir", work, source)
    for_release = {"DIMWISE_PIN_TORCH": "1", "DIMWISE_INSTRUCTION_SETS": "all"}
    python("-m", *wheel_of_source, DIST_EXTRA_CONFIG=str(settings), **for_release)
    (wheel,) = work.glob("*.whl")

    python("-m", "pip", "install", "--quiet", "--no-deps", wheel)
    python("-c", TRIAL)
    python("-m", "dimwise")
    dist.mkdir(parents=True, exist_ok=True)
    shutil.copy(sdist, dist)
    return Path(shutil.copy(wheel, dist))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torch", nargs="+", help="a requirement, as pip takes it")
    parser.add_argument("--dist", type=Path, default=ROOT / "dist", help="where the files go")
    options = parser.parse_args()
    for torch in options.torch:
        with tempfile.TemporaryDirectory() as work:
            print(build(torch, Path(work), options.dist))


if __name__ == "__main__":
    main()
