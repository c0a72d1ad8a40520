"""diff and gradient: their arguments, and the cases where they have to be exact."""

import itertools

import pytest
import torch

import dimwise as dw
from op_calls import coordinates, edge_like
from op_table import OPS
from tensors import ALL, DEVICE, FLOATS, assert_identical, permuted, random, strided, tensor

DIFF, GRADIENT = OPS["diff"], OPS["gradient"]


@pytest.mark.parametrize("dtype", ALL)
def test_first_difference_is_torch_s_bit_for_bit(dtype):
    x = random((33, 67), dtype)
    if dtype in FLOATS:
        x = x * (random(x.shape, seed=1) * 3).exp().to(dtype)
    for dim in (0, 1):
        options = {"dim": dim, "prepend": edge_like(x, dim, 2), "append": edge_like(x, dim, 1)}
        assert_identical(dw.diff(x, **options), torch.diff(x, **options))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.float32, torch.complex128])
@pytest.mark.parametrize("n", [0, 1, 2, 3, 4, 5, 9, 30])
def test_diff_of_any_order_with_edges_of_any_length(n, dtype):
    for length, before, after in itertools.product((0, 1, 2, 19), (0, 1, 6), (0, 1, 35)):
        for dim, shape in ((0, (length, 5)), (1, (5, length))):
            x = random(shape, dtype)
            prepend = strided(edge_like(x, dim, before))
            append = permuted(edge_like(x, dim, after), (1, 0))
            DIFF.check(x, n=n, dim=dim, prepend=prepend, append=append)


@pytest.mark.parametrize("n", [4, 70, 1500, 5000])
def test_high_differences_of_a_cubic_are_zero(n):
    result = dw.diff(torch.arange(6000, dtype=torch.float64, device=DEVICE) ** 3, n)
    assert_identical(result, result.new_zeros(6000 - n))


@pytest.mark.parametrize("dtype", ALL)
def test_diff_promotes_with_its_edges(dtype):
    for other in ALL:
        x, edge = random((2, 5), dtype), random((2, 2), other)
        assert_identical(dw.diff(x, prepend=edge), torch.diff(x, prepend=edge))


@pytest.mark.parametrize(
    ("dtype", "number", "promoted"),
    [
        (torch.float16, 0.5, torch.float16),
        (torch.float64, 0.1, torch.float64),
        (torch.int32, 7, torch.int32),
        (torch.int32, 0.5, torch.float32),
        (torch.bool, True, torch.bool),
        (torch.bool, 0, torch.int64),
        (torch.float64, 2j, torch.complex128),
    ],
)
def test_diff_takes_a_number_as_an_edge(dtype, number, promoted):
    x = random((3, 4), torch.int8).to(dtype)
    edge = tensor(number, promoted).expand(3, 1)
    for n in (1, 5):
        expected = dw.diff(x.to(promoted), n, prepend=edge, append=edge)
        assert_identical(dw.diff(x, n, prepend=number, append=number), expected)


