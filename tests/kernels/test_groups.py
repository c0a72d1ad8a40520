"""The values of groupby's methods."""

import math
from random import Random

import pytest
import torch

import dimwise as dw
import emulation
from extent_checks import (
    DISTINCT_METHODS,
    GROUP_METHODS,
    PAIRED,
    PER_ELEMENT,
    SMOOTH_METHODS,
    check_groups,
    each_group_method,
    each_kind,
    groups_of,
    operands,
)
from op_calls import KINDS, grouping
from reference.groups import SCANS, SOFTMAXES
from tensors import (
    ORDERED,
    UNSIGNED,
    as_tuple,
    assert_identical,
    expansions,
    layouts,
    random,
    tensor,
)

nan, inf = math.nan, math.inf
each_precision = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def one_group(*values, dtype=torch.float64, **options):
    return [
        dw.groupby(tensor(values, dtype), **given, **options)
        for given in ({"labels": tensor([0] * len(values))}, {"offsets": tensor([0, len(values)])})
    ]


@each_group_method()
@each_kind
@pytest.mark.parametrize(
    "dtype",
    [torch.bool, torch.int16, torch.int64, torch.bfloat16, torch.float32, torch.float64],
    ids=str,
)
def test_values(method, kind, dtype):
    for shape, dim in (((43, 19), 0), ((9, 43), -1), ((61,), 0), ((2, 47, 3), 1)):
        x, *other = operands(method, shape, dtype)
        check_groups(groups_of(x, kind, dim), method, *other)


@each_group_method()
@each_kind
@each_precision
def test_without_nan_and_without_skipping(method, kind, dtype):
    for gaps in (0, 0.03):
        x, *other = operands(method, (70, 11), dtype, gaps)
        check_groups(groups_of(x, kind, 0, skipna=not gaps), method, *other)
        check_groups(
            groups_of(x[:, 0], kind, 0, skipna=not gaps), method, *[y[:, 0] for y in other]
        )


@each_group_method(DISTINCT_METHODS)
@each_kind
def test_layouts_of_input_and_out(method, kind):
    x, *other = operands(method, (9, 13, 24))
    for dim in (0, 1, 2, (0, 2), (2, 1)):
        check_groups(groups_of(x, kind, dim), method, *other)
        expected = getattr(groups_of(x, kind, dim), method)(*other)
        for _, view in layouts(x):
            actual = getattr(groups_of(view, kind, dim), method)(*other)
            torch.testing.assert_close(actual, expected, equal_nan=True)
        for outs in zip(
            *(layouts(torch.zeros_like(each)) for each in as_tuple(expected)), strict=False
        ):
            out = tuple(view for _, view in outs)
            getattr(groups_of(x, kind, dim), method)(*other, out=out if len(out) > 1 else out[0])
            torch.testing.assert_close(out, as_tuple(expected), equal_nan=True)
        for _, view in expansions(x):
            check_groups(groups_of(view, kind, dim), method, *other)


@each_group_method(DISTINCT_METHODS)
@each_kind
@pytest.mark.parametrize(
    ("shape", "count"),
    [((140_001,), 40), ((30_001, 3), 700), ((4501, 24), 9), ((150, 1100), 3)],
    ids=str,
)
def test_one_crowded_group(method, kind, shape, count):
    if emulation.PATH:
        emulation.configure(1, real_tuning=len(shape) == 1)
    for dtype, gaps in ((torch.float32, 0), (torch.float64, 0.1)):
        x, *other = operands(method, shape, dtype, gaps)
        if "prod" in method:
            x = x ** (1 / 32)
        check_groups(groups_of(x, kind, 0, count, crowded=0.9), method, *other)


@each_group_method(("var", "argmax", "cumsum"))
@each_kind
def test_more_groups_than_steps(method, kind):
    for shape in ((900,), (300, 9)):
        check_groups(groups_of(*operands(method, shape), kind, 0, 5000), method)


@pytest.mark.parametrize("scan", SCANS)
@each_kind
@pytest.mark.parametrize("shape", [(90,), (40, 10), (70_001,), (5001, 17)], ids=str)
def test_directions_of_scans(scan, kind, shape):
    (x,) = operands(scan, shape)
    groups = groups_of(x ** (1 / 32) if scan == "cumprod" else x.round(), kind, 0, crowded=0.8)
    check_groups(groups, scan, reverse=True)
    if scan not in ("cummax", "cummin"):
        check_groups(groups, scan, exclusive=True)
        check_groups(groups, scan, exclusive=True, reverse=True)
        expected = getattr(groups, scan)()
        assert_identical(getattr(groups, scan)(out=groups.input), expected)


