"""Every row of the manual's tables for users of other libraries, against what it replaces.

pytorch_scatter takes minutes to compile, and some of xarray's methods need numbagg, so their
results are stored. Where both are installed, `python test_porting_tables.py` records them again.
"""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import dimwise as dw

pd, xr = pytest.importorskip("pandas"), pytest.importorskip("xarray")

ROOT = Path(__file__).parents[2]
STORED = Path(__file__).parent / "stored/porting-tables.json"
NEEDS_NUMBAGG = ("a.rolling_exp", "a.ffill")


def rows(page, library):
    """(their code, ours) for each row of the tables that have a column for the library."""
    found = []
    for table in re.findall(r"(?:^\|.*\n)+", (ROOT / "docs" / page).read_text(), re.MULTILINE):
        head, _, *body = ([c.strip() for c in row.split("|")[1:-1]] for row in table.splitlines())
        if library in head and head[-1] == "dimwise":
            cells = [(row[head.index(library)], row[-1]) for row in body]
            found += [(theirs.strip("`"), ours.strip("`")) for theirs, ours in cells if theirs]
    assert found, (page, library)
    return found


def each_row(page, library):
    return pytest.mark.parametrize(("theirs", "ours"), rows(page, library))


def values(steps):
    """Column 0 has no gaps, column 1 one, and column 2 a run of them from its start."""
    x = (torch.arange(steps * 3.0, dtype=torch.float64).view(steps, 3) ** 2).sin() * 5
    x[9, 1] = x[:3, 2] = x[steps // 2 : steps // 2 + 3, 2] = math.nan
    return x


def groups(skipna):
    """Two groups are empty, one has one value, and in column 2 one has only NaN."""
    ptr = torch.tensor([0, 3, 3, 4, 12, 20, 20])
    x, labels, n = values(20), torch.repeat_interleave(ptr.diff()), len(ptr) - 1
    given = {"dw": dw, "torch": torch, "x": x, "labels": labels, "n": n, "ptr": ptr, "y": x[-n:]}
    given |= {"zeros": x.new_zeros(n, 3), "index": labels[:, None].expand_as(x)}
    return [
        given | {"g": dw.groupby(x, labels, 0, n, skipna=skipna)},
        given | {"g": dw.groupby(x, offsets=ptr, dim=0, skipna=skipna)},
    ]


def series():
    x = values(70)
    a = xr.DataArray(x.numpy(), dims=("time", "site"))
    df = pd.DataFrame(x.numpy(), pd.to_datetime((np.arange(70) % 7 * 5 + 1).cumsum(), unit="m"))
    key = torch.arange(70) ** 2 % 3
    return {"dw": dw, "x": x, "df": df, "a": a, "hour": pd.Timedelta(hours=1), "key": key}


def assert_agree(ours, theirs, rtol=1e-9):
    assert ours.shape == np.shape(theirs)
    np.testing.assert_allclose(ours.numpy(), np.asarray(theirs), rtol=rtol, atol=1e-11)


@each_row("groups.md", "torch")
def test_groups_in_torch(theirs, ours):
    for given in groups(skipna=False):
        assert_agree(eval(ours, given), eval(theirs, given))


@each_row("groups.md", "pytorch_scatter")
def test_groups_in_pytorch_scatter(theirs, ours):
    stored = json.loads(STORED.read_text())
    for given in groups(skipna=False):
        # scatter_std adds 1e-6 to its divisor.
        assert_agree(eval(ours, given), stored[theirs], 1e-6 if "std" in theirs else 1e-9)


@each_row("groups.md", "pandas")
def test_groups_in_pandas(theirs, ours):
    for given in groups(skipna=True):
        keys = pd.Categorical.from_codes(given["labels"].numpy(), range(given["n"]))
        by = pd.DataFrame(given["x"].numpy()).groupby(keys, observed=False)
        assert_agree(eval(ours, given), eval(theirs, {"by": by}))


@pytest.mark.parametrize(
    ("theirs", "ours"), rows("moving.md", "pandas") + rows("moving.md", "xarray")
)
def test_moving_statistics(theirs, ours):
    is_stored = theirs.startswith(NEEDS_NUMBAGG)
    expected = json.loads(STORED.read_text())[theirs] if is_stored else eval(theirs, series())
    assert_agree(eval(ours, series()), expected)


if __name__ == "__main__":
    import numbagg
    import torch_scatter

    scope = series() | groups(skipna=False)[0] | vars(torch_scatter)
    calls = [code for code, _ in rows("groups.md", "pytorch_scatter")]
    calls += [code for code, _ in rows("moving.md", "xarray") if code.startswith(NEEDS_NUMBAGG)]
    stored = {"versions": {m.__name__: m.__version__ for m in (torch_scatter, xr, numbagg)}}
    stored |= {code: np.asarray(eval(code, scope)).tolist() for code in calls}
    STORED.write_text(json.dumps(stored) + "\n")
