"""dimwise's functions on DTensors. This is imported when the first one appears."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from dimwise._core.dispatch import as_list, for_each
from dimwise._core.registry import Traits, operators, traits
from dimwise._decompositions.tools import aligned_weights
from dimwise._distributed.first_order import DETACHES_GRADIENTS, refusing_second_derivatives
from dimwise._distributed.groups import GroupedCall, on_groups, served
from dimwise._distributed.higher_order import with_defined_gradient, with_higher_derivatives
from dimwise._distributed.outside import absent_results
from dimwise._distributed.selection import on_selection
from dimwise._distributed.shards import Shards
from dimwise._distributed.states import call_on_shard
from dimwise._distributed.stencils import INTEGRALS, STENCILS, of_integrand
from dimwise._distributed.weights import check_not_negative, warn_of_light_weights
from dimwise._extents.ops import FUNCTIONS as OF_EXTENTS
from dimwise._functions import scans

__all__ = ["call_distributed"]

_Function = Callable[..., Any]

# One overload with a state will do: `max` is a composite that ends in `max.dim` or `amax`.
_WITH_STATE = {each.function for each in operators() if each.has_state}
_WEIGHTS = ("weights", "aweights")


def _on_meta(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return torch.empty(
        value.shape, dtype=value.dtype, device="meta", requires_grad=value.requires_grad
    ).clone()


def _describe(function: _Function, arguments: dict[str, Any]) -> Any:
    """The results on the Meta device, in their whole shapes."""
    return function(**{name: for_each(_on_meta, value) for name, value in arguments.items()})


def _check_outs(op: str, outs: list[Tensor], likes: list[Tensor]) -> None:
    for out, like in zip(outs, likes, strict=False):
        if not isinstance(out, DTensor) or out.shape != like.shape:
            raise RuntimeError(f"{op}(): out must be a DTensor of shape {tuple(like.shape)}")


def _has_state(op: str, options: dict[str, Any]) -> bool:
    has_both_weights = all(options.get(name) is not None for name in _WEIGHTS)
    return op in _WITH_STATE and options.get("p") != "nuc" and not has_both_weights


def _local_operand(
    op: Traits, shards: Shards, dims: tuple[int, ...], name: str, value: Tensor
) -> Tensor:
    rank = len(shards.shape)
    lacks_dims = op.extent == "scan" and name == op.per_slice and value.dim() < rank
    along = [d for d in range(rank) if not (lacks_dims and d in dims)]
    alike = dims if name == op.per_slice else ()  # each shard finds all of its gradient
    local = shards.local_part(value, along[len(along) - value.dim() :], alike)
    if name in _WEIGHTS and value.dim():  # so that a shard's sizes cannot suggest another dim
        return local[(None,) * (rank - value.dim())]
    return local


def _on_shards(
    function: _Function,
    op: Traits,
    shards: Shards,
    dims: tuple[int, ...],
    options: dict[str, Any],
    likes: list[Tensor],
) -> list[DTensor]:
    """A reduction's or scan's results, which have the shapes of `likes`."""
    operands = {
        name: value
        for name, value in options.items()
        if name in (op.subject, *op.broadcasts) and isinstance(value, Tensor)
    }
    settings = {name: value for name, value in options.items() if name not in operands}
    local = {name: _local_operand(op, shards, dims, name, x) for name, x in operands.items()}
    reduced = dims if op.extent == "reduce" else ()

    def gathered(**saved: Tensor) -> list[Tensor]:
        wholes = _on_shards(function, op, shards.whole_along(dims), dims, settings | saved, likes)
        return [each.to_local() if reduced else shards.local_part(each) for each in wholes]

    if shards.splits(dims):
        if "aweights" in options:
            check_not_negative(function, options)
        arguments = settings | {name: with_defined_gradient(x) for name, x in local.items()}
        results = as_list(call_on_shard(function, shards, dims, arguments))
        if "weights" in options and "correction" in op.defaults:
            warn_of_light_weights(function, shards, dims, arguments, results[0])
        results = with_higher_derivatives(results, operands, gathered)
    else:
        results = as_list(function(**settings, **local))
    return [shards.result(each, like, reduced) for each, like in zip(results, likes, strict=True)]


def _served(op: Traits, shards: Shards, dims: tuple[int, ...], options: dict[str, Any]) -> Shards:
    """With the dims gathered that a reduction or scan cannot take in shards."""
    # The gradient of a moving statistic exchanges states in a kernel, which empty shards skip.
    if (op.name in OF_EXTENTS and shards.has_empty(dims)) or not _has_state(op.name, options):
        return shards.whole_along(dims)
    return shards


def _shards_of_result(
    op: Traits, shards: Shards, dims: tuple[int, ...], options: dict[str, Any], like: Tensor
) -> Shards:
    """How the ranks of the mesh hold a result, for a rank that does not compute it."""
    if op.name in INTEGRALS:
        return of_integrand(shards, options).of_result(like, dims)
    if op.extent == "stencil":
        return shards.of_result(like)
    if op.extent == "group":
        shards = served(op, shards, dims, options)
        if not op.drops_dim:
            return shards
        along = GroupedCall(OF_EXTENTS[op.name], op, shards, dims, options).dims_of_a_statistic()
    elif op.extent == "reduce":
        keeps = options.get("keepdim")
        along = [
            None if d in dims else d for d in range(len(shards.shape)) if keeps or d not in dims
        ]
    else:
        return _served(op, shards, dims, options)
    return shards.rearranged([None] * (like.dim() - len(along)) + along, like.shape)  # q is first.


def _compute(function: _Function, op: str, described: Any, options: dict[str, Any]) -> Any:
    """`described` is what the function gives on the Meta device."""
    extent, likes = traits(op).extent, as_list(described)
    x, dim = options[traits(op).subject], options.get("dim")
    values = (item for value in options.values() for item in as_list(value))
    distributed = [item for item in values if isinstance(item, DTensor)]
    mesh = distributed[0].device_mesh
    partner = traits(op).partner
    operands = [x, options[partner]] if partner else [x]
    shape = torch.broadcast_shapes(*(getattr(each, "shape", ()) for each in operands))  # type: ignore[no-untyped-call]
    shards = Shards.like(mesh, shape, *operands)
    dims = traits(op).dims(None if isinstance(dim, bool) else dim, len(shape))  # var(x, False)
    if mesh.get_coordinate() is None:
        layouts = [(y, _shards_of_result(traits(op), shards, dims, options, y)) for y in likes]
        spread = absent_results(layouts, distributed)
    elif extent == "stencil":
        return STENCILS[op](shards, x, dims, options, described)
    elif traits(op).selects:
        spread = on_selection(function, traits(op), shards, dims, options, likes)
    elif extent == "group":
        spread = on_groups(function, traits(op), shards, dims, options, likes)
    else:
        options = options | {
            name: aligned_weights(options[name], shape, dims)
            for name in _WEIGHTS
            if options.get(name) is not None
        }
        shards = _served(traits(op), shards, dims, options)
        spread = _on_shards(function, traits(op), shards, dims, options, likes)
    return spread[0] if isinstance(described, Tensor) else type(described)(spread)


def _results(function: _Function, op: str, options: dict[str, Any], described: Any) -> Any:
    compute = partial(_compute, function, op, described)
    if DETACHES_GRADIENTS:
        return refusing_second_derivatives(op, compute, options)
    return compute(options)


def _computing_for(
    outs: list[Tensor], usual: list[Tensor], op: Traits, options: dict[str, Any]
) -> dict[str, Any]:
    """The arguments with which the results have the precision that `outs` would give them."""
    unusual = [out for out, like in zip(outs, usual, strict=True) if out.dtype != like.dtype]
    if not unusual or options.get("dtype") is not None:
        return options
    if "dtype" in options and op.out_sets_dtype:
        return options | {"dtype": outs[0].dtype}
    x = options[op.subject]
    are_inexact = any(out.is_floating_point() or out.is_complex() for out in unusual)
    if op.extent in ("reduce", "normalise") and are_inexact:
        return options | {"input": x.to(torch.complex128 if x.is_complex() else torch.float64)}
    return options


def call_distributed(function: _Function, op: str, given: dict[str, Any]) -> Any:
    """`given` has the function's arguments by name, and some of them are DTensors."""
    bound = inspect.signature(function).bind(**given)
    bound.apply_defaults()
    options = dict(bound.arguments)
    is_binary = traits(op).binary and any(isinstance(options[k], Tensor) for k in ("dim", "other"))
    if traits(op).extent == "elementwise" or is_binary:
        return function(**given)

    # On the whole shapes first, so that every rank refuses a bad call before any of them waits.
    described = _describe(function, given)
    out = options.pop("out", None)
    if functional := traits(op).in_place_of:
        op, function = functional, inspect.unwrap(getattr(scans, functional))
        out, options["input"] = options["input"], options["input"].clone()
    if out is None:
        return _results(function, op, options, described)

    _check_outs(op, as_list(out), as_list(described))
    usual = as_list(_describe(function, options))
    options = _computing_for(as_list(out), usual, traits(op), options)
    result = _results(function, op, options, _describe(function, options))
    outs = [
        target.copy_(value) for target, value in zip(as_list(out), as_list(result), strict=True)
    ]
    return outs[0] if isinstance(result, Tensor) else type(result)(outs)
