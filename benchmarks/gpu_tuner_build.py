"""Reads tuning.h and the cases, and compiles gpu_tuner.cu with other numbers."""

import csv
import math
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TUNING = ROOT / "csrc/cuda/tuning.h"
HARNESS = ROOT / "benchmarks/gpu_tuner.cu"

# float16 would repeat bfloat16, and every further dtype is more to compile.
ELEMENTS = {"float32": "float", "bfloat16": "BFloat16"}
SWEPT = re.compile(r"(?P<dot>\.?)(?P<name>\w+) = (?P<value>\d+)[;,] +// sweep:(?P<values>[ \d]+)")

Setting = dict[str, int]


@dataclass(frozen=True)
class Number:
    name: str
    value: int
    candidates: tuple[int, ...]
    is_compiled_in: bool  # a constant, and not a field of kTuning


@dataclass(frozen=True)
class Workload:
    op: str
    dtype: str
    shape: tuple[int, int, int]  # the sizes before, of and after the dim
    label: str

    @property
    def kernel(self) -> str:
        return f"op::{self.op}<{ELEMENTS[self.dtype]}>"


def read_numbers(header: str) -> list[Number]:
    return [
        Number(m["name"], int(m["value"]), tuple(map(int, m["values"].split())), not m["dot"])
        for m in SWEPT.finditer(header)
    ]


def with_setting(header: str, setting: Setting) -> str:
    def rewritten(line: re.Match[str]) -> str:
        return line[0].replace(f"= {line['value']}", f"= {setting[line['name']]}", 1)

    return SWEPT.sub(rewritten, header)


def read_workloads(tables: list[Path], pattern: str) -> list[Workload]:
    """The cases that the harness can run: along one dim of a dense tensor, or over all of it."""
    ops = re.findall(r"struct (\w+) : (?:Reduces|Walks)", HARNESS.read_text())
    workloads = []
    for row in (row for table in tables for row in csv.DictReader(table.read_text().splitlines())):
        op, dim, dtype = row["op"], row["dim"], row["dtype"]
        label = f"{op} {row['shape']} dim {dim} {dtype}".removesuffix(" float32")
        sizes = list(map(int, row["shape"].split("x")))
        if dim == "all" and op != "gradient":  # which takes each dim in turn
            sizes, dim = [math.prod(sizes)], "0"
        is_plain = dim.isdigit() and row["layout"] == "contiguous"
        if is_plain and op in ops and dtype in ELEMENTS and re.search(pattern, label):
            at = int(dim)
            shape = math.prod(sizes[:at]), sizes[at], math.prod(sizes[at + 1 :])
            workloads.append(Workload(op, dtype, shape, label))
    return workloads


def kernels_of(workloads: list[Workload]) -> list[str]:
    return sorted({workload.kernel for workload in workloads})


def nvcc_command(arch: str) -> list[str | Path]:
    """With the product's flags."""
    nvcc = Path(home, "bin/nvcc") if (home := os.environ.get("CUDA_HOME")) else "nvcc"
    return [nvcc, "-O2", f"-arch={arch}", "--fmad=false", "--expt-relaxed-constexpr", HARNESS]


def emulator_command() -> list[str | Path]:
    tests = ROOT / "tests"
    flags = ["-fno-strict-aliasing", f"-I{tests}", f"-I{tests}/gpu/host_runtime"]
    flags += ["-include", "emulator/platform.h"]
    return ["c++", *flags, "-xc++", HARNESS, tests / "emulator/simt.cpp"]


def build(compiler: list[str | Path], setting: Setting, kernels: list[str], folder: Path) -> Path:
    """Raises CalledProcessError if the kernels do not compile with these numbers."""
    header = TUNING.read_text()
    fields = [number.name for number in read_numbers(header) if not number.is_compiled_in]
    (folder / "cuda").mkdir(parents=True)
    (folder / "cuda/tuning.h").write_text(
        with_setting(header, setting).replace("constexpr Tuning kTuning", "Tuning kTuning")
    )
    (folder / "tuned.h").write_text(
        f"const std::array kWorkloads{{{', '.join(f'&time_workload<{k}>' for k in kernels)}}};\n"
        "Tuning read_tuning(std::istream& in) {\n"
        "  Tuning read = kTuning;\n"
        f"  in{''.join(f' >> read.{field}' for field in fields)};\n"
        "  return read;\n"
        "}\n"
    )
    program = folder / "harness"
    flags = ["-std=c++20", "-DNDEBUG", "-DDIMWISE_TARGET=tuned", f"-I{folder}", f"-I{ROOT}/csrc"]
    command = [*compiler, ROOT / "csrc/core/plan.cpp", *flags, "-o", program]
    subprocess.run(command, check=True, capture_output=True, text=True)
    return program
