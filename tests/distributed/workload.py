"""What each rank of test_dtensor.py runs: `workload.py store rank mesh_size...`."""

import datetime
import math
import sys
import warnings
from functools import partial

import pytest
import torch
import torch.distributed as dist
from beyond_whole_dims import (
    check_groups,
    check_large_shards,
    check_moments,
    check_moving_statistics,
    check_selection,
    check_traffic_of_groups,
    check_traffic_of_moving_statistics,
    check_traffic_of_selection,
)
from on_a_rank import Traffic, spread, whole
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.utils.checkpoint import checkpoint

import dimwise as dw
from allocations import peak_allocated
from extent_checks import MOVING, groups_of, moving_function
from functions import as_function, inexact_results, is_inexact, leaves
from op_table import (
    DIFFERENTIABLE,
    INTEGRALS,
    NARROWED,
    OPS,
    REDUCTIONS,
    SCANS,
    SELECTIONS,
    STENCILS,
    WHOLE_DIM,
    whole_dim,
)
from tensors import as_tuple, assert_identical, random

# The most 8-byte words that a rank may send for each slice of a float32 tensor.
WORDS, WORDS_WITH_BACKWARD = 4, 20
LARGER_STATES = {"std_mean analytic": 5, "skew": 6, "kurtosis": 6, "nanskew": 6, "nankurtosis": 6}
LARGER_STATES |= {"covariance": 9, "correlation": 9, "slope": 8}
LARGER_STATES |= {"nancovariance": 8, "nancorrelation": 8}
GATHER_THE_DIM = (*INTEGRALS, "rank")


def check_values_and_placements(op, x, options, mesh, placements):
    results = op(spread(x, mesh, placements), **options)
    assert type(results) in (DTensor, type(op(x, **options)))
    exact = op.exact(x, **options)
    for each in exact:
        each.slack *= 2
    op.assert_right(whole(results), exact, f"{x.shape} {placements} {options!s:.80}")

    dims = as_tuple_of_ints(options["dim"])
    reduces = op in REDUCTIONS or op in SELECTIONS
    dropped = dims if op.name == "trapezoid" or (reduces and not options["keepdim"]) else ()
    added = getattr(options.get("q"), "ndim", 0)
    for result in as_tuple(results):
        for given, found in zip(placements, result.placements, strict=True):
            if given.is_replicate() or (
                given.dim in dims and (reduces or op.name in GATHER_THE_DIM)
            ):
                assert found == Replicate()
            else:
                assert found == Shard(added + given.dim - sum(d < given.dim for d in dropped))
        chunk = spread(torch.empty(result.shape), mesh, result.placements)
        assert result.to_local().shape == chunk.to_local().shape, (op, options)


def as_tuple_of_ints(dim):
    return dim if isinstance(dim, tuple) else (dim,)


def check_gradients(op, x, options, mesh, placements):
    function, inputs = as_function(op, x, options, torch.float64)
    plain, others = leaves(inputs), leaves(inputs[1:])
    sharded = spread(x, mesh, placements).requires_grad_()
    for results in (
        inexact_results(function)(*plain),
        inexact_results(lambda *given: whole(function(*given)))(sharded, *others),
    ):
        sum((r * random(r.shape, r.dtype, seed=3)).real.nansum() for r in results).backward()
    torch.testing.assert_close(
        [sharded.grad.full_tensor(), *(other.grad for other in others)],
        [tensor.grad for tensor in plain],
        equal_nan=True,
        msg=lambda text: f"{op} {x.shape} {placements} {options!s:.80}: {text}",
    )


def check_every_op(mesh, cases, ops=None):
    for op in ops or WHOLE_DIM:
        for shape, dtype, placements in cases:
            if dtype not in op.dtypes:
                continue
            x = op.input(shape, dtype)
            for options in op.calls(x):
                check_values_and_placements(op, x, options, mesh, placements)
                if op.differentiable and dtype == torch.float64:
                    check_gradients(op, x, options, mesh, placements)


