"""Changes, from outside the library, which kernels serve CPU tensors. For tests and benchmarks."""

import ctypes
from pathlib import Path

import dimwise

PATH = next(Path(dimwise.__file__).parent.glob("libdimwise.*"))
_LIBRARY = ctypes.CDLL(str(PATH))


class _InstructionSet(ctypes.Structure):
    """As in csrc/cpu/dispatch.h."""

    _fields_ = (("name", 2 * ctypes.c_void_p), ("kernels", ctypes.c_void_p))


def symbol(*path: str) -> str:
    """The mangled form of a C++ name, given as its namespaces and then the name itself."""
    return f"_ZN{''.join(f'{len(part)}{part}' for part in path)}E"


_find_active = _LIBRARY[symbol("dimwise", "active_instruction_set") + "v"]
_find_active.restype = ctypes.POINTER(_InstructionSet)
_ACTIVE = _find_active().contents
_OWN = _ACTIVE.kernels


def of_instruction_set(name: str) -> int:
    return ctypes.addressof(ctypes.c_void_p.in_dll(_LIBRARY, symbol("dimwise", name, "kKernels")))


def substitute(address: int | None) -> None:
    """Runs CPU tensors on the `Kernels` at this address. None restores the processor's own."""
    _ACTIVE.kernels = address or _OWN


def serve_private_device(address: int) -> None:
    """Makes the `Kernels` at this address serve tensors of torch's PrivateUse1 device."""
    ctypes.c_void_p.in_dll(_LIBRARY, symbol("dimwise", "private_device_kernels")).value = address


def emulate(emulator: Path) -> ctypes.CDLL:
    """Runs CPU tensors on the emulator's CUDA kernels, and returns the emulator's library."""
    library = ctypes.CDLL(str(emulator))
    library.emulated_kernels.restype = ctypes.c_void_p
    substitute(library.emulated_kernels())
    return library
