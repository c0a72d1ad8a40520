"""Threads and forks."""

import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import dimwise as dw
from functions import moments_of
from op_table import OPS, WHOLE_DIM, each_op
from processes import python
from tensors import assert_identical, random

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def test_gil_is_released(set_threads):
    set_threads(1)
    x, progress, done = random((2**14,)).unfold(0, 2**13, 1), [0], threading.Event()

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
    x = op.input((200_000,) if op in WHOLE_DIM else (20_000, 10))
    options = next(op.calls(x))
    expected = op(x, **options)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: op(x, **options), range(12)):
            assert_identical(result, expected)


def test_moments_from_several_threads():
    x = random((20_000, 10))
    expected = moments_of(x)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(moments_of, [x] * 8):
            assert_identical(result, expected)


def test_one_extent_from_several_threads():
    """The first thread that needs the labels sorted stores the sort for the others."""
    x, labels = random((200_000,)), random((200_000,), torch.uint8)
    expected = dw.groupby(x, labels).cumsum()
    with ThreadPoolExecutor(4) as pool:
        for groups in (dw.groupby(x, labels) for _ in range(10)):
            for result in pool.map(type(groups).cumsum, [groups] * 4):
                assert_identical(result, expected)


def test_every_op_in_a_forked_child():
    x = random((20_000, 10))
    calls = [partial(moments_of, x)]
    for op in OPS.values():
        own = op.input(x.shape)
        calls.append(partial(op, own, **next(op.calls(own))))
    expected = [call() for call in calls]

    def check():
        for call, results in zip(calls, expected, strict=True):
            assert_identical(call(), results)

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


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


SMALL_STACK = """
import threading, torch
import dimwise as dw
from functions import moments_of
from op_table import OF_EXTENTS, OPS, WHOLE_DIM
from tensors import as_tuple, permuted

def with_backward(result):
    if result.requires_grad:
        result.sum().backward()

def run():
    for op in WHOLE_DIM:
        for dtype in {torch.int8, torch.bfloat16, torch.complex128} & {*op.dtypes}:
            x = op.input((70, 531), dtype)
            for view in (x, permuted(x, (1, 0))):
                for options in op.calls(x):
                    op(view, **options)
        x = op.input((5, 6)).requires_grad_()
        with_backward(as_tuple(op(x, **next(op.calls(x))))[0])
    for x in (torch.randn(531, 70).double(), torch.randn(2, 70_000).half().T):
        x.requires_grad_()
        with_backward(moments_of(x))
        with_backward(dw.rolling(x, 200, 0, 1).quantile(0.3))
        for op in OF_EXTENTS:
            for options in op.calls(x):
                with_backward(as_tuple(op(x, **options))[0])
    # Large enough to be streamed, with a cast and a transposition on the way.
    x = torch.ones(2048, 4096, dtype=torch.int8)
    OPS["cumsum"](x, dim=1, dtype=torch.float32, reverse=True, out=torch.empty(4096, 2048).T)
    print("done")

threading.stack_size(128 << 10)
threading.Thread(target=run).start()
"""


def test_thread_with_a_small_stack():
    done = python("-c", SMALL_STACK, PYTHONPATH=os.pathsep.join(sys.path))
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


FORKED_POOL = """
import multiprocessing, torch, dimwise

def last_sums(_):
    return (X.cumsum(0) + 0)[-1].item(), dimwise.sum(X).item()

torch.set_num_threads(2)
dimwise.enable()
X = torch.ones(1 << 20)
print(last_sums(0))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*pool.map_async(last_sums, range(2)).get(60), sep="\\n")
"""


def test_a_child_does_not_wait_for_its_parent_s_threads():
    done = python("-c", FORKED_POOL)
    assert done.stdout.splitlines() == [str((2.0**20, 2.0**20))] * 3, done.stderr


def test_more_threads_than_cores(set_threads):
    """A long scan's threads wait for one another, so each has to let the others run."""
    x = random((3_000_000,))
    expected = dw.cumsum(x, 0)
    set_threads(64)
    assert_identical(dw.cumsum(x, 0), expected)


def check_large_result(value):
    result = dw.cumsum(torch.tensor(value).expand(1 << 22), 0)
    assert (result[0], result[1 << 21], result[-1]) == (value, value * (2**21 + 1), value << 22)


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
                child = fork.Process(target=check_large_result, args=(number,), daemon=True)
                child.start()
                child.join(60)
                assert child.exitcode == 0
        finally:
            done.set()
    for each in churning:
        each.result()
