"""Changes, from outside the library, which kernels serve CPU tensors. For tests and benchmarks."""

import ctypes
from pathlib import Path

import dimwise

_LIBRARY = ctypes.CDLL(str(next(Path(dimwise.__file__).parent.glob("libdimwise.*"))))


def _variable(*path: str) -> ctypes.c_void_p:
    """A C++ variable, by its namespaces and its name."""
    return ctypes.c_void_p.in_dll(_LIBRARY, f"_ZN{''.join(f'{len(p)}{p}' for p in path)}E")


def of_instruction_set(name: str) -> int:
    return ctypes.addressof(_variable("dimwise", name, "kKernels"))


def substitute(address: int | None) -> None:
    """With the address of a `Kernels`, or with None for the processor's own."""
    _variable("dimwise", "chosen_kernels").value = address
