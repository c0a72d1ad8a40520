"""Norms and logsumexp."""

import math
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dtypes import floating, widest, working
from dimwise._decompositions.tools import Dims, Slices, Table, detach_neg_inf


def _norm(
    x: Tensor, order: float, dim: Dims, keepdim: bool, *, dtype: torch.dtype | None = None
) -> Tensor:
    slices, result = Slices(x, dim, keepdim), dtype or x.dtype
    norm = torch.linalg.vector_norm(x.to(working(result)), order, slices.dims or None, True)
    if math.isinf(order):  # ONNX's maximum may ignore NaN.
        norm = torch.where(slices.has_any(x.abs().isnan()), math.nan, norm)
    return slices.finish(norm, result.to_real())


def _unrounded_norm(x: Tensor, *args: Any, **_: Any) -> Tensor:
    return _norm(widest(x), *args)


def _saving_norm(x: Tensor, *args: Any, dtype: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
    norm = _unrounded_norm(x, *args)
    return norm.to((dtype or x.dtype).to_real(), copy=True), norm


def _saving_extreme_norm(
    x: Tensor, order: float, dim: Dims, keepdim: bool, **more: Any
) -> tuple[Tensor, ...]:
    ties = Slices(x, dim, keepdim).ties(widest(x).abs(), _unrounded_norm(x, order, dim, True))
    return *_saving_norm(x, order, dim, keepdim, **more), ties


def _normalize(x: Tensor, p: float, dim: Dims, eps: float) -> Tensor:
    values = x.to(working(x.dtype))
    return (values / _norm(values, p, dim, True).clamp_min(eps)).to(x.dtype)


def _gap(x: Tensor, lead: Tensor) -> Tensor:
    """x - lead, but 0 where both are the same infinity."""
    return torch.where((x.real == lead) & lead.isinf(), 0, x - lead)


def _masked(exponents: Tensor, mask: Tensor | None) -> Tensor:
    return exponents if mask is None else torch.where(mask, exponents, -math.inf)


def _logsumexp_in_parts(
    x: Tensor, dim: Dims, keepdim: bool, *, weights: Tensor | None = None, rounds: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    own = floating(x.dtype)
    slices, x = Slices(x, dim, keepdim), _masked(widest(x), weights)
    lead = x.real.amax(slices.dims, True).detach()
    excess = slices.total(_gap(x, lead).exp()).log()
    lead, excess = slices.finish(lead, lead.dtype), slices.finish(excess, x.dtype)
    return (lead + excess).to(own if rounds else x.dtype), lead, excess


def _logsumexp(x: Tensor, dim: Dims, keepdim: bool, *, weights: Tensor | None = None) -> Tensor:
    slices, result = Slices(x, dim, keepdim), floating(x.dtype)
    terms = detach_neg_inf(_masked(x.to(working(result)), weights))
    return slices.finish(terms.logsumexp(slices.dims or 0, True), result)


TABLE: Table = {
    "vector_norm": _norm,
    "norm": _norm,
    "_norm": _unrounded_norm,
    "_saving_norm": _saving_norm,
    "_saving_extreme_norm": _saving_extreme_norm,
    "normalize": _normalize,
    "logsumexp": _logsumexp,
    "_logsumexp": _logsumexp_in_parts,
}
