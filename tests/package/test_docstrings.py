"""Every public function and method has an example, which is run."""

import doctest
import inspect

import pytest
import torch

import dimwise as dw


def methods_of(kind):
    """Without those that are torch's: a Module's, and a Tensor's that a Named passes on."""
    for name, method in inspect.getmembers(kind, inspect.isroutine):
        if name[0] == "_" or name == "extra_repr" or not method.__module__.startswith("dimwise"):
            continue
        if method.__doc__ != f"`Tensor.{name}`, with names.":
            yield f"{kind.__name__}.{name}", method


PUBLIC = {name: getattr(dw, name) for name in dw.__all__}
for kind in (dw.Named, dw.Moments, dw.State, dw.Rolling, dw.Expanding, dw.Ewm, dw.GroupBy):
    PUBLIC.update(methods_of(kind))


@pytest.mark.parametrize("name", PUBLIC)
def test_example(name, monkeypatch):
    if "xarray" in name:
        pytest.importorskip("xarray")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    text, scope = inspect.getdoc(PUBLIC[name]) or "", {"torch": torch, "dw": dw}
    example = doctest.DocTestParser().get_doctest(text, scope, name, None, 0)
    assert any(name.rpartition(".")[2] in each.source for each in example.examples)
    assert doctest.DocTestRunner().run(example).failed == 0
