"""Trains a small recurrent classifier on padded sequences, with dimwise and in plain torch.

Each layer is a minGRU (Feng et al., 2024): its gates depend on the input alone, so its states obey
h[t] = (1 - z[t]) h[t - 1] + z[t] candidate[t], which is one `linear_recurrence`. The task is to
tell whether the token 1 comes before the token 2, which a bag of tokens cannot.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

import dimwise as dw

BATCH, LENGTH, WIDTH, TOKENS = 32, 512, 128, 8


@dataclass(frozen=True)
class Ops:
    recur: Callable[[Tensor, Tensor], Tensor]
    pool: Callable[[Tensor, Tensor], Tensor]


def recur_in_a_loop(a: Tensor, b: Tensor) -> Tensor:
    states = [torch.zeros_like(b[:, 0])]
    for factor, term in zip(a.unbind(1), b.unbind(1), strict=True):
        states.append(torch.addcmul(term, factor, states[-1]))
    return torch.stack(states[1:], 1)


WAYS = {
    "dimwise": Ops(
        lambda a, b: dw.linear_recurrence(a, b, 1), lambda x, mask: dw.mean(x, 1, weights=mask)
    ),
    "torch": Ops(recur_in_a_loop, lambda x, mask: (x * mask).sum(1) / mask.sum(1)),
}


class Classifier(nn.Module):
    def __init__(self, ops: Ops) -> None:
        super().__init__()
        self.ops = ops
        self.embed = nn.Embedding(TOKENS, WIDTH)
        self.gates = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.candidates = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        for gate, candidate in zip(self.gates, self.candidates, strict=True):
            z = (gate(x) - 4).sigmoid()  # mostly shut at first, so that states last
            x = self.ops.recur(1 - z, z * candidate(x))
        logits: Tensor = self.head(self.ops.pool(x, tokens[..., None] != 0))
        return logits


def batch() -> tuple[Tensor, Tensor]:
    """Noise, with a run of 1s in one half and of 2s in the other, and then 0s as padding."""
    lengths = torch.randint(LENGTH // 4, LENGTH + 1, (BATCH, 1))
    labels, places = torch.randint(2, (BATCH,)), torch.arange(LENGTH) / lengths
    tokens = torch.randint(3, TOKENS, (BATCH, LENGTH))
    tokens = torch.where((places - 0.25).abs() < 0.05, 1 + labels[:, None], tokens)
    tokens = torch.where((places - 0.75).abs() < 0.05, 2 - labels[:, None], tokens)
    return tokens.masked_fill(places >= 1, 0), labels


def peak_bytes(function: Callable[[], object]) -> int:
    """The most that torch's tensors hold at once, beyond what they held before."""
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        function()
    events = profile.profiler.kineto_results.events()  # type: ignore[union-attr]
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return int(max(itertools.accumulate(change for _, change in changes)))


def train(name: str, steps: int) -> None:
    torch.manual_seed(0)
    model = Classifier(WAYS[name])
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    losses, seconds = [], []

    def step() -> None:
        tokens, labels = batch()
        start = time.perf_counter()
        loss = nn.functional.cross_entropy(model(tokens), labels)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())

    for _ in range(steps):
        step()
    print(
        f"{name:8} loss {losses[0]:.3f} to {losses[-1]:.3f}, "
        f"{statistics.median(seconds) * 1e3:.0f} ms a step, {peak_bytes(step) / 1e6:.0f} MB at most"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    steps = parser.parse_args().steps
    for name in WAYS:
        train(name, steps)


if __name__ == "__main__":
    main()
