"""dimwise's functions on DTensors. This is imported when the first one appears."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from dimwise._dispatch import as_list, for_each
from dimwise._distributed import lines
from dimwise._distributed.reductions import MERGES, Reduction
from dimwise._distributed.shards import Shards, as_dtensor

__all__ = ["call_distributed"]

_Function = Callable[..., Any]


def _on_meta(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return torch.empty(
        value.shape, dtype=value.dtype, device="meta", requires_grad=value.requires_grad
    ).clone()


def _dims(op: str, dim: Any, rank: int) -> tuple[int, ...]:
    if dim is None or (not as_list(dim) and op not in ("any", "all", "gradient")):
        return tuple(range(rank))
    return tuple(operator.index(d) % rank for d in as_list(dim)) if rank else ()


def _local_options(
    shards: Shards, options: dict[str, Any], dims: tuple[int, ...]
) -> dict[str, Any]:
    """With this rank's part of each tensor besides the input."""
    rank, local = len(shards.shape), {}
    for name, value in options.items():
        local[name] = value
        if isinstance(value, Tensor) and name not in ("dim", "correction", "spacing", "p", "ord"):
            spans = [
                d for d in range(rank) if name != "initial" or value.dim() == rank or d not in dims
            ]
            # A known mean is used only once the states are merged, alike on every rank.
            alike = dims if name == "mean" else ()
            local[name] = shards.local_part(value, spans[len(spans) - value.dim() :], alike)
            if name in ("weights", "aweights"):  # so that the sizes of a shard draw no warning
                local[name] = local[name][(None,) * (rank - value.dim())]
    return local


def _gradient(
    function: _Function, x: DTensor, options: dict[str, Any], described: Any
) -> tuple[Tensor, ...]:
    shards, dims, spacing = (
        Shards(x),
        _dims("gradient", options["dim"], x.dim()),
        options["spacing"],
    )
    spacings = (
        spacing
        if isinstance(spacing, (tuple, list))
        else [1 if spacing is None else spacing] * len(dims)
    )
    results = []
    for dim, given, like in zip(dims, spacings, described, strict=True):
        step = given
        if isinstance(given, Tensor):
            step = shards.local_part(given, [-1]) if given.dim() else given.item()
        if shards.splits((dim,)):
            local = lines.gradient(shards, dim, step, options["edge_order"])
        else:
            (local,) = function(
                shards.local, spacing=[step], dim=dim, edge_order=options["edge_order"]
            )
        results.append(shards.result(local, like, ()))
    return tuple(results)


def _compute(
    function: _Function,
    op: str,
    subject: str,
    x: DTensor,
    options: dict[str, Any],
    described: Any,
    reduces: bool,
) -> Any:
    if op == "gradient":
        return _gradient(function, x, options, described)
    likes, dims = as_list(described), _dims(op, options.get("dim"), x.dim())
    weights = options.get("weights")
    # Indices would need their shard's place, and the derivative by a weight more than its state.
    has_merge = op in MERGES and len(likes) == (2 if op.endswith(("_mean", "minmax")) else 1)
    has_merge &= (
        weights is None or op == "sum" or not (weights.requires_grad and torch.is_grad_enabled())
    )
    has_merge &= options.get("aweights") is None
    shards = Shards(x, whole_dims=() if has_merge or op in lines.SCANS else dims)
    options = _local_options(shards, options, dims)

    if not shards.splits(dims):
        results = as_list(function(**{subject: shards.local}, **options))
    elif op in lines.SCANS:
        results = [lines.scan(op, shards, dims[0], options, likes[0].dtype)]
    else:
        results = MERGES[op](Reduction(op, shards, dims, options, likes[0].dtype))
    spread = [
        shards.result(r, like, dims if reduces else ())
        for r, like in zip(results, likes, strict=True)
    ]
    return spread[0] if isinstance(described, Tensor) else type(described)(spread)


def _subject_of_recurrence(options: dict[str, Any], shape: torch.Size) -> str:
    """The argument that the result is sharded like. It is given the result's shape."""
    for name in ("b", "a"):
        if isinstance(options[name], Tensor) and options[name].shape == shape:
            return name
    options["b"] = options["b"].expand(shape)
    return "b"


def call_distributed(function: _Function, op: str, reduces: bool, given: dict[str, Any]) -> Any:
    """`given` has the function's arguments by name, and some of them are DTensors."""
    bound = inspect.signature(function).bind(**given)
    bound.apply_defaults()
    options = dict(bound.arguments)
    is_binary = op in ("max", "min") and any(
        isinstance(options[k], Tensor) for k in ("dim", "other")
    )
    if op == "sqrt" or is_binary:
        return function(**given)

    # On the whole shapes first, so that every rank refuses a bad call before any of them waits.
    described = function(**{name: for_each(_on_meta, value) for name, value in given.items()})
    if isinstance(options.get("dim"), bool):  # var(x, False)
        options["dim"], options["unbiased"] = None, options["dim"]
    subject = _subject_of_recurrence(options, described.shape) if "b" in options else "input"
    tensors = [item for value in given.values() for item in as_list(value)]
    mesh = next(item.device_mesh for item in tensors if isinstance(item, DTensor))
    x, out = as_dtensor(options.pop(subject), mesh), options.pop("out", None)
    if op.endswith("_"):
        op, out, x = op[:-1], given["input"], as_dtensor(x.clone(), mesh)
        function = getattr(inspect.getmodule(function), op)
    if options.get("p") == "nuc":
        shards = Shards(x, whole_dims=tuple(range(x.dim())))
        result = shards.result(function(shards.local, **options), described, ())
    else:
        if out is not None and options.get("dtype", True) is None and "norm" not in op:
            options["dtype"] = out.dtype
        _check_outs(op, as_list(out) if out is not None else [], as_list(described))
        result = _compute(function, op, subject, x, options, described, reduces)
    if out is None:
        return result
    outs = [
        target.copy_(value) for target, value in zip(as_list(out), as_list(result), strict=True)
    ]
    return outs[0] if isinstance(result, Tensor) else type(result)(outs)


def _check_outs(op: str, outs: list[Tensor], described: list[Tensor]) -> None:
    for out, like in zip(outs, described, strict=False):
        if not isinstance(out, DTensor) or out.shape != like.shape:
            raise RuntimeError(f"{op}(): out must be a DTensor of shape {tuple(like.shape)}")
