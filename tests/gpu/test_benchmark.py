"""benchmarks/gpu.py, on the CPU. No card is needed."""

import argparse
import dataclasses
import re
import sys
import time
from unittest import mock

import pytest
import torch

import dimwise
import gpu
import gpu_peers
from cases import GPU_TABLES, SCORED_TABLES, Case, load_cases
from gpu_timing import MOST_QUEUED_CALLS, cold_copies, device_seconds, in_rotation, launch_seconds
from harness import Times
from least_traffic import backward_bytes, forward_bytes
from processes import ROOT, python

CASES = [case for table in GPU_TABLES for case in load_cases("", table)]
ROWS = Case("cumsum", (5, 7), (1,), torch.float32, "contiguous")


def printed(monkeypatch, capsys, *arguments):
    tiny = ROOT / "tests/gpu/tiny-cases.csv"
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--device=cpu", f"--cases={tiny}", *arguments])
    gpu.main()
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("mode", "heading", "label"),
    [
        ([], "bandwidth / copy", "var 9x1025 dim 1"),
        (["--backward"], "copy / dimwise", "cumsum 2001x4 dim 0 bfloat16"),
        (["--calls"], "awaited us", "cumsum 8x16 dim 1"),
    ],
)
def test_each_mode_prints_the_shapes_as_listed(monkeypatch, capsys, mode, heading, label):
    text = printed(monkeypatch, capsys, *mode)
    assert "say nothing about a GPU" in text
    assert heading in text
    assert re.search(rf"\| {label} +(\| +\d+\.\d\d ){{4,}}[| ]+\n", text)


def test_every_case_runs_and_counts_its_bytes(monkeypatch):
    def one_second_each(contenders, *_):
        for call in contenders.values():
            call()
        return Times.fromkeys(contenders, 1.0)

    monkeypatch.setattr(gpu, "race", one_second_each)
    monkeypatch.setattr(gpu, "copy_rate", lambda device: 1.0)
    options = argparse.Namespace(device="cpu", compile=False, cub=None)
    for listed in CASES:
        case = dataclasses.replace(listed, shape=tuple(min(n, 16) for n in listed.shape))
        share = gpu.forward(case, options)["bandwidth / copy"]
        assert share > 0.5
        assert share == {"cumsum": 1, "cummax": 2}.get(case.op, share)
        assert not case.has_derivative or gpu.backward(case, options)["torch / dimwise"] == 1


def test_the_scored_cases_are_75_reductions_scans_and_stencils():
    scored = [case for table in SCORED_TABLES for case in load_cases("", table)]
    assert len(set(scored)) == 75
    assert all(case.is_whole_dim for case in scored)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("op", ["linear_recurrence", "skew", "ewm_mean5", "rolling_max4"])
def test_torch_s_workaround_computes_what_dimwise_does(op, dim):
    check_against_torch(Case(op, (70, 19), (dim,), torch.float32, "contiguous"))


def test_torch_s_products_of_groups_are_dimwise_s():
    check_against_torch(Case("offsets_cumprod9", (70,), (0,), torch.float32, "contiguous"))


@pytest.mark.parametrize(
    ("op", "dim"),
    [("rolling_mean4", 0), ("rolling_mean4", 1), ("labels_mean3", 0), ("offsets_sum3", 0)],
)
def test_torch_s_second_way_computes_what_dimwise_does(op, dim):
    case = Case(op, (70, 19), (dim,), torch.float32, "contiguous")
    x = case.make_input()
    ours, theirs = case.bind(dimwise, x)(x), gpu_peers.second_way(case, x)(x)
    torch.testing.assert_close(theirs.flatten(), ours[~ours.isnan()])


def check_against_torch(case):
    x = case.make_input().requires_grad_()
    calls = [case.bind(library, x) for library in (dimwise, torch)]
    ours, theirs = (call(x) for call in calls)
    theirs = theirs.where(~ours.isnan(), torch.nan)  # as the first windows of dimwise's are
    assert ours.isnan().float().mean() < 0.2
    torch.testing.assert_close(theirs, ours, equal_nan=True)
    grad = torch.randn_like(ours).where(~ours.isnan(), 0)
    gradients = [gpu_peers.with_backward(call, [grad])(x) for call in calls]
    torch.testing.assert_close(*gradients)
    assert len(gradients[0]) == (2 if case.op == "linear_recurrence" else 1)


@pytest.mark.parametrize(
    ("op", "forward", "backward"),
    [  # In 4-byte words, for an input of 10 x 100 along its rows.
        ("sum", 1000 + 10, 10),
        ("var_mean", 1000 + 20, 20 + 1000 + 1000),
        ("cumsum", 2000, 2000),
        ("cumprod", 2000, 3000),
        ("cummax", 4000, 1000 + 2000 + 1000),
        ("diff", 1000 + 990, 990 + 1000),
        ("gradient_coords", 2100, 2100),
        ("linear_recurrence", 3000, 5000),
    ],
)
def test_least_traffic(op, forward, backward):
    case = Case(op, (10, 100), (1,), torch.float32, "contiguous")
    x = case.make_input().requires_grad_()
    call = case.bind(dimwise, x)
    assert forward_bytes(case, call, x, call(x)) == 4 * forward
    assert backward_bytes(case, call, x, call(x)) == 4 * backward


