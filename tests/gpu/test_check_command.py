"""tools/gpu_check.py, with made-up stages and tests. No card is needed."""

import math
import time
from pathlib import Path

import pytest

import gpu_check
from gpu_check_runner import Order, Results, Stage, run_stages
from processes import ROOT, python


def run(folder, stages, wanted=None, seconds=math.inf):
    passed = run_stages(stages, wanted or list(stages), seconds, Results(folder))
    summary = (folder / "summary.txt").read_text().splitlines()
    outcomes = [line.split(" after ")[0] for line in summary if not line.endswith("started")]
    return passed, outcomes


def output(folder):
    lines = (folder / "log.txt").read_text().splitlines()
    return [line for line in lines if not line.startswith(("==", "--"))]


def test_a_failure_stops_only_what_needs_it(tmp_path):
    stages = {
        "build": Stage({"a": ["false"], "b": ["echo", "never"]}, 30, Order.UNTIL_ONE_FAILS),
        "smoke": Stage({"c": ["echo", "never"]}, 30, needs=("build",)),
        "bench": Stage({"d": [tmp_path / "absent"], "e": ["echo", "figures"]}, 30),
        "tune": Stage({"f": ["true"]}, 30),
    }
    passed, outcomes = run(tmp_path, stages, ["smoke", "bench", "tune"])
    assert not passed
    assert outcomes == [
        "build: FAILED (a)",
        "smoke: NOT RUN, as it needs build",
        "bench: FAILED (d)",
        "tune: passed",
    ]
    assert "never" not in output(tmp_path)
    assert "figures" in output(tmp_path)


def test_output_is_on_disk_while_a_stage_runs_and_a_later_call_adds_to_it(tmp_path):
    waits = f"echo early; until grep -qx early {tmp_path}/log.txt; do sleep 0.05; done"
    assert run(tmp_path, {"first": Stage({"a": ["sh", "-c", waits]}, 30)})[0]
    second = {"second": Stage({"a": ["sh", "-c", "echo $WORD"]}, 30, environment={"WORD": "late"})}
    assert run(tmp_path, second) == (True, ["first: passed", "second: passed"])
    assert output(tmp_path) == ["early", "late"]


def test_steps_run_together(tmp_path):
    pipe = tmp_path / "pipe"
    steps = {
        "reads": ["sh", "-c", f"until cat {pipe} 2>/dev/null | grep met; do sleep 0.05; done"],
        "writes": ["sh", "-c", f"echo met > {pipe}"],
    }
    assert run(tmp_path, {"both": Stage(steps, 30, Order.TOGETHER)})[0]
    assert output(tmp_path) == ["[reads] met"]


@pytest.mark.parametrize(
    ("said", "outcome"), [("3 passed", "passed"), ("3 skipped", "FAILED (nothing ran)")]
)
def test_a_status_of_zero_is_not_enough(tmp_path, said, outcome):
    stage = Stage({"a": ["echo", said]}, 30, evidence=r"\d+ passed")
    assert run(tmp_path, {"tests": stage})[1] == [f"tests: {outcome}"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize(("ending", "outcome"), [("wait", "TIMED OUT"), ("exit 1", "FAILED")])
def test_a_stage_that_hangs_or_crashes_leaves_its_output_and_no_process(tmp_path, ending, outcome):
    stages = {
        "bad": Stage({"a": ["sh", "-c", f"sleep 100 & printf $!; {ending}"]}, 2),
        "next": Stage({"a": ["true"]}, 30),
    }
    assert run(tmp_path, stages) == (False, [f"bad: {outcome} (a)", "next: passed"])
    (pid,) = output(tmp_path)
    deadline = time.monotonic() + 10
    while is_running(pid):
        assert time.monotonic() < deadline


def test_the_call_s_limit_overrides_a_stage_s(tmp_path):
    stages = {"long": Stage({"a": ["sleep", "100"]}, 100), "next": Stage({"a": ["true"]}, 30)}
    assert run(tmp_path, stages, seconds=0.5) == (
        False,
        ["long: TIMED OUT (a)", "next: NOT RUN, as this call's time is up"],
    )


def run_share(folder, *arguments):
    return python(
        *("-m", "pytest", "-pgpu_check_pytest", "-qs", "--no-summary", *arguments, folder),
        PYTHONPATH=str(ROOT / "tools"),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )


def test_shares_take_each_matching_test_once(tmp_path):
    tests = [f"def test_{name}(): print('<{name}>')" for name in ("a1", "b", "a2", "a3")]
    (tmp_path / "test_some.py").write_text("\n".join(tests))
    shares = [run_share(tmp_path, "--only=::test_a", f"--share={n}/2") for n in (1, 2)]
    seen = [[n for n in ("a1", "b", "a2", "a3") if f"<{n}>" in done.stdout] for done in shares]
    assert seen == [["a1", "a3"], ["a2"]]
    assert run_share(tmp_path, "--only=::test_b", "--share=2/2").returncode == 0
    assert run_share(tmp_path, "--only=::test_c").returncode != 0


def test_a_failure_is_printed_before_a_later_test_kills_the_run(tmp_path):
    (tmp_path / "test_some.py").write_text(
        "import os\ndef test_wrong(): assert 6 * 7 == 41\ndef test_fatal(): os._exit(9)"
    )
    done = run_share(tmp_path)
    assert done.returncode == 9
    assert "assert (6 * 7) == 41" in done.stdout


@pytest.mark.parametrize("dry_run", [False, True])
def test_stages_name_files_and_stages_that_exist(tmp_path, dry_run):
    options = gpu_check.Options([], tmp_path, tmp_path, "9.0", 1, "", dry_run)
    stages = gpu_check.all_stages(options)
    assert {*gpu_check.STAGES, *(n for s in stages.values() for n in s.needs)} <= set(stages)
    words = {str(w) for s in stages.values() for command in s.steps.values() for w in command}
    paths = {w.split("::")[0] for w in words if w.startswith(("tests/", "benchmarks/", "python/"))}
    assert gpu_check.SMOKE in paths
    assert all((ROOT / path).exists() for path in paths)
    assert any("--device=cpu" in word or "--emulate" in word for word in words) == dry_run


def test_the_card_s_tests_load_without_the_optional_packages():
    program = (
        "import sys, pytest;"
        "sys.modules.update(hypothesis=None, expecttest=None, xdist=None);"
        f"sys.exit(pytest.main(['--collect-only', '-qq', *{[*gpu_check.TESTS, gpu_check.SMOKE]}]))"
    )
    done = python(
        "-c", f"import os; os.chdir('{ROOT}');" + program, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"
    )
    assert done.returncode == 0, done.stdout
    assert "test_values.py" in done.stdout
    assert "test_random_views.py" not in done.stdout
