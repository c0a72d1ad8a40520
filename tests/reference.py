"""What each op should give, from the definitions, in NumPy's long double (64 bits or more)."""

from dataclasses import dataclass

import numpy as np
import torch

assert np.finfo(np.longdouble).nmant >= 63, "the references need a long double wider than float64"


@dataclass
class Exact:
    value: np.ndarray
    # Errors are measured in ulps of this, where it is larger than the value.
    scale: np.ndarray | float = 0
    # The multiple of the float32 and float64 bounds that is allowed.
    slack: int = 1
    # float64 roundings that are allowed on top.
    roundings: np.ndarray | int = 0


def widen(x):
    x = x.detach().cpu().resolve_conj().resolve_neg()
    if x.is_complex():
        return x.numpy().astype(np.clongdouble)
    return (x.double() if x.is_floating_point() else x).numpy().astype(np.longdouble)


def is_integral(x):
    return not (x.is_floating_point() or x.is_complex())


def ulp_bound(dtype, device, slack):
    if dtype == torch.float64:
        return 16 * slack
    if dtype == torch.float32:
        return (1 if device == "cpu" else 8) * slack
    return 1


def assert_accurate(actual, exact, note=""):
    assert actual.shape == np.shape(exact.value), note
    if is_integral(actual):
        np.testing.assert_array_equal(actual.cpu().numpy(), exact.value, err_msg=note)
        return
    got, want = widen(actual), np.asarray(exact.value)
    info = torch.finfo(actual.dtype)
    size = np.maximum(np.fmax(np.abs(want), exact.scale), info.smallest_normal)
    ulp = np.ldexp(np.longdouble(info.eps), np.frexp(size)[1] - 1)
    bound = ulp_bound(actual.dtype.to_real(), actual.device.type, exact.slack)
    bound = bound + exact.roundings * 2.0**-52 / info.eps
    error = np.abs(got - want) / ulp
    overflows = (
        (np.abs(want) > info.max) & np.isinf(got) & (np.sign(got.real) == np.sign(want.real))
    )
    right = (error <= bound) | (got == want) | overflows | (np.isnan(got) & np.isnan(want))
    if not right.all():
        at = tuple(np.argwhere(~right)[0])
        raise AssertionError(f"{note}: at {at}, {got[at]} is {error[at]:.3g} ulp from {want[at]}")


def moments(x, dim=None, correction=1, keepdim=False):
    values = widen(x)
    axis = tuple(np.atleast_1d(dim)) if dim not in (None, ()) and x.dim() else None

    def total(terms):
        return terms.sum(axis, keepdims=keepdim)

    count = total(np.ones(values.shape))
    # Twice, so that the rounding of the mean cannot show in a constant.
    centred = values - values.mean(axis, keepdims=True)
    centred = centred - centred.mean(axis, keepdims=True)
    variance = total(np.abs(centred) ** 2) / np.maximum(0, count - correction)
    return variance, Exact(total(values) / count, total(np.abs(values)) / count)


def var_mean(x, **options):
    variance, mean = moments(x, **options)
    return Exact(variance), mean


def std_mean(x, **options):
    variance, mean = moments(x, **options)
    return Exact(np.sqrt(variance)), mean


def var(x, **options):
    return var_mean(x, **options)[:1]


def std(x, **options):
    return std_mean(x, **options)[:1]


def cumsum(x, dim):
    if is_integral(x):
        return (Exact(x.cpu().long().numpy().cumsum(dim)),)
    values = widen(x)
    return (Exact(values.cumsum(dim), np.abs(values).cumsum(dim)),)


def cumprod(x, dim):
    if is_integral(x):
        return (Exact(x.cpu().long().numpy().cumprod(dim)),)
    factors = np.ones(x.shape).cumsum(dim)
    return (Exact(widen(x).cumprod(dim), roundings=factors * (2 if x.is_complex() else 1)),)


def cumextreme(x, dim, pick):
    values = x.cpu().numpy() if is_integral(x) else widen(x)
    best = pick.accumulate(values, dim)
    positions = np.ones(x.shape, np.int64).cumsum(dim) - 1
    wins = (values == best) | (values != values)
    return Exact(best, slack=0), Exact(np.maximum.accumulate(positions * wins, dim))


def cummax(x, dim):
    return cumextreme(x, dim, np.maximum)


def cummin(x, dim):
    return cumextreme(x, dim, np.minimum)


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


def diff(x, n=1, dim=-1, prepend=None, append=None):
    joined = torch.cat([part for part in (prepend, x, append) if part is not None], dim) if n else x
    if is_integral(joined):
        return (Exact(np.diff(joined.cpu().numpy(), n, dim)),)
    values = widen(joined)
    # With alternating signs, the differences add the magnitudes up.
    signs = (-1.0) ** np.ones(values.shape).cumsum(dim)
    scale = np.abs(np.diff(np.abs(values) * signs, n, dim)) if n > 1 else 0
    return (Exact(np.diff(values, n, dim), scale),)


def slope(x, dim, spacing, edge_order):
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


def gradient(x, spacing=1, dim=None, edge_order=1):
    dims = range(x.dim()) if dim is None else np.atleast_1d(dim)
    spacings = spacing if isinstance(spacing, list) else [spacing] * len(dims)
    return tuple(slope(x, d, h, edge_order) for d, h in zip(dims, spacings, strict=True))
