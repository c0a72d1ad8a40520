"""A simulated GPU for torch, named "simulated", on which dimwise takes its CUDA branches.

dimwise's kernels run in the emulator, and torch's ops run their CPU kernels. The host cannot touch
the device's memory unnoticed, and everything that a card would be asked to do is an `Event`.
The device has one stream and no clock, so it shows nothing about overlap, capture or speed.
"""

import contextlib
import ctypes
import dataclasses
import functools
import sys
import textwrap
import traceback
import types
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import torch

import cpu_kernels
import dimwise

NAME = "simulated"
LAUNCHES = ("kernel", "clear", "torch")


@dataclasses.dataclass(frozen=True)
class Event:
    """One thing that the device was asked to do.

    Attributes:
        kind: "kernel" for a launch of dimwise's, "clear" for its memset, "torch" for an op of
            torch's that launches on a card, "upload" for a copy from the host, or "wait" for a read
            by the host or another op that synchronises on CUDA.
        name: The kernel's C++ name, or that of torch's op, such as "mul".
        bytes_read: The size of a torch op's inputs, with a broadcast element counted once.
        bytes_written: The size of a torch op's results, or of what is cleared.
        blocks: The size of a kernel's grid.
        shared_bytes: The shared memory of each of its blocks.
        origin: For an upload or a wait, the code of dimwise or the backward node that asked for it.
            It is empty if neither did.
    """

    kind: str
    name: str
    bytes_read: int
    bytes_written: int
    blocks: int
    shared_bytes: int
    origin: str


class HostTouchError(AssertionError):
    """The host read or wrote the device's memory, which on a card ends the process."""


class _RawEvent(ctypes.Structure):
    """As in events.h."""

    _fields_ = (
        ("kind", ctypes.c_char_p),
        ("name", ctypes.c_char_p),
        ("numbers", 4 * ctypes.c_int64),
    )


class _Allocation(ctypes.Structure):
    """As in memory.cpp."""

    _fields_ = (("start", ctypes.c_size_t), ("bytes", ctypes.c_size_t))


_PACKAGE = str(Path(dimwise.__file__).parent)
_recordings: list[list[Event]] = []
_loaded = types.SimpleNamespace(device=None, emulator=None)


def _origin() -> str:
    lines = _loaded.device.callers_in_dimwise().decode().splitlines()
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_filename.startswith(_PACKAGE):
            lines.append(f"{frame.f_code.co_qualname}, at {frame.f_code.co_filename}:{line}")
    # Nothing tells who made a node of torch's, so all count but that of a copy between devices.
    node = torch._C._current_autograd_node()
    if node is not None and node.name() != "ToCopyBackward0":
        lines.append(node.name())
    return "\n".join(lines)


def _receive(address: int) -> None:
    if not _recordings:
        return
    raw = _RawEvent.from_address(address)
    kind = raw.kind.decode()
    read, written, blocks, shared = raw.numbers
    origin = "" if kind in LAUNCHES else _origin()
    event = Event(kind, raw.name.decode(), read, written, blocks, shared, origin)
    for events in _recordings:
        events.append(event)


_LISTENER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_receive)


@functools.cache
def _register(library: Path) -> ctypes.CDLL:
    torch.utils.rename_privateuse1_backend(NAME)
    module = types.ModuleType(f"torch.{NAME}")
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        device=lambda device: contextlib.nullcontext(),
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
        manual_seed_all=lambda seed: None,  # random ops use the CPU's generator
        _is_in_bad_fork=lambda: False,
    )
    torch._register_device_module(NAME, module)
    device = ctypes.CDLL(str(library))
    device.device_monitor.restype = ctypes.c_void_p
    device.allocation_at.restype = _Allocation
    device.take_touch.restype = device.callers_in_dimwise.restype = ctypes.c_char_p
    device.set_only_counts.restype = ctypes.c_bool
    device.set_listener(_LISTENER)
    return device


def load(emulator_path: str | Path) -> ctypes.CDLL:
    """Adds the device to torch, and returns the emulator's library.

    Call it before the process's first backward, which is when autograd counts the devices.
    """
    path = Path(emulator_path).resolve()
    _loaded.device = _register(path.parent / "simulated/libsimulated.so")
    _loaded.emulator = emulator = ctypes.CDLL(str(path))
    emulator.monitored_kernels.restype = ctypes.c_void_p
    substitute(None)
    return emulator


def own_kernels() -> int:
    """The address of the emulator's `Kernels`, which from now on report to the device."""
    monitor = ctypes.c_void_p(_loaded.device.device_monitor())
    return int(_loaded.emulator.monitored_kernels(monitor))


def substitute(address: int | None) -> None:
    """Makes the `Kernels` at this address serve the device, or with None the emulator's own."""
    cpu_kernels.serve_private_device(address or own_kernels())


def zero_new_memory() -> None:
    """Makes every later allocation start as zeros. Call it before the first one."""
    _loaded.device.zero_new_memory()


@contextlib.contextmanager
def unprotected() -> Iterator[None]:
    """Leaves the memory open between launches, which saves much time when tensors are large.

    A touch by the host then goes unnoticed, and only the calling thread may use the device.
    """
    _loaded.device.hold_open(True)
    try:
        yield
    finally:
        _loaded.device.hold_open(False)


def allocation_at(address: int) -> range:
    """The addresses of the storage or scratch that holds this one, or else an empty range."""
    found = _loaded.device.allocation_at(ctypes.c_void_p(address))
    addresses = range(found.start, found.start + found.bytes)
    return addresses if address in addresses else range(0)


@contextlib.contextmanager
def recording() -> Iterator[list[Event]]:
    """Yields a list that gains the events of every thread. Recordings may nest.

    Raises:
        HostTouchError: At the end, if the host has touched the device's memory.
    """
    events: list[Event] = []
    _recordings.append(events)
    try:
        yield events
    finally:
        _recordings.pop()
        if stack := _loaded.device.take_touch():
            raise HostTouchError(f"the host touched the device's memory, at:\n{stack.decode()}")


@contextlib.contextmanager
def counting_only() -> Iterator[None]:
    """Launches are recorded and not run, so results have their shapes and arbitrary values.

    Uploads and waits still happen, and a diversion of the emulator still gets each launch.
    """
    before = _loaded.device.set_only_counts(True)
    try:
        yield
    finally:
        _loaded.device.set_only_counts(before)


@contextlib.contextmanager
def asynchronous(allowed: Collection[str] = ()) -> Iterator[None]:
    """Fails if dimwise or a backward pass uploads or waits, except in the `allowed` functions."""
    with recording() as events:
        yield
    faults = Counter(
        e for e in events if e.origin and not any(name in e.origin for name in allowed)
    )
    assert not faults, "the host has to wait for the device:\n" + "\n".join(
        f"{count} x {event.kind} in {event.name}, from\n{textwrap.indent(event.origin, '    ')}"
        for event, count in faults.most_common(5)
    )
