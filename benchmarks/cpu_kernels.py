"""Changes, from outside the library, which kernels serve CPU tensors. For tests and benchmarks."""

import ctypes
from pathlib import Path

import dimwise

_LIBRARY = ctypes.CDLL(str(next(Path(dimwise.__file__).parent.glob("libdimwise.*"))))


class _InstructionSet(ctypes.Structure):
    """As in csrc/cpu/dispatch.h."""

    _fields_ = (("name", 2 * ctypes.c_void_p), ("kernels", ctypes.c_void_p))


def _symbol(*path: str) -> str:
    """Of a C++ name, after its namespaces."""
    return f"_ZN{''.join(f'{len(part)}{part}' for part in path)}E"


_find_active = _LIBRARY[_symbol("dimwise", "active_instruction_set") + "v"]
_find_active.restype = ctypes.POINTER(_InstructionSet)
_ACTIVE = _find_active().contents
_OWN = _ACTIVE.kernels


def of_instruction_set(name: str) -> int:
    return ctypes.addressof(ctypes.c_void_p.in_dll(_LIBRARY, _symbol("dimwise", name, "kKernels")))


def substitute(address: int | None) -> None:
    """With the address of a `Kernels`, or with None for the processor's own."""
    _ACTIVE.kernels = address or _OWN


def serve_private_device(address: int) -> None:
    """Makes the `Kernels` at this address serve tensors of torch's PrivateUse1 device."""
    ctypes.c_void_p.in_dll(_LIBRARY, _symbol("dimwise", "private_device_kernels")).value = address


def emulate(emulator: Path) -> ctypes.CDLL:
    """Substitutes the CUDA kernels in the emulator's library, and returns that."""
    library = ctypes.CDLL(str(emulator))
    library.emulated_kernels.restype = ctypes.c_void_p
    substitute(library.emulated_kernels())
    return library
