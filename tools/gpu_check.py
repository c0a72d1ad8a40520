"""Builds, tests, times and tunes the CUDA kernels on a GPU, in stages.

It uses the Python and torch that run it, and needs no network. Output reaches the results folder a
line at a time, and a failed stage stops only those that need it.
"""

import argparse
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pybind11
import torch

from gpu_check_runner import Command, Order, Results, Stage, run_stages

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "build" / f"gpu-check-{sys.implementation.cache_tag}-{torch.__version__}"
PACKAGE = WORK / "package" / "dimwise"
CUB = PACKAGE.with_name("libcub_peer.so")
EMULATOR = ROOT / "build" / "gpu-check-emulator"
CORES = len(os.sched_getaffinity(0))

# The most valuable stages come first, in case the time runs out.
STAGES = ("build", "smoke", "bench", "tests", "streams", "sanitizer", "bench-compile", "tune")
NEED_A_CARD = ("streams", "sanitizer")
SMOKE = "tests/gpu/test_smoke.py"
TESTS = (
    "tests/kernels",
    "tests/interface",
    "tests/hard/test_concurrency.py::test_calls_from_several_threads",
)
SANITIZERS = ("memcheck", "racecheck", "synccheck")


@dataclass
class Options:
    stages: list[str]
    results: Path
    prebuilt: Path
    arch: str
    minutes: float
    only: str
    dry_run: bool
    built: bool = False
    cub: Path | None = None


def limit(seconds: float) -> float:
    """Scales a time limit that suits 16 cores to this machine."""
    return seconds * max(1, 16 / CORES)


def build_stage(options: Options) -> Stage:
    """Calls CMake directly, since the machine's setuptools may be too old for pyproject.toml."""
    settings = {
        "DIMWISE_PYTHON": "ON",
        "DIMWISE_CUDA": "ON",
        "DIMWISE_PREBUILT": options.prebuilt,
        "DIMWISE_TORCH_DIR": Path(torch.__file__).parent,
        "DIMWISE_PYBIND11_INCLUDE": pybind11.get_include(),
        "Python_EXECUTABLE": sys.executable,
    }
    arguments = [f"-D{name}={value}" for name, value in settings.items()]
    arguments += shlex.split(os.environ.get("CMAKE_ARGS", ""))
    sm = "sm_" + options.arch.replace(".", "")
    nvcc = ["nvcc", "-O2", f"-arch={sm}", "-shared", "-Xcompiler=-fPIC"]
    nvcc += [f"-I{options.cub}"] if options.cub else []
    steps: dict[str, Command] = {
        "configure": ["cmake", "-S.", "-B", WORK, "-GNinja", *arguments],
        "compile": ["cmake", "--build", WORK, "-j", os.environ.get("MAX_JOBS", str(CORES))],
        "clear": ["cmake", "-E", "rm", "-rf", PACKAGE],
        "copy": ["cmake", "-E", "copy_directory", "python/dimwise", PACKAGE],
        "install": ["cmake", "--install", WORK, "--prefix", PACKAGE, "--strip"],
        "CUB": [*nvcc, "benchmarks/cub_peer.cu", "-o", CUB],
    }
    steps = ({} if options.built else steps) | {"import": [sys.executable, "-m", "dimwise"]}
    # The copy may hold an editable build's libraries, which must not pass as up to date.
    return Stage(steps, limit(480), Order.UNTIL_ONE_FAILS, (), {"CMAKE_INSTALL_ALWAYS": "1"})


def emulator_stage() -> Stage:
    device, torch_dir = EMULATOR / "simulated", f"-DDIMWISE_TORCH_DIR={Path(torch.__file__).parent}"
    steps: dict[str, Command] = {
        "configure": ["cmake", "-Stests/emulator", "-B", EMULATOR, "-GNinja"],
        "compile": ["cmake", "--build", EMULATOR, "-j", os.environ.get("MAX_JOBS", str(CORES))],
        "configure the device": ["cmake", "-Stests/simulated", "-B", device, "-GNinja", torch_dir],
        "compile the device": ["cmake", "--build", device],
    }
    return Stage(steps, limit(240), Order.UNTIL_ONE_FAILS)


