"""What type checkers see of the public functions: a `Named` goes in, and a `Named` comes out."""

from collections.abc import Sequence
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

from torch import Tensor

from dimwise._core.dispatch import Dim
from dimwise._named import Named

T = TypeVar("T", Tensor, Named)
_P = ParamSpec("_P")
_Plain_co = TypeVar("_Plain_co", covariant=True)
_Named_co = TypeVar("_Named_co", covariant=True)


class Indexed(tuple[T, T], Generic[T]):
    """Stands for the `(values, indices)` classes of `torch.return_types`, which are not generic."""

    values: T
    indices: T


class MinMax(tuple[Named, Named]):
    """Stands for a `torch.return_types.aminmax` that holds two `Named`."""

    min: Named
    max: Named


class Public(Protocol[_P, _Plain_co, _Named_co]):
    """A public function, with the types of its result for a Tensor and for a `Named`."""

    @overload
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _Plain_co: ...
    @overload
    def __call__(self, input: Named, *args: Any, **kwargs: Any) -> _Named_co: ...
    @overload  # for `linear_recurrence`, whose first operand may be a number
    def __call__(self, a: complex, b: Named, *args: Any, **kwargs: Any) -> _Named_co: ...


class IndexedWithDim(Protocol):
    """`max`, `median` and their like, which give indices too if they are given a dim."""

    @overload  # the elementwise `max(a, b)`
    def __call__(self, input: T, /, other: T, *, out: T | None = None) -> T: ...
    @overload
    def __call__(
        self, input: T, dim: None = None, keepdim: bool = False, *, out: T | None = None
    ) -> T: ...
    @overload
    def __call__(
        self, input: T, dim: Dim | Sequence[Dim], keepdim: bool = False, *, out: Any = None
    ) -> Indexed[T]: ...
