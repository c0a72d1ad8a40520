"""The table of ops, which every generic test reads.

A row is a statistic over an extent: whole dims, or `rolling`, `expanding`, `ewm` or groups.
tests/interface/test_registry.py fails if a public op has no row.
"""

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
from op_calls import (
    bias_calls,
    both_weights,
    broadcast_calls,
    centred_calls,
    diff_calls,
    extent_calls,
    gradient_calls,
    integral_calls,
    kth_calls,
    masked_calls,
    matrix_calls,
    mostly,
    narrowed,
    near_one,
    norm_calls,
    normalize_calls,
    pair_calls,
    periodic_calls,
    quantile_calls,
    recurrence_calls,
    reduction_calls,
    scan_calls,
    settings_of,
    small_phases,
    variance_calls,
    weighted,
    with_nan,
    with_ties,
    zscore_calls,
)
from tensors import ALL, COMPLEX, FLOATS, INTEGERS, ORDERED, as_tuple, random

NEEDED = {"kthvalue": {"k": 1}, "quantile": {"q": 0.3}, "nanquantile": {"q": 0.3}}
FILLS = ("ffill", "bfill")
INTEGRALS = ("trapezoid", "cumulative_trapezoid")
# These arguments go to the function that makes the extent, and all others to its method.
EXTENT_ARGUMENTS = ("dim", "skipna", "window", "min_periods", "center", "alpha", "adjust")
EXTENT_ARGUMENTS += ("labels", "offsets", "num_groups")


def described(options):
    """Shows tensors by their shapes, since printing one waits for a GPU at each element."""
    return tree_map_only(torch.Tensor, lambda x: f"{x.dtype} {tuple(x.shape)}", options)


@dataclass(frozen=True)
class Op:
    statistic: str  # the name of the function, or of the extent's method
    calls: Callable  # yields the keyword arguments to try on an input
    dtypes: tuple = ALL
    condition: Callable = lambda x: x  # makes random values suit the op
    variant: str = ""  # names a further row of the op, with arguments that torch lacks
    twin: bool = False  # runs the same kernels as another row, so the longest tests leave it out
    differentiable: bool = True
    paired: bool = False  # takes a second input, `other`
    extent: str | None = None  # "rolling", "expanding", "ewm" or "group"; None for whole dims

    @property
    def name(self):
        """The op's name in torch.ops.dimwise."""
        return f"{self.extent}_{self.statistic}" if self.extent else self.statistic

    def __str__(self):
        return f"{self.name} {self.variant}".strip()

    def __call__(self, x, /, **options):
        if self.paired and "other" not in options:
            options["other"] = random(x.shape, x.dtype, seed=13)
        if self.name == "linear_recurrence":
            return dimwise.linear_recurrence(b=x, **options)
        if self.name == "group_broadcast":
            options |= {"result": x, "num_groups": x.shape[options["dim"]]}
        if not self.extent:
            return getattr(dimwise, self.name)(x, **NEEDED.get(self.name, {}) | options)
        make = dimwise.groupby if self.extent == "group" else getattr(dimwise, self.extent)
        own = {name: options.pop(name) for name in EXTENT_ARGUMENTS if name in options}
        return getattr(make(x, **own), self.statistic)(**options)

    def call_along(self, x, dim):
        """The last of the calls along this dim, for tests that can afford only one."""
        return [options for options in self.calls(x) if options.get("dim", dim) == dim][-1]

    @property
    def is_in_torch(self):
        return not self.variant and in_torch.own(self.name) is not None

    def in_torch(self, x, /, **options):
        """The same result from torch's ops. Only rows of whole dims have this, and `exact`."""
        return in_torch.call(self.name, x, **NEEDED.get(self.name, {}) | options)

    def input(self, shape, dtype=torch.float32, seed=0):
        return self.condition(random(shape, dtype, seed))

    def exact(self, x, /, **options):
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # NumPy warns of all-NaN slices.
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
    Op("covariance", pair_calls(variance_calls), ORDERED, twin=True, paired=True),
    Op("correlation", pair_calls(reduction_calls), ORDERED, paired=True),
    Op("nancovariance", pair_calls(variance_calls), ORDERED, with_nan(), twin=True, paired=True),
    Op("nancorrelation", pair_calls(reduction_calls), ORDERED, with_nan(), twin=True, paired=True),
    Op("slope", pair_calls(reduction_calls), ORDERED, with_nan(), paired=True),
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
WHOLE_DIM = [
    *REDUCTIONS,
    Op("normalize", normalize_calls, INEXACT),
    Op("zscore", zscore_calls, ORDERED, with_nan()),
    Op("rank", scan_calls(), ORDERED, with_nan(with_ties), differentiable=False),
    *SCANS,
    *STENCILS,
    *SELECTIONS,
]


