"""dimwise's functions on DTensors. This is imported when the first one appears."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from dimwise._core.dispatch import as_list, for_each
from dimwise._core.positions import other_or_positions
from dimwise._core.registry import Traits, operators, traits
from dimwise._decompositions.tools import aligned_weights
from dimwise._distributed.first_order import DETACHES_GRADIENTS, refusing_second_derivatives
from dimwise._distributed.groups import GroupedCall, gathered_as_needed, on_groups
from dimwise._distributed.higher_order import with_defined_gradient, with_higher_derivatives
from dimwise._distributed.outside import absent_results
from dimwise._distributed.selection import on_selection
from dimwise._distributed.shards import Shards
from dimwise._distributed.states import call_on_shard
from dimwise._distributed.stencils import INTEGRALS, of_integrand, on_stencil
from dimwise._distributed.weights import check_not_negative, warn_of_light_weights
from dimwise._extents.ops import FUNCTIONS as OF_EXTENTS
from dimwise._functions import scans

__all__ = ["call_distributed"]

_Function = Callable[..., Any]

# A function counts if any overload has a state: `max` is a composite of `max.dim` or `amax`.
_WITH_STATE = {each.function for each in operators() if each.has_state}
_WEIGHTS = ("weights", "aweights")


def _on_meta(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return torch.empty(
        value.shape, dtype=value.dtype, device="meta", requires_grad=value.requires_grad
    ).clone()


def _run_on_meta(function: _Function, arguments: dict[str, Any]) -> Any:
    """Runs the function on the Meta device, which checks the call and gives the results' shapes."""
    return function(**{name: for_each(_on_meta, value) for name, value in arguments.items()})


def _check_outs(op: str, outs: list[Tensor], likes: list[Tensor]) -> None:
    for out, like in zip(outs, likes, strict=False):
        if not isinstance(out, DTensor) or out.shape != like.shape:
            raise RuntimeError(f"{op}(): out must be a DTensor of shape {tuple(like.shape)}")


def _has_state(op: str, options: dict[str, Any]) -> bool:
    """Whether the shards can exchange states for this call, and so need not be gathered."""
    has_both_weights = all(options.get(name) is not None for name in _WEIGHTS)
    return op in _WITH_STATE and options.get("p") != "nuc" and not has_both_weights


def _local_operand(
    op: Traits, shards: Shards, dims: tuple[int, ...], name: str, value: Tensor
) -> Tensor:
    """This rank's part of one tensor argument."""
    rank = len(shards.shape)
    lacks_dims = op.extent == "scan" and name == op.per_slice and value.dim() < rank
    along = [d for d in range(rank) if not (lacks_dims and d in dims)]
    # Each shard computes the whole gradient of a per-slice operand, so the shards' are not summed.
    alike = dims if name == op.per_slice else ()
    local = shards.local_part(value, along[len(along) - value.dim() :], alike)
    # 1-D weights could fit another dim of a shard by chance, so they get the full rank.
    if name in _WEIGHTS and value.dim():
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
    """Runs a reduction or scan on the shards. The results have the shapes of `likes`."""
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


def _gathered_as_needed(
    op: Traits, shards: Shards, dims: tuple[int, ...], options: dict[str, Any]
) -> Shards:
    """Marks as whole the dims along which a reduction or scan cannot run on shards."""
    # The gradient of a moving statistic exchanges states in a kernel, which empty shards skip.
    if (op.extent_kind and shards.has_empty(dims)) or not _has_state(op.name, options):
        return shards.whole_along(dims)
    return shards


