"""The one table of ops that the tests are driven by."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import dimwise
import reference
from tensors import ALL, COMPLEX, FLOATS, INTEGERS, ORDERED, as_tuple, random


def reduction_calls(x):
    for count in range(1, x.dim() + 1):
        for dims in itertools.combinations(range(x.dim()), count):
            yield {"dim": dims, "correction": 0.5 * (count % 2), "keepdim": sum(dims) % 2 == 1}


def scan_calls(x):
    for dim in range(x.dim()):
        yield {"dim": dim}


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


def near_one(x):
    """Factors whose product stays in range. Odd integers, so that it does not wrap to 0."""
    if x.dtype in INTEGERS:
        return x | 1
    return x if x.dtype == torch.bool else (1 + x / 64) * x.real.sign()


def with_ties(x):
    return x if x.dtype == torch.bool else (x * 4).round() if x.is_floating_point() else x // 16


def small_phases(x):
    return torch.complex(x.real, x.imag.tanh()) if x.is_complex() else x


@dataclass(frozen=True)
class Op:
    name: str
    calls: Callable  # the keyword arguments to try on an input
    dtypes: tuple = ALL
    condition: Callable = lambda x: x  # makes random values suit the op

    def __call__(self, x, **options):
        return getattr(dimwise, self.name)(x, **options)

    def in_torch(self, x, **options):
        return getattr(torch, self.name)(x, **options)

    def input(self, shape, dtype=torch.float32, seed=0):
        return self.condition(random(shape, dtype, seed))

    def exact(self, x, **options):
        with np.errstate(all="ignore"):
            return getattr(reference, self.name)(x, **options)

    def assert_right(self, results, exact, note=""):
        with np.errstate(all="ignore"):
            for actual, expected in zip(as_tuple(results), exact, strict=True):
                reference.assert_accurate(actual, expected, f"{self.name} {note}")

    def check(self, x, **options):
        note = f"{x.dtype} {tuple(x.shape)} {x.stride()} {options!s:.100}"
        self.assert_right(self(x, **options), self.exact(x, **options), note)


REDUCTIONS = [Op(name, reduction_calls) for name in ("var", "std", "var_mean", "std_mean")]
SCANS = [
    Op("cumsum", scan_calls),
    Op("cumprod", scan_calls, condition=near_one),
    Op("cummax", scan_calls, ORDERED, with_ties),
    Op("cummin", scan_calls, ORDERED, with_ties),
    Op("logcumsumexp", scan_calls, condition=small_phases),
]
STENCILS = [
    Op("diff", diff_calls),
    Op("gradient", gradient_calls, (*INTEGERS[1:], *FLOATS, *COMPLEX)),
]
OPS = {op.name: op for op in (*REDUCTIONS, *SCANS, *STENCILS)}


def each_op(ops=None):
    return pytest.mark.parametrize("op", ops or OPS.values(), ids=lambda op: op.name)


def each_op_and_dtype(ops=None, dtypes=ALL):
    pairs = [
        pytest.param(op, dtype, id=f"{op.name}-{str(dtype).removeprefix('torch.')}")
        for op in ops or OPS.values()
        for dtype in op.dtypes
        if dtype in dtypes
    ]
    return pytest.mark.parametrize(("op", "dtype"), pairs)


def as_out(tensors):
    return tensors[0] if len(tensors) == 1 else tuple(tensors)
