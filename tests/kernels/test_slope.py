"""What is particular to `slope`: its default operand, and operands of very different sizes."""

import math

import numpy as np
import pytest
import torch

import dimwise as dw
from extent_checks import MOVING, gradients
from tensors import assert_identical, random, tensor, with_gaps

SLOPES = {
    **{name: lambda x, y, d, make=make: make(x, dim=d).slope(y) for name, make in MOVING.items()},
    "groups": lambda x, y, d: dw.groupby(x, tensor([0, 1] * 6), d).slope(y),
    "whole": dw.slope,
}
each_slope = pytest.mark.parametrize("slope", SLOPES.values(), ids=SLOPES)


def test_as_numpy_fits_a_line():
    x = with_gaps(random((50,), torch.float64))
    steps = np.flatnonzero(~x.isnan().cpu())
    fitted = np.polyfit(steps, x.cpu().numpy()[steps], 1)[0]
    assert dw.slope(x).item() == pytest.approx(fitted, rel=1e-12)
    assert dw.expanding(x).slope()[-1].item() == pytest.approx(fitted, rel=1e-12)


@each_slope
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64, torch.int16])
def test_other_is_the_position_by_default(slope, dtype):
    x = random((2, 12, 3), dtype)
    expected = slope(x, tensor(range(12))[:, None], 1)
    assert expected.dtype == (dtype if dtype.is_floating_point else torch.float32)
    for dim in (1, -2):
        torch.testing.assert_close(slope(x, None, dim), expected, equal_nan=True)
    named = slope(dw.Named(x, ("a", "time", "b")), None, "time")
    torch.testing.assert_close(named.tensor, expected, equal_nan=True)


@pytest.mark.cpu_only("compiles")
def test_the_default_compiles_for_any_length():
    def slopes(x):
        return dw.slope(x, dim=0), dw.rolling(x, 3, 0).slope()

    compiled = torch.compile(slopes, backend="aot_eager", fullgraph=True, dynamic=True)
    for x in (random((9, 2)), random((30, 2))):
        torch.testing.assert_close(compiled(x), slopes(x), equal_nan=True)


def test_positions_need_one_dim():
    x = random((4, 5))
    for call in (
        lambda: dw.slope(x),
        lambda: dw.slope(x, dim=(0, 1)),
        lambda: dw.groupby(x, x.long() * 0, (0, 1), 1).slope(),
    ):
        with pytest.raises(ValueError, match="needs other, or one dim"):
            call()
    with pytest.raises(IndexError, match="dim must be in"):
        dw.slope(x, dim=2)
    assert dw.slope(x[0, 0]).isnan()
    assert dw.slope(x[:0], dim=0).isnan().all()


@each_slope
def test_beside_a_constant(slope):
    x, constant = random((12,)), tensor([0.1] * 12)
    assert slope(x, constant, 0).isnan().all()
    assert (slope(constant, x, 0).nan_to_num(0) == 0).all()
    for create_graph in (False, True):
        found = gradients(lambda x, y: slope(x, y, 0), [x, constant], create_graph)
        assert_identical(found, [torch.zeros_like(x)] * 2)


@each_slope
@pytest.mark.parametrize(("of_x", "of_y"), [(600, 300), (-300, -600), (400, -200), (-400, 200)])
def test_operands_of_very_different_sizes(slope, of_x, of_y):
    near = [(random((12, 3), torch.float64, seed) * 64).round() for seed in (0, 1)]
    far = [near[0] * 2.0**of_x, near[1] * 2.0**of_y]

    def function(x, y):
        return slope(x, y, 0)

    found = function(*far), *gradients(function, far)
    expected = function(*near), *gradients(function, near)
    exponents = of_x - of_y, -of_y, of_x - 2 * of_y
    for actual, wanted, exponent in zip(found, expected, exponents, strict=True):
        bound = 1e-12 * wanted.nan_to_num(0).abs().max().item()
        assert 0 < bound < math.inf
        torch.testing.assert_close(
            actual * 2.0**-exponent, wanted, rtol=0, atol=bound, equal_nan=True
        )
