"""The check for register spills, given a made-up report from ptxas."""

import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[2] / "tools/refuse_spills.py"

FLOAT = "_ZN7dimwise4cuda9scan_rowsINS0_6CumsumIfEEEEvNS0_7ScanJobIT_EE"
HALF = FLOAT.replace("IfE", "INS_4HalfEE")
COMPLEX = FLOAT.replace("IfE", "INS_7ComplexIfEEE")


@pytest.mark.parametrize(
    ("spills", "status"),
    [({FLOAT: 0, COMPLEX: 8}, 0), ({FLOAT: 8}, 1), ({FLOAT: 0, HALF: 16}, 1), ({}, 1)],
)
def test_status(spills, status):
    report = "".join(
        f"ptxas info    : Compiling entry function '{name}' for 'sm_90'\n"
        f"ptxas info    : Function properties for {name}\n"
        f"    {size} bytes stack frame, {size} bytes spill stores, {size} bytes spill loads\n"
        for name, size in spills.items()
    )
    compiler = [sys.executable, "-c", f"import sys; sys.stderr.write({report!r})"]
    assert subprocess.run([sys.executable, TOOL, *compiler], check=False).returncode == status
