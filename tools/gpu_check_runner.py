"""Runs stages of commands against the clock, and keeps each line of their output as it comes."""

import contextlib
import enum
import os
import re
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

Command = Sequence[str | Path]
PASSED, FAILED, TIMED_OUT = "passed", "FAILED", "TIMED OUT"


class Order(enum.Enum):
    IN_TURN = enum.auto()
    UNTIL_ONE_FAILS = enum.auto()
    TOGETHER = enum.auto()


@dataclass(frozen=True)
class Stage:
    steps: dict[str, Command]
    seconds: float  # A stage that runs longer is taken to hang.
    order: Order = Order.IN_TURN
    needs: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    # A regex that a line of output must match, for steps that can exit with 0 having done nothing.
    evidence: str = ""


class Results:
    """summary.txt has a line for each stage, and log.txt all their output. Both only grow."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.latest: deque[str] = deque(maxlen=30)
        self._lock = threading.Lock()

    def _append(self, name: str, line: str) -> None:
        with (self.folder / name).open("a", encoding="utf-8") as file:
            print(line, file=file)

    def log(self, line: str) -> None:
        with self._lock:
            self.latest.append(line)
            self._append("log.txt", line)

    def summarise(self, line: str) -> None:
        self.log(f"== {line}")
        self._append("summary.txt", line)
        print(line, flush=True)


def end_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def run_stage(stage: Stage, deadline: float, results: Results) -> str:
    running: set[int] = set()
    has_evidence = threading.Event()

    def follow(output: TextIO, prefix: str) -> None:
        with output:
            for line in output:
                results.log(prefix + line.rstrip())
                if re.search(stage.evidence, line):
                    has_evidence.set()

    def run_step(name: str) -> str:
        seconds = deadline - time.monotonic()
        if seconds < 0.01:
            return TIMED_OUT
        prefix = f"[{name}] " if stage.order is Order.TOGETHER else ""
        results.log(f"-- {name}: {' '.join(map(str, stage.steps[name]))}")
        # `timeout` gives the step a process group, and ends it even if this process is killed.
        child = subprocess.Popen(
            ["timeout", "--signal=KILL", f"{seconds:.3f}", *stage.steps[name]],
            env=os.environ | {"PYTHONUNBUFFERED": "1"} | stage.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        running.add(child.pid)
        reader = threading.Thread(target=follow, args=(child.stdout, prefix), daemon=True)
        reader.start()
        child.wait()
        end_group(child.pid)  # a crashed step's workers would hold on to the card
        running.remove(child.pid)
        reader.join(timeout=5)
        if child.returncode == 0:
            return PASSED
        outcome = TIMED_OUT if time.monotonic() > deadline - 0.01 else FAILED
        results.log(f"-- {name}: {outcome}, with status {child.returncode}")
        return outcome

    outcomes: dict[str, str] = {}

    def attempt(name: str) -> None:
        if stage.order is not Order.UNTIL_ONE_FAILS or set(outcomes.values()) <= {PASSED}:
            outcomes[name] = run_step(name)

    pool = ThreadPoolExecutor(len(stage.steps) if stage.order is Order.TOGETHER else 1)
    try:
        list(pool.map(attempt, stage.steps))
    finally:  # Ctrl-C does not reach other process groups
        pool.shutdown(wait=False, cancel_futures=True)
        for leader in list(running):
            end_group(leader)

    faults = [
        f"{outcome} ({', '.join(names)})"
        for outcome in (FAILED, TIMED_OUT)
        if (names := [name for name in stage.steps if outcomes.get(name) == outcome])
    ]
    if not faults and stage.evidence and not has_evidence.is_set():
        return f"{FAILED} (nothing ran)"
    return " and ".join(faults) or PASSED


def run_stages(
    stages: dict[str, Stage], wanted: Sequence[str], seconds: float, results: Results
) -> bool:
    """Runs the wanted stages, each after those it needs, and tells whether all of them passed."""
    deadline = time.monotonic() + seconds
    passed: dict[str, bool] = {}
    for name in dict.fromkeys(name for last in wanted for name in (*stages[last].needs, last)):
        stage, start = stages[name], time.monotonic()
        passed[name] = False
        if start >= deadline:
            results.summarise(f"{name}: NOT RUN, as this call's time is up")
        elif missing := [need for need in stage.needs if not passed[need]]:
            results.summarise(f"{name}: NOT RUN, as it needs {' and '.join(missing)}")
        else:
            results.summarise(f"{name}: started")
            results.latest.clear()
            outcome = run_stage(stage, min(deadline, start + stage.seconds), results)
            passed[name] = outcome == PASSED
            if not passed[name]:
                print(*(f"    {line:.200}" for line in results.latest), sep="\n")
            results.summarise(f"{name}: {outcome} after {time.monotonic() - start:.0f} s")
    return all(passed.values())
