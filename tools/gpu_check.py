"""Builds, tests and times the CUDA kernels on a GPU, and writes one results file.

It uses the Python and torch that run it, and needs no network. A failed stage does not stop the
others. With --dry-run, all that needs no card is run on the CPU.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "build" / f"gpu-check-{sys.implementation.cache_tag}-{torch.__version__}"
SEVERAL_THREADS = "tests/hard/test_concurrency.py::test_calls_from_several_threads"
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--maxfail=20"]


@dataclass
class Stage:
    commands: list[list[str | Path]]
    seconds: int  # the limit in a run of every stage; together they stay under ten minutes
    environment: dict[str, str] = field(default_factory=dict)


def cuda_tool(name: str) -> str:
    return shutil.which(name) or f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/{name}"


def stages(dry_run: bool) -> dict[str, Stage]:
    python, cub = sys.executable, WORK / "libcub_peer.so"
    workers = ["-n", str(min(12, os.cpu_count() or 1))]
    workload = [python, "tests/gpu/sanitizer_workload.py"]
    sanitizer = [cuda_tool("compute-sanitizer"), "--error-exitcode=1", "--kernel-name=kns=dimwise"]
    peers = ["--device=cpu"] if dry_run else ["--cub", cub]
    architecture = "-arch=sm_90" if dry_run else "-arch=native"
    return {
        "build": Stage(
            [
                [python, "setup.py", "--quiet", "build", "--build-lib", WORK / "package"],
                [python, "-m", "dimwise"],
            ],
            200,
            {"DIMWISE_CUDA": "ON", "DIMWISE_BUILD_DIR": str(WORK / "cmake")},
        ),
        "tests": Stage(
            [[*PYTEST, *workers, "tests/kernels", "tests/interface", SEVERAL_THREADS]],
            160,
            {"OMP_NUM_THREADS": "1"},
        ),
        "streams": Stage([[*PYTEST, "tests/gpu"]], 40),
        "sanitizer": Stage(
            [workload]
            if dry_run
            else [
                [*sanitizer, f"--tool={tool}", *workload]
                for tool in ("memcheck", "racecheck", "synccheck")
            ],
            70,
            {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},  # so that a tensor's end is an allocation's
        ),
        "bench": Stage(
            [
                [
                    cuda_tool("nvcc"),
                    "-O2",
                    architecture,
                    "-shared",
                    "-Xcompiler=-fPIC",
                    "benchmarks/cub_peer.cu",
                    "-o",
                    cub,
                ],
                [python, "benchmarks/gpu.py", *peers],
            ],
            70,
        ),
        # Last, since compiling is slow and each line is kept as it comes.
        "bench-compile": Stage(
            [
                [
                    python,
                    "benchmarks/gpu.py",
                    "--compile",
                    *peers[: int(dry_run)],
                    "var 8192" * dry_run,
                ]
            ],
            50,
        ),
    }


def run(stage: Stage, seconds: int, dry_run: bool, log: Path) -> str:
    environment = (
        os.environ
        | stage.environment
        | {
            "PYTHONPATH": os.pathsep.join(map(str, [WORK / "package", ROOT / "tests"])),
            "PYTHONUNBUFFERED": "1",
            "DIMWISE_TEST_DEVICE": "cpu" if dry_run else "cuda",
        }
    )
    # The limits are for 16 cores.
    deadline = time.monotonic() + seconds * max(1, 16 / (os.cpu_count() or 1))
    outcome = "passed"
    with log.open("w") as output:
        for command in stage.commands:
            try:
                child = subprocess.Popen(
                    command,
                    cwd=ROOT,
                    env=environment,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                print(error, file=output, flush=True)
                outcome = "FAILED"
                continue
            try:
                outcome = "FAILED" if child.wait(deadline - time.monotonic()) else outcome
            except subprocess.TimeoutExpired:
                return "TIMED OUT"
            finally:
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGKILL)
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "stages", nargs="*", help=f"any of {', '.join(stages(False))}; all by default"
    )
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("--results", type=Path, default=ROOT / "build" / "gpu-check.md")
    options = parser.parse_args()
    known = stages(options.dry_run)
    if unknown := set(options.stages) - set(known):
        parser.error(f"no stage is called {', '.join(unknown)}; there are {', '.join(known)}")
    if not options.dry_run and not torch.cuda.is_available():
        parser.error("torch sees no GPU; --dry-run runs what needs none")

    WORK.mkdir(parents=True, exist_ok=True)
    title = "A dry run on the CPU" if options.dry_run else torch.cuda.get_device_name()
    report, failed = f"# {title}, torch {torch.__version__}\n", False
    for name in options.stages or known:
        start, log = time.monotonic(), WORK / f"{name}.log"
        outcome = run(
            known[name], 570 if options.stages else known[name].seconds, options.dry_run, log
        )
        heading = f"{name}: {outcome} in {time.monotonic() - start:.0f} s"
        print(heading, flush=True)
        failed |= outcome != "passed"
        report += f"\n## {heading}\n\n```\n{log.read_text(errors='replace')[-30_000:]}```\n"
        options.results.write_text(report)
    print(f"results are in {options.results}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
