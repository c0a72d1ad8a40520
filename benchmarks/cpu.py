"""Times dimwise, torch, other peers and the memory floor side by side on the CPU."""

import argparse
from functools import partial

import torch
from torch import Tensor

import cpu_kernels
import dimwise
from cases import Case, as_tuple, load_cases
from peers import PEERS, installed_peers, peers_for
from timing import Contenders, describe_build, race, table


def words(tensor: Tensor) -> Tensor:
    """A dense tensor's memory as float32, which torch reads and writes at full speed."""
    memory = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)
    return memory[: memory.numel() // 4 * 4].view(torch.float32)


def floors(x: Tensor, outs: tuple[Tensor, ...]) -> Contenders:
    """Ways to read the input once and write the results' bytes. The fastest is the floor."""
    # Zeros, since other types' bits can read as NaN or subnormal floats.
    source = torch.zeros_like(words(x))
    targets = [words(out) for out in outs]

    def fill(some: list[Tensor]) -> None:
        for target in some:
            target.fill_(1)

    def copy() -> None:
        shared = min(len(source), len(targets[0]))
        targets[0][:shared].copy_(source[:shared])
        source[shared:].sum()
        fill(targets[1:])

    return {"floor by sum": lambda: (source.sum(), fill(targets)), "floor by copy": copy}


def forward(case: Case, rounds: int, peers: list[str]) -> dict[str, float | None]:
    x = case.make_input()
    ours, theirs = case.bind(dimwise, x), case.bind(torch, x)
    outs = tuple(torch.zeros_like(result) for result in as_tuple(ours(x)))
    out = outs[0] if len(outs) == 1 else outs
    contenders = {
        "new": lambda: ours(x),
        "out": lambda: ours(x, out=out),
        "torch": lambda: theirs(x),
    }
    others = peers_for(peers, case, x)
    times = race(contenders | others | floors(x, outs), rounds, too_slow=0.1)
    floor = min(times["floor by sum"], times["floor by copy"])
    labels = {"new": "new", "out": "out=", "torch": "torch"} | {name: name for name in peers}
    return {
        "floor ms": floor * 1e3,
        **{
            f"{labels[name]} / floor": times[name] / floor if name in times else None
            for name in labels
        },
        "torch / new": times["torch"] / times["new"],
        "best peer / new": min(times[name] for name in ("torch", *others)) / times["new"],
    }


def instruction_sets(case: Case, rounds: int) -> dict[str, float | None]:
    x = case.make_input()
    call = case.bind(dimwise, x)
    best, *others = dimwise._C.available_instruction_sets

    def call_with(name: str) -> None:
        cpu_kernels.substitute(cpu_kernels.of_instruction_set(name))
        call(x)

    times = race({name: partial(call_with, name) for name in (best, *others)}, rounds)
    return {f"{best} ms": times[best] * 1e3} | {
        f"{name} / {best}": times[name] / times[best] for name in others
    }


def backward(case: Case, rounds: int) -> dict[str, float | None]:
    x = case.make_input().requires_grad_()

    def floats(results: Tensor | tuple[Tensor, ...]) -> list[Tensor]:
        return [result for result in as_tuple(results) if result.is_floating_point()]

    ours, theirs = case.bind(dimwise, x), case.bind(torch, x)
    grads = [torch.randn_like(result) for result in floats(ours(x))]
    contenders = {
        "dimwise": lambda: torch.autograd.grad(floats(ours(x)), x, grads),
        "torch": lambda: torch.autograd.grad(floats(theirs(x)), x, grads),
    }
    times = race(contenders, rounds)
    return {
        "dimwise ms": times["dimwise"] * 1e3,
        "torch ms": times["torch"] * 1e3,
        "torch / dimwise": times["torch"] / times["dimwise"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only cases that match this regex")
    parser.add_argument("--rounds", type=int, default=11, help="timings of each contender")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--backward", action="store_true", help="time forward plus backward")
    mode.add_argument(
        "--isa", action="store_true", help="compare this processor's instruction sets"
    )
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=installed_peers(), help="besides torch"
    )
    options = parser.parse_args()
    cases = [c for c in load_cases(options.pattern) if c.has_derivative or not options.backward]
    measure = backward if options.backward else partial(forward, peers=options.peers)
    if options.isa:
        measure = instruction_sets
    if not cases:
        parser.error(f"no case matches {options.pattern!r}")
    describe_build()
    for line in table(cases, lambda case: measure(case, options.rounds)):
        print(line, flush=True)


if __name__ == "__main__":
    main()
