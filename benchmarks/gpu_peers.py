"""The GPU benchmark's further peers: a second op of torch, CUB, torch.compile and both scans."""

import contextlib
import ctypes
import math
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cases import GROUPED, MOVING, Case, differentiated, inexact

Function = Callable[[Tensor], Any]

# Every reduction reads what a sum reads, so all of them are compared with CUB's sum.
REDUCTIONS = ("sum", "var", "var_mean", "std", "nanmean", "amax", "argmax", "norm", "logsumexp")
CUB_OPS = dict.fromkeys(REDUCTIONS, "sum") | {"cumsum": "cumsum"}
# Each peer's prefix for its symbols. Only newer releases of CUB have a deterministic scan.
CUB_PEERS = {"CUB": "", "fixed CUB": "fixed_"}
CUB_DTYPES = {torch.float32: "float32", torch.float16: "float16", torch.bfloat16: "bfloat16"}
# A case that the workers have not compiled within this time is compiled when it is timed.
CACHE_FILLING_SECONDS = 120


def _pooled_mean(x: Tensor, dim: int, window: int) -> Tensor:
    """Of whole windows only. This is the kernel that avg_pool1d calls, turned to suit the dim."""
    if dim == x.dim() - 1:
        return functional.avg_pool1d(x.reshape(-1, x.shape[dim]), window, stride=1)
    planes = x.reshape(math.prod(x.shape[:dim]), x.shape[dim], -1)
    return functional.avg_pool2d(planes, (window, 1), stride=1)


def _scattered(x: Tensor, statistic: str, labels: Tensor, count: int) -> Tensor:
    index = labels.view(-1, *[1] * (x.dim() - 1)).expand_as(x)
    empty = x.new_empty(count, *x.shape[1:])
    return empty.scatter_reduce_(0, index, x, statistic, include_self=False)


def second_way(case: Case, x: Tensor) -> partial[Any] | None:
    """torch's other op for a case, where it has one: pooling, segment_reduce or scatter_reduce."""
    options = case.options(x)
    if (moving := MOVING.fullmatch(case.op)) and moving.group(1, 2) == ("rolling", "mean"):
        dim = options["dim"]
        return partial(_pooled_mean, dim=dim, window=min(int(moving[3]), x.shape[dim]))
    if not (grouped := GROUPED.fullmatch(case.op)) or grouped[2] not in {"sum", "mean"}:
        return None
    if grouped[1] == "offsets":
        offsets = options["offsets"]
        return partial(torch.segment_reduce, reduce=grouped[2], offsets=offsets, unsafe=True)
    count = int(grouped[3])
    return partial(_scattered, statistic=grouped[2], labels=options["labels"], count=count)


def cub_symbol(case: Case) -> str | None:
    """The function of cub_peer.cu to compare a case with. Only cases along dense rows have one."""
    along_rows = case.dims in (None, (len(case.shape) - 1,)) and case.layout == "contiguous"
    if along_rows and case.op in CUB_OPS and case.dtype in CUB_DTYPES:
        return f"{CUB_OPS[case.op]}_{CUB_DTYPES[case.dtype]}"
    return None


def cub_function(library: str, prefix: str, case: Case, like: Tensor) -> Function | None:
    length = like.numel() if case.dims is None else like.shape[-1]
    symbol = cub_symbol(case)
    if not symbol or (prefix and (symbol != "cumsum_float32" or length < like.numel())):
        return None
    native, pointer = getattr(ctypes.CDLL(library), prefix + symbol), ctypes.c_void_p
    native.argtypes = [*[pointer] * 2, *[ctypes.c_int] * 2, pointer, ctypes.c_size_t, pointer]
    rows, scratch = like.numel() // length, like.new_empty(64 << 20, dtype=torch.uint8)
    stream = torch.cuda.current_stream().cuda_stream if like.is_cuda else None

    def call(x: Tensor) -> Tensor:
        y = x.new_empty(x.shape if case.op == "cumsum" else rows)
        if error := native(
            x.data_ptr(), y.data_ptr(), rows, length, scratch.data_ptr(), len(scratch), stream
        ):
            raise RuntimeError(f"CUB failed with CUDA error {error}")
        return y

    return call


def with_scan_setting(setting: str, scan: Function) -> Function:
    def call(x: Tensor) -> Any:
        os.putenv("DIMWISE_CUDA_SCAN", setting)
        results = scan(x)
        os.putenv("DIMWISE_CUDA_SCAN", os.environ.get("DIMWISE_CUDA_SCAN", ""))
        return results

    return call


def compiled_function(eager: Function) -> Function:
    torch.compiler.reset()
    # Launch shapes are chosen afresh, not taken from a warm-up that had to share the card.
    options: dict[str, Any] = {"autotune_local_cache": False}
    return torch.compile(lambda x: eager(x), dynamic=False, options=options)  # noqa: PLW0108


def working(
    name: str, case: Case, make: Callable[[], Function | None], x: Tensor
) -> Function | None:
    """Makes a peer and calls it once. A failure gives None, so that the other figures survive."""
    try:
        if function := make():
            function(x)
    except Exception as error:
        print(f"{name} failed on {case}: {error!r:.300}", file=sys.stderr)
        return None
    return function


def with_backward(call: partial[Any], grads: list[Tensor], compiled: bool = False) -> Function:
    function = compiled_function(call) if compiled else call
    return lambda x: torch.autograd.grad(inexact(function(x)), differentiated(call, x), grads)


def _compile_once(case: Case, device: str, backward: bool) -> None:
    x = case.make_input(device).requires_grad_(backward)
    eager = case.bind(torch, x)
    function = compiled_function(eager)

    def call(x: Tensor) -> None:
        results = inexact(function(x))
        if backward:
            grads = [torch.ones_like(result) for result in results]
            torch.autograd.grad(results, differentiated(eager, x), grads)

    working("torch.compile", case, lambda: call, x)


def fill_compile_cache(cases: list[Case], device: str, backward: bool) -> None:
    """Compiles on many cores, into Inductor's cache on disk. One by one would take minutes."""
    workers = min(len(cases), len(os.sched_getaffinity(0)))
    if device != "cpu":
        workers = min(workers, max(1, torch.cuda.mem_get_info(device)[0] // (4 << 30)))

    # multiprocessing's children pickle torch's enums differently, and get other cache keys.
    def work(share: int) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, __file__],
                input=pickle.dumps([(case, device, backward) for case in cases[share::workers]]),
                env=os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
                timeout=CACHE_FILLING_SECONDS,
                check=False,
            )

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(workers)))


if __name__ == "__main__":
    for job in pickle.load(sys.stdin.buffer):
        _compile_once(*job)
