"""The traits that ops declare, against their schemas and against what they do."""

import inspect
import math
import operator
from functools import partial

import pytest
import torch

import dimwise as dw
from dimwise._core.registry import find_overload, operators, traits
from dimwise._extents.ops import FUNCTIONS as OF_EXTENTS
from op_table import OPS, WHOLE_DIM, each_op
from tensors import as_tuple, assert_identical

FUNCTIONAL = [op for op in operators() if op.form == "functional"]


def formals_of(name):
    """By the names that the public functions give them."""
    formals = find_overload(name)._schema.arguments
    return {"input" if formal.name == "self" else formal.name: formal for formal in formals}


def operands_of(op, x):
    return (x, x * x) if op.partner else (x,)


def test_every_schema_has_traits():
    names = [n for n in torch._C._dispatch_get_all_op_names() if n.startswith("dimwise::")]
    assert sorted(f"dimwise::{op.name}" for op in operators()) == sorted(names)


def test_every_public_op_has_a_row_in_the_op_table():
    public = {op.function for op in FUNCTIONAL if not op.is_private}
    assert public == {op.name for op in OPS.values()}


def test_public_functions_are_the_ops_that_are_not_private():
    functions = {name for name in dw.__all__ if hasattr(dw.Named, name)} | set(OF_EXTENTS)
    functions -= {"rolling", "expanding", "ewm", "groupby"}
    public = {op.function for op in operators() if not op.is_private}
    assert public == {name for name in functions if traits(name).form is not None}


@pytest.mark.parametrize("op", FUNCTIONAL, ids=lambda op: op.name)
def test_traits_name_arguments_of_the_schema(op):
    formals = formals_of(op.name)
    for name in filter(None, (op.subject, op.partner, *op.broadcasts)):
        assert str(formals[name].type) in ("Tensor", "Optional[Tensor]")
    assert op.per_slice in (None, *op.broadcasts)
    assert set(op.numbers) <= set(formals)
    may_be_none = {name for name, f in formals.items() if str(f.type) == "Optional[number]"}
    assert set(op.defaults) & set(formals) == may_be_none - {*op.numbers, "fill_value"}
    assert "dtype" in formals or not op.out_sets_dtype
    assert op.extent == "scan" or not op.runs_backwards
    assert op.extent in ("scan", "adjoint", "group") or "reverse" not in formals
    assert op.extent in ("stencil", "group") or not op.drops_dim
    assert op.extent == "reduce" or "keepdim" not in formals


@pytest.mark.parametrize("op", FUNCTIONAL, ids=lambda op: op.name)
def test_forms_follow_from_the_traits(op):
    forms = [other for other in operators() if other.original == op.name]
    for form in forms:
        assert find_overload(form.name)._schema.is_mutable == (form.form != "state")
        assert form.in_place_of == (op.name if form.form == "in_place" else None)
    states = [form.name for form in forms if form.form == "state"]
    verbs = ("_state", "_merge", "_finish") if op.has_state else ()
    assert states == [f"{verb}.{op.state_overload}" for verb in verbs]
    for name in states:
        assert list(formals_of(name))[-len(formals_of(op.name)) :] == list(formals_of(op.name))
    assert not op.is_private or len(forms) == len(states)


def test_what_is_named_in_torch_or_among_the_routes_exists():
    for op in operators():
        for name in filter(None, (op.in_torch, op.binary)):
            assert callable(operator.attrgetter(name)(torch))
        assert op.routed_as in (None, *dw._C.routable_ops())


@each_op(WHOLE_DIM)
def test_skips_nan_says_whether_a_nan_is_passed_by(op):
    x = op.input((7,)).nan_to_num(1.5)
    x[3] = math.nan
    result = as_tuple(op(x, dim=0, **({"a": 0.5} if traits(op.name).partner == "a" else {})))[0]
    if op.name == "kthvalue":  # to which it is the greatest
        assert op(x, k=7, dim=0).values.isnan()
    elif result.is_floating_point():
        assert traits(op.name).skips_nan == (not result.isnan().any())
    elif traits(op.name).skips_nan:
        assert result != 3


@pytest.mark.parametrize(
    "op",
    [op for op in FUNCTIONAL if op.has_state and op.extent == "reduce"],
    ids=lambda op: op.name,
)
@pytest.mark.parametrize("dim", [[], [-1], [2, 0]], ids=str)
def test_dims_are_those_that_the_op_reduces(op, dim):
    x = torch.rand(2, 3, 4)
    dims = op.dims(dim, 3)
    mask = {"weights": x >= 0} if "weights" in op.broadcasts else {}
    result = as_tuple(find_overload(op.name)(*operands_of(op, x), dim=dim, keepdim=True, **mask))[0]
    assert list(result.shape) == [1 if d in dims else n for d, n in enumerate(x.shape)]


def test_defaults_are_what_none_means():
    x = torch.rand(3, 4)
    for op in FUNCTIONAL:
        for name in op.defaults.keys() & formals_of(op.name):
            overload, value = find_overload(op.name), op.defaults[name]
            needed = {"window": 3, "dim": 1, "alpha": 0.5} if op.name in OF_EXTENTS else {}
            if op.extent == "group":
                needed = {"dim": [1], "num_groups": 1, "offsets": torch.tensor([0, 4])}
                needed |= {"grad": x[:, :1], "other": None, "statistic": 3} if op.is_private else {}
            needed |= {"dim": [1]} if op.name == "zscore" else {}
            needed |= {"dim": [1], "grad": x.square()} if "zscore_adjoint" in op.name else {}
            given = {key: needed[key] for key in needed.keys() & formals_of(op.name)}
            call = partial(overload, *operands_of(op, x), **given)
            assert_identical(call(**{name: None}), call(**{name: value}))


def test_a_function_without_an_op_has_traits_too():
    assert traits("sqrt").extent == "elementwise"
    assert not traits("sqrt").has_state
    assert traits("sqrt").subject in inspect.signature(dw.sqrt).parameters
