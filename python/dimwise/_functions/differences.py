"""diff and gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dimwise._calls.public import public
from dimwise._core.dispatch import OUT_FORM, Dim, Dims, as_list, as_number, call, call_one


def as_edge(input: Tensor, edge: Any) -> Any:
    """A number becomes a 0-dim tensor, of the dtype that `input + edge` has."""
    number = as_number(edge)
    if number is None or not isinstance(input, Tensor):
        return edge
    dtype = (torch.empty(0, dtype=input.dtype, device="meta") + number).dtype
    return torch.full((), number, dtype=dtype, device=input.device)


@public
def diff(
    input: Tensor,
    n: int = 1,
    dim: Dim = -1,
    prepend: Tensor | complex | None = None,
    append: Tensor | complex | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The `n`-th forward difference along `dim`, in one pass. For bool it is the exclusive or.

    Args:
        input: Any dtype, with at least one dim.
        n: How many times to difference. The result is shorter by as much.
        dim: The dim to run along.
        prepend: Values that come before `input`: a tensor of its shape but for `dim`, or a number.
        append: Values that come after `input`, in the same form.
        out: Where to write the result.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.diff(x, prepend=0)
    tensor([ 1.,  2., -1.,  4.])
    """
    if prepend is not None or append is not None:
        prepend, append = as_edge(input, prepend), as_edge(input, append)
    return call_one("diff", out, input, n, dim, prepend, append)


def _is_coordinates(spacing: object) -> bool:
    return isinstance(spacing, Tensor) and spacing.dim() > 0


def _overload_for(spacing: Any) -> tuple[str, tuple[Any, ...]]:
    """The overload of `gradient` that takes this spacing, and its arguments for it."""
    if _is_coordinates(spacing):
        spacing = [spacing]
    if not isinstance(spacing, (tuple, list)):
        return "gradient", (spacing,)
    if len({_is_coordinates(item) for item in spacing}) < 2:
        are_tensors = spacing and all(isinstance(item, Tensor) for item in spacing)
        return "gradient.coordinates" if are_tensors else "gradient.steps", (spacing,)
    if any(isinstance(item, Tensor) and item.requires_grad and item.dim() == 0 for item in spacing):
        raise TypeError("gradient(): a step in spacing cannot require grad; give its coordinates")
    coordinates = [item if _is_coordinates(item) else None for item in spacing]
    return "gradient.mixed", (
        coordinates,
        [1 if _is_coordinates(item) else item for item in spacing],
    )


@public
def gradient(
    input: Tensor,
    *,
    spacing: complex | Tensor | Sequence[complex | Tensor] | None = None,
    dim: Dims = None,
    edge_order: int = 1,
    periodic: bool | Sequence[bool] = False,
    out: Sequence[Tensor] | Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The derivative of sampled values along each of `dim`, by central differences.

    Args:
        input: Any dtype but bool and uint8. Integers give the default float dtype.
        spacing: The step between samples (1 by default), or a list that has a step or a 1-D
            tensor of coordinates for each dim. For one dim, the coordinates need no list.
        dim: One dim or several. `None` means all of them.
        edge_order: The order of the one-sided differences at both ends: 1 or 2.
        periodic: Whether a dim's ends are neighbours, so that it has central differences there
            too: a bool, or one for each dim. Such a dim needs a step, not coordinates.
        out: A tensor for each dim, to write the results to.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.gradient(x, spacing=0.5)
    (tensor([4., 1., 3., 8.]),)
    """
    op, spacings = _overload_for(spacing)
    cycles = None if periodic is False else as_list(periodic)
    if out is None:
        return tuple(call(op, input, *spacings, dim, edge_order, cycles))
    outs = [out] if isinstance(out, Tensor) else out
    call(OUT_FORM[op], input, *spacings, dim, edge_order, cycles, outs)
    return tuple(outs)
