"""Data and calls for the medians and quantiles of every extent."""

import math

import pytest
import torch

import dimwise as dw
from group_table import grouping
from reference import assert_accurate
from reference.selection import of_groups, of_windows
from tensors import random

INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")


def organ_pipe(x, dim):
    ordered = x.sort(dim).values.movedim(dim, 0)
    return torch.cat([ordered[::2], ordered[1::2].flip(0)]).movedim(0, dim).contiguous()


def with_specials(x, _):
    specials = x.new_tensor([math.inf, -math.inf, 0.0, -0.0, 1e-44, math.nan, -math.nan, 3e38])
    chosen = random(x.shape, torch.uint8, seed=5).long() % 16
    return torch.where(chosen < 8, specials[chosen % 8], x)


# Each makes it from normal values and the dim.
DATA = {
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
each_data = pytest.mark.parametrize("data", DATA)


def check_windows(rolling, q, interpolation="linear"):
    expected = of_windows(rolling, q, interpolation)
    assert_accurate(rolling.quantile(q, interpolation), expected, f"{rolling.window} {q}")


def check_groups(groups, q, interpolation="linear", **options):
    expected = of_groups(groups, q, interpolation, **options)
    assert_accurate(groups.quantile(q, interpolation, **options), expected, f"{groups.dim} {q}")


def of_extents(length):
    """Functions of a tensor that has so many steps along its first dim."""
    labels, offsets = (grouping(kind, (length,), 4) for kind in ("labels", "offsets"))
    return {
        "rolling median": lambda x: dw.rolling(x, 4, 0, 2).median(),
        "rolling quantile": lambda x: dw.rolling(x, 5, 0, 1, True, skipna=False).quantile(0.3),
        "rolling nearest": lambda x: dw.rolling(x, 99, 0, 1).quantile(0.8, "nearest"),
        "group median": lambda x: dw.groupby(x, dim=0, **labels).median(fill_value=2),
        "group quantiles": lambda x: dw.groupby(x, dim=0, skipna=False, **offsets).quantile(
            x.new_tensor([0.1, 0.15, 0.7], dtype=torch.float64)
        ),
    }


each_extent = pytest.mark.parametrize("name", of_extents(4))
