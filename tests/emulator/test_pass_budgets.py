"""The budgets of whole passes: how launches and traffic are counted, and when they fail."""

import json

import pytest

pytest.importorskip("triton")

from cases import GPU_TABLES, load_cases
from cuda_budget.launches import Pass, Passes
from cuda_budget.passes import Counted, pass_figures
from cuda_budget.targets import CEILINGS, ROW_VARIANCE, SCORED, TARGETS, hold, is_long_row_variance
from simulated import Event

CASES = [case for table in GPU_TABLES for case in load_cases("", table)]
LAUNCHES, TRAFFIC = "backward launches", "backward traffic"


def made_up(kernels, others=()):
    """A pass of kernels that move so many bytes, and of other events by their kinds and bytes."""
    events = [Event("kernel", "", 0, 0, 1, 0, False) for _ in kernels]
    events += [Event(kind, "", read, written, 0, 0, False) for kind, read, written in others]
    return Pass(events, [Counted(moved, None) for moved in kernels])


def test_memsets_and_torch_s_ops_count_and_backward_pays_for_what_forward_saves():
    passes = Passes(
        forward=made_up([1000]),
        tensors=[],
        under_autograd=made_up([1200], [("torch", 200, 100)]),
        backward=made_up([2000], [("clear", 0, 50), ("torch", 300, 150)]),
        least_backward_bytes=2000,
    )
    assert pass_figures(passes) == {
        "forward launches": 1,
        "launches under autograd": 2,
        LAUNCHES: 3,
        TRAFFIC: (2500 + 500) / 2000,
    }


def test_a_cheaper_forward_under_autograd_earns_backward_nothing():
    passes = Passes(made_up([1000]), [], made_up([500]), made_up([2000]), 2000)
    assert pass_figures(passes)[TRAFFIC] == 1


KNOWN = {"amax": {LAUNCHES: 8, TRAFFIC: 1.5}, "rolling": {LAUNCHES: 2}}


@pytest.fixture
def record(tmp_path):
    path = tmp_path / "ceilings.json"
    path.write_text(json.dumps(KNOWN))
    return path


@pytest.mark.parametrize(
    ("case", "name", "figure", "status"),
    [
        ("var", LAUNCHES, 3, 0),
        ("var", LAUNCHES, 4, 1),
        ("var", TRAFFIC, 1.11, 1),
        ("var", ROW_VARIANCE, 2.6, 1),
        ("amax", LAUNCHES, 8, 0),
        ("amax", LAUNCHES, 9, 1),
        ("amax", TRAFFIC, 1.51, 0),
        ("amax", TRAFFIC, 1.6, 1),
        ("amax", "forward launches", 3, 1),
        ("rolling", LAUNCHES, 2, 0),
        ("rolling", LAUNCHES, 3, 1),  # It is within the target, but it has risen.
        ("rolling", TRAFFIC, 1.0, 1),  # It has not been recorded.
    ],
)
def test_a_miss_fails_unless_it_is_known_and_no_worse(record, case, name, figure, status):
    assert hold({case: {name: figure}}, {"rolling"}, False, record) == status
    assert json.loads(record.read_text()) == KNOWN


@pytest.mark.parametrize(("launches", "traffic", "status"), [(0, 0.0, 0), (1, 0.5, 1), (1, 1.0, 0)])
def test_less_than_the_least_traffic_is_a_miscount(record, launches, traffic, status):
    assert hold({"sum": {LAUNCHES: launches, TRAFFIC: traffic}}, set(), False, record) == status


def test_recording_tightens_known_misses(record):
    figures = {"amax": {LAUNCHES: 3, TRAFFIC: 1.25}, "rolling": {LAUNCHES: 40}}
    assert hold(figures, {"rolling"}, True, record) == 0
    assert json.loads(record.read_text()) == {"amax": {TRAFFIC: 1.25}, "rolling": {LAUNCHES: 40}}
    assert hold({"amax": {LAUNCHES: 4}}, set(), False, record) == 1


@pytest.mark.parametrize("case", ["amax", "var"])
def test_recording_does_not_accept_a_new_miss(record, case):
    assert hold({case: {LAUNCHES: 9}}, set(), True, record) == 1
    assert json.loads(record.read_text()) == KNOWN


def test_ceilings_name_cases_and_targets_that_exist():
    ceilings = json.loads(CEILINGS.read_text())
    assert set(ceilings) <= {*map(str, CASES), SCORED}
    assert {name for row in ceilings.values() for name in row} <= set(TARGETS)


def test_the_variance_target_covers_long_rows_of_float32():
    covered = {str(case) for case in CASES if is_long_row_variance(case)}
    assert {"var 8192x4096 dim 1", "var 8192x4095 dim 1", "var 33554432 dim all"} <= covered
    assert (
        not {"var 8192x4096 dim 0", "var 4194304x8 dim 1", "var 8192x4096 dim 1 float16"} & covered
    )
