"""typed_usage.py, which mypy checks, is true when it runs and covers the whole interface."""

import inspect
import re

import pytest
import torch
import typed_usage

import dimwise as dw

SOURCE = inspect.getsource(typed_usage)
OWNERS = {
    "rolling": dw.Rolling,
    "expanding": dw.Expanding,
    "ewm": dw.Ewm,
    "groupby": dw.GroupBy,
    "moments": dw.Moments,
}


def used(owner):
    return set(re.findall(rf"\b{owner}\.(\w+)", SOURCE))


@pytest.mark.parametrize("program", ["functions", "extents", "named_methods", "moments"])
def test_results_have_the_types_that_mypy_sees(program):
    plain = torch.tensor([[1.0, 2], [4, 3]])
    inputs = [plain, dw.Named(plain, ("site", "time"))]
    for x in {"named_methods": inputs[1:], "moments": inputs[:1]}.get(program, inputs):
        assert {type(result) for result in getattr(typed_usage, program)(x)} == {type(x)}


def test_every_function_is_called():
    # `decompositions` gives functions of any arguments, so its type rightly holds Any.
    assert set(dw.__all__) - used("dw") == {"Named", "decompositions"}


@pytest.mark.parametrize("owner", OWNERS)
def test_every_method_is_called(owner):
    methods = {name for name, _ in inspect.getmembers(OWNERS[owner], inspect.isfunction)}
    chained = {"reset", "update", "merge"}
    own = {
        name for name in methods - chained if name[0] != "_" and not hasattr(torch.nn.Module, name)
    }
    assert own <= used(owner)


def test_every_method_of_named_that_gives_no_single_named_is_called():
    for name in filter(vars(dw.Named).__contains__, dw.__all__):
        if inspect.signature(getattr(dw, name)).return_annotation is not torch.Tensor:
            assert name in used("x")
