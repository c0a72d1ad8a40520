"""PyTorch's own samples and error cases for these ops."""

import math
import re

import pytest
import torch

import dimwise
import in_torch
from tensors import ALL, DEVICE, as_tuple

pytest.importorskip("expecttest", reason="PyTorch's samples need it")
from torch.testing._internal.common_methods_invocations import op_db


def name_of(info):
    return re.sub(r"^(linalg|nn\.functional)\.(?=vector_norm|normalize)", "", info.name)


# sqrt, and max and min of two tensors, are torch's own.
NAMES = {name for name in dimwise.__all__ if in_torch.own(name)} - {"sqrt"}
INFOS = [i for i in op_db if name_of(i) in NAMES and i.variant_test_name != "binary"]
each_info = pytest.mark.parametrize("info", INFOS, ids=lambda info: info.full_name)
pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")


def in_double(value):
    if isinstance(value, torch.Tensor):
        return value.to(torch.complex128 if value.is_complex() else torch.float64)
    if isinstance(value, (list, tuple)):
        return type(value)(map(in_double, value))
    return {k: in_double(v) for k, v in value.items()} if isinstance(value, dict) else value


def test_every_op_has_samples():
    assert {name_of(info) for info in INFOS} == NAMES


@each_info
def test_samples(info):
    ours, theirs = getattr(dimwise, name_of(info)), in_torch.own(name_of(info))
    for dtype in info.supported_dtypes(DEVICE) & set(ALL):
        torch.manual_seed(0)
        for sample in info.reference_inputs(DEVICE, dtype):
            args, kwargs = (sample.input, *sample.args), sample.kwargs
            actual, expected = ours(*args, **kwargs), theirs(*args, **kwargs)
            assert type(actual) is type(expected)
            actual, expected = as_tuple(actual), as_tuple(expected)
            # torch's own roundings are too coarse to compare with, but not its float64 ones.
            inexact = any(r.is_floating_point() or r.is_complex() for r in expected)
            inexact = inexact and not (info.name in ("cummax", "cummin") or kwargs.get("dtype"))
            precise = (
                as_tuple(theirs(*in_double(args), **in_double(kwargs))) if inexact else expected
            )
            for got, like, value in zip(actual, expected, precise, strict=True):
                assert got.is_contiguous() or not like.is_contiguous()
                wanted = value.to(like.dtype)
                if info.name == "logcumsumexp" and dtype.is_complex and DEVICE != "cpu":
                    turns = ((got.imag - wanted.imag) / math.tau).round()  # any branch will do
                    wanted = torch.complex(wanted.real, wanted.imag + math.tau * turns)
                torch.testing.assert_close(got, wanted, equal_nan=True)


@pytest.mark.parametrize(
    "info", [i for i in INFOS if i.error_inputs_func], ids=lambda i: i.full_name
)
def test_errors(info):
    for case in info.error_inputs(DEVICE):
        sample = case.sample_input
        if info.name == "mean" and "Input dtype" in case.error_regex:
            continue  # dimwise takes the mean of integers
        with pytest.raises(case.error_type, match=case.error_regex or None):
            getattr(dimwise, name_of(info))(sample.input, *sample.args, **sample.kwargs)
