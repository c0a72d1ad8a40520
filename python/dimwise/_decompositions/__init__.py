"""Each op in ATen's, for programs that run without dimwise.

A decomposition takes the arguments of the op's schema. It keeps to the ATen ops that ONNX has, and
never branches on a size, which may be symbolic.
"""

from collections.abc import Callable
from typing import Any

import torch

from dimwise._decompositions import differences, extremes, norms, scans, sums
from dimwise._dispatch import find_overload

__all__ = ["decompositions"]


def decompositions() -> dict[torch._ops.OpOverload, Callable[..., Any]]:
    """A table from dimwise's ops to ATen's, for `ExportedProgram.run_decompositions`.

    The result runs where dimwise is not installed, and `torch.onnx.export` takes it. It has the
    shapes, dtypes and conventions of dimwise, and the speed and rounding errors of torch.
    """
    return {
        find_overload(key): function
        for family in (differences, extremes, norms, scans, sums)
        for key, function in family.TABLE.items()
    }
