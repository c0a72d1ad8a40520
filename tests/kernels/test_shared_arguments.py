"""Gradients of the arguments that slices share, against the same formulas in torch's float64 ops.

Such a gradient is a sum over the slices, which a GPU takes in the strided engine.
"""

import itertools

import pytest
import torch

import dimwise as dw
from tensors import random, tensor


def mean(x, dim, w):
    return (x * w).sum(dim, keepdim=True) / w.expand(x.shape).sum(dim, keepdim=True)


def variance(x, dim, counts=1, aweights=1, centre=None):
    w = torch.ones_like(x.real) * counts * aweights
    total = w.sum(dim)
    centre = mean(x, dim, w) if centre is None else centre
    squares = (w * (x - centre).abs() ** 2).sum(dim)
    return squares / (total - (w * aweights).sum(dim) / total)


def covariance(x, dim, other):
    other = other.expand(x.shape)
    centred = [each - each.mean(dim, keepdim=True) for each in (x, other)]
    return (centred[0] * centred[1]).sum(dim) / (x.shape[dim] - 1)


def dw_variance(x, dim, counts, aweights):
    return dw.var(x, dim, weights=counts, aweights=aweights)


# Each function takes x, the dim and its shared arguments, and then comes its formula.
WEIGHTED = {
    "sum": (lambda x, d, w: dw.sum(x, d, weights=w), lambda x, d, w: (x * w).sum(d)),
    "mean": (lambda x, d, w: dw.mean(x, d, True, weights=w), mean),
    "var": (lambda x, d, w: dw.var(x, d, weights=w), variance),
    "std": (
        lambda x, d, a: dw.std(x, d, aweights=a),
        lambda x, d, a: variance(x, d, 1, a).sqrt(),
    ),
    "both": (dw_variance, variance),
    "covariance": (lambda x, d, y: dw.covariance(x, y, d), covariance),
}
ALONG_COORDINATES = {
    **{
        f"gradient {order}": [
            lambda x, d, t, f=f, order=order: f(x, spacing=[t], dim=d, edge_order=order)[0]
            for f in (dw.gradient, torch.gradient)
        ]
        for order in (1, 2)
    },
    **{
        name: [lambda x, d, t, m=m, name=name: getattr(m, name)(x, t, dim=d) for m in (dw, torch)]
        for name in ("trapezoid", "cumulative_trapezoid")
    },
}
DTYPES = [torch.bfloat16, torch.float32, torch.float64, torch.complex128]
SHAPES = [(3, 4, 5), (700, 1, 9), (4, 2, 530)]


def check(functions, x, dim, *shared):
    def gradients(function, inputs):
        inputs = [each.detach().requires_grad_() for each in inputs]
        result = function(inputs[0], dim, *inputs[1:])
        grad = random(result.shape, x.dtype if result.is_complex() else x.dtype.to_real(), seed=7)
        return torch.autograd.grad(result, inputs, grad.to(result))

    wide = [each.cpu().to(torch.promote_types(each.dtype, torch.float64)) for each in (x, *shared)]
    found, expected = gradients(functions[0], [x, *shared]), gradients(functions[1], wide)
    for actual, exact in zip(found, expected, strict=True):
        eps = max(torch.finfo(actual.dtype).eps, 1e-11)
        bound = eps * max(exact.abs().max().item(), 1)
        torch.testing.assert_close(actual.cpu().to(exact), exact, rtol=0, atol=bound)


def broadcast_shapes(shape):
    return sorted(set(itertools.product(*[(1, n) for n in shape])))


@pytest.mark.parametrize("name", WEIGHTED)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_weights_of_each_shape(name, dtype, shape):
    if name == "covariance" and dtype.is_complex:
        dtype = torch.float16
    x, shapes = random(shape, dtype), broadcast_shapes(shape)
    for (i, own), dim in itertools.product(enumerate(shapes), (0, 2)):
        sizes = [own, shapes[(3 * i + 1) % len(shapes)]][: 1 + (name == "both")]
        shared = [
            random(each, dtype.to_real(), seed=k + 1).abs() + 1 for k, each in enumerate(sizes)
        ]
        check(WEIGHTED[name], x, dim, *shared)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("centres", [(6, 1), (1, 1)], ids=str)
