"""The class `Named`: a tensor with names for its dims. Other modules add most of its methods."""

import dataclasses
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import torch
from torch import Tensor

from dimwise._named.names import Names, alignment, checked, position_of

if TYPE_CHECKING:
    from dimwise._named.methods import Methods
else:
    Methods = object

# Handles a call of a torch function on a Named. It is given the op's name, the function and the
# call's arguments.
Rule: TypeAlias = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

RULES: dict[str, Rule] = {}

# torch 2.11 has named tensors of its own. They were removed in 2.13.
TORCH_HAS_NAMES = hasattr(Tensor, "has_names")
_FORMAT = 1


def _no_rule(op: str) -> str:
    return (
        f"dimwise has no rule for the names that {op}() gives: call it on x.tensor, and name "
        "its result with Named(result, names)"
    )


def _forwarded(attribute: str) -> Any:
    """A property that passes on an attribute of the tensor."""
    return property(lambda self: getattr(self._view, attribute), doc=f"`Tensor.{attribute}`.")


@dataclasses.dataclass(init=False, repr=False, eq=False, match_args=False)
class _Fields(Methods):
    """Makes Named a dataclass, since FSDP2, DDP and Lightning look for tensors in no other class.

    The only field is the very tensor that a Named holds. FSDP2 hooks what it finds, so the new
    view from `.tensor` would not do, and Lightning would take names for more of the batch. The two
    InitVars make `dataclasses.replace` pass the constructor its other arguments.
    """

    __slots__ = ()

    _values: Tensor
    tensor: dataclasses.InitVar[Any] = None
    names: dataclasses.InitVar[Any] = None


