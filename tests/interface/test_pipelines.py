"""Shifts, fills within groups, `agg`, labels that are bool or differ by row, and jagged tensors."""

import math

import pandas as pd
import pytest
import torch

import dimwise as dw
from extent_checks import GROUP_METHODS, PAIRED, each_kind, groups_of
from tensors import DEVICE, as_tuple, assert_identical, random, tensor, with_gaps

LABELS = (torch.arange(30) * 7 % 4 - 1).to(DEVICE)


def frame_of(x):
    return pd.DataFrame(x.cpu().numpy())


@pytest.mark.parametrize("n", [0, 1, 3, -2, 30, -(10**12)])
def test_shift_matches_pandas(n):
    x, keys = with_gaps(random((30, 4))), LABELS.cpu().double().where(LABELS.cpu() >= 0, math.nan)
    near = max(min(n, 99), -99)
    for dim in (0, 1):
        assert_identical(
            dw.shift(x, n, dim).cpu(),
            torch.tensor(frame_of(x).shift(near, axis=dim).values).float(),
        )
    expected = frame_of(x).groupby(keys.numpy()).shift(near)
    expected[keys.isnan().numpy()] = math.nan  # For an n of 0, pandas keeps a step in no group.
    assert_identical(dw.groupby(x, LABELS, 0, 3).shift(n).cpu(), torch.tensor(expected.values))


@pytest.mark.parametrize("name", ["ffill", "bfill"])
@pytest.mark.parametrize("limit", [None, 1])
def test_fills_within_groups_match_pandas(name, limit):
    x, keys = (
        with_gaps(random((30, 4)), 0.5),
        LABELS.cpu().double().where(LABELS.cpu() >= 0, math.nan),
    )
    expected = getattr(frame_of(x).groupby(keys.numpy()), name)(limit)
    found = getattr(dw.groupby(x, LABELS, 0, 3), name)(limit)
    assert_identical(found.cpu(), torch.tensor(expected.values))


@each_kind
def test_shifts_and_fills_of_several_dims_and_their_derivatives(kind):
    x = with_gaps(random((4, 2, 5), torch.float64), 0.3).requires_grad_()
    for call in (lambda g: g.shift(-1), lambda g: g.ffill(), lambda g: g.bfill(2)):
        flat = x.permute(2, 0, 1).flatten(0, 1)
        expected = call(groups_of(flat, kind, 0)).view(5, 4, 2).permute(1, 2, 0)
        assert_identical(call(groups_of(x, kind, (2, 0))), expected)
        assert torch.autograd.gradcheck(
            lambda x, call=call: call(groups_of(x, kind, 2)).nan_to_num(0),
            [x],
            check_forward_ad=True,
            fast_mode=True,
        )


def test_shifted_integers_need_a_fill_value_and_stay_exact():
    x = tensor([2**60 + 1, 2, 3])
    groups = dw.groupby(x, tensor([0, 0, 1]), 0, 2)
    assert dw.shift(x, 1, 0, fill_value=2**60 + 3).tolist() == [2**60 + 3, 2**60 + 1, 2]
    assert groups.shift(1, -1).tolist() == [-1, 2**60 + 1, -1]
    for call in (lambda: dw.shift(x, 1, 0), lambda: groups.shift(1)):
        with pytest.raises(TypeError, match="needs a fill_value"):
            call()
    with pytest.raises(ValueError, match="cannot hold"):
        dw.shift(x, 1, 0, fill_value=0.5)


def test_shift_takes_out_and_names():
    x, out = random((3, 4)), random((4, 3)).T
    assert dw.shift(x, 1, 1, out=out) is out
    named = dw.Named(x, ("day", "asset")).shift(1, "asset")
    assert named.names == ("day", "asset")
    assert_identical(named.tensor, out)
    with pytest.raises(RuntimeError, match="single memory location"):
        dw.shift(x, 1, 0, out=x)


