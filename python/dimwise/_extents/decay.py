"""The four ways to say how fast an ewm decays: checks one, and turns it into alpha."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from dimwise._calls.composing import plain
from dimwise._core.dispatch import Dim
from dimwise._extents.arguments import check, check_values, position_in
from dimwise._named import Named
from dimwise._named.names import without
from dimwise._named.tensor import aligned_with, as_named

Decay: TypeAlias = float | Tensor | Named

# Each test takes a number or a tensor.
_RULES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "alpha": ("above 0 and at most 1", lambda n: (n > 0) & (n <= 1)),
    "halflife": ("finite and above 0", lambda n: (n > 0) & (n < math.inf)),
    "span": ("finite and at least 1", lambda n: (n >= 1) & (n < math.inf)),
    "com": ("finite and at least 0", lambda n: (n >= 0) & (n < math.inf)),
}


def one_decay(alpha: Any, span: Any, com: Any, halflife: Any) -> tuple[str, Any]:
    """The name and value of the one that is given."""
    name, value = (
        ("alpha", alpha) if alpha is not None
        else ("span", span) if span is not None
        else ("com", com) if com is not None
        else ("halflife", halflife)
    )  # fmt: skip
    if value is None or (alpha is None) + (span is None) + (com is None) + (halflife is None) < 3:
        offered = {"alpha": alpha, "span": span, "com": com, "halflife": halflife}
        names = " and ".join([key for key, each in offered.items() if each is not None]) or "none"
        raise ValueError(
            f"ewm(): takes one of alpha, span, com and halflife by keyword, as in "
            f"ewm(x, dim, alpha=0.5), but got {names}. The first positional one in pandas is com"
        )
    return name, value


def alpha_from(name: str, value: Any) -> Any:
    """It checks a number. A tensor must have been through `as_tensor_of_steps`."""
    rule, holds = _RULES[name]
    # Asking whether something is a Tensor takes a tenth of a small call's time.
    is_number = type(value) in (int, float)
    is_tensor = not is_number and isinstance(value, Tensor)
    if not (is_tensor or (is_number and holds(value))):
        check("ewm", name, value, rule, holds)
        value = value if name == "alpha" else float(value)
    if name == "halflife":
        return -(torch.expm1 if is_tensor else math.expm1)(-math.log(2) / value)
    return value if name == "alpha" else (2 if name == "span" else 1) / (1 + value)


def as_tensor_of_steps(name: str, value: Tensor | Named, input: Tensor | Named, dim: Dim) -> Tensor:
    """Checks a decay for each line, and gives it in float64, with a size of 1 along the dim."""
    position, shape = position_in("ewm", input, dim), list(input.shape) or [1]
    named, given = as_named(input), as_named(value)
    if isinstance(given, Named) and isinstance(named, Named):
        given = aligned_with("ewm", given, without(named.names, [position]))
    decay: Tensor = plain(given)
    if decay.is_complex() or decay.dtype == torch.bool:
        raise TypeError(f"ewm(): {name} must be real numbers, but is {decay.dtype}")
    # As in torch's own ops, a CPU tensor of no dims may stand beside tensors on any device.
    if decay.device != input.device and not (decay.dim() == 0 and decay.is_cpu):
        raise RuntimeError(f"ewm(): {name} is on {decay.device}, but input is on {input.device}")
    lined_up, shape[position] = decay.double(), 1
    if decay.dim() < len(shape):
        lined_up = lined_up[(None,) * (len(shape) - 1 - decay.dim())].unsqueeze(position)
    if lined_up.dim() > len(shape) or any(
        n not in (1, m) for n, m in zip(lined_up.shape, shape, strict=True)
    ):
        raise RuntimeError(
            f"ewm(): {name} must broadcast to one step of the input, "
            f"{tuple(shape[:position] + shape[position + 1 :])}, but has shape {tuple(decay.shape)}"
        )

    rule, holds = _RULES[name]
    check_values(decay, holds, f"ewm(): {name} must be {rule}")
    return lined_up.to(input.device, non_blocking=True)
