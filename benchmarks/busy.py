"""Times one long scan, whose threads wait for one another, while every core is taken."""

import multiprocessing
import os
from functools import partial

import torch

import dimwise
from timing import describe_build, race, table

CORES = len(os.sched_getaffinity(0))


def spin() -> None:
    while True:
        pass


def measure(op: str) -> dict[str, float | None]:
    x = torch.randn(1 << 24)
    out = torch.empty_like(x)

    def scan(threads: int) -> None:
        torch.set_num_threads(threads)
        getattr(dimwise, op)(x, 0, out=out)

    times = race({"one": partial(scan, 1), "many": partial(scan, 4 * CORES)}, 21)
    return {
        "1 thread ms": times["one"] * 1e3,
        f"{4 * CORES} threads ms": times["many"] * 1e3,
        "many / one": times["many"] / times["one"],
    }


def main() -> None:
    describe_build()
    for _ in range(CORES):
        multiprocessing.Process(target=spin, daemon=True).start()
    for line in table(["cumsum", "cumprod", "logcumsumexp"], measure):
        print(line, flush=True)


if __name__ == "__main__":
    main()
