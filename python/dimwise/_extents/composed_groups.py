"""The methods of groups that are more than one op: shifts, fills, those that have weights, and all
of them for labels that differ from row to row.

Each takes a GroupBy of a plain tensor, whose own methods do the work.
"""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dimwise._calls.composing import as_mask, checked_fill, delivered, lined_up, plain
from dimwise._calls.public import is_dtensor
from dimwise._core.dispatch import call, check_storages, for_each
from dimwise._core.dtypes import is_integral
from dimwise._core.positions import other_or_positions, wrapped_dim
from dimwise._core.registry import STATISTICS, Traits, traits
from dimwise._extents.arguments import check_values
from dimwise._extents.flattening import Flattening
from dimwise._extents.request import result_dtype
from dimwise._extents.weighted import (
    Over,
    masked_selection,
    product,
    ratio,
    terms_of,
    weighted_total,
)
from dimwise._functions.shift import filler_of_shift


def shifted(groups: Any, n: Any, fill_value: Any) -> Tensor:
    """The groups lie along one dim."""
    x, timeline = groups.input, groups._timeline("shift")
    dim = groups.dim[0] % x.dim() - x.dim()
    n, filler = filler_of_shift("group_shift", x, n, fill_value)
    length = x.shape[dim]
    n = torch.sym_max(torch.sym_min(n, length), -length)
    # The source of a step is in its group exactly if a window that reaches so far has it.
    reach = replace(timeline, reach=(torch.sym_max(n, 0), torch.sym_max(-n, 0), False))
    starts, ends = reach.bounds(length, x.device)
    has_source = (ends - starts > abs(n))[(slice(None),) + (None,) * (-1 - dim)]
    found: Tensor = timeline.unsorted(
        timeline.sorted(x, dim).roll(n, dim).where(has_source, filler), dim
    )
    return found


def filled(groups: Any, op: str, limit: int | None, fill_value: Any) -> Tensor:
    """`op` is ffill or bfill. It runs across the groups, and what crosses an edge is taken back."""
    x, timeline = groups.input, groups._timeline(op)
    dim = groups.dim[0] % x.dim() - x.dim()
    missing = 0 if is_integral(x.dtype) else math.nan
    _, filler = filler_of_shift(f"group_{op}", x, 0, missing if fill_value is None else fill_value)
    found: Tensor = timeline.unsorted(call(op, timeline.sorted(x, dim), dim, limit), dim)
    seen = replace(groups, input=~x.isnan()).cumsum(reverse=op == "bfill", fill_value=-1)
    return found.where(seen > 0, x.new_full((), missing)).where(seen >= 0, filler)


def _over(groups: Any) -> Over:
    def over(statistic: str, x: Tensor, skipna: bool, **options: Any) -> Tensor:
        found: Tensor = getattr(replace(groups, input=x, skipna=skipna), statistic)(**options)
        return found

    return over


def _unit_of(groups: Any, sizes: Tensor) -> Tensor:
    """For each group, a power of two near its greatest size, by which dividing rounds nothing."""
    peak = _over(groups)("max", sizes.detach().abs(), True, fill_value=1).nan_to_num(1, 1)
    return peak.masked_fill(peak == 0, 1).log2().floor().clamp(-1022, 1023).exp2()


