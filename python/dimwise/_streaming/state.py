"""Reads and writes the buffers of a Moments atomically, and notices when they have been averaged.

Beside its state, a Moments has a tally of its n writes: (1, n, n (n + 1) / 2). One cumulative sum
takes the tally from n to n + 1. These points lie on a parabola, so an average of two different
tallies is not a tally, and no later write turns it back into one.
"""

import os
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dimwise._core.dispatch import call
from dimwise._core.extension import _C
from dimwise._core.sums_of_powers import ROUNDING
from dimwise._core.torch_internals import assert_all, is_exporting
from dimwise._streaming.recomputation import Pass, current_pass

# A state's identity picks its lock, so a Moments holds none and can be copied and pickled, and a
# compiled graph, which is given only the tensors, finds the same lock. Their number is a prime.
_LOCKS = [threading.RLock() for _ in range(251)]
_ADD = _C.Op("_add_to_moments")


def _renew_locks() -> None:
    """A forked child has none of the threads that may have held a lock in its parent."""
    _LOCKS[:] = [threading.RLock() for _ in _LOCKS]


os.register_at_fork(after_in_child=_renew_locks)


def lock_of(state: Tensor) -> "threading.RLock":
    return _LOCKS[id(state) % len(_LOCKS)]


def require(condition: Tensor | bool, message: str) -> None:
    """Raises on the CPU. On a GPU it asserts there, and so does not wait for the answer."""
    if isinstance(condition, Tensor):
        assert_all(condition, message)
    elif not condition:
        raise RuntimeError(message)


def is_plain_cpu(tensor: Tensor) -> bool:
    """Whether Python can read its values at once, which for a few is faster than any op."""
    return (
        not is_dynamo_compiling()
        and type(tensor) is Tensor
        and tensor.is_cpu
        and torch.func.debug_unwrap(tensor) is tensor
    )


def new_tally(device: torch.device) -> Tensor:
    # A column, since CUDA scans a 1-D tensor with more launches.
    return torch.eye(3, 1, dtype=torch.float64, device=device)


def is_tally(tally: Tensor) -> Any:
    """Whether the tally is still on its parabola. See the module's docstring."""
    (_,), (writes,), (triangle,) = tally.tolist() if is_plain_cpu(tally) else tally
    # Past 2^53 the cumulative sums round, by less than 1 for each write.
    slack = triangle * ROUNDING + writes * (triangle >= 2.0**53)
    return abs(writes * (writes + 1) / 2 - triangle) <= slack


def _combined(state: Tensor, more: Tensor, dims: Any, skipna: bool) -> Any:
    if dims is None:
        return call("_merge_moments", more, state)
    return call("_add_to_moments", more, state, dims, skipna)


def _take_in(state: Tensor, tally: Tensor, more: Tensor, dims: Any, skipna: bool) -> None:
    with lock_of(state):
        # With many slices and few values for each, a copy of the state would take most of the time.
        if dims is not None and is_plain_cpu(state) and is_plain_cpu(more):
            _ADD.call_into((more, state, dims, skipna), state)
        else:
            state.copy_(_combined(state, more, dims, skipna))
        tally.cumsum_(0)


def _snapshot(state: Tensor, tally: Tensor) -> tuple[Tensor, Tensor]:
    with lock_of(state):
        return state.clone(), tally.clone()


def _take_in_from_graph(
    state: Tensor, tally: Tensor, more: Tensor, dims: Sequence[int] | None, skipna: bool
) -> None:
    if current_pass() is not Pass.FIRST:
        raise RuntimeError(
            "Moments: activation checkpointing is running a compiled update again, which would "
            "count its data twice. Update the Moments outside the checkpointed function"
        )
    _take_in(state, tally, more, dims, skipna)


# A compiled graph cannot take a lock or see who called it, so it calls these ops, which can.
# An exported program holds neither of them.
_library: Any = torch.library.Library("dimwise_moments", "DEF")  # type: ignore[no-untyped-call]
_library.define(
    "take_in(Tensor(a!) state, Tensor(b!) tally, Tensor x, int[]? dims, bool skipna) -> ()"
)
_library.define("snapshot(Tensor state, Tensor tally) -> (Tensor, Tensor)")
_library.impl("take_in", _take_in_from_graph, "CompositeExplicitAutograd")
_library.impl("snapshot", _snapshot, "CompositeExplicitAutograd")
_library.impl("take_in", lambda *_: None, "Meta")
_library.impl("snapshot", lambda state, tally: (state.clone(), tally.clone()), "Meta")


def take_in(state: Tensor, tally: Tensor, more: Tensor, dims: Any, skipna: bool) -> None:
    """Adds a batch, whose `dims` are reduced, or with `dims=None` another state."""
    if is_exporting():
        state.copy_(_combined(state, more, dims, skipna))
    elif is_dynamo_compiling():
        dims = [dims] if isinstance(dims, int) else dims
        torch.ops.dimwise_moments.take_in(state, tally, more, dims, skipna)
    else:
        _take_in(state, tally, more, dims, skipna)


def snapshot(state: Tensor, tally: Tensor) -> tuple[Tensor, Tensor]:
    """Copies the state and the tally together, so that no other thread's write is half seen."""
    if is_dynamo_compiling():
        state, tally = torch.ops.dimwise_moments.snapshot(state, tally)
        return state, tally
    return _snapshot(state, tally)
