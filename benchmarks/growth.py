"""How time and peak memory grow when a case's first dim is made ten times as long. Linux only."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import dimwise
from cases import Case, load_cases
from harness import CommandLine, Options, Row, race

# The default is one case of each kind of loop, too large for the cache, so that time can be linear.
USUAL = r"^(var (33|8192x4096 dim .$|4194)|cumsum (33|8192x4096 dim .$)|cummax.*1$|diff |logsumexp)"


_Call = Callable[[Tensor], object]


def _runs(x: Tensor) -> Any:
    return dimwise.groupby(x, dim=0, offsets=torch.arange(0, len(x) + 1, 64))


def _months(x: Tensor) -> Any:
    return dimwise.groupby(x, torch.arange(len(x)) % 12, 0)


# Ops that the table of cases lacks. They run along the first dim of a 4096 x 4096 input.
OTHERS: dict[str, _Call] = {
    "kurtosis": partial(dimwise.kurtosis, dim=0),
    "correlation": lambda x: dimwise.correlation(x, x, 0),
    "ffill": partial(dimwise.ffill, dim=0),
    "cumulative_trapezoid": partial(dimwise.cumulative_trapezoid, dim=0),
    "rolling std": lambda x: dimwise.rolling(x, 20, 0).std(),
    "expanding var": lambda x: dimwise.expanding(x, 0).var(),
    "ewm mean": lambda x: dimwise.ewm(x, 0, span=20).mean(),
    "labels var": lambda x: _months(x).var(),
    "offsets cumsum": lambda x: _runs(x).cumsum(),
    "median of all": dimwise.median,
    "rolling median": lambda x: dimwise.rolling(x, 5, 0).median(),
    "offsets median": lambda x: _runs(x).median(),
    "Moments.update": lambda x: dimwise.Moments(4096).update(x),
}


def resident_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[1]) << 10 if found else 0


def measure(case: Case | str, options: Options) -> Row:
    x = case.make_input() if isinstance(case, Case) else torch.randn(4096, 4096)
    inputs = {"small": x, "large": x.repeat(10, *[1] * (x.dim() - 1))}
    call = case.bind(dimwise, x) if isinstance(case, Case) else OTHERS[case]
    peaks = {}
    for name, given in inputs.items():
        Path("/proc/self/clear_refs").write_text("5")
        before = resident_bytes("VmHWM")
        call(given)
        peaks[name] = given.nbytes + resident_bytes("VmHWM") - before
    seconds = race({name: partial(call, given) for name, given in inputs.items()}, options.rounds)
    return {
        "peak MB": peaks["small"] / 1e6,
        "time x10 / x1": seconds["large"] / seconds["small"],
        "peak x10 / x1": peaks["large"] / peaks["small"],
    }


if __name__ == "__main__":
    os.environ["DIMWISE_SPARE_MEMORY"] = "0"  # Reused pages would hide a result from the peak.
    command = CommandLine(__doc__, rounds=7)
    cases: list[Case | str] = [*load_cases(command.parse_args().pattern or USUAL), *OTHERS]
    command.run(cases, measure)
