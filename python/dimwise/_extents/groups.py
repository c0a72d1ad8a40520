"""Statistics of the groups along a dim, and scans within them."""

from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dimwise._calls.composing import plain, without_names
from dimwise._calls.public import is_dtensor
from dimwise._calls.spellings import takes_numpy_spellings
from dimwise._calls.types import T
from dimwise._core.dispatch import (
    Dims,
    as_list,
    as_number,
    as_tensor,
    call,
    check_storages,
)
from dimwise._core.positions import wrapped_dim
from dimwise._core.registry import STATISTICS, Traits, declare, traits
from dimwise._extents.arguments import check, dim_beside_other, dim_of
from dimwise._extents.composed_groups import on_plain_tensors
from dimwise._extents.decay import Decay, one_decay
from dimwise._extents.grouping import Grouping
from dimwise._extents.labels import as_indices, count_from, lasting, with_version
from dimwise._extents.methods import with_methods
from dimwise._extents.moving import Ewm, Expanding, Rolling, ewm_on, rolling_on
from dimwise._extents.ops import FUNCTIONS
from dimwise._extents.rows import Rows, varying_dims
from dimwise._extents.statistics import GroupStatistics
from dimwise._extents.timeline import Closed
from dimwise._functions.quantiles import with_its_dtype
from dimwise._named import Named, method, position_of
from dimwise._named.calls import names_of_results
from dimwise._named.names import positions_of, without
from dimwise._named.tensor import aligned_with, as_named, unwrapped, wrap

for _name in ("shift", "ffill", "bfill"):
    declare(Traits(f"group_{_name}", "group", extent_kind="group", statistic=_name))
_TOGETHER = ("mean", "var", "std", "min", "max")  # One kernel gives any of these.


