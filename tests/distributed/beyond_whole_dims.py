"""Each rank's checks of windows, groups, selection and Moments."""

import itertools
from functools import partial

import pytest
import torch
from on_a_rank import Traffic, compare_with_gradients, spread, whole
from torch.distributed.tensor import DTensor, Shard

import dimwise as dw
from allocations import peak_allocated
from extent_checks import (
    GROUP_METHODS,
    MOVING,
    group_function,
    groups_of,
    moving_function,
    operands,
    selections,
    statistics_of,
)
from op_calls import KINDS, grouping
from tensors import HARD_DATA, as_tuple, random


def check_moving_statistics(mesh, shape, placements):
    for extent in MOVING:
        for statistic in statistics_of(extent):
            function = moving_function(extent, statistic, 0)
            x, *other = operands(statistic, shape, torch.float64)
            if statistic == "cov":  # which is then the same in every line
                other = [other[0][:, :1]]
            compare_with_gradients(function, [x, *other], mesh, placements, f"{extent} {statistic}")


def check_traffic_of_moving_statistics(mesh):
    x = spread(random((600, 8)), mesh, [Shard(0)]).requires_grad_()
    for extent in MOVING:
        with Traffic() as traffic:
            results = moving_function(extent, "var", 0)(x)
            forward = traffic.sent
            torch.autograd.grad(results, x, results.detach())
        assert 0 < forward <= 10 * 8 * 8, (extent, forward)
        assert traffic.sent <= 40 * 8 * 8, (extent, traffic.sent)


def check_groups(mesh, shape, placements):
    for method, kind, dim in itertools.product(GROUP_METHODS, KINDS, [(0,), (1, 0)]):
        inputs = [(4 * x).round() / 4 for x in operands(method, shape, torch.float64)]
        sizes = [shape[d] for d in dim]
        options = {"reverse": kind == "labels"} if "cum" in method else {}
        function = group_function(method, kind, sizes, dim, 3, **options)
        compare_with_gradients(function, inputs, mesh, placements, f"{method} {kind} {dim}")
        if dim == (0,):
            counts = [random(shape, torch.int8)] * len(inputs)
            found = whole(function(spread(counts[0], mesh, placements), *counts[1:]))
            torch.testing.assert_close(found, as_tuple(function(*counts)), equal_nan=True)

    def centred(x):
        by_label = groups_of(x, "labels", 0, 3)
        return x - by_label.broadcast(by_label.mean(), fill_value=0)

    compare_with_gradients(centred, [random(shape, torch.float64)], mesh, placements, "broadcast")
    for dim in (0, 1):
        by_label = groups_of(spread(random(shape), mesh, placements), "labels", dim, 3)
        assert (by_label.broadcast(torch.tensor(2.0), fill_value=2).full_tensor() == 2).all()


def check_traffic_of_groups(mesh):
    x = spread(random((6000, 8)), mesh, [Shard(0)]).requires_grad_()
    labels = spread(grouping("labels", (6000,), 5)["labels"], mesh, [Shard(0)])
    for method in ("var", "max", "logcumsumexp", "cummax", "softmax"):
        with Traffic() as traffic:
            results = as_tuple(getattr(dw.groupby(x, labels, 0), method)())[0]
            forward = traffic.sent
            torch.autograd.grad(results, x, results.detach())
        assert 0 < forward <= 5 * 8 * 5 * 8, (method, forward)
        assert traffic.sent <= 12 * 8 * 5 * 8, (method, traffic.sent)
    last = torch.arange(6000) // 5999
    with pytest.raises(IndexError, match="label 1 is out of range"):  # on every rank
        dw.groupby(x, spread(last, mesh, [Shard(0)]), 0, 1).sum()


def check_selection(mesh, shape, placements):
    functions = selections(shape[0]) | {
        "whole": dw.nanmedian,
        "median": partial(dw.median, dim=0),
        "last": partial(dw.kthvalue, k=shape[0], dim=0),
        "quantile": partial(dw.nanquantile, q=0.4, dim=0),
    }
    for (name, function), data in itertools.product(functions.items(), ("two values", "special")):
        x = HARD_DATA[data](random(shape, torch.float64), 0)
        compare_with_gradients(function, [x], mesh, placements, f"{name} {data}")


def check_traffic_of_selection(mesh):
    """At most a count for each bit of each rank that is sought, and a few more."""
    x = spread(random((6000, 8)), mesh, [Shard(0)]).requires_grad_()
    by_label = dw.groupby(x, dim=0, **grouping("labels", (6000,), 3))
    for select, ranks in ((lambda: dw.median(x, 0).values, 1), (by_label.median, 6)):
        with Traffic() as traffic:
            select().to_local().nansum().backward()
        assert 0 < traffic.sent <= 36 * ranks * 8 * 8, traffic.sent


def check_large_shards(mesh):
    """They take several parts or pieces, and nothing else is as large as they are."""
    for shape in ((400_000,), (3000, 200)):
        x = (1 + random(shape, torch.float64) / 999).round(decimals=4)
        functions = {
            f"{scan} {kind}": group_function(
                scan, kind, shape[:1], count=count, reverse=kind == "labels"
            )
            for scan in ("cumsum", "cumprod", "cummax", "logcumsumexp")
            for kind, count in (("labels", 4), ("offsets", 2000))
        }
        functions["median"] = partial(dw.median, dim=0)
        functions |= {name: f for name, f in selections(len(x)).items() if "group" in name}
        for name, function in functions.items():
            compare_with_gradients(function, [x], mesh, [Shard(0)], name)

    x = spread(random((20_000, 400)), mesh, [Shard(0)])
    by_label = dw.groupby(x, dim=0, **grouping("labels", (20_000,), 3))
    assert peak_allocated(by_label.cumsum) < 1.1 * x.to_local().nbytes
    assert peak_allocated(partial(dw.median, x, 0)) < 0.1 * x.to_local().nbytes


def check_moments(mesh):
    x = random((50, 3), torch.float64) + 1e9
    sharded = spread(x, mesh, [Shard(0)])
    own = dw.Moments(3, order=4).update(sharded.to_local())
    total = own.all_reduced()
    assert (own.count() == len(sharded.to_local())).all()
    torch.testing.assert_close((total.var(), total.kurtosis()), (dw.var(x, 0), dw.kurtosis(x, 0)))
    states = DTensor.from_local(total.state[None], mesh, [Shard(0)]).full_tensor()
    assert (states == total.state).all()
    with pytest.raises(TypeError, match="all_reduced"):
        own.update(sharded)
