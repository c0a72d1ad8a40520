"""Times dimwise on a GPU and on its host, beside the floor and peers, and lists its worst cases."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

import dimwise
from cases import GPU_TABLES, Case, inexact, load_cases
from gpu_peers import (
    CUB_PEERS,
    Function,
    compiled_function,
    cub_function,
    fill_compile_cache,
    second_way,
    with_backward,
    with_scan_setting,
    working,
)
from gpu_timing import (
    cold_copies,
    device_seconds,
    in_rotation,
    launch_seconds,
    queued_seconds,
    round_trip_seconds,
)
from harness import Clock, CommandLine, Options, Row, Times, host_seconds, print_table, race
from least_traffic import backward_bytes, forward_bytes

SMALL_CALLS = [
    Case(op, (8, 16), (dim,), torch.float32, "contiguous")
    for op in ("sum", "var", "argmax", "logsumexp", "cumsum", "cummax", "diff", "gradient")
    for dim in (0, 1)
]
ROUNDS = 7
# A contender that takes longer sits out the rounds, to keep the whole run short.
SLOW_SECONDS = 0.05
CLIFFS_SHOWN = 10
# Any pass takes this long on a card, however few bytes it moves.
LAUNCH_SECONDS = 4e-6
FLOOR_AIM = 1.1
# The floor's rate is that of a copy so large that its own launch does not count.
LARGE_COPY_BYTES = {"cuda": 1 << 30, "cpu": 1 << 20}


def on_device(clock: Clock, x: Tensor) -> Clock:
    return clock if x.is_cuda else host_seconds


def cold_inputs(x: Tensor) -> list[Tensor]:
    cache = torch.cuda.get_device_properties(x.device).L2_cache_size if x.is_cuda else x.nbytes
    return cold_copies(x, cache)


@cache
def copy_rate(device: torch.device) -> float:
    """The bytes that a large copy reads and writes in a second."""
    x = torch.zeros(LARGE_COPY_BYTES[device.type], dtype=torch.uint8, device=device)
    return 2 * x.nbytes / race({"copy": x.clone}, ROUNDS, on_device(device_seconds, x))["copy"]


def race_on(x: Tensor, functions: dict[str, Function | None]) -> tuple[Times, Times]:
    """The device's times of the functions and of a copy, and the host's of dimwise and torch."""
    inputs = cold_inputs(x)
    functions = functions | {"copy": lambda x: x.detach().clone()}
    contenders = {name: in_rotation(f, inputs) for name, f in functions.items() if f}
    for call in contenders.values():
        call()  # a first call loads code, and can take long enough to be left out as slow
    times = race(contenders, ROUNDS, on_device(device_seconds, x), SLOW_SECONDS)
    # A call that is slow on the card looks quick to the host's clock, so it is dropped here.
    quick = {"dimwise", "torch"} if times["torch"] <= SLOW_SECONDS else {"dimwise"}
    launched = {name: call for name, call in contenders.items() if name in quick}
    return times, race(launched, ROUNDS, on_device(launch_seconds, x), SLOW_SECONDS)


def own_figures(x: Tensor, seconds: float, host: Times, passes: list[int]) -> Row:
    """dimwise's times, beside the floor. `passes` has the least bytes that each pass moves."""
    floor = sum(LAUNCH_SECONDS + least / copy_rate(x.device) for least in passes)
    return {
        "dimwise us": seconds * 1e6,
        "dimwise / floor": seconds / floor,
        "host us": host["dimwise"] * 1e6,
        "host torch / dimwise": host["torch"] / host["dimwise"] if "torch" in host else None,
    }


def forward(case: Case, options: Options) -> Row:
    x = case.make_input(options.device)
    ours, theirs = case.bind(dimwise, x), case.bind(torch, x)
    peers: dict[str, Function | None] = {"torch": theirs, "second way": second_way(case, x)}
    if options.compile:
        peers["compile"] = working("torch.compile", case, partial(compiled_function, theirs), x)
    if options.cub:
        for name, prefix in CUB_PEERS.items():
            make = partial(cub_function, options.cub, prefix, case, x)
            peers[name] = working(name, case, make, x)
    if not options.compile:
        for setting in ("one-pass", "two-pass"):
            peers[setting] = with_scan_setting(setting, ours) if "cum" in case.op else None
    least_bytes = forward_bytes(case, ours, x, ours(x))
    times, host = race_on(x, {"dimwise": ours} | peers)

    copy_bandwidth = 2 * x.nbytes / times["copy"]
    return {
        **own_figures(x, times["dimwise"], host, [least_bytes]),
        "copy GB per s": copy_bandwidth / 1e9,
        "bandwidth / copy": least_bytes / times["dimwise"] / copy_bandwidth,
    } | times.ratios(peers, "dimwise")


def backward(case: Case, options: Options) -> Row:
    x = case.make_input(options.device).requires_grad_()
    ours, theirs = case.bind(dimwise, x), case.bind(torch, x)
    grads = [torch.randn_like(result) for result in inexact(ours(x))]
    passes = [least(case, ours, x, ours(x)) for least in (forward_bytes, backward_bytes)]
    peers: dict[str, Function | None] = {"torch": with_backward(theirs, grads), "second way": None}
    if second := second_way(case, x):
        peers["second way"] = with_backward(second, [torch.randn_like(second(x))])
    if options.compile:
        make = partial(with_backward, theirs, grads, compiled=True)
        peers["compile"] = working("torch.compile", case, make, x)
    times, host = race_on(x, {"dimwise": with_backward(ours, grads)} | peers)
    ratios = times.ratios(["copy", *peers], "dimwise")
    return own_figures(x, times["dimwise"], host, passes) | ratios


def small_call(case: Case, options: Options) -> Row:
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
    """For each ratio, the cases where it is worst for dimwise."""
    lines = []
    for column in next(iter(rows.values())):
        ratios = [(ratio, str(case)) for case, row in rows.items() if (ratio := row[column])]
        if column == "dimwise / floor":
            losses = sorted((pair for pair in ratios if pair[0] > FLOOR_AIM), reverse=True)
            miss, worst = f"over {FLOOR_AIM}", "highest"
        else:
            losses = sorted(pair for pair in ratios if pair[0] < 1)
            miss, worst = "under 1", "lowest"
        if "/" in column and losses:
            lines += ["", f"{column} is {miss} in {len(losses)} of {len(ratios)}. The {worst}:"]
            lines += [f"- {ratio:.2f} {case}" for ratio, case in losses[:CLIFFS_SHOWN]]
    return lines


def parse_options() -> tuple[Options, list[Case]]:
    parser = CommandLine(__doc__)
    parser.add_argument("--cases", type=Path, nargs="+", default=GPU_TABLES, help="tables of cases")
    parser.add_argument("--cub", help="cub_peer.cu, built as a shared library")
    parser.add_argument("--compile", action="store_true", help="include torch.compile")
    parser.add_argument("--device", default="cuda", help="cpu tries the script out")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--backward", action="store_true", help="time forward plus backward")
    mode.add_argument("--calls", action="store_true", help="time calls on an 8 x 16 tensor")
    options = parser.parse_args()

    listed = [case for file in options.cases for case in load_cases("", file)]
    cases = parser.select(case for case in listed if case.has_derivative or not options.backward)
    if options.calls:
        cases = [small for small in SMALL_CALLS if small.op in {case.op for case in cases}]
    if not cases:
        parser.error(f"no small call matches {options.pattern!r}")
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
    rows = print_table(cases, lambda case: measure(case, options))
    print(*cliffs(dict(zip(cases, rows, strict=True))), sep="\n")


if __name__ == "__main__":
    main()
