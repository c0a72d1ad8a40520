"""Times Moments.update beside dimwise's var_mean of the same batch."""

from functools import partial

import torch

import dimwise as dw
from harness import CommandLine, Options, Row, race

# A batch's shape. The first dim is reduced.
BATCHES = [(16_777_216,), (8192, 4096), (65536, 17), (4096, 376), (256, 768), (64, 17)]
BATCHES += [(4, 524_288)]


def measure(shape: tuple[int, ...], options: Options) -> Row:
    x = torch.randn(shape)
    orders = {"update": 2, "order 4": 4}
    updates = {
        name: partial(dw.Moments(shape[1:], order=n).update, x) for name, n in orders.items()
    }
    times = race({"var_mean": partial(dw.var_mean, x, 0), **updates}, options.rounds)
    return times.columns("us", "var_mean") | times.ratios(updates, "var_mean")


if __name__ == "__main__":
    CommandLine(__doc__, rounds=15).run(BATCHES, measure)
