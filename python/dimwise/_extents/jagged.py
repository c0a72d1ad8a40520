"""The functions of a whole dim along the ragged dim of a jagged nested tensor.

Its sequences lie end to end in one tensor of values, so they are that tensor's groups by offsets.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dimwise._calls.composing import delivered
from dimwise._core.dispatch import as_list, for_each
from dimwise._core.registry import traits
from dimwise._core.torch_internals import ragged_dim_of
from dimwise._extents.groups import GroupBy, groupby

_Groups = GroupBy[Tensor]


def _of(groups: _Groups, values: Tensor) -> _Groups:
    return replace(groups, input=values)


def _within_sequence(groups: _Groups, indices: Tensor, per_step: bool = False) -> Tensor:
    """Counts indices from the start of each one's own sequence."""
    assert groups.offsets is not None
    starts = groups.offsets[:-1][(slice(None),) + (None,) * (indices.dim() - 1 - groups.dim[0])]
    return (indices - (groups.broadcast(starts) if per_step else starts)).clamp_min(-1)


def _index_of(groups: _Groups, values: Tensor) -> Tensor:
    """The first index that holds each sequence's value. NaN equals NaN."""
    x, spread = groups.input, groups.broadcast(values.detach())
    marks = (x == spread) | (x.isnan() & spread.isnan())
    return _within_sequence(groups, _of(groups, marks).argmax())


def _extreme(groups: _Groups, name: str, shares_ties: bool = True) -> Tensor:
    x = groups.input
    is_bounded = x.is_floating_point() and not groups.skipna
    empty = (math.inf if name == "min" else -math.inf) if is_bounded else None
    found: Tensor = getattr(groups, name)(fill_value=empty)
    if not (shares_ties and x.requires_grad):
        return found
    ties = x.where(x == groups.broadcast(found.detach()), math.nan)
    shared = replace(groups, input=ties, skipna=True).mean()
    return shared.where(shared == found, found.detach())


def _with_index(name: str, groups: _Groups, values: Tensor) -> Any:
    return getattr(torch.return_types, name)((values, _index_of(groups, values)))


def _spread(
    groups: _Groups, name: str, unbiased: Any = None, correction: Any = None, **more: Any
) -> Any:
    correction = (1 if unbiased is None else int(unbiased)) if correction is None else correction
    return getattr(groups, name)(correction, **more)


def _with_mean(groups: _Groups, name: str, **options: Any) -> tuple[Tensor, Tensor]:
    weights = [options[each] for each in ("weights", "aweights") if each in options]
    both = {"weights": math.prod(weights[1:], start=weights[0])} if weights else {}
    return _spread(groups, name, **options), groups.mean(**both)