def test_a_given_mean(dtype, centres):
    functions = (
        lambda x, d, centre: dw.std(x, d, mean=centre),
        lambda x, d, centre: variance(x, d, centre=centre).sqrt(),
    )
    check(functions, random((6, 9), dtype), 1, random(centres, dtype, seed=1))


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_both_kinds_of_weights_on_empty_slices():
    x, weights = random((3, 0)), random((1, 0))
    for results in dw.var_mean(x, 1, weights=weights, aweights=weights):
        assert results.isnan().all()


def coordinates(shape, dim, dtype):
    return (random(shape, dtype, seed=1) / 8 + 1).cumsum(dim)


@pytest.mark.parametrize("name", ALONG_COORDINATES)
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("shape", [(3, 4, 5), (700, 6, 3), (3, 4, 1100)], ids=str)
def test_the_coordinates_of_all_lines(name, dtype, shape):
    x = random(shape, dtype)
    for dim in range(3):
        check(ALONG_COORDINATES[name], x, dim, coordinates(shape[dim : dim + 1], 0, dtype))


@pytest.mark.parametrize("name", ["gradient 1", "trapezoid", "cumulative_trapezoid"])
def test_two_coordinates(name):
    check(ALONG_COORDINATES[name], random((2, 50)), 0, tensor([0.5, 2.0]))


def test_a_first_order_edge_ignores_an_infinity_that_it_does_not_read():
    points = tensor([0.0, 2, 3, 4]).requires_grad_()

    def first_slope(points):
        return dw.gradient(tensor([1, 5, torch.inf, 0]), spacing=[points])[0][0]

    assert torch.autograd.grad(first_slope(points), points)[0].tolist() == [1, -1, 0, 0]
    assert torch.func.jvp(first_slope, (points.detach(),), (points.detach(),))[1] == -2


@pytest.mark.parametrize("name", ["trapezoid", "cumulative_trapezoid"])
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_values_and_coordinates_that_broadcast_together(name, dtype):
    for values, points in itertools.product(broadcast_shapes((3, 40)), repeat=2):
        y = random((*values, 70), dtype)
        check(ALONG_COORDINATES[name], y, 2, coordinates((*points, 70), 2, dtype))


@pytest.mark.parametrize("name", ["trapezoid", "cumulative_trapezoid"])
def test_shared_values_at_large_integer_coordinates(name):
    y = random((1, 9), torch.float64).requires_grad_()
    steps = random((5, 9), torch.uint8).long().cumsum(1)
    found, expected = (
        torch.autograd.grad(getattr(dw, name)(y, points).sum(), y)
        for points in (steps - 2**62, steps.double())
    )
    torch.testing.assert_close(found, expected, rtol=1e-14, atol=0)


@pytest.mark.parametrize("function", [dw.mean, dw.nanmean, dw.std])
@pytest.mark.parametrize("exponent", [-1070, -600, 600, 1020])
@pytest.mark.parametrize("wants_weights", [False, True])
def test_weights_whose_total_leaves_the_range(function, exponent, wants_weights):
    options = {"correction": 0} if function is dw.std else {}
    weights = random((300,), torch.uint8, seed=1).remainder(8).double()

    def gradients(weights):
        x = random((2, 300), torch.float64).requires_grad_()
        weights = weights.clone().requires_grad_(wants_weights)
        function(x, 1, weights=weights, **options).sum().backward()
        return x.grad, weights.grad

    found, expected = gradients(weights * 2.0**exponent), gradients(weights)
    torch.testing.assert_close(found[0], expected[0], rtol=1e-13, atol=0)
    if wants_weights and abs(exponent) < 1000:
        torch.testing.assert_close(found[1] * 2.0**exponent, expected[1], rtol=1e-11, atol=0)
