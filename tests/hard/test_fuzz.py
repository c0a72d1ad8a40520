"""Seeded calls with any shapes, strides, overlaps and wrong arguments, judged by torch.

torch gets tidy copies of the tensors. dimwise must then raise what torch raises and write nothing,
or give torch's results and write nothing else.
"""

import math
import random
from functools import partial

import pytest
import torch
from drawing import Draw, attempt, check_out, copied, outcomes_of

import dimwise
import in_torch
from op_table import IN_TORCH, INDEXED_AMONG_TIES, NEEDED, each_op
from tensors import as_tuple

pytestmark = pytest.mark.filterwarnings("ignore")

SEVERAL_DIMS = ("prod", "aminmax", "argmax", "argmin", "max", "min", *in_torch.SELECTIONS)


class CallOfTorch(Draw):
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
    draw = CallOfTorch(name, random.Random(f"{name} {seed}"))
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

    return check_out(draw, partial(ours, x, **options), actual)


@each_op(IN_TORCH)
@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.slow)])
def test_against_torch(op, count):
    assert {"refused", "written"} <= outcomes_of(check_one, op.name, count)
