"""Makes this build of dimwise part of the keys of torch's compile caches.

A cached graph holds dimwise's lowerings, derivatives and result shapes, but torch's key names only
the ops. Without this, a warm cache would go on serving those of an earlier build.
"""

import hashlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from dimwise._core.extension import PACKAGE
from dimwise._core.torch_internals import CACHE_KEY_MODULE, add_to_cache_keys

# A library starts with the linker's hash of all of it: the build ID, or on macOS the UUID.
_LIBRARY_HEADER_BYTES = 1 << 16


def fingerprint(package: Path) -> str:
    """A hash of the Python sources and the libraries, which does not depend on where they are."""
    digest = hashlib.sha256()
    for source in sorted(package.rglob("*.py")):
        digest.update(source.read_bytes())
    for library in sorted([*package.glob("*.so"), *package.glob("*.dylib")]):
        with library.open("rb") as file:
            digest.update(file.read(_LIBRARY_HEADER_BYTES))
    return digest.hexdigest()


class _AfterImport:
    """An import finder that runs an action right after one named module has been imported."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self.name, self.action = name, action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)))
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # One loader may serve a whole archive.
                self.action()

        loader.exec_module = execute_and_act
        return spec


def register() -> None:
    """Adds the key once Inductor is imported. That import takes seconds, so it is not forced."""
    # The files are read now, because an upgrade may replace them while this process runs.
    value = fingerprint(PACKAGE)
    if CACHE_KEY_MODULE in sys.modules:
        add_to_cache_keys("dimwise", value)
    else:
        finder = _AfterImport(CACHE_KEY_MODULE, lambda: add_to_cache_keys("dimwise", value))
        sys.meta_path.insert(0, finder)
