"""diff, gradient and the trapezoid rule."""

import numpy as np
import torch

from reference.accuracy import Exact, is_integral, widen


def diff(x, n=1, dim=-1, prepend=None, append=None):
    joined = torch.cat([part for part in (prepend, x, append) if part is not None], dim) if n else x
    if is_integral(joined):
        return (Exact(np.diff(joined.cpu().numpy(), n, dim)),)
    values = widen(joined)
    # With alternating signs, the differences add the magnitudes up.
    signs = (-1.0) ** np.ones(values.shape).cumsum(dim)
    scale = np.abs(np.diff(np.abs(values) * signs, n, dim)) if n > 1 else 0
    return (Exact(np.diff(values, n, dim), scale),)


def _slope(x, dim, spacing, edge_order):
    """Lagrange's weights on each point's neighbours, applied to their distances from it."""
    values = np.moveaxis(widen(x), dim, -1)
    length = values.shape[-1]
    here = np.arange(length)
    uneven = isinstance(spacing, torch.Tensor)
    at = widen(spacing) if uneven else here.astype(np.longdouble)
    one, other = here - 1, here + 1
    one[0], other[0], one[-1], other[-1] = 1, min(2, length - 1), length - 2, max(length - 3, 0)
    h1, h2 = at[one] - at, at[other] - at
    w1, w2 = h2 / (h1 * (h2 - h1)), h1 / (h2 * (h1 - h2))
    if edge_order == 1:
        w1[[0, -1]], w2[[0, -1]] = 1 / h1[[0, -1]], 0
    terms = [w1 * (values[..., one] - values), w2 * (values[..., other] - values)]
    step = 1 if uneven else spacing
    exact, scale = (terms[0] + terms[1]) / step, (np.abs(terms[0]) + np.abs(terms[1])) / abs(step)
    return Exact(np.moveaxis(exact, -1, dim), np.moveaxis(scale, -1, dim), slack=4)


def periodic_slope(x, dim, step):
    values = widen(x)
    return Exact(
        (np.roll(values, -1, dim) - np.roll(values, 1, dim)) / (2 * np.longdouble(step)), slack=4
    )


def areas(y, x, dx, dim):
    """Of each interval along the last dim, and of the magnitudes of its ends."""
    values, widths = np.moveaxis(widen(y), dim, -1), np.longdouble(dx)
    if x is not None:
        at = (
            widen(x)
            if x.dim() == 1
            else np.moveaxis(widen(x[(None,) * (y.dim() - x.dim())]), dim, -1)
        )
        widths = np.diff(at)
    starts, ends = values[..., :-1], values[..., 1:]
    return (starts + ends) * widths / 2, (np.abs(starts) + np.abs(ends)) * np.abs(widths) / 2


def trapezoid(y, x=None, dx=1, dim=-1):
    return (Exact(*(terms.sum(-1) for terms in areas(y, x, dx, dim))),)


def cumulative_trapezoid(y, x=None, dx=1, dim=-1):
    return (Exact(*(np.moveaxis(terms.cumsum(-1), -1, dim) for terms in areas(y, x, dx, dim))),)


def gradient(x, spacing=1, dim=None, edge_order=1, periodic=False):
    if periodic:
        return (periodic_slope(x, dim, spacing),)
    dims = range(x.dim()) if dim is None else np.atleast_1d(dim)
    spacings = spacing if isinstance(spacing, list) else [spacing] * len(dims)
    return tuple(_slope(x, d, h, edge_order) for d, h in zip(dims, spacings, strict=True))
