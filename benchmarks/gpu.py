"""Times dimwise on a GPU beside torch, torch.compile, CUB and a copy, and lists its worst cases."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import dimwise
from cases import SPEED_CASES, Case, as_tuple, load_cases
from gpu_peers import (
    CUB_PEERS,
    Function,
    compiled_function,
    cub_function,
    fill_compile_cache,
    inexact,
    with_backward,
    with_scan_setting,
    working,
)
from gpu_timing import cold_copies, device_seconds, in_rotation, queued_seconds, round_trip_seconds
from timing import Clock, host_seconds, race, table

Row = dict[str, float | None]

# The awkward shapes first, in case the run is cut short.
TABLES = [SPEED_CASES.with_name("gpu-cases.csv"), SPEED_CASES]
SMALL_CALLS = [
    Case(op, (8, 16), (dim,), torch.float32, "contiguous")
    for op in ("sum", "var", "argmax", "logsumexp", "cumsum", "cummax", "diff", "gradient")
    for dim in (0, 1)
]
ROUNDS = 7
# A contender that takes longer sits out the rounds, to keep the whole run short.
SLOW_SECONDS = 0.05
CLIFFS_SHOWN = 10


def on_device(clock: Clock, x: Tensor) -> Clock:
    return clock if x.is_cuda else host_seconds


def cold_inputs(x: Tensor) -> list[Tensor]:
    cache = torch.cuda.get_device_properties(x.device).L2_cache_size if x.is_cuda else x.nbytes
    return cold_copies(x, cache)


def race_on(x: Tensor, functions: dict[str, Function | None]) -> dict[str, float]:
    """Seconds on the device for each function, and for a copy of x."""
    inputs = cold_inputs(x)
    functions = functions | {"copy": lambda x: x.detach().clone()}
    contenders = {name: in_rotation(f, inputs) for name, f in functions.items() if f}
    for call in contenders.values():
        call()  # a first call loads code, and can take long enough to be left out as slow
    return race(contenders, ROUNDS, on_device(device_seconds, x), SLOW_SECONDS)


def peer_ratios(times: dict[str, float], peers: list[str]) -> Row:
    return {
        f"{name} / dimwise": times[name] / times["dimwise"] if name in times else None
        for name in peers
    }


def forward(case: Case, options: argparse.Namespace) -> Row:
    x = case.make_input(options.device)
    ours = case.bind(dimwise, x)
    peers: dict[str, Function | None] = {"torch": case.bind(torch, x)}
    if options.compile:
        peers["compile"] = working("torch.compile", case, partial(compiled_function, case, x), x)
    if options.cub:
        for name, prefix in CUB_PEERS.items():
            peers[name] = working(
                name, case, partial(cub_function, options.cub, prefix, case, x), x
            )
    if not options.compile:
        for setting in ("one-pass", "two-pass"):
            peers[setting] = with_scan_setting(setting, ours) if "cum" in case.op else None
    least_bytes = x.nbytes + sum(result.nbytes for result in as_tuple(ours(x)))
    times = race_on(x, {"dimwise": ours} | peers)

    copy_bandwidth = 2 * x.nbytes / times["copy"]
    return {
        "dimwise us": times["dimwise"] * 1e6,
        "copy GB per s": copy_bandwidth / 1e9,
        "bandwidth / copy": least_bytes / times["dimwise"] / copy_bandwidth,
    } | peer_ratios(times, list(peers))


def backward(case: Case, options: argparse.Namespace) -> Row:
    x = case.make_input(options.device).requires_grad_()
    ours = case.bind(dimwise, x)
    grads = [torch.randn_like(result) for result in inexact(ours(x))]
    peers: dict[str, Function | None] = {"torch": with_backward(case.bind(torch, x), grads)}
    if options.compile:
        peers["compile"] = working(
            "torch.compile", case, lambda: with_backward(compiled_function(case, x), grads), x
        )
    times = race_on(x, {"dimwise": with_backward(ours, grads)} | peers)
    return {"dimwise us": times["dimwise"] * 1e6} | peer_ratios(times, ["copy", *peers])


def small_call(case: Case, options: argparse.Namespace) -> Row:
    x = case.make_input(options.device)
    calls: dict[str, Callable[[], object]] = {
        library.__name__: partial(case.bind(library, x), x) for library in (dimwise, torch)
    }
    row: Row = {}
    for name, clock in (("queued", queued_seconds), ("awaited", round_trip_seconds)):
        times = race(calls, ROUNDS, on_device(clock, x))
        row[f"{name} us"] = times["dimwise"] * 1e6
        row[f"{name} torch / dimwise"] = times["torch"] / times["dimwise"]
    return row


def cliffs(rows: dict[Case, Row]) -> list[str]:
    """For each ratio, the cases where it is lowest. In all of them, lower is worse for dimwise."""
    lines = []
    for column in next(iter(rows.values())):
        ratios = [(ratio, str(case)) for case, row in rows.items() if (ratio := row[column])]
        losses = sorted(pair for pair in ratios if pair[0] < 1)
        if "/" in column and losses:
            lines += ["", f"{column} is under 1 in {len(losses)} of {len(ratios)}. The lowest:"]
            lines += [f"- {ratio:.2f} {case}" for ratio, case in losses[:CLIFFS_SHOWN]]
    return lines


def parse_options() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only cases that match this regex")
    parser.add_argument("--cases", type=Path, nargs="+", default=TABLES, help="tables of cases")
    parser.add_argument("--cub", help="cub_peer.cu, built as a shared library")
    parser.add_argument("--compile", action="store_true", help="include torch.compile")
    parser.add_argument("--device", default="cuda", help="cpu tries the script out")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--backward", action="store_true", help="time forward plus backward")
    mode.add_argument("--calls", action="store_true", help="time calls on an 8 x 16 tensor")
    options = parser.parse_args()

    cases = [case for file in options.cases for case in load_cases(options.pattern, file)]
    cases = [case for case in cases if case.has_derivative or not options.backward]
    if options.calls:
        cases = [small for small in SMALL_CALLS if small.op in {case.op for case in cases}]
    if not cases:
        parser.error(f"no case matches {options.pattern!r}")
    return options, cases


def main() -> None:
    options, cases = parse_options()
    if options.device == "cpu":
        print("A trial on the CPU. These figures say nothing about a GPU.\n")
    else:
        print(f"{torch.cuda.get_device_name(options.device)}, torch {torch.__version__}\n")
    if options.compile:
        fill_compile_cache(cases, options.device, options.backward)

    measure = small_call if options.calls else backward if options.backward else forward
    rows: dict[Case, Row] = {}
    for line in table(cases, lambda case: rows.setdefault(case, measure(case, options))):
        print(line, flush=True)
    print(*cliffs(rows), sep="\n")


if __name__ == "__main__":
    main()
