"""Looks for cliffs: random ops, shapes, dtypes and layouts, each timed beside torch.

It lists the calls from the worst down, and then sums them up by class.
"""

import math
import random
import statistics
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import dimwise
from cases import as_tuple
from floor import race_with_floor
from harness import CommandLine, Options, Row, describe_build, host_seconds, print_table, race

FEWEST, MOST = 100, 30_000_000
LARGE = 4_000_000  # from this many elements, a call is timed beside the floor too
CLIFF = 1.25

REAL = [torch.float32] * 6 + [torch.float64, torch.bfloat16] * 2 + [torch.float16]
COMPLEX = [torch.complex64, torch.complex128]
SIGNED = [torch.int64, torch.int32, torch.int16, torch.int8]
ORDERED = [*REAL, *SIGNED, torch.uint8]
EVERY = [*ORDERED, *COMPLEX, torch.bool]

# For each op, the dtypes that torch accepts and whether it takes several dims.
OPS: dict[str, tuple[list[torch.dtype], bool]] = {
    **dict.fromkeys(("var", "std", "var_mean", "mean", "logsumexp"), (REAL + COMPLEX, True)),
    **dict.fromkeys(("norm", "norm1", "norminf"), (REAL + COMPLEX, True)),
    **dict.fromkeys(("sum", "count_nonzero", "any", "all"), (EVERY, True)),
    **dict.fromkeys(("nansum", "nanmean"), (REAL, True)),
    **dict.fromkeys(("amax", "amin"), (ORDERED, True)),
    **dict.fromkeys(("aminmax", "max", "argmax", "argmin", "cummax", "cummin"), (ORDERED, False)),
    **dict.fromkeys(("prod", "cumsum", "cumprod", "diff"), (EVERY, False)),
    "logcumsumexp": (REAL + COMPLEX, False),
    "gradient": (REAL + COMPLEX + SIGNED, True),
}
LAYOUTS = ["contiguous"] * 4 + ["permuted"] * 2 + ["cropped", "stepped", "expanded"]
LENGTHS = [(4, "2 to 4"), (128, "5 to 128"), (math.inf, "over 128")]
SIZES = [(2**15, "L1"), (2**20, "L2, to 1 MiB"), (2**25, "L3, to 32 MiB"), (math.inf, "memory")]


