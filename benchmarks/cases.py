"""The benchmark's cases, read from a table, and their inputs."""

import csv
import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

SPEED_CASES = Path(__file__).with_name("speed-cases.csv")
# These two hold the 75 reductions, scans and stencils by which the GPU's kernels are scored.
SCORED_TABLES = [SPEED_CASES.with_name("gpu-cases.csv"), SPEED_CASES]
# The awkward shapes come first, in case a run on a card is cut short.
GPU_TABLES = [*SCORED_TABLES, SPEED_CASES.with_name("gpu-extra-cases.csv")]
# Rows of the table that are an op with particular arguments.
VARIANTS = {"diff3": "diff", "gradient_coords": "gradient"}
# Rows that are a method of an extent, such as rolling_var20. The number is the window or span.
MOVING = re.compile(r"(rolling|expanding|ewm)_(mean|var|median|max)(\d*)")
# Rows of groupby, such as labels_mean12, which has 12 groups along the first dim.
GROUPED = re.compile(r"(labels|offsets)_(sum|mean|var|cumsum|cumprod)(\d+)")


def _moving_in_dimwise(library: ModuleType, op: re.Match[str], x: Tensor, dim: int) -> Any:
    extent, statistic, window = op.groups()
    size = {"span" if extent == "ewm" else "window": int(window)} if window else {}
    return getattr(getattr(library, extent)(x, dim=dim, **size), statistic)()


def _shifted(x: Tensor, dim: int, steps: int) -> Tensor:
    """x moved later along `dim`, with zeros in front."""
    return functional.pad(x, (0, 0) * (x.dim() - 1 - dim) + (steps, -steps))


def _recurrence_in_dimwise(library: ModuleType, b: Tensor, dim: int, a: Tensor) -> Any:
    return library.linear_recurrence(a, b, dim)


def _recurrence_in_torch(b: Tensor, dim: int, a: Tensor) -> Tensor:
    """By recursive doubling, since a loop over the steps would launch kernels for each."""
    for level in range((b.shape[dim] - 1).bit_length()):
        a, b = a * _shifted(a, dim, 1 << level), b.addcmul(a, _shifted(b, dim, 1 << level))
    return b


def _ewm_mean_in_torch(x: Tensor, dim: int, span: int) -> Tensor:
    """By recursive doubling, for as long as the weights are above float32's precision."""
    decay, length = 1 - 2 / (span + 1), x.shape[dim]
    reach = min(length, math.ceil(math.log(2**-24, decay)))
    for level in range((reach - 1).bit_length()):
        x = x.add(_shifted(x, dim, 1 << level), alpha=decay ** (1 << level))
    steps = torch.arange(1, length + 1, device=x.device).view(-1, *[1] * (x.dim() - 1 - dim))
    return x * ((1 - decay) / (1 - torch.pow(decay, steps)))


def _rolling_max_in_torch(x: Tensor, dim: int, window: int) -> Tensor:
    planes = x.reshape(math.prod(x.shape[:dim]), x.shape[dim], -1)
    padded = functional.pad(planes, (0, 0, window - 1, 0), value=-math.inf)
    return functional.max_pool2d(padded, (window, 1), stride=1).view(x.shape)


def _skew_in_torch(x: Tensor, dim: int) -> Tensor:
    n = x.shape[dim]
    std, mean = torch.std_mean(x, dim, keepdim=True)
    return ((x - mean) / std).pow(3).sum(dim) * (n / (n - 1) / (n - 2))


def _moving_in_torch(op: re.Match[str], x: Tensor, dim: int) -> Tensor:
    """The usual workaround, by differences of running totals."""
    if op[1] == "ewm":
        return _ewm_mean_in_torch(x, dim, int(op[3]))
    if op[2] == "max":
        return _rolling_max_in_torch(x, dim, int(op[3]))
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
    """By atomic additions. The labels and counts are ready beforehand, and are not timed."""

    def running_totals_of(terms: Tensor) -> Tensor:
        totals = terms.cumsum(dim)
        return totals - (totals - terms)[offsets[labels]]

    if op[2] == "cumsum":
        return running_totals_of(x)
    if op[2] == "cumprod":  # The factors are positive.
        return running_totals_of(x.log()).exp()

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

    @property
    def is_whole_dim(self) -> bool:
        """Whether it is a reduction, a scan or a stencil: no window, group or selection."""
        has_extent = MOVING.fullmatch(self.op) or GROUPED.fullmatch(self.op)
        return not has_extent and self.op not in {"median", "quantile"}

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
        if self.op == "linear_recurrence":  # x is its b.
            gates = torch.rand(x.shape, dtype=x.dtype, generator=torch.Generator().manual_seed(1))
            options["a"] = gates.to(x.device).requires_grad_(x.requires_grad)
        if grouped := GROUPED.fullmatch(self.op):
            count, generator = int(grouped[3]), torch.Generator().manual_seed(1)
            labels = torch.randint(count, x.shape[:1], generator=generator)
            sizes = torch.bincount(labels + 1, minlength=count + 1)
            if grouped[1] == "offsets":
                labels = torch.repeat_interleave(sizes[1:])
            options.update(labels=labels.to(x.device), offsets=sizes.cumsum(0).to(x.device))
        return options

    def bind(self, library: ModuleType, x: Tensor) -> functools.partial[Any]:
        """The case's call in `library` (dimwise or torch), which still needs its input."""
        function: Callable[..., Any]
        if grouped := GROUPED.fullmatch(self.op):
            ours = functools.partial(_grouped_in_dimwise, library, grouped)
            function = functools.partial(_grouped_in_torch, grouped) if library is torch else ours
        elif self.op == "linear_recurrence":
            ours = functools.partial(_recurrence_in_dimwise, library)
            function = _recurrence_in_torch if library is torch else ours
        elif self.op == "skew" and library is torch:
            function = _skew_in_torch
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


def differentiated(call: functools.partial[Any], x: Tensor) -> list[Tensor]:
    """The inputs of a bound call by which backward differentiates."""
    given = x, *call.keywords.values()
    return [value for value in given if isinstance(value, Tensor) and value.requires_grad]


def inexact(results: Tensor | tuple[Tensor, ...]) -> list[Tensor]:
    return [result for result in as_tuple(results) if result.is_floating_point()]


def as_tuple(results: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (results,) if isinstance(results, Tensor) else tuple(results)
