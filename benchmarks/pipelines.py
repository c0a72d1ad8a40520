"""Times ranks, z-scores, `agg` and the softmax of groups, and then the alphas of the example."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import bottleneck
import pandas as pd
import polars as pl
import scipy.stats
import torch
from KunQuant.Op import Builder, Input, Output
from KunQuant.predefined import Alpha101
from KunQuant.runner import KunRunner
from torch import Tensor

import alphas
import alphas_in_pandas
import dimwise as dw
from harness import CommandLine, Contenders, Options, Row, race
from specialists import compiled_by_kunquant

PANEL = (2520, 512)
FOUR = ("mean", "std", "min", "max")


@dataclass(frozen=True)
class Case:
    work: str
    shape: tuple[int, ...]
    dim: int
    dtype: torch.dtype
    size: int = 0  # the window, or the number of groups
    data: str = ""

    def __str__(self) -> str:
        sizes = "x".join(map(str, self.shape))
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{self.work} {self.size or ''} {sizes} dim {self.dim} {dtype} {self.data}".replace(
            "  ", " "
        ).strip()

    def input(self) -> Tensor:
        x = torch.randn(self.shape, dtype=self.dtype)
        if self.data == "ties":
            return (x * 8).round()
        return x.masked_fill(torch.rand(self.shape) < 0.05, torch.nan) if self.data == "gaps" else x

    def groups(self, x: Tensor) -> dict[str, Any]:
        labels = torch.randint(self.size, (x.shape[self.dim],))
        if self.data == "offsets":
            return {
                "dim": self.dim,
                "offsets": torch.searchsorted(labels.sort().values, torch.arange(self.size + 1)),
            }
        return {"dim": self.dim, "labels": labels, "num_groups": self.size}


def ranks(case: Case, options: Options) -> Row:
    """polars is given each line as a column, and pandas a frame, outside the timed call."""
    x, dim, window = case.input(), case.dim, case.size
    array, lines = x.numpy(), x.movedim(dim, -1).reshape(-1, x.shape[dim]).contiguous().numpy()
    frame, table = pd.DataFrame(array), pl.DataFrame(list(lines), orient="col").fill_nan(None)
    contenders: Contenders = {"dimwise": lambda: dw.rolling(x, window, dim, 1).rank()}
    if window:
        contenders["bottleneck"] = lambda: bottleneck.move_rank(array, window, 1, dim)
        contenders["polars"] = lambda: table.select(pl.all().rolling_rank(window, min_samples=1))
        contenders["pandas"] = lambda: frame.rolling(window, 1).rank()
    else:
        policy = "omit" if case.data == "gaps" else "propagate"
        contenders["dimwise"] = lambda: dw.rank(x, dim)
        contenders["bottleneck"] = lambda: bottleneck.nanrankdata(array, dim)
        contenders["polars"] = lambda: table.select(pl.all().rank())
        contenders["pandas"] = lambda: frame.rank(axis=dim)
        contenders["SciPy"] = lambda: scipy.stats.rankdata(array, axis=dim, nan_policy=policy)
    times, peers = (
        race(contenders, options.rounds, too_slow=0.1),
        ("bottleneck", "polars", "pandas", "SciPy"),
    )
    times.add_best("best", peers)
    return times.columns("ms", "dimwise", *peers) | times.ratios(["best"], "dimwise")


def beside(contenders: Contenders, options: Options) -> Row:
    """The times of two calls, and the first over the second."""
    times, (first, second) = race(contenders, options.rounds), contenders
    return times.columns("ms", first, second) | times.ratios([first], second)


def z_scores(case: Case, options: Options) -> Row:
    x, dim, kind = case.input(), case.dim, case.work.removeprefix("zscore ")
    if kind == "whole":
        return beside({"zscore": lambda: dw.zscore(x, dim), "std": lambda: dw.std(x, dim)}, options)
    makers: dict[str, Callable[[], Any]] = {
        "rolling": lambda: dw.rolling(x, case.size, dim),
        "expanding": lambda: dw.expanding(x, dim),
        "ewm": lambda: dw.ewm(x, dim, span=case.size),
        "groups": lambda: dw.groupby(x, **case.groups(x)),
    }
    extent = makers[kind]()
    return beside({"zscore": extent.zscore, "std": extent.std}, options)


def together(case: Case, options: Options) -> Row:
    x = case.input()
    groups = dw.groupby(x, **case.groups(x))
    each = [getattr(groups, name) for name in FOUR]
    return beside(
        {"agg": partial(groups.agg, *FOUR), "four calls": lambda: [f() for f in each]}, options
    )


def softmax(case: Case, options: Options) -> Row:
    x, labels = case.input().requires_grad_(), torch.randint(case.size, case.shape[:1])
    labels = labels.sort().values if case.data == "sorted" else labels
    grad, shape = torch.randn_like(x), (case.size, *case.shape[1:])
    index = labels.view(-1, *[1] * (x.dim() - 1)).expand_as(x)

    def by_scatter() -> Tensor:
        lead = x.new_zeros(shape).scatter_reduce_(0, index, x.detach(), "amax", include_self=False)
        terms = (x - lead.index_select(0, labels)).exp()
        return terms / x.new_zeros(shape).scatter_add_(0, index, terms).index_select(0, labels)

    def step(forward: Callable[[], Tensor]) -> object:
        return torch.autograd.grad(forward(), x, grad)

    ours = partial(step, lambda: dw.groupby(x, labels, 0, case.size).softmax())
    return beside({"scatter": partial(step, by_scatter), "dimwise": ours}, options)


def in_kunquant(market: alphas.Market, numbers: list[int]) -> Callable[[], object]:
    """KunQuant's own forms of the alphas, fused into one program. It has none of number 58."""
    arrays = {name: x.numpy() for name, x in market._asdict().items() if name != "sector"}
    with (builder := Builder()):
        data = Alpha101.AllData(**{name: Input(name) for name in arrays})
        for number in numbers:
            Output(getattr(Alpha101, f"alpha{number:03}")(data), f"alpha{number}")
    module = compiled_by_kunquant(builder, market.close.dtype).getModule("statistic")
    pool = KunRunner.createMultiThreadExecutor(torch.get_num_threads())
    return partial(KunRunner.runGraph, pool, module, arrays, 0, len(market.close))