def _shards_of_result(
    op: Traits, shards: Shards, dims: tuple[int, ...], options: dict[str, Any], like: Tensor
) -> Shards:
    """How a result is sharded. A rank outside the mesh needs this, since it computes nothing."""
    if op.name in INTEGRALS:
        return of_integrand(shards, options).of_result(like, dims)
    if op.extent == "stencil":
        return shards.of_result(like)
    if op.extent == "group":
        shards = gathered_as_needed(op, shards, dims, options)
        if not op.drops_dim:
            return shards
        along = GroupedCall(OF_EXTENTS[op.name], op, shards, dims, options).dims_of_a_statistic()
    elif op.extent == "reduce":
        keeps = options.get("keepdim")
        along = [
            None if d in dims else d for d in range(len(shards.shape)) if keeps or d not in dims
        ]
    else:
        return _gathered_as_needed(op, shards, dims, options)
    # The dim of q comes first.
    return shards.rearranged([None] * (like.dim() - len(along)) + along, like.shape)


def _compute(function: _Function, op: Traits, described: Any, options: dict[str, Any]) -> Any:
    """Picks the method for the op's extent. `described` has the results on the Meta device."""
    likes = as_list(described)
    x, dim = options[op.subject], options.get("dim")
    values = (item for value in options.values() for item in as_list(value))
    distributed = [item for item in values if isinstance(item, DTensor)]
    mesh = distributed[0].device_mesh
    operands = [x, options[op.partner]] if op.partner else [x]
    shape = torch.broadcast_shapes(*(getattr(each, "shape", ()) for each in operands))  # type: ignore[no-untyped-call]
    shards = Shards.like(mesh, shape, *operands)
    dims = op.dims(None if isinstance(dim, bool) else dim, len(shape))  # var(x, False)
    if mesh.get_coordinate() is None:
        layouts = [(y, _shards_of_result(op, shards, dims, options, y)) for y in likes]
        spread = absent_results(layouts, distributed)
    elif op.extent == "stencil":
        return on_stencil(op, shards, dims, options, described)
    elif op.selects:
        spread = on_selection(function, op, shards, dims, options, likes)
    elif op.extent == "group":
        spread = on_groups(function, op, shards, dims, options, likes)
    else:
        options = options | {
            name: aligned_weights(options[name], shape, dims)
            for name in _WEIGHTS
            if options.get(name) is not None
        }
        shards = _gathered_as_needed(op, shards, dims, options)
        spread = _on_shards(function, op, shards, dims, options, likes)
    return spread[0] if isinstance(described, Tensor) else type(described)(spread)


def _results(function: _Function, op: str, options: dict[str, Any], described: Any) -> Any:
    compute = partial(_compute, function, traits(op), described)
    if DETACHES_GRADIENTS:
        return refusing_second_derivatives(op, compute, options)
    return compute(options)


def _options_for_outs(
    outs: list[Tensor], usual: list[Tensor], op: Traits, options: dict[str, Any]
) -> dict[str, Any]:
    """Adjusts the arguments so that the results are as precise as the dtypes of `outs` ask."""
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
    """Calls `function` with the arguments in `given`, of which some are DTensors."""
    bound = inspect.signature(function).bind(**given)
    bound.apply_defaults()
    options = dict(bound.arguments)
    is_binary = traits(op).binary and any(isinstance(options[k], Tensor) for k in ("dim", "other"))
    if traits(op).extent == "elementwise" or is_binary:
        return function(**given)

    # The call is checked on the whole shapes first, so that every rank refuses a bad one before any
    # rank waits in a collective.
    described = _run_on_meta(function, given)
    out = options.pop("out", None)
    if traits(op).partner == "other":  # A shard cannot number its own steps.
        options["other"] = other_or_positions(options["input"], options["other"], options["dim"])
    if functional := traits(op).in_place_of:
        op, function = functional, inspect.unwrap(getattr(scans, functional))
        out, options["input"] = options["input"], options["input"].clone()
    if out is None:
        return _results(function, op, options, described)

    _check_outs(op, as_list(out), as_list(described))
    usual = as_list(_run_on_meta(function, options))
    options = _options_for_outs(as_list(out), usual, traits(op), options)
    result = _results(function, op, options, _run_on_meta(function, options))
    outs = [
        target.copy_(value) for target, value in zip(as_list(out), as_list(result), strict=True)
    ]
    return outs[0] if isinstance(result, Tensor) else type(result)(outs)
