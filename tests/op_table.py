"""The one table of ops that the tests are driven by."""

import itertools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only

import dimwise
import in_torch
import reference
from tensors import ALL, COMPLEX, FLOATS, INTEGERS, ORDERED, as_tuple, random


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
    """The shape of weights along it. They have two dims, or they might be taken for another."""
    return (1, x.shape[-1]) if x.dim() > 1 else x.shape


def weighted(calls, argument="weights"):
    """A mask like x, then fractions along its first dim, then counts along its last."""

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
    """Masks along the reduced dims, and then like x. Each leaves a slice its first element."""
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
    """A step, and then coordinates along the dim or for each element."""
    for dim, length in enumerate(x.shape):
        dtype = torch.float32 if x.dtype in INTEGERS else x.dtype
        line = (coordinates(length) / max(length, 1)).to(dtype.to_real())
        yield {"dim": dim, "dx": 0.3}
        yield {"dim": dim, "x": line if dim % 2 == 0 else random(x.shape, dtype, seed=12) / 8}


def pair_calls(calls):
    """The other side is like x, and then the same along its first dim."""

    def calls_of_pairs(x):
        for i, options in enumerate(calls(x)):
            is_shared = i % 2 == 1 and x.dim() > 1
            yield options | {"other": random(x.shape[is_shared:], x.dtype, seed=13)}

    return calls_of_pairs


def near_one(x):
    """Factors whose product stays in range. Odd integers, so that it does not wrap to 0."""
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


PAIRED = ("covariance", "correlation")
NEEDED = {"kthvalue": {"k": 1}, "quantile": {"q": 0.3}, "nanquantile": {"q": 0.3}}
FILLS = ("ffill", "bfill")
INTEGRALS = ("trapezoid", "cumulative_trapezoid")


def described(options):
    """Shows tensors by their shapes. To print one takes a wait for each element on a GPU."""
    return tree_map_only(torch.Tensor, lambda x: f"{x.dtype} {tuple(x.shape)}", options)


@dataclass(frozen=True)
class Op:
    name: str
    calls: Callable  # the keyword arguments to try on an input
    dtypes: tuple = ALL
    condition: Callable = lambda x: x  # makes random values suit the op
    variant: str = ""  # names a row whose arguments torch lacks
    twin: bool = False  # runs the same kernels as another row, so the longest tests leave it out
    differentiable: bool = True

    def __str__(self):
        return f"{self.name} {self.variant}".strip()

    def __call__(self, x, /, **options):
        if self.name == "linear_recurrence":
            return dimwise.linear_recurrence(b=x, **options)
        if self.name in PAIRED and "other" not in options:
            options["other"] = random(x.shape, x.dtype, seed=13)
        return getattr(dimwise, self.name)(x, **NEEDED.get(self.name, {}) | options)

    @property
    def is_in_torch(self):
        return not self.variant and in_torch.own(self.name) is not None

    def in_torch(self, x, /, **options):
        """torch's op, or else the same thing made of torch's ops."""
        return in_torch.call(self.name, x, **NEEDED.get(self.name, {}) | options)

    def input(self, shape, dtype=torch.float32, seed=0):
        return self.condition(random(shape, dtype, seed))

    def exact(self, x, /, **options):
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, of slices that are all NaN
            return reference.of(self.name)(x, **NEEDED.get(self.name, {}) | options)

    def assert_right(self, results, exact, note=""):
        with np.errstate(all="ignore"):
            for actual, expected in zip(as_tuple(results), exact, strict=True):
                reference.assert_accurate(actual, expected, f"{self.name} {note}")

    def check(self, x, /, **options):
        note = f"{x.dtype} {tuple(x.shape)} {x.stride()} {described(options)}"
        self.assert_right(self(x, **options), self.exact(x, **options), note)


INEXACT = (*FLOATS, *COMPLEX)
REVERSE, EXCLUSIVE = {"reverse": True}, {"exclusive": True}

