"""The dtypes that results have, and those that Python code computes them in."""

import torch
from torch import Tensor


def is_integral(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def floating(dtype: torch.dtype) -> torch.dtype:
    return torch.get_default_dtype() if is_integral(dtype) else dtype


def working(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which a result of this dtype is computed: int64, or at least float32."""
    return torch.int64 if is_integral(dtype) else torch.promote_types(dtype, torch.float32)


def working_for_spread(result: torch.dtype, *operands: Tensor) -> torch.dtype:
    """The working dtype for a moment about the mean.

    Subtracting the mean cancels the leading digits, so integers of more than 16 bits need float64
    to keep the digits that remain.
    """
    has_wide_integers = any(is_integral(x.dtype) and x.element_size() > 2 for x in operands)
    return torch.promote_types(result, torch.float64 if has_wide_integers else torch.float32)


def widest(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float64))
