"""The package has no import cycle, and no layer imports a higher one.

Imports inside functions and under `TYPE_CHECKING` count like any other. Stubs never run, so their
own imports are left out: `Named.rolling` has to name the class that it returns.
"""

import ast
import graphlib
import re

from processes import ROOT

# From the lowest up. A folder may import itself and the ones before it.
LAYERS = [
    "dimwise._C",
    "dimwise._core",
    "dimwise._decompositions",
    "dimwise._named",
    "dimwise._calls",
    "dimwise._functions",
    "dimwise._extents",
    "dimwise._streaming",
    "dimwise._distributed",
    "dimwise",
    "dimwise.__main__",
]
SOURCES = {
    ".".join(file.relative_to(ROOT / "python").with_suffix("").parts).removesuffix(
        ".__init__"
    ): file
    for pattern in ("*.py", "*.pyi")
    for file in (ROOT / "python/dimwise").rglob(pattern)
}


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in SOURCES else node.module


IMPORTS = {
    module: set(imported_by(file)) & SOURCES.keys()
    for module, file in SOURCES.items()
    if file.suffix == ".py"
}


def layer_of(module):
    return LAYERS.index(".".join(module.split(".")[:2]))


def test_there_is_no_import_cycle():
    assert "dimwise._distributed" in IMPORTS["dimwise"]  # which is inside a function
    graphlib.TopologicalSorter(IMPORTS).prepare()  # raises CycleError


def test_no_module_imports_a_higher_layer():
    pairs = [(module, other) for module, others in IMPORTS.items() for other in others]
    assert [pair for pair in pairs if layer_of(pair[0]) < layer_of(pair[1])] == []


PRIVATE = re.compile(
    r"\b(torch|compiler)(\.\w+)*\._[A-Za-z]|from torch[\w.]* import (.*, )?_[A-Za-z]|\._schema\b"
    r"|(?<!self)\._version\b|\._sequence_nr\b"
)


def test_only_one_module_names_torch_s_private_interfaces():
    naming = [module for module, file in SOURCES.items() if PRIVATE.search(file.read_text())]
    assert naming == ["dimwise._core.torch_internals"]
