"""Times groupby beside torch, numbagg, flox, pandas, polars and DuckDB.

Every time includes preparing the labels. A second table has narrow tables and groups along a last
dim, and a third the gradient of a gradient penalty, beside the spelling with `index_add`.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import flox
import numbagg
import pandas
import polars
import torch
from torch import Tensor

import dimwise as dw
import extents
from floor import race_with_floor
from harness import Contenders, Options, Row, race

CASES = Path(__file__).with_name("group-cases.csv")
TABLES = Path(__file__).with_name("table-cases.csv")
LIBRARIES = ("torch", "numbagg", "flox", "pandas", "polars", "DuckDB")
EMPTY_GROUPS = 1_000_000
MOST_COLUMNS = 512  # With more, polars and DuckDB take seconds to plan a query.


class Case(extents.Case):
    """`size` is the number of groups, which lie along `dim`."""

    def keys(self, crowded: float = 0, empty: int = 0) -> Tensor:
        """Random labels, or the offsets that they would have once sorted."""
        generator = torch.Generator().manual_seed(1)
        labels = torch.randint(self.size, (self.shape[self.dim],), generator=generator)
        labels[torch.rand(labels.shape, generator=generator) < crowded] = self.size // 2
        labels *= 1 + empty // self.size
        if self.extent == "labels":
            return labels
        return torch.bincount(labels + 1, minlength=self.size + empty + 1).cumsum(0)

    def grouped(self, x: Tensor, keys: Tensor, empty: int = 0) -> Any:
        given: Any = {self.extent: keys, "num_groups": self.size + empty}
        return getattr(dw.groupby(x, dim=self.dim, **given), self.statistic)()

    def labels_of(self, keys: Tensor) -> Tensor:
        if self.extent == "labels":
            return keys
        return torch.repeat_interleave(keys.diff(), output_size=self.shape[self.dim])


class Penalty(Case):
    def __str__(self) -> str:
        return f"penalty {super().__str__()}"


PENALTIES = [
    Penalty("labels", statistic, shape, 0, dtype, size)
    for statistic in ("sum", "mean", "std")
    for shape, dtype, size in (
        ((50_000, 64), torch.float32, 2000),
        ((50_000, 64), torch.float64, 2000),
        ((1_000_000,), torch.float32, 1000),
        ((2000, 16), torch.float32, 100),
    )
]


def in_torch(case: Case, keys: Tensor) -> list[Callable[[Tensor], Tensor]]:
    """Every way to compute the statistic in torch. The second is by `index_add`, if any is."""
    statistic, dim = case.statistic, case.dim
    shape = (*case.shape[:dim], case.size, *case.shape[dim + 1 :])
    column = (-1,) + (1,) * (len(shape) - 1 - dim)

    def added(x: Tensor, labels: Tensor, how: str) -> Tensor:
        sums = x.new_zeros(shape).index_add_(dim, labels, x)
        return sums if how == "sum" else sums / labels.bincount(minlength=case.size).view(column)

    def scattered(x: Tensor, labels: Tensor, how: str) -> Tensor:
        index, how = labels.view(column).expand_as(x), how.replace("max", "amax")
        return x.new_zeros(shape).scatter_reduce_(dim, index, x, how, include_self=how == "sum")

    def segmented(x: Tensor, _: Tensor | None, how: str) -> Tensor:
        return torch.segment_reduce(x, how, offsets=keys)

    def by(reduce: Callable[..., Any], x: Tensor) -> Any:
        is_plain = statistic in ("sum", "mean", "max")
        labels: Any = None if is_plain and reduce is segmented else case.labels_of(keys)
        if is_plain:
            return reduce(x, labels, statistic)
        if statistic in ("var", "std"):
            counts = labels.bincount(minlength=case.size).view(column)
            deviations = x - reduce(x, labels, "mean").index_select(dim, labels)
            variances = reduce(deviations.square(), labels, "sum") / (counts - 1)
            return variances if statistic == "var" else variances.sqrt()
        top = reduce(x.detach(), labels, "max")
        return reduce((x - top.index_select(0, labels)).exp(), labels, "sum").log() + top

    def by_differences(x: Tensor) -> Tensor:
        totals = x.cumsum(0)
        before = torch.where(keys[:-1] > 0, totals[(keys[:-1] - 1).clamp_min(0)], 0)
        return totals - before.repeat_interleave(keys.diff(), output_size=len(x))

    if statistic == "cumsum":
        return [by_differences]
    ways: list[Callable[..., Tensor]] = [scattered]
    ways += [added] * (statistic in ("sum", "mean", "var", "std"))
    ways += [segmented] * (case.extent == "offsets")
    return [partial(by, way) for way in ways]


def in_polars_and_duckdb(case: Case, columns: Any, labels: Any) -> Contenders:
    """Each gets a table of its own. DuckDB's results come back as arrays."""
    names = [f"c{k}" for k in range(len(columns))]
    table = {"key": labels, **dict(zip(names, columns, strict=True))}
    frame, statistic = polars.DataFrame(table), case.statistic
    if statistic == "cumsum":
        return {"polars": partial(frame.select, polars.col(names).cum_sum().over("key"))}
    database = duckdb.connect(config={"threads": torch.get_num_threads()})
    database.register("given", pandas.DataFrame(table))
    database.execute("CREATE TABLE data AS SELECT * FROM given")
    function = {"var": "variance", "std": "stddev"}.get(statistic, statistic)
    results = ", ".join(f"{function}({name})" for name in names)
    return {
        "polars": lambda: frame.group_by("key").agg(getattr(polars.col(names), statistic)()),
        "DuckDB": lambda: database.sql(
            f"SELECT key, {results} FROM data GROUP BY key"
        ).fetchnumpy(),
    }


