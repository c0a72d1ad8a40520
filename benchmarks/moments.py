"""Times Moments.update beside dimwise's var_mean of the same batch."""

from functools import partial

import torch

import dimwise as dw
from timing import describe_build, race, table

# A batch's shape. The first dim is reduced.
BATCHES = [(16_777_216,), (8192, 4096), (65536, 17), (4096, 376), (256, 768), (64, 17)]


def measure(shape: tuple[int, ...]) -> dict[str, float | None]:
    x = torch.randn(shape)
    updates = {str(n): partial(dw.Moments(shape[1:], order=n).update, x) for n in (2, 4)}
    times = race({"var_mean": partial(dw.var_mean, x, 0), **updates}, rounds=15)
    return {
        "var_mean, us": times["var_mean"] * 1e6,
        "update / var_mean": times["2"] / times["var_mean"],
        "order 4 / var_mean": times["4"] / times["var_mean"],
    }


if __name__ == "__main__":
    describe_build()
    print(*table(BATCHES, measure), sep="\n")
