"""What traced accesses cost in 32-byte sectors, which is how a card moves memory."""

import numpy as np

from .hot_path import WARP
from .tracing import Trace

SECTOR = 32


def bytes_moved(trace: Trace, is_store: bool, tensors: list[range]) -> float:
    """The bytes that the whole launch stores or loads. Caches are assumed to serve repeats."""
    accesses = trace.accesses[trace.accesses["is_store"] == is_store]
    sectors = np.unique(accesses["address"] // SECTOR) * SECTOR
    moved = 0.0
    for tensor in tensors:
        inside = (tensor.start - SECTOR < sectors) & (sectors < tensor.stop)
        # Blocks outside the sample share sectors with those in it, as a stencil's do.
        moved += min(np.count_nonzero(inside) * SECTOR * trace.scale, len(tensor))
        sectors = sectors[~inside]
    return moved + len(sectors) * SECTOR * trace.scale


def sectors_requested(trace: Trace) -> tuple[float, float]:
    """How many sectors the launch's warps request, and the fewest that could hold the bytes."""
    accesses = trace.accesses
    warp, site, turn = (accesses[field].astype(np.int64) for field in ("thread", "site", "turn"))
    _, request = np.unique(warp // WARP << 48 | site << 24 | turn, return_inverse=True)
    _, sector = np.unique(accesses["address"] // SECTOR, return_inverse=True)
    touched = np.bincount(np.unique(request << 32 | sector) >> 32)
    fewest = np.minimum(touched, np.ceil(np.bincount(request, accesses["bytes"]) / SECTOR))
    return touched.sum() * trace.scale, fewest.sum() * trace.scale
