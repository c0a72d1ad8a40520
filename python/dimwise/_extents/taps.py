"""Sums and means of windows whose steps are weighed by their position."""

import math
from typing import Any

import torch
from torch import Tensor

from dimwise._calls.composing import plain
from dimwise._core.dispatch import call, check_storages
from dimwise._extents.request import Request
from dimwise._extents.timeline import Reach
from dimwise._extents.weighted import Over, exact_for_constants, ratio


def checked_taps(given: Any, reach: Reach, device: torch.device) -> Tensor:
    taps = plain(given)
    if not isinstance(taps, Tensor):
        raise TypeError(f"rolling(): taps must be a Tensor, not {type(taps).__name__}")
    check_storages("rolling", taps=taps)
    if taps.is_complex():
        raise TypeError(f"rolling(): taps must be real, but is {taps.dtype}")
    size = reach[0] + reach[1] + 1
    if taps.dim() != 1 or taps.shape[0] != size or size == 0:
        raise ValueError(
            f"rolling(): taps must have one dim, with a weight for each of the {size} steps of a "
            f"window, but has shape {tuple(taps.shape)}"
        )
    if taps.device != device:
        raise RuntimeError(f"rolling(): taps is on {taps.device}, but input is on {device}")
    return taps


def _correlated(request: Request, x: Tensor, taps: Tensor) -> Tensor:
    """Each window's sum of x times the taps, in float64."""
    assert request.timeline.tapped_reach is not None
    dim, before, offsets = request.dim, request.timeline.tapped_reach[0], request.timeline.offsets
    if offsets is None:
        found: Tensor = call("_correlate", x, taps, dim, before)
        return found
    # A window's length of zeros after each group keeps the groups apart.
    steps = torch.arange(request.length, device=x.device)
    edges = steps.new_zeros(request.length + 1).index_fill(0, offsets.long(), 1)
    places = steps + taps.shape[0] * call("cumsum", edges[:-1], 0, None, False, False)
    shape: list[Any] = list(x.shape)
    shape[dim] += taps.shape[0] * torch.sym_min(offsets.shape[0], request.length)
    spaced = x.new_zeros(shape).index_copy(dim, places, x)
    found = call("_correlate", spaced, taps, dim, before)
    return torch.index_select(found, dim, places).where(
        request.along((offsets[0] <= steps) & (steps < offsets[-1])), 0
    )


def tapped_total(request: Request, over: Over) -> tuple[Tensor, Tensor | None]:
    """As `weighted_total`."""
    (x,), taps = request.series, request.timeline.taps
    assert taps is not None
    is_missing = x.isnan() & request.options["skipna"]
    values = (x if x.is_floating_point() else x.double()).masked_fill(is_missing, 0)
    if request.row.name == "sum":
        return _correlated(request, values, taps), None
    # With taps that add up to at most 1, the sum cannot overflow where the mean does not.
    peak = taps.detach().double().abs().flatten().amax(0).clamp(2.0**-1000, 2.0**1000)
    taps = taps.double() * (-(peak * taps.shape[0]).log2().ceil()).exp2()
    divisor = _correlated(request, (~is_missing).to(values.dtype), taps)
    means = ratio(_correlated(request, values, taps), divisor)
    if request.dtype == torch.float64:
        means = exact_for_constants(means, over, values.masked_fill(is_missing, math.nan))
    return means, divisor == 0
