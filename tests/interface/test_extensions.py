"""Arguments and functions that torch lacks: what they take, and what they refuse."""

import numpy as np
import pytest
import torch

import dimwise as dw
from tensors import assert_identical, random


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        ("sum(x, weights=x.T)", RuntimeError, r"weights of shape \[4, 3\] must broadcast"),
        ("mean(x[0], weights=x)", RuntimeError, "must broadcast to input's shape"),
        ("var(x, weights=x * 1j)", RuntimeError, "bool or real"),
        (
            "mean(x, (0, 1), weights=x[:, 0])",
            RuntimeError,
            r"dim 0, pass weights.reshape\(3, 1\) or weights\[:, None\]",
        ),
        (
            "sum(x.expand(2, 3, 4), 1, weights=x[:2, :3])",
            RuntimeError,
            r"weights.reshape\(2, 3, 1\)",
        ),
        ("std(x, 0, aweights=x[:2, 0])", RuntimeError, "aweights of shape .* reshape them"),
        ("nanvar(x, aweights=x * 1j)", RuntimeError, "aweights must be bool or real"),
        ("gradient(x, spacing=x[0])", RuntimeError, "one entry for each of the 2 dims"),
        ("gradient(x, spacing=[x[0], 2.0])", RuntimeError, "4 coordinates for dim 0"),
        ("gradient(x, spacing=[x, 2.0])", RuntimeError, "to have one dimension"),
        ("diff(x[0, :1].expand(2**61), 2**61 - 1)", RuntimeError, "no memory can hold"),
        (
            "diff(*(lambda y: (y, 1, 0, y, y))(x[0, :1].expand(2**62)))",
            RuntimeError,
            "more than an int64",
        ),
        ("var(x, weights=2)", TypeError, "'weights' must be Tensor"),
        ("sum(x, weights=x, dtype=torch.int64)", RuntimeError, "cannot be summed in Long"),
        ("sum(x, weights=x.to('meta'))", RuntimeError, "same device"),
        ("var(x, 1, mean=x[:, 0])", RuntimeError, r"keepdim=True, \[3, 1\]"),
        ("std(x, mean=1j)", RuntimeError, "mean is complex"),
        ("nanmax(x[:0], 0)", IndexError, "non-zero size"),
        ("cumsum(x, 0, reverse=1)", TypeError, "'reverse' must be bool"),
        ("linear_recurrence(x, x[:2], 0)", RuntimeError, "must broadcast to b's shape"),
        ("linear_recurrence(1, x, 1, initial=x[0])", RuntimeError, "one step of b"),
        ("linear_recurrence(1, x, 1, initial=x)", RuntimeError, "one step of b"),
        ("linear_recurrence(1, 2, 0)", TypeError, "'b' must be Tensor"),
        ("linear_recurrence('1', x, 0)", TypeError, "'a' must be Tensor"),
        ("linear_recurrence(1j, x, 0, out=x)", RuntimeError, "to have dtype"),
        ("covariance(x, x[:2])", RuntimeError, r"other of shape \[2, 4\] must broadcast"),
        ("correlation(x, x * 1j)", RuntimeError, "must be real"),
        ("covariance(x, 2)", TypeError, "'other' must be Tensor"),
        ("ffill(x, 0, limit=0)", ValueError, "limit must be at least 1"),
        ("bfill(x, 0, limit=1.5)", TypeError, "'limit' must be int"),
        ("trapezoid(x, x[0], dim=0)", RuntimeError, "x has 4 coordinates for dim 0, where y has 3"),
        ("trapezoid(x, x[:, :1])", RuntimeError, "x has 1 coordinates"),
        ("trapezoid(x[:, :1], x)", RuntimeError, "x has 4 coordinates"),
        ("trapezoid(x[0], x)", RuntimeError, "must broadcast to y's shape"),
        ("trapezoid(x, x, dx=2)", TypeError, "either x or dx"),
        ("cumulative_trapezoid(x, dx=1j)", RuntimeError, "dx must be a real number"),
        ("gradient(x, periodic=[True] * 3)", RuntimeError, "one for each of the 2 dims, but has 3"),
        ("gradient(x, spacing=x[0], dim=1, periodic=True)", ValueError, "must be one step"),
        ("gradient(x, periodic=1)", TypeError, "'periodic' must be"),
        ("max(x, x, True)", TypeError, "either another tensor"),
        ("reduced_shape((2, 3), 2)", IndexError, "got 2.* rank 2"),
        ("reduced_shape((2, 3), (1, -1))", RuntimeError, "dim 1 appears multiple times"),
        ("reduced_shape((2, -3))", RuntimeError, "negative size"),
        ("reduced_shape((2, 3), 1.0)", TypeError, "'dim' must hold ints"),
    ],
)
def test_refused(call, error, cause):
    with pytest.raises(error, match=cause) as raised:
        eval(call, vars(dw) | {"x": random((3, 4)), "torch": torch})
    assert call.partition("(")[0] in str(raised.value)


