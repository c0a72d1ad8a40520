"""The fuzz of what torch lacks: any shapes, strides, overlaps and wrong arguments.

The judge is the same call on tidy copies, whose values tests/kernels holds to exact references.
"""

import math
import random
from functools import partial

import pytest
import torch
from drawing import NONSENSE, Draw, attempt, check_out, copied, outcomes_of

import dimwise as dw
from op_table import IN_TORCH, OF_EXTENTS, OPS, WHOLE_DIM

pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = sorted({op.name for op in (*WHOLE_DIM, *OF_EXTENTS)} - {op.name for op in IN_TORCH})
CLEAR = (TypeError, ValueError, IndexError, RuntimeError)


class Call(Draw):
    def __post_init__(self):
        super().__post_init__()
        if self.dtype.is_floating_point:
            self.memory[self.chance.sample(range(len(self.memory)), 70)] = math.nan

    def among(self, *usual, wrong=()):
        return self.chance.choice([*wrong, *NONSENSE] if self.rarely(25) else usual)

    def beside(self, x):
        return self.view(self.memory, self.shape() if self.rarely() else x.shape[self.rarely(4) :])

    def grouping(self, x, dim):
        length = x.shape[dim] if type(dim) is int and -x.dim() <= dim < x.dim() else 3
        length += self.rarely(25)
        if self.rarely(2):
            name, values = "labels", self.chance.choices(range(-1, 3 + self.rarely()), k=length)
        else:
            name, values = "offsets", self.chance.choices(range(length + 1 + self.rarely()), k=4)
            values = values if self.rarely() else sorted(values)
        dtype = self.chance.choice([torch.int64] * 9 + [torch.int32, torch.int8, torch.float32])
        spaced = torch.tensor(values, dtype=dtype).repeat_interleave(2)[::2]
        return {name: spaced, "num_groups": self.among(3, None, wrong=[-1])}

    def of_extent(self, extent, x):
        options = {"dim": self.dim(x.dim()), "skipna": self.among(True, True, False)}
        if extent == "group":
            return options | self.grouping(x, options["dim"])
        options["min_periods"] = self.among(0, 1, 1, 2, wrong=[-1, 99])
        if extent == "rolling":
            options |= {"window": self.among(2, 3, 9, 40, wrong=[0, -1]), "center": self.rarely(2)}
        if extent == "ewm":
            options[self.chance.choice(["alpha", "com", "halflife"])] = self.among(
                0.5, 1, wrong=[-1, math.nan]
            )
            options |= {"adjust": not self.rarely(3), "ignore_na": self.rarely(2)}
        return options

    def of_method(self, method, x):
        options = {}
        if OPS[self.name].paired:
            options["other"] = self.beside(x)
        if method == "linear_recurrence":
            options["a"] = self.beside(x) if self.rarely(2) else self.among(0.5, -1)
        if method == "broadcast":
            options["result"] = self.view(self.memory, self.chance.choices([1, 1, 1, 3], k=x.dim()))
        if method == "quantile":
            options["q"] = self.among(0, 0.25, 1, wrong=[-0.1, math.nan])
            options["interpolation"] = self.among("linear", "nearest", wrong=["cubic"])
        if method.endswith(("var", "std", "cov")):
            options["correction"] = self.among(0, 1, 0.5)
        if method.endswith(("skew", "kurtosis")):
            options["bias"] = self.among(True, False)
        if method.endswith("fill"):
            options["limit"] = self.among(None, 1, 2, wrong=[0, -1])
        if "cum" in method:
            options["reverse"] = self.among(True, False)
        return options


def call(name, x, of_extent, of_method, **out):
    extent, method = OPS[name].extent, OPS[name].statistic
    if extent:
        make = dw.groupby if extent == "group" else getattr(dw, extent)
        return getattr(make(x, **of_extent), method)(**of_method, **out)
    subject = {"b" if name == "linear_recurrence" else "input": x}
    return getattr(dw, name)(**subject, **of_extent, **of_method, **out)


def check_one(name, seed):
    draw = Call(name, random.Random(f"{name} {seed}"))
    extent, method = OPS[name].extent, OPS[name].statistic
    x = draw.view(draw.memory, draw.shape())
    options = [
        draw.of_extent(extent, x) if extent else {"dim": draw.dim(x.dim())},
        draw.of_method(method, x),
    ]
    tidy = [{key: copied(value) for key, value in each.items()} for each in options]
    expected, actual = attempt(call, name, copied(x), *tidy), attempt(call, name, x, *options)

    if isinstance(expected, Exception):
        assert isinstance(expected, CLEAR), expected
        assert "INTERNAL ASSERT" not in str(expected)
        assert type(actual) is type(expected), (expected, actual)
        outs = [torch.ones(2) for _ in range(2)]
        out = tuple(outs) if method in ("cummax", "cummin") else outs[0]
        assert isinstance(attempt(call, name, x, *options, out=out), CLEAR)
        assert all(each.tolist() == [1, 1] for each in outs)
        return "refused"
    assert not isinstance(actual, Exception), actual
    torch.testing.assert_close(actual, expected, equal_nan=True)
    return check_out(draw, partial(call, name, x, *options), actual)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("count", [100, pytest.param(2000, marks=pytest.mark.slow)])
def test_against_tidy_copies(name, count):
    assert {"refused", "written"} <= outcomes_of(check_one, name, count)


@pytest.mark.parametrize("seed", range(4))
def test_any_times_and_offsets_are_served_or_refused(seed):
    """Under ASan this shows that no time or offset causes a stray read."""
    chance, outcomes = random.Random(seed), set()
    for _ in range(200):
        length = chance.choice([1, 2, 7, 300])
        extremes = chance.choice([[-(2**63), 2**63 - 1], [-1e308, 1e308, math.nan, math.inf]])
        moments = sorted(chance.choices(range(50), k=length + (chance.random() < 0.05)))
        if chance.random() < 0.4:
            moments[chance.choice([0, -1, length // 2])] = chance.choice([*extremes, 3])
        times = torch.tensor(moments, dtype=torch.float64 if len(extremes) > 2 else torch.int64)
        offsets = sorted(chance.choices(range(-1, length + 2), k=3))[:: chance.choice([1, 1, -1])]
        x, out = torch.ones(length, 9), torch.full((length, 9), 7.0)
        groups = dw.groupby(x, dim=0, offsets=torch.tensor(offsets))
        rolling = chance.choice([groups.rolling, partial(dw.rolling, x, dim=0)])
        closed = chance.choice(["right", "left", "both", "neither"])
        window, center = chance.choice([0.5, 3, 40, 1e300]), chance.random() < 0.3
        try:
            windows = rolling(window, center=center, times=times, closed=closed)
            chance.choice([windows.mean, windows.max, windows.median])(out=out)
        except (ValueError, IndexError):
            outcomes.add("refused")
            assert (out == 7).all()
        else:
            outcomes.add("served")
            assert torch.equal(out == 1, windows.count() > 0)
            outcomes.add(outcome_of_an_ewm(groups, window, times))
    assert outcomes == {"refused", "served"}


def outcome_of_an_ewm(groups, halflife, times):
    try:
        means = groups.ewm(halflife=halflife, times=times).mean()
    except (ValueError, IndexError):
        return "refused"
    assert torch.equal(means == 1, groups.expanding().count() > 0)
    return "served"
