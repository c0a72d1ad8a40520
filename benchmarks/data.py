"""Looks for data that leaves the fast path, by timing it beside random values."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import dimwise
from harness import CommandLine, Options, Row, race

OPS = "sum var nanvar prod nanprod amax argmax logsumexp norm cumsum cumprod cummax logcumsumexp"
SHAPES = ((2048, 2048), (65536, 64))


def sprinkled(x: Tensor, value: float) -> Tensor:
    return x.masked_fill(torch.rand(x.shape) < 0.05, value)


KINDS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "constant": lambda x, _: torch.ones_like(x),
    "sorted": lambda x, dim: x.sort(dim).values.contiguous(),
    "padded": lambda x, dim: x.index_fill(dim, torch.arange(x.shape[dim] // 2, x.shape[dim]), 0),
    "NaN": lambda x, _: sprinkled(x, math.nan),
    "inf": lambda x, _: sprinkled(x, math.inf),
}


def measure(case: str, options: Options) -> Row:
    op, shape, _, dim = case.split()
    x = torch.randn(*map(int, shape.split("x")))
    x = 1 + x / 1000 if "prod" in op else x
    inputs = {"random": x} | {kind: make(x, int(dim)) for kind, make in KINDS.items()}
    function = partial(getattr(dimwise, op), dim=int(dim))
    times = race(
        {kind: partial(function, values) for kind, values in inputs.items()}, options.rounds
    )
    return times.columns("ms", "random") | times.ratios(KINDS, "random")


if __name__ == "__main__":
    torch.manual_seed(0)
    layouts = [f"{rows}x{columns} dim 1" for rows, columns in SHAPES] + ["2048x2048 dim 0"]
    cases = [f"{op} {layout}" for op in OPS.split() for layout in layouts]
    CommandLine(__doc__, rounds=7).run(cases, measure)
