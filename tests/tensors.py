"""Test inputs: every dtype, in awkward layouts, on the device under test."""

import itertools
import os

import torch

DEVICE = os.environ.get("DIMWISE_TEST_DEVICE", "cpu")

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
COMPLEX = (torch.complex64, torch.complex128)
ORDERED = (torch.bool, *INTEGERS, *FLOATS)
ALL = (*ORDERED, *COMPLEX)
# With the signed dtype of each one's size. torch has too few ops for them to be among the others.
UNSIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def tensor(values, dtype=None, **options):
    return torch.tensor(values, dtype=dtype, device=DEVICE, **options)


def random(shape, dtype=torch.float32, seed=0):
    """Normal floats, or integers over the dtype's whole range (but only 2^40 for int64)."""
    generator = torch.Generator().manual_seed(seed)
    if dtype == torch.bool:
        values = torch.randint(2, shape, generator=generator)
    elif dtype in INTEGERS:
        info = torch.iinfo(dtype)
        low, high = max(info.min, -(2**40)), min(info.max, 2**40)
        values = torch.randint(low, high + 1, shape, generator=generator)
    else:
        wide = torch.complex128 if dtype.is_complex else torch.float64
        values = torch.randn(shape, dtype=wide, generator=generator)
    return values.to(DEVICE, dtype)


def as_unsigned(value, dtype):
    """A tensor of the signed dtype, over the whole range. Ties, zeros and odd values stay so."""
    if not isinstance(value, torch.Tensor) or value.dtype != UNSIGNED[dtype]:
        return value
    return (value * (2**23 + 1) if dtype == torch.uint64 else value).view(dtype)


def permuted(x, order):
    """The same values, with the dims lying in memory in `order`."""
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)


def strided(x):
    room = x.new_zeros([2 * size + 1 for size in x.shape])
    return room[(slice(1, None, 2),) * x.dim()].copy_(x)


def padded(x):
    """Rows that are dense but not adjacent."""
    room = x.new_zeros([size + 3 for size in x.shape])
    return room[tuple(slice(size) for size in x.shape)].copy_(x)


def misaligned(x):
    return x.new_zeros(x.numel() + 1)[1:].view(x.shape).copy_(x)


def layouts(x):
    """(name, view) for each way to hold x's values that can also be written to."""
    for order in itertools.permutations(range(x.dim())):
        yield f"order {order}", permuted(x, order)
    yield "strided", strided(x)
    yield "padded", padded(x)
    yield "misaligned", misaligned(x)
    if x.is_complex():
        yield "conjugated", x.conj_physical().conj()
    if x.is_complex() or x.is_floating_point():
        yield "negated", torch._neg_view(-x)


def expansions(x):
    for dim in range(x.dim()):
        yield f"expanded {dim}", x.narrow(dim, 0, 1).expand(x.shape)


def as_tuple(results):
    return (results,) if isinstance(results, torch.Tensor) else tuple(results)


def assert_identical(actual, expected):
    """The same dtypes, shapes and values, with NaN equal to NaN."""
    torch.testing.assert_close(as_tuple(actual), as_tuple(expected), rtol=0, atol=0, equal_nan=True)
