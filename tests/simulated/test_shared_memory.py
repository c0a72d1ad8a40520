"""No launch asks for more shared memory than a T4 has. The launches are planned, and not run."""

import math
from random import Random

import pytest
import torch

import dimwise as dw
import emulation
import op_calls
import op_table
import simulated
from extent_checks import GROUP_METHODS, MOVING, PAIRED, each_kind, statistics_of
from functions import as_function, is_inexact
from tensors import DEVICE, ORDERED, as_tuple

pytestmark = [
    pytest.mark.skipif(DEVICE != simulated.NAME, reason="needs the simulated device"),
    pytest.mark.filterwarnings("ignore:.*degrees of freedom"),
]

T4_SHARED_BYTES = 64 << 10
MOST_ELEMENTS = 1 << 28
DRAWS = 100


def blank(shape, dtype=torch.float32, seed=0):
    return torch.empty(shape, dtype=dtype, device=DEVICE)


def draw_size(chance, most):
    """Small sizes are likelier, and so are those next to a power of two, where tilings change."""
    bits = math.log2(most) * chance.random() ** 1.5
    size = 2 ** round(bits) + chance.randint(-1, 1) if chance.random() < 0.5 else round(2**bits)
    return min(max(size, 1), most)


def draw_input(chance, dtypes):
    """With its dims in any order, and perhaps with gaps, an offset or a broadcast dim."""
    shape = []
    for _ in range(chance.choice((1, 2, 2, 2, 3, 3, 4))):
        shape.append(draw_size(chance, MOST_ELEMENTS // math.prod(shape)))
    chance.shuffle(shape)
    strides, reach = [0] * len(shape), chance.choice((1, 1, 1, 1, 2))
    for dim in chance.sample(range(len(shape)), len(shape)):
        if chance.random() < 0.95:
            strides[dim] = reach
            reach = reach * shape[dim] + chance.choice((0, 0, 0, 1, 3))
    offset = chance.choice((0, 0, 1, 3))
    return blank((offset + reach,), chance.choice(dtypes)).as_strided(shape, strides, offset)


def sweep(name, dtypes, draw_call):
    """`draw_call(chance, x)` gives a function and its inputs, to run forward and backward."""
    emulation.configure(0, real_tuning=True)
    largest = []
    for seed in range(DRAWS):
        chance = Random(f"{name} {seed}")
        x = draw_input(chance, dtypes)
        with simulated.counting_only():
            function, inputs = draw_call(chance, x)
            with simulated.recording() as events:
                function(*inputs)
                inputs = [each.detach().requires_grad_(is_inexact(each)) for each in inputs]
                results = [each for each in as_tuple(function(*inputs)) if each.requires_grad]
                if results:
                    torch.autograd.backward(results, [blank(r.shape, r.dtype) for r in results])
        for event in events:
            assert event.shared_bytes <= T4_SHARED_BYTES, (seed, x.shape, x.stride(), event.name)
        largest += [event.shared_bytes for event in events if event.kind == "kernel"]
    assert len(largest) >= DRAWS


@op_table.each_op(op_table.whole_dim(op_table.DISTINCT))
def test_ops(op, monkeypatch):
    monkeypatch.setattr(op_calls, "random", blank)

    def draw_call(chance, x):
        calls = list(op.calls(x))
        return as_function(op, x, chance.choice(calls)) if calls else (torch.clone, [x])

    sweep(str(op), op.dtypes, draw_call)


def method_of(extent, name, x):
    other = [blank(x.shape, x.dtype)] if name in PAIRED else []
    return lambda x, *other: getattr(extent(x), name)(*other), [x, *other]


@pytest.mark.parametrize("extent", ["rolling", "expanding", "ewm"])
@pytest.mark.parametrize("share", range(3))
def test_moving_statistics(extent, share):
    names = [*statistics_of(extent), *["median"] * (extent == "rolling")][share::3]

    def draw_call(chance, x):
        options = {"dim": chance.randrange(x.dim())}
        if extent == "rolling":
            window = draw_size(chance, 2 * x.shape[options["dim"]])
            options |= {"window": window, "min_periods": 1, "center": chance.random() < 0.3}
        return method_of(lambda x: MOVING[extent](x, **options), chance.choice(names), x)

    sweep(f"{extent} {share}", ORDERED, draw_call)


@each_kind
@pytest.mark.parametrize("share", range(3))
def test_groups(kind, share):
    names = [*GROUP_METHODS, "median"][share::3]

    def draw_call(chance, x):
        dim = chance.randrange(x.dim())
        count = draw_size(chance, x.shape[dim])
        indices = blank((x.shape[dim] if kind == "labels" else count + 1,), torch.int64)
        options = {kind: indices, "dim": dim, "num_groups": count}
        return method_of(lambda x: dw.groupby(x, **options), chance.choice(names), x)

    sweep(f"{kind} {share}", ORDERED, draw_call)
