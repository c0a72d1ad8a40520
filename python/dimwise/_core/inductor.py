"""Lets Inductor fuse short reductions with their neighbours.

Inductor cannot fuse across a call of our kernels, so a layer norm would write to memory and read
again what Inductor keeps in the cache. Short rows of float32 are therefore lowered to ATen's ops in
float64, whose extra digits and range keep the error bounds. Everything else keeps its kernel.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from dimwise._core.registry import Traits, by_name, find_overload, traits
from dimwise._core.torch_internals import lower_in_inductor, traced_size

# A row this long is still in the cache for the ops that follow, and a variance loses only 14 bits.
LONGEST_ROW = 1 << 14
# With fewer rows, Inductor may split a row among threads, and the bits would then depend on the
# number of threads.
FEWEST_ROWS = 64


def _size_hint(size: int | torch.SymInt) -> float:
    """The size in the traced example. It adds no guard, so it may decide speed but not accuracy."""
    hint = traced_size(size)
    return math.inf if hint is None else float(hint)


def _are_likely_short_rows(x: Tensor, dims: Sequence[int]) -> bool:
    first = x.dim() - len(dims)
    if not dims or sorted(dims) != list(range(first, x.dim())) or _size_hint(x.stride(-1)) != 1:
        return False
    sizes = [_size_hint(size) for size in x.shape]
    return 1 < math.prod(sizes[first:]) <= LONGEST_ROW and math.prod(sizes[:first]) >= FEWEST_ROWS


class _Rows:
    """The arguments of one reduction. Intermediate results keep the reduced dims until `finish`."""

    def __init__(self, op: Traits, given: dict[str, Any]) -> None:
        self.op, self.given = op, given
        self.x: Tensor = given["self"]
        self.dims = op.dims(given["dim"], self.x.dim())
        self.length = math.prod([self.x.shape[d] for d in self.dims])

    def total(self, terms: Tensor) -> Tensor:
        return terms.sum(self.dims, keepdim=True)

    def finish(self, statistic: Tensor, *, rounds: bool = True) -> Tensor:
        own = self.given.get("dtype") or self.x.dtype if rounds else torch.float64
        return (statistic if self.given["keepdim"] else statistic.squeeze(self.dims)).to(own)

    def extreme(self, reduce: Callable[..., Tensor]) -> Tensor:
        """ATen may pick either of -0 and +0, so the sign is taken from the extreme of the signs."""
        signs = torch.ones_like(self.x).copysign(self.x)
        value, sign = (reduce(each, self.dims, keepdim=True) for each in (self.x, signs))
        return value.copysign(sign)

    def norm(self) -> Tensor:
        values = self.x.double()
        return self.total(values * values).sqrt()


def _moments(rows: _Rows) -> Any:
    """Variances, from sums of the distances to each row's first element."""
    correction = rows.given["correction"]
    correction = rows.op.defaults["correction"] if correction is None else correction
    if not isinstance(correction, (int, float)) or correction > 1:  # Above 1, the divisor may be 0.
        return NotImplemented
    first = rows.x
    for dim in rows.dims:
        first = first.narrow(dim, 0, 1)
    pivot = torch.where(first.abs() < math.inf, first, 0).double()
    distances = rows.x.double() - pivot
    total = rows.total(distances)
    drift = total / rows.length
    spread = (rows.total(distances * distances) - total * drift).clamp_min(0) / (
        rows.length - correction
    )
    if rows.op.takes_root or rows.given.get("root"):
        spread = spread.sqrt()
    mean = pivot + drift
    residual = torch.where(mean.abs() < math.inf, (pivot - mean) + drift, 0)
    rounded = rows.finish(spread), rows.finish(mean)
    if not rows.op.is_private:
        return rounded if len(rows.op.results) == 2 else rounded[0]
    saved = [rows.finish(each, rounds=False) for each in (spread, mean, residual)]
    return *rounded, *saved, *(saved[0].new_empty(*saved[0].shape, 0) for _ in range(3))