@with_methods("group")
@dataclass(frozen=True, eq=False)
class GroupBy(Grouping[T], GroupStatistics[T, None]):
    """The groups that `groupby` gives. For annotations, `GroupBy[Tensor]` or `GroupBy[Named]`.

    A statistic has one dim of `num_groups` in the place of the first of `dim`, and is `fill_value`
    for a group that has too few values. A scan or softmax has the input's shape, and is
    `fill_value` for an element that is in no group. Dtypes are those of the function for a whole
    dim. `dtype` casts each element first in sums, products and means, and otherwise rounds the
    result. `out` is where to write.

    >>> isinstance(dw.groupby(torch.ones(2), torch.tensor([0, 1])), dw.GroupBy)
    True
    """

    def rolling(
        self,
        window: float | timedelta,
        min_periods: int | None = None,
        center: bool = False,
        *,
        times: Any = None,
        closed: Closed = "right",
        taps: Tensor | None = None,
        skipna: bool | None = None,
    ) -> Rolling[T]:
        """`dimwise.rolling` within each group. The results are in the input's order.

        `times` needs to be in order only within each group. `skipna` is by default the groups' own.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).rolling(2).sum()
        tensor([nan, nan, 3., 9.])
        """
        timeline, skips = self._timeline("rolling"), self.skipna if skipna is None else skipna
        return rolling_on(
            timeline,
            self.input,
            window,
            self.dim[0],
            min_periods,
            center,
            times,
            closed,
            taps,
            skips,
        )

    def expanding(self, min_periods: int = 1, *, skipna: bool | None = None) -> Expanding[T]:
        """`dimwise.expanding` within each group. The results are in the input's order.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).expanding().mean()
        tensor([1.0000, 3.0000, 1.5000, 4.5000])
        """
        check("expanding", "min_periods", min_periods, "at least 0", lambda n: n >= 0)
        timeline, skips = self._timeline("expanding"), self.skipna if skipna is None else skipna
        return Expanding(self.input, self.dim[0], min_periods, skips, timeline)

    def ewm(
        self,
        *,
        alpha: Decay | None = None,
        span: Decay | None = None,
        com: Decay | None = None,
        halflife: Decay | timedelta | None = None,
        times: Any = None,
        adjust: bool = True,
        ignore_na: bool = False,
        min_periods: int = 0,
        skipna: bool | None = None,
    ) -> Ewm[T]:
        """`dimwise.ewm` within each group. The results are in the input's order.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).ewm(alpha=0.5, adjust=False).mean()
        tensor([1.0000, 3.0000, 1.5000, 4.5000])
        """
        name, value = one_decay(alpha, span, com, halflife)
        timeline, skips = self._timeline("ewm"), self.skipna if skipna is None else skipna
        return ewm_on(
            timeline,
            self.input,
            self.dim[0],
            name,
            value,
            times,
            adjust,
            ignore_na,
            min_periods,
            skips,
        )

    def shift(self, n: int, fill_value: float | None = None, *, out: T | None = None) -> T:
        """`dimwise.shift` within each group.

        >>> x, labels = torch.tensor([1.0, 3, 2, 6]), torch.tensor([0, 1, 0, 1])
        >>> dw.groupby(x, labels).shift(1)
        tensor([nan, nan, 1., 3.])
        """
        return self._along_groups("shift", n=n, fill_value=fill_value, out=out)

    def ffill(
        self, limit: int | None = None, *, fill_value: float | None = None, out: T | None = None
    ) -> T:
        """`dimwise.ffill` within each group.

        >>> x = torch.tensor([1.0, torch.nan, torch.nan, 6])
        >>> dw.groupby(x, torch.tensor([0, 1, 0, 1])).ffill()
        tensor([1., nan, 1., 6.])
        """
        return self._along_groups("ffill", limit=limit, fill_value=fill_value, out=out)

    def bfill(
        self, limit: int | None = None, *, fill_value: float | None = None, out: T | None = None
    ) -> T:
        """`dimwise.bfill` within each group.

        >>> x = torch.tensor([1.0, torch.nan, torch.nan, 6])
        >>> dw.groupby(x, torch.tensor([0, 1, 0, 1])).bfill()
        tensor([1., 6., nan, 6.])
        """
        return self._along_groups("bfill", limit=limit, fill_value=fill_value, out=out)

    def _along_groups(self, name: str, **options: Any) -> T:
        found: T = self._composed(f"group_{name}", {"input": self.input, "dim": self.dim} | options)
        return found

    def _composed(self, op: str, arguments: dict[str, Any]) -> Any:
        return without_names(partial(on_plain_tensors, self, op), traits(op), arguments)

    def _together(self, statistics: tuple[str, ...], fill_value: float | None) -> dict[str, T]:
        x, wanted = unwrapped(as_named(self.input)), [n for n in _TOGETHER if n in statistics]
        is_own = type(self.input) is Named or x is self.input
        if (
            len(wanted) < 2
            or x.dim() == 0
            or not (is_own and x.is_floating_point())
            or is_dtensor(x)
        ):
            return {}
        if self._rows is not None or is_dtensor(self.labels) or is_dtensor(self.offsets):
            return {}
        about = traits("group_var")
        offsets, order = self._offsets_and_order(about)
        numbers = [STATISTICS[name].number for name in wanted]
        groups = (list(self.dim), self.num_groups, self.labels, offsets, order)
        found = call("_group_together", x, numbers, *groups, self.skipna, fill_value)
        # Views from unbind() could not be changed in place, if they have a derivative.
        results = [found[k] for k in range(len(wanted))]
        if isinstance(self.input, Named):
            names = names_of_results(about, {"dim": self.dim}, self.input.names)
            results = [self._renamed(wrap(each, names), to_groups=True) for each in results]
        return dict(zip(wanted, results, strict=True))

    def _renamed(self, statistic: Any, to_groups: bool) -> Any:
        """Swaps between `name` and the name that the ops give the groups' dim: that of `dim[0]`."""
        if self.name is None or not isinstance(statistic, Named):
            return statistic
        own = as_named(self.input).names[self.dim[0]]
        old, new = (own, self.name) if to_groups else (self.name, own)
        return wrap(
            statistic._view, tuple([new if name == old else name for name in statistic.names])
        )

    def _compute(self, op: str, arguments: dict[str, Any]) -> Any:
        """Every method ends here, with its own arguments and the fields by name."""
        about, out = traits(op), arguments["out"]
        if "q" in arguments:
            arguments["q"] = _as_fractions(arguments["q"], self.input)
        if "result" in arguments:  # `broadcast` reads only the input's shape.
            arguments["input"] = self.input.detach()
            arguments["result"] = self._renamed(arguments["result"], to_groups=False)
        if "other" in arguments:
            arguments["dim"] = [
                dim_beside_other(str(about.statistic), self.input, d) for d in self.dim
            ]
        for name in ("weights", "aweights"):
            if arguments.get(name) is None:
                arguments.pop(name, None)
        if self.name is not None and about.drops_dim:
            arguments["out"] = self._renamed(out, to_groups=False)
        is_reduced = about.drops_dim or "result" in arguments
        if self._rows is not None or "weights" in arguments or "aweights" in arguments:
            result = self._composed(op, arguments)
        elif not is_reduced and self._sort_is_valid() and self._has_sparse_labels():
            # No result has an element for each group, so the empty groups need not exist.
            dense = self._without_empty_groups()
            return dense._compute(
                op, arguments | {"labels": dense.labels, "num_groups": dense.num_groups}
            )
        else:
            arguments["offsets"], arguments["order"] = self._offsets_and_order(about)
            result = FUNCTIONS[op](**arguments)
        if self.name is None or not about.drops_dim:
            return result
        return out if isinstance(out, Named) else self._renamed(result, to_groups=True)


