"""A tensor with names for its dims."""

import operator
from collections.abc import Callable, Sequence
from numbers import Number
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor

Names: TypeAlias = tuple[str | None, ...]

# torch 2.11 has named tensors of its own. They were removed in 2.13.
TORCH_HAS_NAMES = hasattr(Tensor, "has_names")


def _check_names(names: Sequence[str | None], rank: int) -> Names:
    if not isinstance(names, (tuple, list)) or any(
        name is not None and not isinstance(name, str) for name in names
    ):
        raise TypeError(f"Named: names must be a tuple of strings or None, not {names!r}")
    if len(names) != rank:
        raise RuntimeError(f"Named: {len(names)} names, {tuple(names)}, for {rank} dims")
    for i, name in enumerate(names):
        if name is not None and name in names[:i]:
            raise RuntimeError(f"Named: the name {name!r} is repeated in {tuple(names)}")
    return tuple(names)


def position_of(op: str, name: str, names: Names) -> int:
    if name not in names:
        raise RuntimeError(f"{op}(): there is no dim named {name!r}; the names are {names}")
    return names.index(name)


def _operator(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: "Named", other: Any) -> Any:
        if not isinstance(other, (Named, Tensor, int, float, complex, Number)):
            return NotImplemented
        return combine(function, other, self) if reflected else combine(function, self, other)

    return method


class Named:
    """A tensor with a name, or None, for each dim.

    Every dimwise function takes one, takes names as `dim`, and is also a method. Arithmetic and
    comparisons broadcast by name. It is not a Tensor, so other ops raise rather than keep names
    that no longer fit: call them on `.tensor`.
    """

    __slots__ = ("_names", "_view")
    __module__ = "dimwise"

    def __init__(self, tensor: Tensor, names: Sequence[str | None]) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"Named: expected a Tensor, not {type(tensor).__name__}")
        if tensor.layout != torch.strided:
            raise TypeError(f"Named: expected a strided tensor, not one of layout {tensor.layout}")
        self._names = _check_names(names, tensor.dim())
        self._view = without_native_names(tensor)[...]

    @property
    def tensor(self) -> Tensor:
        """The values. It is a new view each time, so that `t_()` and its like cannot reach here."""
        return self._view[...]

    @property
    def names(self) -> Names:
        return self._names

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

    def to(self, *args: Any, **kwargs: Any) -> "Named":
        """Like `Tensor.to`."""
        return Named(self._view.to(*args, **kwargs), self._names)

    def rename(self, /, *names: str | None, **renamed: str | None) -> "Named":
        """With a new name for every dim, or for some as `old="new"`. A lone None drops them all."""
        if names and renamed:
            raise TypeError("rename(): give either all the names, or some as old='new'")
        if names:
            return Named(self._view, names * len(self._names) if names == (None,) else names)
        new = list(self._names)
        for old, name in renamed.items():
            new[position_of("rename", old, self._names)] = name
        return Named(self._view, new)

    def align_to(self, *names: str | EllipsisType) -> "Named":
        """With the dims in this order. A new name adds a dim of size 1; `...` is all the others."""
        given = [name for name in names if isinstance(name, str)]
        others = [d for d, name in enumerate(self._names) if name not in given]
        ellipses = len([name for name in names if name is ...])
        if ellipses > 1 or len(given) + ellipses != len(names):
            raise TypeError(f"align_to(): expected strings and at most one ..., not {names}")
        _check_names(given, len(given))
        if others and not ellipses:
            raise RuntimeError(f"align_to(): {names} leaves out some of the names {self._names}")

        view, own = self._view, list(self._names)
        order: list[int] = []
        for name in names:
            if isinstance(name, str) and name not in own:
                view = view.unsqueeze(-1)
                own.append(name)
            order += [own.index(name)] if isinstance(name, str) else others
        return Named(view.permute(order), [own[d] for d in order])

    def __repr__(self) -> str:
        dims = ", ".join(f"{n}: {size}" for n, size in zip(self._names, self.shape, strict=True))
        return f"Named({dims})\n{self._view.detach()!r}"

    def __bool__(self) -> bool:
        return bool(self._view)

    def __float__(self) -> float:
        return float(self._view)

    def __neg__(self) -> "Named":
        return Named(-self._view, self._names)

    def __pos__(self) -> "Named":
        return Named(+self._view, self._names)

    def __abs__(self) -> "Named":
        return Named(self._view.abs(), self._names)

    def __invert__(self) -> "Named":
        return Named(~self._view, self._names)

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv), _operator(operator.floordiv, True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, True)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, True)
    __and__, __rand__ = _operator(operator.and_), _operator(operator.and_, True)
    __or__, __ror__ = _operator(operator.or_), _operator(operator.or_, True)
    __xor__, __rxor__ = _operator(operator.xor), _operator(operator.xor, True)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)
    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None  # so that NumPy's scalars leave the operation to this class

    if TYPE_CHECKING:  # each public function adds itself as a method

        def __getattr__(self, op: str) -> Callable[..., Any]: ...


def has_native_names(value: object) -> bool:
    if not TORCH_HAS_NAMES or torch.compiler.is_compiling():  # which does not support them
        return False
    return isinstance(value, Tensor) and getattr(value, "has_names")()  # noqa: B009


def without_native_names(tensor: Tensor) -> Tensor:
    return getattr(tensor, "rename")(None) if has_native_names(tensor) else tensor  # noqa: B009


def aligned_with(op: str, value: Named, names: Names) -> Tensor:
    """The values, as a tensor that broadcasts to one with `names`."""
    if value.names == names or not value.names:
        return value._view
    if None in value.names:
        raise RuntimeError(
            f"{op}: cannot line up {value.names} with {names}, since some dims have no name"
        )
    places = [position_of(op, name, names) for name in value.names if name is not None]
    view = value._view.permute([places.index(place) for place in sorted(places)])
    return view[tuple(slice(None) if d in places else None for d in range(len(names)))]


def combine(function: Callable[[Any, Any], Tensor], left: Any, right: Any) -> Named:
    """An elementwise function, broadcast by name. The left's dims come first."""
    names_of = []
    for value in (left, right):
        if isinstance(value, Tensor) and value.dim() > 0:
            names = (right if value is left else left).names
            raise RuntimeError(
                f"Named: cannot line up a plain tensor of shape {tuple(value.shape)} with {names}; "
                "wrap it in Named"
            )
        names_of.append(value.names if isinstance(value, Named) else ())
    first, second = names_of
    if first and second and first != second and (None in first or None in second):
        raise RuntimeError(f"Named: cannot line up {first} with {second}; name every dim")
    names = first + tuple(name for name in second if name not in first)

    a, b = (aligned_with("Named", v, names) if isinstance(v, Named) else v for v in (left, right))
    if first and second:
        for name, one, other in zip(names, a.shape, b.shape, strict=True):
            if one != other and one != 1 and other != 1:
                raise RuntimeError(
                    f"Named: dim {name!r} has size {one} on one side, {other} on the other"
                )
    return Named(function(a, b), names)
