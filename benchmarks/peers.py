"""A benchmark case's call in other libraries. One that is missing, or lacks the op, is left out."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cases import Case
from harness import Contenders

Peer = Callable[[], object] | None


def in_compile(case: Case, x: Tensor) -> Peer:
    call = case.bind(torch, x)
    torch.compiler.reset()
    return functools.partial(torch.compile(lambda x: call(x), dynamic=False), x)  # noqa: PLW0108


def in_array_api(xp: Any, case: Case, x: Tensor) -> Callable[[Any], object] | None:
    """The calls that NumPy and JAX have in common. `xp` is either library's module."""
    options = case.options(x)
    axis = options.get("dim")
    spelled: dict[str, Callable[[Any], object]] = {
        "var": lambda a: xp.var(a, axis, ddof=1),
        "std": lambda a: xp.std(a, axis, ddof=1),
        "var_mean": lambda a: (xp.var(a, axis, ddof=1), xp.mean(a, axis)),
        "norm": lambda a: xp.linalg.norm(a, axis=axis),
        "diff": lambda a: xp.diff(a, options.get("n", 1), axis),
        "gradient": lambda a: xp.gradient(a, axis=axis),
    }
    if case.op in spelled or case.op == "diff3":
        return spelled[case.function]
    if hasattr(xp, case.op):
        return lambda a: getattr(xp, case.op)(a, axis=axis)
    return None


def in_numpy(case: Case, x: Tensor) -> Peer:
    import numpy as np  # noqa: PLC0415

    if x.dtype == torch.bfloat16:
        return None
    options, values = case.options(x), x.numpy()
    if case.op == "gradient_coords":
        at = options["spacing"][0].numpy()
        return lambda: np.gradient(values, at, axis=options["dim"], edge_order=2)
    if case.op == "logcumsumexp":
        return lambda: np.logaddexp.accumulate(values, options["dim"])
    call = in_array_api(np, case, x)
    return call and functools.partial(call, values)


def in_jax(case: Case, x: Tensor) -> Peer:
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)
    axis = case.options(x).get("dim")
    call = {
        "logsumexp": lambda a: jax.nn.logsumexp(a, axis),
        "logcumsumexp": lambda a: jax.lax.cumlogsumexp(a, axis),
    }.get(case.op) or in_array_api(jax.numpy, case, x)
    if call is None:
        return None
    values, compiled = jax.numpy.from_dlpack(x.contiguous()), jax.jit(call)
    return lambda: jax.block_until_ready(compiled(values))


def in_nan_library(name: str, case: Case, x: Tensor) -> Peer:
    """bottleneck and numbagg only have ops that skip NaN. With no NaN, the results agree."""
    op = {"amax": "nanmax", "any": ""}.get(case.op, "nan" + case.op.removeprefix("nan"))
    function = getattr(importlib.import_module(name), op, None)
    axis = case.options(x).get("dim")
    if function is None or x.dtype not in (torch.float32, torch.float64):
        return None
    options = {"ddof": 1} if op in ("nanvar", "nanstd") else {}
    return functools.partial(function, x.numpy(), axis=axis, **options)


# Each peer's module, and its form of a case.
PEERS: dict[str, tuple[str, Callable[[Case, Tensor], Peer]]] = {
    "compile": ("torch", in_compile),
    "numpy": ("numpy", in_numpy),
    "bottleneck": ("bottleneck", functools.partial(in_nan_library, "bottleneck")),
    "numbagg": ("numbagg", functools.partial(in_nan_library, "numbagg")),
    "jax": ("jax", in_jax),
}


def installed_peers() -> list[str]:
    return [name for name, (module, _) in PEERS.items() if importlib.util.find_spec(module)]


def peers_for(names: list[str], case: Case, x: Tensor) -> Contenders:
    """The peers that have this case. Each is called once here, so that compiling is not timed."""
    peers = {name: call for name in names if (call := PEERS[name][1](case, x))}
    for call in peers.values():
        call()
    return peers
