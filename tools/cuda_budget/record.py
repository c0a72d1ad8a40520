"""Which budgets each case is known to meet. It must go on meeting those."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

RECORD = Path(__file__).with_name("met.json")

Met = dict[str, list[str]]


def write_rows(record: Path, rows: Mapping[str, object]) -> None:
    """Writes the rows as JSON, with a line for each case."""
    lines = (f"  {json.dumps(case)}: {json.dumps(rows[case])}" for case in sorted(rows))
    record.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def only_in(one: Met, other: Met) -> list[str]:
    pairs = ((case, budget) for case, budgets in one.items() for budget in budgets)
    return [f"{case}: {budget}" for case, budget in pairs if budget not in other.get(case, [])]


def settle(met: Met, pattern: str, accept: bool, record: Path = RECORD) -> int:
    """Compares the cases that match `pattern` with the record, and returns an exit status."""
    everything: Met = json.loads(record.read_text())
    before = {case: everything.pop(case) for case in list(everything) if re.search(pattern, case)}
    lost = only_in(before, met)
    print()
    for change in only_in(met, before):
        print(f"newly met by {change}")
    for change in lost:
        print(f"no longer met by {change}")
    if accept:
        write_rows(record, everything | met)
    return int(bool(lost) and not accept)
