"""The decompositions of moving sums, means and variances: their size, and the kernels' bounds."""

import math
from functools import partial

import pytest
import torch

import dimwise as dw
from extent_checks import MOVING, check_moving, each_moving_method, gradients, moving_function
from functions import Calling, Decomposing
from lowering import in_onnx, lowered
from reference import assert_accurate, moving
from tensors import assert_identical, random, tensor, with_gaps

pytestmark = pytest.mark.filterwarnings("ignore")

nan, inf = math.nan, math.inf
SUMS = ("count", "sum", "mean", "var", "std")
each_precision = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


@each_moving_method(among=SUMS)
@each_precision
def test_a_result_depends_only_on_what_it_covers(extent, statistic, dtype):
    huge = 1e150 if dtype == torch.float64 else 1e18
    x = with_gaps(random((40, 9), dtype))
    x[:, 0] += 1e6
    x[:, 1], x[:, 2] = x[:, 1] * huge, x[:, 2] / huge
    x[0, 3], x[9, 4], x[9, 5], x[3:, 6], x[5:30, 7], x[:7, 8] = 1e9, huge, inf, 0.3, nan, nan
    with Decomposing():
        for skipna in (True, False):
            check_moving(MOVING[extent](x, dim=0, skipna=skipna), statistic)


@pytest.mark.parametrize("statistic", ["sum", "mean", "var"])
@pytest.mark.parametrize(
    "extent",
    [
        dw.expanding,
        partial(dw.rolling, window=1000, min_periods=1),
        partial(dw.ewm, alpha=0.002),
        partial(dw.ewm, alpha=0.5, ignore_na=True, min_periods=3),
        partial(dw.ewm, alpha=0.999),
        partial(dw.ewm, alpha=0.1, adjust=False),
        partial(dw.ewm, alpha=1e-7, adjust=False),
    ],
    ids=["expanding", "rolling", "slow", "fast", "abrupt", "unadjusted", "slow unadjusted"],
)
def test_long_lines(extent, statistic):
    if statistic == "sum" and "adjust" in getattr(extent, "keywords", ()):
        statistic = "std"  # An unadjusted ewm has no sum.
    x = with_gaps(random((20_001, 3), torch.float64))
    x[:, 0] += 1e12
    x[0, 1], x[:, 2] = 1e4, x[:, 2].sign() * 0.1 + 0.2
    with Decomposing():
        check_moving(extent(x, dim=0), statistic)


@pytest.mark.parametrize("window", [1, 2, 3, 12, 13, 14, 40, 10**15])
@pytest.mark.parametrize("center", [False, True])
def test_windows_of_any_length(window, center):
    x = with_gaps(random((2, 13, 3), torch.float64))
    windows = partial(dw.rolling, window=window, dim=1, min_periods=0, center=center)
    with Decomposing():
        for statistic in SUMS:
            check_moving(windows(x), statistic, **{"correction": 0.5} if statistic == "var" else {})
            assert getattr(windows(x[:, :0]), statistic)().shape == (2, 0, 3)


@each_moving_method(("rolling", "centred", "expanding"), ("sum", "mean", "std"))
def test_a_line_that_passes_through_every_scale(extent, statistic):
    sizes = torch.linspace(-1000, 1020, 120, dtype=torch.float64).exp2()
    x = random((120,), torch.float64)
    x = x * sizes.to(x.device)
    with Decomposing():
        check_moving(MOVING[extent](torch.stack([x, x.flip(0)]), dim=1), statistic)


@pytest.mark.parametrize("extent", MOVING)
def test_constants(extent):
    values = tensor([0.1, -1 / 3, 1.7e308, 7e-320], torch.float64)
    x = with_gaps(values.expand(50, 4).contiguous())
    for statistic, wanted in (("mean", values), ("var", values * 0)):
        function = moving_function(extent, statistic, 0)
        with Decomposing():
            found = function(x)
        assert_identical(found, torch.where(function(x).isnan(), nan, wanted))


@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.parametrize("skipna", [True, False])
def test_an_ewm_variance_near_the_top_of_the_range(adjust, skipna):
    x = random((300, 2), torch.float64).sign()
    x[200, 1] = nan
    weighted = partial(dw.ewm, alpha=0.1, dim=0, adjust=adjust, skipna=skipna)
    expected = weighted(x).var() * 2.0**1020
    with Decomposing():
        found = weighted(x * 2.0**510).var()
    torch.testing.assert_close(found, expected, rtol=1e-13, atol=0, equal_nan=True)


@pytest.mark.parametrize("extent", [dw.expanding, partial(dw.rolling, window=50)])
def test_a_variance_whose_sum_of_squares_overflows(extent):
    x = random((300, 2), torch.float64).sign() * 2.0**511
    with Decomposing():
        check_moving(extent(x, dim=0), "var")


