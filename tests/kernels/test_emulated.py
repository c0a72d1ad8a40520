"""What only the emulator can show of the CUDA kernels: their paths, and other schedules."""

import re
from pathlib import Path

import pytest
import torch

import dimwise
import emulation
from extent_checks import (
    check_group_quantile,
    check_groups,
    check_moving,
    check_rolling_quantile,
    groups_of,
)
from op_table import DISTINCT, OPS, each_op, each_op_and_dtype, whole_dim
from parts import in_parts
from tensors import DEVICE, assert_identical, misaligned, random, tensor

pytestmark = pytest.mark.skipif(not emulation.PATH, reason="needs the emulator")

SHAPES = [(70, 9), (5, 2051), (9001,), (2001, 3), (37, 44), (701, 8)]


def take_every_path_of_moving_scans():
    for shape in ((9001,), (70, 9)):
        x = random(shape)
        x[40] = torch.nan
        for statistic in ("var", "max", "skew"):
            getattr(dimwise.expanding(x.requires_grad_(), 0), statistic)().nansum().backward()


def take_every_path_of_selection():
    for window in (5, 99):
        check_rolling_quantile(dimwise.rolling(random((200,)), window), 0.5)
        dimwise.rolling(random((200,)).requires_grad_(), window).median().nansum().backward()
        check_moving(dimwise.rolling(random((200,)), window), "rank")
    check_group_quantile(groups_of(random((9001,)), "labels", 0, crowded=0.9), 0.5)
    for shape, dim in (((9, 7), 0), ((99, 9), 0), ((40, 3, 50), (0, 2)), ((9001,), 0)):
        OPS["quantile"].check(random(shape), q=tensor([k / 21 for k in range(22)]), dim=dim)
    x = tensor([1.0, 2.0] * 50).requires_grad_()
    (dimwise.quantile(x, 0.5) + dimwise.median(x)).backward()


@pytest.mark.skipif(DEVICE == "cpu", reason="the glue takes some paths only for a GPU's tensors")
def test_every_path_is_reached(monkeypatch):
    for op in (OPS[name] for name in ("var", "cumsum directed", "diff", "gradient")):
        for shape in SHAPES:
            for x in (op.input(shape), misaligned(op.input(shape)), op.input(shape, torch.int8)):
                for options in op.calls(x):
                    op.check(x, **options)
    OPS["var"].check(random((40, 3, 50)), dim=(0, 2))
    OPS["var"].check(random((40, 300, 2, 2))[..., 0], dim=(0, 2))
    OPS["var"].check(random((20_001,)))
    OPS["var"].check(random((1003, 63)), dim=0)
    OPS["diff"].check(random((40, 320)), n=2, dim=0)
    dimwise.gradient(random((9, 70)), periodic=[True, False])
    for setting in ("one-pass", "two-pass"):
        monkeypatch.setenv("DIMWISE_CUDA_SCAN", setting)
        for shape in ((3, 2051), (1, 2051)):
            OPS["cumsum"].check(random(shape), dim=1)
    for function in (dimwise.var, dimwise.cumsum):
        in_parts(function, random((9, 5)), 0)
    dimwise.nancumprod(random((2051,)).requires_grad_(), 0).sum().backward()
    dimwise.linear_recurrence(random((70,)).requires_grad_(), random((40, 70)), 1).sum().backward()
    weights = random((3,)).requires_grad_()
    dimwise.sum(random((9000, 3)), 1, dtype=torch.float16, weights=weights).sum().backward()
    check_moving(dimwise.rolling(random((3000,)), 2000, min_periods=1), "mean")
    for statistic in ("sum", "count"):
        check_moving(dimwise.rolling(random((50, 16)), 20, 0), statistic)
    for statistic in ("mean", "max"):
        getattr(dimwise.rolling(random((900,)).requires_grad_(), 400), statistic)().sum().backward()
    for method in ("sum", "cumsum"):
        check_groups(groups_of(random((70, 2, 60)), "labels", (0, 2), crowded=0.9), method)
    check_groups(groups_of(random((900, 9)), "labels", 0, 300, crowded=0.9), "sum")
    check_groups(groups_of(random((900,)), "labels", 0), "softmax")
    groups_of(random((9001,)).requires_grad_(), "offsets", 0).cumprod().nansum().backward()
    dimwise.rolling(random((300,)).requires_grad_(), 200, times=tensor(range(300))).sum()[
        -1
    ].backward()
    halflife = tensor(9.0).requires_grad_()
    dimwise.ewm(random((300,)), halflife=halflife).mean().sum().backward()
    state = dimwise.State()
    for tick in random((3,)).split(1):
        dimwise.rolling(tick, 2).sum(state=state)
    take_every_path_of_moving_scans()
    take_every_path_of_selection()
    sources = (Path(__file__).parents[2] / "csrc").rglob("*.*")
    marked = {name for file in sources for name in re.findall(r'PATH\("(.+)"\)', file.read_text())}
    assert marked == emulation.paths_reached()


def test_multiply_and_add_round_once_as_on_a_card():
    # (1 + e)(1 - e) - 1, whose product alone would round to 1.
    e = 2.0**-30
    terms = tensor([1 - e, -1], torch.float64)
    assert dimwise.linear_recurrence(1 + e, terms, 0)[1] == -e * e


@each_op(whole_dim(DISTINCT))
def test_bits_do_not_depend_on_the_schedule(op):
    for shape in SHAPES:
        x = op.input(shape, torch.float64)
        for options in op.calls(x):
            first = op(x, **options)
            for seed in range(1, 5):
                emulation.configure(seed)
                assert_identical(op(x, **options), first)


@each_op_and_dtype(whole_dim(DISTINCT), (torch.bfloat16, torch.float32))
@pytest.mark.parametrize("shape", [(100_003,), (30_001, 2), (1100, 132), (9, 9001)], ids=str)
def test_with_the_tuning_of_a_real_card(op, dtype, shape):
    emulation.configure(1, real_tuning=True)
    x = op.input(shape, dtype)
    for options in op.calls(x):
        op.check(x, **options)