@pytest.mark.parametrize(("measure", "floor_us"), [(gpu.forward, 4 + 28), (gpu.backward, 8 + 56)])
def test_a_row_has_the_floor_and_the_host_s_time(monkeypatch, measure, floor_us):
    """ROWS moves 280 bytes in each direction, here at 10 a microsecond."""

    def made_up(contenders, rounds, clock, too_slow):
        ours, others = {device_seconds: (96e-6, 48e-6), launch_seconds: (10e-6, 30e-6)}[clock]
        return Times(dict.fromkeys(contenders, others), dimwise=ours)

    monkeypatch.setattr(gpu, "race", made_up)
    monkeypatch.setattr(gpu, "on_device", lambda clock, x: clock)
    monkeypatch.setattr(gpu, "copy_rate", lambda device: 1e7)
    row = measure(ROWS, argparse.Namespace(device="cpu", compile=False, cub=None))
    assert row["dimwise / floor"] == pytest.approx(96 / floor_us)
    assert row["torch / dimwise"] == pytest.approx(0.5)
    assert row["host us"] == pytest.approx(10)
    assert row["host torch / dimwise"] == pytest.approx(3)


def test_cliffs_of_the_floor_are_the_highest_ratios():
    rows = {case: {"dimwise / floor": r} for case, r in zip(CASES, (1.2, 1.05, 3), strict=False)}
    assert gpu.cliffs(rows)[1:] == [
        "dimwise / floor is over 1.1 in 2 of 3. The highest:",
        f"- 3.00 {CASES[2]}",
        f"- 1.20 {CASES[0]}",
    ]


def test_cliffs_are_the_lowest_ratios():
    first, second, third = CASES[:3]
    rows = {
        first: {"us": 0.1, "torch / dimwise": 0.9, "CUB / dimwise": None},
        second: {"us": 0.1, "torch / dimwise": 3.0, "CUB / dimwise": 1.5},
        third: {"us": 0.1, "torch / dimwise": 0.2, "CUB / dimwise": None},
    }
    assert gpu.cliffs(rows)[1:] == [
        "torch / dimwise is under 1 in 2 of 3. The lowest:",
        f"- 0.20 {third}",
        f"- 0.90 {first}",
    ]


def test_inputs_and_results_rotate_through_more_than_the_cache():
    x = torch.ones(1000)
    inputs, results = cold_copies(x, 3000), []

    def function(x):
        y = x + 1
        results.append((x.data_ptr(), y.data_ptr()))
        return y

    call = in_rotation(function, inputs)
    for _ in inputs:
        call()
    assert [len(set(addresses)) for addresses in zip(*results, strict=True)] == [3, 3]
    assert len(cold_copies(x, 1 << 20)) == 1


def test_device_time_is_of_calls_queued_behind_a_head_start(monkeypatch):
    card = mock.Mock()
    card.Event.return_value = card.event
    card.event.elapsed_time.return_value = 2.0 * MOST_QUEUED_CALLS  # milliseconds
    for name in ("Event", "_sleep"):
        monkeypatch.setattr(torch.cuda, name, getattr(card, name))
    assert device_seconds(card.call, 1000) == pytest.approx(0.002)
    assert [name for name, *_ in card.mock_calls if name != "Event"] == [
        *("_sleep", "event.record"),
        *["call"] * MOST_QUEUED_CALLS,
        *("event.record", "event.synchronize", "event.elapsed_time"),
    ]


def test_host_time_starts_on_an_idle_card_and_does_not_wait_for_it(monkeypatch):
    card = mock.Mock()
    card.clock.side_effect = [5.0, 5.0 + 0.002 * MOST_QUEUED_CALLS]
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "synchronize", card.synchronize)
        patch.setattr(time, "perf_counter", card.clock)
        assert launch_seconds(card.call, 1000) == pytest.approx(0.002)
    steps = [name for name, *_ in card.mock_calls]
    assert steps == ["synchronize", "clock", *["call"] * MOST_QUEUED_CALLS, "clock"]


def test_cub_exports_what_the_cases_ask_for():
    source = (ROOT / "benchmarks/cub_peer.cu").read_text()
    exported = {"_".join(pair) for pair in re.findall(r"^EXPORT\((\w+), (\w+),", source, re.M)}
    assert {gpu_peers.cub_symbol(case) for case in CASES} - {None} <= exported
    assert gpu_peers.cub_symbol(ROWS) == "cumsum_float32"
    assert gpu_peers.cub_symbol(dataclasses.replace(ROWS, dims=(0,))) is None


def test_a_peer_that_fails_leaves_a_blank(tmp_path, capsys):
    options = argparse.Namespace(device="cpu", compile=False, cub=str(tmp_path / "absent.so"))
    row = gpu.forward(ROWS, options)
    assert row["CUB / dimwise"] is None
    assert row["torch / dimwise"] > 0
    assert "CUB failed on cumsum 5x7" in capsys.readouterr().err


@pytest.mark.slow
def test_the_timed_process_finds_what_the_workers_compiled(tmp_path):
    done = python(
        ROOT / "benchmarks/gpu.py",
        *("var", "--compile", "--backward", "--device=cpu"),
        f"--cases={ROOT}/tests/gpu/tiny-cases.csv",
        TORCHINDUCTOR_CACHE_DIR=str(tmp_path),
        TORCH_LOGS="torch._functorch._aot_autograd.autograd_cache",
    )
    assert re.search(r"\| var 9x1025 dim 1 +(\| +\d+\.\d\d ){7}\|\n", done.stdout), done.stderr
    assert re.findall(r"AOTAutograd cache (hit|miss)", done.stderr) == ["miss", "hit"]
