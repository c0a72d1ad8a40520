"""A function for each op of an extent, which takes names and DTensors as a public one does."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from dimwise._calls.public import for_any_tensor
from dimwise._core.dispatch import call_one, call_pair
from dimwise._core.positions import other_or_positions
from dimwise._core.registry import Traits, argument_names, operators

_PUBLIC = [
    traits
    for traits in operators()
    if traits.form == "functional" and traits.extent_kind and not traits.is_private
]
# A table, since Dynamo cannot read a schema.
ARGUMENTS = {traits.name: argument_names(traits.name) for traits in _PUBLIC}


def _function_of(traits: Traits) -> Callable[..., Any]:
    """The function takes `out` and every argument of the op's schema, all by keyword."""
    op, names = traits.name, ARGUMENTS[traits.name]
    pair = getattr(torch.return_types, str(traits.statistic)) if len(traits.results) == 2 else None

    counts_steps = traits.statistic == "slope"

    def function(*, out: Any = None, **given: Any) -> Any:
        if counts_steps:
            given["other"] = other_or_positions(given["input"], given["other"], given["dim"])
        values = [given.get(name) for name in names]
        return call_one(op, out, *values) if pair is None else pair(call_pair(op, out, *values))

    function.__name__ = function.__qualname__ = op
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(name, keyword, default=None) for name in (*names, "out")]
    vars(function)["__signature__"] = inspect.Signature(parameters)
    return for_any_tensor(function)


FUNCTIONS = {traits.name: _function_of(traits) for traits in _PUBLIC}
