"""Every private interface of torch's that dimwise uses, with why no public one serves.

torch may change these in any release, so this is the file to check against a new one.
"""

from torch import compiler

# A Named has to know which dim vmap has taken from it. Only functorch's private functions say
# whether a tensor is mapped, along which dim, and by which of several nested vmaps.
from torch._C._functorch import is_batchedtensor, maybe_get_bdim, maybe_get_level

# torch.func and torch.export look into a class only if it is registered here. The public
# `torch.export.register_dataclass` would store no names, and could not change them under vmap.
from torch.utils._pytree import GetAttrKey, register_pytree_node

# `default_collate` documents this table as the way to extend it, but no public module exports it.
from torch.utils.data._utils.collate import default_collate_fn_map

__all__ = [
    "GetAttrKey",
    "default_collate_fn_map",
    "is_batchedtensor",
    "is_exporting",
    "maybe_get_bdim",
    "maybe_get_level",
    "register_pytree_node",
]

_HAS_EXPORT_FLAG = hasattr(compiler, "_is_exporting_flag")


def is_exporting() -> bool:
    """`torch.compiler.is_exporting()`, which torch 2.11's Dynamo takes to be always true.

    The flag behind it is right there. The releases that have no such flag do not have the fault.
    """
    if _HAS_EXPORT_FLAG:
        return bool(getattr(compiler, "_is_exporting_flag"))  # noqa: B009
    return compiler.is_exporting()
