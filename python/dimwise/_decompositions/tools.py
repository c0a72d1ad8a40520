"""What the decompositions share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

Dims: TypeAlias = Sequence[int]  # none of them negative
Table: TypeAlias = dict[str, Callable[..., Any]]


def is_integral(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def floating(dtype: torch.dtype) -> torch.dtype:
    return torch.get_default_dtype() if is_integral(dtype) else dtype


def working(dtype: torch.dtype) -> torch.dtype:
    """The dtype to compute a result of this one in."""
    return torch.int64 if is_integral(dtype) else torch.promote_types(dtype, torch.float32)


def working_for_spread(result: torch.dtype, *operands: Tensor) -> torch.dtype:
    """The dtype for a moment about the mean, which cancels the leading digits of its operands.

    float32 would round away the others of a wide integer.
    """
    has_wide_integers = any(is_integral(x.dtype) and x.element_size() > 2 for x in operands)
    return torch.promote_types(result, torch.float64 if has_wide_integers else torch.float32)


def to_ordered(x: Tensor) -> Tensor:
    """In its working dtype and in the same order, for which uint64 moves down by 2^63."""
    values = x.to(working(x.dtype))
    return values ^ -(2**63) if x.dtype == torch.uint64 else values


def from_ordered(values: Tensor, dtype: torch.dtype) -> Tensor:
    return (values ^ -(2**63) if dtype == torch.uint64 else values).to(dtype)


def widest(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float64))


def without_nan(x: Tensor, value: float) -> Tensor:
    return x if is_integral(x.dtype) else torch.where(x.isnan(), value, x)


def with_constant_absences(exponents: Tensor) -> Tensor:
    """A term of -inf gets no gradient, even if all are."""
    return torch.where(exponents.real == -math.inf, exponents.detach(), exponents)


def tamed(x: Tensor, factor: Tensor) -> Tensor:
    """0 where x is not finite and its factor is 0. Elsewhere x stays, with its derivative."""
    return x if is_integral(x.dtype) else torch.where((factor == 0) & ~x.isfinite(), 0, x)


def times_or_zero(a: Tensor, b: Tensor) -> Tensor:
    return tamed(a, b) * tamed(b, a)


def along(line: Tensor, dim: int, rank: int) -> Tensor:
    """A 1-D tensor as one that runs along that dim of another."""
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


def neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """All steps but the last, and all but the first."""
    before = (slice(None),) * (dim % x.dim())
    return x[(*before, slice(None, -1))], x[(*before, slice(1, None))]


def differenced(x: Tensor, dim: int) -> Tensor:
    earlier, later = neighbours(x, dim)
    return later ^ earlier if x.dtype == torch.bool else later - earlier


def distances(earlier: Tensor, later: Tensor, dtype: torch.dtype) -> Tensor:
    """Integers and wider floats are subtracted before they are rounded."""
    if later.dtype in (torch.int64, torch.uint64):  # whose differences need 65 bits
        a, b = to_ordered(earlier), to_ordered(later)
        return ((b // 2**32 - a // 2**32).double() * 2**32 + (b % 2**32 - a % 2**32)).to(dtype)
    exact = torch.int64 if is_integral(later.dtype) else torch.promote_types(later.dtype, dtype)
    return (later.to(exact) - earlier.to(exact)).to(dtype)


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
        """The finished count of the elements that equal the extreme, NaN included, or else 1."""
        wins = (x == extreme) | (x.isnan() & extreme.isnan())
        count = self.total((wins if mask is None else wins & mask).long())
        return self.finish(count.clamp_min(1), torch.float64)

    def reduce_flat(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """With a function that reduces only the last dim."""
        kept = [d for d in range(x.dim()) if d not in self.dims]
        result = function(x.permute(kept + self.dims).flatten(len(kept)))
        for d in self.dims:
            result = result.unsqueeze(d)
        return result

    def finish(self, result: Tensor, dtype: torch.dtype) -> Tensor:
        for d in [] if self.keepdim else reversed(self.dims):
            result = result.squeeze(d)
        return result.to(dtype)
