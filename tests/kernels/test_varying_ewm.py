"""The kernel of an ewm that has times, groups, a tensor decay or a State, and that of ticks."""

import copy
import itertools
import math

import pytest
import torch

import dimwise as dw
import emulation
from extent_checks import PAIRED, operands
from functions import Decomposing
from reference import assert_accurate, moving
from tensors import DEVICE, assert_identical, layouts, random, tensor

nan, inf = math.nan, math.inf
METHODS = ("sum", "mean", "var", "std", "cov", "corr")
OPTIONS = [{}, {"adjust": False}, {"ignore_na": True, "min_periods": 40}, {"skipna": False}]
each_method_and_option = pytest.mark.parametrize(
    ("method", "options"),
    [(m, o) for m in (*METHODS, "slope") for o in OPTIONS if m != "sum" or "adjust" not in o],
    ids=str,
)


def wide(value):
    return tensor(value, torch.float64)


def series(method, shape):
    """They have ordinary stretches, single gaps, and a gap that spans several tiles."""
    found = operands(method, shape, torch.float64, gaps=0)
    found[0][[140, 150, 151, -2]], found[0][170:260, 0], found[0][:3, -1] = nan, nan, nan
    return found


def check(found, extent, method, *other, every=1):
    steps = range(0, len(found), every)
    assert_accurate(moving.lines_of(found, 0)[::every], moving.exact(extent, method, steps, *other))


@each_method_and_option
@pytest.mark.parametrize("lines", [1, 17])
def test_values_are_exact(method, options, lines):
    x, *other = (each + 1e6 for each in series(method, (330, lines)))
    found = getattr(dw.ewm(x, 0, alpha=wide(0.05), **options), method)(*other)
    check(found, dw.ewm(x, 0, alpha=0.05, **options), method, *other, every=7)


@each_method_and_option
@pytest.mark.parametrize("how", ["steps", "times", "groups"])
def test_the_kernels_agree_with_the_recurrences(method, options, how):
    lines = 2 if emulation.PATH else 9
    inputs = [each.requires_grad_() for each in series(method, (330, lines))]
    halflife = (random((lines,), torch.float64).abs() + 9).requires_grad_()
    times = random((330,), seed=3).abs().round().long().cumsum(0) if how != "steps" else None
    grad = random((330, lines), torch.float64, 5)

    def results():
        extent = dw.ewm
        if how == "groups":
            groups = dw.groupby(inputs[0], dim=0, offsets=tensor([2, 100, 100, 101, 320]))
            extent = lambda _x, _dim, **given: groups.ewm(**given)  # noqa: E731
        given = {"min_periods": 6} | options
        found = getattr(extent(inputs[0], 0, halflife=halflife, times=times, **given), method)
        y = found(*inputs[1:])
        return y, torch.autograd.grad(y, [*inputs, halflife], grad)

    found = results()
    with Decomposing() as mode:
        expected = results()
    assert "dimwise::_varying_ewm_adjoint" in mode.seen
    torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-8, equal_nan=True)


@pytest.mark.parametrize("method", ["min", "max", "sum", "std"])
@pytest.mark.parametrize("options", [{}, {"min_periods": 5}, {"skipna": False}], ids=str)
@pytest.mark.parametrize("is_lowered", [False, True])
def test_expanding_within_groups(method, options, is_lowered):
    x, grad = series(method, (330, 9))[0].mul(3).round(), random((330, 9), torch.float64, 5)
    labels = (torch.arange(330, device=DEVICE) % 5 == 0).long()
    if method in ("min", "max"):
        x[0, 1], x[40, 2] = -inf, inf
    x.requires_grad_()
    with Decomposing() if is_lowered else torch.enable_grad():
        found = getattr(dw.groupby(x, labels, 0, 2).expanding(**options), method)()
        (gradient,) = torch.autograd.grad(found, x, grad)
    for label in (0, 1):
        steps = (labels.cpu() == label).nonzero()[:, 0].to(DEVICE)
        expected = getattr(dw.expanding(x[steps], 0, **options), method)()
        torch.testing.assert_close(found[steps], expected, equal_nan=True)
        (of_group,) = torch.autograd.grad(expected, x, grad[steps])
        torch.testing.assert_close(gradient[steps], of_group[steps])


