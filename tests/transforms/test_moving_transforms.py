"""Rolling, expanding and ewm under autograd, torch.func, the compiler and export."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import dimwise as dw
from functions import Calling, Decomposing, leaves
from moving_table import DIFFERENTIABLE, DISTINCT, each_method, function_of, operands
from tensors import assert_identical

KERNELS = ("rolling", "expanding", "ewm")


def smooth_function_of(extent, statistic, shape):
    """Of inputs without NaN, into which it puts gaps; and with 0 for a result that is NaN."""
    gaps = operands("sum", shape, gaps=0.2)[0].isnan()

    def function(x, *other):
        results = function_of(extent, statistic, 0)(x.masked_fill(gaps, torch.nan), *other)
        return torch.where(results.isfinite(), results, 0)

    return function, leaves(operands(statistic, shape, torch.float64, gaps=0))


@each_method(among=DIFFERENTIABLE)
def test_derivatives_of_both_modes_and_orders(extent, statistic):
    function, inputs = smooth_function_of(extent, statistic, (7, 2))
    assert gradcheck(function, inputs, check_batched_grad=False)
    assert gradcheck(
        function, inputs, check_forward_ad=True, fast_mode=True, check_batched_grad=False
    )
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@each_method(KERNELS, ("std", "corr", "max", "prod"))
def test_jacobians_and_hessians(extent, statistic):
    function, inputs = smooth_function_of(extent, statistic, (6,))
    func = torch.func
    torch.testing.assert_close(func.jacrev(function)(*inputs), func.jacfwd(function)(*inputs))
    by_reverse = func.jacrev(func.jacrev(function))(*inputs)
    torch.testing.assert_close(by_reverse, func.jacfwd(func.jacfwd(function))(*inputs))


@each_method(KERNELS, DISTINCT)
def test_vmap(extent, statistic):
    inputs = operands(statistic, (9, 4, 3))
    batched = torch.vmap(function_of(extent, statistic, 0), 1, 1)(*inputs)
    torch.testing.assert_close(batched, function_of(extent, statistic, 0)(*inputs), equal_nan=True)


@each_method()
def test_meta(extent, statistic):
    inputs = operands(statistic, (9, 4), torch.int16)
    function = function_of(extent, statistic, 1)
    described, actual = function(*[x.to("meta") for x in inputs]), function(*inputs)
    assert (described.shape, described.dtype) == (actual.shape, actual.dtype)


def risk(x, market):
    windows = dw.rolling(x, 4, dim=0, min_periods=3)
    smoothed = dw.ewm(x, 0, halflife=3).std() + dw.expanding(x, 0).max()
    return windows.cov(market)[3:] / dw.rolling(market, 4, 0).var()[3:] + smoothed[3:]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_whole_with_dynamic_sizes(backend):
    torch.compiler.reset()
    compiled = torch.compile(risk, backend=backend, fullgraph=True, dynamic=True)
    for length in (12, 17):
        x, market = leaves(operands("cov", (length, 3), torch.float64, gaps=0))
        results = [function(x, market[:, :1]) for function in (compiled, risk)]
        torch.testing.assert_close(*results)
        found = [torch.autograd.grad(each.sum(), x) for each in results]
        torch.testing.assert_close(*found)


@each_method()
def test_decompositions(extent, statistic):
    (op,) = {"centred": ["rolling"], "unadjusted": ["ewm"]}.get(extent, [extent])
    inputs = operands(statistic, (13, 3), torch.float64)
    function = function_of(extent, statistic, 0)
    with Decomposing() as mode:
        decomposed = function(*inputs)
    assert f"dimwise::{op}_{statistic}" in mode.seen
    torch.testing.assert_close(decomposed, function(*inputs), equal_nan=True)


@each_method(("centred", "expanding"), ("argmin", "argmax"))
def test_decomposed_indices_are_exact_for_any_integers(extent, statistic):
    function = function_of(extent, statistic, 0)
    (small,) = operands(statistic, (13, 3), torch.int8)
    for x in (
        small.long() + 2**62,
        small.long() - 2**62,
        (small.long() ^ -(2**63)).view(torch.uint64),
    ):
        with Decomposing():
            decomposed = function(x)
        assert_identical(decomposed, function(small))


@each_method(KERNELS, ("mean", "argmax"))
def test_exported_with_a_dynamic_length(extent, statistic):
    module = Calling(function_of(extent, statistic, 0))
    length = torch.export.Dim("length", max=30)
    example = operands(statistic, (9, 3))
    program = torch.export.export(module, (example,), dynamic_shapes=(({0: length},),))
    inputs = operands(statistic, (21, 3))
    assert_identical(program.module()(inputs), module(inputs))
    plain = program.run_decompositions(dw.decompositions())
    assert "dimwise" not in plain.graph_module.code
    torch.testing.assert_close(plain.module()(inputs), module(inputs), equal_nan=True)
