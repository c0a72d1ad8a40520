"""What the objects of `rolling`, `expanding`, `ewm` and `groupby` share."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dimwise._calls.public import for_any_tensor
from dimwise._core.dispatch import Dim, as_number, call_one, call_pair
from dimwise._core.registry import find_overload, operators
from dimwise._core.torch_internals import schema_of
from dimwise._named import Named, has_native_names


def _function_of(op: str) -> Callable[..., Any]:
    """A function that takes the arguments of the op's schema by name, and `out`."""
    schema = schema_of(find_overload(op))
    names = tuple("input" if formal.name == "self" else formal.name for formal in schema.arguments)
    pair = getattr(torch.return_types, op.partition("_")[2]) if len(schema.returns) == 2 else None

    def function(*, out: Any = None, **given: Any) -> Any:
        values = [given[name] for name in names]
        return call_one(op, out, *values) if pair is None else pair(call_pair(op, out, *values))

    function.__name__ = function.__qualname__ = op
    vars(function)["__signature__"] = inspect.Signature(
        [
            inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None)
            for n in (*names, "out")
        ]
    )
    return for_any_tensor(function)


FUNCTIONS = {
    traits.name: _function_of(traits.name)
    for traits in operators()
    if traits.form == "functional"
    and traits.name.startswith(("rolling_", "expanding_", "ewm_", "group_"))
}


def dim_of(extent: str, input: Tensor | Named, dim: Any) -> Any:
    if not isinstance(input, (Tensor, Named)):
        raise TypeError(f"{extent}(): input must be a Tensor or Named, not {type(input).__name__}")
    if dim is None and len(input.shape) > 1:
        raise TypeError(f"{extent}(): dim is required, since input has {len(input.shape)} dims")
    return -1 if dim is None else dim


def dim_beside_other(op: str, input: Tensor | Named, dim: Dim) -> Dim:
    """A dim of `input`, in a form that keeps its meaning once a second operand has added dims.

    Named operands are lined up by name, and plain ones from their last dims.
    """
    if isinstance(dim, (str, bool)) or not hasattr(dim, "__index__"):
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
    if as_number(value) is None:
        raise TypeError(f"{extent}(): {name} must be a number, not {type(value).__name__}")
    if not holds(value):
        raise ValueError(f"{extent}(): {name} must be {rule}, but is {value}")
