"""The CPU's window engine: every result and gradient, against those of unfolded windows."""

import math
from random import Random

import pytest
import torch

import dimwise as dw
import emulation
from extent_checks import check_moving, operands, rolled
from tensors import assert_identical, layouts, misaligned, random, with_gaps

pytestmark = [
    pytest.mark.cpu_only("a GPU has another engine"),
    pytest.mark.skipif(bool(emulation.PATH), reason="a GPU has another engine"),
]

DENSE = ("sum", "mean", "var", "std", "cov", "corr", "slope", "skew", "kurtosis", "min", "max")
each_precision = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def of_windows(statistic, x, y, present):
    """The statistic along the last dim, of the values that are present."""
    n = present.sum(-1)
    if statistic in ("min", "max"):  # These overloads send the gradient to the first index.
        absent = math.inf if statistic == "min" else -math.inf
        return getattr(x.where(present, absent), statistic)(-1).values
    if statistic in ("sum", "mean"):
        return x.where(present, 0).sum(-1) / (n if statistic == "mean" else 1)
    dx, dy = (
        (v - v.where(present, 0).sum(-1, True) / n[..., None]).where(present, 0) for v in (x, y)
    )
    xx, yy, xy = ((a * b).sum(-1) for a, b in ((dx, dx), (dy, dy), (dx, dy)))
    formulas = {
        "var": lambda: xx / (n - 1),
        "std": lambda: (xx / (n - 1)) ** 0.5,
        "cov": lambda: xy / (n - 1),
        "corr": lambda: xy / (xx * yy).sqrt(),
        "slope": lambda: xy / yy,
        "skew": lambda: dx.pow(3).sum(-1) / xx**1.5 * n * (n - 1.0).double().sqrt() / (n - 2),
        "kurtosis": lambda: (
            ((n + 1) * n * dx.pow(4).sum(-1) / xx**2 - 3 * (n - 1)) * (n - 1) / ((n - 2) * (n - 3))
        ),
    }
    return formulas[statistic]()


def unfolded(statistic, inputs, window, dim, options):
    """What `rolled` gives, by torch's ops in float64."""
    inputs = [x.double().detach().requires_grad_() for x in inputs]
    after = (window - 1) // 2 if options.get("center") else 0

    def windows(x, padding):
        lines = x.movedim(dim, -1)
        padded = torch.nn.functional.pad(lines, (window - 1 - after, after), value=padding)
        return padded.unfold(-1, window, 1).movedim(-2, dim)

    x, y = windows(inputs[0], math.nan), windows(inputs[-1], math.nan)
    present = ~(x.isnan() | y.isnan())
    is_defined = present.sum(-1) >= options.get("min_periods", window)
    if not options.get("skipna", True):
        is_defined &= ~(windows(inputs[0], 0) + windows(inputs[-1], 0)).isnan().any(-1)
    x, y = (each[is_defined].nan_to_num() for each in (x, y))
    values = of_windows(statistic, x, y, present[is_defined])
    results = torch.full_like(inputs[0], math.nan).index_put((is_defined,), values)
    grad = random(results.shape, torch.bfloat16, seed=7).double()
    return [results, *torch.autograd.grad(results, inputs, grad)]


def check(statistic, inputs, window, dim, **options):
    found = rolled(statistic, inputs, window, dim, options)
    expected = unfolded(statistic, inputs, window, dim, options)
    for actual, wanted in zip(found, expected, strict=True):
        torch.testing.assert_close(
            actual.double(),
            wanted,
            rtol=max(torch.finfo(actual.dtype).eps, 1e-11),
            atol=1e-11 * max(wanted.nan_to_num().abs().max().item(), 1),
            equal_nan=True,
            msg=lambda message: f"{statistic} {window} {options}: {message}",
        )


@pytest.mark.parametrize("statistic", DENSE)
@each_precision
@pytest.mark.parametrize(("shape", "dim"), [((150, 21), 0), ((9, 170), 1), ((701,), 0)], ids=str)
def test_each_statistic(statistic, dtype, shape, dim):
    for window, gaps in [(5, 0), (20, 0.01), (70, 0)]:
        inputs = operands(statistic, shape, dtype, gaps)
        check(statistic, inputs, window, dim)
        check(statistic, inputs, window, dim, min_periods=4, center=True)


