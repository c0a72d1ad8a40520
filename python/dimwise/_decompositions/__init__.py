"""Each op in ATen's, for programs that run without dimwise.

A decomposition takes the arguments of the op's schema. It keeps to the ATen ops that ONNX has, and
never branches on a size, which may be symbolic. An op declares one in C++, or has one in a table
here, which gets every argument with the op's defaults, and `skip_nan` and `root` if it has them.
"""

from collections.abc import Callable
from typing import Any

from dimwise._core.extension import _C
from dimwise._core.registry import Traits, by_name, find_overload, operators
from dimwise._core.torch_internals import OpOverload, schema_of
from dimwise._decompositions import (
    extremes,
    groups,
    norms,
    pairs,
    scans,
    selection,
    stencils,
    streaming,
    sums,
    windows,
)
from dimwise._decompositions.bounds import checked_along
from dimwise._decompositions.tools import aligned_weights

__all__ = ["decompositions"]

# For rolling and expanding, csrc/ops/moving/running_sums.cpp makes these hold at any length. An ewm
# looks back no further than the length's bound.
_BY_CUMSUM = ("count", "sum", "mean", "var", "std", "zscore")


def _with_checked_length(values: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a moving statistic, with the length of each series checked."""
    series = {name: values[name] for name in ("self", "other") if values.get(name) is not None}
    rank = max(x.dim() for x in series.values())
    dim = values["dim"] % max(rank, 1) - rank  # It counts from the end, where shapes align.
    return values | {name: checked_along(x, dim) for name, x in series.items() if x.dim() >= -dim}


def _bound(traits: Traits, function: Callable[..., Any] | None) -> Callable[..., Any]:
    """The op's decomposition, from a function in a table or else from C++."""
    overload = find_overload(traits.name)
    formals = schema_of(overload).arguments
    flags = {"skip_nan": traits.skips_nan, "root": traits.takes_root}
    is_unrolled = traits.extent_kind not in (None, "group") and (
        traits.extent_kind == "ewm" or traits.statistic not in _BY_CUMSUM
    )

    def decomposition(*args: Any, **kwargs: Any) -> Any:
        values = by_name(overload, args, kwargs)
        if is_unrolled or values.get("bounds") is not None:
            values = _with_checked_length(values)
        if function is None:
            return _C.Op(traits.name).decompose(tuple(values.values()))
        values |= {name: traits.defaults.get(name) for name in values if values[name] is None}
        if "dim" in values and traits.extent in ("reduce", "normalise"):
            rank = max(values[name].dim() for name in ("self", traits.partner or "self"))
            values["dim"] = traits.dims(values["dim"], rank)
            for name in ("weights", "aweights"):
                if values.get(name) is not None:
                    values[name] = aligned_weights(
                        values[name], values["self"].shape, values["dim"]
                    )
        positional = [values.pop(formal.name) for formal in formals if not formal.kwarg_only]
        return function(*positional, **values, **{name: True for name in flags if flags[name]})

    return decomposition


def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    """A table from dimwise's ops to ATen's, for `ExportedProgram.run_decompositions`.

    The result runs where dimwise is not installed, and `torch.onnx.export` takes it. It has the
    shapes, dtypes and conventions of dimwise, and the speed and rounding errors of torch.

    >>> torch.ops.dimwise.var.default in dw.decompositions()
    True
    """
    families = extremes, groups, norms, pairs, scans, selection, stencils, streaming, sums, windows
    table = {name: function for family in families for name, function in family.TABLE.items()}
    return {
        find_overload(traits.name): _bound(
            traits, None if traits.decomposes_in_cpp else table[traits.name]
        )
        for traits in operators()
        if traits.form == "functional"
    }
