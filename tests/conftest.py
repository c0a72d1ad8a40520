import zlib

import pytest
import torch

import dimwise
import emulation
import serving
from tensors import DEVICE

TESTS_CUDA = DEVICE == "cuda" or bool(emulation.PATH)
CUDA_SCANS = ("one-pass", "two-pass")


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
def _own_schedule(request, monkeypatch):
    seed = zlib.crc32(request.node.nodeid.encode())
    if TESTS_CUDA:
        monkeypatch.setenv("DIMWISE_CUDA_SCAN", CUDA_SCANS[seed % 2])
    if emulation.PATH:
        emulation.configure(seed)


@pytest.fixture(params=CUDA_SCANS if TESTS_CUDA else CUDA_SCANS[:1])
def each_cuda_scan(request, monkeypatch):
    """Each way in which the CUDA kernels can scan a long line. Other tests get one or the other."""
    monkeypatch.setenv("DIMWISE_CUDA_SCAN", request.param)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