class Named(_Fields):
    """A tensor with a name, or None, for each dim.

    Every dimwise function takes one, takes names as `dim`, and is also a method. So are torch's
    pointwise ops, which broadcast by name, and its common ops along a dim. It is not a Tensor, so
    other ops raise rather than keep names that no longer fit: call them on `.tensor`.

    >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
    >>> x - x.mean("time")
    Named(site: 2, time: 3)
    tensor([[-1.,  0.,  1.],
            [-1.,  0.,  1.]])
    """

    __slots__ = ("_names", "_view")
    __module__ = "dimwise"

    def __init__(
        self, tensor: Tensor, names: Sequence[str | None], *, _values: Tensor | None = None
    ) -> None:
        if _values is not None:  # from dataclasses.replace()
            tensor = _values
        if not isinstance(tensor, Tensor):
            raise TypeError(f"Named: expected a Tensor, not {type(tensor).__name__}")
        if tensor.layout != torch.strided:
            raise TypeError(f"Named: expected a strided tensor, not one of layout {tensor.layout}")
        self._names = checked(names, tensor.dim())
        if has_native_names(tensor):
            tensor = getattr(tensor, "rename")(None)  # noqa: B009
        # A view keeps its dims if the caller later calls t_() on the tensor. But a view would miss
        # a leaf's .grad and a Parameter's new .data, and writing to one drops its backward hooks,
        # which FSDP2 puts on a model's outputs.
        is_held = tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)
        self._view = tensor if is_held else tensor[...]

    @property
    def _values(self) -> Tensor:
        return self._view

    @_values.setter
    def _values(self, tensor: Tensor) -> None:
        Named.__init__(self, tensor, self._names)

    @classmethod
    def from_xarray(cls, array: Any) -> "Named":
        """With the values and dims of a DataArray, whose memory it shares where torch can.

        >>> import xarray
        >>> dw.Named.from_xarray(xarray.DataArray([1.0, 2.0], dims="time")).sizes
        {'time': 2}
        """
        values = array.to_numpy()
        can_share = values.flags.writeable and min(values.strides, default=0) >= 0
        return cls(torch.from_numpy(values if can_share else values.copy()), array.dims)

    def to_xarray(self) -> Any:
        """A DataArray without coordinates. It shares the memory of a tensor on the CPU.

        >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
        >>> x.to_xarray().dims
        ('site', 'time')
        """
        import xarray  # noqa: PLC0415 (optional)

        if None in self._names:
            raise RuntimeError(f"to_xarray(): every dim needs a name, but they are {self._names}")
        return xarray.DataArray(self._view.numpy(force=True), dims=self._names)

    @property
    def tensor(self) -> Tensor:
        """The values. It is a new view each time, so that `t_()` and its like cannot reach here."""
        return self._view[...]

    @property
    def names(self) -> Names:
        return tuple(self._names)

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each dim that has a name."""
        pairs = zip(self._names, self._view.shape, strict=True)
        return {name: size for name, size in pairs if name is not None}

    @property
    def shape(self) -> torch.Size:
        return self._view.shape

    @property
    def dtype(self) -> torch.dtype:
        return self._view.dtype

    @property
    def device(self) -> torch.device:
        return self._view.device

    ndim = _forwarded("ndim")
    requires_grad, grad_fn = _forwarded("requires_grad"), _forwarded("grad_fn")
    is_leaf, is_cpu, is_cuda = _forwarded("is_leaf"), _forwarded("is_cpu"), _forwarded("is_cuda")

    @property
    def grad(self) -> "Named | None":
        grad = self._view.grad
        return None if grad is None else wrap(grad[...], self._names)

    @grad.setter
    def grad(self, grad: "Named | None") -> None:
        self._view.grad = None if grad is None else in_order_of("grad", grad, self._names)

    @property
    def T(self) -> "Named":
        """With the dims reversed."""
        return wrap(self._view.permute(list(range(self.ndim))[::-1]), self.names[::-1])

    def position(self, name: str) -> int:
        """The number of a dim, for torch's functions, which take no string.

        >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
        >>> x.position("time")
        1
        """
        return position_of("position", name, self._names)

    def backward(self, gradient: "Named | Tensor | None" = None, *args: Any, **kwargs: Any) -> None:
        """Like `Tensor.backward`. A Named gradient is lined up by name.

        >>> x = dw.Named(torch.ones(2, requires_grad=True), ["time"])
        >>> x.cumsum("time").sum().backward()
        >>> x.grad
        Named(time: 2)
        tensor([2., 1.])
        """
        if isinstance(gradient, Named):
            gradient = aligned_with("backward", gradient, self._names).expand(self.shape)
        self._view.backward(gradient, *args, **kwargs)  # type: ignore[no-untyped-call]

    def to(self, *args: Any, **kwargs: Any) -> "Named":
        """Like `Tensor.to`.

        >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
        >>> x.to(torch.int64).dtype
        torch.int64
        """
        return wrap(self._view.to(*args, **kwargs), self._names)

    def rename(self, /, *names: str | None, **renamed: str | None) -> "Named":
        """With a new name for every dim, or for some as `old="new"`. A lone None drops them all.

        >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
        >>> x.rename(time="hour").names
        ('site', 'hour')
        """
        if names and renamed:
            raise TypeError("rename(): give either all the names, or some as old='new'")
        if names:
            return Named(self._view, names * len(self._names) if names == (None,) else names)
        new = list(self._names)
        for old, name in renamed.items():
            new[position_of("rename", old, self._names)] = name
        return Named(self._view, new)

    def align_to(self, *names: str | EllipsisType) -> "Named":
        """With the dims in this order. A new name adds a dim of size 1; `...` is all the others.

        >>> x = dw.Named(torch.arange(6.0).view(2, 3), ("site", "time"))
        >>> x.align_to("time", "batch", ...).sizes
        {'time': 3, 'batch': 1, 'site': 2}
        """
        given = [name for name in names if isinstance(name, str)]
        others = [d for d, name in enumerate(self._names) if name not in given]
        ellipses = len([name for name in names if name is ...])
        if ellipses > 1 or len(given) + ellipses != len(names):
            raise TypeError(f"align_to(): expected strings and at most one ..., not {names}")
        checked(given, len(given))
        if others and not ellipses:
            raise RuntimeError(f"align_to(): {names} leaves out some of the names {self._names}")

        view, own = self._view, list(self._names)
        order: list[int] = []
        for name in names:
            if isinstance(name, str) and name not in own:
                view = view.unsqueeze(-1)
                own.append(name)
            order += [own.index(name)] if isinstance(name, str) else others
        return wrap(view.permute(order), tuple([own[d] for d in order]))

    def __repr__(self) -> str:
        if not isinstance(self._view, Tensor):  # in a pytree of other things
            return f"Named({self._view!r}, {self._names})"
        dims = ", ".join(f"{n}: {size}" for n, size in zip(self._names, self.shape, strict=True))
        return f"Named({dims})\n{self._view.detach()!r}"

    def __format__(self, spec: str) -> str:
        if self._names and spec:
            raise TypeError(
                f"Named: only one with no dims takes a format, but it has {self._names}"
            )
        return repr(self) if self._names else format(self._view.item(), spec)

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _FORMAT, "tensor": self._view, "names": self.names}

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple):  # the slots, as dimwise 0.1.0 pickled them
            state = {"version": _FORMAT, "tensor": state[1]["_view"], "names": state[1]["_names"]}
        if not isinstance(state, dict) or "version" not in state:
            raise RuntimeError(
                "Named: what was saved has no format version. This dimwise reads format "
                f"{_FORMAT}, a dict of 'version', 'tensor' and 'names'; save it again with dimwise"
            )
        if state["version"] != _FORMAT:
            raise RuntimeError(
                f"Named: this was saved in format {state['version']}, "
                f"but this dimwise reads {_FORMAT}"
            )
        Named.__init__(self, state["tensor"], state["names"])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy  # noqa: PLC0415 (optional)

        array = self._view.numpy()
        return array if copy is None and dtype is None else numpy.array(array, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self._view)

    def __bool__(self) -> bool:
        return bool(self._view)

    def __int__(self) -> int:
        return int(self._view)

    def __float__(self) -> float:
        return float(self._view)

    def __complex__(self) -> complex:
        return complex(self._view)

    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None  # so that NumPy's scalars leave the operation to this class

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        op = function.__name__
        if op not in RULES:
            raise TypeError(_no_rule(op))
        return RULES[op](op, function, args, kwargs or {})

    def __getattr__(self, name: str) -> Callable[..., "Named"]:
        # The annotation is the type of every added method that methods.pyi does not list.
        advice = f"; {_no_rule(name)}" if hasattr(Tensor, name) and name[0] != "_" else ""
        raise AttributeError(f"'Named' object has no attribute {name!r}{advice}")


torch.serialization.add_safe_globals([Named])


def wrap(tensor: Tensor, names: Names) -> Named:
    """Makes a Named with no checks and no new view. Use it for a tensor that no user holds."""
    named = object.__new__(Named)
    named._view, named._names = tensor, names
    return named


def unwrapped(value: Any) -> Any:
    return value._view if isinstance(value, Named) else value


def input_of(op: str, args: Sequence[Any]) -> Named:
    """The first argument of a call, which must be a Named."""
    if not args or not isinstance(args[0], Named):
        raise TypeError(f"{op}(): with a Named, give a Named as the first argument")
    return args[0]


def method(function: _Function, name: str | None = None) -> _Function:
    """Makes a function a method of Named, and the handler of torch's function of that name."""
    name = name or function.__name__
    setattr(Named, name, function)

    def rule(op: str, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return function(input_of(op, args), *args[1:], **kwargs)

    RULES[name] = rule
    return function


def has_native_names(value: object) -> bool:
    if not TORCH_HAS_NAMES or torch.compiler.is_compiling():  # which does not support them
        return False
    return isinstance(value, Tensor) and getattr(value, "has_names")()  # noqa: B009


def as_named(x: Any) -> Any:
    """Converts one of torch 2.11's own named tensors to a Named. Anything else stays."""
    return Named(x, x.names) if has_native_names(x) else x


def broadcastable(op: str, value: Named, names: Names) -> Tensor:
    """The values, permuted and unsqueezed so that they broadcast to a tensor with `names`."""
    view, own = value._view, value._names
    if own == names or not own:
        return view
    order, added = alignment(op, own, names)
    if order:
        view = view.permute(order)
    for dim in added:
        view = view.unsqueeze(dim)
    return view


def aligned_with(op: str, value: Named, names: Names) -> Tensor:
    """Like `broadcastable`, but with a dim for each of `names`, unless `value` has no dims."""
    view = broadcastable(op, value, names)
    return view[(None,) * (len(names) - view.dim())] if 0 < view.dim() < len(names) else view


def in_order_of(op: str, value: Named, names: Names) -> Tensor:
    """The values of a Named that must have exactly these dims, in any order."""
    if not isinstance(value, Named):
        raise TypeError(f"{op}: expected a Named with the dims {names}, not {type(value).__name__}")
    if len(value._names) != len(names):
        raise RuntimeError(f"{op}: expected the dims {names}, but got {value._names}")
    return broadcastable(op, value, names)
