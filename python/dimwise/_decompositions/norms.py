"""Norms and logsumexp, and the maps that derivatives run on."""

import math
from typing import Any

import torch
from torch import Tensor

from dimwise._decompositions.tools import (
    Dims,
    Slices,
    Table,
    floating,
    times_or_zero,
    widest,
    with_constant_absences,
    working,
)


def _norm(
    x: Tensor,
    order: float,
    dim: Dims,
    keepdim: bool,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    slices, result = Slices(x, dim, keepdim), dtype or x.dtype
    norm = torch.linalg.vector_norm(x.to(working(result)), order, slices.dims or None, True)
    if math.isinf(order):  # ONNX's maximum may pass NaN by
        norm = torch.where(slices.has_any(x.abs().isnan()), math.nan, norm)
    return slices.finish(norm, result.to_real())


def _unrounded_norm(x: Tensor, *args: Any, dtype: torch.dtype | None = None) -> Tensor:
    return _norm(widest(x), *args)


def _normalize(x: Tensor, p: float, dim: Dims, eps: float) -> Tensor:
    values = x.to(working(x.dtype))
    return (values / _norm(values, p, dim, True).clamp_min(eps)).to(x.dtype)


def _gap(x: Tensor, lead: Tensor) -> Tensor:
    """x - lead, where equal infinities are no distance apart."""
    return torch.where((x.real == lead) & lead.isinf(), 0, x - lead)


def _logsumexp_in_parts(x: Tensor, dim: Dims, keepdim: bool) -> tuple[Tensor, Tensor, Tensor]:
    slices = Slices(x, dim, keepdim)
    lead = x.real.amax(slices.dims, True).detach()
    excess = slices.total(_gap(x, lead).exp()).log()
    lead, excess = slices.finish(lead, lead.dtype), slices.finish(excess, x.dtype)
    return lead + excess, lead, excess


def _logsumexp(x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    slices, result = Slices(x, dim, keepdim), floating(x.dtype)
    terms = with_constant_absences(x.to(working(result)))
    return slices.finish(terms.logsumexp(slices.dims or 0, True), result)


def _softmax(x: Tensor, lead: Tensor, excess: Tensor, slope: Tensor) -> Tensor:
    shares = torch.where(x.real == -math.inf, 0, (_gap(widest(x), lead) - excess).exp())
    return times_or_zero(shares, slope).to(floating(x.dtype))


def _affine(
    x: Tensor,
    centre: Tensor | None,
    residual: Tensor | None,
    unit: Tensor | None,
    slope: Tensor,
    offset: Tensor | None,
) -> Tensor:
    distances = widest(x)
    for part in (centre, residual):
        distances = distances if part is None else distances - part
    result = times_or_zero(distances if unit is None else distances / unit, slope)
    return (result if offset is None else result + offset).to(floating(x.dtype))


TABLE: Table = {
    "vector_norm": _norm,
    "norm": _norm,
    "_norm": _unrounded_norm,
    "normalize": _normalize,
    "logsumexp": _logsumexp,
    "_logsumexp": lambda x, *args: _logsumexp_in_parts(widest(x), *args),
    "_softmax": _softmax,
    "_affine": _affine,
}
