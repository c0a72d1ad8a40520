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
        ("var(x, weights=2)", TypeError, "'weights' must be Tensor"),
        ("sum(x, weights=x, dtype=torch.int64)", RuntimeError, "cannot be summed in Long"),
        ("sum(x, weights=x.to('meta'))", RuntimeError, "same device"),
        ("var(x, 1, mean=x[:, 0])", RuntimeError, r"keepdim=True, \[3, 1\]"),
        ("std(x, mean=1j)", RuntimeError, "mean is complex"),
        ("nanmax(x[:0], 0)", IndexError, "non-zero size"),
        ("cumsum(x, 0, reverse=1)", TypeError, "'reverse' must be bool"),
        ("linear_recurrence(x, x[0], 0)", RuntimeError, "must broadcast to b's shape"),
        ("linear_recurrence(1, x, 1, initial=x[0])", RuntimeError, "one step of b"),
        ("linear_recurrence(1, x, 1, initial=x)", RuntimeError, "one step of b"),
        ("linear_recurrence(1, 2, 0)", TypeError, "'b' must be Tensor"),
        ("linear_recurrence('1', x, 0)", TypeError, "'a' must be Tensor"),
        ("linear_recurrence(1j, x, 0, out=x)", RuntimeError, "to have dtype"),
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
