"""Times a program that is written in plain torch, with dimwise.enable() and without."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import dimwise
from timing import describe_build, race, table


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


def measure(step: Callable[[], object], repeats: int) -> dict[str, float | None]:
    """Turns are taken, and each is timed inside its block: switching is no part of the program."""
    times: dict[bool, list[float]] = {False: [], True: []}
    for _ in range(7):
        for routed, samples in times.items():
            with dimwise.enabled(None if routed else ()):
                samples.append(race({"step": step}, repeats)["step"])
    off, on = (sorted(samples)[3] for samples in times.values())
    return {"off us": off * 1e6, "on us": on * 1e6, "off / on": off / on}


def main() -> None:
    describe_build()
    torch.manual_seed(0)
    features, logits = torch.randn(65536, 256), torch.randn(512, 32000) * 4
    field, x = torch.randn(2048, 2048), torch.randn(8, 16)
    steps: dict[str, Callable[[], object]] = {
        "standardise 65536x256": lambda: standardise(features),
        "top-p sampling 512x32000": lambda: sample_top_p(logits),
        "diffusion step 2048x2048": lambda: diffuse(field),
        "all three": lambda: (standardise(features), sample_top_p(logits), diffuse(field)),
    }
    small: dict[str, Callable[[], object]] = {
        f"{op} 8x16 dim {dim}": partial(getattr(torch, op), x, dim=dim)
        for op in (
            "sum",
            "mean",
            "var",
            "amax",
            "argmax",
            "any",
            "cumsum",
            "cumprod",
            "cummax",
            "diff",
        )
        for dim in (0, 1)
    }
    for cases, repeats in ((steps, 1), (small, 5)):
        print()
        for line in table(list(cases), lambda name: measure(cases[name], repeats)):  # noqa: B023
            print(line, flush=True)


if __name__ == "__main__":
    main()
