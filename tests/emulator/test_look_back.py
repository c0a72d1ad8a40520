"""Blocks that wait for each other: a right scan survives every schedule, and a wrong one fails."""

import shutil
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("look_back.cu")


@pytest.mark.parametrize("build", ["plain", "tsan"])
def test_right_scan_passes(build, emulate):
    done = emulate(SOURCE, build)
    assert (done.returncode, done.stdout) == (0, "all agree\n"), done.stderr


WRITE, RELEASE = "tile.totals[what] = total;", "store_release(&tile.published, what);"
ACQUIRE = "load_acquire(&tiles[tile].published)"

DEFECTS = {
    "the tile's number is blockIdx": (
        "fetch_add_relaxed(job.tickets, 1)",
        "blockIdx.x",
        "plain",
        "deadlock: every resident block spins",
    ),
    "a spin that is not atomic": (
        ACQUIRE,
        "tiles[tile].published",
        "plain",
        "deadlock: a thread loops without an atomic load",
    ),
    "no wait": ("while (found == kNothing)", "while (false)", "plain", "wrong result"),
    "the flag before the data": (f"{WRITE}\n  {RELEASE}", RELEASE + WRITE, "plain", "wrong result"),
    "no release": ("store_release", "store_relaxed", "tsan", "data race"),
    "no acquire": ("load_acquire", "load_relaxed", "tsan", "data race"),
}


@pytest.mark.parametrize("defect", DEFECTS)
def test_planted_defect_is_caught(defect, emulate, tmp_path):
    right, wrong, build, report = DEFECTS[defect]
    source, planted = SOURCE.read_text(), tmp_path / SOURCE.name
    assert source.count(right) == 1
    planted.write_text(source.replace(right, wrong))
    done = emulate(planted, build)
    assert done.returncode != 0
    assert report in done.stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_atomics_keep_their_order_and_scope_on_a_card(tmp_path):
    ptx = tmp_path / "look_back.ptx"
    flags = ["-std=c++20", "--expt-relaxed-constexpr", "-arch=sm_90", "-DDIMWISE_TARGET=cuda"]
    csrc = SOURCE.parents[2] / "csrc"
    subprocess.run(["nvcc", *flags, f"-I{csrc}", "-ptx", SOURCE, "-o", ptx], check=True)
    for instruction in ("ld.acquire.gpu", "st.release.gpu", "atom.add.relaxed.gpu"):
        assert instruction in ptx.read_text()
