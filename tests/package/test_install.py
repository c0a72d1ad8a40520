"""Each way to install dimwise, used from outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch

import wheels
from processes import ROOT

MAIN_JOB = """
import sys, torch, dimwise
assert dimwise.__file__.startswith(sys.prefix)
x = torch.tensor([2.0**24, 2**24 + 2], requires_grad=True)
dimwise.var(x).backward()
assert x.grad.tolist() == [-2, 2]
assert torch.ops.dimwise.cumsum(torch.ones(3), 0).tolist() == [1, 2, 3]
"""


def run(*command, **options):
    environment = {"DIMWISE_CUDA": "OFF", **os.environ}
    return subprocess.check_output(command, env=environment, text=True, **options)


@pytest.fixture(scope="module", params=["torch==2.11.0", "torch"])
def user(request, tmp_path_factory):
    """The Python of a new environment that holds a torch, and what uv needs to build."""
    folder = tmp_path_factory.mktemp("user")
    python = folder / "bin/python"
    run(sys.executable, "-m", "venv", folder)
    run(python, "-m", "pip", "install", "--quiet", "--upgrade", request.param, "uv", *wheels.TOOLS)
    yield python
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def dist(user, tmp_path_factory):
    clone = tmp_path_factory.mktemp("dist") / "clone"
    run("git", "clone", "--quiet", ROOT, clone)
    run("make", "wheels", f"PYTHON={sys.executable}", f"TORCH=torch=={torch_of(user)}", cwd=clone)
    return clone / "dist"


def torch_of(user):
    return run(user, "-c", "import importlib.metadata as m; print(m.version('torch'))").strip()


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_install(user, dist, source, installer, tmp_path):
    version = torch_of(user)
    given = f"git+{ROOT.as_uri()}" if source == "git" else next(dist.glob(source))
    command = {
        "pip": ["pip", "install", "--no-cache-dir"],
        "uv": ["uv", "pip", "install", "--no-cache", "--no-build-isolation", "--python", user],
    }[installer]
    run(user, "-m", "pip", "uninstall", "--quiet", "--yes", "dimwise")
    run(user, "-m", *command, "--quiet", given, cwd=tmp_path)
    run(user, "-c", MAIN_JOB, cwd=tmp_path)
    assert f"built for {version.partition('+')[0]}" in run(user, "-m", "dimwise", cwd=tmp_path)


@pytest.mark.slow
def test_a_wheel_names_its_torch_and_has_types(user, dist, tmp_path):
    (wheel,), minor = dist.glob("*.whl"), "{}.{}".format(*torch_of(user).split("."))
    assert f"+torch{minor}." in wheel.name
    with zipfile.ZipFile(wheel) as contents:
        metadata = next(name for name in contents.namelist() if name.endswith("/METADATA"))
        assert f"Requires-Dist: torch=={minor}.*" in contents.read(metadata).decode()

    run(user, "-m", "pip", "install", "--quiet", "--no-deps", "--force-reinstall", wheel)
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
