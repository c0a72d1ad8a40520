"""Weights, taps and masks in windows, groups and quantiles, beside the functions of a whole dim."""

import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import dimwise as dw
from tensors import DEVICE, assert_identical, random, tensor, with_gaps

LABELS = (torch.arange(30) * 7 % 4 - 1).to(DEVICE)
each_precision = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
# Each gives an extent, and the steps that its result t covers.
EXTENTS = {
    "rolling": (lambda x, **o: dw.rolling(x, 4, 0, 1, **o), lambda t: slice(max(t - 3, 0), t + 1)),
    "expanding": (lambda x, **o: dw.expanding(x, 0, **o), lambda t: slice(t + 1)),
    "groups": (lambda x, **o: dw.groupby(x, LABELS, 0, 3, **o), lambda g: g == LABELS),
}
each_extent = pytest.mark.parametrize(("make", "covered"), EXTENTS.values(), ids=EXTENTS)


def assert_near(actual, expected):
    tolerance = 16 * torch.finfo(expected.dtype).eps
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=0, equal_nan=True)


def data(dtype=torch.float64):
    x, weights = with_gaps(random((30, 3), dtype).abs() + 1, 0.1), random((30, 3), dtype, 4).abs()
    weights[::5] = 0
    x[10, 0] = math.inf  # A weight of 0 hides it.
    return x, weights


@each_extent
@each_precision
@pytest.mark.parametrize("skipna", [True, False])
@pytest.mark.parametrize("name", ["sum", "mean"])
def test_each_result_is_that_of_the_whole_dim(make, covered, dtype, skipna, name):
    x, weights = data(dtype)
    x[0] = 1
    for w in (weights, weights > 0.3, weights[:, :1].expand(30, 3)):
        found = getattr(make(x, skipna=skipna), name)(weights=w)
        whole = getattr(dw, "nan" * skipna + name)
        expected = [whole(x[covered(t)], 0, weights=w[covered(t)]) for t in range(len(found))]
        assert_near(found, torch.stack(expected))


@each_extent
@pytest.mark.parametrize(
    ("size", "weight"), [(1e300, 1e300), (1e-300, 1e-300), (1e-200, 1e307), (1e307, 1)]
)
def test_a_mean_stays_in_range(make, covered, size, weight):
    x, w = random((30,), torch.float64).abs() + 1, random((30,), torch.float64, 4).abs() + 0.1
    assert_near(make(x * size).mean(weights=w * weight), make(x).mean(weights=w) * size)


@each_extent
def test_the_mean_of_a_constant_is_exact(make, covered):
    x, w = torch.full((30,), 0.1, dtype=torch.float64, device=DEVICE), random((30,), torch.float64)
    assert make(x).mean(weights=w.abs()).eq(0.1).all()
    assert dw.rolling(x, 7, 0, 1, taps=w[:7].abs()).mean().eq(0.1).all()


@each_extent
@pytest.mark.parametrize("name", ["sum", "mean"])
def test_derivatives(make, covered, name):
    x, w = data()
    inputs = x.nan_to_num(math.nan, 2).requires_grad_(), (w + 0.1).requires_grad_()

    def function(x, w):
        return getattr(make(x), name)(weights=w, fill_value=0)

    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


def test_an_infinity_spoils_no_gradient_of_other_results():
    x, w = (
        tensor([1, 2, math.inf, 4, 5, 6], requires_grad=True),
        tensor([1.0] * 6, requires_grad=True),
    )
    dw.rolling(x, 2).mean(weights=w)[[1, 5]].sum().backward()
    assert x.grad.tolist() == [0.5, 0.5, 0, 0, 0.5, 0.5]
    assert w.grad.tolist() == [-0.25, 0.25, 0, 0, -0.25, 0.25]


def test_a_weight_of_0_counts_towards_min_periods():
    x, w = tensor([1, 2, 3, math.nan, 5]), tensor([1, 0, 0, 1, 1])
    assert dw.rolling(x, 2).sum(weights=w, fill_value=-1).tolist() == [-1, 1, 0, -1, -1]
    assert dw.rolling(x, 2).mean(weights=w, fill_value=-1).tolist() == [-1, 1, -1, -1, -1]


def test_weights_that_cancel_give_no_mean():
    x, signs = tensor([1.0, 2, 4, 8]), tensor([1.0, -1, 1, -1])
    assert dw.rolling(x, 2).mean(weights=signs).isnan().all()
    assert dw.rolling(x, 2, taps=signs[:2]).mean().isnan().all()