@pytest.mark.parametrize("seed", range(150))
def test_random_calls(seed):
    """Blocks of one tile and of many, in every layout, with a few NaN among dense steps."""
    chance = Random(seed)
    window = chance.choice([chance.randint(4, 70), chance.randint(60, 300), 1100])
    others = chance.choice([[], [2], [7], [8], [15], [17], [33], [3, 5], [270], [2, 40]])
    longest = 1_500_000 // (window * math.prod(others))
    length = chance.randint(window // 2, max(longest, window + 9)) if longest > window / 8 else 0
    if not length:
        others, length = others[:1] and [3], window + chance.randint(0, 500)
    dim = chance.randint(0, len(others))
    shape = (*others[:dim], length, *others[dim:])
    statistic = chance.choice(DENSE)
    gaps = chance.choice([0, 0, 2 / math.prod(shape), 0.3 / window])
    inputs = operands(statistic, shape, chance.choice([torch.float32, torch.float64]), gaps)
    inputs = [chance.choice(list(layouts(x)))[1] for x in inputs]
    options = {"center": chance.random() < 0.4, "skipna": chance.random() < 0.8}
    if chance.random() < 0.5:
        options["min_periods"] = chance.randint(4, window)
    check(statistic, inputs, window, dim, **options)


@pytest.mark.parametrize("statistic", ["min", "max"])
@pytest.mark.parametrize("window", [2, 3, 9, 70])
def test_ties_and_infinities(statistic, window):
    x = random((300, 17), torch.int8).float() % 3
    x[:, 0], x[:, 1], x[100:200, 2], x[100:200, 3] = -math.inf, math.inf, -math.inf, math.inf
    windows = x.clone().requires_grad_()
    picks = getattr(windows.unfold(0, window, 1), statistic)(-1)
    results, gradient = rolled(statistic, [x], window, 0, {})
    grad = random(x.shape, torch.bfloat16, seed=7)[window - 1 :].float()
    assert_identical(results[window - 1 :], picks.values)
    torch.testing.assert_close(gradient, torch.autograd.grad(picks.values, windows, grad)[0])
    indices = getattr(dw.rolling(x, window, 0), f"arg{statistic}")()[window - 1 :]
    assert_identical(indices, picks.indices + torch.arange(len(indices))[:, None])


@pytest.mark.parametrize(
    ("shape", "window"), [((150_001,), 40_000), ((7000, 20), 5000), ((30_000, 2), 9000)], ids=str
)
@each_precision
def test_a_window_too_long_to_stay_staged(shape, window, dtype):
    x = random(shape, dtype) + 1000
    for given in (x, with_gaps(x, 1 / x.numel())):
        for statistic in ("mean", "std", "argmax"):
            check_moving(dw.rolling(given, window, 0, min_periods=window // 2), statistic)


@pytest.mark.parametrize("window", [2, 3, 4, 5, 7, 12, 33, 64, 65, 200, 1000])
@pytest.mark.parametrize("shape", [(1500, 40), (20_000,)], ids=str)
def test_float64_beside_steps_and_trends(window, shape):
    """The pivot is then as far from a window's mean as it can be."""
    steps = torch.arange(shape[0], dtype=torch.float64).view(-1, *[1] * (len(shape) - 1))
    noise = random(shape, torch.float64)
    for x in (steps * 0.1 + noise / 100, (steps // (window * 3 // 4 + 1) % 2) * 1e4 / 3 + noise):
        for statistic in ("var", "kurtosis"):
            check_moving(dw.rolling(x, window, 0), statistic)
        check_moving(dw.rolling(x, window, 0), "cov", x + noise.flip(0))


@pytest.mark.parametrize("statistic", ["var", "corr", "skew"])
@pytest.mark.parametrize("size", [2.0**-900, 2.0**900, math.inf])
def test_gradients_of_any_size(statistic, size):
    inputs = [x.requires_grad_() for x in operands(statistic, (50, 8), torch.float64, gaps=0)]
    scaled = [x * 2.0 ** (90 if (size < 1) == (statistic != "var") else -90) for x in inputs]
    results = getattr(dw.rolling(scaled[0], 6, 0), statistic)(*scaled[1:])
    grad = torch.zeros_like(results).index_fill_(0, torch.tensor([20]), 1)
    plain, found = (
        torch.autograd.grad(results, scaled[0], grad.where(grad == 0, k), retain_graph=True)[0]
        for k in (1, size)
    )
    assert not found[:15].any()
    assert not found[21:].any()
    if size < math.inf:
        torch.testing.assert_close(found / size, plain, rtol=1e-11, atol=0)


@pytest.mark.parametrize("statistic", ["mean", "std", "corr", "max"])
@each_precision
@pytest.mark.parametrize("shape", [(100_003,), (10_001, 3), (700, 331)], ids=str)
def test_the_same_bits_wherever_the_path_changes(statistic, dtype, shape, set_threads):
    inputs = operands(statistic, shape, dtype, gaps=5 / math.prod(shape))
    for window, options in [(20, {}), (90, {"min_periods": 4})]:
        set_threads(1)
        first = tuple(rolled(statistic, inputs, window, 0, options))
        set_threads(5)
        moved = [misaligned(x) for x in inputs]
        assert_identical(tuple(rolled(statistic, moved, window, 0, options)), first)


@pytest.mark.parametrize(("shape", "dim"), [((4100, 2064), 0), ((1030, 8200), 1)], ids=str)
def test_results_and_gradients_that_outgrow_the_cache(shape, dim):
    """Only those are written with non-temporal stores, so a part of the lines is the reference."""
    x, grad = random(shape), random(shape, seed=7)
    for extent, statistic in [
        (lambda x: dw.rolling(x, 20, dim), "std"),
        (lambda x: dw.rolling(x, 90, dim), "mean"),
        (lambda x: dw.rolling(x, 9, dim), "argmax"),
        (lambda x: dw.ewm(x, dim, span=20), "mean"),
    ]:
        found = []
        for part in (lambda t: t, lambda t: t.narrow(1 - dim, -40, 40)):
            given = part(x).detach().requires_grad_()
            results = getattr(extent(given), statistic)()
            found.append([results])
            if results.requires_grad:
                found[-1] += torch.autograd.grad(results, given, part(grad))
        whole = [each.narrow(1 - dim, -40, 40) for each in found[0]]
        torch.testing.assert_close(whole, found[1], equal_nan=True)