def _as_fractions(q: Any, input: object) -> Any:
    """The op takes `q` as a tensor. A number is checked here, where that waits for no device."""
    if (number := as_number(q)) is not None and not 0 <= number <= 1:
        raise RuntimeError(f"group_quantile() q must be in the range [0, 1] but got {number}")
    return as_tensor(with_its_dtype(q, input), input)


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
    input: T,
    labels: Tensor | Named | None = None,
    dim: Dims = None,
    num_groups: int | None = None,
    *,
    offsets: Tensor | Named | None = None,
    skipna: bool = True,
    name: str | None = None,
) -> GroupBy[T]:
    """The groups along `dim`, whose methods give a statistic of each, or scan within them.

    Args:
        input: Any real dtype. NaN is missing, and infinity is a value.
        labels: Integers or bools with the sizes of `dim`, in any order. A negative one is in no
            group. Labels that have the input's rank broadcast to it, and may differ between rows.
        dim: One dim or several. Required, unless `input` has one, or `labels` name theirs.
        num_groups: By default 2 for bools, or the highest label plus one, which waits for a GPU.
        offsets: Instead of labels: where each group starts, and where the last ends.
        skipna: If false, a NaN makes NaN of every result that covers it.
        name: The name of the groups' dim, for a Named input. By default, the name of `dim[0]`.

    >>> x = torch.tensor([1.0, 3, 2, 6])
    >>> dw.groupby(x, torch.tensor([0, 1, 0, 1])).sum()
    tensor([3., 9.])
    >>> dw.groupby(x, offsets=torch.tensor([0, 3, 4])).mean()
    tensor([2., 6.])
    """
    if (labels is None) == (offsets is None):
        raise TypeError("groupby(): takes either labels or offsets")
    if getattr(input, "is_nested", False):
        raise NotImplementedError(
            "groupby(): takes no nested tensor; give it the values and offsets"
        )
    named, given = as_named(input), as_named(labels)
    if dim is None and isinstance(given, Named) and isinstance(named, Named):
        dim = [each for each in named.names if each is not None and each in given.names] or None
    dims = as_list(dim_of("groupby", input, dim))
    names = named.names if isinstance(named, Named) else (None,) * len(input.shape)
    dims = [position_of("groupby", d, names) if isinstance(d, str) else d for d in dims]
    if name is not None:
        _check_name(name, input, dims)

    if offsets is not None:
        offsets, version = with_version(as_indices("offsets", offsets, []))
        if offsets.dim() != 1 or offsets.shape[0] == 0:
            raise RuntimeError(
                f"groupby(): offsets must have one dim, and one more element than there are "
                f"groups, but has shape {tuple(offsets.shape)}"
            )
        count = offsets.shape[0] - 1 if num_groups is None else num_groups
        return GroupBy(input, tuple(dims), count, None, offsets, skipna, name, version)

    if num_groups is None and getattr(labels, "dtype", None) == torch.bool:
        num_groups = 2
    if isinstance(given, Named) and isinstance(named, Named) and len(given.names) > len(dims):
        labels = aligned_with("groupby", given, named.names)
    grouped = [names[d] if -len(names) <= d < len(names) else None for d in dims]
    labels = as_indices("labels", labels, grouped)
    count = count_from(labels) if num_groups is None else num_groups
    make: Any = _by_rows if labels.dim() == len(names) > len(dims) else GroupBy._by_labels
    found: GroupBy[T] = make(input, dims, count, labels, skipna, name)
    return found


def _by_rows(
    input: Any, dims: list[int], count: int, labels: Tensor, skipna: bool, name: str | None
) -> Any:
    """The groups of labels that have the input's rank."""
    shape, labels = input.shape, plain(labels)
    check_storages("groupby", labels=labels)
    dims = [wrapped_dim("groupby", d, len(shape)) for d in dims]
    if len(set(dims)) < len(dims):
        raise RuntimeError(f"groupby(): a dim appears several times in {dims}")
    rows = varying_dims(labels, shape, dims)
    if not rows:
        others = [d for d in range(len(shape)) if d not in dims]
        line = labels.permute(others + dims)[(0,) * len(others)].expand([shape[d] for d in dims])
        return GroupBy._by_labels(input, dims, count, line, skipna, name)
    layout = Rows.of(shape, dims, rows, count)
    with lasting():
        flat_labels = layout.flat_labels(labels)
    # Only the shape of this input is read, since each method gives its own.
    like = layout.steps.flatten(labels.new_empty(()).expand(shape))
    flat = GroupBy._by_labels(like, [layout.steps.place], layout.total, flat_labels, skipna)
    labels, version = with_version(labels)
    return GroupBy(
        input, tuple(dims), count, labels, None, skipna, name, version, _rows=layout, _flat=flat
    )
