"""Second and higher derivatives along sharded dims.

A backward pass that exchanges states records a graph that lacks the other ranks' terms. So with
`create_graph=True`, the call is repeated on the gathered dim and that is differentiated instead.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from dimwise._distributed.call import Call


class _Fork(torch.autograd.Function):
    """Passes gradients to the sharded results, or under `create_graph` to the gathered call."""

    @staticmethod
    def forward(ctx: Any, gathered: Any, names: list[str], *tensors: Tensor) -> Any:
        results, operands = tensors[: -len(names)], tensors[-len(names) :]
        ctx.gathered, ctx.names = gathered, names
        ctx.save_for_backward(*operands)
        ctx.set_materialize_grads(False)
        return tuple(result.detach() for result in results)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        used = [i for i, grad in enumerate(grads) if grad is not None]
        if not (torch.is_grad_enabled() and used):
            return None, None, *grads, *[None] * len(ctx.names)

        # As views, so that a tensor which is given twice gets each gradient once.
        operands = {n: x.view_as(x) for n, x in zip(ctx.names, ctx.saved_tensors, strict=True)}
        wanted = {name: x for name, x in operands.items() if x.requires_grad}
        results = ctx.gathered(**operands)
        found = torch.autograd.grad(
            [results[i] for i in used],
            list(wanted.values()),
            [grads[i] for i in used],
            create_graph=True,
            allow_unused=True,
        )
        by_name = dict(zip(wanted, found, strict=True))
        return None, None, *[None] * len(grads), *map(by_name.get, ctx.names)


class _Defined(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad  # Autograd has replaced a missing gradient by zeros.


def with_defined_gradient(local: Tensor) -> Tensor:
    """Gives a shard a gradient of zeros where `_Fork` sends none, as `redistribute` needs one."""
    return cast("Tensor", _Defined.apply(local)) if local.requires_grad else local


def with_higher_derivatives(
    results: list[Tensor], operands: dict[str, Tensor], call: Call, run: Callable[[Call], Any]
) -> list[Tensor]:
    """Adds higher derivatives to this rank's `results`, which `run` computes from `call`."""
    if not any(result.requires_grad for result in results):
        return results
    # The operands are left to autograd to save, so that backward frees them.
    call = replace(call, options=call.options | dict.fromkeys(operands))
    is_reduced = call.op.extent == "reduce" or call.op.drops_dim

    def gathered(**saved: Tensor) -> list[Tensor]:
        wholes = run(replace(call.whole_along(call.dims), options=call.options | saved))
        return [x.to_local() if is_reduced else call.shards.local_part(x) for x in wholes]

    return list(_Fork.apply(gathered, list(operands), *results, *operands.values()))