@pytest.mark.parametrize("edge_order", [1, 2])
class TestGradient:
    def test_every_form_of_spacing_and_dim(self, edge_order):
        x = random((4, 5, 6), torch.float64)
        at = [coordinates(size, torch.float64) for size in x.shape]
        for options in (
            {},
            {"spacing": 2},
            {"spacing": -0.5, "dim": -1},
            {"spacing": 1 + 2j, "dim": (2, 0)},
            {"spacing": [1, 0.5, 3]},
            {"spacing": [0.5, 3], "dim": [2, 1]},
            {"spacing": at},
            {"spacing": [strided(at[2]), -at[0]], "dim": (2, 0)},
            {"spacing": [at[1] * (1 + 2j)], "dim": 1},
        ):
            GRADIENT.check(x, edge_order=edge_order, **options)

    @pytest.mark.parametrize("dtype", GRADIENT.dtypes)
    def test_dtype_of_values_with_dtype_of_coordinates(self, edge_order, dtype):
        x = random((3, 9), dtype)
        for other in ALL[1:]:
            options = {"spacing": [coordinates(9, other)], "dim": 1, "edge_order": edge_order}
            GRADIENT.check(x, **options)
            if not (dtype in FLOATS[:2] and other.is_complex):  # which torch lacks
                assert dw.gradient(x, **options)[0].dtype == torch.gradient(x, **options)[0].dtype

    def test_integers_never_wrap(self, edge_order):
        (slope,) = dw.gradient(tensor([-100, 0, 100], torch.int8), edge_order=edge_order)
        assert slope.tolist() == [100, 100, 100]
        extremes = tensor([-(2**63), 2**63 - 1, 0, -(2**63), 5] * 4)
        GRADIENT.check(extremes, edge_order=edge_order)
        at = tensor([-120, 10, 120], torch.int8)
        GRADIENT.check(random((3,)), spacing=[at], edge_order=edge_order)

    def test_large_int64_keeps_its_low_digits(self, edge_order):
        steps = torch.arange(20, device=DEVICE)
        (slope,) = dw.gradient(
            2**62 + 6 * steps, spacing=[2**61 + 3 * steps], edge_order=edge_order
        )
        assert slope.tolist() == [2] * 20

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
    def test_constant_gives_zero(self, edge_order, dtype):
        x = tensor([1e6] * 4, dtype)
        for spacing in (0.001, [tensor([0, 0.001, 0.004, 0.011], dtype)]):
            assert not dw.gradient(x, spacing=spacing, edge_order=edge_order)[0].any()

    def test_uniform_spacing_skips_the_centre(self, edge_order):
        x = torch.arange(40.0, device=DEVICE)
        x[20] = torch.nan
        (slope,) = dw.gradient(x, edge_order=edge_order)
        assert slope.isnan().nonzero().flatten().tolist() == [19, 21]


@pytest.mark.parametrize("n", [4, 10**6, 2**40, 2**62])
def test_derivative_of_a_difference_with_nothing_left(n):
    x, edge = (random(shape).requires_grad_() for shape in ((2, 3), ()))
    dw.diff(x, n, prepend=edge).sum().backward()
    assert_identical((x.grad, edge.grad), (torch.zeros_like(x), torch.zeros_like(edge)))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int16, torch.int32])
@pytest.mark.parametrize("width", [7, 8, 9, 19, 63])
def test_diff_of_integer_rows_that_fill_no_vector(dtype, width):
    x = random((5, width + 2), dtype)[:, 1:-1]
    for dim in (0, 1):
        assert torch.equal(dw.diff(x, dim=dim), torch.diff(x, dim=dim))


@pytest.mark.parametrize("shape", [(20, 4200), (4200, 3), (2, 9, 2100)], ids=str)
@pytest.mark.parametrize("edge_order", [1, 2])
def test_lines_that_share_their_coordinates(shape, edge_order):
    x = random(shape, torch.float64).requires_grad_()
    grad = random(shape, torch.float64, seed=2)
    for dim in (x.dim() - 2, x.dim() - 1):
        at = (1 + random((shape[dim],), torch.float64, seed=1).abs()).cumsum(0).requires_grad_()
        found = []
        for library in (dw, torch):
            (result,) = library.gradient(x, spacing=[at], dim=dim, edge_order=edge_order)
            found.append((result, *torch.autograd.grad(result, (x, at), grad)))
        torch.testing.assert_close(*found, rtol=1e-11, atol=1e-11)


def test_a_step_that_requires_grad_is_refused():
    step = torch.tensor(0.5, requires_grad=True)
    with pytest.raises(TypeError, match="a step in spacing cannot require grad"):
        dw.gradient(random((4, 3)), spacing=[step, random((3,))])


@pytest.mark.parametrize("length", [2, 3, 4, 3001])
def test_a_periodic_gradient_along_some_dims(length):
    x = random((length, 5), torch.float64)
    around, plain = dw.gradient(x, spacing=[0.5, 2.0], edge_order=2, periodic=[True, False])
    assert_identical(around, x.roll(-1, 0) - x.roll(1, 0))
    assert_identical(plain, dw.gradient(x, spacing=2.0, dim=1, edge_order=2)[0])
    assert_identical(dw.gradient(x.T, spacing=0.5, periodic=True)[1].T.contiguous(), around)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(5, 301), (150, 67), (3, 40, 131), (100, 300)], ids=str)
def test_rows_of_results_that_start_inside_a_sector(shape, dtype):
    x = random(shape, dtype)
    for dim in (-2, -1):
        assert_identical(dw.diff(x, dim=dim), torch.diff(x, dim=dim))
        DIFF.check(x, n=3, dim=dim)
        GRADIENT.check(x, dim=dim)
