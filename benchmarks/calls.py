"""Times calls on an 8 x 16 tensor, where all that counts is what a call costs."""

from functools import partial

import torch

import dimwise
from harness import CommandLine, Options, Row, race

OPS = "sum mean var std_mean amax max argmax any norm logsumexp cumsum cumprod cummax diff gradient"


def measure(case: str, options: Options) -> Row:
    x, (op, *_, dim) = torch.randn(8, 16), case.split()
    calls = {m.__name__: partial(getattr(m, op), x, dim=int(dim)) for m in (dimwise, torch)}
    times = race(calls, options.rounds)
    return times.columns("us", *calls) | times.ratios(["dimwise"], "torch")


if __name__ == "__main__":
    cases = [f"{op} 8x16 dim {dim}" for op in OPS.split() for dim in (0, 1)]
    CommandLine(__doc__, rounds=21).run(cases, measure)