def check_traffic(mesh):
    for op in WHOLE_DIM:
        x = op.input((600, 8))
        sharded = spread(x, mesh, [Shard(0)])
        for options in op.calls(x):
            with Traffic() as traffic:
                op(sharded, **options)
            if 0 not in as_tuple_of_ints(options["dim"]):
                assert traffic.sent == 0, op
            elif op.name == "diff":  # the halo, and as many steps as the shards' ends move
                edges = sum(len(options.get(edge, ())) for edge in ("prepend", "append"))
                assert traffic.sent <= (options.get("n", 1) + edges) * x[0].nbytes, options
            elif op.name not in GATHER_THE_DIM and op not in SELECTIONS:
                words = LARGER_STATES.get(str(op), WORDS)
                assert 0 < traffic.sent <= words * 8 * 8, (op, traffic.sent)


def check_traffic_of_backward(mesh):
    """Weights, factors and the like need a gradient too, and are sharded if they are long."""

    def leaf(x):
        placement = Shard(0) if x.shape[:1] == (600,) else Replicate()
        return spread(x, mesh, [placement]).requires_grad_()

    for op in whole_dim(DIFFERENTIABLE):
        x = op.input((600, 8))
        for options in op.calls(x):
            if (
                0 not in as_tuple_of_ints(options["dim"])
                or op.name in INTEGRALS
                or op in SELECTIONS
            ):
                continue
            others = {k: leaf(v) for k, v in options.items() if is_inexact(v)}
            with Traffic() as traffic:
                results = filter(is_inexact, as_tuple(op(leaf(x), **options | others)))
                sum(result.to_local().real.sum() for result in results).backward()
            assert traffic.sent <= WORDS_WITH_BACKWARD * 8 * 8, (op, traffic.sent)

    x = spread(random((600, 8)), mesh, [Shard(0)]).requires_grad_()
    loss = (dw.cumsum(x, 0) * dw.gradient(x, dim=0)[0] / dw.std(x, 0)).to_local().sum()
    with Traffic() as traffic:
        loss.backward()
    assert 0 < traffic.sent <= mesh.size() * 4 * 8 * 8


def check_backward_of_large_shards(mesh):
    """They are swept in several pieces, and nothing but the gradients is as large as they are."""
    for op in [*whole_dim(DIFFERENTIABLE), *NARROWED]:
        if op in STENCILS:  # see the limits in docs/dtensor.md
            continue
        x = op.input((250, 2100)).repeat(8, 1)
        options = next(each for each in op.calls(x) if each["dim"] == 0)
        function, inputs = as_function(op, x, options)
        placements = [Shard(0) if len(each) == len(x) else Replicate() for each in inputs]
        inputs = [
            spread(each, mesh, [p]).requires_grad_()
            for each, p in zip(inputs, placements, strict=True)
        ]
        results = [result for result in function(*inputs) if is_inexact(result)]
        grads = [torch.ones_like(result) for result in results]
        peak = peak_allocated(partial(torch.autograd.grad, results, inputs, grads))
        shards = [each.to_local().nbytes for each in inputs]
        assert peak <= sum(shards) + 0.5 * shards[0], (op, peak / shards[0])

    for op in SCANS:
        x = op.input((9000, 140), torch.float64)
        for options in op.calls(x) if op.differentiable else ():
            if options["dim"] == 0:
                check_gradients(op, x, options, mesh, [Shard(0)])


