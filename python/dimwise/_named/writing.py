"""Writing to a `Named` in place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dimwise._named.broadcasting import check_sizes, joint_names
from dimwise._named.tensor import Named, broadcastable, wrap

_PLAIN = (Tensor, torch.nn.Parameter)


def assign(target: Tensor, value: Any) -> None:
    target[...] = value


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    if torch.compiler.is_compiling() or type(a) not in _PLAIN or type(b) not in _PLAIN:
        return True
    try:
        first, second = a.untyped_storage(), b.untyped_storage()
        return -second.nbytes() < second.data_ptr() - first.data_ptr() < first.nbytes()
    except RuntimeError:  # The tensors inside vmap and grad do not show their memory.
        return True


def copied_if_overlapping(target: Tensor, value: Any) -> Any:
    """The value, copied if writing to the target could change it.

    torch would read elements that it has already overwritten in `x -= x.isel(time=0)`.
    """
    return value.clone() if isinstance(value, Tensor) and _may_overlap(target, value) else value


def write(op: str, function: Callable[[Any, Any], Any], target: Named, value: Any) -> None:
    """Calls an in-place function on the target's tensor, with the value lined up to it by name."""
    values = value
    if isinstance(value, Named):
        values = broadcastable(op, value, target._names)
    elif isinstance(value, Tensor):
        joint_names((target, value))  # which refuses a plain tensor with dims
    try:
        function(target._view, copied_if_overlapping(target._view, values))
    except RuntimeError:
        check_sizes((target, value))
        raise


def _writable_part(part: str) -> property:
    def get(self: Named) -> Named:
        return wrap(getattr(self._view, part), self._names)

    return property(get, lambda self, value: write(part, assign, get(self), value))


for _part in ("real", "imag"):
    setattr(Named, _part, _writable_part(_part))
