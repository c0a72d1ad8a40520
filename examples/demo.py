"""Runs the main ops beside torch's, and prints the time and the error of each."""

import time
from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor

import dimwise

Call = Callable[[ModuleType, Tensor], Tensor]

CALLS: dict[str, Call] = {
    "var(x, 0)": lambda library, x: library.var(x, 0),
    "std(x, 1)": lambda library, x: library.std(x, 1),
    "cumsum(x, 0)": lambda library, x: library.cumsum(x, 0),
    "cummax(x, 1)": lambda library, x: library.cummax(x, 1).values,
    "logcumsumexp(x, 1)": lambda library, x: library.logcumsumexp(x, 1),
    "diff(x, 3, 0)": lambda library, x: library.diff(x, 3, 0),
    "gradient(x, spacing=[t], dim=1)": lambda library, x: library.gradient(
        x, spacing=[torch.arange(1, 1 + x.shape[1], dtype=x.dtype) ** 2 / 1024], dim=1
    )[0],
}


def measure(call: Call, library: ModuleType, x: Tensor, precise: Tensor) -> str:
    """The best of three times, and the worst error as a share of the largest result."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        result = call(library, x)
        times.append(time.perf_counter() - start)
    error = (result - precise).abs().max() / precise.abs().max()
    return f"{min(times) * 1e3:8.1f} ms {error:9.1e}"


def main() -> None:
    x = 1000 + torch.randn(4096, 2048, generator=torch.Generator().manual_seed(0))
    print("x is 4096 x 2048 float32, with mean 1000. Errors are against torch in float64.\n")
    print(f"{'':32}{'dimwise':>11}{'error':>10}{'torch':>11}{'error':>10}")
    for name, call in CALLS.items():
        precise = call(torch, x.double())
        print(f"{name:32}{measure(call, dimwise, x, precise)}{measure(call, torch, x, precise)}")


if __name__ == "__main__":
    main()
