"""Seeded calls with any shapes, strides, overlaps and wrong arguments, judged by torch.

torch gets tidy copies of the tensors. dimwise must then raise what torch raises and write nothing,
or give torch's results and write nothing else.
"""

import math
import random
from dataclasses import dataclass

import pytest
import torch

import dimwise
import in_torch
from op_table import IN_TORCH, INDEXED_AMONG_TIES, NEEDED, as_out, each_op
from tensors import ALL, as_tuple

pytestmark = pytest.mark.filterwarnings("ignore")

ROOM = 1500
NONSENSE = [1.5, [0.5], (None,), object(), 2**62, -(2**40)]
SEVERAL_DIMS = ("prod", "aminmax", "argmax", "argmin", "max", "min", *in_torch.SELECTIONS)


@dataclass
class Draw:
    name: str
    chance: random.Random

    def __post_init__(self):
        self.dtype = self.chance.choice([*ALL, torch.float32, torch.float64])
        # Small whole numbers, so that torch's own roundings and overflows play no part.
        values = [-1, 1, 1, 1, 1, 1, 1, -1, 0] if "prod" in self.name else range(-3, 4)
        memory = torch.tensor(self.chance.choices(values, k=ROOM))
        memory = memory.abs() if self.dtype == torch.uint8 else memory
        self.memory = memory.to(self.dtype)

    def rarely(self, odds=12):
        return self.chance.randrange(odds) == 0

    def shape(self):
        sizes = [0] + [1, 2, 3, 3, 4, 5] * 4
        shape = self.chance.choices(sizes, k=self.chance.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]))
        if 0 < len(shape) < 3 and self.rarely(3):
            shape[self.chance.randrange(len(shape))] = self.chance.randrange(6, 70)
        return shape

    def view(self, memory, shape):
        """Dense in some order, with gaps, or with any strides at all."""
        strides, reach = [0] * len(shape), 1
        for dim in self.chance.sample(range(len(shape)), len(shape)):
            strides[dim] = reach = reach * (2 if self.rarely(6) else 1)
            reach *= max(shape[dim], 1)
        if self.rarely(6) or reach >= len(memory):
            strides = [self.chance.randrange(8) for _ in shape]
        span = sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
        offset = self.chance.randrange(min(len(memory) - span, 2 * span + 2))
        return memory.as_strided(shape, strides, offset)

    def dim(self, rank):
        if self.rarely(25):
            return self.chance.choice(NONSENSE)
        reach = max(rank, 1) + 2 * self.rarely()
        return self.chance.randrange(-reach, reach)

    def options(self, x):
        name, choose = self.name, self.chance.choice
        options = {"dim": self.dim(x.dim())}
        if name not in SEVERAL_DIMS and "cum" not in name and name != "diff" and self.rarely(3):
            options["dim"] = tuple(
                self.chance.randrange(-x.dim() - 1, x.dim() + 1) for _ in range(2)
            )
        if name == "diff":
            options["n"] = choose([1, 1, 2, 3, 6, 0, -1, 1.0])
            if x.dim() and self.rarely(2):
                options[choose(["prepend", "append"])] = self.view(self.memory, x.shape)
        elif name == "gradient":
            options |= {"edge_order": choose([1, 1, 2, 2, 3]), "spacing": choose([1, 0.5, "1"])}
        elif "trapezoid" in name:
            options |= (
                {"dx": choose([1, 0.5, "1"])}
                if self.rarely(2) or not x.dim()
                else {"x": self.view(self.memory, x.shape)}
            )
        elif "cum" not in name and name not in ("count_nonzero", "normalize"):
            options["keepdim"] = choose([1, "no"]) if self.rarely(25) else self.rarely(2)
        if name.startswith(("var", "std")):
            options["correction"] = choose([0, 0, 1, 0.5, "1"])
        if name == "kthvalue":
            options["k"] = choose([1, 1, 1, 2, 3, 0, 1.0])
        if "quantile" in name:
            several = torch.tensor([0.75, 0, 0.5], dtype=x.dtype if x.is_floating_point() else None)
            options["q"] = choose([0.25, 0.25, 1, several, several, 1.5, "1"])
            options["interpolation"] = choose(["linear"] * 3 + ["nearest", "midpoint", "cubic"])
        if name == "vector_norm":
            options["ord"] = choose([2, 1, 0, 3, math.inf, -math.inf, "2"])
        if name in ("sum", "prod", "cumsum", "cumprod") and self.rarely(4):
            options["dtype"] = choose([torch.int64, torch.float64, torch.complex128, "float"])
        return options

    def out(self, like):
        """In the input's own memory, half of the time that it can be."""
        shares = like.dtype == self.dtype and self.rarely(2)
        return self.view(self.memory if shares else like.new_ones(ROOM), like.shape)


