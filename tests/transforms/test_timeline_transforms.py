"""Derivatives, vmap, compile and lowering of windows with bounds, varying decays and a State."""

import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx

import dimwise as dw
from extent_checks import PAIRED, SMOOTH_METHODS, statistics_of
from lowering import in_onnx, lowered

TIMES = torch.tensor([0, 1, 1, 2, 3, 5, 6, 6, 30, 31, 32, 33, 34, 35])
LABELS = torch.tensor([0, 2, 0, 0, 2, -1, 2, 0, 0, 2, 2, 0, 0, 2])
WEIGHTED = ("sum", "mean", "var", "std", "cov", "corr", "slope")


def series(count=1):
    torch.manual_seed(0)
    inputs = torch.rand(count, 14, 2, dtype=torch.float64) + 0.5
    inputs[0, 3, 0] = math.nan
    return [x.clone().requires_grad_() for x in inputs]


def check_derivatives(function, inputs):
    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("method", [m for m in statistics_of("rolling") if m in SMOOTH_METHODS])
def test_derivatives_of_windows_by_time(method):
    def function(x, *other):
        windows = dw.rolling(x, 5, 0, 3, times=TIMES, closed="left")
        return getattr(windows, method)(*other, *[0.3] * (method == "quantile")).nan_to_num(0)

    check_derivatives(function, series(1 + (method in PAIRED)))


@pytest.mark.parametrize("method", WEIGHTED)
@pytest.mark.parametrize("how", ["steps", "unadjusted", "times within groups"])
def test_derivatives_by_the_decay(method, how):
    def function(halflife, x, *other):
        options = {
            "halflife": halflife,
            "adjust": how != "unadjusted" or method == "sum",
            "min_periods": 3,
        }
        if how == "times within groups":
            extent = dw.groupby(x, LABELS, 0).ewm(times=TIMES / 4, **options)
        else:
            extent = dw.ewm(x, 0, **options)
        return getattr(extent, method)(*other, fill_value=0)

    halflife = torch.tensor([2.0, 5.0], dtype=torch.float64, requires_grad=True)
    check_derivatives(function, [halflife, *series(1 + (method in PAIRED))])


def test_an_alpha_of_1_has_a_derivative():
    alpha = torch.ones((), requires_grad=True)
    dw.ewm(torch.tensor([1.0, 3]), alpha=alpha, adjust=False).mean()[1].backward()
    assert alpha.grad == 2


def test_an_alpha_of_1_has_a_derivative_through_a_gap():
    alpha = torch.ones((), requires_grad=True)
    dw.ewm(torch.tensor([1, 3, math.nan]), alpha=alpha).var(0)[2].backward()
    assert alpha.grad == -4


def test_no_steps_still_have_a_gradient():
    alpha, y = torch.tensor(0.3, requires_grad=True), torch.zeros(0, 3, requires_grad=True)
    dw.ewm(torch.zeros(0, 3), 0, alpha=alpha).cov(y).sum().backward()
    assert (alpha.grad, y.grad.shape) == (0, (0, 3))


def features(x, halflife, times):
    groups = dw.groupby(x, LABELS, 0, 3)
    return (
        dw.rolling(x, 5, 0, times=times).std(fill_value=0),
        dw.rolling(x, 4, 0, times=times, center=True).max(fill_value=0),
        dw.rolling(x, 3, 0, 1, closed="left").median(fill_value=0),
        groups.rolling(2).mean(fill_value=0),
        groups.ewm(halflife=halflife, times=times).mean(fill_value=0),
    )


def test_vmap():
    batch = torch.stack(series(3)), torch.rand(3, 2) + 1, TIMES * torch.arange(1, 4)[:, None]
    for dims in ((0, None, None), (None, 0, 0)):
        given = [x if d == 0 else x[0] for x, d in zip(batch, dims, strict=True)]
        found = torch.vmap(features, dims)(*given)
        last = [x[2] if d == 0 else x[0] for x, d in zip(batch, dims, strict=True)]
        torch.testing.assert_close([y[2] for y in found], list(features(*last)), equal_nan=True)


def test_a_trace_without_gaps_serves_data_with_them():
    def function(x):
        return dw.ewm(x, 0, alpha=torch.tensor([0.2, 0.6])).mean()

    x = series()[0].detach()
    torch.testing.assert_close(make_fx(function)(x.nan_to_num(0))(x), function(x))


def test_compiled_with_backward():
    inputs = *series(), torch.tensor([2.0, 5.0], requires_grad=True)
    found = []
    for function in (features, torch.compile(features, backend="aot_eager", fullgraph=True)):
        results = function(*inputs, TIMES)
        found.append((results, torch.autograd.grad(sum(results).sum(), inputs)))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("extent", [lambda x: dw.rolling(x, 3, 0), lambda x: dw.ewm(x, 0, span=3)])
def test_a_compiled_state(extent):
    x, state = torch.randn(14, 2), dw.State()
    tick = torch.compile(lambda x: extent(x).std(state=state), backend="aot_eager", fullgraph=True)
    eager = [extent(each).std(state=state) for each in x[:4].split(1)]
    found = torch.cat([*eager, *map(tick, x[4:].split(1))])
    torch.testing.assert_close(found, extent(x).std(), equal_nan=True)


def test_a_compiled_ewm_checks_its_times():
    function = torch.compile(
        lambda x, times: dw.ewm(x, halflife=2, times=times).mean(), backend="aot_eager"
    )
    with pytest.raises(ValueError, match="never decrease"):
        function(torch.ones(14), -TIMES)


class Windows(torch.nn.Module):
    def forward(self, inputs):
        x, times = inputs
        groups = dw.groupby(x, LABELS, 0, 3)
        return (
            dw.rolling(x, 5, 0, times=times, closed="left").sum(),
            dw.rolling(x, 4, 0, times=times, center=True).argmax(),
            groups.rolling(3, 1, closed="both").median(),
            groups.ewm(halflife=3.0, times=times).mean(),
        )


def test_lowered():
    inputs = series()[0].detach().float(), TIMES
    program = lowered(Windows(), inputs)
    for found in (program.module()(inputs), in_onnx(program, optimize=False)(inputs)):
        torch.testing.assert_close(list(found), list(Windows()(inputs)), equal_nan=True)


def test_a_traced_backward_of_a_learned_decay_is_lowered():
    def gradients(x, alpha):
        return torch.autograd.grad(dw.ewm(x, 0, alpha=alpha).std(fill_value=0).sum(), [x, alpha])

    inputs = *series(), torch.tensor([0.2, 0.6], requires_grad=True)
    graph = make_fx(gradients, dw.decompositions(), tracing_mode="fake")(*inputs)
    assert "ops.dimwise" not in graph.code
    torch.testing.assert_close(graph(*inputs), gradients(*inputs))


def test_the_lowered_gradient():
    (x,), grad = series(), torch.rand(14, 2, dtype=torch.float64)
    bounds = torch.ops.dimwise._window_bounds(TIMES, None, 4, 0, True, False)
    op = torch.ops.dimwise._moving_adjoint.default
    arguments = (
        grad,
        x.detach(),
        None,
        3,
        0,
        1,
        None,
        1,
        False,
        False,
        False,
        True,
        1.0,
        False,
        bounds,
    )
    torch.testing.assert_close(dw.decompositions()[op](*arguments), op(*arguments))
