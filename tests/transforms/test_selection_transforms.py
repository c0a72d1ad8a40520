"""Derivatives and transforms of medians and quantiles: by `q`, among ties, and in pieces."""

from functools import partial

import pytest
import torch

import dimwise as dw
from allocations import peak_allocated
from extent_checks import each_selection, selections
from functions import Calling, Decomposing, check_derivatives, leaves
from op_calls import grouping
from tensors import assert_identical, random, tensor, with_gaps

SHAPE = (14, 2)


@pytest.mark.parametrize("q", [0.3, [0.05, 0.11, 0.83]], ids=str)
def test_derivatives_by_q(q):
    gaps, groups = with_gaps(random(SHAPE)).isnan(), grouping("labels", (2, 14), 3)
    inputs = leaves([random(SHAPE, torch.float64), tensor(q, torch.float64)])
    check_derivatives(lambda x, q: dw.nanquantile(x.masked_fill(gaps, torch.nan), q, 0), inputs)
    check_derivatives(lambda x, q: dw.quantile(x, q, keepdim=True, interpolation="lower"), inputs)
    check_derivatives(
        lambda x, q: dw.groupby(x, dim=(1, 0), **groups).quantile(q, fill_value=0), inputs
    )


def gradient(function, x, grad=None):
    (x,) = leaves([x])
    result = function(x)
    return torch.autograd.grad(result, x, torch.ones_like(result) if grad is None else grad)[0]


@pytest.mark.waits_in("MedianBackward0")  # torch's, which is the reference
def test_ties_and_infinities():
    x = tensor([2, torch.inf, 2, 0, 2])
    assert_identical(gradient(dw.median, x), gradient(torch.median, x))
    assert gradient(lambda x: dw.median(x, 0).values, x).tolist() == [1, 0, 0, 0, 0]
    assert gradient(lambda x: dw.quantile(x, 0.4), x).tolist() == [1, 0, 0, 0, 0]
    assert gradient(lambda x: dw.quantile(x, 0.875), x).tolist() == [0.5, 0.5, 0, 0, 0]
    grad = tensor([torch.nan, torch.nan, 1, 1, 1])  # The first two results are NaN.
    assert gradient(lambda x: dw.rolling(x, 3).median(), x, grad).tolist() == [1, 0, 2, 0, 0]


@pytest.mark.parametrize("shape", [(300_000,), (700, 400), (20, 9000)], ids=str)
@pytest.mark.not_simulated("too large for the emulator")
def test_gradients_that_take_several_pieces(shape):
    x = random(shape, torch.float64)
    functions = [*selections(len(x)).values(), partial(dw.quantile, q=0.3, dim=0)]
    for function in [*functions, partial(dw.quantile, q=tensor([0.3, 0.3, 0.9]), dim=0)]:
        grad = random(function(x).shape, torch.float64, seed=3)
        (leaf,) = leaves([x])
        result = function(leaf)
        found = torch.autograd.grad(result, leaf, grad, retain_graph=True)
        with Decomposing():
            torch.testing.assert_close(found, torch.autograd.grad(result, leaf, grad))


def test_a_window_s_gradients_add_up_unrounded():
    x = torch.arange(1000.0).bfloat16() + 1
    found = gradient(lambda x: dw.rolling(x, 1000, min_periods=1).quantile(0), x)
    assert found[0] == 1000


@each_selection
@pytest.mark.not_simulated("too large for the emulator")
def test_backward_makes_nothing_large_but_the_gradient(name):
    (x,) = leaves([random((2000, 1050))])
    result = selections(2000)[name](x)
    assert peak_allocated(partial(torch.autograd.grad, result, x, result.detach())) < 1.5 * x.nbytes


def test_vmap_over_q():
    x, q = random((3, 9, 2)), random((3, 4)).sigmoid()
    function = partial(dw.quantile, dim=0)
    assert_identical(torch.vmap(function)(x, q), torch.stack(list(map(function, x, q))))


@each_selection
def test_decompositions_choose_the_same_element_among_ties(name):
    tied, function = (2 * with_gaps(random((14, 3), torch.float64))).round(), selections(14)[name]
    with Decomposing() as mode:
        decomposed = function(tied), gradient(function, tied)
    assert mode.seen
    expected = function(tied), gradient(function, tied)
    torch.testing.assert_close(decomposed, expected, equal_nan=True)


def test_compiled_and_exported_with_a_rank_that_follows_the_length():
    module = Calling(lambda x: (dw.kthvalue(x, x.shape[0] // 2, 0).values, dw.median(x)))
    shapes = (({0: torch.export.Dim.DYNAMIC},),)
    program = torch.export.export(module, ((random((9, 3)),),), dynamic_shapes=shapes)
    torch.compiler.reset()
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True, dynamic=True)
    compiled((random((9, 3)),))
    later, lowered = (random((22, 3)),), program.run_decompositions(dw.decompositions())
    with torch.compiler.set_stance("fail_on_recompile"):
        for each in (compiled, program.module(), lowered.module()):
            assert_identical(each(later), module(later))
