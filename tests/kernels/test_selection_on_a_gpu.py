"""Medians and quantiles at the sizes where a GPU changes its method, and their gradients."""

import math

import pytest
import torch

import dimwise as dw
import emulation
import simulated
from extent_checks import check_group_quantile, check_rolling_quantile
from op_table import OPS
from tensors import DEVICE, HARD_DATA, ORDERED, assert_identical, random, tensor, with_gaps

pytestmark = pytest.mark.skipif(DEVICE == "cpu" and not emulation.PATH, reason="needs a GPU")
on_the_simulated_device = pytest.mark.skipif(DEVICE != simulated.NAME, reason="counts launches")

# More steps than a block holds. The emulator's blocks are small.
LONG = 4500 if emulation.PATH else 60_000


def fractions(count):
    return torch.linspace(0, 1, count, dtype=torch.float64).flip(0).to(DEVICE)


@pytest.mark.parametrize("dtype", ORDERED, ids=str)
def test_each_method_in_each_dtype(dtype):
    for shape, dim in (((40, 33), 1), ((150, 9), 0), ((2, 1000), 1), ((LONG, 2), 0)):
        x = random(shape, dtype)
        OPS["nanmedian"].check(with_gaps(x) if dtype.is_floating_point else x, dim=dim)


@pytest.mark.parametrize("count", [2, 16, 17])
@pytest.mark.parametrize("data", ["random", "mostly zero", "special"])
def test_quantiles_that_share_their_passes(count, data):
    for shape, dim in (((LONG,), 0), ((LONG, 3), 0), ((5, LONG), 1)):
        x = HARD_DATA[data](random(shape), dim)
        OPS["nanquantile"].check(x, q=fractions(count), dim=dim)


def test_two_ranks_that_differ_in_their_first_digit():
    for half in (40, 700, LONG):
        x = torch.cat([random((half,)).abs() + 1e30, -random((half,)).abs()])
        OPS["quantile"].check(x, q=0.5, dim=0)