VARIANCES = [
    Op(name, variance_calls, twin=name != "var_mean")
    for name in ("var", "std", "var_mean", "std_mean")
]
MASKED = [
    Op("amax", masked_calls, ORDERED, variant="masked"),
    Op("amin", masked_calls, ORDERED, variant="masked", twin=True),
    Op("argmax", masked_calls, ORDERED, with_ties, "masked", differentiable=False),
    Op("argmin", masked_calls, ORDERED, with_ties, "masked", twin=True, differentiable=False),
    Op("logsumexp", masked_calls, condition=small_phases, variant="masked"),
]
REDUCTIONS = [
    *VARIANCES,
    Op("var_mean", weighted(variance_calls), variant="weighted"),
    Op("std", weighted(centred_calls), variant="weighted centred", twin=True),
    Op("var", centred_calls, variant="centred", twin=True),
    Op("nanvar", variance_calls, condition=with_nan()),
    Op("nanstd", variance_calls, condition=with_nan(), twin=True),
    Op("std_mean", weighted(variance_calls, "aweights"), variant="analytic", twin=True),
    Op("nanvar", weighted(variance_calls), condition=with_nan(), variant="weighted", twin=True),
    Op("skew", bias_calls, ORDERED, twin=True),
    Op("kurtosis", bias_calls, ORDERED),
    Op("nanskew", bias_calls, ORDERED, with_nan()),
    Op("nankurtosis", bias_calls, ORDERED, with_nan(), twin=True),
    Op("covariance", pair_calls(variance_calls), ORDERED, twin=True),
    Op("correlation", pair_calls(reduction_calls), ORDERED),
    Op("sum", reduction_calls),
    Op("mean", reduction_calls, twin=True),
    Op("sum", weighted(reduction_calls), variant="weighted"),
    Op("mean", weighted(reduction_calls), variant="weighted", twin=True),
    Op("nansum", reduction_calls, condition=with_nan(), twin=True),
    Op("nanmean", reduction_calls, condition=with_nan()),
    Op("nanmean", weighted(reduction_calls), condition=with_nan(), variant="weighted", twin=True),
    Op("prod", reduction_calls, condition=near_one),
    Op("nanprod", reduction_calls, condition=with_nan(near_one), twin=True),
    Op("count_nonzero", reduction_calls, condition=mostly(0), differentiable=False),
    Op("any", reduction_calls, condition=mostly(0), differentiable=False, twin=True),
    Op(
        "all",
        reduction_calls,
        condition=lambda x: x * (random(x.shape, seed=2) < 1.8),
        differentiable=False,
        twin=True,
    ),
    *(
        Op(name, reduction_calls, ORDERED, twin=name != "aminmax")
        for name in ("amax", "amin", "aminmax")
    ),
    *(Op(name, reduction_calls, ORDERED, with_ties, twin=name != "max") for name in ("max", "min")),
    *(Op(name, reduction_calls, ORDERED, with_nan(), twin=True) for name in ("nanmax", "nanmin")),
    *(
        Op(prefix + name, reduction_calls, ORDERED, condition, twin=True, differentiable=False)
        for prefix, condition in (("", with_ties), ("nan", with_nan(with_ties)))
        for name in ("argmax", "argmin")
    ),
    Op("vector_norm", norm_calls("ord", 2, 1, 3, math.inf, 0, -1.5, -math.inf), INEXACT),
    Op("norm", norm_calls("p", 2, 0.5), INEXACT, twin=True),
    Op("logsumexp", reduction_calls, condition=small_phases),
    *MASKED,
]
SCANS = [
    Op("cumsum", scan_calls()),
    Op("cumsum", scan_calls(REVERSE, EXCLUSIVE), variant="directed"),
    Op("cumprod", scan_calls(), condition=near_one),
    Op(
        "cumprod",
        scan_calls(REVERSE | EXCLUSIVE),
        condition=near_one,
        variant="directed",
        twin=True,
    ),
    Op("nancumsum", scan_calls(REVERSE | EXCLUSIVE), condition=with_nan()),
    Op("nancumprod", scan_calls(), condition=with_nan(near_one), twin=True),
    Op("cummax", scan_calls(), ORDERED, with_ties),
    Op("cummin", scan_calls(), ORDERED, with_ties, twin=True),
    Op("cummin", scan_calls(REVERSE), ORDERED, with_ties, variant="directed"),
    Op("logcumsumexp", scan_calls(), condition=small_phases),
    Op(
        "logcumsumexp",
        scan_calls(REVERSE | EXCLUSIVE),
        condition=small_phases,
        variant="directed",
        twin=True,
    ),
    Op("linear_recurrence", recurrence_calls),
    Op("ffill", scan_calls({}, {"limit": 1}), condition=with_nan()),
    Op("bfill", scan_calls({"limit": 2}), condition=with_nan(), twin=True),
]
STENCILS = [
    Op("diff", diff_calls),
    Op("gradient", gradient_calls, (*INTEGERS[1:], *FLOATS, *COMPLEX)),
    Op("gradient", periodic_calls, (*INTEGERS[1:], *FLOATS, *COMPLEX), variant="periodic"),
    Op("trapezoid", integral_calls, (*INTEGERS, *INEXACT), twin=True),
    Op("cumulative_trapezoid", integral_calls, (*INTEGERS, *INEXACT)),
]
SELECTIONS = [
    Op("median", reduction_calls, ORDERED),
    Op("nanmedian", reduction_calls, ORDERED, with_nan(), twin=True),
    Op("kthvalue", kth_calls, ORDERED, twin=True),
    Op("quantile", quantile_calls, ORDERED, twin=True),
    Op("nanquantile", quantile_calls, ORDERED, with_nan()),
]
OPS = {
    str(op): op
    for op in (
        *REDUCTIONS,
        Op("normalize", normalize_calls, INEXACT),
        *SCANS,
        *STENCILS,
        *SELECTIONS,
    )
}
DISTINCT = [op for op in OPS.values() if not op.twin]
IN_TORCH = [op for op in OPS.values() if op.is_in_torch]
ROUTED = [op for op in IN_TORCH if op.name not in INTEGRALS]
DIFFERENTIABLE = [op for op in OPS.values() if op.differentiable]
INDEXED_AMONG_TIES = ("median", "nanmedian", "kthvalue")  # where torch promises no one index


def each_op(ops=None):
    return pytest.mark.parametrize("op", ops or OPS.values(), ids=str)


def each_op_and_dtype(ops=None, dtypes=ALL):
    pairs = [
        pytest.param(op, dtype, id=f"{op}-{str(dtype).removeprefix('torch.')}")
        for op in ops or OPS.values()
        for dtype in op.dtypes
        if dtype in dtypes
    ]
    return pytest.mark.parametrize(("op", "dtype"), pairs)


def as_out(tensors):
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


# Arguments that no one kernel takes, which are served a piece at a time.
DOUBLY_WEIGHTED = [
    Op("nanstd", both_weights, condition=with_nan(), variant="doubly weighted"),
    Op("var_mean", both_weights, variant="doubly weighted"),
]
NARROWED = [
    Op("mean", narrowed(weighted(reduction_calls)), variant="weighted narrowed"),
    Op(
        "nansum",
        narrowed(weighted(reduction_calls)),
        condition=with_nan(),
        variant="weighted narrowed",
    ),
    Op("nanprod", narrowed(reduction_calls), condition=with_nan(near_one), variant="narrowed"),
    Op(
        "cumprod",
        narrowed(scan_calls({}, REVERSE | EXCLUSIVE)),
        condition=near_one,
        variant="narrowed",
    ),
]
