"""Importing and describing the package."""

import platform
import re
import subprocess
from pathlib import Path

import pytest
import torch

import dimwise
from processes import python

PACKAGE = Path(dimwise.__file__).parent


def test_description_follows_the_chosen_instruction_set():
    lowest = dimwise._C.available_instruction_sets[-1]
    described = python("-m", "dimwise", DIMWISE_ISA=lowest, OMP_NUM_THREADS="1").stdout
    assert re.search(f"instruction set +{lowest}", described)
    assert re.search(r"threads +1\n", described)
    assert all(word in described for word in (dimwise.__version__, torch.__version__, "CUDA"))


def test_instruction_set_is_never_raised_past_the_processor_s():
    chosen = python("-c", "import dimwise; print(dimwise._C.instruction_set)", DIMWISE_ISA="avx512")
    assert chosen.stdout.strip() == dimwise._C.available_instruction_sets[0]


def test_a_build_that_lacks_the_instruction_set_says_how_to_rebuild():
    """DIMWISE_ISA stands in for an older processor, which takes the same path."""
    done = python("-c", "import dimwise", DIMWISE_ISA="baseline")
    if "baseline" in dimwise._C.available_instruction_sets:
        assert done.returncode == 0
    else:
        assert re.search("ImportError: .* Rebuild it .*DIMWISE_INSTRUCTION_SETS=all", done.stderr)


def test_unknown_instruction_set():
    failed = python("-c", "import dimwise", DIMWISE_ISA="sse9")
    assert "DIMWISE_ISA must be avx512, avx2 or baseline, but is 'sse9'" in failed.stderr


def test_another_torch_is_told_how_to_rebuild():
    failed = python("-c", "import torch; torch.__version__ = '2.99.0'; import dimwise")
    assert re.search(r"ImportError: .* but torch 2.99.0 is installed.* pip install", failed.stderr)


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
    for found, namespace in ((with_avx - with_avx512, "4avx2"), (with_avx512, "6avx512")):
        assert bool(found) or not any(namespace in name for name, _ in functions)
    assert [name for name in with_avx if not re.search("4avx2|6avx512", name)] == []
    assert [name for name in with_avx512 if "6avx512" not in name] == []
    assert [name for name, _ in functions if re.search("_GLOBAL__sub_I.*avx", name)] == []
