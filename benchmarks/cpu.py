"""Times dimwise, torch, other peers and the memory floor side by side on the CPU."""

import argparse
import os
from collections.abc import Callable
from functools import partial

import torch

import cpu_kernels
import dimwise
from cases import Case, as_tuple, load_cases
from floor import floor_of, floors
from peers import PEERS, installed_peers, peers_for
from timing import describe_build, host_seconds, race, table


def forward(case: Case, rounds: int, peers: list[str]) -> dict[str, float | None]:
    x = case.make_input()
    ours, theirs = case.bind(dimwise, x), case.bind(torch, x)
    outs = tuple(torch.zeros_like(result) for result in as_tuple(ours(x)))
    out = outs[0] if len(outs) == 1 else outs
    contenders = {
        "first": lambda: ours(x),
        "again": lambda: ours(x),
        "out": lambda: ours(x, out=out),
        "torch": lambda: theirs(x),
    }

    def clock(call: Callable[[], object], repeats: int) -> float:
        reuses_pages = call is contenders["again"]
        os.environ["DIMWISE_SPARE_MEMORY"] = str(int(reuses_pages))
        call() if reuses_pages else dimwise.empty_cache()
        return host_seconds(call, repeats)

    others = peers_for(peers, case, x)
    times = race(contenders | others | floors(([x], outs)), rounds, clock, too_slow=0.1)
    floor = floor_of(times)
    labels = {"first": "first", "again": "again", "out": "out=", "torch": "torch"} | {
        name: name for name in peers
    }
    return {
        "floor ms": floor * 1e3,
        **{
            f"{labels[name]} / floor": times[name] / floor if name in times else None
            for name in labels
        },
        "torch / first": times["torch"] / times["first"],
        "best peer / first": min(times[name] for name in ("torch", *others)) / times["first"],
    }


def instruction_sets(case: Case, rounds: int) -> dict[str, float | None]:
    x = case.make_input()
    call = case.bind(dimwise, x)
    best, *others = dimwise._C.available_instruction_sets

    def call_with(name: str) -> None:
        cpu_kernels.substitute(cpu_kernels.of_instruction_set(name))
        call(x)

    times = race({name: partial(call_with, name) for name in (best, *others)}, rounds)
    ratios = {f"{name} / {best}": times[name] / times[best] for name in others}
    return {f"{best} ms": times[best] * 1e3, **ratios}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only cases that match this regex")
    parser.add_argument("--rounds", type=int, default=11, help="timings of each contender")
    parser.add_argument(
        "--isa", action="store_true", help="compare this processor's instruction sets"
    )
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=installed_peers(), help="besides torch"
    )
    options = parser.parse_args()
    cases = load_cases(options.pattern)
    measure = instruction_sets if options.isa else partial(forward, peers=options.peers)
    if not cases:
        parser.error(f"no case matches {options.pattern!r}")
    describe_build()
    for line in table(cases, lambda case: measure(case, options.rounds)):
        print(line, flush=True)


if __name__ == "__main__":
    main()
