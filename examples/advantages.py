"""Generalised advantage estimation, by `linear_recurrence`, on rollouts of a random walk.

A walker steps left or right, and is paid 1 for leaving on the right. Its advantages obey
A[t] = delta[t] + discount * trace * alive[t] * A[t + 1], which is one reverse recurrence.
"""

import timeit

import torch
from torch import Tensor

import dimwise as dw

STEPS, WALKERS, PLACES = 2048, 64, 20
DISCOUNT, TRACE = 0.99, 0.95


def roll_out() -> tuple[Tensor, Tensor]:
    """Where each walker is before and after each step. One that leaves starts again."""
    moves = torch.randint(2, (STEPS, WALKERS), generator=torch.Generator().manual_seed(0)) * 2 - 1
    before = [torch.full((WALKERS,), PLACES // 2)]
    for move in moves[:-1]:
        after = before[-1] + move
        before.append(after.where(after % PLACES != 0, PLACES // 2))
    return torch.stack(before), torch.stack(before) + moves


def by_recurrence(deltas: Tensor, alive: Tensor) -> Tensor:
    return dw.linear_recurrence(DISCOUNT * TRACE * alive, deltas, 0, reverse=True)


def by_loop(deltas: Tensor, alive: Tensor) -> Tensor:
    advantages, factors = deltas.clone(), DISCOUNT * TRACE * alive
    for t in reversed(range(STEPS - 1)):
        advantages[t] += factors[t] * advantages[t + 1]
    return advantages


def main() -> None:
    before, after = roll_out()
    rewards, alive = (after == PLACES).float(), after % PLACES != 0
    critic = torch.linspace(0, 1, PLACES + 1)  # the chance of leaving on the right
    deltas = rewards + DISCOUNT * alive * critic[after] - critic[before]

    advantages = by_recurrence(deltas, alive)
    torch.testing.assert_close(advantages, by_loop(deltas, alive))
    print(f"{advantages.numel():,} advantages over {dw.sum(~alive)} episodes agree with a loop.")
    for name, chosen in (("right", after > before), ("left", after < before)):
        print(f"A step {name} has a mean advantage of {dw.mean(advantages, weights=chosen):+.3f}.")
    for way in (by_recurrence, by_loop):
        seconds = min(timeit.repeat(lambda way=way: way(deltas, alive), number=1, repeat=5))
        print(f"{way.__name__:14}{seconds * 1e3:6.2f} ms")


if __name__ == "__main__":
    main()
