"""Reductions and scans along sharded dims.

A rank calls the ordinary function on its shard. Below autograd, each op along a sharded dim becomes
the shard's state, an exchange of states, and their merge. The same goes for the ops that backward
is made of, so no op has code of its own here. csrc/glue/autograd/part.h is the other half.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dimwise._core.extension import _C
from dimwise._core.registry import by_name, find_overload, traits
from dimwise._core.torch_internals import TorchDispatchMode, is_composite
from dimwise._distributed.halos import delayed
from dimwise._distributed.shards import Shards


class _Collective(TorchDispatchMode):
    """Makes dimwise's reductions and scans of a shard those of the whole tensor."""

    def __init__(self, shards: Shards) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.shards = shards

    def run(self, body: Callable[[], None]) -> None:
        with self:
            body()

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.namespace != "dimwise":
            return op(*args, **kwargs)
        # In inference mode, composite ops arrive here without having been decomposed.
        if is_composite(op):
            with self:
                return op.decompose(*args, **kwargs)
        name = op.name().partition("::")[2]
        if traits(name).has_state:
            dims = traits(name).dims(by_name(op, args, kwargs).get("dim"), len(self.shards.shape))
            if self.shards.splits(dims):
                return self._by_states(op, name, dims, args, kwargs)
        return op(*args, **kwargs)

    def _by_states(
        self, op: Any, name: str, dims: tuple[int, ...], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        # A derivative's operands may be broadcast along the other dims, so those count as
        # unsharded.
        operands = itertools.takewhile(torch.is_tensor, args)
        whole = list(torch.broadcast_shapes(*(operand.shape for operand in operands)))  # type: ignore[no-untyped-call]
        origin = [0] * len(whole)
        for dim in dims:
            whole[dim], origin[dim] = self.shards.shape[dim], self.shards.span(dim).start

        def step(verb: str, *states: Tensor) -> Any:
            overload = find_overload(f"{verb}.{traits(name).state_overload}")
            return overload(*states, whole, origin, *args, **kwargs)

        states = self.shards.gather(dims, step("_state"))
        if traits(name).extent != "scan":
            return step("_finish", step("_merge", states))
        before = self.shards.here(dims[0])
        if traits(name).is_reversed(by_name(op, args, kwargs)):
            states, before = states.flip(0), len(states) - 1 - before
        carries = [step("_merge", states[:count]) for count in (before, before + 1)]
        return step("_finish", torch.cat(carries, -1))


def call_on_shard(
    function: Callable[..., Any], shards: Shards, dims: tuple[int, ...], arguments: dict[str, Any]
) -> Any:
    """Calls `function` on this rank's part of each tensor, and gives its part of the results."""
    return _C.call_on_part(
        functools.partial(function, **arguments),
        shards.shape,
        [shards.span(dim).start for dim in range(len(shards.shape))],
        [shards.here(dim) for dim in range(len(shards.shape))],
        shards.has_empty(dims),
        shards.gather,
        functools.partial(delayed, shards),
        _Collective(shards).run,
    )
