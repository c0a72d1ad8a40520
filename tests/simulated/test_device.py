"""The simulated device itself: that it catches each kind of fault, and counts as a card would."""

import ctypes
import math

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import cpu_kernels
import dimwise as dw
import emulation
import simulated
from processes import ROOT, python
from tensors import DEVICE, assert_identical, random

pytestmark = pytest.mark.skipif(DEVICE != simulated.NAME, reason="needs the simulated device")

# Each fault, and what the failure says.
FAULTS = {
    "read": (lambda x: ctypes.string_at(x.data_ptr(), 1), "touched the device's memory"),
    "write": (lambda x: ctypes.memset(x.data_ptr(), 0, 1), "touched the device's memory"),
    "constant": (lambda x: torch.tensor(2.0).to(x.device), "upload in copy_"),
    "CPU scalar in where": (lambda x: x.where(x > 0, torch.tensor(2.0)), "upload in where"),
    "list of indices": (lambda x: x[[0, 1]], "upload"),
    "item": (lambda x: x.sum().item(), "wait in _local_scalar_dense"),
    "copy back": (lambda x: x.cpu(), "wait in copy_"),
    "nonzero": (lambda x: x.nonzero(), "wait in nonzero"),
    "mask as an index": (lambda x: x[x > 0], "wait"),
    "assignment by a mask": (lambda x: x.index_put((x > 0,), x[0, :1]), "wait in _index_put"),
    "unique": (lambda x: x.unique(), "wait in _unique"),
}


class Planting(TorchDispatchMode):
    """Commits a fault whenever dimwise's C++ calls one of its own ops."""

    def __init__(self, fault):
        super().__init__()
        self.fault, self.x = fault, random((3, 4))

    def __torch_dispatch__(self, overload, types, args=(), kwargs=None):
        if overload.namespace == "dimwise":
            self.fault(self.x)
        return overload(*args, **kwargs or {})


@pytest.mark.waits_in("dimwise")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_forward_or_backward_is_caught(fault):
    commit, message = FAULTS[fault]
    x, grad = random((3, 4)).requires_grad_(), random((3, 4))
    with pytest.raises(AssertionError, match=message), simulated.asynchronous(), Planting(commit):
        y = torch.ops.dimwise.cumprod(x, 1)
    with pytest.raises(AssertionError, match=message), simulated.asynchronous(), Planting(commit):
        torch.autograd.grad(y, x, grad)


def test_a_wait_in_python_is_named():
    x, labels = random((4,)), torch.arange(4, device=DEVICE)
    with pytest.raises(AssertionError, match="count_from"), simulated.asynchronous():
        dw.groupby(x, labels)
    with simulated.asynchronous():
        dw.groupby(x, labels, num_groups=4).sum().tolist()


def test_a_fault_fails_its_own_test_and_no_other(tmp_path):
    (tmp_path / "test_some.py").write_text(
        "import ctypes, dimwise\n"
        "from tensors import tensor\n"
        "def test_touch(): x = tensor([1.]); ctypes.string_at(x.data_ptr(), 4)\n"
        "def test_wait(): dimwise.rolling(tensor([1.]), 1).quantile(tensor(0.5))\n"
        "def test_clean(): assert dimwise.sum(tensor([1., 2.])) == 3\n"
    )
    folders = f"pythonpath={ROOT / 'tests'} {ROOT / 'benchmarks'}"
    done = python("-m", "pytest", "-o", folders, "-p", "conftest", "-v", tmp_path)
    for outcome in ("test_touch FAILED", "test_wait FAILED", "test_clean PASSED"):
        assert outcome in done.stdout, done.stdout + done.stderr


def test_operands_in_the_host_s_memory_are_refused():
    with pytest.raises(RuntimeError, match="same device"):
        random((4, 4)) @ torch.ones(4, 4)
    cpu_kernels.substitute(simulated.own_kernels())
    try:
        with pytest.raises(RuntimeError, match="operand in the host's memory"):
            dw.sum(torch.ones(4))
    finally:
        cpu_kernels.substitute(None)


def counts(events):
    return [(event.kind, event.name, event.bytes_read, event.bytes_written) for event in events]


def test_only_work_is_a_launch():
    x = random((10, 20))
    with simulated.recording() as events:
        view = x.new_empty(200).view(20, 10).T
        view.copy_(x[0].expand(10, 20)).mul_(torch.tensor(2.0))
        x[:0].sin()
        x.sum(0, dtype=torch.float64)
    assert counts(events) == [
        ("torch", "copy_", 80, 800),
        ("torch", "mul", 800, 800),
        ("torch", "sum", 800, 160),
    ]
    assert_identical(view._base.cpu(), 2 * x.cpu()[0].repeat_interleave(10))


def test_a_long_scan_reports_its_clear_and_its_kernel(monkeypatch):
    monkeypatch.setenv("DIMWISE_CUDA_SCAN", "one-pass")
    x = random((9001,))
    with simulated.recording() as events:
        dw.cumsum(x, 0)
    assert [event.kind for event in events] == ["clear", "kernel"]
    assert "scan" in events[1].name


def test_counting_gives_the_same_events_and_runs_nothing():
    x, out = random((30, 40)).requires_grad_(), torch.zeros(40, device=DEVICE)

    def work():
        with simulated.recording() as events:
            torch.autograd.grad(dw.var(x, 1).sort().values.sum(), x)
            dw.sum(x.detach(), 0, out=out).add_(1)
        return events

    with simulated.counting_only():
        counted = work()
    assert not out.any()
    assert counted == work()
    assert out.all()


@pytest.mark.parametrize(
    ("instruction", "exact", "inputs", "ulps"),
    [
        ("rcp", np.reciprocal, np.geomspace(1e-30, 1e30, 2000), 1),
        ("ex2", np.exp2, np.linspace(-120, 120, 2000), 2.5),
        ("lg2", np.log2, np.geomspace(1e-30, 1e30, 2000), 4),
    ],
    ids=["rcp", "ex2", "lg2"],
)
def test_special_functions_have_the_hardware_s_error(instruction, exact, inputs, ulps):
    prototype = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)
    function = prototype((f"_ZN4simt3{instruction}Ef", emulation.library))
    inputs = inputs.astype(np.float32).astype(np.float64)
    wanted = exact(inputs)
    size = np.maximum(np.abs(wanted), instruction == "lg2")  # whose error is absolute near 1
    errors = ([*map(function, inputs)] - wanted) / np.spacing(size.astype(np.float32))
    assert 0.8 * ulps < errors.max() <= ulps
    assert 0.8 * ulps < -errors.min() <= ulps
    assert function(1e-40) == {"rcp": math.inf, "ex2": 1, "lg2": -math.inf}[instruction]
