"""Calls whose tensors have names: the names come off, the function runs, and they go back on."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dimwise._core.dispatch import as_list, for_each
from dimwise._core.registry import Traits
from dimwise._named.broadcasting import combine
from dimwise._named.names import Names, resolved, without
from dimwise._named.tensor import Named, aligned_with, as_named

QUANTILE_DIM = "quantile"  # the name of the dim that a plain `q` adds


def _names_of_groups(dims: Any, names: Names) -> Names:
    return without(names, [d % len(names) for d in as_list(dims)[1:]])


def names_of_results(traits: Traits, arguments: dict[str, Any], names: Names) -> Names:
    """The names that the op's results have, for an input with `names`."""
    if traits.extent == "group" and traits.drops_dim:
        return _names_of_groups(arguments["dim"], names)
    if not (traits.extent == "reduce" or traits.drops_dim) or arguments.get("keepdim"):
        return names
    dim = arguments.get("dim", -1 if traits.drops_dim or "k" in arguments else None)
    if dim is None or isinstance(dim, bool):  # var(x, False)
        return ()
    if not as_list(dim):
        return names if traits.empty_dim_means_no_dims else ()
    # Anything that is not a dim is left for the function to refuse.
    dims = [
        d.__index__() if not isinstance(d, int) and hasattr(d, "__index__") else d
        for d in as_list(dim)
    ]
    return tuple(n for d, n in enumerate(names) if d not in dims and d - len(names) not in dims)


def _names_of_q(q: Any) -> Names:
    if isinstance(q, Named):
        return q.names
    is_several = isinstance(q, (list, tuple)) or (isinstance(q, Tensor) and q.dim() == 1)
    return (QUANTILE_DIM,) if is_several else ()


def unwrap_checked(op: str, argument: str, value: Any, names: Names) -> Any:
    """Unwraps a Named, which must have exactly these names. Anything else stays."""
    if not isinstance(value, Named):
        return value
    if value.names != names:
        raise RuntimeError(f"{op}(): {argument} must have the names {names}, but has {value.names}")
    return value._view


def _unwrap(traits: Traits, given: dict[str, Any], names: Names) -> tuple[dict[str, Any], Names]:
    """The arguments without names, and the names of the results."""
    op, plain = traits.name, dict(given)
    if "dim" in plain:
        plain["dim"] = resolved(op, plain["dim"], names)
    result_names = _names_of_q(plain.get("q")) + names_of_results(traits, plain, names)
    for argument, value in given.items():
        if argument == "out":
            plain[argument] = for_each(
                lambda out: unwrap_checked(op, "out", out, result_names), value
            )
        elif argument == "spacing" and isinstance(value, (tuple, list)):
            dims = range(len(names)) if plain.get("dim") is None else as_list(plain["dim"])
            plain[argument] = [
                unwrap_checked(op, "spacing", item, (names[dims[i]],) if i < len(dims) else ())
                if isinstance(item, Named) and item.names
                else unwrap_checked(op, "spacing", item, ())
                for i, item in enumerate(value)
            ]
        elif argument == "result" and isinstance(value, Named):
            plain[argument] = aligned_with(op, value, _names_of_groups(plain["dim"], names))
        elif argument in (*traits.broadcasts, "weights", "aweights") and isinstance(value, Named):
            plain[argument] = aligned_with(op, value, names)
        elif isinstance(value, Named) and (
            argument == "q" or (not value.names and argument in traits.numbers)
        ):
            plain[argument] = value._view
        elif argument != "dim":
            plain[argument] = unwrap_checked(op, argument, value, names)
    return plain, result_names


def _with_spacing_listed(op: str, given: dict[str, Any]) -> dict[str, Any]:
    """Puts Named coordinates in a list, and takes the default `dim` from their name."""
    spacing: Named = given["spacing"]
    if not spacing.names:
        return given
    if len(spacing.names) > 1:
        raise RuntimeError(
            f"{op}(): spacing has the names {spacing.names}, but coordinates have one dim; "
            "for several dims, give a list"
        )
    dim = spacing.names[0] if given.get("dim") is None else given["dim"]
    return given | {"spacing": [spacing], "dim": dim}


def _with_names_of_both(op: str, a: Named, b: Any) -> Named:
    """An operand with the names that the result of broadcasting `a` and `b` has.

    `b` is the op's subject and `a` its partner. The order is that of `b`, unless `a` has all of its
    dims and more.
    """
    if isinstance(b, Tensor) and b.dim() > len(a.names):  # A plain tensor aligns by position.
        added = (None,) * (b.dim() - len(a.names))
        return Named(a._view[added], added + a.names)
    own: Names = b.names if isinstance(b, Named) else ()
    more = [name for name in a.names if name not in own]
    if isinstance(b, Named) and (not more or None in (*own, *more)):
        return b
    if all(name in a.names for name in own):
        return a
    return Named(aligned_with(op, b, (*own, *more)), (*own, *more))


def call_with_names(function: Callable[..., Any], traits: Traits, given: dict[str, Any]) -> Any:
    """Calls `function` with the arguments in `given`, which has a Named or a name as `dim`."""
    op = traits.name
    if traits.binary:
        other = given.get("other", given.get("dim"))
        if isinstance(other, (Named, Tensor)):
            result = combine(getattr(torch, traits.binary), given["input"], other)
            if given.get("out") is not None:
                unwrap_checked(op, "out", given["out"], result.names).copy_(result._view)
            return result

    if isinstance(given.get("spacing"), Named):
        given = _with_spacing_listed(op, given)
    subject = given.get(traits.subject)
    if traits.partner and traits.subject in given and isinstance(given.get(traits.partner), Named):
        subject = _with_names_of_both(op, given[traits.partner], subject)
    if not isinstance(subject, (Named, Tensor)):
        raise TypeError(
            f"{op}(): the input must be a Tensor or Named, not {type(subject).__name__}"
        )
    names = subject.names if isinstance(subject, Named) else (None,) * subject.dim()
    plain, result_names = _unwrap(traits, given, names)
    results = function(**plain)

    written = [v for v in (subject, *as_list(given.get("out"))) if isinstance(v, Named)]

    def named(result: Tensor) -> Named:
        for target in written:
            if target._view is result:
                return target
        return Named(result, result_names)

    return for_each(named, results)


def call_with_native_names(
    function: Callable[..., Any], traits: Traits, given: dict[str, Any]
) -> Any:
    """Like `call_with_names`, for torch 2.11's own named tensors, which it also returns."""
    wrapped = {argument: for_each(as_named, value) for argument, value in given.items()}
    results = call_with_names(function, traits, wrapped)
    targets = [given[traits.subject]] if traits.in_place_of else as_list(given.get("out"))

    def native(result: Any) -> Any:
        target = targets.pop(0) if targets else None
        if target is None:
            return result.tensor.rename(*result.names) if result.names else result.tensor
        if target.shape != result.shape:  # The op resized the unnamed view, not `out` itself.
            target.rename_(None).set_(result.tensor)
        return target.rename_(*result.names) if result.names else target

    return for_each(native, results)
