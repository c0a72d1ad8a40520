"""enable(), disable() and enabled(): torch's own calls on dimwise's kernels."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

import torch

from dimwise._core.extension import _C
from dimwise._core.registry import operators

_Selection = tuple[list[str], list[str]]

_NOTHING: _Selection = ([], [])

# The lock is reentrant because the garbage collector may close a generator, and so end an `enabled`
# block, while this thread holds it.
_lock = threading.RLock()
# The choice of each open block, and under None the one made outside any. The last is in force.
_choices: dict[object, _Selection] = {None: _NOTHING}
# The blocks that this thread or task has entered, innermost last. Some may have ended since.
_entered: ContextVar[tuple[object, ...]] = ContextVar("dimwise.enabled", default=())


def _select(ops: str | Iterable[str] | None, devices: str | Iterable[str]) -> _Selection:
    known = _C.routable_ops()
    routes = {name: name for name in known} | {
        op.name: op.routed_as for op in operators() if op.routed_as and op.form == "functional"
    }
    names = known if ops is None else [ops] if isinstance(ops, str) else list(ops)
    for name in names:
        if name not in routes:
            raise ValueError(
                f"enable(): cannot route {name!r}; ops can hold {', '.join(sorted(known))}"
            )
    kinds = {
        str(kind) for kind in ([devices] if isinstance(devices, (str, torch.device)) else devices)
    }
    if not kinds <= {"cpu", "cuda"}:
        raise ValueError(f"enable(): devices can hold 'cpu' and 'cuda', but holds {sorted(kinds)}")
    if "cuda" in kinds and not _C.has_cuda_kernels:
        raise RuntimeError(
            "enable(): this build of dimwise has no CUDA kernels; see `python -m dimwise`"
        )
    return sorted({routes[name] for name in names}), sorted(kinds)


def _record(block: object, selection: _Selection | None) -> None:
    """Stores a block's choice, or with None removes it, and applies the latest that remains."""
    with _lock:
        before = [*_choices.values()][-1]
        _choices.pop(block, None)
        if selection is not None:
            _choices[block] = selection
        if (latest := [*_choices.values()][-1]) != before:
            _C.route(*latest)


def _open_blocks() -> list[object]:
    return [block for block in _entered.get() if block in _choices]


def _switch(selection: _Selection) -> None:
    """A choice that is made inside a block ends with that block."""
    with _lock:
        _record([None, *_open_blocks()][-1], selection)


def enable(ops: str | Iterable[str] | None = None, *, devices: str | Iterable[str] = "cpu") -> None:
    """Routes torch's own eager calls, in the whole process, to dimwise's kernels.

    It replaces any earlier choice.

    Args:
        ops: The names of the ops to route, such as `["var", "cumsum"]`. By default, all.
        devices: "cpu", "cuda" or both.

    >>> dw.enable(["var"])
    >>> torch.tensor([2.0**24, 2**24 + 2]).var()
    tensor(2.)
    >>> dw.disable()
    """
    _switch(_select(ops, devices))


def disable() -> None:
    """Gives torch its own kernels back.

    >>> dw.enable()
    >>> dw.disable()
    >>> torch.tensor([3e19, 4e19]).norm()
    tensor(inf)
    """
    _switch(_NOTHING)


@contextlib.contextmanager
def enabled(
    ops: str | Iterable[str] | None = None, *, devices: str | Iterable[str] = "cpu"
) -> Iterator[None]:
    """`enable` for a block, after which the earlier choice holds again.

    Blocks may overlap, as in threads and generators. The latest that is still open decides.

    >>> with dw.enabled():
    ...     torch.tensor([3e19, 4e19]).norm()
    tensor(5.0000e+19)
    """
    block = object()
    _entered.set((*_open_blocks(), block))
    try:
        _record(block, _select(ops, devices))
        yield
    finally:
        _record(block, None)