@each_kind
@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.float32, torch.float64, torch.int32], ids=str
)
@pytest.mark.parametrize(
    ("shape", "dim"), [((3000,), 0), ((300, 3), 0), ((300, 40), 0), ((20, 300), 1)], ids=str
)
def test_agg_gives_the_results_of_its_methods(kind, dtype, shape, dim):
    x = random(shape, dtype)
    if dtype.is_floating_point:
        x = with_gaps(x + 5, 0.002)
        x.view(-1)[[7, 500]] = x.new_tensor([math.inf, -math.inf])
    names = ("max", "count", "std", "mean", "sum", "min", "var", "mean")
    for skipna, fill_value in ((True, None), (False, 3)):
        groups = groups_of(x, kind, dim, 30, skipna=skipna)
        expected = tuple(getattr(groups, name)(fill_value=fill_value) for name in names)
        rtol = 16 * 2**-52 if dtype == torch.float64 else torch.finfo(expected[2].dtype).eps
        torch.testing.assert_close(
            groups.agg(*names, fill_value=fill_value), expected, rtol=rtol, atol=0, equal_nan=True
        )


def test_agg_of_every_extent_with_names_and_derivatives():
    x = random((30, 2), torch.float64).requires_grad_()
    named = dw.Named(x, ("day", "asset"))
    groups = dw.groupby(named, LABELS, "day", 3, name="sector")
    for extent in (named.rolling(day=3), named.expanding("day"), named.ewm("day", span=3), groups):
        for found, name in zip(extent.agg("std", "mean"), ("std", "mean"), strict=True):
            expected = getattr(extent, name)()
            assert found.names == expected.names
            gradients = [
                torch.autograd.grad(each.tensor.nansum(), x, retain_graph=True)
                for each in (found, expected)
            ]
            torch.testing.assert_close(*gradients)
    for names in (["quantile"], ["average"], [["mean", "std"]]):
        with pytest.raises(ValueError, match=r"agg\(\): takes some of"):
            groups.agg(*names)


def test_bool_labels_are_two_groups():
    x = tensor([1.0, 2, 4])
    assert dw.groupby(x, x > 1).sum().tolist() == [1, 6]
    assert dw.groupby(x, x > 9).count().tolist() == [3, 0]


ROW_METHODS = {
    **{
        name: lambda g, y, name=name: getattr(g, name)(*[y] * (name in PAIRED))
        for name in GROUP_METHODS
    },
    "rank": lambda g, _: g.rank(),
    "quantiles": lambda g, _: g.quantile([0.2, 0.6]).movedim(0, -1),
    "argmax with a fill": lambda g, _: g.argmax(fill_value=20),
    "slope on steps": lambda g, _: g.slope(),
    "weighted": lambda g, y: g.std(aweights=y.abs()),
    "broadcast": lambda g, _: g.broadcast(g.mean()),
    "shift": lambda g, _: g.shift(1),
    "ffill": lambda g, _: g.ffill(),
    "rolling": lambda g, y: g.rolling(3, 1).cov(y),
    "rolling index": lambda g, _: g.rolling(3, 1).argmax(),
    "by time": lambda g, _: g.rolling(4, times=torch.arange(12, device=DEVICE)).mean(),
    "ewm": lambda g, _: g.ewm(halflife=tensor(2.0), times=torch.arange(12, device=DEVICE)).std(),
}


@pytest.mark.parametrize("method", ROW_METHODS)
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)], ids=str)
def test_labels_that_differ_by_row_give_each_rows_own_results(method, order):
    x, y = with_gaps(random((5, 2, 12), torch.float64)), random((5, 2, 12), torch.float64, 3)
    labels, call = random((5, 1, 12), torch.uint8).long() % 4 - 1, ROW_METHODS[method]
    groups = dw.groupby(x.permute(order), labels.permute(order), order.index(2), 3)
    rows = [as_tuple(call(dw.groupby(x[r], labels[r, 0], 1, 3), y[r])) for r in range(5)]
    for k, found in enumerate(as_tuple(call(groups, y.permute(order)))):
        expected = torch.stack([row[k] for row in rows]).permute(*order, *range(3, found.dim()))
        torch.testing.assert_close(found, expected, equal_nan=True)


def test_row_labels_with_names_out_and_several_dims():
    x, labels = random((4, 3, 5)), random((4, 3, 5), torch.uint8).long() % 2
    expected = torch.stack(
        [dw.groupby(x[:, k].T, labels[:, k].T, (0, 1), 2).argmax() for k in range(3)]
    )
    groups, out = dw.groupby(x, labels, (2, 0), 2), labels.new_empty(0)
    assert groups.argmax(out=out) is out
    assert_identical(out, expected)
    assert_identical(groups.broadcast(groups.max()).amax((0, 2)), x.amax((0, 2)))
    named = dw.Named(x, ("day", "asset", "field"))
    sectors = dw.Named(labels[..., 0].T, ("asset", "day"))
    found = dw.groupby(named, sectors, "asset", 2, name="sector").mean()
    assert found.names == ("day", "sector", "field")
    assert_identical(found.tensor, dw.groupby(x, labels[..., :1], 1, 2).mean())
    assert_identical(
        dw.groupby(x, labels[:1, :, :1], 1, 2).sum(), dw.groupby(x, labels[0, :, 0], 1, 2).sum()
    )