def lines_at_every_scale():
    x = random((150, 9), torch.float64)
    sizes = torch.linspace(-1000, 1020, 150, dtype=torch.float64).exp2().to(DEVICE)
    x[:, 0], x[:, 1], x[:, 2], x[:, 3] = x[:, 0] * 1e300, x[:, 1] * 1e-300, x[:, 2] * sizes, 1e308
    x[:, 4], x[:, 5], x[:, 6] = x[:, 4] * sizes.flip(0), x[:, 5].sign() * 1e308, 7e-320
    x[20, 7], x[100, 8] = 1e200, inf
    return x


@pytest.mark.parametrize("method", ["mean", "var", "std", "corr"])
@pytest.mark.parametrize("extent", ["ewm", "unadjusted", "expanding"])
@pytest.mark.parametrize("is_lowered", [False, True])
def test_chunks_keep_the_whole_range(method, extent, is_lowered):
    def make(x):
        if extent == "expanding":
            return dw.expanding(x, 0)
        return dw.ewm(x, 0, alpha=0.1, adjust=extent == "ewm")

    x, state, found = lines_at_every_scale(), dw.State(), []
    other = [random((150, 9), torch.float64, 1) * 1e-250] * (method in PAIRED)
    for k, chunk in enumerate(itertools.starmap(slice, itertools.pairwise([0, 1, 30, 120, 150]))):
        with Decomposing() if is_lowered and k % 2 else torch.no_grad():
            found.append(getattr(make(x[chunk]), method)(*(y[chunk] for y in other), state=state))
    check(torch.cat(found), make(x), method, *other)


@pytest.mark.parametrize("method", ["mean", "std", "var", "corr", "slope"])
@pytest.mark.parametrize("exponent", [-900, -450, 450, 990])
def test_gradients_are_blind_to_scale(method, exponent):
    degree = {"mean": 1, "std": 1, "var": 2}.get(method, 0)
    scale = 2.0 ** (exponent // 2 if method == "var" else exponent)
    inputs, grad = series(method, (300, 2)), random((300, 2), torch.float64, 5)

    def gradients(scale):
        alpha, own = wide(0.2).requires_grad_(), [(x * scale).requires_grad_() for x in inputs]
        y = getattr(dw.ewm(own[0], 0, alpha=alpha, min_periods=4), method)(*own[1:])
        of_alpha, *rest = torch.autograd.grad(y, [alpha, *own], grad)
        return of_alpha / scale**degree, [each / scale ** (degree - 1) for each in rest]

    torch.testing.assert_close(gradients(scale), gradients(1.0))


@pytest.mark.parametrize("adjust", [True, False])
def test_a_long_gap_and_a_long_constant_run(adjust):
    x = wide([10, *[nan] * 3000, 12, *[12] * 4000, 1e-200])
    found, plain = (dw.ewm(x, alpha=alpha, adjust=adjust) for alpha in (wide(0.5), 0.5))
    steps = [0, 3000, 3001, 3002, 3300, 7001, 7002]
    torch.testing.assert_close(
        found.std()[steps], plain.std()[steps], rtol=1e-13, atol=1e-300, equal_nan=True
    )
    assert dw.ewm(wide([inf] + [1] * 3000), alpha=wide(0.9), adjust=adjust).mean().eq(inf).all()
    forgetting = dw.ewm(wide([inf] + [1] * 99), alpha=wide(1.0), adjust=adjust)
    assert forgetting.mean()[1:].eq(1).all()
    assert forgetting.var(0)[1:].eq(0).all()


@pytest.mark.parametrize("method", ["sum", "mean", "var", "cov"])
def test_a_long_expanding_chunk_is_compensated(method):
    x = torch.arange(20_000, dtype=torch.float64, device=DEVICE)[:, None] * 0.1 + 1e3
    other = [x.sqrt()] * (method in PAIRED)
    found = getattr(dw.expanding(x, 0), method)(*other, state=dw.State())
    check(found, dw.expanding(x, 0), method, *other, every=3999)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int64], ids=str)
