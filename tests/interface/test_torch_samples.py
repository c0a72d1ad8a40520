"""PyTorch's own samples and error cases for these ops."""

import math
import re

import pytest
import torch

import dimwise
import in_torch
from op_table import INDEXED_AMONG_TIES, as_out
from tensors import ALL, DEVICE, as_tuple

pytest.importorskip("expecttest", reason="PyTorch's samples need it")
from torch.testing._internal.common_methods_invocations import op_db


def name_of(info):
    return re.sub(r"^(linalg|nn\.functional)\.(?=vector_norm|normalize)", "", info.name)


# sqrt, cat, stack, and max and min of two tensors, are torch's own.
NAMES = {name for name in dimwise.__all__ if in_torch.own(name)} - {"sqrt", "cat", "stack"}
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
            if info.name in INDEXED_AMONG_TIES and len(expected) == 2:
                dims = sample.args[info.name == "kthvalue" :] or [kwargs.get("dim", -1)]
                precise = precise[0], in_torch.first_indices(sample.input, expected[0], dims[0])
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
        if info.name in ("mean", "logcumsumexp") and "input dtype" in case.error_regex.lower():
            continue  # dimwise takes integers
        with pytest.raises(case.error_type, match=case.error_regex or None):
            getattr(dimwise, name_of(info))(sample.input, *sample.args, **sample.kwargs)


def outcome(info, sample, **more):
    """The results and gradients of torch's own op on a copy of the sample, or its exception."""
    x = sample.input.detach().requires_grad_(sample.input.requires_grad and not more)
    try:
        results = as_tuple(info.op(x, *sample.args, **sample.kwargs, **more))
    except Exception as error:
        return type(error), str(error)
    losses = [result.real.sum() for result in results if result.requires_grad]
    return *results, *(torch.autograd.grad(sum(losses), x, allow_unused=True) if losses else ())


@each_info
@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.not_simulated("enable() routes only the CPU and CUDA")
def test_samples_under_enable(info):
    """In the dtypes where torch's own roundings are fine enough to compare with."""
    for dtype in (torch.bool, torch.int64, torch.float64, torch.complex128):
        torch.manual_seed(0)
        wants_grad = info.supports_autograd and dtype in info.supported_backward_dtypes(DEVICE)
        wants_grad = wants_grad and (dtype.is_floating_point or dtype.is_complex)
        samples = (
            list(info.sample_inputs(DEVICE, dtype, wants_grad))
            if dtype in info.supported_dtypes(DEVICE)
            else []
        )
        for sample in samples if info.name in INDEXED_AMONG_TIES else ():
            x = sample.input
            sample.input = torch.randperm(x.numel()).view(x.shape).to(x).requires_grad_(wants_grad)
        for sample in samples + [sample.noncontiguous() for sample in samples]:

            def outcomes(sample=sample):
                plain = outcome(info, sample)
                if not info.supports_out:
                    return [plain]
                with torch.no_grad():
                    like = as_tuple(info.op(sample.input, *sample.args, **sample.kwargs))
                    return [
                        plain,
                        outcome(info, sample, out=as_out([r.new_empty(0) for r in like])),
                    ]

            expected = outcomes()
            with dimwise.enabled(devices=DEVICE):
                actual = outcomes()
            for ours, theirs in zip(actual, expected, strict=True):
                if isinstance(theirs[0] if theirs else None, type):
                    assert ours == theirs
                else:
                    as_torch = "quantile" not in info.name  # which lays out as docs/enable.md says
                    torch.testing.assert_close(ours, theirs, equal_nan=True, check_stride=as_torch)


@pytest.mark.parametrize(
    "info", [i for i in INFOS if i.error_inputs_func], ids=lambda i: i.full_name
)
@pytest.mark.not_simulated("enable() routes only the CPU and CUDA")
def test_errors_under_enable(info):
    for case in info.error_inputs(DEVICE):
        sample = case.sample_input
        with (
            dimwise.enabled(devices=DEVICE),
            pytest.raises(case.error_type, match=case.error_regex or None),
        ):
            info.op(sample.input, *sample.args, **sample.kwargs)
