"""What out= checks, and that a refused call writes nothing."""

import warnings

import pytest
import torch

import dimwise as dw
from op_table import OPS, as_out, each_op
from tensors import as_tuple, assert_identical, random

SEVERAL_RESULTS = [OPS[name] for name in ("var_mean", "std_mean", "aminmax", "gradient")]


def prepare(op):
    x = op.input((4, 5))
    options = {} if op.name == "gradient" else next(op.calls(x))
    expected = as_tuple(op(x, **options))
    return x, options, expected, [torch.full_like(result, 7) for result in expected]


def assert_refused(op, x, options, outs, match):
    before = [out.detach().clone() for out in outs]
    as_in_torch = op.name == "aminmax" and match == "share memory" and torch.__version__ >= "2.15"
    with pytest.raises(ValueError if as_in_torch else RuntimeError, match=match):
        op(x, **options, out=as_out(outs))
    assert_identical([out.detach() for out in outs], before)


@each_op()
def test_resizing(op):
    x, options, expected, outs = prepare(op)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_identical(op(x, **options, out=as_out([o.new_empty(0) for o in outs])), expected)
    with pytest.warns(UserWarning, match="An output with one or more elements was resized"):
        assert_identical(op(x, **options, out=as_out([o.new_empty(99) for o in outs])), expected)


@each_op()
def test_version_counter_is_bumped(op):
    x, options, _, outs = prepare(op)
    before = [out._version for out in outs]
    op(x, **options, out=as_out(outs))
    assert all(out._version > version for out, version in zip(outs, before, strict=True))


@each_op()
def test_last_out_is_checked_before_the_first_is_written(op):
    x, options, _, outs = prepare(op)
    *others, last = outs
    if op.name not in ("sum", "prod", "nansum", "nanprod"):  # which compute in any dtype
        wrong = last.float() if last.dtype == torch.bool else last.bool()
        assert_refused(op, x, options, [*others, wrong], "(?i)bool")
    if last.dim() > 0:
        overlapping = last.new_ones(()).expand_as(last)
        assert_refused(op, x, options, [*others, overlapping], "single memory")
    with torch.inference_mode():
        frozen = last.clone()
    assert_refused(op, x, options, [*others, frozen], "inference tensor")
    with pytest.raises(RuntimeError, match="to have device"):
        op(x, **options, out=as_out([*others, last.to("meta")]))
    assert all((out == 7).all() for out in others)


@each_op()
def test_out_refuses_to_lose_a_gradient(op):
    x, options, expected, outs = prepare(op)
    x.requires_grad_()
    assert_refused(op, x, options, outs, "automatic differentiation")
    with torch.no_grad():
        assert_identical(op(x, **options, out=as_out(outs)), expected)
    if op.differentiable:
        outs[0].requires_grad_()
        assert_refused(op, x.detach(), options, outs, "automatic differentiation")


@each_op(SEVERAL_RESULTS)
def test_outs_may_not_share_memory(op):
    x, options, _, (out, _) = prepare(op)
    assert_refused(op, x, options, [out, out], "share memory")
    assert_refused(op, x, options, [out.new_empty(0)] * 2, "share memory")
    room = out.new_zeros(out.numel() + 1)
    assert_refused(op, x, options, [room[1:].view_as(out), room[:-1].view_as(out)], "share memory")


@each_op(SEVERAL_RESULTS)
def test_outs_may_interleave(op):
    x, options, expected, outs = prepare(op)
    assert_identical(op(x, **options, out=torch.stack(outs, -1).unbind(-1)), expected)


def test_out_that_overlaps_itself_without_a_zero_stride():
    out = random((8,)).as_strided((4, 5), (1, 1))
    assert_refused(OPS["cumsum"], random((4, 5)), {"dim": 0}, [out], "single memory location")


def test_gradient_checks_every_dim_first():
    x = random((4, 2))
    outs = [torch.zeros_like(x), torch.zeros_like(x)]
    assert_refused(OPS["gradient"], x, {"edge_order": 2}, outs, "dim 1 has size 2")
    assert_refused(OPS["gradient"], x, {}, outs[:1], "one tensor for each of the 2 dims")


@pytest.mark.parametrize("function", [dw.cumsum_, dw.cumprod_])
def test_in_place_checks(function):
    x = random((4, 5))
    with pytest.raises(RuntimeError, match="dtype must be input's"):
        function(x, 0, dtype=torch.float64)
    with pytest.raises(RuntimeError, match="single memory location"):
        function(x[:1].expand(4, 5), 0)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        function(x.detach().requires_grad_(), 0)
    assert_identical(x, random((4, 5)))
    version = x._version
    assert function(x, 0)._version > version
