"""What the fuzz tests draw, and how they check `out`."""

import random
from dataclasses import dataclass

import torch

from op_table import as_out
from tensors import ALL, as_tuple, assert_identical

ROOM = 1500
NONSENSE = [1.5, [0.5], (None,), object(), 2**62, -(2**40)]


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


def addresses(view):
    numbered = torch.arange(ROOM).as_strided(view.shape, view.stride(), view.storage_offset())
    return numbered.flatten().tolist()


def check_out(draw, call, results):
    """`call(out=...)` must give `results` and write nothing else, or refuse and write nothing."""
    outs = [draw.out(result) for result in results]
    before = draw.memory.clone()
    written = attempt(call, out=as_out(outs))
    shared = [out for out in outs if out.untyped_storage().data_ptr() == draw.memory.data_ptr()]
    if isinstance(written, Exception):
        assert "memory" in str(written), written
        assert_identical(draw.memory, before)
        return "overlapped"
    torch.testing.assert_close(tuple(outs), results, equal_nan=True)
    untouched = torch.ones(ROOM, dtype=torch.bool)
    untouched[[address for out in shared for address in addresses(out)]] = False
    assert_identical(draw.memory[untouched], before[untouched])
    return "written"


def outcomes_of(check_one, name, count):
    outcomes = set()
    for seed in range(count):
        try:
            outcomes.add(check_one(name, seed))
        except AssertionError as error:
            raise AssertionError(f"check_one({name!r}, {seed}): {error}") from error
    return outcomes
