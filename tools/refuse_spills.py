#!/usr/bin/env python3
"""A compiler launcher for nvcc that fails if a float32, float16 or bfloat16 kernel spills.

Use it with CMAKE_ARGS=-DCMAKE_CUDA_COMPILER_LAUNCHER=<this file>.
"""

import re
import subprocess
import sys

KERNEL = re.compile(
    r"Compiling entry function '(\w+)'.*?Function properties for \1\s.*?(\d+) bytes spill stores",
    re.DOTALL,
)
# In a mangled name: an algorithm whose first template argument is float, Half or BFloat16.
NARROW_FLOAT = re.compile(r"(?<!7Complex)I(f|NS_4HalfE|NS_8BFloat16E)")


def narrow_float_kernels(report: str) -> dict[str, int]:
    """The bytes that each spills, from what `ptxas -v` printed."""
    return {
        name: int(spilled) for name, spilled in KERNEL.findall(report) if NARROW_FLOAT.search(name)
    }


def main(command: list[str]) -> int:
    done = subprocess.run([*command, "-Xptxas=-v"], stderr=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        print(done.stderr, file=sys.stderr)
        return done.returncode
    kernels = narrow_float_kernels(done.stderr)
    if not kernels:
        print(f"found no kernels in ptxas's report:\n{done.stderr}", file=sys.stderr)
        return 1
    for name, spilled in kernels.items():
        if spilled:
            print(f"error: {name} spills {spilled} bytes", file=sys.stderr)
    print(
        f"{sum(not spilled for spilled in kernels.values())} of {len(kernels)} kernels do not spill"
    )
    return int(any(kernels.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
