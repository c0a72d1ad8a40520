"""The one-pass scan gives the same bits under every schedule, and a flaw in it would be seen."""

from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("look_back.cpp")


@pytest.mark.parametrize("build", ["plain", "tsan"])
def test_every_schedule_gives_the_same_bits(build, emulate):
    done = emulate(PROGRAM, build)
    assert (done.returncode, done.stdout) == (0, "all agree\n"), done.stderr


DEFECTS = {
    "the tile's number is blockIdx": (
        "scan/look_back.h",
        "fetch_add_relaxed(tickets, 1)",
        "blockIdx.x",
        "plain",
        "deadlock: every resident block spins",
    ),
    "a spin that is not atomic": (
        "scan/look_back.h",
        "load_relaxed(word(box, w, slice))",
        "*word(box, w, slice)",
        "plain",
        "deadlock: a thread loops without an atomic load",
    ),
    "a wait for the first word alone": (
        "scan/look_back.h",
        "is_whole &= found",
        "is_whole &= w > 0 || found",
        "plain",
        "wrong result",
    ),
    "a post that is not atomic": (
        "scan/look_back.h",
        "store_relaxed(word(box, w, slice), ",
        "simt::note_progress(), *word(box, w, slice) = (",
        "tsan",
        "data race",
    ),
    "mailboxes that keep the last call's states": (
        "scan/look_back.h",
        "clear(memory, bytes, ",
        "clear(memory, kTicketBytes, ",
        "plain",
        "wrong result",
    ),
    "no barrier between levels": (
        "scan/look_back.h",
        "__syncthreads();  // before the next level",
        "//",
        "tsan",
        "data race",
    ),
}


@pytest.mark.parametrize("defect", DEFECTS)
def test_planted_defect_is_caught(defect, emulate, planted):
    file, right, wrong, build, report = DEFECTS[defect]
    done = emulate(PROGRAM, build, planted(file, right, wrong))
    assert done.returncode != 0
    assert report in done.stderr