def _weighted_spread(
    groups: Any, is_root: bool, counts: Tensor | None, aweights: Tensor | None, correction: float
) -> tuple[Tensor, Tensor]:
    """The variance or its root, and where there are no degrees of freedom."""
    x, over = groups.input, _over(groups)

    def total(terms: Tensor) -> Tensor:
        return over("sum", terms, False)

    def spread(statistic: Tensor, outside: float = 1) -> Tensor:
        found: Tensor = groups.broadcast(statistic, fill_value=outside)
        return found

    ones = x.new_ones((), dtype=torch.float64).expand(x.shape)
    is_outside = spread(ones.new_zeros(())) != 0
    repeats = terms_of(x, ones if counts is None else counts, groups.skipna)[1]
    repeats = repeats.masked_fill(is_outside, 0)
    w = repeats
    if aweights is not None:  # Their scale has no effect.
        each = terms_of(aweights, repeats, False)[0]
        each = each / spread(_unit_of(groups, each.masked_fill(repeats == 0, 0)))
        w = product(repeats, each)
    values = terms_of(x, w, groups.skipna)[0]
    scale = _unit_of(groups, w)
    shares = w / spread(scale)
    weight = total(shares)

    # The variance does not depend on this centre, which only has to be near the mean.
    centre = weighted_total(over, "mean", x.detach(), shares.detach(), groups.skipna, True)[0]
    is_wide = not x.is_floating_point() or x.dtype == torch.float64
    half = 0.5 if is_wide else 1  # The halves of two float64 numbers can be subtracted.
    distances = values * half - spread(centre.nan_to_num(0, 0, 0) * half, 0)
    unit = _unit_of(groups, distances.masked_fill(w == 0, 0))
    # An element of weight 0 may be any distance away.
    distances = (distances / spread(unit)).where(
        (w != 0) | (distances.abs() < spread(unit) * 2.0**200), 0
    )
    first = total(product(distances, shares))
    squares = total(product(product(distances, distances), shares)) - ratio(
        product(first, first), weight
    )

    freedom = weight - correction / scale
    if aweights is not None:
        # The sum of the products of two different weights, which cancels nothing.
        earlier = replace(groups, input=shares, skipna=False).cumsum(exclusive=True, fill_value=0)
        pairs = total(shares * (2 * earlier + each / spread(scale) * (repeats - 1)))
        freedom = (1 - correction) * weight + correction * ratio(pairs, weight)
    is_few = (freedom <= 0) | (weight == 0)
    squares = squares - squares.detach().clamp_max(0).nan_to_num(
        0
    )  # clamp() would cut the gradient at 0.
    variance = ratio(squares, freedom.masked_fill(is_few, 1))
    if not is_root:
        return variance * unit / half * unit / half, is_few
    is_smooth = variance > 0  # The deviation of a constant has no derivative.
    root = variance.where(is_smooth, 1).sqrt().where(is_smooth, variance.detach())
    return root * unit / half, is_few


def weighted(
    groups: Any,
    name: str,
    *,
    weights: Any = None,
    aweights: Any = None,
    dtype: torch.dtype | None = None,
    fill_value: Any = None,
    **options: Any,
) -> Tensor:
    op, x, over = f"group_{name}", groups.input, _over(groups)
    given = {"weights": weights, "aweights": aweights}
    operands = [x, *(w for w in given.values() if w is not None)]
    given = {k: lined_up(op, k, w, x, groups.dim) for k, w in given.items() if w is not None}
    weights, aweights = given.get("weights"), given.get("aweights")
    is_whole = all(is_integral(each.dtype) for each in operands)
    if name == "sum" and (is_integral(dtype) if dtype else is_whole):
        if weights.is_floating_point():
            raise RuntimeError(
                f"{op}(): weights of dtype {weights.dtype} cannot be summed in {dtype}"
            )
        values, w = (each.nan_to_num(0).long() for each in (x, weights))
        return over(name, values * w, False, dtype=dtype, fill_value=fill_value)
    dtype = result_dtype(op, STATISTICS[name], operands, dtype, False)
    fill_value = checked_fill(op, fill_value)

    is_few: Tensor | None
    if name in ("median", "quantile"):
        mask = as_mask(op, weights)
        result, is_few = masked_selection(
            over, name, x, mask, groups.skipna, dtype=dtype, **options
        )
    elif name in ("sum", "mean"):
        x = x.to(dtype) if x.is_floating_point() and dtype.itemsize < x.dtype.itemsize else x
        result, is_few = weighted_total(
            over, name, x, weights, groups.skipna, dtype == torch.float64
        )
        if fill_value is not None:
            is_empty = (
                over("count", x.detach() if groups.skipna else torch.zeros_like(x), True) == 0
            )
            is_few = is_empty if is_few is None else is_few | is_empty
    else:
        for argument, each in given.items():
            rule = f"{op}(): {argument} cannot be negative"
            check_values(each, lambda w: ~(w.double() < 0), rule, RuntimeError)
        correction = options["correction"]
        result, is_few = _weighted_spread(
            groups, name == "std", weights, aweights, 1 if correction is None else correction
        )
    result = result.to(dtype)
    if is_few is None:
        return result
    return result.masked_fill(is_few, math.nan if fill_value is None else fill_value)


