"""Named as a value: copied, stored, converted, around a parameter, and in torch's transforms."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader

import dimwise as dw
from tensors import assert_identical, random

STORED = Path(__file__).with_name("stored")
NAMES = ("a", "b", "c")
CUBE = random((3, 3, 3))  # whose sizes cannot tell its dims apart


def assert_same(actual, names, tensor):
    assert actual.names == tuple(names)
    torch.testing.assert_close(actual.tensor, tensor)


def reloaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "again", [copy.copy, copy.deepcopy, reloaded, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies(again):
    for tensor in (CUBE, CUBE.clone().requires_grad_(), torch.nn.Parameter(CUBE)):
        found = again(dw.Named(tensor, ("a", None, "c")))
        assert_same(found, ("a", None, "c"), tensor)
        assert (found.requires_grad, found.is_leaf) == (tensor.requires_grad, True)
        assert (found.tensor.data_ptr() == tensor.data_ptr()) == (again is copy.copy)


def test_what_was_stored_opens():
    expected = torch.arange(6.0).view(2, 3)
    assert_same(torch.load(STORED / "named-1.pt", weights_only=True), ("site", None), expected)
    assert_same(
        pickle.loads((STORED / "named-0.1.0.pickle").read_bytes()), ("site", None), expected
    )


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(dw._named.tensor, "_FORMAT", 2)
        saved = pickle.dumps(dw.Named(CUBE, NAMES))
    with pytest.raises(RuntimeError, match="saved in format 2, but this dimwise reads 1"):
        pickle.loads(saved)


def test_a_state_with_no_version_is_refused(monkeypatch):
    with monkeypatch.context() as other:
        other.setattr(dw.Named, "__getstate__", lambda x: {"tensor": x.tensor, "names": x.names})
        saved = pickle.dumps(dw.Named(CUBE, NAMES))
    with pytest.raises(RuntimeError, match=r"Named: .* no format version.* reads format 1"):
        pickle.loads(saved)


def test_conversions():
    cube = CUBE.cpu()
    x, one = dw.Named(cube, NAMES), dw.Named(torch.tensor(2.5), ())
    assert (len(x), x.ndim, x.tolist()) == (3, 3, CUBE.tolist())
    assert (one.item(), float(one), int(one), complex(one)) == (2.5, 2.5, 2, 2.5)
    assert (f"{one:.2f} {one}", f"{x}") == ("2.50 2.5", repr(x))
    assert np.shares_memory(np.asarray(x), cube.numpy())
    assert not np.shares_memory(np.array(x), cube.numpy())
    np.testing.assert_array_equal(np.asarray(x, np.float64), cube.double().numpy(), strict=True)
    with pytest.raises(TypeError, match="no dims takes a format"):
        format(x, ".2f")
    with pytest.raises(TypeError, match="0-d"):
        len(one)


def test_backward_and_grad():
    t = CUBE.clone().requires_grad_()
    for x in (dw.Named(t, NAMES), dw.Named(CUBE, NAMES).requires_grad_()):
        assert x.grad is None
        x.square().sum().backward()
        (x * 1).backward(dw.Named(CUBE, NAMES).transpose())
        assert_same(x.grad, NAMES, 3 * CUBE)
        assert not x.detach().requires_grad
    assert not CUBE.requires_grad
    assert t.grad is not None


class Scale(torch.nn.Module):
    def __init__(self, trains=True):
        super().__init__()
        self.weight = torch.nn.Parameter(CUBE.new_ones(3), trains)
        self.gain = dw.Named(self.weight, ("b",))

    def forward(self, x):
        return (x * self.gain).sum("a")


def test_it_follows_a_parameter():
    assert Scale(trains=False).half().gain.dtype == torch.half
    original = Scale()
    module = copy.deepcopy(original).double()
    module(dw.Named(CUBE, NAMES)).sum().backward()
    torch.optim.SGD(module.parameters(), 1).step()
    assert_same(module.gain, "b", 1 - CUBE.double().sum((0, 2)))
    assert_same(module.gain.grad, "b", module.weight.grad)
    assert_same(original.gain, "b", CUBE.new_ones(3))
    module.load_state_dict(original.state_dict())
    assert_same(module.gain, "b", CUBE.new_ones(3).double())


def test_tree_map_keeps_names_or_else_drops_them_all():
    x = dw.Named(CUBE, NAMES)
    assert_same(pytree.tree_map(torch.neg, {"x": x})["x"], NAMES, -CUBE)
    assert pytree.tree_map(lambda t: t.sum(1), x).names == (None, None)
    spec = pytree.tree_structure(x)
    assert pytree.treespec_loads(pytree.treespec_dumps(spec)) == spec


@pytest.mark.parametrize("in_dim", range(3))
@pytest.mark.parametrize("out_dim", range(3))
def test_vmap(in_dim, out_dim):
    x, inner = dw.Named(CUBE, NAMES), [n for n in NAMES if n != NAMES[in_dim]]

    def function(example):
        assert list(example.names) == inner
        return example.cumsum(inner[0]).transpose()

    found = torch.vmap(function, in_dim, out_dim)(x)
    assert found.names[out_dim] == NAMES[in_dim]
    assert torch.equal(found, x.cumsum(inner[0]))


def test_vmap_and_grad_inside_a_compiled_function():
    def function(x):
        slopes = torch.func.grad(lambda e: e.cumsum("a").square().sum().tensor)
        return torch.vmap(slopes, 1, 2)(x)

    x = dw.Named(CUBE, NAMES)
    found = torch.compile(function, backend="aot_eager", fullgraph=True)(x)
    assert_same(found, ("a", "c", None), function(x).tensor)


def test_vmap_nested_and_of_plain_tensors():
    x = dw.Named(CUBE, NAMES)
    assert_same(torch.vmap(torch.vmap(lambda e: e.sum("b"), 1))(x), "ac", CUBE.sum(1))
    assert torch.vmap(lambda t: dw.Named(t, ("b", "c")))(CUBE).names == (None, "b", "c")


def test_grad_and_jvp():
    def loss(x):
        return x.square().sum().tensor

    x = dw.Named(CUBE, NAMES)
    assert_same(torch.func.grad(loss)(x), NAMES, 2 * CUBE)
    assert_same(torch.vmap(torch.func.grad(loss))(x), NAMES, 2 * CUBE)
    assert_same(
        torch.func.jvp(lambda x: x.square().sum("b"), (x,), (x,))[1], "ac", 2 * CUBE.square().sum(1)
    )
    assert_identical(torch.func.jacrev(torch.exp)(x[0, 0]).tensor, CUBE[0, 0].exp().diag())


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict, tmp_path):
    module, later = Scale(), dw.Named(random((7, 3, 3)), NAMES)
    shapes = ([{0: torch.export.Dim("length")}],)
    given = (dw.Named(CUBE, NAMES),)
    program = torch.export.export(module, given, dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, tmp_path / "program.pt2")
    loaded = torch.export.load(tmp_path / "program.pt2").module()
    assert_same(loaded(later), "bc", later.tensor.sum(0))
    with pytest.raises(ValueError, match="tree spec"):
        loaded(later.transpose(1, 2))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_stacks_them(workers):
    examples = [{"x": each, "y": each.sum()} for each in dw.Named(CUBE.cpu(), NAMES)]
    examples[1]["x"] = examples[1]["x"].transpose()
    (batch,) = DataLoader(examples, batch_size=3, num_workers=workers)
    assert_same(batch["x"], ("batch", "b", "c"), CUBE.cpu())
    assert_same(batch["y"], ("batch",), CUBE.cpu().sum((1, 2)))
