"""With DIMWISE_TEST_EMULATOR set to the emulator's library, the CUDA kernels serve CPU tensors."""

import ctypes
import os

import cpu_kernels

PATH = os.environ.get("DIMWISE_TEST_EMULATOR")

if PATH:
    library = cpu_kernels.emulate(PATH)
    library.paths_reached.restype = ctypes.c_char_p
    library.configure.argtypes = [ctypes.c_uint64, ctypes.c_bool]


def configure(seed, real_tuning=False):
    library.configure(seed, real_tuning)


def paths_reached():
    return set(library.paths_reached().decode().splitlines())
