"""A plain call goes past most of the Python and the dispatcher. Nothing may show that it did."""

import sys

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import dimwise as dw
from dimwise._core.registry import traits
from op_table import WHOLE_DIM, each_op
from tensors import assert_identical, random


def python_calls(function):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        function()
    finally:
        sys.setprofile(None)
    return calls


def test_only_plain_calls_take_it():
    x = random((3, 4))
    assert "cumsum" not in python_calls(lambda: dw.cumsum(x, dim=1))
    assert "var" not in python_calls(lambda: dw.var(x, (0, 1), out=x.new_empty(())))
    assert "cumsum" in python_calls(lambda: dw.cumsum(x, np.int64(1)))


@each_op(WHOLE_DIM)
def test_both_ways_agree(op):
    x = op.input((3, 4))
    for options in op.calls(x):
        arguments = {traits(op.name).subject: x, **options}
        function = getattr(dw, op.name)
        short, long = function(**arguments), function.__wrapped__(**arguments)
        assert type(short) is type(long)
        assert_identical(short, long)


def test_arguments_are_bound_as_python_binds_them():
    x = random((3, 4))
    for call in (
        lambda: dw.sum(x, 0, dim=0),
        lambda: dw.sum(x, 0, False, torch.float64),
        lambda: dw.sum(x, other=None),
        lambda: dw.cumsum(dim=0),
    ):
        with pytest.raises(TypeError):
            call()
    one = x.new_ones((), dtype=torch.int64)
    assert_identical(dw.max(x, one), x.clamp(min=1))  # another tensor, not a dim


def test_modes_and_the_profiler_see_the_call():
    seen, x = [], random((3, 4))

    class Functions(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    class Ops(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append((func, args[1]))
            return func(*args, **(kwargs or {}))

    for mode in (Functions(), Ops()):
        with mode:
            dw.sum(x, 1)
    assert seen == [dw.sum, (torch.ops.dimwise.sum.default, [1])]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        dw.sum(x, 1)
    assert "dimwise::sum" in [event.name for event in profile.events()]
