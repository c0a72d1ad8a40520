"""Times the ops that torch lacks beside the best ways to get the same results without dimwise."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import bottleneck
import numbagg
import numpy as np
import scipy.integrate
import scipy.signal
import torch
from torch import Tensor

import dimwise as dw
from cases import as_tuple
from floor import race_with_floor, standing
from harness import CommandLine, Options, Row

SHAPE = (4096, 4096)

Call = Callable[[], Any]


class Contest:
    """dimwise's call, and its peers by their libraries. The floor has to read `inputs`."""

    def __init__(self, name: str, inputs: list[Tensor], ours: Call, **peers: Call) -> None:
        self.name, self.inputs, self.ours, self.peers = name, inputs, ours, peers

    def __str__(self) -> str:
        return self.name


def loop_in_torch(a: Tensor, b: Tensor, dim: int) -> Tensor:
    h = b.clone()
    steps, factors = h.unbind(dim), a.expand_as(b).unbind(dim)
    for t in range(1, len(steps)):
        steps[t].addcmul_(factors[t], steps[t - 1])
    return h


def loop_in_numpy(a: np.ndarray, b: np.ndarray, axis: int) -> np.ndarray:
    h = b.copy()
    steps, factors = np.moveaxis(h, axis, 0), np.moveaxis(a, axis, 0)
    for t in range(1, len(steps)):
        steps[t] += factors[t] * steps[t - 1]
    return h


def missing_values(x: Tensor, dim: int) -> Iterator[Contest]:
    def nanvar() -> Tensor:
        squares = (x - x.nanmean(dim, keepdim=True)).square_().nansum(dim)
        return squares / (x.shape[dim] - x.isnan().sum(dim) - 1)

    in_torch = {
        "nanvar": nanvar,
        "nanmax": lambda: x.nan_to_num(-torch.inf).amax(dim),
        "nanargmax": lambda: x.nan_to_num(-torch.inf).argmax(dim),
        "nanprod": lambda: x.nan_to_num(1).prod(dim),
        "nancumsum": lambda: x.nan_to_num(0).cumsum_(dim),
    }
    for op, workaround in in_torch.items():
        options = {"axis": dim} | ({"ddof": 1} if op == "nanvar" else {})
        peers = {
            library.__name__: partial(getattr(library, op), x.numpy(), **options)
            for library in (np, bottleneck, numbagg)
            if hasattr(library, op)
        }
        ours = partial(getattr(dw, op), x, dim)
        yield Contest(f"{op} dim {dim}", [x], ours, torch=workaround, **peers)


def scans(b: Tensor, a: Tensor, dim: int) -> Iterator[Contest]:
    values = b.numpy()
    yield Contest(
        f"cumsum reverse dim {dim}",
        [b],
        lambda: dw.cumsum(b, dim, reverse=True),
        torch=lambda: b.flip(dim).cumsum_(dim).flip(dim),
        numpy=lambda: np.flip(np.flip(values, dim).cumsum(dim), dim),
    )
    yield Contest(
        f"cumsum exclusive dim {dim}",
        [b],
        lambda: dw.cumsum(b, dim, exclusive=True),
        torch=lambda: b.cumsum(dim).sub_(b),
        numpy=lambda: np.cumulative_sum(values, axis=dim, include_initial=True),
    )
    numerator, denominator = np.array([1], np.float32), np.array([1, -0.5], np.float32)
    yield Contest(
        f"linear_recurrence number dim {dim}",
        [b],
        lambda: dw.linear_recurrence(0.5, b, dim),
        torch=lambda: loop_in_torch(torch.tensor(0.5), b, dim),
        scipy=lambda: scipy.signal.lfilter(numerator, denominator, values, dim),
    )
    yield Contest(
        f"linear_recurrence tensor dim {dim}",
        [b, a],
        lambda: dw.linear_recurrence(a, b, dim),
        torch=lambda: loop_in_torch(a, b, dim),
        numpy=lambda: loop_in_numpy(a.numpy(), values, dim),
    )