def attempt(function, *arguments, **options):
    try:
        return as_tuple(function(*arguments, **options))
    except Exception as error:
        return error


def copied(value, dtype=None):
    if not isinstance(value, torch.Tensor):
        return value
    return value.to(dtype or value.dtype, copy=True, memory_format=torch.contiguous_format)


def accepts_more(name, x, error):
    """The cases of docs/differences.md, and those where torch lacks a kernel."""
    integral = not (x.is_floating_point() or x.is_complex())
    return (
        (integral and name.startswith(("var", "std", "mean", "nanmean", "logcumsumexp")))
        or (x.dtype == torch.bool and name.startswith("arg"))
        or (x.is_complex() and name.startswith("nan"))
        or ("either float or double" in str(error) and not x.is_complex())
        or "not implemented for" in str(error)
    )


def skips_checks(name, x, options):
    """Where torch returns before it has looked at the dim or the dtype."""
    has_order = name.startswith(("cumm", "arg", "amax", "amin", "max", "min"))
    return (has_order and (x.numel() == 0 or x.dim() == 0)) or options.get("n") == 0


def other_faults(name, x, options):
    """What torch raises once some of the faults are mended: a call can have several."""
    filled = torch.ones([max(size, 3) for size in x.shape or [0]], dtype=x.dtype)
    inputs = [x, filled, x.real.double(), filled.real.double()]
    needed = NEEDED.get(name, {})
    mended = [options, options | {"dim": 0}, needed | {"dim": options["dim"]}, needed | {"dim": 0}]
    outcomes = (attempt(in_torch.own(name), y, **each) for y in inputs for each in mended)
    return tuple({type(outcome) for outcome in outcomes if isinstance(outcome, Exception)})


def addresses(view):
    numbered = torch.arange(ROOM).as_strided(view.shape, view.stride(), view.storage_offset())
    return numbered.flatten().tolist()


def check_values(name, x, options, actual, expected):
    wide = torch.complex128 if x.is_complex() else torch.float64
    precise = expected
    if (expected[0].is_floating_point() or expected[0].is_complex()) and "dtype" not in options:
        widened = {key: copied(value, wide) for key, value in options.items()}
        precise = as_tuple(in_torch.own(name)(copied(x, wide), **widened))
    if name in INDEXED_AMONG_TIES:
        precise = precise[0], in_torch.first_indices(x, expected[0], options["dim"])
    for got, like, value in zip(actual, expected, precise, strict=True):
        assert (got.shape, got.dtype) == (like.shape, like.dtype)
        torch.testing.assert_close(got, value.to(like.dtype), equal_nan=True)


def check_one(name, seed):
    draw = Draw(name, random.Random(f"{name} {seed}"))
    x = draw.view(draw.memory, draw.shape())
    options = draw.options(x)
    ours, tidy = getattr(dimwise, name), copied(x)
    tidy_options = {key: copied(value) for key, value in options.items()}
    expected = attempt(in_torch.own(name), tidy, **tidy_options)
    actual = attempt(ours, x, **options)

    if isinstance(expected, Exception):
        if "by name, got: name = None" in str(expected):  # torch 2.11 takes None for a dim's name
            expected = TypeError()
        if not accepts_more(name, x, expected) and not isinstance(actual, type(expected)):
            assert isinstance(actual, other_faults(name, tidy, tidy_options)), (expected, actual)
        return "refused"
    may_refuse = isinstance(actual, Exception) and skips_checks(name, x, options)
    if may_refuse and (x.is_complex() or isinstance(actual, IndexError)):
        return "refused"
    assert not isinstance(actual, Exception), actual
    check_values(name, tidy, tidy_options, actual, expected)

    outs = [draw.out(result) for result in actual]
    before = draw.memory.clone()
    written = attempt(ours, x, **options, out=as_out(outs))
    shared = [out for out in outs if out.untyped_storage().data_ptr() == draw.memory.data_ptr()]
    if isinstance(written, Exception):
        assert "memory" in str(written), written
        assert torch.equal(draw.memory, before)
        return "overlapped"
    torch.testing.assert_close(tuple(outs), actual, equal_nan=True)
    untouched = torch.ones(ROOM, dtype=torch.bool)
    untouched[[address for out in shared for address in addresses(out)]] = False
    assert torch.equal(draw.memory[untouched], before[untouched])
    return "written"


@each_op(IN_TORCH)
@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.slow)])
def test_against_torch(op, count):
    outcomes = set()
    for seed in range(count):
        try:
            outcomes.add(check_one(op.name, seed))
        except AssertionError as error:
            raise AssertionError(f"check_one({op.name!r}, {seed}): {error}") from error
    assert {"refused", "written"} <= outcomes
