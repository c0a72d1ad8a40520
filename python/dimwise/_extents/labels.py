"""The labels or offsets that `groupby` is given: reading them, and whether to sort them."""

import math
from typing import Any, cast

import torch
from torch import Tensor
from torch.compiler import is_compiling

from dimwise._core.torch_internals import version_of
from dimwise._functions.extremes import amax
from dimwise._named import Named, has_native_names

_MOST_GROUPS = 2**48  # Their results would outgrow any address space.


def as_named(x: Any) -> Any:
    return Named(x, x.names) if has_native_names(x) else x


def as_indices(name: str, given: Any, names: list[Any]) -> Tensor:
    """Without names, once those have put its dims in order."""
    given = as_named(given)
    if isinstance(given, Named):
        is_aligned = name == "offsets" or None in names or None in given.names
        given = (given if is_aligned else given.align_to(*names))._view
    if not isinstance(given, Tensor):
        raise TypeError(f"groupby(): {name} must be a Tensor, not {type(given).__name__}")
    if given.is_floating_point() or given.is_complex() or given.dtype == torch.bool:
        raise TypeError(f"groupby(): {name} must have an integer dtype, but is {given.dtype}")
    return given


def count_from(labels: Tensor) -> int:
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


def watched(indices: Tensor) -> tuple[Tensor, int | None]:
    """Labels or offsets with their version, or a copy where no version counter can be read."""
    # The wrappers of torch.func have counters of their own, which writes to them pass by.
    if is_compiling() or indices.is_inference() or torch.func.debug_unwrap(indices) is not indices:
        return indices.clone(), None
    return indices, version_of(indices)


def tables_fit(statistic: str, steps: int, elements: int, num_groups: int) -> bool:
    """Whether the CPU surely has room to tally a statistic, and so will not sort for itself."""
    most_words = {"mean": 7, "var": 8, "std": 8, "skew": 16, "kurtosis": 16, "cov": 16, "corr": 16}
    return num_groups * elements * most_words.get(statistic, 5) <= steps * (steps + 2**16)


def are_tallied(labels: Tensor, elements: int, num_groups: int) -> bool:
    """Whether the CPU will likely take the labels as they are. If not, a method sorts them."""
    steps = math.prod(labels.shape)
    conditions = [elements > 0, num_groups > 0, elements < 8 * steps, num_groups <= steps // 4]
    if is_compiling():  # with no guard, since either way is right
        from torch.fx.experimental.symbolic_shapes import statically_known_true  # noqa: PLC0415 (slow)

        return labels.is_cpu and not statically_known_true(elements >= 8 * steps)
    return labels.is_cpu and all(conditions)
