"""Times one long scan, whose threads wait for one another, while every core is taken."""

import multiprocessing
import os
from functools import partial

import torch

import dimwise
from harness import CommandLine, Options, Row, race

CORES = len(os.sched_getaffinity(0))


def spin() -> None:
    while True:
        pass


def measure(op: str, options: Options) -> Row:
    x = torch.randn(1 << 24)
    out = torch.empty_like(x)

    def scan(threads: int) -> None:
        torch.set_num_threads(threads)
        getattr(dimwise, op)(x, 0, out=out)

    times = race({"one": partial(scan, 1), "many": partial(scan, 4 * CORES)}, options.rounds)
    return {
        "1 thread ms": times["one"] * 1e3,
        f"{4 * CORES} threads ms": times["many"] * 1e3,
        **times.ratios(["many"], "one"),
    }


if __name__ == "__main__":
    for _ in range(CORES):
        multiprocessing.Process(target=spin, daemon=True).start()
    CommandLine(__doc__, rounds=21).run(["cumsum", "cumprod", "logcumsumexp"], measure)