def test_errors_under_autograd_name_the_op_that_was_called():
    for function in (dw.nanstd, dw.logsumexp):
        with pytest.raises(IndexError, match=rf"^{function.__name__}\(\)"):
            function(random((3,)).requires_grad_(), 1)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (((2, 3, 4),), ()),
        (((2, 3, 4), None, True), (1, 1, 1)),
        (((2, 3, 4), ()), (2, 3, 4)),
        (([2, 0, 4], np.int64(-1)), (2, 0)),
        ((torch.Size([2, 3, 4]), [2, 0], True), (1, 3, 1)),
        (((), 0), ()),
    ],
)
def test_reduced_shape(arguments, expected):
    shape = dw.reduced_shape(*arguments)
    assert (type(shape), shape) == (torch.Size, expected)


def test_numbers_and_keywords():
    x = random((3, 4))
    expected = dw.linear_recurrence(torch.full_like(x, 0.5), x, 1, initial=x.new_ones(3, 1))
    assert_identical(dw.linear_recurrence(a=np.float32(0.5), b=x, axis=1, initial=True), expected)
    assert_identical(dw.var(x, 0, mean=2), dw.var(x, 0, mean=x.new_full((4,), 2)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name", ["nanvar", "nanstd", "nanmax", "nanmin", "nanprod", "nancumsum", "nancumprod"]
)
def test_missing_values_follow_numpy(name):
    x = random((40, 3), torch.float64).log()  # about half are NaN, and some whole rows
    assert x.isnan().all(1).any()
    options = {"ddof": 1} if name in ("nanvar", "nanstd") else {}
    expected = getattr(np, name)(x.cpu().numpy(), axis=1, **options)
    np.testing.assert_allclose(getattr(dw, name)(x, 1).cpu(), expected, rtol=1e-13)


@pytest.mark.waits_in("gradient, at")  # where a step is a number, so a tensor is read
def test_steps_and_coordinates_together():
    x, at = random((3, 4)), random((3,)).exp().cumsum(0)
    expected = *dw.gradient(x, spacing=[at], dim=0), *dw.gradient(x, spacing=2.0, dim=1)
    assert_identical(dw.gradient(x, spacing=[at, 2.0]), expected)
    assert_identical(dw.gradient(x, spacing=[at, x.new_tensor(2)]), expected)
    assert_identical(dw.gradient(x, spacing=[2, at], dim=(1, 0))[::-1], expected)
    assert_identical(dw.gradient(x, spacing=at, dim=0), expected[0])
    outs = torch.empty_like(x), torch.empty_like(x)
    dw.gradient(x, spacing=(at, 2.0), out=outs)
    assert_identical(outs, expected)
    inputs = x.double().requires_grad_(), at.double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x, at: dw.gradient(x, spacing=[at, 2.0]), inputs)


def test_one_named_spacing_says_which_dim_it_is_for():
    x, at = random((3, 4)), random((4,)).exp().cumsum(0)
    field, times = dw.Named(x, ("place", "time")), dw.Named(at, ("time",))
    for options in ({}, {"dim": "time"}):
        (slope,) = field.gradient(spacing=times, **options)
        assert slope.names == field.names
        assert_identical(slope.tensor, dw.gradient(x, spacing=[at], dim=1))
    with pytest.raises(RuntimeError, match=r"spacing must have the names \('place',\)"):
        field.gradient(spacing=times, dim="place")
    with pytest.raises(RuntimeError, match="coordinates have one dim"):
        field.gradient(spacing=field)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    "shapes", [((3, 4), (4,)), ((3, 4), ()), ((3, 1), (1, 4)), ((2, 3, 4), (3, 1))], ids=str
)
@pytest.mark.parametrize("dim", [0, -1])
def test_b_broadcasts_to_a(shapes, dim):
    a, b = (random(shape, torch.float64, seed=len(shape)) for shape in shapes)

    def recur(a, b):
        return dw.linear_recurrence(a, b, dim, initial=0.5)

    assert_identical(recur(a, b), recur(*torch.broadcast_tensors(a, b)))
    assert_identical(torch.vmap(recur)(torch.stack([a, -a]), torch.stack([b, b]))[1], recur(-a, b))
    inputs = a.requires_grad_(), b.requires_grad_()
    assert torch.autograd.gradcheck(recur, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(recur, inputs)


def test_b_as_a_number_or_with_fewer_names():
    a = random((3, 4))
    assert_identical(
        dw.linear_recurrence(a, 2, 1), dw.linear_recurrence(a, torch.full_like(a, 2), 1)
    )
    factors = dw.Named(a, ("time", "channel"))
    for b, plain in ((dw.Named(a[:, 0], ("time",)), a[:, :1]), (2.0, 2.0), (a[0], a[0])):
        result = dw.linear_recurrence(factors, b, "time")
        assert result.names == factors.names
        assert_identical(result.tensor, dw.linear_recurrence(a, plain, 0))
    result = dw.linear_recurrence(
        dw.Named(a[0], ("channel",)), dw.Named(a[:, 0], ("time",)), "time"
    )
    assert result.names == factors.names
    assert_identical(result.tensor, dw.linear_recurrence(a[0], a[:, :1], 0))
