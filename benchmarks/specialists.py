"""Times moving statistics at sizes that fit a cache, beside KunQuant, TA-Lib and bottleneck."""

import itertools
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import bottleneck
import talib
import torch
from KunQuant import ops
from KunQuant.Driver import KunCompilerConfig
from KunQuant.jit import cfake
from KunQuant.Op import Builder, Input, Output
from KunQuant.runner import KunRunner
from KunQuant.Stage import Function
from torch import Tensor

import dimwise as dw
from extents import Case
from harness import CommandLine, Contenders, Options, Row, race

LIBRARIES = ("KunQuant", "TA-Lib", "bottleneck")
SHAPES = [(1000, 304), (2520, 512), (5000, 5008), (2500,), (50_000,), (1_000_000,)]
# Each statistic's window or span, and its names in KunQuant and TA-Lib.
STATISTICS = {
    ("rolling", "sum"): (60, "WindowedSum", "SUM"),
    ("rolling", "mean"): (20, "WindowedAvg", "SMA"),
    ("rolling", "std"): (20, "WindowedStddev", "STDDEV"),
    ("rolling", "max"): (9, "WindowedMax", "MAX"),
    ("rolling", "argmax"): (30, "TsArgMax", "MAXINDEX"),
    ("rolling", "corr"): (10, "WindowedCorrelation", "CORREL"),
    ("ewm", "mean"): (20, "ExpMovingAvg", "EMA"),
}
CASES = [
    Case(extent, statistic, shape, 0, dtype, STATISTICS[extent, statistic][0])
    for (extent, statistic), shape, dtype in itertools.product(
        STATISTICS, SHAPES, (torch.float32, torch.float64)
    )
]


@cache
def kunquant_library(op: str, window: int, inputs: int, dtype: torch.dtype) -> Any:
    with (builder := Builder()):
        first, *others = (Input(f"x{k}") for k in range(inputs))
        Output(getattr(ops, op)(first, window, *others), "result")
    return compiled_by_kunquant(builder, dtype)


def compiled_by_kunquant(builder: Any, dtype: torch.dtype) -> Any:
    """Compiles for this processor, with the widest vectors that it has."""
    vector_bytes = 64 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 32
    config = KunCompilerConfig(
        dtype="float" if dtype == torch.float32 else "double",
        blocking_len=vector_bytes // dtype.itemsize,
        input_layout="TS",
        output_layout="TS",
        options={"no_fast_stat": "no_warn"},  # This allows its fastest, least accurate formulas.
    )
    modules = [("statistic", Function(builder.ops), config)]
    return cfake.compileit(modules, "library", cfake.CppCompilerConfig())


def in_kunquant(case: Case, op: str, inputs: list[Tensor]) -> Callable[[], object]:
    """It writes to a given array. The pool's threads end when the call is dropped."""
    module = kunquant_library(op, case.size, len(inputs), case.dtype).getModule("statistic")
    arrays = {f"x{k}": x.numpy() for k, x in enumerate(inputs)}
    results = {"result": torch.empty_like(inputs[0]).numpy()}
    pool = KunRunner.createMultiThreadExecutor(torch.get_num_threads())
    return partial(KunRunner.runGraph, pool, module, arrays, 0, case.shape[0], results)


def peers_of(case: Case, inputs: list[Tensor]) -> Contenders:
    """KunQuant takes only panels, and TA-Lib only lines, which it is given in float64."""
    _, in_kun, in_talib = STATISTICS[case.extent, case.statistic]
    peers: Contenders = {}
    if len(case.shape) > 1:
        peers["KunQuant"] = in_kunquant(case, in_kun, inputs)
    else:
        lines = [x.double().numpy() for x in inputs]
        peers["TA-Lib"] = partial(getattr(talib, in_talib), *lines, case.size)
    if case.extent == "rolling" and case.statistic != "corr":
        moving = getattr(bottleneck, f"move_{case.statistic}")
        peers["bottleneck"] = partial(moving, inputs[0].numpy(), case.size, axis=0)
    return peers


def in_dimwise(case: Case, x: Tensor, *other: Tensor) -> Callable[[], object]:
    """The whole call, as a program would write it."""
    if case.extent == "ewm":
        return lambda: getattr(dw.ewm(x, 0, span=case.size), case.statistic)(*other)
    return lambda: getattr(dw.rolling(x, case.size, 0), case.statistic)(*other)


def measure(case: Case, options: Options) -> Row:
    inputs = case.inputs()
    peers = peers_of(case, inputs)
    times = race({"dimwise": in_dimwise(case, *inputs)} | peers, options.rounds)
    times.add_best("best peer", peers)
    ratio = times.ratios(["best peer"], "dimwise")
    return times.columns("us", "dimwise") | ratio | times.columns("us", *LIBRARIES)


if __name__ == "__main__":
    CommandLine(__doc__, rounds=9).run(CASES, measure)