def _in_rows(groups: Any, about: Traits, options: dict[str, Any]) -> Any:
    """Any method, for labels that differ from row to row."""
    rows, x = groups._rows, groups.input
    for name in ("weights", "aweights"):
        if name in options:
            options[name] = lined_up(about.name, name, options[name], x, groups.dim)
    if about.statistic == "slope" and options["other"] is None:
        options["other"] = other_or_positions(x, None, list(groups.dim))
    for name in ("other", "weights", "aweights"):
        if isinstance(options.get(name), Tensor):
            options[name] = rows.steps.flatten(options[name])
    if isinstance(options.get("result"), Tensor):
        options["result"] = rows.flat_statistic(options["result"])
    method = getattr(
        replace(groups._flat, input=rows.steps.flatten(x), skipna=groups.skipna),
        str(about.statistic),
    )
    results = method(**options)

    def as_indices(flat: Tensor, picks: Tensor) -> Tensor:
        indices: Tensor = rows.steps.indices(picks)
        return indices.where(picks >= 0, flat)

    if about.statistic in ("argmin", "argmax"):  # A fill value may look like an index.
        results = as_indices(results, results if options["fill_value"] is None else method())
    elif not isinstance(results, Tensor):
        results = type(results)((results[0], as_indices(results[1], results[1])))
    return for_each(rows.of_statistic if about.drops_dim else rows.steps.unflatten, results)


def _along_one_dim(groups: Any, name: str, options: dict[str, Any]) -> Tensor:
    x = groups.input
    if len(groups.dim) == 1:
        return shifted(groups, **options) if name == "shift" else filled(groups, name, **options)
    dims = tuple(wrapped_dim(f"group_{name}", d, x.dim()) - x.dim() for d in groups.dim)
    steps = Flattening(dims, tuple(x.shape[d] for d in dims))
    flat = replace(groups, input=steps.flatten(x), dim=(steps.place,))
    if groups.labels is not None:
        labels = groups.labels.flatten()
        flat = flat._by_labels(flat.input, [steps.place], groups.num_groups, labels, groups.skipna)
    return steps.unflatten(_along_one_dim(flat, name, options))


def on_plain_tensors(groups: Any, op: str, /, **arguments: Any) -> Any:
    """Computes any of these methods, from the bare arguments of GroupBy._compute()."""
    about, out = traits(op), arguments.pop("out")
    operands = list(arguments.values())
    for name in ("dim", "num_groups", "labels", "offsets", "skipna"):
        arguments.pop(name, None)
    check_storages(op, **arguments)
    options = {name: plain(value) for name, value in arguments.items()}
    x = options.pop("input")
    if x.dim() == 0:
        raise IndexError(f"{op}(): needs at least one dim to group along")
    groups._sort_is_valid()
    if x.shape != groups.input.shape:
        raise RuntimeError(f"{op}(): other may add no named dim beside labels that differ by row")
    groups = replace(groups, input=x, name=None)
    if is_dtensor(groups.labels) or is_dtensor(groups.offsets):
        whole = {name: plain(getattr(groups, name)) for name in ("labels", "offsets")}
        groups = replace(groups, **whole, _version=None, _sorted=[])
    if groups._rows is not None:
        results = _in_rows(groups, about, options)
    elif about.row is None:
        results = _along_one_dim(groups, str(about.statistic), options)
    else:
        results = weighted(groups, str(about.statistic), **options)
    return delivered(op, results, operands, out)
