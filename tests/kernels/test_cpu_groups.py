"""The CPU's tables of vectors, its float64 moments, and labels that are far apart."""

import pytest
import torch

import dimwise as dw
import emulation
from allocations import peak_allocated
from extent_checks import (
    DISTINCT_METHODS,
    PER_ELEMENT,
    check_groups,
    each_group_method,
    each_kind,
    gradients,
    groups_of,
    operands,
)
from tensors import as_tuple, assert_identical, padded, random, tensor

pytestmark = [
    pytest.mark.cpu_only("a GPU has another engine"),
    pytest.mark.skipif(bool(emulation.PATH), reason="a GPU has another engine"),
]
REDUCTIONS = [method for method in DISTINCT_METHODS if method not in PER_ELEMENT]
# Columns that fill vectors or overlap them, in one table or several, and then lines side by side.
TABLES = [((300, 8), 0), ((5000, 13), 0), ((3, 200, 30), 1), ((43, 300), 1), ((9, 400, 3), 1)]
TABLES += [((2500, 3), 0), ((1031, 7), 0)]  # These are padded to one vector.


@each_group_method(REDUCTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int16], ids=str)
def test_tables_of_vectors(method, dtype):
    for shape, dim in TABLES:
        x, *other = operands(method, shape, dtype, gaps=0.02)
        x = x.sign() if method == "prod" else x
        check_groups(groups_of(padded(x), "labels", dim, 7), method, *other)


@each_group_method(REDUCTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int16], ids=str)
@pytest.mark.parametrize(
    ("shape", "dim"), [((40_001,), 0), ((20_000, 2), 0), ((2, 300), 1)], ids=str
)
def test_buckets_of_many_groups(method, dtype, shape, dim):
    x, *other = operands(method, shape, dtype, gaps=0.02)
    x = x.sign() if method == "prod" else x
    near = groups_of(padded(x), "labels", dim, 7)
    places = tensor([0, 1, 8191, 8192, 65_535, 65_536, 299_999])
    labels = torch.where(near.labels < 0, -1, places[near.labels])
    found = getattr(dw.groupby(near.input, labels, dim, 300_000), method)(*other)
    # The last bits differ between the two methods.
    torch.testing.assert_close(
        found.index_select(dim, places), getattr(near, method)(*other), equal_nan=True
    )
    nothing = getattr(dw.groupby(x, labels * 0 - 1, dim, 1), method)(*other)
    assert_identical(found.narrow(dim, 2, 8189), nothing.expand_as(found.narrow(dim, 2, 8189)))


@pytest.mark.parametrize("crowded", [0, 0.9])
def test_buckets_with_any_threads(crowded, set_threads):
    x, count = random((700_000,), torch.float64), 400_000
    labels = torch.randint(-1, count, x.shape, generator=torch.Generator().manual_seed(0))
    labels[random(x.shape, seed=1).argsort()[: int(crowded * len(x))]] = 123_456
    groups, found = dw.groupby(x, labels, 0, count), []
    for threads in (1, 5):
        set_threads(threads)
        found.append(groups.mean())
    assert not groups._sorted
    assert_identical(*found)
    sums, counts = ((labels + 1).bincount(each, count + 1)[1:] for each in (x, None))
    torch.testing.assert_close(found[0], sums / counts, rtol=1e-12, atol=1e-14, equal_nan=True)
    labels[-1] = count
    with pytest.raises(IndexError, match=f"label {count} is out of range"):
        dw.groupby(x, labels, 0, count).mean()


@each_kind
@pytest.mark.parametrize("shape", [(20_000,), (6000, 11), (40, 70)], ids=str)
@pytest.mark.parametrize("count", [1, 9])
def test_float64_moments_beside_outliers_steps_and_scales(kind, shape, count):
    noise = random(shape, torch.float64)
    steps = torch.arange(shape[0], dtype=torch.float64).view(-1, *[1] * (len(shape) - 1))
    for x in (
        noise / 1000 + (steps < 3 * count) * 1e6,
        noise / 1000 + (steps + 1).log2().div(2).floor() / 3,
        noise + steps + 1e9,
        noise * 2 ** (steps * 600 / shape[0] - 300),
        noise * (steps > shape[0] // 2) * 1e-200,
        noise * 0 + 0.1,
    ):
        groups = groups_of(x, kind, 0, count)
        check_groups(groups, "std"), check_groups(groups, "kurtosis")
        check_groups(groups, "corr", x + x.flip(0) / 3)


def test_long_tallies_of_vectors_that_start_with_outliers():
    x = 1 + random((100_000, 8)) / 1000
    x[:3] = 1e6
    check_groups(dw.groupby(x, torch.zeros(len(x), dtype=torch.int32), 0, 1), "var")


@pytest.mark.parametrize(
    ("shape", "dim"), [((50_000, 13), 0), ((70_000, 5), 0), ((100, 9000), 1)], ids=str
)
def test_tables_give_the_same_bits_with_any_threads(shape, dim, set_threads):
    (x,) = operands("var", shape, torch.float64)
    set_threads(1)
    first = groups_of(x, "labels", dim, 40).var()
    set_threads(5)
    assert_identical(groups_of(x, "labels", dim, 40).var(), first)


@each_group_method([method for method in PER_ELEMENT if method != "broadcast"])
def test_memory_does_not_grow_with_the_largest_label(method):
    x, near = random((6, 2)), tensor([2, 0, -1, 2, 1, 0])

    def function(labels):
        return lambda x: as_tuple(getattr(dw.groupby(x, labels, 0), method)())[0]

    far = function(near * 10**8)
    assert_identical(far(x), function(near)(x))
    assert_identical(gradients(far, [x]), gradients(function(near), [x]))
    assert peak_allocated(lambda: gradients(far, [x])) < 1 << 20
    with pytest.raises(IndexError, match="label 200000000 is out of range"):
        getattr(dw.groupby(x, near * 10**8, 0, 10**8), method)()


@pytest.mark.parametrize("window", [5, 1500, 9000])
@pytest.mark.parametrize(
    ("shape", "dim"), [((20_000,), 0), ((9000, 19), 0), ((3, 9000), 1)], ids=str
)
def test_the_gradient_of_a_rolling_quantile_is_the_transpose_of_its_tangent(window, shape, dim):
    x, tangent = (random(shape, torch.float64, seed) for seed in (0, 1))

    def function(x):
        return dw.rolling(x, window, dim, 1, center=True).quantile(0.3)

    (gradient,) = gradients(function, [x])
    change = torch.func.jvp(function, (x,), (tangent,))[1]
    grad = random(shape, torch.bfloat16, seed=7).double()
    torch.testing.assert_close((gradient * tangent).sum(dim), (change * grad).sum(dim))
