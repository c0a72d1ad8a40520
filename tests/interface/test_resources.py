"""Memory, threads and processes."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import dimwise as dw
from op_table import OPS, as_out, each_op
from tensors import DEVICE, as_tuple, assert_identical, random

on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="about the CPU kernels")


def bytes_allocated(function):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        function()
    return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())


@on_cpu
@each_op()
def test_out_allocates_only_a_little_scratch(op):
    plain = op.input((1000, 1000))
    for x in (plain, plain.T, torch._neg_view(plain), plain.int(), plain[:1].expand(1000, -1)):
        for options in op.calls(x) if x.dtype in op.dtypes else ():
            out = as_out([torch.empty_like(r) for r in as_tuple(op(x, **options))])
            used = bytes_allocated(lambda: op(x, **options, out=out))  # noqa: B023
            assert used <= 0.02 * x.numel() * 4 + 2**16 * torch.get_num_threads()


@on_cpu
def test_no_copy_in_place_or_between_interleaved_views():
    x = random((1000, 1000))
    assert bytes_allocated(lambda: dw.cumsum(x, 1)) >= x.nbytes  # the measure works
    assert bytes_allocated(lambda: dw.cumsum_(x, 1)) == 0
    assert bytes_allocated(lambda: dw.cumsum(x[:, :500], 1, out=x[:, 500:])) == 0
    assert bytes_allocated(lambda: dw.cumsum(x[:, ::2], 1, out=x[:, 1::2])) == 0


@on_cpu
def test_no_converted_copy():
    x = random((1000, 1000))
    for given, dtype in (
        (x > 0, None),
        (x.short(), None),
        (x, torch.float64),
        (x.half(), torch.float32),
    ):
        for function in (dw.sum, dw.mean, dw.prod):
            assert bytes_allocated(lambda: function(given, 0, dtype=dtype)) < 0.1 * x.numel()  # noqa: B023


@on_cpu
def test_any_and_all_stop_early():
    """There are too many elements for these to return otherwise."""
    for row in (torch.arange(100), torch.arange(100) > 50):
        x = row.expand(2**50, 100)
        assert dw.any(x)
        assert not dw.all(x)
    assert dw.any(torch.ones(20).expand(2**50, 20), 0).all()


def test_failed_allocation_is_an_exception():
    with pytest.raises(RuntimeError, match="allocate"):
        dw.cumsum(random((1,)).expand(2**58), 0)


@on_cpu
def test_more_than_2_to_the_32_elements():
    rows = 2**22 + 1
    variance, mean = dw.var_mean(
        torch.tensor([0.0, 2.0]).repeat(512).expand(rows, -1), correction=0
    )
    assert (variance.item(), mean.item()) == (1, 1)


@on_cpu
def test_offsets_past_2_to_the_32():
    x = torch.empty(2**32 + 64, dtype=torch.int8).as_strided((3, 40), (2**31, 1))  # mostly unmapped
    x.copy_(random((3, 40), torch.int8))
    for op in OPS.values():
        for options in op.calls(x) if x.dtype in op.dtypes else ():
            op.check(x, **options)


@on_cpu
def test_gil_is_released(set_threads):
    set_threads(1)
    x, progress, done = random((1,)).expand(2**27), [0], threading.Event()

    def count():
        while not done.is_set():
            progress[0] += 1
            time.sleep(0.0001)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # so that only a call that gives the GIL up lets the counter run
    counter = threading.Thread(target=count)
    counter.start()
    before = progress[0]
    dw.var(x)
    after = progress[0]
    done.set()
    counter.join()
    sys.setswitchinterval(interval)
    assert after > before


@each_op()
def test_calls_from_several_threads(op):
    x = op.input((200_000,))
    options = next(op.calls(x))
    expected = op(x, **options)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: op(x, **options), range(12)):
            assert_identical(result, expected)


@on_cpu
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_data_loader_workers():
    x = random((4, 200_000))
    expected = [dw.cumsum(row, 0) for row in x]
    loader = torch.utils.data.DataLoader(
        x,
        num_workers=2,
        collate_fn=lambda rows: dw.cumsum(rows[0], 0),
        multiprocessing_context="fork",
        timeout=60,
    )
    assert_identical(list(loader), expected)