def test_any_layout(dtype):
    x, alpha = random((9, 40, 11), dtype), random((9, 11)).abs().clamp(0.1, 0.9).requires_grad_()
    expected = torch.stack([dw.ewm(x[i], 0, alpha=alpha[i]).std(0) for i in range(9)])
    for _, each in layouts(x):
        found = dw.ewm(each, 1, alpha=alpha).std(0)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(y.sum(), alpha, retain_graph=True) for y in (found, expected))
        )


@pytest.mark.cpu_only("it sets the CPU's threads")
def test_threads_change_no_bit(set_threads):
    x, alpha = random((30_000, 9), torch.float64).requires_grad_(), wide(0.1).requires_grad_()
    found = []
    for threads in (1, 3):
        set_threads(threads)
        y = dw.groupby(x, torch.arange(30_000) % 50, 0).ewm(alpha=alpha).std(0)
        found.append((y, *torch.autograd.grad(y.sum(), [x, alpha])))
    assert_identical(*found)


@pytest.mark.parametrize("method", ["sum", "mean", "var", "std", "min", "max"])
@pytest.mark.parametrize("window", [2, 3, 8, 9, 19])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_ticks_of_a_window(method, window, dtype):
    (x,) = operands(method, (3 * window + 5, 11), dtype, gaps=0.05)
    x[window, 0], x[window + 1, 1], x[:, 2], x[:, 3] = 1e30, inf, 0.1, x[:, 3] + 1e4
    for options in ({}, {"min_periods": 1}, {"min_periods": 0, "skipna": False}):
        state = dw.State()
        found = [
            getattr(dw.rolling(t, window, 0, **options), method)(state=state) for t in x.split(1)
        ]
        assert state._ticks.taken > 2 * window
        check(torch.cat(found), dw.rolling(x, window, 0, **options), method)


@pytest.mark.cpu_only("a saved state waits for a GPU")
@pytest.mark.parametrize("extent", [lambda x: dw.rolling(x, 6, 1), lambda x: dw.ewm(x, 1, span=6)])
def test_ticks_between_chunks_copies_and_restarts(extent):
    x, state, found = random((3, 60, 2), torch.float64), dw.State(), []
    for k, chunk in enumerate(x.split([1] * 9 + [4] + [1] * 47, 1)):
        found.append(extent(chunk.clone().requires_grad_(k == 40)).std(state=state))
        assert found[-1].requires_grad == (k == 40)
        if k == 3:
            with pytest.raises(ValueError, match="a State of its own"):
                extent(chunk).var(state=state)
        elif k == 20:
            state = copy.deepcopy(state)
        elif k == 30:
            saved, state = state.state_dict(), dw.State()
            state.load_state_dict(saved)
    torch.testing.assert_close(torch.cat(found, 1), extent(x).std(), equal_nan=True)
    assert state.state_dict()["values.steps"] == 60


@pytest.mark.parametrize("length", [6, 300])
def test_a_sum_comes_back_from_an_overflow(length):
    x = torch.ones(length, dtype=torch.float64, device=DEVICE)
    x[1:5] = x.new_tensor([1.5e308, 1.5e308, -1.5e308, -1e308])
    labels = torch.zeros(length, dtype=torch.int64, device=DEVICE)
    grouped, state = dw.groupby(x, labels, 0, 1), dw.State().to(DEVICE)
    expected = dw.expanding(x).sum()
    assert expected[2] == math.inf
    assert expected[-1].isfinite()
    torch.testing.assert_close(grouped.expanding().sum(), expected)
    torch.testing.assert_close(
        torch.cat([dw.expanding(c).sum(state=state) for c in x.split(3)]), expected
    )
    torch.testing.assert_close(grouped.ewm(alpha=0.1).sum(), dw.ewm(x, alpha=0.1).sum())
