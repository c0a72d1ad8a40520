"""With DIMWISE_TEST_EMULATOR set to the emulator's library, the tests run the CUDA kernels.

They serve the simulated device if DIMWISE_TEST_DEVICE names it, and otherwise CPU tensors.
"""

import ctypes
import os

import cpu_kernels
import simulated
from tensors import DEVICE

PATH = os.environ.get("DIMWISE_TEST_EMULATOR")

if DEVICE == simulated.NAME:
    library = simulated.load(os.environ["DIMWISE_TEST_EMULATOR"])
elif PATH:
    library = cpu_kernels.emulate(PATH)
if PATH:
    library.paths_reached.restype = ctypes.c_char_p
    library.configure.argtypes = [ctypes.c_uint64, ctypes.c_bool]


def configure(seed, real_tuning=False):
    library.configure(seed, real_tuning)


def paths_reached():
    return set(library.paths_reached().decode().splitlines())
