"""`weights=` as a mask, on the extremes and logsumexp."""

import math

import pytest
import torch

import dimwise as dw
from op_table import MASKED, each_op, each_op_and_dtype
from tensors import INTEGERS, UNSIGNED, assert_identical, random, tensor

inf, nan = math.inf, math.nan


@each_op(MASKED)
@pytest.mark.parametrize("shape", [(7, 5), (40, 300), (3, 70_001)], ids=str)
def test_what_is_masked_has_no_effect(op, shape):
    x, mask = op.input(shape), random(shape, seed=1) > 0
    mask[1] = False
    for dim in (0, 1):
        op.check(x, dim=dim, weights=mask)
        for padding in (nan, inf, -inf):
            padded = x.masked_fill(~mask, padding)
            assert_identical(op(padded, dim=dim, weights=mask), op(x, dim=dim, weights=mask))


@each_op_and_dtype(MASKED)
def test_a_full_mask_changes_nothing(op, dtype):
    x = op.input((9, 70), dtype)
    everything = torch.ones_like(x, dtype=torch.bool)
    op.assert_right(op(x, dim=1, weights=everything), op.exact(x, dim=1))


def test_the_worst_values_still_beat_what_is_masked():
    x = tensor([[5, -inf, -inf], [5, 1, nan], [0.0, -0.0, 0.0]])
    mask = tensor([False, True, True])
    assert_identical(dw.argmax(x, 1, weights=mask), tensor([1, 2, 1]))
    assert_identical(dw.amax(x, 1, weights=mask), tensor([-inf, nan, 0]))
    assert not dw.amax(x, 1, weights=mask)[2].signbit()
    assert dw.amin(x, 1, weights=mask)[2].signbit()
    least = tensor([7, -128, -128], torch.int8)
    assert (dw.argmax(least, weights=mask), dw.amax(least, weights=mask)) == (1, -128)


@pytest.mark.parametrize("dtype", [*INTEGERS, *UNSIGNED])
def test_integers_that_are_all_masked_give_the_identity(dtype):
    x, none = tensor([1, 2], dtype), tensor([False, False])
    assert dw.amax(x, weights=none).item() == torch.iinfo(dtype).min
    assert dw.amin(x, weights=none).item() == torch.iinfo(dtype).max


@pytest.mark.parametrize(
    ("function", "of_none"), [(dw.amax, nan), (dw.amin, nan), (dw.logsumexp, -inf)]
)
def test_a_slice_that_is_all_masked_gets_no_gradient(function, of_none):
    x = tensor([[1, nan, 1], [nan, 2, inf]], requires_grad=True)
    result = function(x, 1, weights=tensor([[True, False, True], [False] * 3]))
    assert_identical(result[1].detach(), tensor(of_none))
    result.backward(torch.ones_like(result))
    assert_identical(x.grad, tensor([[0.5, 0, 0.5], [0, 0, 0]]))


@each_op(MASKED)
def test_weights_that_are_no_mask_are_refused(op):
    x, out = random((3, 4)), op(random((3, 4), seed=1), dim=1)
    before = out.clone()
    with pytest.raises(RuntimeError, match=rf"{op.name}\(\): weights must be a bool mask"):
        op(x, dim=1, weights=torch.ones_like(x), out=out)
    with pytest.raises(RuntimeError, match="must broadcast to"):
        op(x, dim=1, weights=tensor([True] * 5), out=out)
    assert_identical(out, before)