@pytest.mark.parametrize("counts", [[2.0, 0, 1, 1, 1], [2.0, 0, 0, 0, 1]], ids=str)
def test_a_weight_of_0_has_the_gradient_that_it_has_in_a_whole_dim(counts):
    x, counts = tensor([1.0, 2, 4, 8, 3]), tensor(counts, requires_grad=True)
    aweights = tensor([1, 2, 3, 4, math.nan], requires_grad=True)
    found = dw.groupby(x, tensor([0, 0, 0, 0, -1]), 0, 1).var(weights=counts, aweights=aweights)
    expected = dw.var(x[:4], weights=counts[:4], aweights=aweights[:4])
    torch.testing.assert_close(
        *(torch.autograd.grad(y, [counts, aweights]) for y in (found, expected))
    )


@pytest.mark.waits_in("masked_median")  # The NaN of an empty median is written from the host.
def test_empty_inputs():
    x, labels = random((2, 0)), tensor([], torch.int64)
    assert dw.groupby(x, labels, 1, 2).rolling(2, taps=tensor([1.0, 2])).mean().shape == (2, 0)
    assert dw.groupby(x, labels, 1, 2).var(weights=x).isnan().all()
    assert dw.median(x, weights=x > 0).isnan()


@each_precision
@pytest.mark.parametrize("name", ["var", "std"])
@pytest.mark.parametrize("given", [("weights",), ("aweights",), ("weights", "aweights")], ids=str)
@pytest.mark.parametrize("scale", [1, 2.0**60, 2.0**-60])
def test_the_spread_of_groups(dtype, name, given, scale):
    x, weights = data(dtype)
    if dtype == torch.float64 and name == "std":
        scale **= 15
    x = (x + (1e4 if dtype == torch.float32 else 1e12)) * scale
    both = {"weights": (weights * 3).ceil(), "aweights": weights.flip(0).exp() * (weights > 0)}
    options = {argument: both[argument] for argument in given}
    found = getattr(dw.groupby(x, LABELS, 0, 3), name)(**options)
    whole = getattr(dw, f"nan{name}")
    members = [g == LABELS for g in range(3)]
    expected = [whole(x[m], 0, **{k: w[m] for k, w in options.items()}) for m in members]
    assert_near(found, torch.stack(expected))


@pytest.mark.parametrize("name", ["var", "std"])
def test_derivatives_of_the_spread_of_groups(name):
    x, w = data()
    inputs = [each.requires_grad_() for each in (x.nan_to_num(math.nan, 2), w + 1, w.flip(0) + 1)]

    def function(x, weights, aweights):
        return getattr(dw.groupby(x, LABELS, 0, 4), name)(
            weights=weights, aweights=aweights, fill_value=0
        )

    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


def test_integer_weights_sum_exactly_in_groups():
    groups = dw.groupby(tensor([2**60 + 1, 3, 5]), tensor([0, 0, 1]), 0, 2)
    assert groups.sum(weights=tensor([2, 1, 0])).tolist() == [2**61 + 5, 0]
    with pytest.raises(RuntimeError, match="cannot be summed in"):
        groups.sum(weights=tensor([0.5, 1, 1]), dtype=torch.int64)


@pytest.mark.cpu_only("a GPU asserts")
def test_faulty_weights_are_refused():
    x = torch.ones(4, 4)
    groups = dw.groupby(x, torch.tensor([0, 0, 1, 1]), 0)
    with pytest.raises(RuntimeError, match="aweights cannot be negative"):
        groups.var(aweights=-x)
    for extent in (groups, dw.rolling(x, 2, 0)):
        with pytest.raises(RuntimeError, match="fit both dim and the last dim"):
            extent.sum(weights=x[0])
        with pytest.raises(RuntimeError, match="must broadcast to the input's shape"):
            extent.mean(weights=x[:3])
        with pytest.raises(TypeError, match="must be a bool mask"):
            extent.median(weights=x)
    with pytest.raises(TypeError, match="unexpected keyword argument 'weights'"):
        dw.rolling(x, 2, 0).var(weights=x)


@each_precision
@pytest.mark.parametrize(
    ("center", "closed", "before"), [(False, "right", 3), (True, "right", 2), (False, "left", 4)]
)
@pytest.mark.parametrize("name", ["sum", "mean"])
def test_taps_weigh_the_steps_by_position(dtype, center, closed, before, name):
    x, taps = with_gaps(random((3, 30), dtype).abs()), tensor([1, 0, 2.5, 4], dtype)
    windows = torch.nn.functional.pad(x, (before, 4), value=math.nan).unfold(1, 4, 1)[:, :30]
    expected = getattr(dw, f"nan{name}")(windows, 2, weights=taps)
    expected = expected.masked_fill(windows.isnan().sum(2) > 2, math.nan)
    for values, dim in ((x, 1), (x.T, 0)):
        extent = dw.rolling(values, 4, dim, 2, center, closed=closed, taps=taps)
        assert_near(getattr(extent, name)().movedim(dim, 1), expected)


