"""Builds an sdist, and from it a wheel for each torch that is named, such as torch==2.13.0.

A wheel's local version says which torch it is for: dimwise-0.2.0+torch2.13.cpu. Each is built in an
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

LOCAL_VERSION = """
import torch
cuda = "cu" + torch.version.cuda.partition(".")[0] if torch.version.cuda else "cpu"
print("+torch{}.{}".format(*torch.__version__.split(".")), cuda, sep=".")
"""
TRIAL = "import torch, dimwise; assert dimwise.var(torch.tensor([2.0**24, 2**24 + 2])) == 2"


def run(*command: str | Path, cwd: Path, **environment: str) -> str:
    return subprocess.check_output(command, cwd=cwd, env=os.environ | environment, text=True)


def build(torch: str, work: Path, dist: Path) -> Path:
    python = work / "venv/bin/python"
    run(sys.executable, "-m", "venv", work / "venv", cwd=work)
    run(python, "-m", "pip", "install", "--quiet", torch, *TOOLS, cwd=work)
    run(python, "-m", "build", "--no-isolation", "--sdist", "--outdir", work, ROOT, cwd=work)
    (sdist,) = work.glob("*.tar.gz")

    settings = work / "local-version.cfg"
    settings.write_text("[egg_info]\ntag_build = " + run(python, "-c", LOCAL_VERSION, cwd=work))
    shutil.unpack_archive(sdist, work)
    source = work / sdist.name.removesuffix(".tar.gz")
    wheel_of_source = ("build", "--no-isolation", "--wheel", "--outdir", work, source)
    run(python, "-m", *wheel_of_source, cwd=work, DIST_EXTRA_CONFIG=str(settings))
    (wheel,) = work.glob("*.whl")

    run(python, "-m", "pip", "install", "--quiet", "--no-deps", wheel, cwd=work)
    run(python, "-c", TRIAL, cwd=work)
    print(run(python, "-m", "dimwise", cwd=work))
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
