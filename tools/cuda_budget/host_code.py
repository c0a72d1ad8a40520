"""Compiles kernels for the tracer, and reads back where their source lines and loops ended up."""

import bisect
import functools
import platform
import re
from dataclasses import dataclass, field
from pathlib import Path

from .source import FLAGS, ROOT, Line, names_of, output_of

# Unoptimised, so that the code branches and loads just where the source does.
HOOKS = ["-O0", "-g1", "-fsanitize=kernel-address", "-fsanitize-coverage=trace-pc"]
BLOCK_HOOK = "__sanitizer_cov_trace_pc"
GCC = ["g++", *FLAGS, "-fPIC", "-fvisibility=hidden"]
FUSED = ["-mfma"] if platform.machine() == "x86_64" else []

LISTING = re.compile(
    r"^(?P<start>\w+) <(?P<symbol>.*)>:$"
    r"|^(?P<file>/.*):(?P<line>\d+)"
    r"|^ +(?P<place>\w+):\t(?:.*\s(?P<target>[0-9a-f]+) <(?P<name>.*)>$)?",
    re.MULTILINE,
)


@dataclass
class Function:
    """A compiled function. A basic block is known by the address that its hook returns to."""

    symbol: str
    blocks: list[int] = field(default_factory=list)
    lines: dict[Line, set[int]] = field(default_factory=dict)  # the blocks with code from each
    # The innermost loop around each line, as its condition's line and its body's first block.
    loops: dict[Line, tuple[Line, int]] = field(default_factory=dict)

    def close_loop(self, condition: Line, target: int) -> None:
        """Takes note of a jump back to `target`, from the end of the code read so far."""
        body = self.blocks[bisect.bisect(self.blocks, target)]
        for line, blocks in self.lines.items():
            if line == condition or min(blocks) >= body:
                self.loops.setdefault(line, (condition, body))


@dataclass
class HostCode:
    library: Path  # its `runners` run the kernels, in order
    functions: dict[int, Function]  # by each of their blocks
    calls: dict[int, Line]  # by the place that each returns to

    @functools.cached_property
    def lines(self) -> set[Line]:
        return {line for function in self.functions.values() for line in function.lines}


def disassemble(library: Path) -> HostCode:
    code = HostCode(library, {}, {})
    line = target_line = ("", 0)
    target_name = ""  # of the last instruction, if that was a call or a jump
    for found in LISTING.finditer(output_of("objdump", "-dl", "--no-show-raw-insn", library)):
        if found["symbol"]:
            function, start = Function(found["symbol"]), int(found["start"], 16)
            continue
        if found["file"]:
            line = found["file"], int(found["line"])
            continue
        place = int(found["place"], 16)
        if target_name:
            code.calls[place] = target_line
        if target_name == BLOCK_HOOK:
            function.blocks.append(place)
            code.functions[place] = function
        target_name, target_line = found["name"] or "", line
        if not function.blocks or target_name == BLOCK_HOOK:
            continue
        function.lines.setdefault(line, set()).add(function.blocks[-1])
        if target_name and start < (target := int(found["target"], 16)) < place:
            function.close_loop(line, target)
    return code


def compile_traced(includes: str, symbols: list[str], folder: Path) -> HostCode:
    source, kernels, library = (folder / f"traced.{end}" for end in ("cpp", "o", "so"))
    runners = ", ".join(f"simt::run<{name}>" for name in names_of(symbols))
    source.write_text(
        f'#include "emulator/platform.h"\n#include "emulator/tracer.h"\n{includes}'
        f'[[gnu::visibility("default")]] simt::Runner runners[] = {{{runners}}};\n'
    )
    output_of(*GCC, *HOOKS, *FUSED, "-c", source, "-o", kernels)
    tracer = [ROOT / "tests/emulator" / file for file in ("tracer.cpp", "simt.cpp")]
    # A hook reads its own frame, which a sibling call would give up.
    output_of(
        *GCC, "-O2", "-fno-optimize-sibling-calls", "-shared", *tracer, kernels, "-o", library
    )
    return disassemble(library)
