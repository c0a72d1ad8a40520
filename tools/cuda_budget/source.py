"""C++ that instantiates only some kernels, which compiles far faster than all of them."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# One namespace for both compilers, so that a kernel has one symbol.
FLAGS = [
    "-std=c++20",
    f"-I{ROOT}/csrc",
    f"-I{ROOT}/tests",
    "-DDIMWISE_TARGET=emulated",
    "-DDIMWISE_GPU",
]

# A file's name and a line's number.
Line = tuple[str, int]
# The lines of some nested calls, outermost first, and then a line of the innermost function.
Chain = tuple[Line, ...]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def product_includes() -> str:
    """The headers of every family's kernels."""
    sources = sorted(ROOT.glob("csrc/ops/*/kernel.cpp"))
    return "".join(source.read_text().partition("\nnamespace")[0] for source in sources)


def names_of(symbols: Iterable[str]) -> list[str]:
    return output_of("c++filt", "--no-params", *symbols).splitlines()
