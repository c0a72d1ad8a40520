"""Refuses second derivatives on a torch whose DTensor would leave dimwise's terms out of them.

Before 2.13, the backward pass of `DTensor.to_local()` detaches its result. The first derivative is
right, also with `create_graph=True`, so the error waits until that is differentiated.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dispatch import as_list, for_each

DETACHES_GRADIENTS = torch.__version__ < "2.13.0.dev0"


class _Refusal(torch.autograd.Function):
    """Gives a value that depends on the sources, and raises if it is differentiated."""

    @staticmethod
    def forward(ctx: Any, op: str, value: Tensor, *sources: Tensor) -> Tensor:
        ctx.op = op
        return value.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        raise RuntimeError(
            f"{ctx.op}(): a second derivative through a DTensor needs torch 2.13 or later, but "
            f"torch {torch.__version__} is installed. Upgrade it, or pass plain tensors"
        )


def _link_to(op: str, *sources: Tensor) -> Tensor:
    """An empty tensor that leads autograd to the sources without keeping their memory."""
    link: Tensor = _Refusal.apply(op, torch.empty(0), *sources)
    return link


class _Operands(torch.autograd.Function):
    """Passes a call's operands through, and makes their gradients refuse to be differentiated."""

    @staticmethod
    def forward(ctx: Any, op: str, links: list[Tensor], *operands: Tensor) -> Any:
        ctx.op, ctx.links = op, links
        ctx.set_materialize_grads(False)
        return operands

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        links = ctx.links[:]
        del ctx.links[1:]  # A later backward pass needs only the link to the operands.
        tied = [None if grad is None else _Refusal.apply(ctx.op, grad, *links) for grad in grads]
        return None, None, *tied


def _link_gradient(op: str, links: list[Tensor], grad: Tensor | None) -> None:
    if grad is not None and grad.requires_grad:
        links.append(_link_to(op, grad))


def refusing_second_derivatives(
    op: str, compute: Callable[[dict[str, Any]], Any], options: dict[str, Any]
) -> Any:
    """`compute(options)`, with gradients that raise if they are differentiated."""
    values = (item for value in options.values() for item in as_list(value))
    operands = {id(x): x for x in values if isinstance(x, Tensor) and x.requires_grad}
    if not (operands and torch.is_grad_enabled()):
        return compute(options)

    links = [_link_to(op, *operands.values())]
    passed = dict(zip(operands, _Operands.apply(op, links, *operands.values()), strict=True))
    results = compute(
        {name: for_each(lambda x: passed.get(id(x), x), value) for name, value in options.items()}
    )
    for result in as_list(results):
        if result.requires_grad:
            result.register_hook(partial(_link_gradient, op, links))
    return results
