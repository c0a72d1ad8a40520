"""The first minute on a card: each family of kernels, forward, backward and through enable().

It is also what compute-sanitizer watches. With no card, it runs in the emulator.
"""

import contextlib

import pytest
import torch

import cpu_kernels
import dimwise as dw
import emulation
from extent_checks import (
    DISTINCT_METHODS,
    MOVING,
    check_group_quantile,
    check_groups,
    check_moving,
    check_rolling_quantile,
    each_group_method,
    each_kind,
    each_moving_method,
    groups_of,
    operands,
)
from functions import as_function, inexact_results, results_and_gradients
from op_table import DISTINCT, ROUTED, SCANS, each_op, each_op_and_dtype, whole_dim
from tensors import DEVICE, as_tuple, assert_identical, misaligned, random, tensor, with_gaps

pytestmark = pytest.mark.skipif(
    DEVICE != "cuda" and not emulation.PATH, reason="needs a GPU or the emulator"
)

# Short rows; one line in parts; narrow columns in parts; packed columns in parts.
SHAPES = [(70, 9), (20_001,), (9001, 3), (301, 44)]
needs_enable = pytest.mark.not_simulated("enable() routes only the CPU and CUDA")


@pytest.fixture(autouse=True)
def _tuning_of_a_card(_own_schedule):
    if emulation.PATH:
        emulation.configure(1, real_tuning=True)


@contextlib.contextmanager
def on_the_cpu_s_own_kernels():
    """Takes CPU tensors back from the emulator, if it has them."""
    cpu_kernels.substitute(None)
    try:
        yield
    finally:
        if emulation.PATH and DEVICE == "cpu":
            cpu_kernels.substitute(emulation.library.emulated_kernels())


def on_cpu(value):
    if isinstance(value, list):
        return list(map(on_cpu, value))
    return value.cpu() if isinstance(value, torch.Tensor) else value


@each_op_and_dtype(whole_dim(DISTINCT), (torch.float32, torch.bfloat16))
def test_forward(op, dtype):
    """Against exact results from the CPU. bfloat16 is off its alignment, for the narrow paths."""
    for shape in SHAPES:
        x = op.input(shape, dtype)
        x = misaligned(x) if dtype == torch.bfloat16 else x
        for options in op.calls(x):
            op.check(x, **options)


@each_op_and_dtype(whole_dim(DISTINCT), (torch.int8, torch.float16, torch.float64, torch.complex64))
def test_forward_in_other_dtypes(op, dtype):
    x = op.input((37, 44), dtype)
    for options in op.calls(x):
        op.check(x, **options)


@each_op(SCANS)
@pytest.mark.usefixtures("each_cuda_scan")
def test_long_scans(op):
    for shape in SHAPES[1:3]:
        x = op.input(shape)
        for options in op.calls(x):
            op.check(x, **options)


@each_moving_method(("rolling", "expanding", "ewm"), DISTINCT_METHODS)
def test_moving_statistics(extent, statistic):
    for shape, window in (((301, 44), 20), ((9001,), 4000)):
        x, *other = operands(statistic, shape)
        options = {"window": window} if extent == "rolling" else {}
        check_moving(MOVING[extent](x, dim=0, **options), statistic, *other)


@each_group_method(DISTINCT_METHODS)
@each_kind
def test_groups(method, kind):
    for shape in ((301, 44), (9001,)):
        x, *other = operands(method, shape)
        check_groups(groups_of(x, kind, 0, 40, crowded=0.5), method, *other)


def test_quantiles_of_extents():
    for shape in ((101, 44), (3001,)):
        x = with_gaps(random(shape))
        check_rolling_quantile(dw.rolling(x, 9, 0, 1), 0.3)
        check_group_quantile(groups_of(x, "labels", 0, 40, crowded=0.5), 0.3)


def test_moments():
    x = random((301, 300))
    moments = dw.Moments(300, order=4).to(DEVICE).update(x[:100]).update(x[100:])
    torch.testing.assert_close(moments.kurtosis().float(), dw.kurtosis(x, 0))


def test_an_unknown_scan_setting_is_named(monkeypatch):
    monkeypatch.setenv("DIMWISE_CUDA_SCAN", "fastest")
    x = random(SHAPES[1])
    out = torch.zeros_like(x)
    with pytest.raises(
        RuntimeError, match="DIMWISE_CUDA_SCAN must be one-pass or two-pass, not fas"
    ):
        dw.cumsum(x, 0, out=out)
    assert not out.any()


def gradients(op, x, options):
    function, inputs = as_function(op, x, options)
    return results_and_gradients(inexact_results(function), inputs)[-len(inputs) :]


@each_op([op for op in whole_dim(DISTINCT) if op.differentiable])
def test_backward(op):
    """Against the CPU's kernels, to two roundings of the largest gradient."""
    x = op.input((301, 44))
    for options in op.calls(x):
        actual = gradients(op, x, options)
        with on_the_cpu_s_own_kernels():
            expected = gradients(op, x.cpu(), {k: on_cpu(v) for k, v in options.items()})
        for got, wanted in zip(actual, expected, strict=True):
            bound = 2 * torch.finfo(wanted.dtype).eps * wanted.abs().max().item()
            torch.testing.assert_close(got.cpu(), wanted, rtol=0, atol=bound)


@needs_enable
@each_op([op for op in ROUTED if op.name != "normalize"])
def test_enable_gives_dimwise_s_bits_with_torch_s_strides(op):
    x = op.input((301, 44))
    for view in (x, x.T):
        for options in op.calls(view):
            # Some of torch's ops take one dim, and it puts that of several `q` last in memory.
            if isinstance(options["dim"], tuple) or torch.is_tensor(options.get("q")):
                continue
            before = as_tuple(op.in_torch(view, **options))
            with dw.enabled(op.name, devices=DEVICE):
                after = as_tuple(op.in_torch(view, **options))
            assert [r.stride() for r in after] == [r.stride() for r in before]
            assert_identical(after, op(view, **options))


@needs_enable
def test_enable_takes_over_and_gives_back():
    def answers():
        """Of a kernel and of a composite, where torch's overflow."""
        slopes = torch.gradient(tensor([-100, 0, 100], torch.int8))[0]
        return tensor([3 * 2.0**64, 4 * 2.0**64]).norm().item(), slopes[1].item()

    torch_s = answers()
    with dw.enabled(devices=DEVICE):
        assert answers() == (5 * 2.0**64, 100) != torch_s
    assert answers() == torch_s


@needs_enable
def test_enable_under_autograd():
    def gradient():
        x = random((301, 44), torch.float64).requires_grad_()
        z = (x - x.mean(0)) / x.std(0) + x.nanmean(1, True)
        loss = torch.gradient(z.cumsum(1).diff(dim=0), dim=1)[0].logsumexp(1).sum() * x.amax()
        return torch.autograd.grad(loss, x)

    expected = gradient()
    with dw.enabled(devices=DEVICE):
        torch.testing.assert_close(gradient(), expected)
