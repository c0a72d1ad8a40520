"""Statistics of the groups along a dim, and scans within them."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from dimwise._calls.public import is_dtensor, takes_numpy_spellings
from dimwise._core.dispatch import Dims, Pair, as_list, as_number, as_tensor, call
from dimwise._core.torch_internals import version_of
from dimwise._extents.labels import (
    are_tallied,
    as_indices,
    as_named,
    count_from,
    tables_fit,
    watched,
)
from dimwise._extents.ops import FUNCTIONS, dim_beside_other, dim_of
from dimwise._functions.quantiles import Interpolation, with_its_dtype
from dimwise._named import Named, method, position_of
from dimwise._named.names import positions_of, without
from dimwise._named.tensor import wrap

_Fill = float | None


@dataclass(frozen=True, eq=False)
class GroupBy:
    """What `groupby` gives.

    A statistic has one dim of `num_groups` in the place of the first of `dim`, and is `fill_value`
    for a group that has too few values. A scan or softmax has the input's shape, and is
    `fill_value` for an element that is in no group. Dtypes are those of the function for a whole
    dim. `dtype` casts each element first in sums, products and means, and otherwise rounds the
    result. `out` is where to write.
    """

    input: Tensor | Named
    dim: tuple[int, ...]
    num_groups: int
    labels: Tensor | None
    offsets: Tensor | None
    skipna: bool
    name: str | None = None
    # The version counter of the labels or offsets, or None if this holds a copy of its own.
    _version: int | None = field(default=None, repr=False)
    _sorted: list[Tensor] = field(default_factory=list, repr=False)  # the offsets and the order

    def __getstate__(self) -> dict[str, Any]:
        self._trusts_its_sort()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The tensors of a copy have version counters of their own."""
        name = "offsets" if state["labels"] is None else "labels"
        indices, version = watched(state[name])
        vars(self).update(state, **{name: indices}, _version=version)

    def _trusts_its_sort(self) -> bool:
        """Raises if the labels or offsets have changed. A compiled graph cannot tell, so there
        every method goes by what they hold when it runs."""
        if self._version is None:
            return True
        if is_compiling():
            return False
        name = "offsets" if self.labels is None else "labels"
        if version_of(getattr(self, name)) != self._version:
            raise RuntimeError(
                f"groupby(): {name} has been modified by an in-place operation since these groups "
                f"were made; call groupby() again, or give it {name}.clone()"
            )
        return True

    def _sort(self) -> None:
        if self.labels is None or self._sorted or not self._trusts_its_sort():
            return
        plain = self.input._view if isinstance(self.input, Named) else self.input
        if not (is_dtensor(plain) or is_dtensor(self.labels)):  # each of whose shards has its own
            self._sorted[:] = call(
                "_sort_groups", self.labels, self.num_groups
            )  # as may another thread

    def _compute(self, statistic: str, **arguments: Any) -> Any:
        offsets, order = (self._trusts_its_sort() and self._sorted) or (self.offsets, None)
        dims: Dims = self.dim
        if "other" in arguments:
            dims = [dim_beside_other(statistic, self.input, each) for each in self.dim]
        return FUNCTIONS["group_" + statistic](
            **{"input": self.input, **arguments},
            dim=dims,
            num_groups=self.num_groups,
            labels=self.labels,
            offsets=offsets,
            order=order,
        )

    def _renamed(self, statistic: Any, to_groups: bool) -> Any:
        """The ops know the groups' dim by the name of the first of `dim`."""
        if self.name is None or not isinstance(statistic, Named):
            return statistic
        own = self.input.names[self.dim[0]]  # type: ignore[union-attr]
        old, new = (own, self.name) if to_groups else (self.name, own)
        return wrap(
            statistic._view, tuple([new if name == old else name for name in statistic.names])
        )

    def _sort_unless_tallied(self, statistic: str) -> None:
        if not (self.labels is None or self._sorted or is_compiling()):
            elements = math.prod(self.input.shape)
            if not tables_fit(statistic, self.labels.numel(), elements, self.num_groups):
                self._sort()

    def _reduce(self, statistic: str, out: Any, **arguments: Any) -> Any:
        self._sort_unless_tallied(statistic)
        target = self._renamed(out, to_groups=False)
        result = self._compute(statistic, skipna=self.skipna, out=target, **arguments)
        return out if isinstance(out, Named) else self._renamed(result, to_groups=True)

    def _normalise(self, statistic: str, **arguments: Any) -> Any:
        self._sort_unless_tallied(statistic)
        return self._compute(statistic, skipna=self.skipna, **arguments)

    def _scan(self, statistic: str, **arguments: Any) -> Any:
        self._sort()
        return self._compute(statistic, skipna=self.skipna, **arguments)

    def count(self, *, fill_value: _Fill = None, out: Tensor | None = None) -> Any:
        """How many values are not NaN, in int64, whatever `skipna` is.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).count()
        tensor([2, 2])
        """
        return self._reduce("count", fill_value=fill_value, out=out)

    def sum(
        self,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """The sum, or 0. Integers give int64.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).sum()
        tensor([3., 9.])
        """
        return self._reduce("sum", dtype=dtype, fill_value=fill_value, out=out)

    def prod(
        self,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """The product, or 1. Integers give int64.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).prod()
        tensor([ 2., 18.])
        """
        return self._reduce("prod", dtype=dtype, fill_value=fill_value, out=out)

    def mean(
        self,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """The mean, or NaN.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels, num_groups=3).mean(fill_value=0)
        tensor([1.5000, 4.5000, 0.0000])
        """
        return self._reduce("mean", dtype=dtype, fill_value=fill_value, out=out)

    @takes_numpy_spellings
    def var(
        self,
        correction: float = 1,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """The variance. It is NaN unless more than `correction` values count.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).var()
        tensor([0.5000, 4.5000])
        """
        return self._reduce(
            "var", correction=correction, dtype=dtype, fill_value=fill_value, out=out
        )

    @takes_numpy_spellings
    def std(
        self,
        correction: float = 1,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """The square root of `var`.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).std(correction=0)
        tensor([0.5000, 1.5000])
        """
        return self._reduce(
            "std", correction=correction, dtype=dtype, fill_value=fill_value, out=out
        )

    def skew(
        self,
        bias: bool = False,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """The skewness, as `dimwise.skew` has it. NaN for a constant.

        >>> x = torch.tensor([0.0, 0, 0, 1, 1, 2, 3, 4])
        >>> dw.groupby(x, offsets=torch.tensor([0, 4, 8])).skew()
        tensor([2., 0.])
        """
        return self._reduce("skew", bias=bias, dtype=dtype, fill_value=fill_value, out=out)

    def kurtosis(
        self,
        bias: bool = False,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """The excess kurtosis, as `dimwise.kurtosis` has it. NaN for a constant.

        >>> x = torch.tensor([0.0, 0, 0, 1, 1, 2, 3, 4])
        >>> dw.groupby(x, offsets=torch.tensor([0, 4, 8])).kurtosis()
        tensor([ 4.0000, -1.2000])
        """
        return self._reduce("kurtosis", bias=bias, dtype=dtype, fill_value=fill_value, out=out)

    @takes_numpy_spellings
    def cov(
        self,
        other: Tensor | Named,
        correction: float = 1,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """The covariance with `other`, after broadcasting. A pair is missing if either is NaN.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).cov(2 * x)
        tensor([1., 9.])
        """
        return self._reduce(
            "cov", other=other, correction=correction, dtype=dtype, fill_value=fill_value, out=out
        )

    def corr(
        self,
        other: Tensor | Named,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """Pearson's correlation with `other`: within [-1, 1], or NaN beside a constant.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).corr(-x)
        tensor([-1., -1.])
        """
        return self._reduce("corr", other=other, dtype=dtype, fill_value=fill_value, out=out)

    def min(
        self,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """The least value, or NaN, or the highest integer. Its derivative goes to `argmin`.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).min()
        tensor([1., 3.])
        """
        return self._reduce("min", dtype=dtype, fill_value=fill_value, out=out)

    def max(
        self,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """The greatest value, or NaN, or the lowest integer. Its derivative goes to `argmax`.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).max()
        tensor([2., 6.])
        """
        return self._reduce("max", dtype=dtype, fill_value=fill_value, out=out)

    def argmin(self, *, fill_value: _Fill = None, out: Tensor | None = None) -> Any:
        """The first index of `min`, from the start of `dim`, or -1. Several dims count as one.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).argmin()
        tensor([0, 1])
        """
        return self._reduce("argmin", fill_value=fill_value, out=out)

    def argmax(self, *, fill_value: _Fill = None, out: Tensor | None = None) -> Any:
        """The first index of `max`, from the start of `dim`, or -1. Several dims count as one.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).argmax()
        tensor([2, 3])
        """
        return self._reduce("argmax", fill_value=fill_value, out=out)

    def logsumexp(
        self,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """The log of the sum of the exponentials, or -inf.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).logsumexp()
        tensor([2.3133, 6.0486])
        """
        return self._reduce("logsumexp", dtype=dtype, fill_value=fill_value, out=out)

    def softmax(
        self,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """Each element's share of its group's exponentials. A group that is all -inf gives 0.

        >>> x, labels = torch.tensor([-1e9, 3, -1e9, 4]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).softmax()
        tensor([0.5000, 0.2689, 0.5000, 0.7311])
        """
        return self._normalise("softmax", dtype=dtype, fill_value=fill_value, out=out)

    def log_softmax(
        self,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """The logarithm of `softmax`, which keeps its digits where that underflows.

        >>> x, labels = torch.tensor([-1e9, 3, -1e9, 4]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).log_softmax()
        tensor([-0.6931, -1.3133, -0.6931, -0.3133])
        """
        return self._normalise("log_softmax", dtype=dtype, fill_value=fill_value, out=out)

    def median(
        self,
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """The middle value, or the mean of the two, or NaN. Integers give float64.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).median()
        tensor([1.5000, 4.5000])
        """
        self._sort()
        return self._reduce("median", dtype=dtype, fill_value=fill_value, out=out)

    def quantile(
        self,
        q: float | Tensor | Named,
        interpolation: Interpolation = "linear",
        *,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """As `dimwise.quantile` has it, or NaN. A 1-D `q` adds a first dim.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).quantile(0.25)
        tensor([1.2500, 3.7500])
        """
        if (number := as_number(q)) is not None and not 0 <= number <= 1:
            raise RuntimeError(f"group_quantile() q must be in the range [0, 1] but got {number}")
        self._sort()
        way = {
            "q": as_tensor(with_its_dtype(q, self.input), self.input),
            "interpolation": interpolation,
        }
        return self._reduce("quantile", **way, dtype=dtype, fill_value=fill_value, out=out)

    def cumsum(
        self,
        *,
        dtype: torch.dtype | None = None,
        reverse: bool = False,
        exclusive: bool = False,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """`dimwise.cumsum` within each group. At a NaN that is skipped, it is the sum so far.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).cumsum()
        tensor([1., 3., 3., 9.])
        """
        way = {"reverse": reverse, "exclusive": exclusive}
        return self._scan("cumsum", dtype=dtype, **way, fill_value=fill_value, out=out)

    def cumprod(
        self,
        *,
        dtype: torch.dtype | None = None,
        reverse: bool = False,
        exclusive: bool = False,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """`dimwise.cumprod` within each group.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).cumprod()
        tensor([ 1.,  3.,  2., 18.])
        """
        way = {"reverse": reverse, "exclusive": exclusive}
        return self._scan("cumprod", dtype=dtype, **way, fill_value=fill_value, out=out)

    def logcumsumexp(
        self,
        *,
        reverse: bool = False,
        exclusive: bool = False,
        dtype: torch.dtype | None = None,
        fill_value: _Fill = None,
        out: Tensor | None = None,
    ) -> Any:
        """`dimwise.logcumsumexp` within each group.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).logcumsumexp()
        tensor([1.0000, 3.0000, 2.3133, 6.0486])
        """
        way = {"reverse": reverse, "exclusive": exclusive}
        return self._scan("logcumsumexp", **way, dtype=dtype, fill_value=fill_value, out=out)

    def cummax(
        self, *, reverse: bool = False, fill_value: _Fill = None, out: Pair | None = None
    ) -> Any:
        """`dimwise.cummax` within each group, as `(values, indices)`. The latest tie wins.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> tuple(dw.groupby(x, labels).cummax(reverse=True))
        (tensor([2., 6., 2., 6.]), tensor([2, 3, 2, 3]))
        """
        return self._scan("cummax", reverse=reverse, fill_value=fill_value, out=out)

    def cummin(
        self, *, reverse: bool = False, fill_value: _Fill = None, out: Pair | None = None
    ) -> Any:
        """`dimwise.cummin` within each group, as `(values, indices)`. The latest tie wins.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> tuple(dw.groupby(x, labels).cummin())
        (tensor([1., 3., 1., 3.]), tensor([0, 1, 0, 1]))
        """
        return self._scan("cummin", reverse=reverse, fill_value=fill_value, out=out)

    def broadcast(
        self, result: Tensor | Named, *, fill_value: _Fill = None, out: Tensor | None = None
    ) -> Any:
        """Gives each element its group's value in `result`, which is shaped like a statistic.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> groups = dw.groupby(x, labels)
        >>> x - groups.broadcast(groups.mean())
        tensor([-0.5000, -1.5000,  0.5000,  1.5000])
        """
        result = self._renamed(result, to_groups=False)
        return self._compute(
            "broadcast", input=self.input.detach(), result=result, fill_value=fill_value, out=out
        )


def _check_name(name: str, input: Tensor | Named, dims: list[int]) -> None:
    if not isinstance(input, Named) or not isinstance(name, str):
        raise TypeError("groupby(): name must be a string, and needs a Named input")
    positions = positions_of("groupby", dims, input.names)
    if input.names[positions[0]] is None or name in without(input.names, positions):
        raise RuntimeError(
            f"groupby(): name {name!r} must replace a named dim, and differ from those that stay; "
            f"the names are {input.names}"
        )


@method
@takes_numpy_spellings
def groupby(
    input: Tensor | Named,
    labels: Tensor | Named | None = None,
    dim: Dims = None,
    num_groups: int | None = None,
    *,
    offsets: Tensor | Named | None = None,
    skipna: bool = True,
    name: str | None = None,
) -> GroupBy:
    """The groups along `dim`, whose methods give a statistic of each, or scan within them.

    Args:
        input: Any real dtype. NaN is missing, and infinity is a value.
        labels: Integers with the sizes of `dim`, in any order. A negative one is in no group.
        dim: One dim or several. Required, unless `input` has one, or `labels` name theirs.
        num_groups: By default the highest label plus one, to find which a GPU is waited for.
        offsets: In the place of labels: where each group starts, and where the last ends.
        skipna: If false, a NaN makes NaN of every result that covers it.
        name: For a Named input, that of the groups' dim. By default, that of the first of `dim`.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.groupby(x, torch.tensor([0, 1, 0, 1])).sum()
    tensor([3., 9.])
    >>> dw.groupby(x, offsets=torch.tensor([0, 3, 4])).mean()
    tensor([2., 6.])
    """
    if (labels is None) == (offsets is None):
        raise TypeError("groupby(): takes either labels or offsets")
    named, given = as_named(input), as_named(labels)
    if dim is None and isinstance(given, Named) and isinstance(named, Named):
        dim = [each for each in named.names if each is not None and each in given.names] or None
    dims = as_list(dim_of("groupby", input, dim))
    names = named.names if isinstance(named, Named) else (None,) * len(input.shape)
    dims = [position_of("groupby", d, names) if isinstance(d, str) else d for d in dims]
    if name is not None:
        _check_name(name, input, dims)

    if offsets is not None:
        offsets, version = watched(as_indices("offsets", offsets, []))
        if offsets.dim() != 1 or offsets.shape[0] == 0:
            raise RuntimeError(
                f"groupby(): offsets must have one dim, and one more element than there are "
                f"groups, but has shape {tuple(offsets.shape)}"
            )
        count = offsets.shape[0] - 1 if num_groups is None else num_groups
        return GroupBy(input, tuple(dims), count, None, offsets, skipna, name, version)

    grouped = [names[d] if -len(names) <= d < len(names) else None for d in dims]
    labels, version = watched(as_indices("labels", labels, grouped))
    count = count_from(labels) if num_groups is None else num_groups
    groups = GroupBy(input, tuple(dims), count, labels, None, skipna, name, version)
    if not are_tallied(labels, math.prod(input.shape), count):
        groups._sort()
    return groups
