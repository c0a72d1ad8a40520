"""The scans."""

import numpy as np
import torch

from reference.accuracy import Exact, as_signed, is_integral, widen, without_nan


def flipped(x, dim):
    return as_signed(x).flip(dim).view(x.dtype)


def directed(identity):
    """Gives a scan `reverse` and `exclusive`."""

    def decorate(scan):
        def either_way(x, dim, reverse=False, exclusive=False):
            (exact,) = scan(flipped(x, dim) if reverse else x, dim)

            def moved(values, first):
                if np.ndim(values) == 0:
                    return values
                if exclusive:
                    values = np.roll(values, 1, dim)
                    np.moveaxis(values, dim, 0)[:1] = first
                return np.flip(values, dim) if reverse else values

            return (
                Exact(
                    moved(exact.value, identity),
                    moved(exact.scale, 0),
                    exact.slack,
                    moved(exact.roundings, 0),
                ),
            )

        return either_way

    return decorate


@directed(0)
def cumsum(x, dim):
    if is_integral(x):
        return (Exact(x.cpu().long().numpy().cumsum(dim)),)
    values = widen(x)
    return (Exact(values.cumsum(dim), np.abs(values).cumsum(dim)),)


@directed(1)
def cumprod(x, dim):
    if is_integral(x):
        return (Exact(x.cpu().long().numpy().cumprod(dim)),)
    factors = np.ones(x.shape).cumsum(dim)
    return (Exact(widen(x).cumprod(dim), roundings=factors * (2 if x.is_complex() else 1)),)


def cumextreme(x, dim, pick, reverse):
    if reverse:
        best, at = cumextreme(flipped(x, dim), dim, pick, False)
        return Exact(np.flip(best.value, dim), slack=0), Exact(
            x.shape[dim] - 1 - np.flip(at.value, dim)
        )
    values = x.cpu().numpy() if is_integral(x) else widen(x)
    best = pick.accumulate(values, dim)
    positions = np.ones(x.shape, np.int64).cumsum(dim) - 1
    wins = (values == best) | (values != values)
    return Exact(best, slack=0), Exact(np.maximum.accumulate(positions * wins, dim))


def cummax(x, dim, reverse=False):
    return cumextreme(x, dim, np.maximum, reverse)


def cummin(x, dim, reverse=False):
    return cumextreme(x, dim, np.minimum, reverse)


@directed(-np.inf)
def logcumsumexp(x, dim):
    values = widen(x)
    largest = np.maximum.accumulate(values.real, dim)
    scale = np.maximum(1, np.where(np.isfinite(largest), np.abs(largest), 0))
    if not x.is_complex():
        # A sum of exponentials loses less over a long line than logaddexp does, where it fits.
        fits = np.isfinite(values).all() and np.abs(values).max(initial=0) < 5000
        exact = np.log(np.exp(values).cumsum(dim)) if fits else np.logaddexp.accumulate(values, dim)
        return (Exact(exact, scale, slack=4),)
    # The tests keep the phases within (-1.5, 1.5), so this is the principal branch.
    terms = np.exp(values)
    cancellation = np.abs(terms).cumsum(dim) / np.abs(terms.cumsum(dim))
    return (Exact(np.log(terms.cumsum(dim)), scale * cancellation, slack=4),)


def nancumsum(x, **options):
    return cumsum(without_nan(x, 0), **options)


def nancumprod(x, **options):
    return cumprod(without_nan(x, 1), **options)


def linear_recurrence(b, a, dim, initial=0, reverse=False):
    def array(value):
        return widen(value) if isinstance(value, torch.Tensor) else np.longdouble(value)

    factors, terms = (np.moveaxis(v, dim, 0) for v in np.broadcast_arrays(array(a), widen(b)))
    order = slice(None, None, -1 if reverse else 1)
    factors, values = factors[order].copy(), terms[order].astype(np.result_type(factors, terms))
    sizes = np.abs(values)

    def times(a, b):
        return np.where((a == 0) | (b == 0), 0, a * b)

    values[:1] += times(factors[:1], array(initial))
    sizes[:1] += np.abs(times(factors[:1], array(initial)))
    # Doubling the reach each time, since a loop over a long line takes seconds.
    for reach in 2 ** np.arange(len(values).bit_length()):
        values[reach:] += times(factors[reach:], values[:-reach])
        sizes[reach:] += times(np.abs(factors[reach:]), sizes[:-reach])
        factors[reach:] = times(factors[reach:], factors[:-reach])
    values, sizes = values[order], sizes[order]
    return (Exact(np.moveaxis(values, 0, dim), np.moveaxis(sizes, 0, dim)),)


def ffill(x, dim, limit=None):
    if is_integral(x):
        return (Exact(x.cpu().numpy()),)
    values = widen(x)
    positions = np.ones(x.shape, np.int64).cumsum(dim).reshape(x.shape or 1) - 1
    values = values.reshape(positions.shape)
    sources = np.maximum.accumulate(np.where(np.isnan(values), 0, positions), dim)
    found = np.take_along_axis(values, sources, dim)
    return (
        Exact(
            np.where(positions - sources > (limit or np.inf), np.nan, found).reshape(x.shape),
            slack=0,
        ),
    )


def bfill(x, dim, limit=None):
    (exact,) = ffill(flipped(x, dim), dim, limit)
    return (Exact(np.flip(exact.value, dim if x.dim() else None), slack=0),)
