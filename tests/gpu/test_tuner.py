"""benchmarks/gpu_tuner.py: its search on made-up timings, and its harness in the emulator."""

import math
import os
import shutil

import pytest

import gpu_tuner
import gpu_tuner_build as building
from gpu_tuner import RefusedError, Reply
from gpu_tuner_build import Number, Workload
from processes import ROOT, python

HEADER = building.TUNING.read_text()
NUMBERS = building.read_numbers(HEADER)
CURRENT = {number.name: number.value for number in NUMBERS}
FIELDS = [number.name for number in NUMBERS if not number.is_compiled_in]
WORKLOADS = building.read_workloads(gpu_tuner.TABLES, "")


def test_every_sweep_in_the_header_is_read_and_can_be_rewritten():
    assert len(NUMBERS) == HEADER.count("// sweep:") > len(FIELDS) > 0
    assert all(number.value in number.candidates for number in NUMBERS)
    assert building.with_setting(HEADER, CURRENT) == HEADER
    doubled = {name: 2 * value for name, value in CURRENT.items()}
    reread = building.read_numbers(building.with_setting(HEADER, doubled))
    assert {number.name: number.value for number in reread} == doubled


def test_cases_keep_their_shapes():
    shapes = {workload.label: workload.shape for workload in WORKLOADS}
    assert shapes["var 8192x4097 dim 1 bfloat16"] == (8192, 4097, 1)
    assert shapes["cumsum 64x2048x256 dim 1"] == (64, 2048, 256)
    assert shapes["sum 33554432 dim all"] == (1, 33554432, 1)
    assert "gradient 256x256x256 dim all" not in shapes


def test_the_climb_follows_numbers_that_depend_on_each_other():
    numbers = [Number(name, 1, (1, 2, 3, 4), False) for name in "ab"]
    scores = {(1, 1): 1, (2, 1): 2, (2, 3): 3, (4, 3): 4, (4, 4): 4.001}
    found = gpu_tuner.climb(lambda s: scores.get((s["a"], s["b"]), 0.5), {"a": 1, "b": 1}, numbers)
    assert found == (4, {"a": 4, "b": 3})


@pytest.mark.parametrize("checksum", [1.0001, math.nan])
def test_a_fast_setting_with_other_results_is_refused(checksum):
    def speed_up(reply):
        return gpu_tuner.speed_up(lambda _: [reply], WORKLOADS[:1], [Reply(4, 1)], CURRENT)

    assert speed_up(Reply(1, 1)) == pytest.approx(4)
    with pytest.raises(RefusedError, match="other results"):
        speed_up(Reply(1, checksum))


def test_the_best_build_wins_and_broken_ones_are_passed_over(monkeypatch, tmp_path, capsys):
    def build(_compiler, setting, _kernels, folder):
        """Fastest with 2 packs and 512 blocks. With 8 packs it crashes."""
        packs, blocks = setting["kPacksInFlight"], 4 + FIELDS.index("enough_blocks")
        reply = "exit 1" if packs == 8 else f"echo $(({packs} + (w[{blocks}] != 512))) 1"
        folder.write_text(f"#!/usr/bin/env bash\nwhile read -a w; do {reply}; done\n")
        folder.chmod(0o755)
        return folder

    monkeypatch.setattr(gpu_tuner, "build", build)
    gpu_tuner.tune([], WORKLOADS[:2], ["kPacksInFlight", "enough_blocks"], tmp_path)
    lines = capsys.readouterr().out.splitlines()
    best = CURRENT | {"kPacksInFlight": 2, "enough_blocks": 512}
    assert f"The best: {gpu_tuner.describe(best)}" in lines
    assert any(line.startswith("refused:") and "kPacksInFlight=8" in line for line in lines)
    assert any(line.startswith("+") and "kPacksInFlight = 2;" in line for line in lines)


def test_the_harness_runs_each_op_with_the_numbers_it_is_given(tmp_path):
    """Its input is uniform on [0, 4), and each case here has 6 lines of 2000."""
    length, lines = 2000, 6
    expected_means = {
        "sum": 2 * length,
        "var": 4 / 3,
        "logsumexp": math.log(length * math.expm1(4) / 4),
        "cumsum": length,
        "logcumsumexp": math.log(length * math.expm1(4) / 4) - 1,
        "cummax": 4,
        "diff": 4 / 3,
        "gradient": 2 / 3,
    }
    ops = sorted({workload.op for workload in WORKLOADS})
    workloads = [Workload(op, "float32", (2, length, 3), op) for op in ops]
    setting = CURRENT | {"kPacksInFlight": 2, "kMaxBlockThreads": 128}
    kernels = building.kernels_of(workloads)
    program = building.build(building.emulator_command(), setting, kernels, tmp_path)
    with gpu_tuner.started(program, workloads, FIELDS) as measure:
        replies = dict(zip(ops, measure(setting), strict=True))
        with pytest.raises(RefusedError):  # it divides by this
            measure(setting | {"shortest_part": 0})

    assert 0 < replies.pop("argmax").checksum < lines * length
    for op, reply in replies.items():
        count = lines if op in ("sum", "var", "logsumexp") else lines * length
        samples = math.ceil(count / (count // 512 | 1))
        assert reply.checksum / samples == pytest.approx(expected_means[op], rel=0.1), op


def test_a_whole_run_needs_no_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError")
    done = python(
        ROOT / "benchmarks/gpu_tuner.py",
        *("var", "--emulate", "--numbers=reduce_share", f"--cases={ROOT}/tests/gpu/tiny-cases.csv"),
        PYTHONPATH=str(tmp_path),
    )
    assert done.returncode == 0, done.stderr
    assert "| var 9x1025 dim 1 " in done.stdout
    assert "The best: kMaxBlockThreads=" in done.stdout


def test_nvcc_compiles_the_harness(tmp_path):
    compiler = building.nvcc_command("sm_90")
    if not shutil.which(compiler[0]):
        pytest.skip("needs nvcc")
    assert os.access(building.build(compiler, CURRENT, ["op::diff<float>"], tmp_path), os.X_OK)
