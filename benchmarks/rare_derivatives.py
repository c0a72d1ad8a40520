"""Times forward plus backward for the derivatives that have no fused kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import dimwise
from timing import describe_build, race, table

LENGTH = 2048

# Each takes the library, a square tensor, and positive numbers along its rows.
CASES: dict[str, Callable[[Any, Tensor, Tensor], Tensor]] = {
    "prod": lambda m, x, _: m.prod(x, 1),
    "3-norm": lambda m, x, _: m.norm(x, 3, 1),
    "weighted sum": lambda m, x, w: (x * w).sum(1) if m is torch else m.sum(x, 1, weights=w),
    "gradient, by coordinates too": lambda m, x, at: m.gradient(x, spacing=[at], dim=1)[0],
}


def measure(name: str) -> dict[str, float | None]:
    x = (1 + torch.randn(LENGTH, LENGTH) / 1000).requires_grad_()
    rising = (1 + torch.rand(LENGTH)).cumsum(0).requires_grad_()
    grad = torch.randn_like(CASES[name](dimwise, x, rising))

    def both_ways(library: Any) -> None:
        torch.autograd.grad(CASES[name](library, x, rising), (x, rising), grad, allow_unused=True)

    times = race({m.__name__: partial(both_ways, m) for m in (dimwise, torch)}, 5)
    return {
        "dimwise ms": times["dimwise"] * 1e3,
        "torch ms": times["torch"] * 1e3,
        "dimwise / torch": times["dimwise"] / times["torch"],
    }


def main() -> None:
    describe_build()
    for line in table(list(CASES), measure):
        print(line, flush=True)


if __name__ == "__main__":
    main()
