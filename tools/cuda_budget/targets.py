"""Upper limits that every reduction, scan and stencil must keep, unless it is a known miss.

ceilings.json lists the known misses with their figures, which may not rise. Recording only lowers
or drops them, so a new one has to be written there by hand.

Windows, groups and selection have no such limits yet. The same file has all their figures, which
may not rise either, but recording accepts whatever they are.
"""

import json
import math
from pathlib import Path

import torch

from cases import Case

from .record import write_rows

CEILINGS = Path(__file__).with_name("ceilings.json")

ROW_VARIANCE, OUTSIDE = "row var instructions", "cases outside the four budgets"
SCORED = "the 75 scored cases"
TARGETS = {
    "forward launches": 2,
    "launches under autograd": 2,
    "backward launches": 3,
    "backward traffic": 1.1,
    ROW_VARIANCE: 2.5,  # for each byte, on either card
    OUTSIDE: 75 - 68,  # of SCORED
}
# A ratio from a sample of blocks moves this much when only the tiling changes.
SAMPLING_ERROR = 1.02
# A backward that launches anything cannot move a smaller share of its least traffic.
PLAUSIBLE = 0.9
LONG_ROW = 1024

Figures = dict[str, dict[str, float]]  # by case, then target


def is_long_row_variance(case: Case) -> bool:
    is_rows = case.dims in (None, (len(case.shape) - 1,)) and case.shape[-1] >= LONG_ROW
    return is_rows and case.op == "var" and case.dtype == torch.float32


def is_within(figure: float, ceiling: float) -> bool:
    return figure <= (ceiling if isinstance(figure, int) else ceiling * SAMPLING_ERROR + 0.005)


def hold(figures: Figures, untargeted: set[str], accept: bool, record: Path = CEILINGS) -> int:
    """Compares the figures with their targets and ceilings, and returns an exit status."""
    ceilings: Figures = json.loads(record.read_text())
    status = 0
    for case, row in figures.items():
        known = ceilings.setdefault(case, {})
        for name, figure in row.items():
            shown, ceiling = round(figure, 2), known.get(name)
            has_risen = ceiling is None or not is_within(figure, ceiling)
            if case in untargeted:
                known[name] = shown
                if has_risen:
                    was = "unrecorded" if ceiling is None else f"up from {ceiling}"
                    print(f"{case}: {name} {shown}, {was}")
                    status |= not accept
            elif name == "backward traffic" and row.get("backward launches") and figure < PLAUSIBLE:
                print(f"MISCOUNTED {case}: {name} {shown}, which is less than the least")
                status = 1
            elif figure <= TARGETS[name]:
                if known.pop(name, None) is not None:
                    print(f"newly met by {case}: {name}")
            elif has_risen:
                print(f"MISSED by {case}: {name} {shown}, over {ceiling or TARGETS[name]}")
                status = 1
            else:
                known[name] = min(shown, ceiling or math.inf)
                print(f"known miss of {case}: {name} {shown}")
    if accept:
        write_rows(record, {case: row for case, row in ceilings.items() if row})
    return status
