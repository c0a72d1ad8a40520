"""`dtype=` rounds each element as the installed torch's `.to()` does.

Older releases round float64 to 16 bits through float32, and newer ones round it once.
"""

import pytest
import torch

import dimwise as dw
from tensors import assert_identical, layouts, random


def near_ties(shape, dtype):
    """Numbers so close to the middle of two of `dtype` that float32 holds them as that middle."""
    lower = random(shape, dtype)
    lower[0] *= torch.finfo(dtype).tiny  # which makes most of them subnormal
    upper = (lower.view(torch.int16) + 1).view(dtype)
    middle = (lower.double() + upper.double()) / 2
    return middle * (1 + 2.0**-40 * random(shape, torch.float64, seed=1).round())


def in_groups(method, kind):
    """With each step in a group of its own."""

    def call(x, **options):
        steps = torch.arange(len(x) + 1, device=x.device)
        given = {"labels": steps[:-1].flip(0)} if kind == "labels" else {"offsets": steps}
        return getattr(dw.groupby(x, dim=0, **given), method)(**options)

    return call


# Each result is one rounded element, so that no error can hide in a sum.
CALLS = {
    **{
        name: lambda x, name=name, **options: getattr(dw, name)(x[None], 0, **options)
        for name in ("sum", "nansum", "mean", "prod", "cumsum", "cumprod")
    },
    **{
        f"{method} by {kind}": in_groups(method, kind)
        for method in ("sum", "prod", "cumsum", "cumprod")
        for kind in ("labels", "offsets")
    },
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_float64_elements_near_a_tie(name, dtype):
    for _, x in layouts(near_ties((19, 300), dtype)):
        assert_identical(CALLS[name](x, dtype=dtype), CALLS[name](x.to(dtype)))
