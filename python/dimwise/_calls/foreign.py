"""Hands nested, masked and quantized tensors to torch, since dimwise has no kernels for them."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.masked import MaskedTensor

from dimwise._core.registry import Traits
from dimwise._core.torch_internals import DisableTorchFunction

# The arguments that torch lacks, with their defaults. Any other value is an error.
_NOT_IN_TORCH = {
    **dict.fromkeys(("weights", "aweights", "mean"), None),
    **dict.fromkeys(("reverse", "exclusive", "periodic"), False),
}


def has_foreign(operands: list[object]) -> bool:
    # Reading these properties must not reach the __torch_function__ of subclasses and modes.
    with nullcontext() if is_compiling() else DisableTorchFunction():
        return any(
            isinstance(value, MaskedTensor) or value.is_nested or value.is_quantized
            for value in operands
            if isinstance(value, Tensor)
        )


def _function_in_torch(traits: Traits) -> Any:
    found: Any = torch
    for name in (traits.in_torch or traits.name).split("."):
        found = getattr(found, name, None)
    return found


def call_in_torch(traits: Traits, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    reason = f"{traits.name}(): nested, masked and quantized tensors go to torch, which has no"
    function = _function_in_torch(traits)
    if function is None:
        raise NotImplementedError(f"{reason} such op")
    for name, default in _NOT_IN_TORCH.items():
        if kwargs.get(name, default) is not default:
            raise NotImplementedError(f"{reason} argument '{name}' for it")
    return function(*args, **{name: kwargs[name] for name in kwargs if name not in _NOT_IN_TORCH})
