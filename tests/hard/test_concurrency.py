"""Threads and forks."""

import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import dimwise as dw
from op_table import DISTINCT, each_op
from tensors import assert_identical, random

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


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


@each_op(DISTINCT)
def test_thread_with_a_small_stack(op):
    x = op.input((70, 1031), torch.complex128 if torch.complex128 in op.dtypes else torch.float64)
    usual = threading.stack_size(1 << 20)
    try:
        with ThreadPoolExecutor(1) as pool:
            for options in op.calls(x):
                assert_identical(pool.submit(op, x, **options).result(), op(x, **options))
    finally:
        threading.stack_size(usual)


def test_more_threads_than_cores(set_threads):
    """A long scan's threads wait for one another, so each has to let the others run."""
    x = random((3_000_000,))
    expected = dw.cumsum(x, 0)
    set_threads(64)
    assert_identical(dw.cumsum(x, 0), expected)


def check_large_result(value):
    result = dw.cumsum(torch.tensor(value).expand(1 << 22), 0)
    assert (result[0], result[1 << 21], result[-1]) == (value, value * (2**21 + 1), value << 22)


def check_in_child(value):
    torch.set_num_threads(1)  # as a DataLoader's worker does: OpenMP's threads do not survive
    check_large_result(value)


@pytest.mark.parametrize("rounds", [2, pytest.param(100, marks=pytest.mark.slow)])
def test_forks_while_other_threads_trade_spare_pages(rounds):
    done = threading.Event()

    def churn(value):
        while not done.is_set():
            check_large_result(value)

    with ThreadPoolExecutor(3) as pool:
        churning = [pool.submit(churn, value) for value in (1, 2, 3)]
        try:
            for number in range(rounds):
                fork = multiprocessing.get_context("fork")
                child = fork.Process(target=check_in_child, args=(number,), daemon=True)
                child.start()
                child.join(60)
                assert child.exitcode == 0
        finally:
            done.set()
    for each in churning:
        each.result()
