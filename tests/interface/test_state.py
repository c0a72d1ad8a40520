"""State: chunks give the results of one call, and what it stores keeps opening."""

import copy
import io
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import dimwise as dw
from extent_checks import PAIRED, operands, statistics_of
from reference import assert_accurate, moving
from tensors import DEVICE, assert_identical, random

TIMES = torch.tensor([0, 1, 1, 4, 9] * 8).cumsum(0)
EDGES = [0, 0, 1, 2, 2, 9, 10, 31, 40]
EXTENTS = {
    "rolling": lambda x, _: dw.rolling(x, 6, 0, min_periods=2),
    "left": lambda x, _: dw.rolling(x, 6, 0, min_periods=2, closed="left"),
    "expanding": lambda x, _: dw.expanding(x, 0, 2),
    "unskipped": lambda x, _: dw.expanding(x, 0, skipna=False),
    "ewm": lambda x, _: dw.ewm(x, 0, span=5),
    "unadjusted": lambda x, _: dw.ewm(x, 0, span=5, adjust=False, min_periods=3),
    "timed ewm": lambda x, times: dw.ewm(x, 0, halflife=5, times=times),
    "timed": lambda x, times: dw.rolling(x, 12, 0, times=times),
}
MOMENTS = ("mean", "var", "std", "cov", "corr")
METHODS = {
    **dict.fromkeys(("rolling", "timed"), statistics_of("rolling")),
    **dict.fromkeys(("expanding", "unskipped"), ("count", "sum", "min", "max", *MOMENTS)),
    **dict.fromkeys(("ewm", "timed ewm"), ("sum", *MOMENTS)),
    "unadjusted": MOMENTS,
    "left": ("mean", "argmax"),
}
STORED = Path(__file__).parent / "stored/state-1.pt"


def run(extent, method, inputs, steps=slice(None), **options):
    x, *other = (each[steps] for each in inputs)
    arguments = other + [0.3] * (method == "quantile")
    return getattr(EXTENTS[extent](x, TIMES[steps].to(x.device)), method)(*arguments, **options)


def restarted(state):
    file, fresh = io.BytesIO(), dw.State()
    torch.save(state.state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    return fresh


@pytest.mark.cpu_only("a window by time and a saved file both wait for a GPU")
@pytest.mark.parametrize(("extent", "method"), [(e, m) for e in METHODS for m in METHODS[e]])
def test_chunks_give_the_results_of_one_call(extent, method):
    inputs, state, chunks = operands(method, (40, 3), torch.float64), dw.State(), []
    for begin, end in itertools.pairwise(EDGES):
        chunks.append(run(extent, method, inputs, slice(begin, end), state=state))
        state = restarted(state)
    expected = run(extent, method, inputs)
    torch.testing.assert_close(torch.cat(chunks), expected, rtol=1e-11, atol=1e-12, equal_nan=True)


@pytest.mark.parametrize("extent", ["expanding", "ewm"])
@pytest.mark.parametrize("method", ["sum", "mean", "std"])
def test_ticks_keep_the_error_bound(extent, method):
    ticks = 600 if DEVICE == "cpu" else 5
    x, state = random((ticks, 2), torch.float64) + 1e9, dw.State()
    found = [getattr(EXTENTS[extent](tick, None), method)(state=state) for tick in x.split(1)]
    assert_accurate(found[-1], moving.exact(EXTENTS[extent](x, None), method, [ticks - 1]))


def test_fill_values_and_integers():
    x = torch.tensor([1, 3, 2, 6]) + 2**62
    for extent in (lambda x: dw.rolling(x, 2), lambda x: dw.expanding(x, min_periods=2)):
        for method, options in (("max", {"dtype": torch.int64}), ("var", {})):
            state, own = dw.State(), x if method == "max" else x % 8
            found = [
                getattr(extent(t), method)(fill_value=0, state=state, **options)
                for t in own.split(1)
            ]
            torch.testing.assert_close(
                torch.cat(found), getattr(extent(own), method)(fill_value=0, **options)
            )
    state = dw.State()
    found = [dw.rolling(t, 3).argmin(fill_value=0, state=state).item() for t in x.split(1)]
    assert found == [0, 0, 0, 2]


@pytest.mark.parametrize("extent", ["rolling", "expanding", "ewm"])
def test_a_chunk_has_a_gradient_and_the_state_no_graph(extent):
    x, state = torch.randn(12, 2, dtype=torch.float64, requires_grad=True), dw.State()
    run(extent, "std", [x], slice(8), state=state)
    assert not any(each.requires_grad for each in state.state_dict(keep_vars=True).values())
    (found,) = torch.autograd.grad(run(extent, "std", [x], slice(8, 12), state=state).sum(), x)
    (expected,) = torch.autograd.grad(run(extent, "std", [x], slice(12))[8:].sum(), x)
    torch.testing.assert_close(found, expected * (torch.arange(12) >= 8)[:, None])


@pytest.mark.parametrize("extent", ["rolling", "ewm"])
def test_it_keeps_no_view_of_a_chunk_or_a_result(extent):
    x, state = torch.randn(9, 2, dtype=torch.float64), dw.State()
    chunk = x[:8].clone()
    run(extent, "sum", [chunk], state=state).zero_()
    chunk.zero_()
    torch.testing.assert_close(
        run(extent, "sum", [x[8:]], state=state), run(extent, "sum", [x])[8:]
    )


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x, s: dw.ewm(x, 0, span=5).var(state=s), ValueError, "method=ewm.mean"),
        (lambda x, s: dw.ewm(x, 0, span=6).mean(state=s), ValueError, "a State of its own"),
        (lambda x, s: dw.expanding(x, 0).mean(state=s), ValueError, "a State of its own"),
        (lambda x, s: dw.ewm(x[:, :1], 0, span=5).mean(state=s), ValueError, r"shape \(0, 2\)"),
        (lambda x, s: dw.ewm(x.double(), 0, span=5).mean(state=s), ValueError, "float32"),
        (lambda x, s: dw.ewm(x, 0, span=5).mean(state=s, out=x.double()), RuntimeError, "dtype"),
        (lambda x, s: dw.rolling(x, 3, 0, center=True).mean(state=s), ValueError, "centred"),
        (
            lambda x, s: torch.vmap(lambda y: dw.ewm(y, 0, span=5).mean(state=s))(x[None]),
            RuntimeError,
            "vmap",
        ),
        (lambda x, _: dw.rolling(x, 3, 0).mean(state={}), TypeError, "must be a dimwise.State"),
    ],
)
def test_a_misuse_raises_and_changes_nothing(misuse, error, message):
    x, state = torch.randn(4, 2), dw.State()
    dw.ewm(x, 0, span=5).mean(state=state)
    before = copy.deepcopy(state.state_dict())
    with pytest.raises(error, match=message):
        misuse(x, state)
    torch.testing.assert_close(state.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("extent", ["timed", "timed ewm"])
def test_a_chunk_cannot_go_back_in_time(extent):
    x, state = [torch.randn(40)], dw.State()
    run(extent, "mean", x, slice(10), state=state)
    with pytest.raises(ValueError, match="never decrease"):
        run(extent, "mean", x, slice(5, 15), state=state)


def test_it_follows_a_device_but_not_a_dtype():
    x, module = torch.tensor([1.0, 3, 2]), torch.nn.ModuleDict({"state": dw.State()})
    dw.expanding(x).mean(state=module["state"])
    before = copy.deepcopy(module.state_dict())
    torch.testing.assert_close(module.half().state_dict(), before, rtol=0, atol=0)
    moved = copy.deepcopy(module).to("cpu")["state"]
    assert dw.expanding(x[:1]).mean(state=moved).tolist() == [1.75]
    assert module.to("meta").state_dict()["state.values.steps"].is_meta


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("version", torch.tensor(2), "reads format 1"),
        ("description", torch.zeros(3, dtype=torch.uint8), "damaged"),
        ("values.sum", torch.zeros(1), "was saved with the values"),
        ("values.sum", None, "as tensors"),
    ],
)
def test_a_damaged_state_dict_is_refused(key, value, message):
    state = dw.State()
    dw.expanding(torch.ones(3)).sum(state=state)
    with pytest.raises(RuntimeError, match=message):
        state.load_state_dict(state.state_dict() | {key: value})
    assert dw.expanding(torch.ones(1)).sum(state=state).tolist() == [4]


