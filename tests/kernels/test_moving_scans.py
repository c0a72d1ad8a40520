"""The plain path of expanding and ewm, and their backward in one call."""

import math
from contextlib import nullcontext
from functools import partial

import pytest
import torch

import dimwise as dw
import emulation
import simulated
from extent_checks import PAIRED, SMOOTH_METHODS, check_moving, operands, statistics_of
from functions import Decomposing
from tensors import DEVICE, assert_identical, expansions, layouts, random, tensor, with_gaps

pytestmark = pytest.mark.skipif(
    DEVICE == "cpu" and bool(emulation.PATH), reason="the simulated device runs these kernels"
)

nan, inf = math.nan, math.inf
SCANS = {
    "expanding": dw.expanding,
    "expanding late": partial(dw.expanding, min_periods=40),
    "ewm": partial(dw.ewm, alpha=0.3),
    "ewm slow": partial(dw.ewm, alpha=1e-3, min_periods=40),
    "ewm unadjusted": partial(dw.ewm, alpha=0.05, adjust=False),
    "ewm ignoring": partial(dw.ewm, alpha=0.2, adjust=False, ignore_na=True),
    "ewm forgetful": partial(dw.ewm, alpha=1),
    "ewm frozen": partial(dw.ewm, alpha=1e-12, adjust=False),
}
COMMON = ("sum", "mean", "var", "std", "min", "max")
# One line, a few columns, many columns and rows, each of several tiles, and then short rows.
SHAPES = [((5001,), 0), ((900, 3), 0), ((70, 130), 0), ((5, 1300), 1), ((700, 9), 1)]
each_shape = pytest.mark.parametrize(("shape", "dim"), SHAPES, ids=str)


def methods_of(scan, among):
    unadjusted = getattr(SCANS[scan], "keywords", {}).get("adjust") is False
    return [s for s in statistics_of("unadjusted" if unadjusted else scan.split()[0]) if s in among]


def each_method(among, scans=tuple(SCANS)):
    pairs = [(scan, statistic) for scan in scans for statistic in methods_of(scan, among)]
    return pytest.mark.parametrize(("scan", "statistic"), pairs)


def function_of(scan, statistic, dim=0, skipna=True, **options):
    def function(x, *other):
        return getattr(SCANS[scan](x, dim=dim, skipna=skipna), statistic)(*other, **options)

    return function


def gradients(function, inputs, grad):
    inputs = [x.detach().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*inputs), inputs, grad)


def check_gradients(function, inputs, grad=None):
    """Against the CPU's in float64, or on the CPU against the decomposition's.

    Where terms cancel, the error is that of the largest.
    """
    if grad is None:
        grad = random(torch.broadcast_shapes(*(x.shape for x in inputs)), inputs[0].dtype, seed=7)
    with Decomposing() if DEVICE == "cpu" else nullcontext():
        expected = gradients(function, [x.cpu().double() for x in inputs], grad.cpu().double())
    for found, wanted in zip(gradients(function, inputs, grad), expected, strict=True):
        assert wanted.isfinite().all()
        tolerance = max(torch.finfo(found.dtype).eps, 1e-11)
        size = wanted.abs().max().item()
        torch.testing.assert_close(found.cpu().double(), wanted, rtol=tolerance, atol=1e-11 * size)


@each_method(COMMON)
@each_shape
def test_values(scan, statistic, shape, dim):
    for gaps in (0, 0.02):  # Either all stretches are plain, or most.
        x = with_gaps(random(shape) + 1000, gaps)
        check_moving(SCANS[scan](x, dim=dim), statistic)


@each_method(COMMON)
@each_shape
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_gradients(scan, statistic, shape, dim, dtype):
    for gaps in (0, 0.05):
        x = with_gaps(random(shape, dtype) + 1000, gaps)
        check_gradients(function_of(scan, statistic, dim), [x])


@each_method(set(SMOOTH_METHODS) - set(COMMON), ("expanding", "ewm", "ewm unadjusted"))
@pytest.mark.parametrize(("shape", "dim"), [((1500,), 0), ((40, 100), 0)], ids=str)
def test_gradients_of_the_other_statistics(scan, statistic, shape, dim):
    check_gradients(function_of(scan, statistic, dim), operands(statistic, shape, torch.float64))


@each_method(("mean", "std", "max", "cov"), ("expanding", "ewm"))
def test_gradients_in_any_layout(scan, statistic):
    x, *other = operands(statistic, (50, 3, 9), gaps=0.02)
    grad = random(x.shape, seed=7)
    function = function_of(scan, statistic)
    for _, view in layouts(x):
        check_gradients(function, [view, *other], grad)
    for _, view in (*layouts(grad), *expansions(grad)):
        check_gradients(function, [x, *other], view)


