"""Times calls on an 8 x 16 tensor, where all that counts is what a call costs."""

from functools import partial

import torch

import dimwise
from timing import describe_build, race, table

OPS = "sum mean var std_mean amax max argmax any norm logsumexp cumsum cumprod cummax diff gradient"


def measure(op: str, dim: int) -> dict[str, float | None]:
    x = torch.randn(8, 16)
    times = race({m.__name__: partial(getattr(m, op), x, dim=dim) for m in (dimwise, torch)}, 21)
    return {
        "dimwise us": times["dimwise"] * 1e6,
        "torch us": times["torch"] * 1e6,
        "dimwise / torch": times["dimwise"] / times["torch"],
    }


def main() -> None:
    describe_build()
    cases = {f"{op} 8x16 dim {dim}": (op, dim) for op in OPS.split() for dim in (0, 1)}
    for line in table(list(cases), lambda name: measure(*cases[name])):
        print(line, flush=True)


if __name__ == "__main__":
    main()
