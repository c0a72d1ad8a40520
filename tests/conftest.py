import gc
import re
import zlib

import pytest
import torch

import dimwise
import emulation
import serving
import simulated
from op_table import Op
from tensors import DEVICE

TESTS_CUDA = DEVICE == "cuda" or bool(emulation.PATH)
CUDA_SCANS = ("one-pass", "two-pass")
# In these places the host waits for a GPU because the caller asked for that.
EXPECTED_WAITS = (
    "count_from",  # groupby() without num_groups
    "Moments._apply",  # moving the module between devices
    "_named/torch_ops.py",  # torch's own functions, such as equal(), on named tensors
    "_named/indexing.py",  # by a mask or a list, as for any tensor
)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the tests marked slow, and no others")
    parser.addoption(
        "--sample",
        choices=SAMPLES,
        help="run the sample of the combinations of parameters that is for this kind of device",
    )


def mark_against(item, device):
    """The test's mark that keeps it off this device, if it has one."""
    names = {"cpu": (), "cuda": ("cpu_only",), simulated.NAME: ("cpu_only", "not_simulated")}
    return next((mark for mark in item.iter_markers() if mark.name in names[device]), None)


def sample_of(items, seed=0, splits_ops=False):
    """Picks each test function with each value of each parameter, but not every combination.

    It goes through the tests in a fixed random order, and keeps each that has a new value. With
    `splits_ops`, an op's extent and its statistic count as two values.
    """
    seen, sample = set(), set()
    for item in sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode(), seed)):
        function, _, parameters = item.nodeid.partition("[")
        op = item.callspec.params.get("op") if parameters else None
        if splits_ops and isinstance(op, Op) and op.extent:
            parameters = parameters.replace(op.name, f"{op.extent}-{op.statistic}")
        values = {(function, *value) for value in enumerate(parameters[:-1].split("-"))}
        if not values <= seen:
            seen |= values
            sample.add(item)
    return sample


def for_simulation(items):
    able = [item for item in items if not mark_against(item, simulated.NAME)]
    return sample_of(able, splits_ops=True)


# The simulated device runs on the emulator, so the emulator's own sample has other combinations.
SAMPLES = {
    "cpu": sample_of,
    "simulated": for_simulation,
    "emulated": lambda items: sample_of(items, seed=1) - for_simulation(items),
}


def pytest_collection_modifyitems(config, items):
    items[:] = [
        item for item in items if bool(item.get_closest_marker("slow")) == config.getoption("slow")
    ]
    if choice := config.getoption("sample"):
        sample = SAMPLES[choice](items)
        items[:] = [item for item in items if item in sample]


def pytest_collection_finish():
    # Tracing makes millions of objects, and collecting them less often saves a tenth of its time.
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if mark := mark_against(item, DEVICE):
        pytest.skip(*mark.args)
    if emulation.PATH and DEVICE == "cpu" and re.search("(?<!rolling_)rank", item.nodeid):
        pytest.skip("only the simulated device can hand ranks to torch's sort, as a GPU does")


if DEVICE == simulated.NAME:

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(item):
        allowed = [name for mark in item.iter_markers("waits_in") for name in mark.args]
        with simulated.asynchronous([*EXPECTED_WAITS, *allowed]):
            return (yield)


def pytest_report_header():
    kernels = serving.COMMAND or (dimwise._C.instruction_set if DEVICE == "cpu" else DEVICE)
    kernels = f"emulated CUDA, on {DEVICE} tensors" if emulation.PATH else kernels
    return f"torch {torch.__version__}, kernels: {kernels}"


@pytest.fixture(autouse=True)
def _own_schedule(request, monkeypatch):
    seed = zlib.crc32(request.node.nodeid.encode())
    if TESTS_CUDA:
        monkeypatch.setenv("DIMWISE_CUDA_SCAN", CUDA_SCANS[seed % 2])
    if emulation.PATH:
        emulation.configure(seed)


@pytest.fixture(params=CUDA_SCANS if TESTS_CUDA else CUDA_SCANS[:1])
def each_cuda_scan(request, monkeypatch):
    """Runs a test with each CUDA algorithm for a long scan. Other tests get one of the two."""
    monkeypatch.setenv("DIMWISE_CUDA_SCAN", request.param)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