@pytest.mark.parametrize("columns", [(), (9,)], ids=str)
def test_groups_of_every_size_in_one_call(columns):
    sizes = [3, 0, LONG, 70, 1, 600, LONG + 1, 0, 33, 2200, *[2] * (LONG // 20)]
    offsets = torch.tensor([5, *sizes]).cumsum(0)
    x = with_gaps(random((int(offsets[-1]) + 7, *columns)))
    check_group_quantile(dw.groupby(x, offsets=offsets.to(DEVICE), dim=0), 0.3, fill_value=7)


@pytest.mark.parametrize("window", [8, 9, 16, 17, 32, 33, 64, 65])
def test_windows_that_cross_tiles(window):
    for shape, dim, dtype in (((1100,), 0, torch.float32), ((140, 5), 0, torch.float64)):
        x = with_gaps((random(shape, dtype) * 9).round(), 0.05)
        check_rolling_quantile(dw.rolling(x, window, dim, 2, window % 2 == 1), 0.4)


@pytest.mark.skipif(not emulation.PATH, reason="a card always has its own")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_with_the_tuning_of_a_real_card(dtype):
    emulation.configure(1, real_tuning=True)
    for shape, dim in (((65, 770), 0), ((2, 7001), 1), ((40_000,), 0), ((17_000, 9), 0)):
        x = with_gaps(random(shape, dtype))
        OPS["nanmedian"].check(x, dim=dim)
        OPS["nanquantile"].check(x, q=fractions(5), dim=dim)
    check_rolling_quantile(dw.rolling(random((300, 17), dtype), 64, 0), 0.4)


def gradient_of(function, x):
    x = x.detach().requires_grad_()
    result = function(x)
    grad = torch.arange(result.numel(), dtype=x.dtype).view(result.shape) % 7 + 1
    return x, result, grad.to(DEVICE)


def first_holders(x, values):
    """For each row of x and of the values, the index of the first element with each value."""
    return (x[..., None, :] == values[..., None]).int().argmax(-1)


def expected_gradient(rows, q, grad):
    """Of the linear quantiles q of each row, whose gradients lie along the last dim of `grad`."""
    positions = q * (rows.shape[-1] - 1)
    ordered, weight = rows.sort(-1).values, positions.frac()
    gradient = torch.zeros(rows.shape, dtype=torch.float64)
    for ranks, share in ((positions.floor(), 1 - weight), (positions.ceil(), weight)):
        gradient.scatter_add_(-1, first_holders(rows, ordered[..., ranks.long()]), grad * share)
    return gradient


# Every term is a small multiple of 1/64, so the sums are exact.
@pytest.mark.parametrize("count", [1, 5, 65])
@pytest.mark.parametrize("length", [4, 300, LONG])
def test_gradient_of_several_quantiles(count, length):
    q = torch.arange(count, dtype=torch.float64) / 64 if count > 1 else torch.tensor([0.25])
    rows, given = (random((3, length)) * 3).round(), q.to(DEVICE)
    x, result, grad = gradient_of(lambda x: dw.quantile(x, given, 1), rows)
    expected = expected_gradient(rows.cpu(), q.double(), grad.cpu().T)
    assert_identical(torch.autograd.grad(result, x, grad)[0].cpu(), expected.float())


def test_gradient_of_several_quantiles_of_groups():
    q, rows = torch.arange(0, 65, 16, dtype=torch.float64) / 64, (random((50, 4)) * 3).round()
    given, offsets = q.to(DEVICE), torch.arange(0, 201, 4, device=DEVICE)
    x, result, grad = gradient_of(
        lambda x: dw.groupby(x, offsets=offsets).quantile(given), rows.flatten()
    )
    expected = expected_gradient(rows.cpu(), q, grad.cpu().T).flatten()
    assert_identical(torch.autograd.grad(result, x, grad)[0].cpu(), expected.float())


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("window", [2, 16, 18, 300])
def test_gradient_of_windows(window, dim):
    rows = (random((2, 1100), torch.float64) * 9).round()
    x, result, grad = gradient_of(
        lambda x: dw.rolling(x, window, dim).quantile(0.25), rows.movedim(1, dim).contiguous()
    )
    of_windows = expected_gradient(
        rows.cpu().unfold(1, window, 1),
        torch.tensor([0.25], dtype=torch.float64),
        grad.cpu().movedim(dim, 1)[:, window - 1 :, None],
    )
    steps = torch.arange(1100).unfold(0, window, 1).flatten()
    expected = torch.zeros(2, 1100, dtype=torch.float64).index_add(1, steps, of_windows.flatten(1))
    assert_identical(torch.autograd.grad(result, x, grad)[0].cpu(), expected.movedim(1, dim))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("middle", [0.0, math.nan])
def test_equal_elements_share_the_gradient_of_a_whole_median(dtype, middle):
    values = torch.tensor([-1.0, 1.0], dtype=dtype).repeat(2500)
    holders = [0, 1, 2500, 4999]
    values[holders] = torch.tensor([middle, -middle] * 2, dtype=dtype)
    x = values.to(DEVICE).requires_grad_()
    expected = torch.zeros_like(values).index_fill(0, torch.tensor(holders), 0.25)
    assert_identical(torch.autograd.grad(dw.median(x), x)[0].cpu(), expected)


@on_the_simulated_device
@pytest.mark.parametrize("length", [5, 100, LONG])
def test_the_kernels_assert_that_q_is_in_range(length):
    for wrong in (-1e-9, 1.5, math.nan):
        with pytest.raises(RuntimeError, match=r"q values must be in the range \[0, 1\]"):
            dw.quantile(random((length,)), tensor([0.5, wrong]))


@on_the_simulated_device
@pytest.mark.parametrize(
    ("expression", "shape", "forward", "backward"),
    [
        ("median(x)", (2**28,), 4, 3),
        ("median(x, 1).values", (2**14, 2**13), 1, 2),
        ("median(x, 1).values", (2**10, 2**18), 1, 2),
        ("median(x, 0).values", (2**20, 2**6), 5, 2),
        ("quantile(x, 0.99)", (2**28,), 4, 3),
        ("quantile(x, q)", (2**28,), 5, 3),
        ("rolling(x, 5, 1).median()", (2**10, 2**18), 1, 2),
        ("rolling(x, 8192, 0).median()", (2**20, 2**8), 1, 2),
    ],
)
def test_launches(expression, shape, forward, backward):
    emulation.configure(1, real_tuning=True)
    with simulated.counting_only():
        given = {"x": torch.empty(shape, device=DEVICE), "q": torch.empty(16, device=DEVICE)}
        with simulated.recording() as of_forward:
            eval(expression, vars(dw) | given)
        given["x"].requires_grad_()
        result = eval(expression, vars(dw) | given)
        grad = torch.empty_like(result)
        with simulated.recording() as of_backward:
            torch.autograd.grad(result, given["x"], grad)
    assert (len(of_forward), len(of_backward)) == (forward, backward)
