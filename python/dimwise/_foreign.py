"""Nested, masked and quantized tensors, which torch serves above the dispatcher or by other ops."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.masked import MaskedTensor

_ELSEWHERE: dict[str, Callable[..., Any]] = {
    "vector_norm": torch.linalg.vector_norm,
    "normalize": torch.nn.functional.normalize,
    "cumsum_": Tensor.cumsum_,
    "cumprod_": Tensor.cumprod_,
}
# The arguments that torch lacks, with the values that ask for nothing.
_OURS = {"weights": None, "aweights": None, "mean": None, "reverse": False, "exclusive": False}


def has_foreign(operands: list[object]) -> bool:
    # Asking must not show as a call to subclasses and modes.
    with nullcontext() if is_compiling() else torch._C.DisableTorchFunction():
        return any(
            isinstance(value, MaskedTensor) or value.is_nested or value.is_quantized
            for value in operands
            if isinstance(value, Tensor)
        )


def call_in_torch(op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    reason = f"{op}(): nested, masked and quantized tensors go to torch, which has no"
    function = _ELSEWHERE.get(op) or getattr(torch, op, None)
    if function is None:
        raise NotImplementedError(f"{reason} such op")
    for name, idle in _OURS.items():
        if kwargs.get(name, idle) is not idle:
            raise NotImplementedError(f"{reason} argument '{name}' for it")
    return function(*args, **{name: kwargs[name] for name in kwargs if name not in _OURS})