def _median(groups: _Groups, name: str) -> Any:
    """The lower median is chosen by rank, which keeps an integer exact."""
    x, ranks = groups.input.detach(), groups.rank("first", dtype=torch.float64)
    if x.shape[groups.dim[0]] == 0:
        return getattr(torch.return_types, name)((groups.first(), groups.argmax()))
    middle = groups.broadcast((groups.count() + 1) // 2)
    holders = groups.broadcast(_of(groups, ranks == middle).argmax()).clamp_min(0)
    is_median = x == x.gather(groups.dim[0], holders)
    is_median = (is_median & ranks.isfinite()) | (x.isnan() & (not groups.skipna))
    first = _of(groups, is_median).argmax()
    values = groups.input.gather(groups.dim[0], first.clamp_min(0))
    empty = math.nan if x.is_floating_point() else 0
    pair = values.masked_fill(first < 0, empty), _within_sequence(groups, first)
    return getattr(torch.return_types, name)(pair)


def _norm(groups: _Groups, order: float, dtype: torch.dtype | None = None) -> Tensor:
    x = groups.input.to(dtype or groups.input.dtype)
    if not x.is_floating_point() or isinstance(order, str):
        raise RuntimeError(
            f"a norm along a ragged dim needs floats and a number as its order, "
            f"not {x.dtype} and {order!r}"
        )
    sizes = _of(groups, x.abs().double())
    if order == 1:
        return sizes.sum().to(x.dtype)
    if order == 0:
        return _of(groups, x != 0).sum(dtype=x.dtype)
    peak = _extreme(sizes, "max" if order > 0 else "min")
    if math.isinf(order):
        return peak.clamp_min(0).to(x.dtype)
    # Dividing by the extreme keeps the powers in range. Where it is 0 or infinite, it is the norm.
    is_ordinary = (peak > 0) & (peak < math.inf)
    unit = peak.detach().where(is_ordinary, 1)
    ratios = (sizes.input / groups.broadcast(unit, fill_value=1)).where(
        groups.broadcast(is_ordinary), 1
    )
    powers = ratios.where(ratios != 0, 1) ** order * (ratios != 0)  # 0 has a gradient of 0.
    total = _of(groups, powers).sum().where(is_ordinary, 1)
    return (total ** (1 / order) * unit).where(is_ordinary, peak.detach().clamp_min(0)).to(x.dtype)


def _running_extreme(groups: _Groups, name: str, **options: Any) -> Any:
    values, indices = found = getattr(groups, name)(**options)
    return type(found)((values, _within_sequence(groups, indices, per_step=True)))


def _method(name: str) -> Callable[..., Any]:
    return lambda groups, **options: getattr(groups, name)(**options)


# By a function's name without "nan". Each takes the groups, and the function's other arguments.
_BY_GROUPS: dict[str, Callable[..., Any]] = {
    **{name: _method(name) for name in ("sum", "mean", "prod", "logsumexp", "quantile", "slope")},
    **{name: _method(name) for name in ("cumsum", "cumprod", "logcumsumexp", "ffill", "bfill")},
    **{name: _method(name) for name in ("skew", "kurtosis", "rank", "zscore", "shift")},
    "covariance": _method("cov"),
    "correlation": _method("corr"),
    "var": lambda g, **options: _spread(g, "var", **options),
    "std": lambda g, **options: _spread(g, "std", **options),
    "var_mean": lambda g, **options: _with_mean(g, "var", **options),
    "std_mean": lambda g, **options: _with_mean(g, "std", **options),
    "amin": lambda g: _extreme(g, "min"),
    "amax": lambda g: _extreme(g, "max"),
    "aminmax": lambda g: torch.return_types.aminmax((_extreme(g, "min"), _extreme(g, "max"))),
    "min": lambda g: (
        _extreme(g, "min") if g.skipna else _with_index("min", g, _extreme(g, "min", False))
    ),
    "max": lambda g: (
        _extreme(g, "max") if g.skipna else _with_index("max", g, _extreme(g, "max", False))
    ),
    "argmin": lambda g: _within_sequence(g, g.argmin()) if g.skipna else _index_of(g, g.min()),
    "argmax": lambda g: _within_sequence(g, g.argmax()) if g.skipna else _index_of(g, g.max()),
    "median": lambda g: _median(g, "nanmedian" if g.skipna else "median"),
    "count_nonzero": lambda g: _of(g, g.input != 0).sum(),
    "any": lambda g: _of(g, g.input != 0).sum() > 0,
    "all": lambda g: _of(g, g.input == 0).sum() == 0,
    "vector_norm": lambda g, ord=2, **options: _norm(g, ord, **options),
    "norm": lambda g, p=2, **options: _norm(g, 2 if p == "fro" else p, **options),
    "cummin": lambda g, **options: _running_extreme(g, "cummin", **options),
    "cummax": lambda g, **options: _running_extreme(g, "cummax", **options),
}


def _is_jagged(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.jagged


def along_ragged_dim(op: str, given: dict[str, Any]) -> Any:
    """The result of a call along the ragged dim alone, or None for any other call."""
    options = {name: value for name, value in given.items() if value is not None}
    x, dims, name = (
        options.pop("input", None),
        as_list(options.pop("dim", [])),
        op.removeprefix("nan"),
    )
    if not _is_jagged(x) or x.is_complex() or len(dims) != 1:
        return None
    ragged = ragged_dim_of(x)
    if not isinstance(dims[0], int) or dims[0] not in (ragged, ragged - x.dim()):
        return None
    if name not in _BY_GROUPS:
        raise NotImplementedError(f"{op}(): cannot run along a ragged dim")
    out, keepdim = options.pop("out", None), options.pop("keepdim", False)
    for argument in ("other", "weights", "aweights"):
        if argument in options:
            each = options[argument]
            if not _is_jagged(each) or each.shape[: ragged + 1] != x.shape[: ragged + 1]:
                raise RuntimeError(f"{op}(): {argument} must be jagged, with the input's offsets")
            options[argument] = each.values()

    offsets, lengths = x.offsets(), x.lengths()
    edges = offsets
    if lengths is not None:  # The holes between the sequences become groups of their own.
        edges = torch.stack([offsets[:-1], offsets[:-1] + lengths], 1).flatten()
    skips = options.pop("skipna", traits(op).skips_nan or name in ("rank", "zscore"))
    groups = groupby(x.values(), dim=ragged - 1, offsets=edges, skipna=skips)
    try:
        results = _BY_GROUPS[name](groups, **options)
    except TypeError as error:
        if "unexpected keyword" not in str(error):
            raise
        raise NotImplementedError(
            f"{op}(): along a ragged dim, it {str(error).partition('() ')[2]}"
        ) from None

    def reduced(y: Tensor) -> Tensor:
        added = y.dim() - (x.dim() - 1)  # A quantile may have a dim in front.
        y = y.movedim(added + ragged - 1, 0)
        y = (y if lengths is None else y[::2]).movedim(0, added)
        return y.unsqueeze(added + ragged) if keepdim else y

    if traits(op).extent == "reduce":
        return delivered(op, for_each(reduced, results), [], out)
    if out is not None:
        raise NotImplementedError(f"{op}(): a jagged result cannot be written to out")
    return for_each(
        lambda y: torch.nested.nested_tensor_from_jagged(y, offsets, lengths, ragged), results
    )