@pytest.mark.parametrize("adjust", [True, False])
def test_ewm_across_a_gap_and_after_an_infinity(adjust):
    with Decomposing():
        weighted = dw.ewm(tensor([10, *[nan] * 3000, 12], torch.float64), alpha=0.5, adjust=adjust)
        assert weighted.var()[-1].item() == pytest.approx(2, rel=1e-15)
        assert weighted.mean()[-2] == 10
        assert dw.ewm(tensor([inf] + [1] * 3000), alpha=0.5, adjust=adjust).mean().eq(inf).all()


@each_moving_method(("centred", "expanding", "ewm"), ("mean", "std"))
def test_gradients_of_a_lowered_program(extent, statistic):
    x = with_gaps(random((12, 3), torch.float32 if extent == "ewm" else torch.float64))
    x[:6, 0], x[-1, 1] = 0.1, inf

    def function(x):
        return moving_function(extent, statistic, 0)(x)[:-2]

    module = lowered(Calling(function), (x,)).module()
    torch.testing.assert_close(gradients(lambda x: module((x,)), [x]), gradients(function, [x]))


@pytest.mark.parametrize("extent", ["centred", "expanding"])
def test_the_gradient_of_a_lowered_deviation_is_blind_to_scale(extent):
    x, function = random((12, 3), torch.float64), moving_function(extent, "std", 0)
    module = lowered(Calling(function), (x,)).module()
    for exponent in (-900, -480, -470, -140, -123, 470, 490, 900):
        found = gradients(lambda x: module((x,)), [x * 2.0**exponent])
        torch.testing.assert_close(found, gradients(function, [x]))


def of_any_length(function, dtype):
    shapes = (({0: torch.export.Dim("length")},),)
    return lowered(Calling(function), (random((9, 3), dtype).cpu(),), dynamic_shapes=shapes)


def nodes_of(program):
    return sum(node.op == "call_function" for node in program.graph.nodes)


@each_moving_method(("centred", "expanding"), SUMS)
@each_precision
def test_under_100_nodes_at_any_length(extent, statistic, dtype):
    assert nodes_of(of_any_length(moving_function(extent, statistic, 0), dtype)) < 100


def test_under_100_nodes_with_every_option():
    def deviation(x):
        return dw.rolling(x, 1000, 0, skipna=False).std(correction=0.5)

    assert nodes_of(of_any_length(deviation, torch.float64)) < 100


@pytest.mark.parametrize(
    ("statistic", "adjust"),
    [("sum", True), ("mean", True), ("var", True), ("mean", False), ("var", False)],
)
@pytest.mark.parametrize("alpha", [1e-20, 1e-9, 0.1, 0.99, 1])
@each_precision
def test_an_ewm_is_under_100_nodes_whatever_its_alpha(statistic, adjust, alpha, dtype):
    def function(x):
        return getattr(dw.ewm(x, alpha=alpha, dim=0, adjust=adjust), statistic)()

    assert nodes_of(of_any_length(function, dtype)) < 100


@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.parametrize("correction", [0, 0.3, 1, 1.3, 2])
def test_an_ewm_is_under_100_nodes_with_every_option(adjust, correction):
    def function(x):
        return dw.ewm(x, 0, alpha=0.3, adjust=adjust, min_periods=5).var(correction)

    assert nodes_of(of_any_length(function, torch.float64)) < 100


@pytest.mark.parametrize("alpha", [1e-20, 0.03, 0.5, 1])
@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.parametrize("ignore_na", [True, False])
@pytest.mark.parametrize("skipna", [True, False])
def test_every_option_of_an_ewm(alpha, adjust, ignore_na, skipna):
    x = with_gaps(random((300, 4), torch.float64))
    x[:5, 0], x[20:200, 1], x[250, 2], x[:290, 3] = nan, nan, inf, 0.1
    for min_periods in (0, 4):
        options = {"adjust": adjust, "ignore_na": ignore_na, "skipna": skipna}
        weighted = dw.ewm(x, 0, alpha=alpha, min_periods=min_periods, **options)
        with Decomposing():
            check_moving(weighted, "sum" if adjust else "mean")
            check_moving(weighted, "mean")
            for correction in (0, 0.5, 1):
                check_moving(weighted, "var", correction=correction)


def test_float64_of_any_length_in_onnx():
    extents = [
        MOVING["centred"],
        MOVING["expanding"],
        partial(dw.rolling, window=10**12, min_periods=1),
        partial(dw.ewm, alpha=0.7),
        partial(dw.ewm, alpha=1e-7, adjust=False),
    ]
    calls = [(e, s) for e in extents[:3] for s in ("mean", "std")]
    calls += [(e, s) for e in extents[3:] for s in ("mean", "var")]
    run = in_onnx(
        of_any_length(lambda x: [getattr(e(x, dim=0), s)() for e, s in calls], torch.float64)
    )
    for length in (2, 31):
        x = with_gaps(random((length, 3), torch.float64)).cpu() + torch.tensor([0, 1e9, 0])
        for found, (extent, statistic) in zip(run((x,)), calls, strict=True):
            assert_accurate(found, moving.exact(extent(x, dim=0), statistic, range(length)))
