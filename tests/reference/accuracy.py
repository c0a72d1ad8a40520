"""Exact values, and how far from them a result may be."""

from dataclasses import dataclass

import numpy as np
import torch

import emulation
from tensors import UNSIGNED

assert np.finfo(np.longdouble).nmant >= 63, "the references need a long double wider than float64"


@dataclass
class Exact:
    value: np.ndarray
    # Errors are measured in ulps of this, where it is larger than the value.
    scale: np.ndarray | float = 0
    # The multiple of the float32 and float64 bounds that is allowed. With 0, every dtype is exact.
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


def as_signed(x):
    """The same bits, for the ops that torch 2.11 lacks in the wide unsigned dtypes."""
    return x.view(UNSIGNED.get(x.dtype, x.dtype))


def without_nan(x, value):
    return x if is_integral(x) else x.masked_fill(x.isnan(), value)


def ulp_bound(dtype, device, slack):
    if dtype == torch.float64:
        return 16 * slack
    if dtype == torch.float32:
        return (1 if device == "cpu" and not emulation.PATH else 8) * slack
    return min(slack, 1)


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
    with np.errstate(invalid="ignore"):  # of equal infinities
        error = np.abs(got - want) / ulp
    overflows = (
        (np.abs(want) > info.max) & np.isinf(got) & (np.sign(got.real) == np.sign(want.real))
    )
    right = (error <= bound) | (got == want) | overflows | (np.isnan(got) & np.isnan(want))
    if not right.all():
        at = tuple(np.argwhere(~right)[0])
        raise AssertionError(f"{note}: at {at}, {got[at]} is {error[at]:.3g} ulp from {want[at]}")
