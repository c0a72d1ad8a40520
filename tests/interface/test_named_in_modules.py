"""Named in modules, and in the libraries that look for tensors in a model's inputs and outputs.

Run as a script, this is one rank of the distributed test.
"""

import copy
import dataclasses
import datetime
import os
import subprocess
import sys
import warnings
from collections.abc import Iterable

import pytest
import torch
from torch import distributed, nn

import dimwise as dw
from tensors import assert_identical, random

NAMES = ("batch", "channel")
X = dw.Named(random((4, 4)), NAMES)
RANKS = 2


class Affine(nn.Module):
    gain = dw.named_attribute("weight", ("channel",))
    shift = dw.named_attribute("offset", ("batch", "channel"))

    def __init__(self, seed=1):
        super().__init__()
        self.weight = nn.Parameter(random((4,), seed=seed))
        self.register_buffer("offset", random((4, 4), seed=seed + 10))

    def forward(self, x):
        return x * self.gain + self.shift


def by_position(state):
    return X.tensor * state["weight"] + state["offset"]


@pytest.mark.parametrize("compiled", [False, True])
def test_an_attribute_follows_whatever_replaces_its_tensor(compiled):
    torch.compiler.reset()
    module = Affine().to("meta")
    run = torch.compile(module, backend="aot_eager", fullgraph=True) if compiled else module
    for seed in (2, 3):
        state = Affine(seed).state_dict()
        module.load_state_dict(state, assign=True)
        run(X).sum().backward()
        assert_identical(run(X).tensor.detach(), by_position(state))
        torch.testing.assert_close(module.gain.grad.tensor, X.tensor.sum(0))
    assert copy.deepcopy(module).double().shift.dtype == torch.float64
    assert list(module.state_dict()) == ["weight", "offset"]


def test_an_attribute_under_functional_call():
    module, others = Affine(), [Affine(2), Affine(3)]
    parameters, buffers = torch.func.stack_module_state(others)
    call = torch.vmap(lambda state: torch.func.functional_call(module, state, (X,)).tensor)
    expected = torch.stack([by_position(other.state_dict()) for other in others])
    assert_identical(call(parameters | buffers).detach(), expected)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_attribute_is_a_parameter(strict):
    exported = torch.export.export(Affine(), (X,), strict=strict).module()
    exported.load_state_dict(state := Affine(2).state_dict())
    assert_identical(exported(X).tensor.detach(), by_position(state))


def test_writing_to_an_attribute():
    module = Affine()
    weight, before = module.weight, module.weight.detach().clone()
    with torch.no_grad():
        module.gain -= 1
    assert module.weight is weight
    assert_identical(weight.detach(), before - 1)
    module.shift = X.T
    assert_identical(module.state_dict()["offset"], X.tensor)


def test_writing_to_a_buffer_compiles():
    class Total(Affine):
        def forward(self, x):
            self.shift += x.T

    module = Total()
    expected = module.offset + X.tensor
    torch.compile(module, backend="aot_eager", fullgraph=True)(X)
    assert_identical(module.offset, expected)


@pytest.mark.parametrize(
    ("statement", "error", "cause"),
    [
        ("dw.named_attribute(m.weight, ('a',))", TypeError, "name of a parameter or buffer"),
        ("dw.named_attribute('weight', 'a')", TypeError, "tuple of strings"),
        ("del m.weight; m.gain", TypeError, "Affine has no tensor called 'weight'"),
        ("m.offset = m.offset[0]; m.shift", RuntimeError, "'offset' has 1 dims"),
        ("m.shift = m.gain", RuntimeError, "expected the dims"),
        ("m.shift = m.offset", TypeError, "expected a Named"),
        ("m.gain = m.gain * 2", TypeError, "as parameter 'weight'"),
    ],
)
def test_refused(statement, error, cause):
    with pytest.raises(error, match=cause):
        exec(statement, {"dw": dw, "m": Affine()})


def test_lightning_would_find_one_batch_size():
    """Lightning walks an Iterable, and only otherwise a dataclass, all of whose fields count."""
    batch = X[:3]
    assert not isinstance(batch, Iterable)
    assert [getattr(batch, field.name).size(0) for field in dataclasses.fields(batch)] == [3]


def test_its_field_can_be_replaced():
    """FSDP2 calls `replace`. Lightning assigns to a deep copy that shares the old tensor."""
    x = X * torch.ones((), requires_grad=True)
    (field,) = dataclasses.fields(x)
    old = getattr(x, field.name)
    assigned = copy.deepcopy(x, {id(old): old})
    setattr(assigned, field.name, old.double())
    for found in (assigned, dataclasses.replace(x, **{field.name: old.double()})):
        assert (found.names, found.dtype, x.dtype) == (NAMES, torch.float64, torch.float32)
    with pytest.raises(RuntimeError, match="for 3 dims"):
        setattr(assigned, field.name, old[None])


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.unused = Affine(1), Affine(2), Affine(3)
        self.scale = nn.Parameter(random((4,), seed=4))

    def forward(self, x):
        return dw.Named(self.second(self.first(x).tanh()).tensor * self.scale, NAMES)


def trained(model, batches):
    """The parameters after two steps on the mean loss of the batches."""
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        for batch in batches:
            y = model(batch)
            y /= 2  # A write must keep the hooks that are on the output.
            (y.square().mean() / len(batches)).backward()
        optimizer.step()
    return [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]


def on_a_rank(store, rank):
    from torch.distributed import fsdp  # noqa: PLC0415 (slow, and only the ranks need it)

    timeout = datetime.timedelta(seconds=120)
    distributed.init_process_group("gloo", f"file://{store}", timeout, RANKS, rank)
    mesh = distributed.init_device_mesh("cpu", (RANKS,))
    warnings.filterwarnings("error", ".*returned a view tensor")
    batches = [dw.Named(random((4, 4), seed=20 + each), NAMES) for each in range(RANKS)]
    expected, own = trained(Model(), batches), batches[rank : rank + 1]

    replicated = nn.parallel.DistributedDataParallel(Model(), find_unused_parameters=True)
    torch.testing.assert_close(trained(replicated, own), expected)

    casting = fsdp.MixedPrecisionPolicy(param_dtype=torch.float64, output_dtype=torch.float64)
    for policy in (fsdp.MixedPrecisionPolicy(), casting):
        model = Model()
        for module in (*model.children(), model):
            fsdp.fully_shard(module, mesh=mesh, mp_policy=policy)
        torch.testing.assert_close(trained(model, own), expected)
    distributed.destroy_process_group()


@pytest.mark.cpu_only("its mesh is of CPUs")
def test_training_under_ddp_and_fsdp2(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__, tmp_path / "store"]
    ranks = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(RANKS)]
    try:
        assert [process.wait(300) for process in ranks] == [0] * RANKS
    finally:
        for process in ranks:
            process.kill()


if __name__ == "__main__":
    on_a_rank(sys.argv[1], int(sys.argv[2]))