@dataclass(frozen=True)
class Draw:
    op: str
    shape: tuple[int, ...]
    dims: tuple[int, ...]
    dtype: torch.dtype
    layout: str
    order: tuple[int, ...]  # a shuffle of the dims, for the layout to use

    def __str__(self) -> str:
        layout = {
            "contiguous": "",
            "permuted": f" permuted {''.join(map(str, self.order))}",
            "cropped": " cropped",
        }.get(self.layout, f" {self.layout} {self.order[0]}")
        shape, dims = "x".join(map(str, self.shape)), ",".join(map(str, self.dims))
        return f"{self.op} {shape} dim {dims} {str(self.dtype).removeprefix('torch.')}{layout}"

    def classes(self) -> list[str]:
        """One for each way to tell calls apart: op, dtype, layout, length and size."""
        length = math.prod(self.shape[d] for d in self.dims)
        size = math.prod(self.shape) * self.dtype.itemsize
        layout = self.layout
        if layout == "expanded":
            layout += " along dim" if self.order[0] in self.dims else " across dim"
        return [
            f"op: {self.op}",
            f"dtype: {str(self.dtype).removeprefix('torch.')}",
            f"layout: {layout}",
            f"length: {next(name for most, name in LENGTHS if length <= most)}",
            f"size: {next(name for most, name in SIZES if size <= most)}",
        ]

    def make_input(self) -> Tensor:
        shape, chosen = list(self.shape), self.order[0]
        if self.layout == "permuted":
            stored = self.values([shape[d] for d in self.order])
            return stored.permute([self.order.index(d) for d in range(len(shape))])
        if self.layout == "cropped":
            return self.values([*shape[:-1], shape[-1] + 3])[..., 1:-2]
        if self.layout == "stepped":
            shape[chosen] *= 2
            return self.values(shape)[(slice(None),) * chosen + (slice(None, None, 2),)]
        if self.layout == "expanded":
            shape[chosen] = 1
        return self.values(shape).expand(self.shape)

    def values(self, shape: list[int]) -> Tensor:
        """Random, but near 1 for products, and such that any and all cannot stop early."""
        if self.op in ("any", "all"):
            return torch.full(shape, self.op == "all", dtype=self.dtype)
        count = math.prod(shape)
        x = torch.randn(min(count, 1_000_003), generator=torch.Generator().manual_seed(0))
        if "prod" in self.op:
            x = 1 + x / 1000
        elif not (self.dtype.is_floating_point or self.dtype.is_complex):
            x = (x * 20).abs().long() % (2 if self.dtype == torch.bool else 100)
        return x.to(self.dtype).repeat(-(-count // len(x)))[:count].view(shape)

    def bind(self, library: ModuleType, x: Tensor) -> Callable[[], Any]:
        dim = self.dims[0] if len(self.dims) == 1 else self.dims
        if self.op.startswith("norm"):
            norm = torch.linalg.vector_norm if library is torch else library.vector_norm
            return partial(norm, x, float(self.op.removeprefix("norm") or 2), dim)
        return partial(getattr(library, self.op), x, dim=dim)


def draw(chance: random.Random) -> Draw:
    """The size is log-uniform, and its logarithm is cut at random among one to four dims."""
    op = chance.choice(sorted(OPS))
    dtypes, takes_several = OPS[op]
    rank = chance.choice([1, 2, 2, 2, 3, 3, 4])
    while True:
        size = math.exp(chance.uniform(math.log(FEWEST), math.log(MOST)))
        shares = [chance.expovariate(1) for _ in range(rank)]
        shape = tuple(max(2, round(size ** (share / sum(shares)))) for share in shares)
        if FEWEST <= math.prod(shape) <= MOST:
            break
    count = chance.choice([1, chance.randint(1, rank)]) if takes_several else 1
    dims = tuple(sorted(chance.sample(range(rank), count)))
    order = tuple(chance.sample(range(rank), rank))
    return Draw(op, shape, dims, chance.choice(dtypes), chance.choice(LAYOUTS), order)


def measure(case: Draw, options: Options) -> Row:
    x = case.make_input()
    calls = {
        "dimwise": case.bind(torch if options.enable else dimwise, x),
        "torch": case.bind(torch, x),
    }

    def clock(call: Callable[[], object], repeats: int) -> float:
        with dimwise.enabled(None if options.enable and call is calls["dimwise"] else ()):
            return host_seconds(call, repeats)

    if x.numel() < LARGE:
        times = race(calls, options.rounds, clock, too_slow=0.05)
    else:
        passes = [([x], as_tuple(calls["dimwise"]()))]
        times = race_with_floor(calls, passes, options.rounds, clock=clock, too_slow=0.05)
    ratios = times.ratios(["dimwise"], "torch") | times.ratios(["dimwise"], "floor")
    return times.columns("us", *calls) | ratios


def summary(rows: list[Row]) -> str:
    """The cells of a class: its calls, its cliffs, and its ratios to torch and to the floor."""
    ratios = [row["dimwise / torch"] or 0 for row in rows]
    floors = [ratio for row in rows if (ratio := row["dimwise / floor"])]
    floor = f"{statistics.geometric_mean(floors):.2f}" if floors else ""
    cliffs = sum(ratio > CLIFF for ratio in ratios)
    mean = statistics.geometric_mean(ratios)
    return f"{len(rows):5} | {cliffs:9} | {mean:15.2f} | {max(ratios):5.2f} | {floor:>15}"


def print_classes(rows: dict[Draw, Row]) -> None:
    members = defaultdict(list)
    for case, row in rows.items():
        for name in case.classes():
            members[name].append(row)
    print(f"\n| {'class':<30} | calls | over {CLIFF} | dimwise / torch | worst | dimwise / floor |")
    print(f"| {'-' * 30} | ----: | --------: | --------------: | ----: | --------------: |")
    for name, own in [*sorted(members.items()), ("all", list(rows.values()))]:
        print(f"| {name:<30} | {summary(own)} |")


def main() -> None:
    command = CommandLine(__doc__, rounds=7)
    command.add_argument("--seed", type=int, nargs="+", default=[0])
    command.add_argument("--count", type=int, default=300, help="calls for each seed")
    command.add_argument("--enable", action="store_true", help="call torch, with enable() on")
    options = command.parse_args()
    chances = [random.Random(seed) for seed in options.seed]
    cases = command.select(draw(chance) for chance in chances for _ in range(options.count))
    warnings.simplefilter("ignore")
    describe_build()
    rows = {case: measure(case, options) for case in cases}
    cases.sort(key=lambda case: rows[case]["dimwise / torch"] or 0, reverse=True)
    print_table(cases, rows.__getitem__)
    print_classes(rows)


if __name__ == "__main__":
    main()
