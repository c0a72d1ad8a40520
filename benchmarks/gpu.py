"""Times dimwise on a GPU beside torch, torch.compile, CUB and a device copy."""

import argparse
import ctypes
import dataclasses
import math
import re
import sys
from collections.abc import Callable

import torch
from torch import Tensor

import dimwise
from cases import Case, as_tuple, load_cases
from timing import Contenders, race, table

# Shapes that leave most of a card idle unless lines are cut up.
FEW_LINES = [
    Case("var", (8, 1 << 22), (1,), torch.float32, "contiguous"),
    Case("cumsum", (8, 1 << 22), (1,), torch.float32, "contiguous"),
    Case("cumsum", (1 << 20, 2), (0,), torch.float32, "contiguous"),
    Case("cummax", (1 << 24,), (0,), torch.float32, "contiguous"),
]
# A contender that takes longer sits out the rounds, to keep the whole run short.
SLOW_SECONDS = 0.1


def resized(case: Case, wanted_bytes: int) -> Case:
    """The case with its longest dim scaled, so that the input has about that size."""
    longest = case.shape.index(max(case.shape))
    scale = wanted_bytes / (math.prod(case.shape) * case.dtype.itemsize)
    shape = list(case.shape)
    shape[longest] = max(8, round(shape[longest] * scale / 8) * 8)
    return dataclasses.replace(case, shape=tuple(shape))


def cub_call(library: ctypes.CDLL, case: Case, x: Tensor) -> Callable[[], None] | None:
    """A sum for var, or a cumsum, where CUB has one: along contiguous float32 rows."""
    name = {"var": "sum_rows", "cumsum": "cumsum_rows"}.get(case.op)
    if not name or x.dtype != torch.float32 or case.dims not in (None, (x.dim() - 1,)):
        return None
    length = x.numel() if case.dims is None else x.shape[-1]
    y, scratch = torch.empty_like(x), torch.empty(64 << 20, dtype=torch.uint8, device=x.device)
    function, pointer = getattr(library, name), ctypes.c_void_p
    function.argtypes = [
        pointer,
        pointer,
        ctypes.c_int,
        ctypes.c_int,
        pointer,
        ctypes.c_size_t,
        pointer,
    ]

    def call() -> None:
        stream = torch.cuda.current_stream().cuda_stream
        shape = x.numel() // length, length
        if error := function(
            x.data_ptr(), y.data_ptr(), *shape, scratch.data_ptr(), len(scratch), stream
        ):
            raise RuntimeError(f"CUB failed with CUDA error {error}")

    return call


def compiled_call(case: Case, x: Tensor) -> Callable[[], object] | None:
    torch.compiler.reset()
    eager = case.bind(torch, x)
    compiled = torch.compile(lambda x: eager(x), dynamic=False)  # noqa: PLW0108
    try:
        compiled(x)
    except Exception as error:  # a peer's failure should not cost the other figures
        print(f"torch.compile failed on {case}: {error!s:.200}", file=sys.stderr)
        return None
    return lambda: compiled(x)


def measure(case: Case, options: argparse.Namespace) -> dict[str, float | None]:
    x = case.make_input(options.device)
    wait = torch.cuda.synchronize if x.is_cuda else lambda: None
    ours, theirs, copy = case.bind(dimwise, x), case.bind(torch, x), torch.empty_like(x)
    contenders: Contenders = {"dimwise": lambda: ours(x), "copy": lambda: copy.copy_(x)}
    peers = {
        "torch": lambda: theirs(x),
        "compile": compiled_call(case, x) if options.compile else None,
        "CUB": cub_call(ctypes.CDLL(options.cub), case, x) if options.cub else None,
    }
    peers = {name: peer for name, peer in peers.items() if peer}
    times = race(contenders | peers, 7, wait, SLOW_SECONDS)

    # gradient makes a pass for each result.
    results = as_tuple(ours(x))
    reads = len(results) if case.function == "gradient" else 1
    moved = reads * x.nbytes + sum(result.nbytes for result in results)
    copy_bandwidth = 2 * x.nbytes / times["copy"]
    return {
        "dimwise us": times["dimwise"] * 1e6,
        "copy GB per s": copy_bandwidth / 1e9,
        "bandwidth / copy": moved / times["dimwise"] / copy_bandwidth,
        **{
            f"{name} / dimwise": times[name] / times["dimwise"] if name in times else None
            for name in ("torch", "compile", "CUB")
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only cases that match this regex")
    parser.add_argument("--cub", help="cub_peer.cu, built as a shared library")
    parser.add_argument("--compile", action="store_true", help="include torch.compile")
    parser.add_argument("--device", default="cuda", help="cpu tries the script on tiny inputs")
    options = parser.parse_args()
    if options.device == "cpu":
        print("A trial on the CPU. These figures mean nothing.\n")
        size = 1 << 18
    else:
        card = torch.cuda.get_device_properties(options.device)
        size = max(5 * card.L2_cache_size, 128 << 20)
        print(f"{card.name}, torch {torch.__version__}, inputs of {size >> 20} MiB\n")
    cases = [case for case in FEW_LINES if re.search(options.pattern, str(case))]
    cases = [resized(case, size) for case in load_cases(options.pattern) + cases]
    for line in table(cases, lambda case: measure(case, options)):
        print(line, flush=True)


if __name__ == "__main__":
    main()
