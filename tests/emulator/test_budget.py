"""The budgets that need no card: each planted cost breaks its own budget, and no other."""

import ctypes
import json
import platform
import shutil
import struct

import numpy as np
import pytest

if platform.system() != "Linux" or not shutil.which("nvcc"):
    pytest.skip("needs nvcc", allow_module_level=True)
pytest.importorskip("triton")

from cuda_budget.budgets import ARCHS, BUDGETS, Auditor, resident_warps
from cuda_budget.hot_path import Piece, count_waits
from cuda_budget.machine_code import Instruction, Kernel
from cuda_budget.record import settle
from cuda_budget.tracing import Launch

SOUND, UNCOALESCED, ONE_LOAD = (
    f"_ZN7dimwise8emulated9sum_tilesILb{coalesced}ELi{loads}EEEvNS0_6SumJobE"
    for coalesced, loads in ((1, 4), (0, 4), (1, 1))
)
UNROLLED = "_ZN7dimwise8emulated14sum_in_float64ENS0_6SumJobE"
PIPELINED = "_ZN7dimwise8emulated13sum_pipelinedENS0_6SumJobE"
THREADS, PACKS = 256, 32
# Four blocks to an SM, or 1024 threads.
BLOCKS = 4 * 132
# The input's share of the bytes.
READ = 16 * PACKS / (16 * PACKS + 4)


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    symbols = {SOUND, UNCOALESCED, ONE_LOAD, UNROLLED, PIPELINED}
    auditor = Auditor(
        '#include "emulator/planted_costs.h"\nusing namespace dimwise::emulated;\n',
        symbols,
        dict.fromkeys(ARCHS, symbols),
        tmp_path_factory.mktemp("budget"),
    )

    def figures(*symbols, float64_rounds=0, float32_rounds=0, packs=PACKS):
        sizes = BLOCKS * THREADS * PACKS * 16, BLOCKS * THREADS * 4
        memory = np.zeros(sum(sizes) + 256, np.uint8)
        x = -(-memory.ctypes.data // 256) * 256
        totals = x + sizes[0]
        fields = struct.pack("PPiii0P", x, totals, packs, float64_rounds, float32_rounds)
        job = ctypes.create_string_buffer(fields)
        launches = (Launch(symbol, BLOCKS, THREADS, 0, ctypes.addressof(job)) for symbol in symbols)
        traces = [auditor.tracer.run(launch, 3) for launch in launches]
        return auditor.figures(traces, [range(x, totals), range(totals, totals + sizes[1])])

    return figures


def missed(figures):
    return {name for name, budget in BUDGETS.items() if not budget.admits(figures[name])}


def on_each_card(budget):
    return {f"{budget} {arch}" for arch in ARCHS}


def test_sound_kernel_meets_every_budget(audit):
    """Its float64 loop is in the machine code, but does not run."""
    figures = audit(SOUND)
    assert not missed(figures)
    assert figures["bytes"] == figures["sectors"] == 1
    assert figures["KiB in flight"] == pytest.approx(1024 * 64 / 1024)
    assert all(figures[name] == 0 for name in on_each_card("float64"))


def test_uncoalesced_read(audit):
    figures = audit(UNCOALESCED)
    assert missed(figures) == {"sectors"}
    assert figures["sectors"] == pytest.approx(1 + READ)  # a load uses half of each sector


def test_float64_loop(audit):
    figures = audit(SOUND, float64_rounds=12)
    assert missed(figures) == on_each_card("float64")
    for name in on_each_card("float64"):
        assert figures[name] == pytest.approx((12 + 2) / 16 * READ)  # with two conversions


def test_long_float32_loop(audit):
    assert missed(audit(SOUND, float32_rounds=40)) == on_each_card("instructions")


def test_one_load_at_a_time(audit):
    figures = audit(ONE_LOAD)
    assert missed(figures) == {"KiB in flight"}
    assert figures["KiB in flight"] == pytest.approx(1024 * 16 / 1024)


def test_pipelined_loads_are_credited_with_one_batch_in_flight(audit):
    """A thread has eight batches. The guarded loads of its last turn may count as a ninth."""
    figures = audit(PIPELINED)
    assert not missed(figures)
    assert figures["bytes"] == figures["sectors"] == 1
    assert 64 * 8 / 9 - 0.01 < figures["KiB in flight"] < 64 + 0.01


def test_a_load_that_a_loop_carries_round_does_not_hide_behind_the_next_loop():
    line = ("kernel.h", 1)

    def loop(trips, *instructions):
        code = tuple(Instruction(*each, False, (line,), ()) for each in instructions)
        return Piece(code, np.full(32, float(trips)), frozenset({code[-1:]}))

    path = [
        loop(10, ("FADD", "R0, R0, R4"), ("LDG.E", "R4, [R2.64]")),
        loop(7, ("LDG.E", "R5, [R2.64]"), ("FADD", "R0, R0, R5")),
    ]
    assert count_waits(path, {line}) == 17


def test_a_sample_that_misses_half_of_the_work_does_not_halve_the_instructions(audit):
    whole, half = audit(SOUND, float64_rounds=12), audit(SOUND, float64_rounds=12, packs=PACKS // 2)
    assert "bytes" in missed(half)
    assert half["float64 sm_90"] == pytest.approx(whole["float64 sm_90"], rel=0.02)


def test_second_pass(audit):
    figures = audit(SOUND, SOUND)
    assert missed(figures) == {"bytes"}
    assert figures["bytes"] == 2


def test_loop_that_the_compiler_unrolls_is_counted_once(audit):
    figures = audit(UNROLLED)
    for name in on_each_card("float64"):
        assert figures[name] == pytest.approx(2 / 4, rel=0.02)  # a conversion and an addition


@pytest.mark.parametrize(
    ("registers", "shared_bytes", "blocks", "warps"),
    [
        (32, 0, 9999, 64),
        (33, 0, 9999, 48),
        (128, 0, 9999, 16),
        (129, 0, 9999, 8),
        (32, 48 << 10, 9999, 32),
        (32, 0, 66, 4),
    ],
)
def test_occupancy(registers, shared_bytes, blocks, warps):
    kernel = Kernel("", registers, 0, shared_bytes // 2, {})
    assert resident_warps(kernel, Launch("", blocks, THREADS, shared_bytes // 2, 0)) == warps


RECORDED = {"sum": ["bytes", "sectors"], "var": ["bytes"]}


@pytest.mark.parametrize(
    ("met", "pattern", "status", "message"),
    [
        (RECORDED | {"new": []}, "", 0, ""),
        (RECORDED | {"var": ["bytes", "sectors"]}, "", 0, "newly met by var: sectors"),
        (RECORDED | {"sum": ["bytes"]}, "", 1, "no longer met by sum: sectors"),
        ({"sum": RECORDED["sum"]}, "", 1, "no longer met by var: bytes"),
        ({"sum": RECORDED["sum"]}, "sum", 0, ""),
    ],
)
def test_only_the_loss_of_a_budget_fails(met, pattern, status, message, tmp_path, capsys):
    record = tmp_path / "met.json"
    record.write_text(json.dumps(RECORDED))
    assert settle(met, pattern, False, record) == status
    assert capsys.readouterr().out.strip() == message
    assert json.loads(record.read_text()) == RECORDED


def test_recording_some_cases_keeps_the_others(tmp_path):
    record = tmp_path / "met.json"
    record.write_text(json.dumps(RECORDED))
    assert settle({"sum": ["bytes"]}, "sum", True, record) == 0
    assert json.loads(record.read_text()) == RECORDED | {"sum": ["bytes"]}
