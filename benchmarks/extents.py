"""Times rolling, expanding and ewm beside pandas, polars, bottleneck, numbagg and torch.

A second table times the gradient of a gradient penalty, beside the usual torch spelling.
"""

import csv
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import bottleneck
import numbagg
import pandas
import polars
import scipy.integrate
import torch
from torch import Tensor

import dimwise as dw
from floor import race_with_floor, standing
from harness import CommandLine, Contenders, Options, Row, Times, race

CASES = Path(__file__).with_name("extent-cases.csv")
LIBRARIES = ("pandas", "polars", "bottleneck", "numbagg", "torch")
MOST_UNFOLDED = 1 << 30  # With more elements in all windows, torch takes many seconds.


@dataclass(frozen=True)
class Case:
    extent: str
    statistic: str
    shape: tuple[int, ...]
    dim: int
    dtype: torch.dtype
    size: int  # a window, or a span

    def __str__(self) -> str:
        words = [self.extent, self.statistic, self.size or "", "x".join(map(str, self.shape))]
        words += [f"dim {self.dim}", str(self.dtype).removeprefix("torch.").replace("float32", "")]
        return " ".join(str(word) for word in words if word not in ("", "whole"))

    def inputs(self, missing: float = 0) -> list[Tensor]:
        generator = torch.Generator().manual_seed(0)
        share = 0.2 if self.statistic == "ffill" else missing

        def values() -> Tensor:
            x = torch.randn(self.shape, generator=generator).to(self.dtype)
            return x.masked_fill_(torch.rand(self.shape, generator=generator) < share, torch.nan)

        return [values() for _ in range(2 if self.statistic == "corr" else 1)]

    def ours(self, x: Tensor, *other: Tensor, min_periods: int | None = None) -> Any:
        if self.extent == "whole":
            return getattr(dw, self.statistic)(x, dim=self.dim)
        options: Any = {
            "rolling": {"window": self.size, "min_periods": min_periods},
            "ewm": {"span": self.size},
        }.get(self.extent, {})
        extent = getattr(dw, self.extent)(x, dim=self.dim, **options)
        return getattr(extent, self.statistic)(*other)


class Penalty(Case):
    def __str__(self) -> str:
        return f"penalty {super().__str__()}"


PENALTIES = [
    Penalty(extent, statistic, (2048, 512), 0, dtype, size)
    for extent, size in (("rolling", 20), ("expanding", 0), ("ewm", 20))
    for statistic, dtype in (
        ("mean", torch.float32),
        ("var", torch.float32),
        ("std", torch.float32),
        ("std", torch.float64),
    )
]


def load_cases(kind: type[Case], path: Path) -> list[Case]:
    with path.open(newline="") as file:
        return [
            kind(
                row["extent"],
                row["statistic"],
                tuple(map(int, row["shape"].split("x"))),
                int(row["dim"]),
                getattr(torch, row["dtype"]),
                int(row["size"] or 0),
            )
            for row in csv.DictReader(file)
        ]


def in_pandas(case: Case, frame: Any, *other: Any) -> object:
    if case.extent == "whole":
        return frame.ffill()
    options = {"rolling": {"window": case.size}, "ewm": {"span": case.size}}.get(case.extent, {})
    return getattr(getattr(frame, case.extent)(**options), case.statistic)(*other)


def in_polars(case: Case, columns: list[Any]) -> Callable[[], object] | None:
    names = [f"c{k}" for k in range(len(columns[0]))]
    frame = polars.DataFrame(dict(zip(names, columns[0], strict=True)), nan_to_null=True)
    every: Any = polars.all()
    if case.statistic == "corr":
        frame = frame.with_columns(**{f"{n}y": y for n, y in zip(names, columns[1], strict=True)})
        query: Any = [polars.rolling_corr(n, f"{n}y", window_size=case.size) for n in names]
    elif case.extent == "rolling":
        query = getattr(every, f"rolling_{case.statistic}")(case.size)
    elif case.extent == "ewm":
        query = getattr(every, f"ewm_{case.statistic}")(span=case.size)
    elif case.statistic == "ffill":
        query = every.forward_fill()
    else:
        return None
    return partial(frame.select, query)


def in_torch(case: Case, x: Tensor) -> Callable[[], object] | None:
    dim, statistic = case.dim, case.statistic
    steps = torch.arange(1, x.shape[dim] + 1).view(-1, *[1] * (x.dim() - 1 - dim))

    def by_totals() -> Tensor:
        totals = x.cumsum(dim)
        kept = x.shape[dim] - case.size
        sums = totals.narrow(dim, case.size, kept) - totals.narrow(dim, 0, kept)
        return sums.div_(case.size) if statistic == "mean" else sums

    if case.extent == "rolling" and statistic in ("sum", "mean"):
        return by_totals
    if case.extent == "rolling" and statistic in ("std", "max"):
        reduce = partial(getattr(torch, statistic.replace("max", "amax")), dim=-1)
        is_feasible = x.numel() * case.size <= MOST_UNFOLDED
        return (lambda: reduce(x.unfold(dim, case.size, 1))) if is_feasible else None
    if case.extent == "expanding" and statistic == "mean":
        return lambda: x.cumsum(dim).div_(steps)
    if case.extent == "expanding":
        return lambda: (x.square().cumsum(dim) - x.cumsum(dim).square_() / steps) / (steps - 1)
    if statistic == "ffill":
        return lambda: x.gather(dim, ((steps - 1) * ~x.isnan()).cummax(dim).indices)
    return partial(torch.cumulative_trapezoid, x, dim=dim) if case.extent == "whole" else None