def check_hard_values(mesh):
    def sharded(x):
        return spread(x, mesh, [Shard(0)])

    for dtype, offset in ((torch.float32, 1e6), (torch.float64, 1e13)):
        x = random((1001, 3), dtype) + offset
        op = OPS["var_mean"]
        op.assert_right(whole(op(sharded(x), dim=0)), op.exact(x, dim=0))
    huge = torch.tensor([1e200, 3e200], dtype=torch.float64)
    assert dw.std(sharded(huge), correction=0).full_tensor().item() == pytest.approx(1e200)
    assert (
        dw.logsumexp(sharded(torch.tensor([-60.0, 0]))).full_tensor() == torch.tensor(-60.0).exp()
    )
    assert not dw.cumprod(sharded(torch.cat([huge * 0, huge.repeat(4)])), 0).full_tensor().any()
    steps = random((3000,), torch.float64).relu() * (random((3000,), seed=1) > 2)
    assert (dw.cumsum(sharded(steps), 0).full_tensor().diff() >= 0).all()

    ties = sharded(torch.tensor([2.0, 2, 0, 2, 1, 0])).requires_grad_()
    (dw.amax(ties) + dw.norm(ties, math.inf)).backward()
    assert_identical(ties.grad.full_tensor(), torch.tensor([2.0, 2, 0, 2, 0, 0]) / 3)

    # The product of each shard leaves float64's range, but that of the whole does not.
    factors = torch.tensor([2.0**600] * 6 + [2.0**-600] * 6, dtype=torch.float64)
    assert dw.prod(sharded(factors)).full_tensor() == 1
    # Only the last rank has the negative one.
    for name in ("weights", "aweights"):
        with pytest.raises(
            RuntimeError, match=rf"std\(\): {name} cannot be negative, but one is -1"
        ):
            dw.std(sharded(torch.ones(6)), **{name: sharded(torch.arange(4.0, -2, -1))})
    tenths = sharded(torch.full((37,), 0.1, dtype=torch.float64))
    assert dw.mean(tenths).full_tensor() == 0.1
    times = sharded(1_700_000_000 + torch.arange(11))
    for interpolation in ("linear", "lower", "higher"):
        found = dw.quantile(times, torch.tensor([0.1, 0.9]), interpolation=interpolation)
        assert found.full_tensor().tolist() == [1_700_000_001, 1_700_000_009]
    x = sharded(torch.tensor([1.0, 2, 6], dtype=torch.float64)).requires_grad_()
    dw.var(x, aweights=sharded(torch.full((3,), 1e-320, dtype=torch.float64))).backward()
    torch.testing.assert_close(x.grad.full_tensor().tolist(), [-2.0, -1.0, 3.0])
    with pytest.warns(UserWarning, match="those of a slice add up to 0.75 "):
        dw.var(sharded(torch.arange(6.0)), weights=torch.full((6,), 0.125))

    for function in (dw.sum, dw.prod, dw.cumprod, dw.logcumsumexp, dw.diff):
        empty = sharded(torch.ones(0, 3)).requires_grad_()
        result = function(empty, dim=0)
        result.to_local().sum().backward()
        assert_identical(result.full_tensor().detach(), function(torch.ones(0, 3), dim=0))
        assert empty.grad.shape == (0, 3)


def check_unsigned(mesh):
    for dtype in (torch.uint16, torch.uint32, torch.uint64):
        x = (random((7, 5), torch.int16).long() + 2**15).to(dtype)
        sharded = DTensor.from_local(
            x.chunk(mesh.size())[mesh.get_local_rank()],
            mesh,
            [Shard(0)],
            shape=x.shape,
            stride=(5, 1),
        )
        for function in (dw.sum, dw.var, dw.max, dw.cummin, dw.cumsum, dw.diff):
            for found, expected in zip(
                as_tuple(function(sharded, dim=0)), as_tuple(function(x, dim=0)), strict=True
            ):
                chunks = expected.chunk(mesh.size()) if found.placements[0].is_shard() else None
                own = chunks[mesh.get_local_rank()] if chunks else expected
                torch.testing.assert_close(found.to_local(), own)


def check_modes_of_autograd(mesh):
    x = random((7, 5), torch.float64)

    def loss(x):
        return dw.sum(dw.cumprod(x, 0, exclusive=True) * dw.std(x, 0)) + dw.max(x)

    plain, sharded = x.clone().requires_grad_(), spread(x, mesh, [Shard(0)]).requires_grad_()
    (expected,) = torch.autograd.grad(loss(plain), plain)
    kept = loss(sharded)
    for result in (kept, kept, checkpoint(loss, sharded, use_reentrant=False)):
        (found,) = torch.autograd.grad(result, sharded, retain_graph=True)
        torch.testing.assert_close(found.full_tensor(), expected)

    with torch.inference_mode():
        torch.testing.assert_close(loss(spread(x, mesh, [Shard(0)])).full_tensor(), loss(x))

    (found,) = torch.autograd.grad(loss(sharded), sharded, create_graph=True)
    torch.testing.assert_close(found.full_tensor(), expected)