def stored_series():
    x = (torch.arange(120.0, dtype=torch.float64) ** 2 % 17).view(40, 3)
    return x.masked_fill(x == 4, math.nan)[:, :2], x[:, 1:]


def stored_states():
    """Each method of each extent, after 20 steps. The file is never written again."""
    states = {
        f"{e} {m}": (e, m, dw.State())
        for e in METHODS
        for m in METHODS[e]
        if e not in ("rolling", "timed") or m in ("argmax", "cov")
    }
    return states, torch.nn.ModuleDict({name: state for name, (_, _, state) in states.items()})


def test_format_1_keeps_opening():
    states, module = stored_states()
    module.load_state_dict(torch.load(STORED, weights_only=True))
    for extent, method, state in states.values():
        inputs = stored_series()[: 1 + (method in PAIRED)]
        found = run(extent, method, inputs, slice(20, 40), state=state)
        torch.testing.assert_close(found, run(extent, method, inputs)[20:], equal_nan=True)


def test_an_empty_state_is_saved_as_one():
    assert_identical(dw.expanding(torch.ones(1)).sum(state=restarted(dw.State())), torch.ones(1))


def test_numpy_scalars_can_be_saved():
    x, state = torch.ones(2), dw.State()
    dw.rolling(x, np.int64(2)).sum(state=state)
    assert dw.rolling(x, 2).sum(state=restarted(state)).tolist() == [2, 2]


def test_a_chunk_in_inference_mode_may_come_before_one_with_a_gradient():
    x, state = torch.tensor([1.0, 3], requires_grad=True), dw.State()
    with torch.inference_mode():
        dw.ewm(x[:1], alpha=0.5, adjust=False).var(0, state=state)
    dw.ewm(x[1:], alpha=0.5, adjust=False).var(0, state=state).backward()
    assert x.grad.tolist() == [0, 1]


@pytest.mark.parametrize("extent", [lambda x: dw.rolling(x, 3, 0), lambda x: dw.ewm(x, 0, span=3)])
def test_ticks_heed_all_that_a_call_says(extent):
    x, state, correction = torch.randn(9, 2), dw.State(), torch.tensor(1.0)
    for tick in x[:4].split(1):
        extent(tick).var(state=state)
    with pytest.raises(RuntimeError, match="transform"):
        torch.func.grad(lambda w: (extent(x[4:5]).var(state=state) * w).sum())(torch.ones(()))
    for tick in x[4:8].split(1):
        extent(tick).var(correction, state=state)
    found = extent(x[8:]).var(correction.zero_(), state=state)
    torch.testing.assert_close(found, extent(x).var(0)[8:])
