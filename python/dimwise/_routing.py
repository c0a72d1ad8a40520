"""enable(), disable() and enabled(): torch's own calls on dimwise's kernels."""

import contextlib
import threading
from collections.abc import Iterable, Iterator

import torch

from dimwise._extension import _C
from dimwise._registry import operators

_Selection = tuple[list[str], list[str]]

_lock = threading.Lock()
_current: list[_Selection] = [([], [])]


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


def _switch(selection: _Selection) -> _Selection:
    """Returns the selection before."""
    with _lock:
        before, _current[0] = _current[0], selection
        if selection != before:
            _C.route(*selection)
        return before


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
    _switch(([], []))


@contextlib.contextmanager
def enabled(
    ops: str | Iterable[str] | None = None, *, devices: str | Iterable[str] = "cpu"
) -> Iterator[None]:
    """`enable` for a block, after which the earlier choice holds again.

    >>> with dw.enabled():
    ...     torch.tensor([3e19, 4e19]).norm()
    tensor(5.0000e+19)
    """
    before = _switch(_select(ops, devices))
    try:
        yield
    finally:
        _switch(before)
