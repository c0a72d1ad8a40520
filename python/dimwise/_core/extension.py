"""Loads the compiled module, after checking that it was built for the installed torch."""

import json
import os
import re
from pathlib import Path

import torch

__all__ = ["BUILD", "PACKAGE", "REBUILD", "_C"]

PACKAGE = Path(__file__).parents[1]
REBUILD = (
    "Rebuild it from its source folder: "
    "pip install --force-reinstall --no-deps --no-cache-dir . "
    "(with uv, add --no-build-isolation)"
)


def _minor(version: str) -> list[str]:
    return version.split(".")[:2]


try:
    BUILD: dict[str, str] = json.loads((PACKAGE / "build.json").read_text())
except FileNotFoundError:
    raise ImportError(f"dimwise has not been compiled. {REBUILD}") from None

_MISMATCH = (
    f"dimwise was built for torch {BUILD['torch']}, but torch {torch.__version__} is installed. "
    + REBUILD
)

if _minor(BUILD["torch"]) != _minor(torch.__version__):
    raise ImportError(_MISMATCH)

try:
    from dimwise import _C
except ImportError as error:
    if re.search("DIMWISE_(ISA|INSTRUCTION_SETS)", str(error)):
        raise
    # The same version can still differ: a CPU build of torch lacks the CUDA libraries.
    raise ImportError(_MISMATCH) from error


def _use_one_thread_after_fork() -> None:
    """OpenMP's threads do not survive a fork, and torch's ops in the child would wait for them."""
    if _C.has_used_threads():
        torch.set_num_threads(1)


os.register_at_fork(after_in_child=_use_one_thread_after_fork)
