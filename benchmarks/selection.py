"""Times medians and quantiles beside torch, NumPy, bottleneck, numbagg, SciPy and polars."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import bottleneck
import numbagg
import numpy
import polars
import scipy.ndimage
import torch
from torch import Tensor

import dimwise as dw
import extents
from cases import as_tuple
from floor import race_with_floor
from harness import Contenders, Options, Row

CASES = Path(__file__).with_name("selection-cases.csv")
LIBRARIES = ("torch", "NumPy", "bottleneck", "numbagg", "SciPy", "polars")
MOST_UNFOLDED = 1 << 26  # torch copies the elements of all windows.


class Case(extents.Case):
    """`size` is a window, a number of groups, or a percentile."""

    def labels(self) -> Tensor:
        generator = torch.Generator().manual_seed(1)
        return torch.randint(self.size, (self.shape[self.dim],), generator=generator)

    def selecting(self) -> Callable[[Tensor], Any]:
        if self.extent == "rolling":
            return lambda x: dw.rolling(x, self.size, self.dim).median()
        if self.extent == "labels":
            labels = self.labels()
            return lambda x: dw.groupby(x, labels, self.dim, self.size).median()
        q = [self.size / 100] if self.size else []
        return lambda x: getattr(dw, self.statistic)(x, *q, dim=self.dim)


def hard_data(x: Tensor, dim: int) -> dict[str, Tensor]:
    ordered = x.sort(dim).values.movedim(dim, 0)
    shapes = {
        "sorted": ordered,
        "reversed": ordered.flip(0),
        "organ pipe": torch.cat([ordered[::2], ordered[1::2].flip(0)]),
    }
    return {name: each.movedim(0, dim).contiguous() for name, each in shapes.items()} | {
        "constant": torch.ones_like(x),
        "two values": (x > 0).to(x.dtype),
        "all NaN": torch.full_like(x, math.nan),
    }


def peers_of(case: Case, x: Tensor) -> Contenders:
    """Each peer gets the data in its own best form."""
    array, dim, size = x.numpy(), case.dim, case.size
    lines = x.movedim(dim, -1).reshape(-1, x.shape[dim]).contiguous().numpy()
    peers: Contenders = {}
    if len(lines) <= len(lines.T) * 2:  # Otherwise a frame would have too many columns.
        frame = polars.DataFrame({str(i): line for i, line in enumerate(lines)}).fill_nan(None)
    if case.extent == "rolling":
        if x.numel() * size <= MOST_UNFOLDED:
            peers["torch"] = lambda: x.unfold(dim, size, 1).median(-1)
        return peers | {
            "bottleneck": partial(bottleneck.move_median, array, size, axis=dim),
            "SciPy": lambda: [scipy.ndimage.median_filter(line, size) for line in lines],
            "polars": lambda: frame.select(polars.all().rolling_median(size)),
        }
    if case.extent == "labels":
        labels = case.labels()
        keyed = frame.with_columns(key=labels.numpy())

        def by_group(median: Callable[..., Any], data: Any, keys: Any) -> Callable[[], object]:
            return lambda: [median(data[keys == group], axis=dim) for group in range(size)]

        return {
            "torch": by_group(torch.median, x, labels),
            "NumPy": by_group(numpy.median, array, labels.numpy()),
            "bottleneck": by_group(bottleneck.median, array, labels.numpy()),
            "numbagg": by_group(numbagg.nanmedian, array, labels.numpy()),
            "polars": lambda: keyed.group_by("key").median(),
        }
    q = [size / 100] if size else []
    peers["torch"] = partial(getattr(torch, case.statistic), x, *q, dim)
    peers["NumPy"] = partial(getattr(numpy, case.statistic), array, *q, axis=dim)
    peers["numbagg"] = partial(numbagg.nanquantile, array, size / 100 or 0.5, axis=dim)
    if not q:
        peers["bottleneck"] = partial(bottleneck.median, array, axis=dim)
    if len(lines) <= len(lines.T) * 2:
        peers["polars"] = lambda: frame.quantile(size / 100 or 0.5, "linear")
    return peers


def measure(case: Case, options: Options) -> Row:
    (x,), ours = case.inputs(0.05 if case.statistic.startswith("nan") else 0), case.selecting()
    hard = {name: partial(ours, data) for name, data in hard_data(x, case.dim).items()}
    peers = {} if options.alone else peers_of(case, x)
    for name in peers.keys() & {"numbagg"}:
        peers[name]()  # The first call compiles it.
    contenders: Contenders = {"dimwise": partial(ours, x), **hard, **peers}
    times = race_with_floor(contenders, [([x], as_tuple(ours(x)))], options.rounds, too_slow=0.25)
    times.add_best("best peer", peers)
    worst = max(times[name] for name in hard) / times["dimwise"]
    return extents.beside_peers(times, LIBRARIES) | {"worst data / random": worst}


if __name__ == "__main__":
    extents.main(__doc__, Case, CASES, measure)
