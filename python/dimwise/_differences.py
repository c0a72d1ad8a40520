"""diff and gradient."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from dimwise._dispatch import Dim, Dims, call, call_one
from dimwise._public import public


def _as_edge(input: Tensor, edge: Any) -> Any:
    """A number becomes a 0-dim tensor, of the dtype that `input + edge` has."""
    if isinstance(edge, Number) and hasattr(edge, "item"):  # one of NumPy's
        edge = edge.item()
    if not isinstance(edge, (int, float, complex)) or not isinstance(input, Tensor):
        return edge
    dtype = (torch.empty(0, dtype=input.dtype, device="meta") + edge).dtype
    return torch.full((), edge, dtype=dtype, device=input.device)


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
    """
    if prepend is not None or append is not None:
        prepend, append = _as_edge(input, prepend), _as_edge(input, append)
    return call_one("diff", out, input, n, dim, prepend, append)


@public
def gradient(
    input: Tensor,
    *,
    spacing: complex | Tensor | Sequence[complex] | Sequence[Tensor] | None = None,
    dim: Dims = None,
    edge_order: int = 1,
    out: Sequence[Tensor] | Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The derivative of sampled values along each of `dim`, by central differences.

    Args:
        input: Any dtype but bool and uint8. Integers give the default float dtype.
        spacing: The step between samples (1 by default), a list with a step for each dim, or a
            list with a 1-D tensor of coordinates for each dim.
        dim: One dim or several. `None` means all of them.
        edge_order: The order of the one-sided differences at both ends: 1 or 2.
        out: A tensor for each dim, to write the results to.
    """
    if not isinstance(spacing, (tuple, list)):
        op, out_op = "gradient", "gradient.out"
    elif spacing and isinstance(spacing[0], Tensor):
        op, out_op = "gradient.coordinates", "gradient.coordinates_out"
    else:
        op, out_op = "gradient.steps", "gradient.steps_out"
    if out is None:
        return tuple(call(op, input, spacing, dim, edge_order))
    outs = [out] if isinstance(out, Tensor) else out
    call(out_op, input, spacing, dim, edge_order, outs)
    return tuple(outs)
