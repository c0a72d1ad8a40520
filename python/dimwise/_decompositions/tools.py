"""What the decompositions share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from dimwise._core.dtypes import is_integral, working
from dimwise._core.ranking import equals

Dims: TypeAlias = Sequence[int]  # never negative
Table: TypeAlias = dict[str, Callable[..., Any]]


def without_nan(x: Tensor, value: float) -> Tensor:
    return x if is_integral(x.dtype) else torch.where(x.isnan(), value, x)


def terms_of(
    x: Tensor, identity: int, skip_nan: bool, dtype: torch.dtype | None
) -> tuple[Tensor, torch.dtype]:
    """The terms of a sum or product in their working dtype, and the dtype of its result."""
    result = dtype or (torch.int64 if is_integral(x.dtype) else x.dtype)
    return (without_nan(x, identity) if skip_nan else x).to(result).to(working(result)), result


def detach_neg_inf(exponents: Tensor) -> Tensor:
    """Detaches the terms of -inf, so that they get no gradient even if all terms are -inf."""
    return torch.where(exponents.real == -math.inf, exponents.detach(), exponents)


def zero_non_finite(x: Tensor, factor: Tensor) -> Tensor:
    """Replaces inf and NaN in x by 0 where `factor` is 0, so that the product there is 0."""
    return x if is_integral(x.dtype) else torch.where((factor == 0) & ~x.isfinite(), 0, x)


def times_or_zero(a: Tensor, b: Tensor) -> Tensor:
    """a * b, where 0 times anything is 0."""
    return zero_non_finite(a, b) * zero_non_finite(b, a)


def along(line: Tensor, dim: int, rank: int) -> Tensor:
    """Views a 1-D tensor as running along `dim` of a tensor of this rank."""
    return line[(slice(None),) + (None,) * (rank - 1 - dim % rank)]


def aligned_weights(weights: Tensor, shape: Sequence[int], dims: Dims) -> Tensor:
    """1-D weights that fit only the one reduced dim, as a view that runs along it.

    It mirrors csrc/glue/call/weights.cpp, for a call whose arguments have been checked there.
    """
    from torch.fx.experimental import symbolic_shapes  # noqa: PLC0415 (slow)

    if weights.dim() != 1 or len(dims) != 1 or dims[0] == len(shape) - 1:
        return weights
    if symbolic_shapes.statically_known_true(weights.shape[0] == shape[-1]):
        return weights
    fits = symbolic_shapes.guard_or_false(weights.shape[0] == shape[dims[0]])
    return along(weights, dims[0], len(shape)) if fits else weights


class Slices:
    """The slices of a reduction. Results keep the reduced dims until `finish`."""

    def __init__(self, x: Tensor, dim: Dims, keepdim: bool) -> None:
        self.shape, self.keepdim = x.shape, keepdim
        self.dims = sorted(dim)

    def total(self, terms: Tensor) -> Tensor:
        return terms.expand(self.shape).sum(self.dims, keepdim=True)

    def has_any(self, marks: Tensor) -> Tensor:
        return self.total(marks.long()) > 0

    def ties(self, x: Tensor, extreme: Tensor, mask: Tensor | None = None) -> Tensor:
        """How many elements equal the extreme, where NaN equals NaN. It is at least 1."""
        wins = equals(x, extreme)
        count = self.total((wins if mask is None else wins & mask).long())
        return self.finish(count.clamp_min(1), torch.float64)

    def reduce_flat(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Reduces the slices with a function that can reduce only the last dim."""
        kept = [d for d in range(x.dim()) if d not in self.dims]
        result = function(x.permute(kept + self.dims).flatten(len(kept)))
        for d in self.dims:
            result = result.unsqueeze(d)
        return result

    def finish(self, result: Tensor, dtype: torch.dtype) -> Tensor:
        for d in [] if self.keepdim else reversed(self.dims):
            result = result.squeeze(d)
        return result.to(dtype)
