"""Makes a case's calls on the simulated device, and catches what they would launch on a card."""

import contextlib
import ctypes
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar
from unittest import mock

import torch
from torch import Tensor

import dimwise
import simulated
from cases import GROUPED, Case, differentiated, inexact
from dimwise._core.dispatch import call as call_op
from least_traffic import backward_bytes, forward_tensors

from .tracing import Launch

T = TypeVar("T")

RUN_LENGTH = 65_537  # a prime, so that no column is constant

# As in tests/emulator/platform.h.
Diversion = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_uint] * 3, ctypes.c_void_p)


@dataclasses.dataclass
class Pass(Generic[T]):
    """What one call, or one backward, asked of the device."""

    events: list[simulated.Event]  # Each counts as a launch, even an upload or a wait.
    kernels: list[T]  # what the receiver made of each launch of a kernel of dimwise's

    @property
    def other_bytes(self) -> int:
        """The bytes that memsets and torch's ops move."""
        return sum(event.bytes_read + event.bytes_written for event in self.events)


@dataclasses.dataclass
class Passes(Generic[T]):
    forward: Pass[T]
    tensors: list[range]  # the addresses of forward's inputs and results
    # These are left as they are for a case that has no derivative.
    under_autograd: Pass[T] | None = None
    backward: Pass[T] | None = None
    least_backward_bytes: int = 0


def fill(tensor: Tensor, run: Tensor) -> Tensor:
    """Repeats a short run through a dense tensor. It is quicker than drawing every value."""
    flat = tensor.as_strided([tensor.numel()], [1])
    rows, rest = divmod(len(flat), len(run))
    flat[rest:].view(rows, len(run)).copy_(run)
    flat[:rest].copy_(run[:rest])
    return tensor


def sort_in_full(op: str, labels: Tensor, count: int) -> Any:
    """Launches the sort of labels, and then gives it the results that a sample of blocks lacks."""
    results, on_host = call_op(op, labels, count), torch.empty(labels.shape, dtype=labels.dtype)
    ctypes.memmove(on_host.data_ptr(), labels.data_ptr(), labels.nbytes)
    keys, order = on_host.sort(stable=True)
    offsets = torch.searchsorted(keys, torch.arange(count + 1))
    for result, right in zip(results, (offsets, order), strict=True):
        ctypes.memmove(result.data_ptr(), right.data_ptr(), right.nbytes)
    return results


class Device:
    """The simulated device, with every launch of dimwise's kernels handed to the caller."""

    def __init__(self, emulator: Path) -> None:
        self.library = simulated.load(emulator)
        self.library.symbol_of.restype = ctypes.c_char_p
        # Only a few blocks of a launch run, and what the others leave unwritten must not vary.
        simulated.zero_new_memory()

    def catch(
        self, call: Callable[[], Any], receive: Callable[[Launch], T], runs_torch: bool
    ) -> tuple[Any, Pass[T]]:
        """Gives a call's results and pass. torch's ops are only counted, unless `runs_torch`."""
        received: list[T] = []
        errors: list[BaseException] = []

        def divert(kernel: int, blocks: int, threads: int, shared_bytes: int, job: int) -> None:
            try:
                symbol = self.library.symbol_of(ctypes.c_void_p(kernel)).decode()
                received.append(receive(Launch(symbol, blocks, threads, shared_bytes, job)))
            except BaseException as error:  # ctypes would drop it
                errors.append(error)

        diversion = Diversion(divert)
        with contextlib.ExitStack() as stack:
            self.library.divert_launches(diversion)
            stack.callback(self.library.divert_launches, None)
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.enter_context(simulated.unprotected())
            if runs_torch:
                stack.enter_context(mock.patch("dimwise._extents.grouping.call", sort_in_full))
            else:
                stack.enter_context(simulated.counting_only())
            events = stack.enter_context(simulated.recording())
            results = call()
        if errors:
            raise errors[0]
        return results, Pass(events, received)

    def passes(
        self, case: Case, receiver: Callable[[str], Callable[[Launch], T]], has_values: bool
    ) -> Passes[T]:
        """`receiver` is given the name of each pass, and returns what receives its launches.

        Without values the tensors cost nothing, and the launches are the same.
        """
        run = dataclasses.replace(case, shape=(RUN_LENGTH,), layout="contiguous").make_input()

        def filled(tensor: Tensor) -> Tensor:
            return fill(tensor, run) if has_values else tensor

        def catch(name: str, call: Callable[[], Any]) -> tuple[Any, Pass[T]]:
            # The grouped kernels' accesses depend on the sort of the labels, so that must run.
            return self.catch(call, receiver(name), has_values and bool(GROUPED.fullmatch(case.op)))

        layout = torch.channels_last if case.layout == "channels_last" else torch.contiguous_format
        x = torch.empty(case.shape, dtype=case.dtype, device=simulated.NAME, memory_format=layout)
        x = filled(x).requires_grad_(case.has_derivative)
        call = case.bind(dimwise, x)
        with torch.no_grad():
            results, forward = catch("forward", lambda: call(x))
        tensors = forward_tensors(case, call, x, results)
        passes = Passes(forward, [range(t.data_ptr(), t.data_ptr() + t.nbytes) for t in tensors])
        if case.has_derivative:
            results, passes.under_autograd = catch("under_autograd", lambda: call(x))
            grads = [filled(torch.empty_like(result)) for result in inexact(results)]
            inputs = differentiated(call, x)
            _, passes.backward = catch(
                "backward", lambda: torch.autograd.grad(inexact(results), inputs, grads)
            )
            passes.least_backward_bytes = backward_bytes(case, call, x, results)
        return passes
