"""One call of a moving method on plain tensors, as the modules that compose it receive it."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dtypes import is_integral
from dimwise._core.registry import Statistic
from dimwise._extents.timeline import Timeline

_NEVER = 2**62  # more values than any line has


@dataclass(frozen=True, eq=False)
class Request:
    kind: str  # "rolling", "expanding" or "ewm"
    row: Statistic
    # The input, and `other` or the weights. They have one shape, and at least one dim.
    series: tuple[Tensor, ...]
    dim: int  # counted from the end
    dtype: torch.dtype  # of the result
    options: dict[str, Any]  # the op's other arguments
    timeline: Timeline
    fill_value: float | None

    @property
    def is_weighted(self) -> bool:
        return len(self.series) > self.row.inputs or self.timeline.taps is not None

    @property
    def length(self) -> int:
        return self.series[0].shape[self.dim]

    @property
    def min_periods(self) -> int:
        given: int | None = self.options["min_periods"]
        return self.options["window"] if given is None else given

    @property
    def correction(self) -> float:
        given: float | None = self.options.get("correction")
        return 1 if given is None else given

    def along(self, line: Tensor) -> Tensor:
        """Views a 1-D tensor as running along the dim."""
        return line[(slice(None),) + (None,) * (-1 - self.dim)]

    def no_results(self) -> Tensor:
        """The results of no steps, which still depend on every operand."""
        decays = [x for x in (self.options.get("alpha"),) if isinstance(x, Tensor)]
        decays += [] if self.timeline.taps is None else [self.timeline.taps.sum()]
        result = self.series[0].to(self.dtype, copy=True)
        for operand in (*self.series[1:], *decays):
            result = result + operand.to(self.dtype)
        return result

    def gaps(self) -> Tensor:
        """Whether each step's value, or either of its pair, is missing."""
        first, *others = (x.isnan() for x in self.series)
        return first | others[0] if others else first

    @property
    def fewest(self) -> int:
        """The fewest values that give a result."""
        row = self.row
        if row.name == "count":
            return 1
        fewest = row.min_count
        if row.option in ("correction", "correction and eps"):
            fewest = int(max(self.correction, 0)) + 1 if self.correction < _NEVER else _NEVER
        elif row.option == "bias" and self.options["bias"]:
            fewest = 1
        elif row.name in ("sum", "prod", "logsumexp"):  # These have a value for no elements.
            fewest = int(self.kind == "ewm")
        return max(fewest, self.min_periods)

    @property
    def fill(self) -> float:
        return math.nan if self.fill_value is None else self.fill_value

    def filled(self, result: Tensor, counts: Tensor) -> Tensor:
        """Puts `fill_value`, or else NaN, where `counts` is too low for a result."""
        return result.masked_fill(counts < self.fewest, self.fill)


def result_dtype(
    op: str, row: Statistic, operands: list[Tensor], dtype: torch.dtype | None, has_fill: bool
) -> torch.dtype:
    """The dtype that the op gives. With a fill value, a picked element can be an integer too."""
    if any(x.is_complex() for x in operands):
        raise RuntimeError(f"{op}(): takes no complex tensor")
    if row.result in ("count", "index"):
        return torch.int64
    if dtype is not None:
        if not isinstance(dtype, torch.dtype):
            raise TypeError(f"{op}(): dtype must be a torch.dtype, not {type(dtype).__name__}")
        may_be_integer = has_fill and row.result == "element" and is_integral(operands[0].dtype)
        if not (dtype.is_floating_point or (may_be_integer and is_integral(dtype))):
            raise TypeError(
                f"{op}(): dtype must be a floating one, which can hold NaN, but is {dtype}. Only "
                "min, max, first and last of integers can give integers, and need a fill_value"
            )
        return dtype
    floats = [x for x in operands if x.is_floating_point()]
    if row.result == "rank":
        return torch.float32 if floats and floats[0].dtype != torch.float64 else torch.float64
    if floats := [x for x in floats if x.dim() > 0] or floats:
        return functools.reduce(torch.promote_types, [x.dtype for x in floats])
    is_wide = row.result in ("element", "total") or row.name in ("median", "quantile")
    return torch.float64 if is_wide else torch.get_default_dtype()
