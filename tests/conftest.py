import zlib

import pytest
import torch

import dimwise
import emulation
import serving
from tensors import DEVICE


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the tests marked slow, and no others")


def pytest_collection_modifyitems(config, items):
    items[:] = [
        item for item in items if bool(item.get_closest_marker("slow")) == config.getoption("slow")
    ]


def pytest_report_header():
    kernels = serving.COMMAND or (dimwise._C.instruction_set if DEVICE == "cpu" else DEVICE)
    return f"torch {torch.__version__}, kernels: {'emulated CUDA' if emulation.PATH else kernels}"


@pytest.fixture(autouse=True)
def _own_schedule(request):
    if emulation.PATH:
        emulation.configure(zlib.crc32(request.node.nodeid.encode()))


@pytest.fixture(params=["one-pass", "two-pass"])
def each_cuda_scan(request, monkeypatch):
    """Each way in which the CUDA kernels can scan a long line. On the CPU a test runs once."""
    if DEVICE != "cuda" and not emulation.PATH and request.param == "two-pass":
        pytest.skip("the CPU has one way")
    monkeypatch.setenv("DIMWISE_CUDA_SCAN", request.param)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
