"""How time and peak memory grow when a case's first dim is made ten times as long. Linux only."""

import argparse
import os
import re
from functools import partial
from pathlib import Path

import dimwise
from cases import Case, load_cases
from timing import describe_build, race, table

# One of each kind of loop. A case that fits the cache would not grow linearly, whatever the code.
USUAL = r"^(var (33|8192x4096 dim .$|4194)|cumsum (33|8192x4096 dim .$)|cummax.*1$|diff |logsumexp)"


def resident_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[1]) << 10 if found else 0


def measure(case: Case) -> dict[str, float | None]:
    x = case.make_input()
    inputs = {"small": x, "large": x.repeat(10, *[1] * (x.dim() - 1))}
    call = case.bind(dimwise, x)
    peaks = {}
    for name, given in inputs.items():
        Path("/proc/self/clear_refs").write_text("5")
        before = resident_bytes("VmHWM")
        call(given)
        peaks[name] = given.nbytes + resident_bytes("VmHWM") - before
    seconds = race({name: partial(call, given) for name, given in inputs.items()}, 7)
    return {
        "peak MB": peaks["small"] / 1e6,
        "time x10 / x1": seconds["large"] / seconds["small"],
        "peak x10 / x1": peaks["large"] / peaks["small"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="the cases that match this regex")
    cases = load_cases(parser.parse_args().pattern or USUAL)
    if not cases:
        parser.error("no case matches")
    os.environ["DIMWISE_SPARE_MEMORY"] = "0"  # or one result would hide in the pages of another
    describe_build()
    for line in table(cases, measure):
        print(line, flush=True)


if __name__ == "__main__":
    main()
