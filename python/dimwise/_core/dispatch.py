"""Calls dimwise's ops: through the compiled module, or through `torch.ops` while compiling."""

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, SupportsIndex, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_compiling

from dimwise._core.extension import _C
from dimwise._core.registry import find_overload, operators
from dimwise._core.torch_internals import is_traced_otherwise, run_by_dynamo, schema_of

Dim: TypeAlias = SupportsIndex | str
Dims: TypeAlias = Dim | Sequence[Dim] | None
Pair: TypeAlias = tuple[Tensor, Tensor]

_EAGER: dict[str, Callable[[tuple[object, ...]], Any]] = {}
# Each op's overload, the names of its keyword-only arguments, which come last, and where it takes
# a list of dims, if it does.
_TRACEABLE: dict[str, tuple[Any, tuple[str, ...], int | None]] = {}
# The name of each op's out= form.
OUT_FORM = {traits.original: traits.name for traits in operators() if traits.form == "out"}


def _find_ops() -> None:
    for traits in operators():
        key = traits.name
        if traits.form == "state":  # Only the DTensor code calls these, through torch.ops.
            continue
        op = find_overload(key)
        formals = schema_of(op).arguments
        dims = next((i for i, a in enumerate(formals) if a.name == "dim" and a.N == 1), None)
        _EAGER[key] = _C.Op(key).call
        _TRACEABLE[key] = op, tuple(a.name for a in formals if a.kwarg_only), dims


_find_ops()


@run_by_dynamo
def _prepare_inductor() -> None:
    """Registers the lowerings at the first compilation, since importing Inductor takes seconds."""
    from dimwise._core import inductor  # noqa: PLC0415

    inductor.register()


def call(op: str, *arguments: object) -> Any:
    """Calls an op, such as "var.out", with every argument of its schema in order."""
    if not is_compiling():
        return _EAGER[op](arguments)
    _prepare_inductor()
    # Dynamo cannot see into pybind11.
    overload, keywords, dims = _TRACEABLE[op]
    values = list(arguments)
    if dims is not None and isinstance(values[dims], int):
        values[dims] = [values[dims]]  # torch.ops does not wrap a symbolic int itself.
    split = len(values) - len(keywords)
    return overload(*values[:split], **dict(zip(keywords, values[split:], strict=True)))


def call_one(op: str, out: Tensor | None, *arguments: object) -> Tensor:
    """Calls an op that has one result, or its `.out` overload."""
    if out is None:
        result: Tensor = call(op, *arguments)
        return result
    call(OUT_FORM[op], *arguments, out)
    return out


def call_with_indices(op: str, out: Any, input: Tensor, dim: Dims, keepdim: bool) -> Tensor | Pair:
    """Without a dim, calls the op for one value. With one, calls it for `(values, indices)`."""
    if dim is None:
        return call_one(op, out, input, keepdim)
    pair: Pair = getattr(torch.return_types, op)(call_pair(op + ".dim", out, input, dim, keepdim))
    return pair


def call_pair(op: str, out: Pair | None, *arguments: object) -> Pair:
    """Calls an op that has two results, or its `.out` overload."""
    if out is None:
        first, second = call(op, *arguments)
    elif isinstance(out, (tuple, list)) and len(out) == 2:
        first, second = out
        call(OUT_FORM[op], *arguments, first, second)
    else:
        raise TypeError(f"{op.partition('.')[0]}(): argument 'out' must be a tuple of 2 Tensors")
    return first, second


def check_storages(op: str, **arguments: object) -> None:
    """Raises for a freed storage, which torch's own kernels would read."""
    for name, value in arguments.items():
        if isinstance(value, Tensor) and not is_compiling():
            _C.check_storage(op, name, value)


def can_look_at(x: Tensor) -> bool:
    """Whether Python may branch on x's values, with no wait and no graph to break."""
    if is_compiling() or is_traced_otherwise():
        return False
    return type(x) is Tensor and x.is_cpu and torch.func.debug_unwrap(x) is x


def as_number(value: Any) -> Any:
    """Converts a Python or NumPy scalar to a Python number. Anything else gives None."""
    # First, since Dynamo cannot look for the attributes of a symbolic number.
    if isinstance(value, (int, float, complex, torch.SymInt, torch.SymFloat)):
        return value
    return value.item() if isinstance(value, Number) and hasattr(value, "item") else None


def as_tensor(value: Any, like: object) -> Any:
    """A number becomes a 0-dim tensor that holds it unrounded, on the device of `like`."""
    number = as_number(value)
    if number is None:
        return value
    dtype = torch.complex128 if isinstance(number, complex) else torch.float64
    return torch.full((), number, dtype=dtype, device=getattr(like, "device", None))


def as_list(value: Any) -> list[Any]:
    """Makes a list of an argument that may be one item or a sequence of them."""
    return list(value) if isinstance(value, (tuple, list)) else [value]


def for_each(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies a function to one item, or to each item of a tuple or list, whose type it keeps."""
    if isinstance(value, (tuple, list)):
        return type(value)([function(item) for item in value])
    return function(value)
