"""With DIMWISE_TEST_EMULATOR set to the emulator's library, the CUDA kernels serve CPU tensors."""

import ctypes
import os

import cpu_kernels

PATH = os.environ.get("DIMWISE_TEST_EMULATOR")

if PATH:
    library = ctypes.CDLL(PATH)
    library.emulated_kernels.restype = ctypes.c_void_p
    library.paths_reached.restype = ctypes.c_char_p
    library.configure.argtypes = [ctypes.c_uint64, ctypes.c_bool]
    cpu_kernels.substitute(library.emulated_kernels())


def configure(seed, real_tuning=False):
    library.configure(seed, real_tuning)


def paths_reached():
    return set(library.paths_reached().decode().splitlines())
