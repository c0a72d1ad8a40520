"""The methods of the extents are those of the table of statistics, and pass on every argument."""

import dataclasses
import inspect
import pickle

import pytest
import torch

import dimwise as dw
from dimwise._core.registry import STATISTICS, argument_names, operators

X = torch.tensor([1.0, 3, 2])
EXTENTS = {
    "rolling": dw.rolling(X, 2),
    "expanding": dw.expanding(X),
    "ewm": dw.ewm(X, alpha=0.5),
    "group": dw.groupby(X, torch.tensor([0, 1, 0])),
}
each_kind = pytest.mark.parametrize("kind", EXTENTS)


def ops_of(kind):
    public = [op for op in operators() if op.form == "functional" and not op.is_private]
    return {op.statistic: op.name for op in public if op.extent_kind == kind}


@each_kind
def test_there_is_a_method_for_each_op_and_no_other(kind):
    """A declaration in a class whose extents lack the op would be inherited with no body."""
    methods = inspect.getmembers(type(EXTENTS[kind]), inspect.isfunction)
    in_table = {row.name for row in STATISTICS.values() if kind in row.extents}
    if kind == "group":
        in_table |= {row.scan for row in STATISTICS.values() if row.scan} | {"broadcast"}
    extents = {"rolling", "expanding", "ewm"} if kind == "group" else set()
    composed = {"agg", "shift", "ffill", "bfill"} if kind == "group" else {"agg"}
    assert {name for name, _ in methods if name[0] != "_"} == in_table | extents | composed
    assert in_table == ops_of(kind).keys()


@each_kind
def test_every_argument_of_an_op_is_a_parameter_or_a_field(kind):
    fields = {field.name for field in dataclasses.fields(EXTENTS[kind])}
    derived = {"order", "q_dtype", "bounds"}
    composed = {"weights", "aweights"} | (set() if kind == "group" else {"fill_value", "state"})
    for name, op in ops_of(kind).items():
        parameters = inspect.signature(getattr(EXTENTS[kind], name)).parameters
        assert set(parameters) - composed == {*argument_names(op), "out"} - fields - derived, op


@each_kind
def test_a_pickle_names_the_public_class(kind):
    saved = pickle.dumps(EXTENTS[kind])
    assert b"dimwise._" not in saved
    assert pickle.loads(saved).sum()[-1] == EXTENTS[kind].sum()[-1]
