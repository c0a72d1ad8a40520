"""Makes a case's call as a user would, and catches the launches that it would make on a card."""

import ctypes
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from torch.utils._pytree import tree_leaves

import cpu_kernels
import dimwise
from cases import Case

from .tracing import Launch

T = TypeVar("T")

RUN_LENGTH = 65_537  # a prime, so that no column is constant

# As in tests/emulator/platform.h.
Diversion = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_uint] * 3, ctypes.c_void_p)


def blank_input(case: Case) -> torch.Tensor:
    """It has the case's layout, and costs nothing to make."""
    layout = torch.channels_last if case.layout == "channels_last" else torch.contiguous_format
    return torch.empty(case.shape, dtype=case.dtype, memory_format=layout)


def filled_input(case: Case) -> torch.Tensor:
    """A short run of the case's own values, repeated, since only a few blocks will read any."""
    blank = blank_input(case)
    run = dataclasses.replace(case, shape=(RUN_LENGTH,), layout="contiguous").make_input()
    return run.repeat(blank.numel() // RUN_LENGTH + 1).as_strided(blank.shape, blank.stride())


def catch_launches(
    emulator: Path, case: Case, x: torch.Tensor, receive: Callable[[Launch], T]
) -> tuple[list[T], list[range]]:
    """What `receive` makes of each launch, and the addresses of the call's inputs and results."""
    library = ctypes.CDLL(str(emulator))
    library.kernels_diverted_to.restype = ctypes.c_void_p
    library.symbol_of.restype = ctypes.c_char_p
    received: list[T] = []
    errors: list[BaseException] = []

    def divert(kernel: int, blocks: int, threads: int, shared_bytes: int, job: int) -> None:
        try:
            symbol = library.symbol_of(ctypes.c_void_p(kernel)).decode()
            received.append(receive(Launch(symbol, blocks, threads, shared_bytes, job)))
        except BaseException as error:  # ctypes would drop it
            errors.append(error)

    diversion = Diversion(divert)
    cpu_kernels.substitute(library.kernels_diverted_to(diversion))
    call = case.bind(dimwise, x)
    results = call(x)
    cpu_kernels.substitute(None)
    if errors:
        raise errors[0]
    unused = "labels" if case.op.startswith("offsets") else "offsets"  # which only torch is given
    options = {name: value for name, value in call.keywords.items() if name != unused}
    tensors = (leaf for leaf in tree_leaves((x, options, results)) if torch.is_tensor(leaf))
    return received, [range(t.data_ptr(), t.data_ptr() + t.nbytes) for t in tensors]
