"""Named as a node of torch's pytrees, and in a DataLoader's batches."""

import weakref
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dimwise._core import torch_internals as internals
from dimwise._named.layout import stack
from dimwise._named.names import Names, without
from dimwise._named.tensor import Named, wrap

_Layout = list[tuple[int, int]]

# For each level of vmap, an input that is still alive and the name of the dim that it lost.
_mapped: dict[int, tuple["weakref.ref[Tensor]", str | None]] = {}


class _LaidOut(tuple[str | None, ...]):
    """Names, with the sizes and strides that tell which dim vmap has taken away or put back."""

    layout: _Layout
    mapped: str | None


class _Unknown(tuple[None, ...]):
    """Unknown names, for a tensor that has gained dims at unknown positions.

    It keeps the earlier names, because jacrev maps over the new dims right away and so restores
    them.
    """

    names: Names


def _layout(tensor: Tensor) -> _Layout:
    return list(zip(tensor.shape, tensor.stride(), strict=True))


def _extra_dim(longer: _Layout, shorter: _Layout) -> int | None:
    """The one dim that `longer` has beyond `shorter`, if they differ in only that way."""
    for at in range(len(longer)):
        if longer[:at] + longer[at + 1 :] == shorter:
            return at
    return None


def _mapped_name(example: Tensor) -> str | None:
    alive, name = _mapped.get(internals.maybe_get_level(example), (lambda: None, None))
    return None if alive() is None else name


def _flatten(x: Named) -> tuple[list[Tensor], Names]:
    view, names = x._view, x._names
    if not isinstance(view, Tensor) or isinstance(names, _Unknown):
        return [view], names
    # Dynamo cannot ask whether a tensor is mapped, so there every layout is recorded, except in a
    # strict export, which can store only constants beside the tensors.
    if not internals.is_exporting() if is_dynamo_compiling() else internals.is_batchedtensor(view):
        names = _LaidOut(names)
        names.layout = _layout(view)
        names.mapped = None if is_dynamo_compiling() else _mapped_name(view)
    return [view], names


def _names_inside_vmap(example: Tensor, names: Names) -> Names:
    """The names of a tensor inside vmap, which has taken away one of the dims in `names`."""
    if isinstance(names, _Unknown):
        return names.names if len(names.names) == example.dim() else names[1:]
    if is_dynamo_compiling():  # which cannot ask functorch
        at = _extra_dim(names.layout, _layout(example)) if isinstance(names, _LaidOut) else None
    else:
        at = internals.maybe_get_bdim(example)
        _mapped[internals.maybe_get_level(example)] = weakref.ref(example), names[at]
    return (None,) * example.dim() if at is None else without(names, [at])


def _names_for(tensor: Tensor, names: Names) -> Names:
    """The names for a tensor that has replaced one of another rank in a pytree."""
    if tensor.dim() == len(names) - 1 and internals.is_batchedtensor(tensor):
        return _names_inside_vmap(tensor, names)
    if (
        isinstance(names, _LaidOut)
        and (at := _extra_dim(_layout(tensor), names.layout)) is not None
    ):
        own = tuple(names)
        return (*own[:at], None if names.mapped in own else names.mapped, *own[at:])
    unknown = _Unknown((None,) * tensor.dim())  # A guess at the names could be wrong.
    unknown.names = tuple(names)
    return unknown


def _unflatten(leaves: Any, names: Names) -> Named:
    (leaf,) = leaves
    if isinstance(leaf, Named):  # a Jacobian, of a Named by a Named
        return leaf
    if isinstance(leaf, Tensor) and leaf.dim() != len(names):
        return wrap(leaf, _names_for(leaf, names))
    return wrap(leaf, tuple(names))  # torch also fills trees with dims, shapes and the like


def _flatten_with_keys(x: Named) -> tuple[list[tuple[Any, Tensor]], Names]:
    (view,), names = _flatten(x)
    return [(internals.GetAttrKey("_view"), view)], names


internals.register_pytree_node(
    Named,
    _flatten,
    _unflatten,
    serialized_type_name="dimwise.Named",
    to_dumpable_context=list,
    from_dumpable_context=tuple,
    flatten_with_keys_fn=_flatten_with_keys,
)


def _collate(batch: list[Named], *, collate_fn_map: Any = None) -> Named:
    return stack(batch, 0, None if "batch" in batch[0].names else "batch")


internals.default_collate_fn_map[Named] = _collate