def check_second_derivatives_are_refused(mesh, placements):
    x = random((4, 7), torch.float64)
    for function in (
        partial(dw.var, dim=0),
        partial(dw.cumprod, dim=1),
        partial(dw.diff, dim=0),
        lambda x: dw.cumsum_(x.clone(), 0),
        lambda x: dw.median(x, 0).values,
        lambda x: dw.rolling(x, 2, 0, min_periods=1).mean(),
        lambda x: dw.groupby(x, torch.tensor([0, 1, 0, 1]), dim=0).var(),
    ):
        plain, sharded = *leaves([x]), spread(x, mesh, placements).requires_grad_()
        scale = spread(torch.tensor(2.0), mesh, [Replicate()] * mesh.ndim).requires_grad_()
        loss = (function(sharded) * scale).sum() + ((sharded * scale) ** 3).sum()
        (first,) = torch.autograd.grad(loss, sharded, create_graph=True)
        ((function(plain) * 2).sum() + ((plain * 2) ** 3).sum()).backward()
        torch.testing.assert_close(first.full_tensor(), plain.grad)
        for source in (sharded, scale):
            with pytest.raises(RuntimeError, match=r"second derivative .* torch 2\.13 or later"):
                torch.autograd.grad(first.sum(), source, retain_graph=True)


def check_a_rank_outside_the_mesh():
    """The last rank makes the same calls, and describes results and gradients as the others do."""
    mesh, seen = DeviceMesh("cpu", list(range(dist.get_world_size() - 1))), []

    def record(label, function, x):
        for dim in (0, 1):
            sharded = spread(x, mesh, [Shard(dim)]).requires_grad_(x.is_floating_point())
            results = as_tuple(function(sharded))
            seen.append(
                (label, [(y.shape, y.dtype, y.placements, y.requires_grad) for y in results])
            )
            if mesh.get_coordinate() is None:
                assert all(y.to_local().shape == ((0,) if y.dim() else ()) for y in results), label
            if results[0].requires_grad:
                results[0].backward(torch.ones_like(results[0]))
                assert sharded.grad.shape == x.shape

    for op in WHOLE_DIM:
        x = op.input((4, 7))
        for options in op.calls(x):
            record(f"{op} {options!s:.80}", partial(op, **options), x)
    x = random((4, 7))
    for extent in MOVING:
        record(extent, moving_function(extent, "mean", 0), x)
    for method in ("var", "argmax", "cumsum", "median"):
        record(method, lambda x, m=method: getattr(groups_of(x, "labels", 0), m)(), x)
    record("in place", lambda x: dw.cumsum_(x.clone(), 0), x)
    record("trace", dw.trace, x)
    if mesh.get_coordinate() is None:
        with pytest.raises(RuntimeError, match="give num_groups"):
            dw.groupby(x, spread(torch.arange(4), mesh, [Shard(0)]), dim=0)
    everywhere = [None] * dist.get_world_size()
    dist.all_gather_object(everywhere, seen)
    for inside, outside in zip(everywhere[0], everywhere[-1], strict=True):
        assert inside == outside, (inside, outside)


