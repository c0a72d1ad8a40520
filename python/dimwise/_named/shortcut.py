"""A fast path for common calls on a Named, which caches what follows from the names."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from dimwise._core.registry import traits as traits_of
from dimwise._named.calls import QUANTILE_DIM, names_of_results
from dimwise._named.names import Names, resolved
from dimwise._named.tensor import Named, aligned_with, wrap

_Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_SIMPLE_DIMS = frozenset((str, int, tuple, type(None)))
_MOST_PLANS = 1024


def _elementwise(op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Named | None:
    if len(args) != 1 or kwargs or type(args[0]) is not Named:
        return None
    return wrap(getattr(Named, op)(args[0]._view), args[0]._names)


def named_shortcut(
    op: str, parameters: Mapping[str, inspect.Parameter], plain: _Shortcut
) -> _Shortcut:
    """Wraps the shortcut for `plain` tensors. Both give None for a call that they cannot take."""
    order = [name for name, p in parameters.items() if p.kind != p.KEYWORD_ONLY]
    dim_at, keepdim_at = (order.index(n) if n in order else len(order) for n in ("dim", "keepdim"))
    default = parameters["dim"].default if "dim" in parameters else None
    traits, takes_q = traits_of(op), "q" in parameters
    if traits.in_place_of:
        return lambda args, kwargs: None
    if traits.extent == "elementwise":
        return lambda args, kwargs: _elementwise(op, args, kwargs)
    lined_up = [name for name in traits.broadcasts if name not in ("input", traits.partner)]
    has_partner = traits.partner is not None

    @functools.lru_cache(_MOST_PLANS, typed=True)
    def plan(names: Names, dim: Any, keepdim: bool) -> tuple[Any, Names]:
        dim = resolved(op, dim, names)
        return dim, names_of_results(traits, {"dim": dim, "keepdim": keepdim}, names)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        count = len(args)
        x = args[0] if count else kwargs.get("input")
        dim = args[dim_at] if count > dim_at else kwargs.get("dim", default)
        if type(x) is not Named or type(dim) not in _SIMPLE_DIMS:
            return None
        own, values = x._names, list(args)
        if has_partner:
            if count < 2 or type(args[1]) is not Named or args[1]._names != own:
                return None
            values[1] = args[1]._view
        keepdim = args[keepdim_at] if count > keepdim_at else kwargs.get("keepdim")
        dim, names = plan(own, dim, keepdim is True)

        if count:
            values[0] = x._view
        if count > dim_at:
            values[dim_at] = dim
        if kwargs:
            if kwargs.get("out") is not None:
                return None
            kwargs = kwargs.copy() if count else {**kwargs, "input": x._view}
            if "dim" in kwargs and count <= dim_at:
                kwargs["dim"] = dim
            for name in lined_up:
                if type(kwargs.get(name)) is Named:
                    kwargs[name] = aligned_with(op, kwargs[name], own)

        results = plain(tuple(values), kwargs)
        if results is None:
            return None
        if isinstance(results, tuple):
            return type(results)([wrap(result, names) for result in results])
        if takes_q and results.dim() > len(names):
            return Named(results, (QUANTILE_DIM, *names))
        return wrap(results, names)

    return call