def over(extents, statistic, *arguments, condition=lambda x: x, **fields):
    """A row for the statistic over each extent. The calls take the `arguments` in turn."""
    for extent in extents:
        # A test that makes only one call thus still tries each kernel in both settings.
        settings = settings_of(extent, statistic)[:: 1 if fields.get("twin") else -1]
        calls = extent_calls(extent, settings, arguments or [{}])
        calls = pair_calls(calls) if fields.get("paired") else calls
        yield Op(statistic, calls, ORDERED, with_nan(condition), extent=extent, **fields)


UNWEIGHTED = ("rolling", "expanding", "group")
MOVING_EXTENTS = ("rolling", "expanding", "ewm")
EVERY_EXTENT = (*UNWEIGHTED, "ewm")
# Each of these has its reference in `at_step` of reference/moving.py, for every extent.
EXTENT_STATISTICS = [
    *over(UNWEIGHTED, "count", twin=True, differentiable=False),
    *over(EVERY_EXTENT, "sum", twin=True),
    *over(EVERY_EXTENT, "mean"),
    *over(EVERY_EXTENT, "var", {"correction": 0.5}, {}, twin=True),
    *over(EVERY_EXTENT, "std"),
    *over(MOVING_EXTENTS, "zscore", {}, {"correction": 0, "eps": 0.25}),
    *over(UNWEIGHTED, "skew", {"bias": True}, {}, twin=True),
    *over(UNWEIGHTED, "kurtosis"),
    *over(EVERY_EXTENT, "cov", twin=True, paired=True),
    *over(EVERY_EXTENT, "corr", paired=True),
    *over(EVERY_EXTENT, "slope", twin=True, paired=True),
    *over(UNWEIGHTED, "first"),
    *over(UNWEIGHTED, "last", twin=True),
    *over(UNWEIGHTED, "min", condition=with_ties, twin=True),
    *over(UNWEIGHTED, "max", condition=with_ties),
    *over(UNWEIGHTED, "argmin", condition=with_ties, differentiable=False),
    *over(UNWEIGHTED, "argmax", condition=with_ties, twin=True, differentiable=False),
    *over(UNWEIGHTED, "prod", condition=near_one),
    *over(UNWEIGHTED, "logsumexp"),
]
# These give a result for each element of the input.
WITHIN_GROUPS = [
    *over(["group"], "cumsum", {}, REVERSE | EXCLUSIVE),
    *over(["group"], "cumprod", REVERSE | EXCLUSIVE, {}, condition=near_one),
    *over(["group"], "logcumsumexp", {}, REVERSE | EXCLUSIVE),
    *over(["group"], "cummin", {}, REVERSE, condition=with_ties),
    *over(["group"], "cummax", REVERSE, {}, condition=with_ties, twin=True),
    *over(["group"], "zscore", {}, {"correction": 0, "eps": 0.25}),
    *over(["group"], "softmax"),
    *over(["group"], "log_softmax", twin=True),
]
EXTENT_SELECTIONS = [
    *over(["rolling", "group"], "median", twin=True),
    *over(["rolling", "group"], "quantile", {"q": 0.8, "interpolation": "nearest"}, {"q": 0.3}),
]
OF_EXTENTS = [
    *EXTENT_STATISTICS,
    *WITHIN_GROUPS,
    *EXTENT_SELECTIONS,
    *over(
        ["rolling", "group"],
        "rank",
        {},
        {"method": "max", "pct": True, "descending": True},
        condition=with_ties,
        differentiable=False,
    ),
    Op("broadcast", broadcast_calls, ORDERED, extent="group"),
]
# `trace` stands apart, since it takes only a matrix and no `dim`.
OPS = {str(op): op for op in (*WHOLE_DIM, *OF_EXTENTS, Op("trace", matrix_calls, INEXACT))}
DISTINCT = [op for op in OPS.values() if not op.twin]
DIFFERENTIABLE = [op for op in OPS.values() if op.differentiable]
IN_TORCH = [op for op in WHOLE_DIM if op.is_in_torch]
ROUTED = [op for op in IN_TORCH if op.name not in INTEGRALS]
INDEXED_AMONG_TIES = ("median", "nanmedian", "kthvalue")  # torch may give any tied index.


def whole_dim(ops):
    return [op for op in ops if op in WHOLE_DIM]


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


# No single kernel takes these arguments, so the ops work through the input in pieces.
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
