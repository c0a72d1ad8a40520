"""dimwise's functions on DTensors. This is imported when the first one appears."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from dimwise._calls.composing import delivered, plain
from dimwise._core.dispatch import as_list, for_each
from dimwise._core.positions import other_or_positions
from dimwise._core.registry import Traits, operators, traits
from dimwise._decompositions.tools import aligned_weights
from dimwise._distributed.call import Call
from dimwise._distributed.first_order import DETACHES_GRADIENTS, refusing_second_derivatives
from dimwise._distributed.groups import gathered_as_needed, on_groups
from dimwise._distributed.higher_order import with_defined_gradient, with_higher_derivatives
from dimwise._distributed.outside import absent_results
from dimwise._distributed.selection import on_selection
from dimwise._distributed.shards import Shards
from dimwise._distributed.states import call_on_shard
from dimwise._distributed.stencils import INTEGRALS, of_integrand, on_stencil
from dimwise._distributed.weights import check_not_negative, warn_of_light_weights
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


def _local_operand(call: Call, name: str, value: Tensor) -> Tensor:
    """This rank's part of one tensor argument."""
    op, dims, rank = call.op, call.dims, len(call.shards.shape)
    lacks_dims = op.extent == "scan" and name == op.per_slice and value.dim() < rank
    along = [d for d in range(rank) if not (lacks_dims and d in dims)]
    # Each shard computes the whole gradient of a per-slice operand, so the shards' are not summed.
    alike = dims if name == op.per_slice else ()
    local = call.shards.local_part(value, along[len(along) - value.dim() :], alike)
    # 1-D weights could fit another dim of a shard by chance, so they get the full rank.
    if name in _WEIGHTS and value.dim():
        return local[(None,) * (rank - value.dim())]
    return local


def _on_shards(call: Call) -> list[DTensor]:
    """Runs a reduction or scan on the shards."""
    op, shards, dims, options = call.op, call.shards, call.dims, call.options
    operands = {
        name: value
        for name, value in options.items()
        if name in (op.subject, *op.broadcasts) and isinstance(value, Tensor)
    }
    local = {name: _local_operand(call, name, x) for name, x in operands.items()}
    if shards.splits(dims):
        if "aweights" in options:
            check_not_negative(call.function, options)
        arguments = options | {name: with_defined_gradient(x) for name, x in local.items()}
        results = as_list(call_on_shard(call.function, shards, dims, arguments))
        if "weights" in options and "correction" in op.defaults:
            warn_of_light_weights(call, arguments, results[0])
        results = with_higher_derivatives(results, operands, call, _on_shards)
    else:
        results = as_list(call.function(**options | local))
    reduced = dims if op.extent == "reduce" else ()
    return [shards.result(x, like, reduced) for x, like in zip(results, call.likes, strict=True)]


def _gathered_as_needed(call: Call) -> Call:
    """Marks as whole the dims along which a reduction or scan cannot run on shards."""
    # The gradient of a moving statistic exchanges states in a kernel, which empty shards skip.
    skips_a_kernel = call.op.extent_kind and call.shards.has_empty(call.dims)
    if skips_a_kernel or not _has_state(call.op.name, call.options):
        return call.whole_along(call.dims)
    return call


def _shards_of_result(call: Call, like: Tensor) -> Shards:
    """How a result is sharded. A rank outside the mesh needs this, since it computes nothing."""
    op = call.op
    if op.name in INTEGRALS:
        return of_integrand(call).of_result(like, call.dims)
    if op.extent == "stencil":
        return call.shards.of_result(like)
    call = gathered_as_needed(call) if op.extent == "group" else _gathered_as_needed(call)
    is_reduced = op.extent == "reduce" or op.drops_dim
    return call.shards_of_a_statistic(like) if is_reduced else call.shards


def _compute(function: _Function, op: Traits, described: Any, options: dict[str, Any]) -> Any:
    """Picks the method for the op's extent. `described` has the results on the Meta device."""
    x, dim = options[op.subject], options.get("dim")
    values = (item for value in options.values() for item in as_list(value))
    distributed = [item for item in values if isinstance(item, DTensor)]
    mesh = distributed[0].device_mesh
    operands = [x, options[op.partner]] if op.partner else [x]
    shape = torch.broadcast_shapes(*(getattr(each, "shape", ()) for each in operands))  # type: ignore[no-untyped-call]
    shards = Shards.like(mesh, shape, *operands)
    dims = op.dims(None if isinstance(dim, bool) else dim, len(shape))  # var(x, False)
    call = Call(function, op, shards, dims, options, as_list(described))
    if mesh.get_coordinate() is None:
        spread = absent_results([(y, _shards_of_result(call, y)) for y in call.likes], distributed)
    elif op.extent == "stencil":
        spread = on_stencil(call)
    elif op.selects and not op.ranks:
        spread = on_selection(call)
    elif op.extent == "group":
        spread = on_groups(call)
    else:
        weights = [name for name in _WEIGHTS if options.get(name) is not None]
        aligned = {name: aligned_weights(options[name], shape, dims) for name in weights}
        spread = _on_shards(_gathered_as_needed(replace(call, options=options | aligned)))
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

    if traits(op).selects and options.get("weights") is not None:
        out = options.pop("out")
        whole = function(**{name: plain(value) for name, value in options.items()})
        return delivered(op, whole, list(options.values()), out)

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
