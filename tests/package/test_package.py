"""Importing, describing and installing the package."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import dimwise

ROOT = Path(__file__).parents[2]
PACKAGE = Path(dimwise.__file__).parent


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )


def test_description_follows_the_chosen_instruction_set():
    described = python("-m", "dimwise", DIMWISE_ISA="baseline", OMP_NUM_THREADS="1").stdout
    assert re.search(r"instruction set +baseline", described)
    assert re.search(r"threads +1\n", described)
    assert all(word in described for word in (dimwise.__version__, torch.__version__, "CUDA"))


def test_instruction_set_is_never_raised_past_the_processor_s():
    chosen = python("-c", "import dimwise; print(dimwise._C.instruction_set)", DIMWISE_ISA="avx512")
    assert chosen.stdout.strip() == dimwise._C.available_instruction_sets[0]


def test_unknown_instruction_set():
    failed = python("-c", "import dimwise", DIMWISE_ISA="sse9")
    assert "DIMWISE_ISA must be avx512, avx2 or baseline, but is 'sse9'" in failed.stderr


def test_another_torch_is_told_how_to_rebuild():
    failed = python("-c", "import torch; torch.__version__ = '2.99.0'; import dimwise")
    assert re.search(r"ImportError: .* but torch 2.99.0 is installed.* pip install", failed.stderr)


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
    major, minor = torch.__version__.split(".")[:2]
    assert only["metadata"]["requires_dist"] == [f"torch=={major}.{minor}.*"]


def test_public_functions_are_documented():
    public = {name for name in vars(dimwise) if not name.startswith("_")}
    assert public == set(dimwise.__all__)
    manual = (ROOT / "docs/api.md").read_text()
    assert all(getattr(dimwise, name).__doc__ and f"{name}(" in manual for name in public)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_code_and_links_in_the_manual(page):
    text = page.read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([\w/.-]+)[#)]", text))


def test_demo_runs():
    done = python(ROOT / "examples/demo.py")
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r" ms .* ms ", done.stdout)) == 7


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="x86 ELF"
)
def test_wide_instructions_stay_in_their_own_namespace():
    """Or the linker could give a baseline caller the AVX copy of an inline function."""
    listing = subprocess.check_output(
        ["objdump", "-d", "--no-show-raw-insn", PACKAGE / "libdimwise.so"], text=True
    )
    functions = re.findall(r"^\w+ <(\S+)>:\n(.*?)\n\n", listing, re.MULTILINE | re.DOTALL)
    with_avx = {name for name, code in functions if re.search(r":\tv[a-z]", code)}
    with_avx512 = {name for name, code in functions if "%zmm" in code}
    assert with_avx512 and with_avx > with_avx512  # noqa: PT018
    assert [name for name in with_avx if not re.search("4avx2|6avx512", name)] == []
    assert [name for name in with_avx512 if "6avx512" not in name] == []
    assert [name for name, _ in functions if re.search("_GLOBAL__sub_I.*avx", name)] == []
