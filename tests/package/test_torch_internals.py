"""The package reaches torch's private interfaces through one module."""

import re

from processes import ROOT

PRIVATE = re.compile(
    r"\b(torch|compiler)(\.\w+)*\._[A-Za-z]|from torch[\w.]* import (.*, )?_[A-Za-z]|\._schema\b"
    r"|(?<!self)\._version\b|\._sequence_nr\b"
)


def test_only_one_module_names_them():
    sources = (ROOT / "python/dimwise").rglob("*.py")
    assert [file.name for file in sources if PRIVATE.search(file.read_text())] == [
        "torch_internals.py"
    ]