@pytest.mark.cpu_only("a GPU asserts")
def test_faulty_row_labels_are_refused():
    x = torch.ones(2, 3)
    with pytest.raises(IndexError, match="label 2 is out of range for num_groups=2"):
        dw.groupby(x, torch.tensor([[2, 0, 0], [0, 0, 1]]), 1, 2).sum()
    with pytest.raises(RuntimeError, match="must broadcast to its shape"):
        dw.groupby(x, torch.zeros(3, 3, dtype=torch.long), 1, 2)
    groups = dw.groupby(x, labels := torch.zeros(2, 3, dtype=torch.long), 1, 2)
    labels[0, 0] = 1
    with pytest.raises(RuntimeError, match="modified by an in-place operation"):
        groups.sum()


JAGGED = {
    **dict.fromkeys(
        [
            "sum",
            "mean",
            "prod",
            "var",
            "std",
            "var_mean",
            "std_mean",
            "amax",
            "amin",
            "aminmax",
            "max",
            "min",
            "argmax",
            "argmin",
        ],
        (),
    ),
    **dict.fromkeys(
        [
            "nansum",
            "nanmean",
            "nanprod",
            "nanvar",
            "nanstd",
            "nanmax",
            "nanmin",
            "nanargmax",
            "nanargmin",
        ],
        (),
    ),
    **dict.fromkeys(
        ["logsumexp", "median", "nanmedian", "skew", "nankurtosis", "count_nonzero", "any", "all"],
        (),
    ),
    **dict.fromkeys(
        [
            "cumsum",
            "cumprod",
            "nancumsum",
            "logcumsumexp",
            "cummax",
            "cummin",
            "ffill",
            "bfill",
            "rank",
            "zscore",
        ],
        (),
    ),
    "quantile": (0.3,),
    "shift": (1,),
    "vector_norm": (3,),
    "norm": (math.inf,),
}


@pytest.mark.not_simulated("it has no nested tensors")
@pytest.mark.parametrize("name", JAGGED)
@pytest.mark.parametrize("has_holes", [False, True])
def test_a_jagged_tensor_gives_each_sequences_own_results(name, has_holes):
    values = random((20, 2), torch.float64)
    values[7, 0] = math.nan
    offsets, lengths = tensor([0, 5, 12, 20]), tensor([5, 6, 7]) if has_holes else None
    x = torch.nested.nested_tensor_from_jagged(values.requires_grad_(), offsets, lengths)
    function = getattr(dw, name)
    rows = [as_tuple(function(row, *JAGGED[name], dim=0)) for row in x.unbind()]
    for k, found in enumerate(as_tuple(function(x, *JAGGED[name], dim=1))):
        expected = torch.cat([row[k].flatten() for row in rows])
        flat = torch.cat([row.flatten() for row in found.unbind()])
        torch.testing.assert_close(flat, expected, equal_nan=True)
        if expected.requires_grad:
            gradients = [
                torch.autograd.grad(each[1::2].nansum(), values, retain_graph=True)[0][:, 1]
                for each in (flat, expected)
            ]
            torch.testing.assert_close(*gradients)


@pytest.mark.not_simulated("it has no nested tensors")
def test_jagged_results_fit_their_input():
    x = torch.nested.nested_tensor([random((n, 3)) for n in (2, 0, 4)], layout=torch.jagged)
    assert (x - dw.cumsum(x, 1)).shape == x.shape
    assert dw.mean(x, -2, keepdim=True).shape == (3, 1, 3)
    assert dw.sum(x, 1)[1].eq(0).all()
    assert_identical(dw.var(x.transpose(1, 2), 2), dw.var(x, 1))
    assert_identical(dw.correlation(x, -x, 1)[::2], -torch.ones(2, 3, device=DEVICE))
    with pytest.raises(NotImplementedError, match=r"along a ragged dim, .* 'weights'"):
        dw.amax(x, 1, weights=x > 0)
