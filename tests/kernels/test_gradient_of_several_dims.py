"""`gradient` along several dims, which a GPU does in one kernel, against one dim at a time."""

import itertools

import pytest
import torch

import dimwise as dw
from tensors import FLOATS, assert_identical, layouts, random

STEPS = [0.5, -3.0, 0.1, 2.0]
# They have tiles that end on one step, and dims as short as an edge of order 2 allows.
SHAPES = [(3, 3, 3), (9, 17, 65), (33, 3, 130), (5, 70, 3), (3, 4, 5, 6)]


def together(x, dims, edge_order=1):
    return dw.gradient(x, spacing=[STEPS[d] for d in dims], dim=dims, edge_order=edge_order)


def apart(x, dims, edge_order=1):
    return tuple(together(x, [d], edge_order)[0] for d in dims)


def dims_of(x):
    return [dims for n in (2, 3, 4) for dims in itertools.combinations(range(x.dim()), n)]


@pytest.mark.parametrize("edge_order", [1, 2])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_results_and_gradients(dtype, shape, edge_order):
    x = random(shape, dtype).requires_grad_()
    wide = x.detach().double().requires_grad_()
    for dims in dims_of(x):
        results = together(x, dims[::-1], edge_order)[::-1]
        assert_identical(results, apart(x, dims, edge_order))
        grads = [random(shape, dtype, seed=1 + d) for d in dims]
        (found,) = torch.autograd.grad(results, x, grads)
        (exact,) = torch.autograd.grad(apart(wide, dims, edge_order), wide, grads)
        # The CPU rounds each dim's term, and those cancel.
        tolerance = 4 * torch.finfo(dtype).eps * exact.abs().max().item()
        torch.testing.assert_close(found.double(), exact, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dims", [(0, 2), (0, 1, 2), (1, 2, 3)], ids=str)
def test_any_layout_of_the_input_the_outs_and_the_gradients(dims):
    x = random((4, 3, 35, 5), torch.float64).requires_grad_()
    expected, spacing = apart(x, dims, 2), [STEPS[d] for d in dims]
    (gradient,) = torch.autograd.grad(expected, x, [x] * len(dims))
    for _, view in layouts(x.detach()):
        assert_identical(together(view, dims, 2), expected)
        (found,) = torch.autograd.grad(together(x, dims, 2), x, [view] * len(dims))
        torch.testing.assert_close(found, gradient, rtol=1e-13, atol=1e-13)
    for views in zip(*(layouts(x.detach().clone()) for _ in dims), strict=True):
        outs = [view for _, view in views]
        dw.gradient(x.detach(), spacing=spacing, dim=dims, edge_order=2, out=outs)
        assert_identical(outs, expected)


@pytest.mark.parametrize("dims", [[0, 2], [0, 1, 2]], ids=str)
def test_the_joint_ops_under_transforms(dims):
    op = getattr(torch.ops.dimwise, f"_gradient_{len(dims)}d")

    def joint(x):
        return tuple(op(x, dims, [STEPS[d] for d in dims], 2, 0))

    x = random((3, 4, 3), torch.float64).requires_grad_()
    assert_identical(joint(x), apart(x, dims, 2))
    checks = {"fast_mode": True, "check_undefined_grad": True}
    assert torch.autograd.gradcheck(joint, x, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(joint, x, check_fwd_over_rev=True, **checks)
    for function in (joint, torch.func.grad(lambda x: sum(y.square().sum() for y in joint(x)))):
        batch = random((2, 3, 4, 3), torch.float64)
        torch.testing.assert_close(
            torch.utils._pytree.tree_map(lambda y: y[1], torch.vmap(function)(batch)),
            function(batch[1]),
        )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("shape", [(2, 2, 2), (9, 17, 65), (2, 33, 3, 70)], ids=str)
def test_periodic_dims(shape, dtype):
    x, dims = random(shape, dtype).requires_grad_(), (-3, -2, -1)
    grads = [random(shape, dtype, seed=k).round() for k in (1, 2, 3)]  # whose sums are exact
    slopes = dw.gradient(x, spacing=0.5, dim=dims, periodic=True)
    assert_identical(slopes, [x.roll(-1, d) - x.roll(1, d) for d in dims])
    expected = sum(g.roll(1, d) - g.roll(-1, d) for g, d in zip(grads, dims, strict=True))
    assert_identical(torch.autograd.grad(slopes, x, grads), expected)


def test_differences_that_leave_the_range_of_float32():
    x = random((3, 3)).fill_(3e38)
    x[0], x[1, 0] = -3e38, -3e38
    assert_identical(
        dw.gradient(x, spacing=4), [y.float() for y in dw.gradient(x.double(), spacing=4)]
    )
    assert_identical(
        dw.gradient(x, spacing=2.0**140),
        [y.float() for y in dw.gradient(x.double(), spacing=2.0**140)],
    )
