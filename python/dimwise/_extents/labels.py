"""Checks the labels or offsets that `groupby` is given, and decides when to sort the labels."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
from torch import Tensor
from torch.compiler import is_compiling

from dimwise._calls.public import is_dtensor
from dimwise._core.extension import _C
from dimwise._core.registry import Traits
from dimwise._core.torch_internals import version_of
from dimwise._functions.extremes import amax
from dimwise._named.tensor import Named, as_named

_MOST_GROUPS = 2**48  # Their results would outgrow any address space.
# With so few elements, asking the kernel whether it needs a sort would slow the call noticeably.
_TOO_FEW_TO_ASK = 4096
# The offsets of this many groups take less time than renumbering the labels would.
_FEW_GROUPS = 16384
# No table of states in a GPU's shared memory has more entries.
_MOST_ENTRIES_ON_A_GPU = 4096


def as_indices(name: str, given: Any, names: list[Any]) -> Tensor:
    """Checks labels or offsets and makes them plain. Named labels get the dim order of `names`."""
    given = as_named(given)
    if isinstance(given, Named):
        is_aligned = name == "offsets" or None in names or None in given.names
        given = (given if is_aligned else given.align_to(*names))._view
    if not isinstance(given, Tensor):
        raise TypeError(f"groupby(): {name} must be a Tensor, not {type(given).__name__}")
    if given.dtype == torch.bool and name == "labels":
        return given.to(torch.uint8)
    if given.is_floating_point() or given.is_complex() or given.dtype == torch.bool:
        raise TypeError(f"groupby(): {name} must have an integer dtype, but is {given.dtype}")
    return given


def count_from(labels: Tensor) -> int:
    """The default number of groups: the highest label plus one."""
    if labels.numel() == 0:
        return 0
    mesh = getattr(labels, "device_mesh", None)
    if mesh is not None and mesh.get_coordinate() is None:
        raise RuntimeError("groupby(): a rank outside the mesh has no labels, so give num_groups")
    highest = cast("int", amax(labels).item())
    if not is_compiling() and highest >= _MOST_GROUPS:
        raise RuntimeError(
            f"groupby(): label {highest} asks for so many groups that they cannot be allocated; "
            "number sparse ids from 0 with labels.unique(return_inverse=True)"
        )
    return cast("int", torch.sym_max(highest + 1, 0))


def with_version(indices: Tensor) -> tuple[Tensor, int | None]:
    """The labels or offsets and their version, or a private copy if no version can be read."""
    # torch.func's wrappers have version counters of their own, which writes do not advance.
    if is_compiling() or indices.is_inference() or torch.func.debug_unwrap(indices) is not indices:
        with lasting():
            return indices.clone(), None
    return indices, version_of(indices)


def check_unchanged(name: str, indices: Tensor, version: int) -> None:
    if version_of(indices) != version:
        raise RuntimeError(
            f"groupby(): {name} has been modified by an in-place operation since these groups "
            f"were made; call groupby() again, or give it {name}.clone()"
        )


def lasting() -> AbstractContextManager[Any]:
    """The mode in which to make a tensor that a GroupBy keeps.

    One from inference mode could not be saved for backward. It has no version, so each op would
    check it again.
    """
    is_inferring = not is_compiling() and torch.is_inference_mode_enabled()
    return torch.inference_mode(False) if is_inferring else nullcontext()


def needs_sort(op: Traits, input: Tensor, dims: tuple[int, ...], num_groups: int) -> bool:
    """Whether the op would sort the labels itself, so that it pays to keep one sort for all ops."""
    if (row := op.row) is None:  # `broadcast` only looks labels up.
        return False
    if op.selects or op.is_scan_in_groups:
        return True
    if is_compiling() or input.numel() <= _TOO_FEW_TO_ASK or is_dtensor(input):
        return False
    # The op itself refuses a `num_groups` that is no integer.
    return hasattr(num_groups, "__index__") and not _C.will_tally(
        row.number, input, dims, num_groups
    )


def can_stay_unsorted(labels: Tensor, elements: int, num_groups: int) -> bool:
    """Whether the kernels will probably use the labels unsorted, so that a sort can wait."""
    steps = math.prod(labels.shape)
    if is_compiling():  # Either answer gives right results, so this adds no guard.
        from torch.fx.experimental.symbolic_shapes import statically_known_true  # noqa: PLC0415 (slow)

        return labels.is_cpu and not statically_known_true(elements >= 8 * steps)
    if are_sparse(labels, num_groups):
        return True
    is_thin = elements < 8 * steps
    if labels.is_cpu and elements > _TOO_FEW_TO_ASK:
        return True
    fits = is_thin and (labels.is_cpu or num_groups * elements <= _MOST_ENTRIES_ON_A_GPU * steps)
    return fits and elements > 0 and 0 < num_groups <= steps // 4


def are_sparse(labels: Tensor, num_groups: int) -> bool:
    """Whether plain labels name so many groups that a sort would spend itself on empty ones."""
    is_plain = not is_dtensor(labels) and torch.func.debug_unwrap(labels) is labels
    return is_plain and type(num_groups) is int and num_groups > _FEW_GROUPS + 8 * labels.numel()


def renumbered(labels: Tensor, num_groups: int) -> Tensor:
    """Labels for the same groups, which are all below their own count. Negative ones become -1."""
    _C.check_labels("groupby", labels, num_groups)
    flat = labels.flatten().long()
    return torch.searchsorted(flat.sort().values, flat).masked_fill_(flat < 0, -1).view_as(labels)


def stream_of(labels: Tensor) -> int | None:
    """The stream on which CUDA labels would be sorted now, or None if a graph would record that."""
    if is_compiling():
        return None
    # Only fake labels can be on a GPU that has not been initialised.
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return 0
    with torch.cuda.device(labels.device):
        if torch.cuda.is_current_stream_capturing():
            return None
        return torch.cuda.current_stream().cuda_stream
