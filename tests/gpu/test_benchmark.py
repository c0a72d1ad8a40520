"""benchmarks/gpu.py, on the CPU. No card is needed."""

import argparse
import dataclasses
import re
import sys
from unittest import mock

import pytest
import torch

import gpu
import gpu_peers
from cases import Case, load_cases
from gpu_timing import MOST_QUEUED_CALLS, cold_copies, device_seconds, in_rotation
from processes import ROOT, python

CASES = [case for table in gpu.TABLES for case in load_cases("", table)]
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
    assert re.search(rf"\| {label} +(\| +\d+\.\d\d ){{3,}}[| ]+\n", text)


def test_every_case_runs_and_counts_its_bytes(monkeypatch):
    def one_second_each(contenders, *_):
        for call in contenders.values():
            call()
        return dict.fromkeys(contenders, 1.0)

    monkeypatch.setattr(gpu, "race", one_second_each)
    options = argparse.Namespace(device="cpu", compile=False, cub=None)
    for listed in CASES:
        case = dataclasses.replace(listed, shape=tuple(min(n, 16) for n in listed.shape))
        share = gpu.forward(case, options)["bandwidth / copy"]
        assert share > 0.5
        assert share == {"cumsum": 1, "cummax": 2}.get(case.op, share)
        assert not case.has_derivative or gpu.backward(case, options)["torch / dimwise"] == 1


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
    assert re.search(r"\| var 9x1025 dim 1 +(\| +\d+\.\d\d ){4}\|\n", done.stdout), done.stderr
    assert re.findall(r"AOTAutograd cache (hit|miss)", done.stderr) == ["miss", "hit"]
