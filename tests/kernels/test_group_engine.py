"""The ways in which a GPU shares out groups: its sort, tables, tiles, launches and assertions."""

import pytest
import torch

import dimwise as dw
import emulation
import simulated
from extent_checks import (
    DISTINCT_METHODS,
    PER_ELEMENT,
    check_groups,
    each_group_method,
    each_kind,
    groups_of,
    operands,
)
from op_calls import grouping
from reference.groups import SCANS
from tensors import DEVICE, as_tuple, assert_identical, misaligned, random, tensor

only_simulated = pytest.mark.skipif(DEVICE != simulated.NAME, reason="needs the simulated device")
REDUCTIONS = [method for method in DISTINCT_METHODS if method not in PER_ELEMENT]


@pytest.mark.parametrize("count", [0, 1, 12, 255, 256, 3000, 70_000])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_the_sort_is_stable(count, dtype):
    for steps in (0, 1, 2500):
        labels = torch.randint(-3, count, (steps,), generator=torch.Generator().manual_seed(steps))
        labels[::7] = count - 1
        keys, order = labels.clamp_min(-1).sort(stable=True)
        expected = torch.searchsorted(keys, torch.arange(count + 1)), order
        found = torch.ops.dimwise._sort_groups(labels.to(DEVICE, dtype), count)
        assert_identical(tuple(each.cpu() for each in found), expected)


@each_group_method(REDUCTIONS)
@pytest.mark.parametrize("crowded", [0, 0.95])
def test_few_labels_of_few_slices(method, crowded):
    for shape, dim, count in (((3001,), 0, 300), ((700, 5), 0, 9), ((2, 900, 3), 1, 1)):
        x, *other = operands(method, shape)
        check_groups(groups_of(x, "labels", dim, count, crowded=crowded), method, *other)


def test_a_long_tally_that_starts_with_outliers():
    x = 1 + random((400_000,)) / 1000
    x[:3] = 1e6
    check_groups(dw.groupby(x, torch.zeros_like(x, dtype=torch.int32), num_groups=1), "var")


@each_group_method(("var", "argmax", "cumsum", "cummax", "softmax"))
@each_kind
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_tiles_of_every_shape(method, kind, dtype):
    """Packs, odd rows, several short lines to a block, and a narrow run of memory."""
    for shape, dim in (
        ((150, 72), 0),
        ((150, 67), 0),
        ((90, 11), 1),
        ((40, 7, 8), 1),
        ((900, 3), 0),
    ):
        (x,) = operands(method, shape, dtype)
        check_groups(groups_of(x, kind, dim, 30, crowded=0.5), method)
        found = [getattr(groups_of(y, kind, dim), method)() for y in (x, misaligned(x))]
        assert_identical(*found)


@pytest.mark.parametrize("scan", SCANS)
@each_kind
@pytest.mark.parametrize("reverse", [False, True])
def test_gradients_of_scans_across_tiles_and_parts(scan, kind, reverse):
    for shape, count in (((9001,), 4), ((4001,), 900), ((700, 12), 6)):
        (x,) = operands(scan, shape)
        x = x ** (1 / 32) if scan == "cumprod" else x.mul(4).round()
        grad, found = random(shape, seed=5).abs(), []
        # With create_graph, the gradient is composed of other ops.
        for leaf in (x.requires_grad_(), x.detach().double().requires_grad_()):
            groups = groups_of(leaf, kind, 0, count, crowded=0.7)
            results = as_tuple(getattr(groups, scan)(reverse=reverse))[0]
            found += torch.autograd.grad(results, leaf, grad.to(leaf), create_graph=leaf is not x)
        torch.testing.assert_close(found[0].double(), found[1], rtol=2**-21, atol=0)


def launches(function, *arguments):
    with simulated.recording() as events:
        results = function(*arguments)
    assert {event.kind for event in events} == {"kernel"}, events
    return len(events), results


@only_simulated
@each_kind
@pytest.mark.parametrize("shape", [(2**28,), (2**20, 256), (2**12, 2**16)], ids=str)
def test_launches_at_any_size(kind, shape):
    emulation.configure(1, real_tuning=True)
    expected = {"sum": (2, 1), "softmax": (3, 3), "cumsum": (2, 2)}
    expected |= dict.fromkeys(("mean", "var", "max", "cumprod", "logcumsumexp", "cummax"), (2, 3))
    with simulated.counting_only():
        x = torch.empty(shape, device=DEVICE, requires_grad=True)
        indices = torch.empty(len(x) if kind == "labels" else 5001, dtype=torch.long, device=DEVICE)
        groups = dw.groupby(x, dim=0, num_groups=5000, **{kind: indices})
        for method, most in expected.items():
            forward, results = launches(getattr(groups, method))
            result = as_tuple(results)[0]
            backward, _ = launches(torch.autograd.grad, result, x, result)
            assert forward <= most[0], method
            assert backward <= most[1], method


@only_simulated
def test_few_labels_are_sorted_only_for_a_method_that_needs_it():
    x, given = random((5000,)), grouping("labels", (5000,), 100)
    with simulated.recording() as events:
        groups = dw.groupby(x, **given)
    assert not events
    first = launches(groups.var)
    assert [first[0], launches(groups.cumsum)[0], launches(groups.cumsum)[0]] == [2, 3 + 2, 2]
    assert_identical(groups.var(), first[1])


@only_simulated
@pytest.mark.parametrize("method", ["sum", "cumsum", "broadcast", "median"])
@pytest.mark.parametrize("columns", [1, 40])
def test_the_kernels_assert_that_groups_are_valid(method, columns):
    x, good = random((600, columns)), grouping("labels", (600,), 3)["labels"]
    other = [random((3, 1))] * (method == "broadcast")
    for wild in (3, 2**32 + 1):
        labels = good.clone()
        labels[77].fill_(wild)
        with pytest.raises(RuntimeError, match="label must be less than num_groups"):
            getattr(dw.groupby(x, labels, 0, 3), method)(*other)
    for offsets in ([0, 500, 20, 600], [-1, 2, 3, 4], [0, 2, 3, 601], [0, 2**40, -(2**40), 600]):
        with pytest.raises(RuntimeError, match="offsets must"):
            getattr(dw.groupby(x, dim=0, offsets=tensor(offsets)), method)(*other)
    if method != "broadcast":
        offsets, order = torch.ops.dimwise._sort_groups(good, 200)
        order[-1].fill_(2**32 + 5)
        with pytest.raises(RuntimeError, match="order must hold steps"):
            getattr(torch.ops.dimwise, f"group_{method}")(x, [0], 200, good, offsets, order)