@pytest.mark.parametrize("scan", SCANS)
def test_a_scan_of_one_group_is_the_plain_one(scan):
    x = random((40, 5)).round()
    x[17, 2] = nan
    groups = dw.groupby(x, offsets=tensor([0, 40]), dim=0, skipna=False)
    for reverse in (False, True):
        expected = getattr(dw, scan)(x, 0, reverse=reverse)
        torch.testing.assert_close(getattr(groups, scan)(reverse=reverse), expected, equal_nan=True)


@each_kind
@pytest.mark.parametrize("shape", [(300_001,), (20_001, 9)], ids=str)
def test_sums_of_non_negative_terms_never_decrease(kind, shape):
    x = (random(shape) * 12).exp() * (random(shape, seed=1) > 1)
    given = (
        {"labels": tensor([0]).expand(len(x))}
        if kind == "labels"
        else {"offsets": tensor([0, len(x)])}
    )
    assert (dw.groupby(x, dim=0, **given).cumsum().diff(dim=0) >= 0).all()


@each_kind
@pytest.mark.parametrize("dtype", [*ORDERED, *UNSIGNED], ids=str)
def test_broadcast(kind, dtype):
    for shape, dim in (
        ((2100,), 0),
        ((70, 45), 0),
        ((45, 70), 1),
        ((3, 200), 1),
        ((6, 4, 7), (2, 0)),
    ):
        groups = groups_of(random(shape), kind, dim)
        values = (random(groups.count().shape).abs() * 20).to(dtype)
        steps = groups.broadcast(torch.ones_like(groups.count())).bool()
        spread = groups.broadcast(values)
        assert spread.dtype == dtype
        assert_identical(
            spread.double()[~steps].nan_to_num(-1).unique(),
            tensor([-dtype.is_floating_point], torch.float64),
        )
        again = dw.groupby(
            spread.double(), groups.labels, dim, groups.num_groups, offsets=groups.offsets
        )
        expected = values.double().masked_fill(groups.count() == 0, nan)
        assert_identical((again.min(), again.max()), (expected, expected))


def test_bits_do_not_depend_on_what_was_called_before():
    groups = groups_of(random((50_000,), torch.float64), "labels", 0)
    first = groups.var()
    groups.cumsum()
    assert_identical(groups.var(), first)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, *UNSIGNED], ids=str)
def test_labels_and_offsets_of_any_integer_dtype_and_strides(dtype):
    labels, offsets = tensor([3, 0, 0, 2] * 25), tensor([0, 10, 10, 100])
    for x in (random((100,)), random((100, 20))):
        for name, given in (("labels", labels), ("offsets", offsets)):
            view = given.repeat_interleave(2).to(dtype)[::2]
            ours, usual = (dw.groupby(x, dim=0, **{name: each}) for each in (view, given))
            assert_identical((ours.sum(), ours.cumsum()), (usual.sum(), usual.cumsum()))
            assert_identical(ours.broadcast(usual.sum()), usual.broadcast(usual.sum()))


@each_group_method()
def test_nothing_to_group(method):
    for shape, count in (((0,), 3), ((0, 20), 3), ((6, 0), 3), ((6,), 0), ((6, 20), 0)):
        x, *other = operands(method, shape)
        for given in (
            {"labels": tensor([-1]).expand(shape[0])},
            {"offsets": tensor([0] * (count + 1))},
        ):
            groups = dw.groupby(x, dim=0, num_groups=count, **given)
            result = as_tuple(getattr(groups, method)(*other))[0]
            assert result.shape == (shape if method in PER_ELEMENT else (count, *shape[1:]))
            if result.numel():
                check_groups(groups, method, *other)
            assert groups.broadcast(groups.sum()).isnan().all()


