"""Every method of every extent, as a function of one tensor along its first dim."""

import pytest
import torch

import dimwise as dw
import group_table
import moving_table
from reference.moving import PAIRED


def _of_one(statistic, extent_of, *arguments):
    def function(x, **options):
        other = (x,) if statistic in PAIRED else ()
        return getattr(extent_of(x), statistic)(*other, *arguments, **options)

    return function


def _moving(extent):
    return lambda x: moving_table.EXTENTS[extent](x, dim=0)


def _groups(kind):
    return lambda x: group_table.groups_of(x, kind, 0, crowded=0.5)


def _broadcast(kind):
    return lambda x, **options: _groups(kind)(x).broadcast(x[:1], **options)


def moments_of(x):
    moments = dw.Moments(x.shape[1:], order=4).update(x[::2]).update(x[1::2])
    return torch.stack([moments.var(), moments.kurtosis()])


# These take `out`.
METHODS = {
    **{
        f"{extent} {statistic}": _of_one(statistic, _moving(extent))
        for extent in ("rolling", "expanding", "ewm")
        for statistic in moving_table.statistics_of(extent)
    },
    "rolling median": _of_one("median", _moving("rolling")),
    "rolling quantile": _of_one("quantile", lambda x: dw.rolling(x, 200, 0, 1), 0.3),
    **{
        f"{kind} {method}": _of_one(method, _groups(kind), *[0.3] * (method == "quantile"))
        for kind in group_table.KINDS
        for method in (*group_table.METHODS, "median", "quantile")
    },
    **{f"{kind} broadcast": _broadcast(kind) for kind in group_table.KINDS},
}
FUNCTIONS = METHODS | {"moments": moments_of}

each_method = pytest.mark.parametrize("name", METHODS)
each_function = pytest.mark.parametrize("name", FUNCTIONS)
