"""What a call needs if Python composes it from several ops: names, shards, `out` and its checks."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dimwise._calls.public import is_dtensor
from dimwise._core.dispatch import as_list, as_number, check_storages, for_each
from dimwise._core.registry import Traits
from dimwise._named import Named, has_native_names
from dimwise._named.calls import call_with_names, call_with_native_names
from dimwise._named.tensor import as_named, unwrapped


def plain(value: Any) -> Any:
    """A whole tensor without names. Anything else stays."""
    value = unwrapped(as_named(value))
    return value.full_tensor() if is_dtensor(value) else value


def without_names(function: Callable[..., Any], traits: Traits, arguments: dict[str, Any]) -> Any:
    """Calls `function` with tensors and dims that have no names, and names its results."""
    if any(has_native_names(value) for value in arguments.values()):
        return call_with_native_names(function, traits, arguments)
    has_names = any(isinstance(value, Named) for value in arguments.values())
    if has_names or any(isinstance(dim, str) for dim in as_list(arguments["dim"])):
        return call_with_names(function, traits, arguments)
    return function(**arguments)


def delivered(op: str, results: Any, operands: Sequence[Any], out: Any) -> Any:
    """Makes results that every rank has computed whole into the kind that the caller expects."""
    results = for_each(lambda result: result.contiguous(), results)
    if sharded := [x for x in operands if is_dtensor(x)]:
        results = for_each(lambda result: _sharded_as(sharded[0], result), results)
    if out is None:
        return results
    if isinstance(results, Tensor):
        return _written(results, checked_out(op, out, results.dtype))
    if not isinstance(out, (tuple, list)) or len(out) != len(results):
        raise TypeError(f"{op}(): argument 'out' must be a tuple of {len(results)} Tensors")
    outs = [checked_out(op, each, y.dtype) for each, y in zip(out, results, strict=True)]
    if outs[0] is outs[1]:
        raise RuntimeError(f"{op}(): the tensors of out must not overlap")
    return type(results)([_written(y, each) for y, each in zip(results, outs, strict=True)])


def checked_out(op: str, out: Any, dtype: torch.dtype) -> Tensor:
    if not isinstance(out, Tensor):
        raise TypeError(f"{op}(): out must be a Tensor, not {type(out).__name__}")
    if out.dtype != dtype:
        raise RuntimeError(f"{op}(): out must have the dtype {dtype}, but has {out.dtype}")
    check_storages(op, out=out)
    return out


def _written(result: Tensor, out: Tensor) -> Tensor:
    # Unlike copy_(), this resizes `out` and refuses a derivative, as every other out= does.
    return torch.mul(result, True, out=out)


def _sharded_as(like: Any, whole: Tensor) -> Tensor:
    """A DTensor that is sharded as an operand is, along the dims in which their sizes agree."""
    from torch.distributed.tensor import DTensor, Replicate, Shard  # noqa: PLC0415 (slow)

    added = whole.dim() - like.dim()
    placements = [
        Shard(p.dim + added)
        if type(p) is Shard and added >= 0 and whole.shape[p.dim + added] == like.shape[p.dim]
        else Replicate()
        for p in like.placements
    ]
    replicated = DTensor.from_local(whole, like.device_mesh, [Replicate()] * len(placements))
    return replicated.redistribute(placements=placements)


def checked_fill(op: str, fill_value: Any, dtype: torch.dtype | None = None) -> Any:
    """The fill value as a Python number, which `dtype` must be able to hold, or None."""
    if fill_value is None:
        return None
    number = as_number(fill_value)
    if number is None or (isinstance(number, complex) and not (dtype and dtype.is_complex)):
        raise TypeError(
            f"{op}(): fill_value must be a real number, not {type(fill_value).__name__}"
        )
    if dtype is None or dtype.is_floating_point or dtype.is_complex:
        return number
    limits = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if not (limits[0] <= number <= limits[1] and number == int(number)):
        raise ValueError(f"{op}(): fill_value is {number}, which {dtype} cannot hold")
    return int(number)


def lined_up(op: str, name: str, weights: Any, x: Tensor, dims: Sequence[int]) -> Tensor:
    """Checks real weights, and expands them to x. 1-D ones that fit the one dim run along it."""
    if not isinstance(weights, Tensor):
        raise TypeError(f"{op}(): {name} must be a Tensor, not {type(weights).__name__}")
    check_storages(op, **{name: weights})
    if weights.is_complex():
        raise RuntimeError(f"{op}(): {name} must be real, but is {weights.dtype}")
    if weights.device != x.device:
        raise RuntimeError(f"{op}(): {name} is on {weights.device}, but input is on {x.device}")
    after = x.dim() - 1 - dims[0] % x.dim() if len(dims) == 1 and x.dim() > 0 else 0
    if weights.dim() == 1 and after > 0 and 1 != weights.shape[0] == x.shape[dims[0]]:
        if weights.shape[0] == x.shape[-1]:
            raise RuntimeError(
                f"{op}(): 1-D {name} fit both dim and the last dim. Say which is meant, with "
                f"{name}[:, None] or {name}[None]"
            )
        weights = weights[(slice(None),) + (None,) * after]
    sizes = zip(reversed(weights.shape), reversed(x.shape), strict=False)
    if weights.dim() > x.dim() or any(n != 1 and n != m for n, m in sizes):
        raise RuntimeError(
            f"{op}(): {name} must broadcast to the input's shape, {tuple(x.shape)}, "
            f"but has shape {tuple(weights.shape)}"
        )
    expanded: Tensor = weights.expand(x.shape)
    return expanded


def as_mask(op: str, weights: Tensor) -> Tensor:
    if weights.dtype != torch.bool:
        raise TypeError(f"{op}(): weights must be a bool mask, but is {weights.dtype}")
    return weights