@each_group_method()
@pytest.mark.parametrize("dtype", [torch.int32, torch.float32], ids=str)
def test_fill_value(method, dtype):
    x = tensor([1, 2, 3, 5, 9, 4]).to(dtype)
    groups = dw.groupby(x, tensor([0, 0, 0, 0, -1, 2]), num_groups=4)
    other = (x * x,) if method in PAIRED else ()
    expected = as_tuple(getattr(groups, method)(*other))[0]
    needs_several = expected[2].isnan()  # Group 2 has one value.
    expected[[4] if method in PER_ELEMENT else [1, 2, 3] if needs_several else [1, 3]] = -7
    if method == "zscore":
        expected[5] = -7
    assert_identical(as_tuple(getattr(groups, method)(*other, fill_value=-7))[0], expected)


@pytest.mark.parametrize(
    ("method", "options", "fewest"),
    [
        ("std", {}, 2),
        ("var", {"correction": 0}, 1),
        ("var", {"correction": 2.5}, 3),
        ("skew", {}, 3),
        ("skew", {"bias": True}, 2),
        ("kurtosis", {}, 4),
    ],
)
def test_fill_value_replaces_a_result_of_too_few_values(method, options, fewest):
    x = tensor([1.0, 2, 4, 9, nan] * 2)
    for count in range(1, 5):
        groups = dw.groupby(x, offsets=tensor([4 - count, 5]))
        usual, filled = (getattr(groups, method)(**options, fill_value=v) for v in (None, -7))
        assert usual.isnan().item() == (count < fewest)
        assert filled.item() == (-7 if count < fewest else usual.item())
    unskipped = dw.groupby(x, offsets=tensor([3, 5]), skipna=False)
    assert getattr(unskipped, method)(**options, fill_value=-7).isnan()


@each_group_method([m for m in SMOOTH_METHODS if m not in ("cummax", "cummin")])
def test_dtype_can_keep_the_digits_of_integers(method):
    x, *other = operands(method, (30, 3), torch.int16)
    x = x.int() + 20_000_001 * ("prod" not in method)
    found = getattr(groups_of(x, "labels", 0), method)(*other, dtype=torch.float64)
    assert_identical(found, getattr(groups_of(x.double(), "labels", 0), method)(*other))


@each_group_method(("var", "corr", "max", "logsumexp", "logcumsumexp", "softmax"))
def test_dtype_rounds_only_the_result_of_other_statistics(method):
    x, *other = operands(method, (30, 3), torch.float64)
    groups = groups_of(x + 1000, "labels", 0)
    found = getattr(groups, method)(*other, dtype=torch.float32)
    assert_identical(found, getattr(groups, method)(*other).float())


@each_group_method(SOFTMAXES)
@each_kind
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_softmax_of_any_size_of_logit(method, kind, dtype):
    x = random((60, 9), dtype)
    x[:, 0], x[:, 1], x[:, 2], x[:, 3] = -1e9, 100, -inf, x[:, 3] * 150
    x[::2, 4], x[::7, 5], x[:, 6], x[1::2, 7] = -inf, inf, x[:, 6] + 1e4, -1e9
    for lines in (x, *x.unbind(1)):
        check_groups(groups_of(lines, kind, 0), method)
    groups = groups_of(x, kind, 0)
    assert_identical(getattr(groups, method)(), getattr(groups, method)(out=x))


def test_softmax_does_not_round_the_logarithm_of_its_sum():
    for groups in one_group(*[-1e9] * 4, dtype=torch.float32):
        assert groups.softmax().tolist() == [0.25] * 4
    for groups in one_group(100, 100, dtype=torch.bfloat16):
        assert groups.softmax().tolist() == [0.5] * 2
    for groups in one_group(-inf, nan, -inf):
        assert_identical(groups.softmax(), tensor([0, nan, 0], torch.float64))
        assert_identical(groups.log_softmax(), tensor([-inf, nan, -inf], torch.float64))


def test_a_group_of_nan_is_empty_unless_they_count():
    for groups in one_group(nan, nan):
        assert (groups.sum(), groups.mean(fill_value=3), groups.argmax()) == (0, 3, -1)
    for groups in one_group(nan, nan, skipna=False):
        assert groups.sum(fill_value=3).isnan()


def test_integers_are_exact():
    big = 2**62 + 1
    for groups in one_group(big, 2, big + 2, -big, dtype=torch.int64):
        assert (groups.sum(), groups.max(), groups.argmax()) == (big + 4, big + 2, 2)
    for groups in one_group(5, 2**64 - 1, 2**63, dtype=torch.uint64):
        assert (groups.max().item(), groups.argmin().item()) == (2**64 - 1, 0)
        assert groups.cummax().indices.tolist() == [0, 1, 1]


