# The types of the methods that other modules add to Named. Only type checkers read this file, so
# it may name the extents, which lie in a higher layer. A method that is not here returns a Named.

from collections.abc import Callable, Iterator, Sequence
from typing import Any, overload

from numpy.typing import NDArray
from torch import Size, Tensor

from dimwise._calls.types import Indexed, MinMax
from dimwise._core.dispatch import Dim
from dimwise._extents.groups import GroupBy
from dimwise._extents.moving import Ewm, Expanding, Rolling
from dimwise._named.tensor import Named

class Methods:
    real: Named
    imag: Named
    rolling: Callable[..., Rolling[Named]]
    expanding: Callable[..., Expanding[Named]]
    ewm: Callable[..., Ewm[Named]]
    groupby: Callable[..., GroupBy[Named]]
    aminmax: Callable[..., MinMax]
    item: Callable[[], int | float | bool]
    tolist: Callable[[], Any]
    numpy: Callable[..., NDArray[Any]]
    @overload
    def max(self, other: Named | Tensor, **kwargs: Any) -> Named: ...
    @overload
    def max(self, dim: Dim | Sequence[Dim], *args: Any, **kwargs: Any) -> Indexed[Named]: ...
    @overload
    def max(self, dim: None = None, *args: Any, **kwargs: Any) -> Named: ...
    min = median = nanmedian = max
    def cummax(self, *args: Any, **kwargs: Any) -> Indexed[Named]: ...
    cummin = kthvalue = mode = sort = topk = cummax
    def var_mean(self, *args: Any, **kwargs: Any) -> tuple[Named, Named]: ...
    std_mean = frexp = var_mean
    def gradient(self, *args: Any, **kwargs: Any) -> tuple[Named, ...]: ...
    chunk = split = tensor_split = unbind = gradient
    def equal(self, *args: Any, **kwargs: Any) -> bool: ...
    allclose = is_complex = is_floating_point = equal
    def dim(self) -> int: ...
    numel = dim
    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: Dim) -> int: ...
    stride = size
    def __neg__(self) -> Named: ...
    __pos__ = __abs__ = __invert__ = __neg__
    def __add__(self, other: Any) -> Named: ...
    __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = __add__
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __add__
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __getitem__ = __add__
    __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __add__
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __add__  # type: ignore[assignment]
    def __setitem__(self, key: Any, value: Named | Tensor | complex) -> None: ...
    # At run time Python iterates with __getitem__. With a real __iter__, Lightning would walk a
    # Named as it does a list, and never look at its fields.
    def __iter__(self) -> Iterator[Named]: ...