def other_peers(case: Case, x: Tensor, keys: Tensor) -> Contenders:
    """They get float32 in place of bfloat16, and labels in place of offsets."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    array, labels, statistic = wide.numpy(), case.labels_of(keys).numpy(), case.statistic
    if statistic == "logsumexp":
        return {}
    lines = wide.movedim(case.dim, -1)
    columns = lines.reshape(-1, len(labels)).contiguous().numpy()
    frame = pandas.DataFrame(columns.T)
    peers: Contenders = {"pandas": lambda: frame.groupby(labels, sort=False).agg(statistic)}
    if len(columns) <= MOST_COLUMNS:
        peers |= in_polars_and_duckdb(case, columns, labels)
    if function := getattr(numbagg, f"group_nan{statistic}", None):
        peers["numbagg"] = partial(function, array, labels, axis=case.dim, num_labels=case.size)
        options = {"func": f"nan{statistic}", "expected_groups": pandas.RangeIndex(case.size)}
        peers["flox"] = partial(flox.groupby_reduce, lines.numpy(), labels, fill_value=0, **options)
        peers["numbagg"](), peers["flox"]()  # The first call compiles them.
    return peers


def measure(case: Case, options: Options) -> Row:
    (x,), keys = case.inputs(), case.keys()
    leaf, grad = x.clone().requires_grad_(), torch.randn_like(case.grouped(x, keys))

    def with_backward(function: Callable[[Tensor], Tensor]) -> Callable[[], object]:
        return lambda: torch.autograd.grad(function(leaf), leaf, grad)

    contenders: Contenders = {
        "dimwise": partial(case.grouped, x, keys),
        "crowded": partial(case.grouped, x, case.keys(crowded=0.9)),
        "backward": with_backward(partial(case.grouped, keys=keys)),
    }
    if (
        x.dim() == 1 and case.size < EMPTY_GROUPS
    ):  # With more dims, the result would be larger than the input.
        contenders["empty"] = partial(case.grouped, x, case.keys(empty=EMPTY_GROUPS), EMPTY_GROUPS)
    if not options.alone:
        for k, way in enumerate(in_torch(case, keys)):
            contenders |= {f"torch {k}": partial(way, x), f"their backward {k}": with_backward(way)}
        contenders |= other_peers(case, x, keys)
    times = race_with_floor(contenders, [([x, keys], [grad])], options.rounds, too_slow=0.25)
    for name in ("torch", "their backward"):
        times.add_best(name, [way for way in contenders if way.startswith(name)])
    times.add_best("best peer", LIBRARIES)
    return extents.beside_peers(times, LIBRARIES) | {
        "90% in one / even": times["crowded"] / times["dimwise"],
        "1M empty / none": times.get("empty", 0) / times["dimwise"] or None,
        "with backward ms": times["backward"] * 1e3,
        "torch's / that": times.get("their backward", 0) / times["backward"] or None,
    }


def measure_penalty(case: Case, options: Options) -> Row:
    x, keys = case.inputs()[0].requires_grad_(), case.keys()

    def second_gradient(function: Callable[[Tensor], Tensor]) -> object:
        (gradient,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), x)

    contenders = {"dimwise": partial(second_gradient, partial(case.grouped, keys=keys))}
    if not options.alone:
        contenders["torch"] = partial(second_gradient, in_torch(case, keys)[1])
    times = race(contenders, options.rounds, too_slow=0.5)
    return times.columns("ms", "dimwise", "torch") | times.ratios(["torch"], "dimwise")


if __name__ == "__main__":
    tables = extents.load_cases(Case, TABLES)
    extents.main(__doc__, Case, CASES, measure, (tables, measure), (PENALTIES, measure_penalty))