def test_dtype_casts_each_element_first():
    for groups in one_group(1.75, nan, 2.75, 257):
        assert groups.sum(dtype=torch.int32).tolist() == [260]
        assert groups.cumprod(dtype=torch.int64).tolist() == [1, 1, 2, 514]
        assert groups.prod(dtype=torch.bfloat16).tolist() == [1232]
    for groups in one_group(1e8, 1, dtype=torch.float32):
        assert groups.sum(dtype=torch.float64).item() == 1e8 + 1


def test_where_the_peers_are_wrong():
    for groups in one_group(1, inf, 1):
        assert (groups.sum(), groups.mean(), groups.logsumexp()) == (inf, inf, inf)
        assert groups.var().isnan()
    for groups in one_group(10001, 10002, 10003, dtype=torch.float32):
        assert groups.var() == 1
    for groups in one_group(1e308, 1e308, -1e308):
        assert groups.sum() == 1e308
    for groups in one_group(1e200, 3e200):
        assert groups.std().item() == pytest.approx(2**0.5 * 1e200)
    for groups in one_group(*range(1000), dtype=torch.float32):
        assert groups.prod() == 0
    for groups in one_group(*[0.1] * 100):
        assert groups.var() == 0
        assert groups.skew().isnan()


@pytest.mark.skipif(emulation.PATH is not None, reason="too long to emulate")
def test_twenty_million_ones():
    count = 20_000_000
    for given in (
        {"labels": tensor([0], torch.uint8).expand(count)},
        {"offsets": tensor([0, count])},
    ):
        assert dw.groupby(tensor([1.0]).expand(count), **given).sum() == count


@each_group_method(("var", "kurtosis", "corr"))
@each_kind
@each_precision
def test_an_offset_and_an_outlier_cost_no_digits(method, kind, dtype):
    for shape in ((40_000,), (3000, 9)):
        x, *other = operands(method, shape, dtype, gaps=0)
        check_groups(groups_of(x + 1e6, kind, 0, 3), method, *other)
        x[:6] = 1e6
        check_groups(groups_of(x, kind, 0, 3), method, *other)


@pytest.mark.parametrize("seed", range(60))
def test_random_calls(seed):
    draw = Random(seed)
    shape = [draw.choice((1, 2, 3, 8, 17, 70)) for _ in range(draw.randint(1, 3))]
    dim = tuple(draw.sample(range(len(shape)), draw.randint(1, len(shape))))
    method = draw.choice(GROUP_METHODS)
    x, *other = operands(method, shape, draw.choice(ORDERED))
    x = draw.choice([view for _, view in layouts(x)])
    groups = groups_of(x, draw.choice(KINDS), dim, draw.choice((1, 3, 40)), crowded=draw.random())
    check_groups(groups, method, *other)


@pytest.mark.parametrize("seed", range(150))
@pytest.mark.cpu_only("a device assertion ends the process")
def test_bad_labels_and_offsets_are_refused_and_stay_in_bounds(seed):
    """The builds with sanitizers run this too."""
    draw = Random(seed)
    steps, count = draw.choice((5, 300, 3000)), draw.choice((1, 4, 70))
    x = random((steps, draw.choice((1, 3, 20))))
    methods = [method for method in GROUP_METHODS if method in DISTINCT_METHODS]
    kind, method = draw.choice(KINDS), draw.choice([*methods, "broadcast"])
    given = grouping(kind, (steps,), count, seed)
    other = [random((count, 1))] if method == "broadcast" else [x] * (method in PAIRED)
    expected = as_tuple(getattr(dw.groupby(x, dim=0, **given), method)(*other))
    outs = tuple(torch.ones_like(each[:0]) for each in expected)

    wild = [steps + count, 2**31, 2**32 + 1, 2**63 - 1]
    wild += [count] if kind == "labels" else [-1, -(2**63), steps + 1]
    given[kind][draw.randrange(len(given[kind]))] = draw.choice(wild)
    # A GPU's kernel that reads unsorted labels refuses one by an assertion.
    errors = (IndexError, ValueError, *[RuntimeError] * bool(emulation.PATH))
    for options in ({"out": outs if len(outs) > 1 else outs[0]}, {}):
        with pytest.raises(errors, match=r"label|offsets"):
            getattr(dw.groupby(x, dim=0, **given), method)(*other, **options)
    assert all(len(out) == 0 for out in outs)
