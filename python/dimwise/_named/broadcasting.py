"""Broadcasting several operands together by the names of their dims."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from dimwise._named.names import Names, joined
from dimwise._named.tensor import Named, broadcastable, wrap


def joint_names(values: Sequence[Any]) -> Names:
    """The names of the broadcast result. It refuses a plain tensor that has dims."""
    names: Names = ()
    plain = None
    for value in values:
        if isinstance(value, Named):
            names = joined(names, value._names) if names and names != value._names else value._names
        elif isinstance(value, Tensor) and value.dim() > 0:
            plain = value
    if plain is not None:
        raise RuntimeError(
            f"Named: cannot line up a plain tensor of shape {tuple(plain.shape)} with {names}; "
            "wrap it in Named"
        )
    return names


def check_sizes(values: Sequence[Any]) -> None:
    """Called after an op has failed, to report a size mismatch by the dim's name."""
    sizes: dict[str, int] = {}
    for value in values:
        for name, size in value.sizes.items() if isinstance(value, Named) else ():
            if size != 1 and sizes.setdefault(name, size) != size:
                raise RuntimeError(
                    f"Named: dim {name!r} has size {sizes[name]} on one side, {size} on the other"
                ) from None


def combine(function: Callable[[Any, Any], Tensor], left: Any, right: Any) -> Named:
    """Applies an elementwise function to two operands. The dims of `left` come first."""
    if isinstance(left, Named) and isinstance(right, Named):
        names, a, b = left._names, left._view, right._view
        if names != right._names:
            names = joined(names, right._names)
            a, b = broadcastable("Named", left, names), broadcastable("Named", right, names)
    else:
        names = joint_names((left, right))
        a, b = (left._view, right) if isinstance(left, Named) else (left, right._view)
    try:
        return wrap(function(a, b), names)
    except RuntimeError:
        check_sizes((left, right))
        raise