def check_second_derivatives(mesh, placements):
    if torch.__version__ < "2.13.0.dev0":
        check_second_derivatives_are_refused(mesh, placements)
        return

    def as_plain(x):
        return x.full_tensor() if isinstance(x, DTensor) else x

    def second(function, inputs):
        results = inexact_results(lambda *given: tuple(map(as_plain, as_tuple(function(*given)))))
        loss = sum((result * result).nansum() for result in results(*inputs))
        firsts = torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)
        penalty = sum(as_plain(first).square().nansum() for first in firsts)
        seconds = torch.autograd.grad(penalty, inputs, materialize_grads=True)
        return [as_plain(each) for each in (*firsts, *seconds)]

    def check(label, function, x, *others):
        sharded = spread(x, mesh, placements).requires_grad_()
        torch.testing.assert_close(
            second(function, [sharded, *leaves(others)]),
            second(function, leaves([x, *others])),
            equal_nan=True,
            msg=lambda text: f"{label}: {text}",
        )

    for op in whole_dim(DIFFERENTIABLE):
        x = op.input((4, 7), torch.float64)
        options = next(each for each in op.calls(x) if 0 in as_tuple_of_ints(each["dim"]))
        function, inputs = as_function(op, x, options, torch.float64)
        check(op, function, *inputs)
    x = random((4, 7), torch.float64).abs()
    check("rolling", lambda x: dw.rolling(x, 3, 0, min_periods=1).mean(), x)
    times = torch.arange(len(x), device=x.device) ** 2
    check("by time", lambda x: dw.rolling(x, 9, 0, times=times).mean(fill_value=0), x)
    check("ewm", lambda x: dw.ewm(x, 0, alpha=0.3).var(correction=0), x)
    check("given twice", lambda x: dw.mean(x, 0, weights=x), x)
    check("beside other terms", lambda x: dw.cumsum(x, 0).mul_(2) * dw.var(x) + x**3, x)


def check_dtypes_of_outs(mesh):
    large = torch.tensor([[70000], [-69000], [0], [0]])
    for function, x, options, outs in (
        (dw.diff, large + 2**40, {"prepend": 0}, [torch.zeros(4, 1)]),
        (dw.mean, large, {"weights": torch.ones(4, 1).half()}, [torch.zeros(1).half()]),
        (dw.var_mean, random((3, 1)), {}, [torch.zeros(1), torch.zeros(1).double()]),
    ):
        shared = [spread(out.clone(), mesh, [Replicate()]) for out in outs]
        function(x, dim=0, **options, out=tuple(outs) if outs[1:] else outs[0])
        sharded = spread(x, mesh, [Shard(0)])
        function(sharded, dim=0, **options, out=tuple(shared) if outs[1:] else shared[0])
        torch.testing.assert_close(whole(tuple(shared)), tuple(outs), rtol=1e-14, atol=0)


def check_other_forms(mesh):
    x = random((7, 5))
    sharded = spread(x, mesh, [Shard(0)])
    pending = DTensor.from_local(x, mesh, [Partial()])
    weights = spread(x.abs(), mesh, [Shard(1)])
    for call in (
        "dw.var(p, False)",
        "dw.max(s) + dw.trace(s) + dw.norm(s) + dw.norm(s, 'nuc')",
        "dw.max(s, -s) + dw.sqrt(w)",
        "dw.var(s, axis=0, weights=w)",
        "dw.sum(x, 0, weights=w)",
        "dw.mean(s, 0, weights=w[:, 0]) + dw.std(s, 0, aweights=x[:, 0].abs())",
        "dw.nansum(s.log(), 0, weights=w)",
        "dw.nanstd(s.log(), 0, weights=w + 1, aweights=w)",
        "dw.var(s, 0, weights=torch.tensor([[0.2], [0.3], [0.5], [0], [0], [0], [0]]))",
        "dw.linear_recurrence(s, 1.0, 0) + dw.linear_recurrence(s[:, :1], x[0], 0)",
        "dw.gradient(s, spacing=[dw.cumsum(w[:, 0], 0), 2.0])",
        "dw.sum(s * 9, dtype=torch.int8)",
        "dw.any(s > 0, ())",
        "dw.cumsum_(s.clone(), 0)",
        "dw.cumprod(s, 0, out=s.double())",
        "dw.var_mean(s, 1, out=(s[:, 0].clone(), s[:, 1].clone()))",
        "dw.var(s * 1e30, 0, out=s[0].double())",
        "dw.diff(s, prepend=0, append=s)",
        "dw.diff(s, 2, 0, prepend=0.5, append=s)",
        "dw.diff(s, 3, 0, prepend=w, append=x[0, 0])",
        "dw.diff(s, 0, 0, prepend=s)",
        "dw.diff(s, 9, 0)",
        "dw.gradient(s, spacing=2.0)",
        "dw.gradient(s, periodic=[True, False])",
        "dw.covariance(x[0], s, 0) + dw.correlation(s, w, 0)",
        "dw.slope(s, dim=0) + dw.rolling(s, 3, 0).slope()[-1]",
        "dw.trapezoid(x[:1], s) + dw.cumulative_trapezoid(s, w[:, 0], dim=0)[0, 0]",
        "dw.gradient(s, spacing=[dw.cumsum(w[:, 0], 0)], dim=0)",
        "dw.Named(s, ('time', 'channel')).std('time').tensor",
    ):
        names = {"dw": dw, "torch": torch, "x": x}
        actual = eval(call, names | {"s": sharded, "p": pending, "w": weights})
        expected = eval(call, names | {"s": x, "p": x * mesh.size(), "w": x.abs()})
        torch.testing.assert_close(whole(actual), as_tuple(expected), msg=call)

    with Traffic() as traffic:
        with pytest.raises(IndexError, match="but got 2"):
            dw.var(pending, 2)
        for out in (x.clone(), spread(x[:3], mesh, [Shard(0)])):
            with pytest.raises(RuntimeError, match=r"out must be a DTensor of shape \(7, 5\)"):
                dw.cumsum(sharded, 0, out=out)
    assert traffic.sent == 0


