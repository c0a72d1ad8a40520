import zlib

import pytest
import torch
from hypothesis import HealthCheck, settings

import dimwise
import emulation
from tensors import DEVICE

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_report_header():
    kernels = dimwise._C.instruction_set if DEVICE == "cpu" else DEVICE
    return f"torch {torch.__version__}, kernels: {'emulated CUDA' if emulation.PATH else kernels}"


@pytest.fixture(autouse=True)
def _own_schedule(request):
    if emulation.PATH:
        emulation.configure(zlib.crc32(request.node.nodeid.encode()))


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
