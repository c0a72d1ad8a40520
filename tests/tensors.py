"""Test inputs: every dtype, in awkward layouts, on the device under test."""

import itertools
import math
import os

import torch

DEVICE = os.environ.get("DIMWISE_TEST_DEVICE", "cpu")

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
COMPLEX = (torch.complex64, torch.complex128)
ORDERED = (torch.bool, *INTEGERS, *FLOATS)
ALL = (*ORDERED, *COMPLEX)
# Each maps to the signed dtype of its size. They are not in ALL, since torch has few ops for them.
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
    """Spreads a signed tensor over the unsigned dtype's range, keeping ties, zeros and parity."""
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


def with_gaps(x, share=0.15, seed=1):
    return x.masked_fill(random(x.shape, seed=seed).erf().abs() < share, math.nan)


def organ_pipe(x, dim):
    ordered = x.sort(dim).values.movedim(dim, 0)
    return torch.cat([ordered[::2], ordered[1::2].flip(0)]).movedim(0, dim).contiguous()


def with_specials(x, _):
    specials = x.new_tensor([math.inf, -math.inf, 0.0, -0.0, 1e-44, math.nan, -math.nan, 3e38])
    chosen = random(x.shape, torch.uint8, seed=5).long() % 16
    return torch.where(chosen < 8, specials[chosen % 8], x)


# Data that is hard to select from. Each function takes normal values and the dim.
HARD_DATA = {
    "random": lambda x, _: x,
    "sorted": lambda x, dim: x.sort(dim).values,
    "reversed": lambda x, dim: x.sort(dim, descending=True).values,
    "constant": lambda x, _: torch.full_like(x, 1.5),
    "two values": lambda x, _: (x > 0).to(x.dtype),
    "organ pipe": organ_pipe,
    "all NaN": lambda x, _: x * math.nan,
    "adjacent": lambda x, _: 1 + (x * 20).round() * torch.finfo(x.dtype).eps,
    "all exponents": lambda x, _: (x * 20).exp2() * x.sign().roll(1),
    "mostly zero": lambda x, _: (x - 1).relu(),
    "special": with_specials,
}


def as_tuple(results):
    return (results,) if isinstance(results, torch.Tensor) else tuple(results)


def assert_identical(actual, expected):
    """The same dtypes, shapes and values, with NaN equal to NaN."""
    torch.testing.assert_close(as_tuple(actual), as_tuple(expected), rtol=0, atol=0, equal_nan=True)