def all_alphas(case: Case, options: Options) -> Row:
    market = alphas.simulated_market(case.shape[0], case.shape[1], case.dtype)
    torch.compiler.reset()
    contenders: Contenders = {
        "eager": partial(alphas.alphas, market),
        "compiled": partial(torch.compile(alphas.alphas, fullgraph=True), market),
        "pandas": partial(alphas_in_pandas.alphas, market),
        "KunQuant": in_kunquant(market, [n for n in alphas.alphas(market) if n != 58]),
    }
    contenders["compiled"]()
    times = race(contenders, options.rounds, too_slow=1)
    ratios = [times.ratios(["pandas", "KunQuant"], ours) for ours in ("eager", "compiled")]
    return times.columns("ms", *contenders) | ratios[0] | ratios[1]


def cases(
    work: str, layouts: list[tuple[tuple[int, ...], int]], sizes: tuple[int, ...] = (0,), *data: str
) -> list[Case]:
    every = itertools.product(layouts, (torch.float32, torch.float64), sizes, data or [""])
    return [Case(work, *layout, dtype, size, kind) for layout, dtype, size, kind in every]


if __name__ == "__main__":
    rows, columns, line = (PANEL, 1), (PANEL, 0), ((1_000_000,), 0)
    tables: list[tuple[tuple[int, ...], int]] = [line, ((250_000, 8), 0), ((30_000, 128), 0)]
    CommandLine(__doc__, rounds=5).run_tables(
        (
            cases("rank", [rows, columns, line], (0,), "normal", "ties", "gaps")
            + cases("rank", [((20_000, 30), 1), ((2500,), 0)]),
            ranks,
        ),
        (
            cases("rolling rank", [columns, line], (10, 250), "gaps")
            + cases("rolling rank", [((100_000,), 0)], (5000,)),
            ranks,
        ),
        (
            cases("zscore rolling", [rows, columns], (20, 250))
            + cases("zscore expanding", [rows, columns])
            + cases("zscore ewm", [rows, columns], (20,)),
            z_scores,
        ),
        (
            cases("zscore whole", [rows, columns]) + cases("zscore groups", [rows, columns], (11,)),
            z_scores,
        ),
        (cases("agg", tables, (1000,), "labels", "offsets"), together),
        (cases("softmax", tables, (10_000,), "labels", "sorted"), softmax),
        ([Case("alphas", PANEL, 0, torch.float32)], all_alphas),
    )
