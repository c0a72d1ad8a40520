"""Times a program that is written in plain torch, with dimwise.enable() and without."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import dimwise
from harness import CommandLine, Contenders, Row, host_seconds, race

SMALL_OPS = "sum mean var amax argmax any cumsum cumprod cummax diff"


def standardise(features: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(features, 0)
    return (features - mean).div_(deviation)


def sample_top_p(logits: Tensor) -> Tensor:
    top, tokens = logits.topk(256)
    mass = (top - logits.logsumexp(1, keepdim=True)).exp_().cumsum(1)
    threshold = torch.rand(len(logits), 1) * mass[:, -1:].clamp(max=0.9)
    return tokens.gather(1, (mass < threshold).sum(1, keepdim=True))


def diffuse(field: Tensor) -> Tensor:
    slopes = torch.gradient(field)
    divergence = sum(torch.gradient(slope, dim=dim)[0] for dim, slope in enumerate(slopes))
    return field.add(divergence, alpha=0.1)


def measure(step: Callable[[], object], rounds: int) -> Row:
    def clock(ops: tuple[()] | None, repeats: int) -> float:
        with dimwise.enabled(ops):  # Switching is no part of the program, so it is not timed.
            step()
            return host_seconds(step, repeats)

    times = race({"off": (), "on": None}, rounds, clock)
    return times.columns("us", "off", "on") | times.ratios(["off"], "on")


def main() -> None:
    torch.manual_seed(0)
    features, logits = torch.randn(65536, 256), torch.randn(512, 32000) * 4
    field, x = torch.randn(2048, 2048), torch.randn(8, 16)
    steps: Contenders = {
        "standardise 65536x256": lambda: standardise(features),
        "top-p sampling 512x32000": lambda: sample_top_p(logits),
        "diffusion step 2048x2048": lambda: diffuse(field),
        "all three": lambda: (standardise(features), sample_top_p(logits), diffuse(field)),
    }
    small: Contenders = {
        f"{op} 8x16 dim {dim}": partial(getattr(torch, op), x, dim=dim)
        for op in SMALL_OPS.split()
        for dim in (0, 1)
    }
    CommandLine(__doc__, rounds=7).run_tables(
        (list(steps), lambda name, options: measure(steps[name], options.rounds)),
        (list(small), lambda name, options: measure(small[name], 5 * options.rounds)),
    )


if __name__ == "__main__":
    main()
