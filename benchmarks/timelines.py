"""Times windows by time and within groups beside their peers, a learned decay, and a live tick."""

import itertools
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import torch
from coreforecast import lag_transforms
from coreforecast.grouped_array import GroupedArray

import dimwise as dw
from harness import CommandLine, Contenders, Options, Row, race

STEPS = 1_000_000


@dataclass(frozen=True)
class Case:
    work: str
    statistic: str
    window: int  # in steps, on average
    data: str

    def __str__(self) -> str:
        return f"{self.work} {self.statistic} {self.window}, {self.data}"


def cases(work: str, statistics: str, windows: tuple[int, ...], *data: str) -> list[Case]:
    every = itertools.product(data, statistics.split(), windows)
    return [Case(work, statistic, window, kind) for kind, statistic, window in every]


def against(contenders: Contenders, peers: tuple[str, ...], options: Options) -> Row:
    times = race(contenders, options.rounds, too_slow=0.3)
    times.add_best("best", peers)
    return times.columns("ms", "dimwise", *peers) | times.ratios(["best"], "dimwise")


def by_time(case: Case, options: Options) -> Row:
    """Events come once a second on average: at random, or in bursts of about a thousand."""
    random = np.random.default_rng(0)
    intervals = random.exponential(1e6, STEPS)
    if case.data == "bursts":
        intervals *= np.where(random.random(STEPS) < 1e-3, 990, 0.01)
    dates = intervals.cumsum().astype("datetime64[us]")
    x, span = random.standard_normal(STEPS), timedelta(seconds=case.window)
    series, table = pd.Series(x, pd.DatetimeIndex(dates)), pl.DataFrame({"x": x, "t": dates})
    table, values = table.set_sorted("t"), torch.from_numpy(x)
    if case.statistic == "ewm":
        contenders: Contenders = {
            "dimwise": lambda: dw.ewm(values, halflife=span, times=dates, adjust=False).mean(),
            "pandas": lambda: series.ewm(halflife=span, times=dates, adjust=False).mean(),
            "polars": lambda: table.select(pl.col("x").ewm_mean_by("t", half_life=span)),
        }
    else:
        name, method = case.statistic, methodcaller(case.statistic)
        contenders = {
            "dimwise": lambda: method(dw.rolling(values, span, times=dates)),
            "pandas": lambda: method(series.rolling(span)),
            "polars": lambda: table.select(getattr(pl.col("x"), f"rolling_{name}_by")("t", span)),
        }
    return against(contenders, ("pandas", "polars"), options)


def within_groups(case: Case, options: Options) -> Row:
    """There are 1,000 groups. coreforecast takes only those that are sorted already."""
    x, labels = torch.randn(STEPS, dtype=torch.float64), torch.randint(1000, (STEPS,))
    grouping: dict[str, Any] = {"labels": labels, "num_groups": 1000}
    if case.data == "offsets":
        labels = labels.sort().values
        grouping = {"offsets": torch.searchsorted(labels, torch.arange(1001))}
    table, window = pl.DataFrame({"x": x.numpy(), "key": labels.numpy()}), case.window
    kind, _, name = case.statistic.partition("_")
    column = pl.col("x")
    if kind == "ewm":
        given, expression = (
            {"span": window, "adjust": False},
            column.ewm_mean(span=window, adjust=False),
        )
        transform: Any = lag_transforms.ExponentiallyWeightedMean(1, 2 / (window + 1))
    elif kind == "expanding":
        given, expression = {}, column.cum_max()
        transform = lag_transforms.ExpandingMax(1)
    else:
        given, expression = {"window": window}, getattr(column, case.statistic)(window)
        transform = getattr(lag_transforms, f"Rolling{name.title()}")(1, window)
    contenders: Contenders = {
        "dimwise": lambda: methodcaller(name)(getattr(dw.groupby(x, **grouping), kind)(**given)),
        "polars": lambda: table.select(expression.over("key")),
    }
    if case.data == "offsets":
        table = table.set_sorted("key")
        grouped = GroupedArray(
            x.numpy(), grouping["offsets"].int().numpy(), torch.get_num_threads()
        )
        contenders["coreforecast"] = partial(transform.transform, grouped)
    return against(contenders, ("coreforecast", "polars"), options)


def learned(case: Case, options: Options) -> Row:
    x = torch.randn(2500, 500, requires_grad=True)
    grad = torch.randn_like(x)
    spans = torch.full((500,) if case.data == "each column" else (), float(case.window))

    def step(span: Any) -> object:
        result = getattr(dw.ewm(x, 0, span=span), case.statistic)()
        return torch.autograd.grad(result, [x, span] if torch.is_tensor(span) else [x], grad)

    contenders = {
        "fixed": partial(step, case.window),
        "learned": partial(step, spans.requires_grad_()),
    }
    times = race(contenders, options.rounds)
    return times.columns("ms", *contenders) | times.ratios(["learned"], "fixed")


def tick(case: Case, options: Options) -> Row:
    state = dw.State()

    def take(x: torch.Tensor) -> object:
        extent = (
            dw.ewm(x, 0, span=case.window) if case.data == "ewm" else dw.rolling(x, case.window, 0)
        )
        return getattr(extent, case.statistic)(state=state)

    take(torch.randn(case.window, 2000))
    return race({"tick": partial(take, torch.randn(1, 2000))}, options.rounds).columns("us", "tick")


if __name__ == "__main__":
    CommandLine(__doc__, rounds=5).run_tables(
        (cases("by time", "mean std max median ewm", (10, 10_000), "random", "bursts"), by_time),
        (
            cases(
                "in groups",
                "rolling_mean rolling_std rolling_max ewm_mean",
                (7, 200),
                "offsets",
                "labels",
            )
            + cases("in groups", "expanding_max", (0,), "offsets", "labels"),
            within_groups,
        ),
        (cases("learned", "mean std", (20,), "one span", "each column"), learned),
        (cases("tick", "mean std", (20, 1000), "rolling", "ewm"), tick),
    )