def weighted(x: Tensor, w: Tensor, dim: int) -> Iterator[Contest]:
    values, mask, mean = x.numpy(), w > 0.3, x.mean(dim, keepdim=True)

    def weighted_var() -> Tensor:
        count = w.sum(dim, keepdim=True)
        centred = x - (x * w).sum(dim, keepdim=True) / count
        return centred.square_().mul_(w).sum(dim) / (count.squeeze(dim) - 1)

    yield Contest(
        f"mean mask dim {dim}",
        [x, mask],
        lambda: dw.mean(x, dim, weights=mask),
        torch=lambda: torch.where(mask, x, 0).sum(dim) / mask.sum(dim),
        numpy=lambda: values.mean(dim, where=mask.numpy()),
    )
    yield Contest(
        f"sum weights dim {dim}",
        [x, w],
        lambda: dw.sum(x, dim, weights=w),
        torch=lambda: torch.linalg.vecdot(x, w, dim=dim),
        numpy=lambda: np.einsum("ij,ij->" + "ji"[dim], values, w.numpy()),
    )
    yield Contest(
        f"var weights dim {dim}", [x, w], lambda: dw.var(x, dim, weights=w), torch=weighted_var
    )
    yield Contest(
        f"var mean= dim {dim}",
        [x],
        lambda: dw.var(x, dim, mean=mean),
        torch=lambda: (x - mean).square_().sum(dim) / (x.shape[dim] - 1),
        numpy=lambda: values.var(dim, ddof=1, mean=mean.numpy()),
    )


def series(x: Tensor, y: Tensor, holed: Tensor, dim: int) -> Iterator[Contest]:
    def centred() -> tuple[Tensor, Tensor]:
        return x - x.mean(dim, keepdim=True), y - y.mean(dim, keepdim=True)

    def ffill() -> Tensor:
        steps = torch.arange(x.shape[dim]).unsqueeze(1 - dim)
        return holed.gather(dim, torch.where(holed.isnan(), 0, steps).cummax(dim).values)

    yield Contest(
        f"covariance dim {dim}",
        [x, y],
        lambda: dw.covariance(x, y, dim),
        torch=lambda: torch.linalg.vecdot(*centred(), dim=dim) / (x.shape[dim] - 1),
    )
    yield Contest(
        f"correlation dim {dim}",
        [x, y],
        lambda: dw.correlation(x, y, dim),
        torch=lambda: torch.cosine_similarity(*centred(), dim),
    )
    yield Contest(
        f"ffill dim {dim}",
        [holed],
        lambda: dw.ffill(holed, dim),
        torch=ffill,
        bottleneck=lambda: bottleneck.push(holed.numpy(), axis=dim),
        numbagg=lambda: numbagg.ffill(holed.numpy(), axis=dim),
    )
    for op in ("trapezoid", "cumulative_trapezoid"):
        ours, theirs = (partial(getattr(library, op), x, dim=dim) for library in (dw, torch))
        in_scipy = partial(getattr(scipy.integrate, op), x.numpy(), axis=dim)
        yield Contest(f"{op} dim {dim}", [x], ours, torch=theirs, scipy=in_scipy)
    yield Contest(
        f"gradient periodic dim {dim}",
        [x],
        lambda: dw.gradient(x, dim=dim, periodic=True),
        torch=lambda: x.roll(-1, dim).sub_(x.roll(1, dim)).div_(2),
    )


def contests() -> Iterator[Contest]:
    torch.manual_seed(0)
    x, w = torch.randn(SHAPE), torch.rand(SHAPE)
    holed = (1 + x / 1000).masked_fill(w < 0.05, torch.nan)
    for dim in (1, 0):
        yield from missing_values(holed, dim)
        yield from scans(x, w, dim)
        yield from weighted(x, w, dim)
        yield from series(x, w, holed, dim)


def measure(contest: Contest, options: Options) -> Row:
    passes = [(contest.inputs, as_tuple(contest.ours()))]
    times = race_with_floor({"dimwise": contest.ours} | contest.peers, passes, options.rounds)
    times.add_best("best peer", contest.peers)
    libraries = "dimwise", "torch", "numpy", "bottleneck", "numbagg", "scipy"
    return times.columns("ms", *libraries) | standing(times)


if __name__ == "__main__":
    CommandLine(__doc__, rounds=5).run(contests(), measure)
