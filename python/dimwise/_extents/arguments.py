"""Checks of the arguments that several extents take."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from dimwise._core.dispatch import Dim, as_number, can_look_at
from dimwise._core.positions import wrapped_dim
from dimwise._core.torch_internals import assert_all
from dimwise._named import Named, has_native_names, position_of


def dim_of(extent: str, input: Tensor | Named, dim: Any) -> Any:
    """Checks the input's type, and gives `dim`, which only an input of one dim may leave out."""
    if not isinstance(input, (Tensor, Named)):
        raise TypeError(f"{extent}(): input must be a Tensor or Named, not {type(input).__name__}")
    if dim is None and len(input.shape) > 1:
        raise TypeError(f"{extent}(): dim is required, since input has {len(input.shape)} dims")
    return -1 if dim is None else dim


def position_in(extent: str, input: Tensor | Named, dim: Dim) -> int:
    """The dim as a position from 0. An input of no dims counts as having one."""
    rank = max(len(input.shape), 1)
    if isinstance(dim, str):
        has_names = isinstance(input, Named) or has_native_names(input)
        return position_of(extent, dim, input.names if has_names else (None,) * rank)  # type: ignore[union-attr]
    return wrapped_dim(extent, dim, rank)


def dim_beside_other(op: str, input: Tensor | Named, dim: Dim) -> Dim:
    """A dim of `input`, in a form that keeps its meaning once a second operand has added dims.

    Named operands are lined up by name, and plain ones from their last dims.
    """
    # The test for int comes first, since torch 2.11 cannot trace hasattr on a symbolic one.
    if isinstance(dim, (str, bool)) or not (isinstance(dim, int) or hasattr(dim, "__index__")):
        return dim  # The op resolves a name, and refuses anything else.
    position, rank = operator.index(dim), len(input.shape)
    count = max(rank, 1)
    if not -count <= position < count:
        raise IndexError(
            f"{op}(): dim must be one of the input's, in [{-count}, {count - 1}], but is {position}"
        )
    has_names = rank > 0 and (isinstance(input, Named) or has_native_names(input))
    name: str | None = input.names[position] if has_names else None  # type: ignore[union-attr]
    return position % count - count if name is None else name


def check(extent: str, name: str, value: float, rule: str, holds: Callable[[float], bool]) -> None:
    """Raises unless `value` is a number for which `holds` is true. `rule` says that in words."""
    if not isinstance(value, (int, float)) and as_number(value) is None:
        raise TypeError(f"{extent}(): {name} must be a number, not {type(value).__name__}")
    if not holds(value):
        raise ValueError(f"{extent}(): {name} must be {rule}, but is {value}")


def check_values(
    values: Tensor,
    holds: Callable[[Tensor], Any],
    rule: str,
    error: type[Exception] = ValueError,
) -> None:
    """Raises unless every value holds. On a GPU and in a compiled graph it asserts instead."""
    values = (values if is_compiling() else torch.func.debug_unwrap(values)).detach()
    if not can_look_at(values):
        assert_all(holds(values), rule)
    elif (wrong := values[~holds(values)]).numel() > 0:
        raise error(f"{rule}, but has the value {wrong[0].item()}")