def testing_stages(options: Options) -> dict[str, Stage]:
    pytest = [sys.executable, "-m", "pytest", "-pgpu_check_pytest", "-pno:cacheprovider", "-q"]
    pytest += ["--tb=short", "--no-summary", "--maxfail=10", f"--only={options.only}"]
    # A file that fails to import must not stop the other tests, and a test that hangs is named.
    pytest += ["--continue-on-collection-errors", f"-ofaulthandler_timeout={limit(45)}"]

    def shares(paths: Command, most: int) -> dict[str, Command]:
        count = min(most, CORES)
        names = [f"{share + 1}/{count}" for share in range(count)]
        return {name: [*pytest, f"--share={name}", *paths] for name in names}

    def stage(steps: dict[str, Command], seconds: int, **more: str) -> Stage:
        environment = {"OMP_NUM_THREADS": "1", **more}
        needs = ["build"]
        if options.dry_run:
            needs.append("emulator")
            environment["DIMWISE_TEST_EMULATOR"] = str(EMULATOR / "libemulator.so")
        return Stage(
            steps, limit(seconds), Order.TOGETHER, tuple(needs), environment, r"\d+ passed"
        )

    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--print-limit=10"]
    sanitizer += ["--kernel-name", "kns=dimwise"]
    # Nine at most, since each takes one of compute-sanitizer's ten ports.
    sanitized: dict[str, Command] = {
        f"{tool} {share}": [*sanitizer, f"--tool={tool}", *command]
        for tool in SANITIZERS
        for share, command in shares([SMOKE], max(1, min(3, CORES // 3))).items()
    }
    return {
        "smoke": stage(shares([SMOKE], 8), 90),
        "tests": stage(shares(TESTS, 12), 480),
        "streams": stage(shares(["tests/gpu/test_on_a_card.py"], 4), 180),
        # With no caching, the end of a tensor is the end of an allocation.
        "sanitizer": stage(sanitized, 420, PYTORCH_NO_CUDA_MEMORY_CACHING="1"),
    }


def timing_stages(options: Options) -> dict[str, Stage]:
    bench = [sys.executable, "benchmarks/gpu.py", options.only]
    tuner = [sys.executable, "benchmarks/gpu_tuner.py", options.only]
    if options.dry_run:
        tiny = "--cases=tests/gpu/tiny-cases.csv"
        bench += ["--device=cpu", tiny]
        tuner += [f"--emulator={EMULATOR}/libemulator.so", tiny, "--numbers", "enough_blocks"]
    eager: dict[str, Command] = {
        "forward": [*bench, f"--cub={CUB}"],
        "calls": [*bench, "--calls"],
        "backward": [*bench, "--backward"],
    }
    compiled: dict[str, Command] = {
        "forward": [*bench, "--compile"],
        "backward": [*bench, "--compile", "--backward"],
    }
    return {
        "bench": Stage(eager, limit(300), needs=("build",)),
        "bench-compile": Stage(compiled, limit(540), needs=("build",)),
        "tune": Stage(
            {"sweep": tuner}, limit(300), needs=("build", *["emulator"] * options.dry_run)
        ),
    }


def all_stages(options: Options) -> dict[str, Stage]:
    builds = {"build": build_stage(options), "emulator": emulator_stage()}
    return builds | testing_stages(options) | timing_stages(options)


def prepare_environment(options: Options) -> None:
    os.chdir(ROOT)
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    path = [Path(sys.executable).parent, os.environ.get("PATH", os.defpath), toolkit]
    brought = options.prebuilt / "python"  # for packages that the machine lacks
    modules = [PACKAGE.parent, ROOT / "tools", brought, os.environ.get("PYTHONPATH")]
    os.environ.setdefault("CCACHE_BASEDIR", str(ROOT))
    os.environ.update(
        PATH=os.pathsep.join(map(str, path)),
        PYTHONPATH=os.pathsep.join(str(folder) for folder in modules if folder),
        TORCH_CUDA_ARCH_LIST=options.arch,
        DIMWISE_TEST_DEVICE="simulated" if options.dry_run else "cuda",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",  # The machine may have unrelated plugins.
    )


def parse_options() -> Options:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", help=f"any of {', '.join(STAGES)}; all by default")
    add("--results", type=Path, required=True, help="the folder for summary.txt and log.txt")
    add("--prebuilt", type=Path, default=ROOT / "build/prebuilt", help="where kernels are kept")
    add("--arch", help="the compute capability to build for; the card's, or else 9.0")
    add("--minutes", type=float, default=9.5, help="the limit for this call; 9.5 by default")
    add("--only", default="", help="only tests and cases that match this regex")
    add("--built", action="store_true", help="use the package of an earlier build, as it is")
    add("--cub", type=Path, help="the headers of a newer CUB than nvcc's, to be timed beside")
    add("--dry-run", action="store_true", help="rehearse with no card")
    options = Options(**vars(parser.parse_intermixed_args()))

    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"no stage is called {', '.join(unknown)}; there are {', '.join(STAGES)}")
    if not options.dry_run and not torch.cuda.is_available():
        parser.error("torch sees no GPU; --dry-run runs what needs none")
    capability = (9, 0) if options.dry_run else torch.cuda.get_device_capability()
    options.arch = options.arch or "{}.{}".format(*capability)
    options.results, options.prebuilt = options.results.resolve(), options.prebuilt.resolve()
    return options


def main() -> int:
    options = parse_options()
    prepare_environment(options)
    results = Results(options.results)
    machine = "A dry run, with no GPU" if options.dry_run else torch.cuda.get_device_name()
    results.summarise(f"{machine}; torch {torch.__version__}; cores: {CORES}")
    wanted = options.stages or STAGES
    if options.dry_run and not options.stages:
        wanted = [name for name in STAGES if name not in NEED_A_CARD]
        results.summarise(f"{' and '.join(NEED_A_CARD)}: left out, as they need a card")
    passed = run_stages(all_stages(options), wanted, 60 * options.minutes, results)
    print(f"the results are in {options.results}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