def _saving_extreme(rows: _Rows) -> tuple[Tensor, ...]:
    value = rows.extreme(torch.amax if rows.given["is_max"] else torch.amin)
    ties = rows.total((rows.x == value) | rows.x.isnan())
    return rows.finish(value), rows.finish(value.clone()), rows.finish(ties)


def _saving_norm(rows: _Rows) -> tuple[Tensor, ...]:
    norm = rows.norm()
    return rows.finish(norm), rows.finish(norm, rounds=False)


_REDUCTIONS: dict[str, Callable[[_Rows], Any]] = {
    "sum": lambda rows: rows.finish(rows.total(rows.x.double())),
    "mean": lambda rows: rows.finish(rows.total(rows.x.double()) / rows.length),
    "amax": lambda rows: rows.finish(rows.extreme(torch.amax)),
    "amin": lambda rows: rows.finish(rows.extreme(torch.amin)),
    **dict.fromkeys(("var", "std", "var_mean", "std_mean", "_saving_variance"), _moments),
    **dict.fromkeys(("vector_norm", "norm"), lambda rows: rows.finish(rows.norm())),
    "_saving_norm": _saving_norm,
    "_saving_extreme": _saving_extreme,
}


def _is_plain(given: dict[str, Any]) -> bool:
    """Whether the call is on float32 on the CPU, with no option that the lowerings lack."""
    x = given["self"]
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and given.get("dtype") in (None, torch.float32)  # A float64 result leaves no spare digits.
        and given.get("ord", given.get("p")) in (None, 2)
        and not given.get("skip_nan")
        and all(
            given.get(name) is None for name in ("weights", "aweights", "mean", "direct", "count")
        )
    )


def _reduction(op: Traits, given: dict[str, Any]) -> Any:
    rows = _Rows(op, given)
    # The error grows with the length, so every length that the graph accepts has to be short. A
    # guard would not do: it contradicts `mark_dynamic`, and AOTInductor never checks it.
    is_short = statically_known_true(rows.length <= LONGEST_ROW)
    if is_short and _are_likely_short_rows(rows.x, rows.dims):
        return _REDUCTIONS[op.name](rows)
    return NotImplemented


def _mean_adjoint(_: Traits, given: dict[str, Any]) -> Any:
    """One division for each slice, on any device. Inductor has no code for complex numbers."""
    if given["count"] is not None or given["self"].is_complex() or given["dtype"].is_complex:
        return NotImplemented
    return (given["self"].double() / given["length"]).to(given["dtype"])


def _spread_adjoint(op: Traits, given: dict[str, Any]) -> Any:
    """The gradient of a variance or a 2-norm, which is as accurate at any length."""
    rows = _Rows(op, given)
    if not _are_likely_short_rows(rows.x, rows.dims) or given["grad"] is None:
        return NotImplemented
    distances, slope, unit = rows.x.double(), given["grad"].double(), given.get("norm")
    if op.name == "_variance_adjoint":
        for part in filter(torch.is_tensor, (given["centre"], given["residual"])):
            distances = distances - part
        freedom = (slope.new_ones(()) * rows.length - given["correction"]).clamp_min(0)
        slope, unit = (
            (slope / freedom, given["spread"]) if given["root"] else (slope * 2 / freedom, None)
        )
    gain = slope if unit is None else torch.where((unit == 0) | (slope == 0), 0, slope / unit)
    terms = torch.where(gain == 0, 0, distances * gain)
    if given.get("mean_grad") is not None:
        terms = terms + given["mean_grad"].double() / rows.length
    return terms.to(rows.x.dtype)


def _lower(
    name: str, way: Callable[[Traits, dict[str, Any]], Any], *, always: bool = False
) -> None:
    overload = find_overload(name)

    def lowered(*args: Any, **kwargs: Any) -> Any:
        given = by_name(overload, args, kwargs)
        return way(traits(name), given) if always or _is_plain(given) else NotImplemented

    lower_in_inductor(overload, lowered)


@functools.cache
def register() -> None:
    for name in _REDUCTIONS:
        _lower(name, _reduction)
    for name in ("_variance_adjoint", "_norm_adjoint"):
        _lower(name, _spread_adjoint)
    _lower("_mean_adjoint", _mean_adjoint, always=True)