@pytest.mark.parametrize("name", ["sum", "mean"])
@pytest.mark.parametrize("center", [False, True])
def test_taps_within_groups_and_their_derivatives(name, center):
    x, taps = with_gaps(random((30, 2), torch.float64)), tensor([1, 2, 4], torch.float64)

    def function(x, taps):
        extent = dw.groupby(x, LABELS, 0, 3).rolling(3, 1, center, taps=taps)
        return getattr(extent, name)(fill_value=0)

    expected = torch.zeros_like(x)
    for member in (g == LABELS for g in range(3)):
        expected[member] = getattr(dw.rolling(x[member], 3, 0, 1, center, taps=taps), name)(
            fill_value=0
        )
    torch.testing.assert_close(function(x, taps), expected)
    inputs = x.requires_grad_(), taps.requires_grad_()
    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


def test_faulty_taps_are_refused():
    x = random((5,))
    with pytest.raises(ValueError, match="for each of the 3 steps of a window"):
        dw.rolling(x, 3, taps=x)
    with pytest.raises(ValueError, match="taps serve only"):
        dw.rolling(x, 5, taps=x).std()
    with pytest.raises(ValueError, match="cannot serve one by times"):
        dw.rolling(x, 5, taps=x, times=x.abs().cumsum(0))


@pytest.mark.parametrize("name", ["sum", "mean"])
def test_a_state_carries_weights_and_taps(name):
    x, w = data()
    for function in (
        lambda x, w, **state: getattr(dw.rolling(x, 4, 0, 2), name)(weights=w, **state),
        lambda x, w, **state: getattr(dw.expanding(x, 0), name)(weights=w, **state),
        lambda x, _, **state: getattr(dw.rolling(x, 4, 0, 2, taps=w[:4, 0]), name)(**state),
    ):
        state, found = dw.State(), []
        for chunk in zip(*(each.split([1, 1, 0, 9, 19]) for each in (x, w)), strict=True):
            found.append(function(*chunk, state=state))
            saved, state = state.state_dict(), dw.State().to(DEVICE)
            state.load_state_dict(saved)
        assert_near(torch.cat(found), function(x, w))


@pytest.mark.parametrize("name", ["median", "nanmedian", "quantile", "nanquantile"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_a_mask_of_whole_slices(name, dtype):
    x, mask = random((5, 21), dtype), random((5, 21), seed=3) > -0.3
    x = with_gaps(x, 0.05) if dtype.is_floating_point else x + 2**60
    q = [[0.2, 0.5]] if "quantile" in name else []
    function = getattr(dw, name)
    found = function(x, *q, 1, weights=mask)
    expected = torch.stack([function(row[kept], *q) for row, kept in zip(x, mask, strict=True)], -1)
    assert_identical(found if q else found.values, expected)
    if not q:
        assert_identical(x.gather(1, found.indices[:, None])[:, 0], expected)
        assert mask.gather(1, found.indices[:, None]).all()
        assert function(x, 1, weights=mask & False).indices.eq(-1).all()
    assert_identical(function(x, *q, weights=mask), function(x[mask], *q))


@pytest.mark.parametrize("extent", ["rolling", "groups"])
@pytest.mark.parametrize("skipna", [True, False])
def test_a_mask_and_a_list_in_windows_and_groups(extent, skipna):
    (make, covered), (x, w) = EXTENTS[extent], data()
    found = make(x, skipna=skipna).quantile([0.25, 0.5], weights=w > 0.3)
    whole = dw.nanquantile if skipna else dw.quantile
    steps = map(covered, range(found.shape[1]))
    assert_identical(
        found, torch.stack([whole(x[s], (0.25, 0.5), 0, weights=w[s] > 0.3) for s in steps], 1)
    )
    assert_identical(make(x, skipna=skipna).median(weights=w > 0.3), found[1])


def test_named_weights_line_up_by_name():
    x, w = data()
    named, weights = dw.Named(x, ("day", "asset")), dw.Named(w.T, ("asset", "day"))
    for function in (
        lambda x, dim, w: dw.rolling(x, 3, dim).mean(weights=w),
        lambda x, dim, w: dw.groupby(x, LABELS, dim, 3).std(aweights=w),
        lambda x, dim, w: dw.nanmedian(x, dim, weights=w > 0.2).values,
    ):
        assert_identical(function(named, "day", weights).tensor, function(x, 0, w))
    assert dw.rolling(named, 3, "day").quantile([0.1]).names == ("quantile", "day", "asset")
    assert dw.quantile(named, [0.1], "day").names == ("quantile", "asset")
