"""Times dimwise, torch, other peers and the memory floor side by side on the CPU."""

import os
from collections.abc import Callable
from functools import partial

import torch

import cpu_kernels
import dimwise
from cases import Case, as_tuple, load_cases
from floor import race_with_floor
from harness import CommandLine, Contenders, Options, Row, host_seconds, race
from peers import PEERS, installed_peers, peers_for


def forward(case: Case, options: Options) -> Row:
    x = case.make_input()
    ours, theirs = case.bind(dimwise, x), case.bind(torch, x)
    outs = tuple(torch.zeros_like(result) for result in as_tuple(ours(x)))
    out = outs[0] if len(outs) == 1 else outs
    contenders: Contenders = {
        "first": lambda: ours(x),
        "again": lambda: ours(x),
        "out=": lambda: ours(x, out=out),
        "torch": lambda: theirs(x),
    }

    def clock(call: Callable[[], object], repeats: int) -> float:
        reuses_pages = call is contenders["again"]
        os.environ["DIMWISE_SPARE_MEMORY"] = str(int(reuses_pages))
        call() if reuses_pages else dimwise.empty_cache()
        return host_seconds(call, repeats)

    peers = peers_for(options.peers, case, x)
    times = race_with_floor(
        contenders | peers, [([x], outs)], options.rounds, clock=clock, too_slow=0.1
    )
    times.add_best("best peer", ["torch", *peers])
    return {
        **times.columns("ms", "floor"),
        **times.ratios([*contenders, *options.peers], "floor"),
        **times.ratios(["torch", "best peer"], "first"),
    }


def instruction_sets(case: Case, options: Options) -> Row:
    x = case.make_input()
    call = case.bind(dimwise, x)
    best, *others = dimwise._C.available_instruction_sets

    def call_with(name: str) -> None:
        cpu_kernels.substitute(cpu_kernels.of_instruction_set(name))
        call(x)

    times = race({name: partial(call_with, name) for name in (best, *others)}, options.rounds)
    return times.columns("ms", best) | times.ratios(others, best)


if __name__ == "__main__":
    command = CommandLine(__doc__, rounds=11)
    command.add_argument("--isa", action="store_true", help="compare the CPU's instruction sets")
    command.add_argument(
        "--peers", nargs="*", choices=PEERS, default=installed_peers(), help="besides torch"
    )
    command.run(load_cases(), instruction_sets if command.parse_args().isa else forward)