def peers_of(case: Case, inputs: list[Tensor]) -> Contenders:
    """Each peer gets the data in its own best form: frames by columns, and bfloat16 as float32."""
    wide = [x.to(torch.promote_types(x.dtype, torch.float32)) for x in inputs]
    arrays = [x.numpy() for x in wide]
    columns = [
        x.movedim(case.dim, -1).reshape(-1, x.shape[case.dim]).contiguous().numpy() for x in wide
    ]
    statistic, axis = case.statistic, {"axis": case.dim}
    peers: dict[str, Any] = {"torch": in_torch(case, inputs[0])}
    if statistic == "cumulative_trapezoid":
        peers["scipy"] = partial(scipy.integrate.cumulative_trapezoid, *arrays, **axis)
        return peers
    peers["pandas"] = partial(in_pandas, case, *(pandas.DataFrame(each.T) for each in columns))
    peers["polars"] = in_polars(case, columns)
    if statistic == "ffill":
        peers["bottleneck"] = partial(bottleneck.push, *arrays, **axis)
        peers["numbagg"] = partial(numbagg.ffill, *arrays, **axis)
    elif case.extent == "ewm":
        function = getattr(numbagg, f"move_exp_nan{statistic}")
        peers["numbagg"] = partial(function, *arrays, alpha=2 / (case.size + 1), **axis)
    else:
        window = (
            {"window": case.size} if case.size else {"window": case.shape[case.dim], "min_count": 1}
        )
        for library in (bottleneck, numbagg):
            if function := getattr(library, f"move_{statistic}", None):
                peers[library.__name__] = partial(function, *arrays, **window, **axis)
    return {name: peer for name, peer in peers.items() if peer}


def measure(case: Case, options: Options) -> Row:
    inputs, gappy = case.inputs(), case.inputs(0.05)
    leaves = [x.clone().requires_grad_(k == 0) for k, x in enumerate(inputs)]
    grad = torch.randn_like(case.ours(*inputs))
    contenders: Contenders = {
        "dimwise": partial(case.ours, *inputs),
        "NaN": partial(case.ours, *gappy, min_periods=1),
        "backward": lambda: torch.autograd.grad(case.ours(*leaves), leaves[0], grad),
    }
    peers = {} if options.alone else peers_of(case, inputs)
    for name in peers.keys() & {"numbagg"}:
        peers[name]()  # The first call compiles it.
    times = race_with_floor(contenders | peers, [(inputs, [grad])], options.rounds, too_slow=0.1)
    times.add_best("best peer", peers)
    return beside_peers(times, LIBRARIES) | {
        "5% NaN / none": times["NaN"] / times["dimwise"],
        "with backward / without": times["backward"] / times["dimwise"],
    }


def by_power_sums(case: Case, x: Tensor) -> Tensor:
    """The statistic along dim 0 from means of x and its square, which torch can differentiate."""
    steps = torch.arange(1, len(x) + 1, dtype=x.dtype)[:, None]

    def mean(terms: Tensor) -> Tensor:
        if case.extent == "ewm":  # torch has no recurrence, so this is a lower triangular product.
            weights = ((1 - 2 / (case.size + 1)) ** (steps - steps.T).abs()).tril()
            return (weights.masked_fill(weights < 1e-12, 0) / weights.sum(1, True)) @ terms
        totals = terms.cumsum(0)
        return (
            (totals[case.size :] - totals[: -case.size]) / case.size
            if case.size
            else totals / steps
        )

    if case.statistic == "mean":
        return mean(x)
    variance = mean(x.square()) - mean(x).square()
    return variance if case.statistic == "var" else variance.clamp(min=1e-12).sqrt()


def measure_penalty(case: Case, options: Options) -> Row:
    x = case.inputs()[0].requires_grad_()

    def second_gradient(function: Callable[[Tensor], Tensor]) -> object:
        loss = function(x)[max(case.size, 1) :].square().sum()
        (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), x)

    contenders = {"dimwise": partial(second_gradient, case.ours)}
    if not options.alone:
        contenders["torch"] = partial(second_gradient, partial(by_power_sums, case))
    times = race(contenders, options.rounds, too_slow=0.5)
    return times.columns("ms", "dimwise", "torch") | times.ratios(["torch"], "dimwise")


def beside_peers(times: Times, libraries: tuple[str, ...]) -> Row:
    """The columns that the benchmarks of windows, groups and selection have in common."""
    return times.columns("ms", "dimwise") | standing(times) | times.columns("ms", *libraries)


def main(
    about: str | None,
    kind: type[Case],
    path: Path,
    measure: Callable[..., Row],
    *more_tables: tuple[list[Any], Callable[..., Row]],
) -> None:
    command = CommandLine(about, rounds=9)
    command.add_argument("--alone", action="store_true", help="leave the peers out")
    warnings.simplefilter("ignore", RuntimeWarning)  # The peers warn of NaN.
    command.run_tables((load_cases(kind, path), measure), *more_tables)


if __name__ == "__main__":
    main(__doc__, Case, CASES, measure, (PENALTIES, measure_penalty))
