"""torch's compile caches tell one build of dimwise from another."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import dimwise
from dimwise._core.compile_cache import fingerprint
from processes import python

PACKAGE = Path(dimwise.__file__).parent

# It calls no Python function of dimwise's, sets a tag of its own, and compiles in another thread.
PROGRAM = """
import concurrent.futures, sys, torch
if sys.argv[1] == "inductor first":
    import torch._inductor.compile_fx
import dimwise
assert ("torch._dynamo" in sys.modules) == (sys.argv[1] == "inductor first")
assert torch.compiler.config.cache_key_tag == ""

def run():
    torch.compiler.config.cache_key_tag = "mine"
    torch.compile(lambda x: torch.ops.dimwise.cumsum(x, 0))(torch.ones(3))
    assert torch.compiler.config.cache_key_tag == "mine"

concurrent.futures.ThreadPoolExecutor().submit(run).result()
from torch._dynamo.utils import counters
print(counters["aot_autograd"]["autograd_cache_hit"], counters["inductor"]["fxgraph_cache_hit"])
"""


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(PACKAGE, tmp_path / "dimwise")


def append(file, text):
    file.write_text(file.read_text() + text)


def test_an_edit_misses_both_caches(copy, tmp_path):
    def hits(order):
        done = python(
            "-c",
            f"import sys; sys.path.insert(0, {str(tmp_path)!r})" + PROGRAM,
            order,
            TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "cache"),
            TORCHINDUCTOR_COMPILE_THREADS="1",
            ATEN_CPU_CAPABILITY="default",
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    assert hits("dimwise first") == ["0", "0"]
    assert hits("inductor first") == ["1", "1"]
    append(copy / "_core/inductor.py", "# A fix.\n")
    assert hits("dimwise first") == ["0", "0"]


@pytest.mark.skipif(platform.system() != "Linux", reason="it reads ELF")
def test_the_key_follows_the_library_s_build_id_and_not_its_place(copy):
    assert fingerprint(copy) == fingerprint(PACKAGE)
    library = copy / "libdimwise.so"
    notes = subprocess.check_output(["readelf", "--notes", library], text=True)
    build_id = bytes.fromhex(re.search(r"Build ID: (\w+)", notes)[1])
    library.write_bytes(library.read_bytes().replace(build_id, build_id[::-1]))
    assert fingerprint(copy) != fingerprint(PACKAGE)