@each_method(("var", "std"), ("expanding", "ewm", "ewm unadjusted"))
@pytest.mark.parametrize("correction", [0, -1, 0.5, 2.5])
def test_corrections(scan, statistic, correction):
    x = with_gaps(random((700,)), 0.01)
    check_moving(SCANS[scan](x, dim=0), statistic, correction=correction)
    check_gradients(function_of(scan, statistic, correction=correction), [x])


@each_method(COMMON, ("expanding", "ewm", "ewm unadjusted"))
def test_gaps_of_any_length_and_place(scan, statistic):
    x = random((6000,))
    for first, length in [(0, 300), (400, 1), (500, 37), (900, 2500), (3401, 900), (5990, 10)]:
        x[first : first + length] = nan
    check_moving(SCANS[scan](x, dim=0), statistic)
    check_gradients(function_of(scan, statistic), [x])


@each_method(COMMON, ("expanding", "ewm"))
@pytest.mark.parametrize("spike", [1e30, inf, nan])
def test_a_later_value_spoils_no_earlier_result(scan, statistic, spike):
    calm, grad = random((2000,)), random((2000,), seed=7)
    spiked = calm.clone()
    spiked[1001], grad[1001:] = spike, 0
    check_moving(SCANS[scan](spiked, dim=0, skipna=False), statistic)
    function = function_of(scan, statistic, skipna=False)
    (found,), (expected,) = (gradients(function, [x], grad) for x in (spiked, calm))
    torch.testing.assert_close(found, expected, rtol=2e-7, atol=1e-10)
    assert not found[1001:].any()


@pytest.mark.parametrize("scan", ["expanding", "ewm slow", "ewm unadjusted"])
def test_a_constant(scan):
    x = tensor([0.1, -1 / 3, 3e38, 1e-42]).expand(1000, 4).contiguous()
    found = function_of(scan, "mean")(x)
    assert_identical(found[40:], x[40:])
    assert not function_of(scan, "var")(x)[40:].any()
    (gradient,) = gradients(function_of(scan, "std"), [x], torch.full_like(x, inf))
    assert not gradient.any()


@pytest.mark.parametrize("adjust", [True, False])
def test_ewm_keeps_an_infinity_whose_weight_has_underflowed(adjust):
    x = random((9000,))
    x[0] = inf
    assert dw.ewm(x, alpha=0.9, adjust=adjust).mean().eq(inf).all()


@pytest.mark.cpu_only("the CPU cuts these lines into stretches")
@each_method(("mean", "var"), ("expanding", "ewm slow", "ewm unadjusted"))
@pytest.mark.parametrize(
    ("shape", "dim"),
    [((40_011,), 0), ((17_000, 3), 0), ((16_500, 17), 0), ((3, 16_500), 1)],
    ids=str,
)
def test_gradients_of_long_lines(scan, statistic, shape, dim):
    check_gradients(function_of(scan, statistic, dim), [with_gaps(random(shape) + 1000, 0.001)])


@pytest.mark.cpu_only("a GPU has no threads to set")
@each_method(("mean", "std"), ("expanding", "ewm", "ewm unadjusted"))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_same_bits_wherever_the_path_changes(scan, statistic, dtype, set_threads):
    for shape in [(700, 331), (70_001,), (17_000, 20)]:
        x, grad = with_gaps(random(shape, dtype), 0.002), random(shape, dtype, seed=7)
        function, found = function_of(scan, statistic), []
        for threads in (1, 2, 7):
            set_threads(threads)
            found.append((function(x), *gradients(function, [x], grad)))
            assert_identical(found[-1], found[0])


@pytest.mark.skipif(DEVICE != simulated.NAME, reason="counts launches")
@pytest.mark.parametrize(
    ("shape", "dim", "launches"),
    [((2**22, 50), 1, 1), ((2**29,), 0, 3), ((2**14, 2**14), 0, 3), ((2**14, 2**14), 1, 3)],
    ids=("short rows", "one line", "columns", "long rows"),
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_launches_at_any_size(shape, dim, launches, dtype):
    emulation.configure(1, real_tuning=True)
    with simulated.counting_only():
        x = torch.empty(shape, dtype=dtype, device=DEVICE, requires_grad=True)
        for scan in ("expanding", "ewm", "ewm forgetful"):
            for statistic in methods_of(scan, SMOOTH_METHODS):
                other = [x.detach()] * (statistic in PAIRED)
                results = function_of(scan, statistic, dim)(x, *other)
                with simulated.recording() as events:
                    torch.autograd.grad(results, x, results)
                kinds = [event.kind for event in events]
                if statistic == "zscore":  # Its derivative is composed from other ops.
                    assert len(kinds) <= 30
                elif launches == 3 and (scan, statistic) == ("expanding", "sum"):
                    assert kinds == ["clear", "kernel"]  # It needs no states.
                else:
                    assert kinds == ["clear", "kernel", "kernel"][-launches:]
