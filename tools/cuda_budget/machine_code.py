"""Compiles kernels for a card, and reads back their instructions, registers and shared memory."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from triton import knobs  # it comes with torch, and brings NVIDIA's disassemblers

from .source import FLAGS, Chain, names_of, output_of

# As in CMakeLists.txt. Line numbers do not change the code.
NVCC = ["nvcc", *FLAGS, "--fmad=false", "--expt-relaxed-constexpr", "-DNDEBUG", "-lineinfo"]

LISTING = re.compile(
    r'^\s*//## File "(?P<file>[^"]+)", line (?P<line>\d+)'
    r"|^\s*/\*\w+\*/\s+(?P<guard>@\S+ )?(?P<opcode>[\w.]+)(?P<operands>.*);"
    r"|^(?P<label>\S+):$",
    re.MULTILINE,
)
RESOURCES = re.compile(r"Function (\w+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)")


@dataclass(frozen=True, eq=False)
class Instruction:
    opcode: str
    operands: str
    is_guarded: bool
    lines: Chain
    labels: tuple[str, ...]

    @cached_property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    @cached_property
    def callee(self) -> str | None:
        found = re.search(r"`\(([^.].*)\)", self.operands) if self.name == "CALL" else None
        return found[1] if found else None

    @cached_property
    def is_float64(self) -> bool:
        """Whether it takes the float64 unit, as any conversion of a 64-bit value does."""
        return bool(
            re.match(r"D(ADD|MUL|FMA|SETP|MNMX)|(F2F|F2I|I2F|FRND|MUFU)\..*64", self.opcode)
        )

    @property
    def width(self) -> int:
        """The bytes that a load or a store moves for each thread."""
        bits = re.search(r"\.[US]?(8|16|64|128)\b", self.opcode)
        return int(bits[1]) // 8 if bits else 4


Code = tuple[Instruction, ...]


@dataclass(frozen=True)
class Kernel:
    symbol: str
    registers: int
    local_bytes: int
    shared_bytes: int
    functions: dict[str, Code]  # by symbol; its own, and those that it calls, are among them


def read_functions(listing: str) -> dict[str, Code]:
    functions: dict[str, list[Instruction]] = {}
    lines: Chain = ()
    new_lines: Chain = ()
    labels: tuple[str, ...] = ()
    for found in LISTING.finditer(listing):
        if found["file"]:
            new_lines = ((found["file"], int(found["line"])), *new_lines)
        elif found["opcode"]:
            if new_lines:  # The listing may omit the callers shared with the previous instruction.
                shared = lines.index(new_lines[0]) if new_lines[0] in lines else 0
                lines = lines[:shared] + new_lines
            guarded = bool(found["guard"])
            instruction = Instruction(found["opcode"], found["operands"], guarded, lines, labels)
            next(reversed(functions.values())).append(instruction)
            new_lines = labels = ()
        elif found["label"].startswith("."):
            labels += (found["label"],)
        else:
            functions[found["label"]], lines = [], ()
    return {symbol: tuple(code) for symbol, code in functions.items()}


def compile_for(arch: str, includes: str, symbols: list[str], folder: Path) -> dict[str, Kernel]:
    source, cubin = folder / f"{arch}.cu", folder / f"{arch}.cubin"
    addresses = ", ".join(f"(void*){name}" for name in names_of(symbols))
    source.write_text(f"{includes}void* kernels[] = {{{addresses}}};\n")
    output_of(*NVCC, f"-arch={arch}", "-cubin", source, "-o", cubin)
    functions = read_functions(output_of(knobs.nvidia.nvdisasm.path, "-c", "-gi", cubin))
    resources = RESOURCES.findall(output_of(knobs.nvidia.cuobjdump.path, "-res-usage", cubin))
    return {
        symbol: Kernel(symbol, int(registers), int(local), int(shared), functions)
        for symbol, registers, local, shared in resources
    }
