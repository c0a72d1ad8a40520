"""Selection's derivatives and transforms, where the table of ops stops: extents, `q` and ties."""

from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import dimwise as dw
from allocations import peak_allocated
from functions import Calling, Decomposing, leaves
from group_table import grouping, with_finite_results
from moving_table import with_gaps
from selection_table import each_extent, of_extents
from tensors import assert_identical, random, tensor

SHAPE = (14, 2)


def check_derivatives(function, inputs):
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=False)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@each_extent
def test_derivatives(name):
    gaps = with_gaps(random(SHAPE), 0.1).isnan()
    finite = with_finite_results(of_extents(14)[name])

    def function(x):
        return finite(x.masked_fill(gaps, torch.nan)).square()

    (x,) = leaves([random(SHAPE, torch.float64)])
    check_derivatives(function, (x,))
    func = torch.func
    torch.testing.assert_close(func.hessian(function)(x), func.jacrev(func.jacrev(function))(x))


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
    grad = tensor([torch.nan, torch.nan, 1, 1, 1])  # of results that are of no element
    assert gradient(lambda x: dw.rolling(x, 3).median(), x, grad).tolist() == [1, 0, 2, 0, 0]


@pytest.mark.parametrize("shape", [(300_000,), (700, 400), (20, 9000)], ids=str)
@pytest.mark.not_simulated("too large for the emulator")
def test_gradients_that_take_several_pieces(shape):
    x = random(shape, torch.float64)
    functions = [*of_extents(len(x)).values(), partial(dw.quantile, q=0.3, dim=0)]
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


@each_extent
@pytest.mark.not_simulated("too large for the emulator")
def test_backward_makes_nothing_large_but_the_gradient(name):
    (x,) = leaves([random((2000, 1050))])
    result = of_extents(2000)[name](x)
    assert peak_allocated(partial(torch.autograd.grad, result, x, result.detach())) < 1.5 * x.nbytes


@each_extent
def test_vmap(name):
    x, function = random((14, 4, 3)), of_extents(14)[name]
    assert_identical(
        torch.vmap(function, 1)(x), torch.stack([function(each) for each in x.unbind(1)])
    )


def test_vmap_over_q():
    x, q = random((3, 9, 2)), random((3, 4)).sigmoid()
    function = partial(dw.quantile, dim=0)
    assert_identical(torch.vmap(function)(x, q), torch.stack(list(map(function, x, q))))


@each_extent
@pytest.mark.parametrize("dtype", [torch.int16, torch.float64], ids=str)
def test_decompositions(name, dtype):
    x, function = random((14, 3), dtype), of_extents(14)[name]
    x = with_gaps(x) if dtype.is_floating_point else x
    with Decomposing() as mode:
        decomposed = function(x)
    assert mode.seen
    torch.testing.assert_close(decomposed, function(x), equal_nan=True)
    if dtype.is_floating_point:
        tied = (2 * x).round()
        with Decomposing():
            decomposed = gradient(function, tied)
        torch.testing.assert_close(decomposed, gradient(function, tied))


def robust(x, labels):
    groups = dw.groupby(x, labels, 0, 4)
    low, high = dw.quantile(x, x.new_tensor([0.25, 0.75]), 0)
    smooth = dw.rolling(x, 4, 0, 1).median() - groups.broadcast(groups.quantile(0.4), fill_value=0)
    return smooth / (high - low) + dw.kthvalue(x, x.shape[0] // 2, 0).values + dw.median(x)


def inputs_of(length):
    return random((length, 3), torch.float64), grouping("labels", (length,), 4)["labels"]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_whole_with_dynamic_sizes(backend):
    torch.compiler.reset()
    compiled = torch.compile(robust, backend=backend, fullgraph=True, dynamic=True)
    for length, stance in ((30, "default"), (41, "fail_on_recompile")):
        x, labels = inputs_of(length)
        with torch.compiler.set_stance(stance):
            results = [function(x.requires_grad_(), labels) for function in (compiled, robust)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(
            *[torch.autograd.grad(each.square().sum(), x) for each in results]
        )


def test_exported_with_dynamic_sizes():
    module, length = Calling(robust), {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(module, (inputs_of(9),), dynamic_shapes=((length, length),))
    later = inputs_of(22)
    assert_identical(program.module()(later), module(later))
    plain = program.run_decompositions(dw.decompositions())
    assert "dimwise" not in plain.graph_module.code
    torch.testing.assert_close(plain.module()(later), module(later))
