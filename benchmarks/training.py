"""Times forward plus backward on the CPU, beside torch and the memory floor."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, func

import dimwise as dw
from cases import Case, as_tuple, inexact, load_cases
from floor import race_with_floor
from harness import CommandLine, Contenders, Options, Row, race

Function = Callable[..., Any]


@dataclass(frozen=True)
class Step:
    """A forward call and its backward pass, by each input that requires a gradient."""

    name: str
    inputs: Callable[[], tuple[Tensor, ...]]
    ours: Function
    theirs: Function

    def __str__(self) -> str:
        return self.name


def normal(*shape: int) -> Tensor:
    return torch.randn(shape).requires_grad_()


def of_case(case: Case) -> Step:
    like = torch.empty(case.shape, dtype=case.dtype)
    return Step(
        str(case),
        lambda: (case.make_input().requires_grad_(),),
        case.bind(dw, like),
        case.bind(torch, like),
    )


def padded_batch() -> tuple[Tensor, Tensor]:
    lengths = torch.randint(64, 257, (64, 1, 1))
    return normal(64, 256, 384), torch.arange(256)[:, None] < lengths


def square_and_line() -> tuple[Tensor, Tensor]:
    near_one = (1 + torch.randn(2048, 2048) / 1000).requires_grad_()
    return near_one, (1 + torch.rand(2048)).cumsum(0).requires_grad_()


def square() -> tuple[Tensor]:
    return square_and_line()[:1]


def gates_and_terms(*shape: int) -> tuple[Tensor, Tensor]:
    return torch.rand(shape).requires_grad_(), normal(*shape)


def recur_in_a_loop(a: Tensor, b: Tensor) -> Tensor:
    states = [torch.zeros_like(b[:, 0])]
    for factor, term in zip(a.unbind(1), b.unbind(1), strict=True):
        states.append(torch.addcmul(term, factor, states[-1]))
    return torch.stack(states[1:], 1)


def masked(name: str) -> Step:
    return Step(
        f"masked {name} 64x256x384 dim 1",
        padded_batch,
        lambda x, mask: getattr(dw, name)(x, 1, weights=mask),
        lambda x, mask: getattr(torch, name)(x.masked_fill(~mask, -math.inf), 1),
    )


def on_square(name: str, call: Function) -> Step:
    return Step(f"{name} 2048x2048 dim 1", square, partial(call, dw), partial(call, torch))


def masked_mean(dim: int, dtype: torch.dtype) -> Step:
    def inputs() -> tuple[Tensor, Tensor]:
        x, mask = padded_batch()
        if dim == 2:
            x, mask = normal(64, 384, 256), mask.mT.contiguous()
        return x, mask.to(dtype)

    shape = "64x256x384" if dim == 1 else "64x384x256"
    return Step(
        f"mean by {str(dtype).removeprefix('torch.')} mask {shape} dim {dim}",
        inputs,
        lambda x, mask: dw.mean(x, dim, weights=mask),
        lambda x, mask: (x * mask).sum(dim) / mask.sum(dim),
    )


def weighted_sum(shape: tuple[int, int], dim: int) -> Step:
    return Step(
        f"weighted sum {shape[0]}x{shape[1]} dim {dim}",
        lambda: (normal(*shape), normal(shape[0], 1) if dim == 0 else normal(shape[1])),
        lambda x, w: dw.sum(x, dim, weights=w),
        lambda x, w: (x * w).sum(dim),
    )


def small_variance(dim: int) -> Step:
    ours, theirs = (partial(library.var, dim=dim) for library in (dw, torch))
    return Step(f"var 8x16 dim {dim}", lambda: (normal(8, 16),), ours, theirs)


STEPS = [
    *(masked_mean(dim, dtype) for dtype in (torch.bool, torch.int64) for dim in (1, 2)),
    *(
        weighted_sum(shape, dim)
        for shape in ((2048, 2048), (256, 768), (65536, 16))
        for dim in (0, 1)
    ),
    *map(small_variance, (0, 1)),
    masked("amax"),
    masked("logsumexp"),
    Step(
        "gradient by coordinates 2048x2048 dim 1",
        square_and_line,
        lambda x, at: dw.gradient(x, spacing=[at], dim=1),
        lambda x, at: torch.gradient(x, spacing=[at], dim=1),
    ),
    on_square("3-norm", lambda library, x: library.norm(x, 3, 1)),
    on_square("prod", lambda library, x: library.prod(x, 1)),
    on_square("max", lambda library, x: library.max(x, 1)),
    *(
        Step(
            f"linear_recurrence {'x'.join(map(str, shape))} dim 1",
            partial(gates_and_terms, *shape),
            lambda a, b: dw.linear_recurrence(a, b, 1),
            recur_in_a_loop,
        )
        for shape in ((2, 256, 1536, 16), (32, 1024, 256), (4096, 2048))
    ),
]


def both_ways(step: Step, options: Options) -> Row:
    inputs = step.inputs()
    wanted = [x for x in inputs if x.requires_grad]
    grads = [torch.randn_like(result) for result in inexact(step.ours(*inputs))]
    contenders: Contenders = {
        "dimwise": lambda: torch.autograd.grad(inexact(step.ours(*inputs)), wanted, grads),
        "torch": lambda: torch.autograd.grad(inexact(step.theirs(*inputs)), wanted, grads),
    }
    passes = (inputs, as_tuple(step.ours(*inputs))), ([*inputs, *grads], wanted)
    times = race_with_floor(contenders, passes, options.rounds, too_slow=0.2)
    ratios = times.ratios(["dimwise"], "floor") | times.ratios(["torch"], "dimwise")
    return times.columns("ms", "dimwise") | ratios


def for_each_sample(case: str, options: Options) -> Row:
    name, batch = case.rsplit(maxsplit=1)[-1], 1 + torch.randn(64, 128, 512) / 100

    def gradients(library: Any) -> Function:
        return partial(func.vmap(func.grad(lambda x: getattr(library, name)(x, 1).sum())), batch)

    times = race(
        {"dimwise": gradients(dw), "torch": gradients(torch)}, options.rounds, too_slow=0.2
    )
    return times.columns("ms", "dimwise") | times.ratios(["torch"], "dimwise")


if __name__ == "__main__":
    torch.manual_seed(0)
    steps = [of_case(case) for case in load_cases() if case.has_derivative] + STEPS
    samples = [f"vmap of grad of {op}" for op in ("var", "std", "logsumexp", "amax", "cumprod")]
    CommandLine(__doc__, rounds=7).run_tables((steps, both_ways), (samples, for_each_sample))
