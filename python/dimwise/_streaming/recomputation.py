"""Tells the first run of a function from the run that activation checkpointing repeats in backward.

torch has no public interface for this, so it is read from the call stack and from the sequence
numbers that autograd gives its nodes.
"""

import enum
import sys
from types import FrameType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from dimwise._core.torch_internals import (
    current_node,
    is_exporting,
    next_sequence_number,
    sequence_number_of,
)


class Pass(enum.Enum):
    FIRST = enum.auto()  # This includes a gradient hook, which runs once.
    REENTRANT = enum.auto()
    NON_REENTRANT = enum.auto()
    # An autograd.Function's backward, which is where compiled graphs and other libraries recompute.
    UNKNOWN = enum.auto()


def current_pass() -> Pass:
    node = current_node()
    frame: FrameType | None = None if node is None else sys._getframe()
    while frame is not None:
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module == "torch.utils.checkpoint" and function == "recompute_fn":
            return Pass.NON_REENTRANT
        if module == "torch.utils.checkpoint" and function == "backward":
            return Pass.REENTRANT
        if module.startswith("torch.autograd") and "backward" in function:
            break  # The backward pass that has called a hook began here.
        if function == "backward" and isinstance(node, torch.autograd.function.BackwardCFunction):
            return Pass.UNKNOWN
        frame = frame.f_back
    return Pass.FIRST


class History:
    """When one Moments was last read and written, in autograd's sequence numbers.

    A recomputation skips its writes, so it reads the latest statistics. If the first run read
    earlier ones, the gradients would be wrong. This finds those cases, and raises.
    """

    def __init__(self) -> None:
        self._read_at = self._written_at = self._last_read_before_a_write = -1
        self._recomputing_node_that_read = -1
        # A Moments that the recomputed function makes for itself has not seen the first run.
        self._is_temporary = not is_dynamo_compiling() and current_pass() is not Pass.FIRST

    def __reduce__(self) -> tuple[Any, ...]:
        return History, ()

    def admits_write(self) -> bool:
        """Records a write, or gives False if this is a recomputation, which must skip it."""
        if is_dynamo_compiling():
            # A compiled checkpoint would recompute from the state as this write leaves it. Dynamo
            # allows no side effect in one, so this assignment makes it run the checkpoint eagerly.
            # With fullgraph=True it raises instead.
            if not is_exporting():
                self.update_outside_a_compiled_checkpoint = [None]
            return True
        if current_node() is None or self._is_temporary or (found := current_pass()) is Pass.FIRST:
            self._last_read_before_a_write = self._read_at
            self._written_at = next_sequence_number()
            return True
        if found is Pass.UNKNOWN:
            raise RuntimeError(
                "Moments: cannot tell whether the backward method of this autograd.Function is "
                "repeating a forward pass, whose data would be counted twice. Update the Moments "
                "outside it, or in a tensor's hook, or checkpoint with torch.utils.checkpoint"
            )
        if self._recomputing_node_that_read == sequence_number_of(current_node()):
            raise _stale_read()
        return False

    def note_read(self) -> None:
        found = Pass.FIRST if self._is_temporary else current_pass()
        if found is Pass.FIRST:
            self._read_at = next_sequence_number()
            self._recomputing_node_that_read = -1
            return
        node = sequence_number_of(current_node())
        if found is Pass.NON_REENTRANT:
            # The node is the checkpointed function's last. A write inside that function is
            # repeated, and `admits_write` checks it.
            is_stale = self._written_at > node
            self._recomputing_node_that_read = node
        else:
            # The node was made before the checkpointed function first ran.
            is_stale = found is Pass.REENTRANT and self._last_read_before_a_write > node
        if is_stale:
            raise _stale_read()


def _stale_read() -> RuntimeError:
    return RuntimeError(
        "Moments: it was updated after a checkpointed function read it, so the recomputation would "
        "see other statistics and give wrong gradients. Read the statistics outside the "
        "checkpointed function, and pass them in"
    )