def main(store, rank, *sizes):
    warnings.simplefilter("ignore")
    sizes = tuple(map(int, sizes))
    dist.init_process_group(
        "gloo",
        init_method=f"file://{store}",
        rank=int(rank),
        world_size=math.prod(sizes),
        timeout=datetime.timedelta(seconds=120),
    )
    mesh = init_device_mesh("cpu", sizes)
    if sizes == (2,):
        check_every_op(
            mesh,
            [((9, 7), dtype, [Shard(1)]) for dtype in (torch.float32, torch.int8, torch.complex64)],
        )
        check_traffic(mesh)
        check_traffic_of_backward(mesh)
        check_backward_of_large_shards(mesh)
        check_traffic_of_moving_statistics(mesh)
        check_large_shards(mesh)
        check_traffic_of_groups(mesh)
        check_traffic_of_selection(mesh)
        check_other_forms(mesh)
        check_dtypes_of_outs(mesh)
        check_unsigned(mesh)
        check_modes_of_autograd(mesh)
    elif sizes == (3,):  # shards of 2, 2 and 0
        check_every_op(
            mesh, [((4, 7), torch.float64, [Shard(0)]), ((2, 7), torch.bool, [Shard(0)])]
        )
        check_every_op(
            mesh, [((3, 7), torch.float64, [Shard(1)])], whole_dim(DIFFERENTIABLE)
        )  # 3, 3 and 1
        check_moving_statistics(mesh, (4, 2), [Shard(0)])
        check_groups(mesh, (4, 2), [Shard(0)])
        check_selection(mesh, (4, 2), [Shard(0)])
        check_a_rank_outside_the_mesh()
    else:
        check_every_op(
            mesh,
            [
                ((5, 7), torch.float64, [Shard(1), Shard(0)]),
                ((5, 7), torch.float32, [Shard(0), Shard(0)]),
            ],
        )
        check_every_op(  # shards of 1, 0, 1 and 0
            mesh,
            [((2, 3), torch.float64, [Shard(0), Shard(0)])],
            [*SCANS, *STENCILS, OPS["prod"], OPS["max"]],
        )
    check_moving_statistics(mesh, (11, 4), [Shard(0), Shard(1)][: len(sizes)])
    check_groups(mesh, (23, 4), [Shard(0), Shard(1)][: len(sizes)])
    check_selection(mesh, (23, 4), [Shard(0), Shard(1)][: len(sizes)])
    check_second_derivatives(mesh, [Shard(0), Shard(1)][: len(sizes)])
    if len(sizes) == 1:
        check_hard_values(mesh)
        check_moments(mesh)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
