"""Runs clang-tidy on each C++ file in some build folders, once and in parallel."""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def main(builds: list[Path]) -> int:
    commands = {}
    for build in builds:
        for entry in json.loads((build / "compile_commands.json").read_text()):
            # The CUDA kernels are read as the emulator compiles them, and the CPU's for one ISA.
            if "--fmad" not in entry["command"] and "=avx512" not in entry["command"]:
                without_gcc_flags = re.sub(
                    r" -(m(move|store)-max=|-param=|fira-)\S+", "", entry["command"]
                )
                commands[entry["file"]] = entry | {"command": without_gcc_flags}

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "compile_commands.json").write_text(json.dumps(list(commands.values())))
        tidy = [str(Path(sys.executable).with_name("clang-tidy")), "--quiet", "-p", folder]

        def passes(file: str) -> bool:
            done = subprocess.run([*tidy, file], capture_output=True, text=True, check=False)
            if done.returncode:
                print(done.stdout, done.stderr, flush=True)
            return done.returncode == 0

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results = list(pool.map(passes, commands))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main([Path(build) for build in sys.argv[1:]]))
