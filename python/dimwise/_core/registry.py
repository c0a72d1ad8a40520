"""What each op declares about itself: its traits (csrc/glue/call/traits.h) and its schema."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from dimwise._core.extension import _C
from dimwise._core.torch_internals import schema_of


@dataclass(frozen=True)
class Statistic:
    """A row of the table of statistics. See csrc/stats/table.h."""

    name: str
    number: int  # `_C.will_tally` takes this, and says whether a group's kernel needs no sort.
    extents: tuple[str, ...]
    inputs: int
    option: Literal["none", "correction", "bias", "quantile", "correction and eps", "rank"]
    result: Literal["count", "index", "element", "total", "average", "float", "rank"]
    has_gradient: bool
    min_count: int  # the fewest values that give a group a result, with the default options
    scan: str | None  # The name of its running form within groups.


# By the name of a method. A scan such as "cumsum" has the row of the statistic that it runs.
STATISTICS = {
    name: Statistic(**row) for row in _C.statistics() for name in (row["name"], row["scan"]) if name
}


@dataclass(frozen=True)
class Traits:
    """The traits of an overload such as "max.dim", or of the public function of the same name."""

    name: str
    extent: Literal[
        "reduce", "scan", "stencil", "elementwise", "normalise", "adjoint", "group", "stream"
    ]
    # A function that only Python has is no overload, and has no form.
    form: Literal["functional", "out", "in_place", "state"] | None = None
    original: str | None = None  # the functional op that this is another form of
    state_overload: str | None = None  # of `_state`, `_merge` and `_finish`
    is_private: bool = False

    # "moving" is for the one adjoint op that rolling, expanding and ewm share.
    extent_kind: Literal["rolling", "expanding", "ewm", "moving", "group"] | None = None
    statistic: str | None = None  # The name of the extent's method that calls this op.
    # With "window", a rank needs `_C.window_halo(window, center)` steps before and after its own.
    halo: Literal["window"] | None = None
    results: tuple[str, ...] = ()  # Their names, if the op has several.

    selects: bool = False
    skips_nan: bool = False
    takes_root: bool = False
    runs_backwards: bool = False
    empty_dim_means_no_dims: bool = False
    drops_dim: bool = False
    defaults: Mapping[str, float] = field(default_factory=dict)
    out_sets_dtype: bool = False

    subject: str = "input"
    partner: str | None = None
    broadcasts: tuple[str, ...] = ()
    per_slice: str | None = None
    numbers: tuple[str, ...] = ()

    in_torch: str | None = None
    binary: str | None = None
    routed_as: str | None = None
    decomposes_in_cpp: bool = False

    @property
    def function(self) -> str:
        """The name without the overload."""
        return self.name.partition(".")[0]

    @property
    def row(self) -> Statistic | None:
        """The row of the table of statistics that this op was generated from, if any."""
        return STATISTICS.get(self.statistic or "")

    @property
    def is_scan_in_groups(self) -> bool:
        return self.row is not None and self.row.scan == self.statistic

    @property
    def ranks(self) -> bool:
        """Whether it is the kind of order statistic that has a result for each element."""
        return "rank" in (self.function, self.statistic)

    @property
    def has_state(self) -> bool:
        return self.state_overload is not None

    @property
    def in_place_of(self) -> str | None:
        return self.original if self.form == "in_place" else None

    def is_reversed(self, arguments: Mapping[str, Any]) -> bool:
        """Whether a scan runs from the end of its line."""
        return bool(arguments.get("reverse")) != self.runs_backwards

    def dims(self, dim: Any, rank: int) -> tuple[int, ...]:
        """The dims that a valid `dim` stands for, in its order."""
        given = dim if isinstance(dim, (tuple, list)) else [dim]
        if dim is None or not (given or self.empty_dim_means_no_dims):
            return tuple(range(rank))
        return tuple(operator.index(d) % rank for d in given) if rank else ()


_TRAITS = {fields["name"]: Traits(**fields) for fields in _C.traits_of_operators()}


def declare(function: Traits) -> None:
    """Adds the traits of a public function that has no op."""
    _TRAITS[function.name] = function


def traits(name: str) -> Traits:
    return _TRAITS[name]


def operators() -> Iterable[Traits]:
    """The traits of every overload in `torch.ops.dimwise`."""
    return [each for each in _TRAITS.values() if each.form is not None]


def find_overload(key: str) -> Any:
    """What `torch.ops.dimwise` has for a name such as "var" or "var.out"."""
    name, _, overload = key.partition(".")
    return getattr(getattr(torch.ops.dimwise, name), overload or "default")


def by_name(overload: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument of a call to a `torch.ops` overload, in the order of its schema."""
    defaults = {formal.name: formal.default_value for formal in schema_of(overload).arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def argument_names(op: str) -> tuple[str, ...]:
    """The arguments in an op's schema, in order, with Python's name `input` for `self`."""
    formals = schema_of(find_overload(op)).arguments
    return tuple("input" if formal.name == "self" else formal.name for formal in formals)
