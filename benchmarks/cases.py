"""The benchmark's cases, read from a table, and their inputs."""

import csv
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

SPEED_CASES = Path(__file__).with_name("speed-cases.csv")
# Rows of the table that are an op with particular arguments.
VARIANTS = {"diff3": "diff", "gradient_coords": "gradient"}
# Those that are a method of an extent, such as rolling_var20. The number is the window.
MOVING = re.compile(r"(rolling|expanding)_(mean|var|median)(\d*)")
# Those of groupby, such as labels_mean12. The number is that of the groups, and the dim the first.
GROUPED = re.compile(r"(labels|offsets)_(sum|mean|var|cumsum)(\d+)")


def _moving_in_dimwise(library: ModuleType, op: re.Match[str], x: Tensor, dim: int) -> Any:
    extent, statistic, window = op.groups()
    sizes = [int(window)] if window else []
    return getattr(getattr(library, extent)(x, *sizes, dim), statistic)()


def _moving_in_torch(op: re.Match[str], x: Tensor, dim: int) -> Tensor:
    """The usual workaround, by differences of running totals."""
    if op[2] == "median":  # of the windows themselves, the first of which are padded
        first = x.narrow(dim, 0, 1).repeat_interleave(int(op[3]) - 1, dim)
        return torch.cat([first, x], dim).unfold(dim, int(op[3]), 1).median(-1).values
    length = x.shape[dim]
    window = min(int(op[3] or length), length)

    def totals(terms: Tensor) -> Tensor:
        sums = terms.cumsum(dim)
        first, rest = sums.split([window, length - window], dim)  # type: ignore[no-untyped-call]
        return torch.cat([first, rest - sums.narrow(dim, 0, length - window)], dim)

    counts = torch.arange(1, length + 1, device=x.device).clamp(max=window)
    counts = counts.view(-1, *[1] * (x.dim() - 1 - dim))
    mean = totals(x) / counts
    return mean if op[2] == "mean" else (totals(x * x) - counts * mean * mean) / (counts - 1)


def _grouped_in_dimwise(
    library: ModuleType, op: re.Match[str], x: Tensor, dim: int, labels: Tensor, offsets: Tensor
) -> Any:
    given = {"labels": labels} if op[1] == "labels" else {"offsets": offsets}
    return getattr(library.groupby(x, dim=dim, num_groups=int(op[3]), **given), op[2])()


def _grouped_in_torch(
    op: re.Match[str], x: Tensor, dim: int, labels: Tensor, offsets: Tensor
) -> Tensor:
    """By atomic additions, and with labels and counts that cost it nothing."""
    if op[2] == "cumsum":
        totals = x.cumsum(dim)
        return totals - (totals - x)[offsets[labels]]

    def totals_of(terms: Tensor) -> Tensor:
        return x.new_zeros(int(op[3]), *x.shape[1:]).index_add_(dim, labels, terms)

    if op[2] == "sum":
        return totals_of(x)
    counts = offsets.diff().view(-1, *[1] * (x.dim() - 1))
    mean = totals_of(x) / counts
    return mean if op[2] == "mean" else totals_of((x - mean[labels]).square()) / (counts - 1)


@dataclass(frozen=True)
class Case:
    op: str
    shape: tuple[int, ...]
    dims: tuple[int, ...] | None
    dtype: torch.dtype
    layout: str

    @property
    def function(self) -> str:
        return VARIANTS.get(self.op, self.op)

    @property
    def has_derivative(self) -> bool:
        return self.dtype.is_floating_point and self.op != "argmax"

    def __str__(self) -> str:
        dims = "all" if self.dims is None else ",".join(map(str, self.dims))
        words = [self.op, "x".join(map(str, self.shape)), f"dim {dims}"]
        if self.dtype != torch.float32:
            words.append(str(self.dtype).removeprefix("torch."))
        if self.layout != "contiguous":
            words.append(self.layout)
        return " ".join(words)

    def make_input(self, device: str = "cpu") -> Tensor:
        """Normal values: near 1 for products, 5% NaN for the nan ops, and all False for bool."""
        generator = torch.Generator(device).manual_seed(0)
        x = torch.randn(self.shape, generator=generator, device=device)
        if "prod" in self.op:
            x = 1 + x / 1000
        if self.op.startswith("nan"):
            x[torch.rand(self.shape, generator=generator, device=device) < 0.05] = torch.nan
        if self.dtype == torch.bool:
            x.zero_()
        if self.layout == "channels_last":
            return x.to(self.dtype, memory_format=torch.channels_last)
        return x.to(self.dtype)

    def options(self, x: Tensor) -> dict[str, Any]:
        options: dict[str, Any] = {}
        if self.dims is not None:
            options["dim"] = self.dims[0] if len(self.dims) == 1 else self.dims
        if "quantile" in self.op:
            options["q"] = 0.9
        if self.op == "diff3":
            options["n"] = 3
        if self.op == "gradient_coords":
            generator = torch.Generator().manual_seed(1)
            steps = 0.5 + torch.rand(x.shape[options["dim"]], dtype=x.dtype, generator=generator)
            options.update(spacing=[steps.cumsum(0).to(x.device)], edge_order=2)
        if grouped := GROUPED.fullmatch(self.op):
            count, generator = int(grouped[3]), torch.Generator().manual_seed(1)
            labels = torch.randint(count, x.shape[:1], generator=generator)
            sizes = torch.bincount(labels + 1, minlength=count + 1)
            if grouped[1] == "offsets":
                labels = torch.repeat_interleave(sizes[1:])
            options.update(labels=labels.to(x.device), offsets=sizes.cumsum(0).to(x.device))
        return options

    def bind(self, library: ModuleType, x: Tensor) -> functools.partial[Any]:
        """The case's call in `library` (dimwise or torch), short of its input and `out`."""
        function: Callable[..., Any]
        if grouped := GROUPED.fullmatch(self.op):
            ours = functools.partial(_grouped_in_dimwise, library, grouped)
            function = functools.partial(_grouped_in_torch, grouped) if library is torch else ours
        elif not (moving := MOVING.fullmatch(self.op)):
            function = getattr(library, self.function)
        elif library is torch:
            function = functools.partial(_moving_in_torch, moving)
        else:
            function = functools.partial(_moving_in_dimwise, library, moving)
        return functools.partial(function, **self.options(x))


def load_cases(pattern: str = "", table: Path = SPEED_CASES) -> list[Case]:
    """The cases whose name matches `pattern`."""
    with table.open(newline="") as file:
        cases = [
            Case(
                row["op"],
                tuple(map(int, row["shape"].split("x"))),
                None if row["dim"] == "all" else tuple(map(int, row["dim"].split())),
                getattr(torch, row["dtype"]),
                row["layout"],
            )
            for row in csv.DictReader(file)
        ]
    return [case for case in cases if re.search(pattern, str(case))]


def as_tuple(results: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (results,) if isinstance(results, Tensor) else tuple(results)
