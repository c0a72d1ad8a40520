"""The parts that the rows of the op table are made of.

A `*_calls` function takes an input and yields the keyword arguments to try on it. The functions
from `near_one` on turn random values into an input that suits an op.
"""

import itertools
import math

import numpy as np
import torch

import dimwise
from tensors import DEVICE, INTEGERS, random


def dim_choices(x):
    for count in range(1, x.dim() + 1):
        for dims in itertools.combinations(range(x.dim()), count):
            yield dims if count > 1 else dims[0], sum(dims) % 2 == 1


def reduction_calls(x):
    for dim, keepdim in dim_choices(x):
        yield {"dim": dim, "keepdim": keepdim}


def variance_calls(x):
    for i, options in enumerate(reduction_calls(x)):
        yield options | {"correction": 0.5 * (i % 2 == 0)}


def bias_calls(x):
    for i, options in enumerate(reduction_calls(x)):
        yield options | {"bias": i % 2 == 1}


def last_dim_of(x):
    """The shape of weights along the last dim. 1-D weights could be matched to another dim."""
    return (1, x.shape[-1]) if x.dim() > 1 else x.shape


def weighted(calls, argument="weights"):
    """Adds weights in turn: fractions along the first dim, a mask, counts along the last dim."""

    def weighted_calls(x):
        fractions = torch.float32 if x.dtype in (torch.bool, *INTEGERS) else x.dtype.to_real()
        weights = [
            (random(x.shape[:1] + (1,) * (x.dim() - 1), seed=4).abs() + 0.5).to(fractions),
            random(x.shape, seed=3) > -1,
            (random(last_dim_of(x), seed=5).abs() * 2 + 1).to(torch.uint8),
        ]
        for options, chosen in zip(calls(x), itertools.cycle(weights)):
            yield options | {argument: chosen}

    return weighted_calls


def both_weights(x):
    counts = (random(last_dim_of(x), seed=5).abs() * 2).round() + 1
    aweights = random(x.shape, seed=3)
    for options in variance_calls(x):
        yield options | {
            "weights": counts.to(x.dtype.to_real()),
            "aweights": aweights.exp().to(x.dtype.to_real()),
        }


def narrowed(calls):
    def narrowing_calls(x):
        dtype = torch.float16 if x.dtype == torch.float32 else torch.float32
        for options in calls(x):
            yield options | {"dtype": dtype}

    return narrowing_calls


def masked_calls(x):
    """Masks of the reduced dims and of x's shape, in turn. All keep each slice's first element."""
    for i, options in enumerate(reduction_calls(x)):
        dims = np.atleast_1d(options["dim"])
        shape = [n if d in dims or i % 2 == 1 else 1 for d, n in enumerate(x.shape)]
        mask = random(shape, seed=3) > -0.5
        mask[tuple(slice(1 if d in dims else None) for d in range(x.dim()))] = True
        yield options | {"weights": mask}


def centred_calls(x):
    for options in variance_calls(x):
        shape = dimwise.reduced_shape(x.shape, options["dim"], keepdim=True)
        yield options | {"mean": random(shape, x.dtype, seed=6)}


def norm_calls(argument, *orders):
    def calls(x):
        choices = list(reduction_calls(x))
        for i in range(max(len(choices), len(orders))):
            yield choices[i % len(choices)] | {argument: orders[i % len(orders)]}

    return calls


