"""What a call allocates, what it keeps, and what happens when there is no memory."""

import ctypes
import re
from functools import partial
from pathlib import Path

import pytest
import torch

import dimwise as dw
from allocations import bytes_allocated, peak_allocated
from functions import as_function, is_inexact, leaves
from op_table import (
    DIFFERENTIABLE,
    DISTINCT,
    DOUBLY_WEIGHTED,
    INTEGRALS,
    NARROWED,
    OF_EXTENTS,
    OPS,
    WHOLE_DIM,
    as_out,
    each_op,
    whole_dim,
)
from tensors import as_tuple, random

MIB = 1 << 20
PR_SET_THP_DISABLE = 41
needs_proc = pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="reads /proc")


@each_op([op for op in WHOLE_DIM if op.name not in INTEGRALS])
def test_out_allocates_only_a_little_scratch(op):
    plain = op.input((1000, 1000))
    for x in (plain, plain.T, torch._neg_view(plain), plain.int(), plain[:1].expand(1000, -1)):
        for options in op.calls(x) if x.dtype in op.dtypes else ():
            out = as_out([torch.empty_like(r) for r in as_tuple(op(x, **options))])
            used = bytes_allocated(lambda: op(x, **options, out=out))  # noqa: B023
            assert used <= 0.02 * x.numel() * 4 + 2**16 * torch.get_num_threads()


@each_op([OPS[name] for name in INTEGRALS])
def test_an_integral_holds_a_piece_of_its_widths_at_a_time(op):
    for x in (op.input((1000, 1000)), op.input((100_000, 10))):
        for options in op.calls(x):
            peak = peak_allocated(partial(op, x, **options, out=op(x, **options)))
            assert peak <= 0.02 * x.nbytes + MIB


def test_no_copy_in_place_or_between_interleaved_views():
    x = random((1000, 1000))
    assert bytes_allocated(lambda: dw.cumsum(x, 1)) >= x.nbytes  # the measure works
    assert bytes_allocated(lambda: dw.cumsum_(x, 1)) == 0
    assert bytes_allocated(lambda: dw.cumsum(x[:, :500], 1, out=x[:, 500:])) == 0
    assert bytes_allocated(lambda: dw.cumsum(x[:, ::2], 1, out=x[:, 1::2])) == 0


def test_no_converted_copy():
    x = random((1000, 1000))
    for given, dtype in (
        (x > 0, None),
        (x.short(), None),
        (x, torch.float64),
        (x.half(), torch.float32),
    ):
        for function in (dw.sum, dw.mean, dw.prod):
            assert bytes_allocated(lambda: function(given, 0, dtype=dtype)) < 0.1 * x.numel()  # noqa: B023


def check_makes_only_the_gradients(op, dtype, in_func):
    x = op.input((250, 2000), dtype).repeat(16, 1)
    for options in op.calls(x):
        function, inputs = as_function(op, x, options)
        inputs = leaves(inputs)

        def inexact(*given, function=function):
            return tuple(filter(is_inexact, function(*given)))

        if in_func:
            results, backward = torch.func.vjp(inexact, *inputs)
        else:
            results = inexact(*inputs)
            backward = partial(torch.autograd.grad, results, inputs)
        grads = tuple(torch.ones_like(result) for result in results)
        peak = peak_allocated(partial(backward, grads))
        assert peak <= sum(each.nbytes for each in inputs) + 0.3 * x.nbytes, options.keys()


@each_op(whole_dim(DIFFERENTIABLE))
@pytest.mark.parametrize("in_func", [False, True])
def test_a_derivative_makes_only_the_gradients(op, in_func):
    check_makes_only_the_gradients(op, torch.float32, in_func)


@each_op([*DOUBLY_WEIGHTED, *NARROWED])
def test_so_does_one_that_has_no_kernel(op):
    check_makes_only_the_gradients(op, torch.float32, in_func=False)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_so_does_that_of_a_wide_mean_by_its_weights(dtype):
    check_makes_only_the_gradients(OPS["mean weighted"], dtype, in_func=False)


@each_op(DOUBLY_WEIGHTED)
def test_two_kinds_of_weights_are_never_multiplied_whole(op):
    x = op.input((250, 2000)).repeat(16, 1)
    for options in op.calls(x):
        assert peak_allocated(partial(op, x, **options)) <= 0.15 * x.nbytes


def test_peak_allocated_sees_a_temporary():
    x = random((1000, 1000))
    assert peak_allocated(lambda: dw.cumsum(dw.cumsum(x, 0), 1)) >= 2 * x.nbytes


def status(field):
    return int(re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10


def peak_growth(function):
    """How far the resident memory of the process rises, which counts stacks and malloc too."""
    libc = ctypes.CDLL(None)
    # Or the system could refill freed parts of the heap with huge pages, at a time of its choosing.
    libc.prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)
    try:
        if trim := getattr(libc, "malloc_trim", None):
            trim(0)  # or glibc could serve a temporary from freed memory that is still resident
        Path("/proc/self/clear_refs").write_text("5")
        before = status("VmHWM")
        function()
        return status("VmHWM") - before
    finally:
        libc.prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0)


@needs_proc
def test_peak_growth_sees_a_temporary():
    assert (
        peak_growth(lambda: torch.ones(40 * MIB, dtype=torch.uint8).sum(dtype=torch.uint8))
        > 39 * MIB
    )


@needs_proc
@pytest.mark.parametrize("is_thorough", [False, pytest.param(True, marks=pytest.mark.slow)])
@each_op(whole_dim(DISTINCT))
def test_peak_memory(op, is_thorough):
    """The input is large enough that any copy of it would be mapped afresh, and so be seen."""
    x = op.input((64, 4099)).repeat(33, 1)
    views = [x.T]
    if is_thorough:
        views = [
            x,
            x.view(-1),
            x.view(-1, 3),
            x.view(33, -1, 4099)[:, ::2],
            x.double().T,
            x.short(),
        ]
    for view in (view for view in views if view.dtype in op.dtypes):
        for options in list(op.calls(view))[: None if is_thorough else 1]:
            out = as_out([torch.zeros_like(result) for result in as_tuple(op(view, **options))])
            allowed = 0.02 * view.nbytes + MIB * torch.get_num_threads()
            if op.name == "normalize":  # a documented exception
                allowed += 8 * view.numel() // min(view.shape)
            growth = peak_growth(lambda: op(view, **options, out=out))  # noqa: B023
            assert growth <= allowed, (view.shape, view.stride(), options.get("dim"))


@needs_proc
@each_op(OF_EXTENTS)
def test_peak_memory_of_extents(op):
    x = op.input((64, 4099)).repeat(33, 1).T
    for options in op.calls(x):
        if op.name == "rolling_quantile":  # Long windows have an algorithm of their own.
            options["window"] = 200
        out = as_out([torch.zeros_like(result) for result in as_tuple(op(x, **options))])
        growth = peak_growth(partial(op, x, **options, out=out))
        assert growth <= 0.02 * x.nbytes + MIB * torch.get_num_threads(), options["dim"]


@needs_proc
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("count", [1, 3, 9])
def test_peak_memory_of_a_long_selection(dtype, count, set_threads):
    set_threads(1)
    x, q = random((1 << 24,), dtype), torch.linspace(0.5, 0.6, count, dtype=dtype)
    dw.quantile(x, q)
    assert peak_growth(partial(dw.quantile, x, q)) <= 0.02 * x.nbytes + MIB / 8


def test_impossible_result_is_an_exception():
    with pytest.raises(RuntimeError, match="allocate"):
        dw.cumsum(random((1,)).expand(2**58), 0)
