"""Attention pooling over packed sequences, with no padding, by a `softmax` within each.

Each sequence hides its answer in one marked token, which a learned query has to find.
"""

import itertools

import torch
from torch import Tensor

import dimwise as dw

WIDTH, SEQUENCES, STEPS = 16, 256, 150


def pool(tokens: Tensor, offsets: Tensor, query: Tensor) -> Tensor:
    weights = dw.groupby(tokens @ query, offsets=offsets).softmax()
    pooled: Tensor = dw.groupby(tokens * weights[:, None], offsets=offsets, dim=0).sum()
    return pooled


def pool_one_by_one(tokens: Tensor, offsets: Tensor, query: Tensor) -> Tensor:
    sequences = [tokens[start:end] for start, end in itertools.pairwise(offsets.tolist())]
    return torch.stack([(each @ query).softmax(0) @ each for each in sequences])


def batch() -> tuple[Tensor, Tensor, Tensor]:
    """Tokens, offsets and answers. Feature 0 is the mark, and feature 1 the answer."""
    lengths = torch.randint(1, 200, (SEQUENCES,))
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    tokens = torch.randn(int(offsets[-1]), WIDTH)
    marked = offsets[:-1] + (torch.rand(SEQUENCES) * lengths).long()
    tokens[marked, 0] += 6
    return tokens, offsets, tokens[marked, 1]


def main() -> None:
    torch.manual_seed(0)
    query = torch.zeros(WIDTH, requires_grad=True)
    optimiser = torch.optim.Adam([query], lr=0.05)
    losses = []
    for _ in range(STEPS):
        tokens, offsets, answers = batch()
        loss = (pool(tokens, offsets, query)[:, 1] - answers).square().mean()
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        losses.append(loss.item())

    tokens, offsets, _ = batch()
    ours, plain = pool(tokens, offsets, query), pool_one_by_one(tokens, offsets, query)
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-4)
    print(f"The loss fell from {losses[0]:.2f} to {losses[-1]:.3f}.")
    print(f"The query looks most at feature {int(query.argmax())}. The results agree with a loop.")


if __name__ == "__main__":
    main()
