"""Every private interface of torch's that dimwise uses, with why no public one serves.

torch may change these in any release, so this is the file to check against a new one.
"""

# Most of the imports are here for other modules to use.
# mypy: implicit-reexport
# ruff: noqa: F401

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, compiler

# Reading a tensor's properties must not show as a call to subclasses and modes, and no public
# switch turns `__torch_function__` off. Nor does `DispatchKey` have a public name.
from torch._C import DisableTorchFunction, DispatchKey

# Nothing public says which node a backward pass is running, if any. A Moments needs that, and the
# order in which autograd made its nodes, to tell a checkpoint's recomputation from its first run.
from torch._C import _current_autograd_node as current_node

# A Named has to know which dim vmap has taken from it. Only functorch's private functions say
# whether a tensor is mapped, along which dim, and by which of several nested vmaps.
from torch._C._functorch import is_batchedtensor, maybe_get_bdim, maybe_get_level

# The type of `torch.ops.dimwise.var.default`, which has no public name.
from torch._ops import OpOverload

# torch's manual on extending it documents this class, under this private path.
from torch.utils._python_dispatch import TorchDispatchMode

# torch.func and torch.export look into a class only if it is registered here. The public
# `torch.export.register_dataclass` would store no names, and could not change them under vmap.
from torch.utils._pytree import GetAttrKey, register_pytree_node

# `default_collate` documents this table as the way to extend it, but no public module exports it.
from torch.utils.data._utils.collate import default_collate_fn_map

_Function = TypeVar("_Function", bound=Callable[..., Any])

_HAS_EXPORT_FLAG = hasattr(compiler, "_is_exporting_flag")


def is_exporting() -> bool:
    """`torch.compiler.is_exporting()`, which torch 2.11's Dynamo takes to be always true.

    The flag behind that function is correct in 2.11. Releases without the flag do not have the bug.
    """
    if _HAS_EXPORT_FLAG:
        return bool(getattr(compiler, "_is_exporting_flag"))  # noqa: B009
    return compiler.is_exporting()


def next_sequence_number() -> int:
    """The number that autograd will give its next node on this thread. See `current_node`."""
    return int(torch.autograd._get_sequence_nr())  # type: ignore[attr-defined]


def sequence_number_of(node: Any) -> int:
    return int(node._sequence_nr())


def version_of(tensor: Tensor) -> int:
    """How often it has been written in place. Only autograd's own check of this is public."""
    return tensor._version


def is_replica(module: torch.nn.Module) -> bool:
    """Whether it is one of the copies that DataParallel makes, which marks them in no other way."""
    return "_is_replica" in module.__dict__


def is_traced_otherwise() -> bool:
    """Whether jit.trace or a dispatch mode is recording. No public function reports a mode."""
    return torch._C._is_tracing() or torch._C._len_torch_dispatch_stack() > 0


def assert_all(condition: Tensor, message: str) -> None:
    """Raises on the CPU, and on a GPU asserts without waiting, which no public function does.

    Unlike `all()`, `_is_all_true()` also reduces the dim that vmap hides, but ONNX lacks it.
    """
    torch._assert_async(condition.all() if is_exporting() else condition._is_all_true(), message)


def ragged_dim_of(jagged: Tensor) -> int:
    """A jagged tensor has no public accessor for this, and a trace cannot tell it by its size."""
    dim: int = jagged._ragged_idx  # type: ignore[attr-defined]
    return dim


def schema_of(overload: Any) -> Any:
    """The arguments and results of a `torch.ops` overload, which nothing public describes."""
    return overload._schema


def is_composite(overload: Any) -> bool:
    """Whether an op is written in other ops, and so has a `decompose`."""
    return bool(overload.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd))


def run_by_dynamo(function: _Function) -> _Function:
    """Has Dynamo call a function while it compiles, instead of tracing it.

    `torch.compiler.assume_constant_result` does the same, but importing Dynamo takes seconds.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function


def traced_size(size: int | torch.SymInt) -> int | None:
    """The example's value of a size, if it has one, with no guard.

    The public functions for this have different names in the releases that dimwise supports.
    """
    return size if isinstance(size, int) else cast("int | None", size.node.hint)


def lower_in_inductor(overload: Any, lowered: Callable[..., Any]) -> None:
    """Has Inductor trace `lowered` for an op, or call the op where that gives NotImplemented.

    Inductor has no public way to add either.
    """
    from torch._inductor import decomposition, lowering  # noqa: PLC0415 (slow)

    decomposition.decompositions[overload] = lowered
    decomposition.fast_random_decomps.cache_clear()  # It holds a copy of that table.
    lowering.make_fallback(  # type: ignore[no-untyped-call]
        overload, lowering.constrain_to_fake_tensors, warn=False, override_decomp=True
    )


# torch imports this module before it computes a cache key, and `add_to_cache_keys` needs it.
CACHE_KEY_MODULE = "torch._inductor.codegen.common"


def add_to_cache_keys(name: str, value: str) -> None:
    """Makes a value part of the keys of the FX graph cache and of the AOTAutograd cache.

    The public `torch.compiler.config.cache_key_tag` belongs to the user, who may set it at any
    time, and newer releases keep it for each thread. Both keys also hold the `uuid` of each
    device's custom pass, so this adds a pass for a device that does not exist.
    """
    from torch._inductor.codegen.common import custom_backend_passes  # noqa: PLC0415 (slow)
    from torch._inductor.custom_graph_pass import CustomGraphModulePass  # noqa: PLC0415

    class Key(CustomGraphModulePass):
        def __call__(self, gm: torch.fx.GraphModule) -> None:
            """No graph is on this device, so Inductor never calls this."""

        def uuid(self) -> str:
            return value

    custom_backend_passes[name] = Key()
