"""Makes an ONNX model fail on a length past the `max` that it was exported with.

Scans and windows are unrolled for that `max`. An ExportedProgram checks its inputs against it, but
ONNX keeps neither the bound nor torch's assertions, so the check has to be made of ordinary ops.
"""

import bisect

import torch
from torch import Tensor

# A length that the export leaves unbounded is unrolled for 2 to this power.
MOST_DOUBLINGS = 32


def upper_bound(length: int | torch.SymInt) -> int | None:
    """The most that a length can be, if the export sets a limit."""
    if isinstance(length, int):
        return length
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # noqa: PLC0415 (slow)

    def is_bound(limit: int) -> bool:
        return statically_known_true(length <= limit)

    limit = 1 << MOST_DOUBLINGS
    return bisect.bisect_left(range(limit), True, key=is_bound) if is_bound(limit) else None


def _dynamic_bound(length: int | torch.SymInt) -> int | None:
    return None if isinstance(length, int) else upper_bound(length)


def checked_positions(length: int | torch.SymInt, device: torch.device) -> Tensor:
    """`arange(length)`, which cannot be computed for a length past its bound."""
    positions = torch.arange(length, device=device)
    if (bound := _dynamic_bound(length)) is None:
        return positions
    # This is [0] up to the bound and empty past it, when the reshape fails. An index that is out
    # of range would not do, because onnxruntime reads zeros for one on a GPU.
    zero = torch.arange(0, bound + 1 - length, bound + 1, device=device)
    return positions + zero.reshape(())


def checked_along(x: Tensor, dim: int) -> Tensor:
    """x, which cannot be computed if its length along the dim is past its bound."""
    if x.dim() == 0 or _dynamic_bound(x.shape[dim]) is None:
        return x
    return x.index_select(dim, checked_positions(x.shape[dim], x.device))
