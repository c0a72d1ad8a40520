"""Each way to install dimwise, used from outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch

from processes import ROOT, python

REQUIREMENT = "torch=={}.{}.*".format(*torch.__version__.split("."))
MAIN_JOB = """
import sys, torch, dimwise
assert dimwise.__file__.startswith(sys.prefix)
x = torch.tensor([2.0**24, 2**24 + 2], requires_grad=True)
dimwise.var(x).backward()
assert x.grad.tolist() == [-2, 2]
assert torch.ops.dimwise.cumsum(torch.ones(3), 0).tolist() == [1, 2, 3]
"""


def test_isolated_build_requires_the_installed_torch(tmp_path):
    """pip hides the user's packages from a build; setup.py has to find their torch all the same."""
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(
        ROOT / "python/dimwise", tmp_path / "python/dimwise", ignore=shutil.ignore_patterns("*.so")
    )
    report = tmp_path / "report.json"
    done = python("-m", "pip", "install", "--dry-run", "--report", report, tmp_path)
    assert done.returncode == 0, done.stderr
    (only,) = json.loads(report.read_text())["install"]
    assert only["metadata"]["requires_dist"] == [REQUIREMENT]


def run(*command, **options):
    environment = {"DIMWISE_CUDA": "OFF", **os.environ}
    return subprocess.check_output(command, env=environment, text=True, **options)


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """The Python of a new environment that holds nothing but this torch."""
    folder = tmp_path_factory.mktemp("user")
    run(sys.executable, "-m", "venv", folder)
    run(
        folder / "bin/python",
        "-m",
        "pip",
        "install",
        "--quiet",
        f"torch=={torch.__version__.partition('+cu')[0]}",
    )
    yield folder / "bin/python"
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run("git", "clone", "--quiet", ROOT, folder / "clone")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, folder / "clone")
    (archive,) = folder.glob("*.tar.gz")
    return archive


def check_install(user, source, folder):
    run(user, "-m", "pip", "uninstall", "--quiet", "--yes", "dimwise")
    run(user, "-m", "pip", "install", "--quiet", "--no-cache-dir", source, cwd=folder)
    run(user, "-c", MAIN_JOB, cwd=folder)
    assert torch.__version__ in run(user, "-m", "dimwise", cwd=folder)


@pytest.mark.slow
def test_sdist(user, sdist, tmp_path):
    check_install(user, sdist, tmp_path)


@pytest.mark.slow
def test_git_url(user, tmp_path):
    check_install(user, f"git+{ROOT.as_uri()}", tmp_path)


@pytest.mark.slow
def test_wheel(user, sdist, tmp_path):
    run(user, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-cache-dir", sdist, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as contents:
        assert {"dimwise/py.typed", "dimwise/_C.pyi"} <= set(contents.namelist())
        metadata = next(name for name in contents.namelist() if name.endswith("/METADATA"))
        assert f"Requires-Dist: {REQUIREMENT}" in contents.read(metadata).decode()
    check_install(user, wheel, tmp_path)

    program = "import torch, dimwise; reveal_type(dimwise.var_mean(torch.ones(2)))"
    typed = run(
        sys.executable, "-m", "mypy", "--python-executable", user, "-c", program, cwd=tmp_path
    )
    assert "tuple[torch._tensor.Tensor, torch._tensor.Tensor]" in typed


@pytest.mark.slow
def test_cpp_program():
    build = ROOT / "build/cpp-example"
    options = [f"-DDIMWISE_TORCH_DIR={torch.__path__[0]}", "-DDIMWISE_CUDA=OFF", "-GNinja"]
    run("cmake", "-S", ROOT / "examples/cpp", "-B", build, *options)
    run("cmake", "--build", build, "--parallel", str(os.cpu_count()))
    assert run(build / "variance") == "dimwise: 2\ntorch:   4\n"