def kth_calls(x):
    for options in reduction_calls(x):
        length = math.prod(x.shape[d] for d in np.atleast_1d(options["dim"]))
        yield options | {"k": 1 + length // 3}


def quantile_calls(x):
    several = torch.tensor([0.31, 0.043, 0.19], dtype=torch.float64, device=x.device)
    ways = [{"q": 0.3}, {"q": several}, {"q": 0.55, "interpolation": "midpoint"}]
    for options, way in zip(reduction_calls(x), itertools.cycle(ways)):
        yield options | way


def normalize_calls(x):
    for (dim, _), p in zip(dim_choices(x), itertools.cycle([2, 1, 3, math.inf])):
        yield {"dim": dim, "p": p}


def zscore_calls(x):
    ways = [{}, {"correction": 0, "eps": 0.25}, {"correction": 2}]
    for (dim, _), way in zip(dim_choices(x), itertools.cycle(ways)):
        yield {"dim": dim} | way


def scan_calls(*variants):
    def calls(x):
        for dim, variant in itertools.product(range(x.dim()), variants or [{}]):
            yield {"dim": dim, **variant}

    return calls


def recurrence_calls(x):
    dtype = torch.float32 if x.dtype in (torch.bool, *INTEGERS) else x.dtype
    for dim in range(x.dim()):
        a = random(x.shape, dtype, seed=8) / 2
        initial = random(x.shape[:dim] + x.shape[dim + 1 :], dtype, seed=9)
        yield {"dim": dim, "a": a, "initial": initial}
        yield {"dim": dim, "a": 0.7 if dim % 2 == 0 else a[..., :1], "reverse": True}


def edge_like(x, dim, length):
    return random((*x.shape[:dim], length, *x.shape[dim + 1 :]), x.dtype, seed=length)


def diff_calls(x):
    for dim in range(x.dim()):
        yield {"dim": dim}
        yield {"dim": dim, "n": 3, "prepend": edge_like(x, dim, 2)}
        yield {"dim": dim, "n": 6, "prepend": edge_like(x, dim, 1), "append": edge_like(x, dim, 7)}


def coordinates(length, dtype=torch.float32):
    steps = random((length,), torch.float64, seed=7).abs() + 1
    return (steps.cumsum(0) * 4).to(dtype)


def gradient_calls(x):
    for dim, length in enumerate(x.shape):
        for edge_order in (1, 2):
            if length > edge_order:
                yield {"dim": dim, "spacing": 0.3, "edge_order": edge_order}
                yield {"dim": dim, "spacing": [coordinates(length)], "edge_order": edge_order}


def periodic_calls(x):
    for dim, length in enumerate(x.shape):
        if length > 1:
            yield {"dim": dim, "spacing": 0.3, "periodic": True}


def integral_calls(x):
    """A constant step, and coordinates that are either 1-D or of x's shape."""
    for dim, length in enumerate(x.shape):
        dtype = torch.float32 if x.dtype in INTEGERS else x.dtype
        line = (coordinates(length) / max(length, 1)).to(dtype.to_real())
        yield {"dim": dim, "dx": 0.3}
        yield {"dim": dim, "x": line if dim % 2 == 0 else random(x.shape, dtype, seed=12) / 8}


def pair_calls(calls):
    """Adds `other`, which in turn has x's shape or is broadcast along the first dim."""

    def calls_of_pairs(x):
        for i, options in enumerate(calls(x)):
            is_shared = i % 2 == 1 and x.dim() > 1
            yield options | {"other": random(x.shape[is_shared:], x.dtype, seed=13)}

    return calls_of_pairs


# The settings of each moving extent that the tests use, by the name that a test's id shows.
MOVING_SETTINGS = {
    "rolling": ("rolling", {"window": 5, "min_periods": 2}),
    "centred": ("rolling", {"window": 4, "min_periods": 0, "center": True}),
    "expanding": ("expanding", {}),
    "ewm": ("ewm", {"alpha": 0.3}),
    "unadjusted": ("ewm", {"alpha": 0.2, "adjust": False}),
}
KINDS = ("labels", "offsets")  # the two ways to give groups


def settings_of(extent, statistic):
    """The names of the settings in which the statistic can be called on the extent."""
    if extent == "group":
        return KINDS
    names = [name for name, (own, _) in MOVING_SETTINGS.items() if own == extent]
    return [name for name in names if (name, statistic) != ("unadjusted", "sum")]  # It is refused.


def grouping(kind, sizes, count, seed=0, crowded=0.0):
    """Arguments for groupby, under which group 1 is empty and some steps are in no group.

    A share `crowded` of the steps goes to one group.
    """
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(-1, count, tuple(sizes), generator=generator)
    labels[torch.rand(labels.shape, generator=generator) < crowded] = max(count - 2, 0)
    labels[labels == 1] = 0
    if kind == "labels":
        return {"labels": labels.to(DEVICE), "num_groups": count}
    ends = torch.bincount(labels.flatten() + 1, minlength=count + 1).cumsum(0)
    return {"offsets": (ends - ends[0] // 2).to(DEVICE)}


def extent_calls(extent, settings, arguments):
    """A call along each dim, which takes the next of the settings and of the method's arguments.

    Along a third dim NaN is not skipped, and groups also span the first dim and have a fill value.
    """

    def calls(x):
        for dim in range(x.dim()):
            setting, options = settings[dim % len(settings)], {"dim": dim, "skipna": dim < 2}
            if extent != "group":
                options |= MOVING_SETTINGS[setting][1]
            elif dim < 2:
                options |= grouping(setting, [x.shape[dim]], 3, crowded=0.5)
            else:
                options |= {"dim": (dim, 0), "fill_value": 1}
                options |= grouping(setting, [x.shape[dim], len(x)], 5)
            yield options | arguments[dim % len(arguments)]

    return calls


def broadcast_calls(x):
    """x holds a value for each group, so there are as many groups as steps."""
    for dim, length in enumerate(x.shape):
        yield {"dim": dim, "labels": grouping("labels", [length], length)["labels"]}


def matrix_calls(x):
    if x.dim() == 2:
        yield {}


def near_one(x):
    """Factors whose product stays in range. Integers are odd, so that it cannot wrap to 0."""
    if x.dtype in INTEGERS:
        return x | 1
    return x if x.dtype == torch.bool else (1 + x / 64) * x.real.sign()


def with_ties(x):
    return x if x.dtype == torch.bool else (x * 4).round() if x.is_floating_point() else x // 16


def small_phases(x):
    return torch.complex(x.real, x.imag.tanh()) if x.is_complex() else x


def mostly(value):
    def condition(x):
        common = torch.full_like(x, value)
        return torch.where(random(x.shape, seed=2) > 1.8, x, common)

    return condition


def with_nan(condition=lambda x: x):
    def conditioned(x):
        holes = random(x.shape, seed=11) > 0.8
        return (
            condition(x)
            if x.dtype in (torch.bool, *INTEGERS)
            else condition(x).masked_fill(holes, math.nan)
        )

    return conditioned
