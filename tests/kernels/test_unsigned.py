"""uint16, uint32 and uint64, over their whole range. torch has few ops for them to compare with."""

import contextlib

import pytest
import torch

import dimwise as dw
from op_table import FILLS, INDEXED_AMONG_TIES, OPS, ROUTED, WHOLE_DIM, as_out, described, each_op
from tensors import (
    UNSIGNED,
    as_tuple,
    as_unsigned,
    assert_identical,
    permuted,
    random,
    strided,
    tensor,
)

FOR_INTEGERS = [op for op in WHOLE_DIM if torch.int16 in op.dtypes]
F32, F64 = torch.float32, torch.float64


@pytest.fixture(params=UNSIGNED, ids=str)
def dtype(request):
    return request.param


def cases(op, dtype, shape):
    """(x, options, the op's results for the signed dtype), with prepend and append unsigned too."""
    signed = op.input(shape, UNSIGNED[dtype])
    for options in op.calls(signed):
        converted = {name: as_unsigned(value, dtype) for name, value in options.items()}
        yield as_unsigned(signed, dtype), converted, as_tuple(op(signed, **options))


def below_top(distances, dtype):
    return tensor([torch.iinfo(dtype).max - distance for distance in distances], dtype)


@each_op(FOR_INTEGERS)
def test_every_op(op, dtype):
    for x, options, signed in cases(op, dtype, (19, 70)):
        exact = op.exact(x, **options)
        for view in (x, permuted(x, (1, 0)), strided(x)):
            results = as_tuple(op(view, **options))
            op.assert_right(results, exact, f"{view.stride()} {described(options)}")
        outs = [strided(torch.zeros_like(result)) for result in results]
        op.assert_right(op(x, **options, out=as_out(outs)), exact, f"out {described(options)}")

        keeps_dtype = op.name in ("diff", *FILLS, *INDEXED_AMONG_TIES) or (
            op.name.endswith(("max", "min")) and "arg" not in op.name
        )
        assert results[0].dtype == (dtype if keeps_dtype else signed[0].dtype)
        if op.is_in_torch:
            with contextlib.suppress(RuntimeError):  # most of them
                assert results[0].dtype == as_tuple(op.in_torch(x, **options))[0].dtype


@each_op([OPS[name] for name in ("var_mean", "sum", "max", "aminmax", "cumsum", "cummax")])
def test_a_line_that_is_cut_up(op, dtype):
    for x, options, _ in cases(op, dtype, (70_001,)):
        op.check(x, **options)


@each_op([OPS[name] for name in ("aminmax", "max", "min", "nanargmax", "cummax", "cummin")])
def test_order_is_exact(op, dtype):
    """Among neighbours at the bottom of the range, across its middle and at its top."""
    top = torch.iinfo(dtype).max
    steps = random((3, 50), torch.uint8).remainder(8).tolist()
    starts = (0, top // 2 - 3, top - 7)
    x = tensor([[start + s for s in row] for start, row in zip(starts, steps, strict=True)], dtype)
    for view in (x, tensor(0, dtype).expand(3, 50), tensor(top, dtype).expand(3, 50)):
        for options in op.calls(view):
            op.check(view, **options)


def test_sums_and_products_wrap_in_int64_as_in_torch(dtype):
    x = below_top([0, 2, 4, 6, 8], dtype)
    for name in ("sum", "nansum", "prod", "cumsum", "cumprod"):
        assert_identical(getattr(dw, name)(x, 0), getattr(torch, name)(x, 0))
    assert_identical(dw.trace(x.expand(5, 5)), torch.sum(x))


def test_as_dtype_or_out_they_wrap_in_their_own_range(dtype):
    x = below_top([0, 2, 4], dtype)  # which are -1, -3 and -5
    for given in (x, tensor([-1, -3, -5], torch.int8)):
        for function, expected in (
            (dw.sum, below_top([8], dtype)[0]),
            (dw.prod, below_top([14], dtype)[0]),
            (dw.cumsum, below_top([0, 3, 8], dtype)),
        ):
            assert_identical(function(given, 0, dtype=dtype), expected)
            assert_identical(function(given, 0, out=torch.empty_like(expected)), expected)
    assert_identical(dw.cumsum_(x, 0), below_top([0, 3, 8], dtype))
    with pytest.raises(RuntimeError, match="floating point or complex"):
        dw.mean(x, dtype=dtype)


def test_casts_keep_the_upper_half_of_the_range(dtype):
    large = 0.75 * 2.0 ** torch.iinfo(dtype).bits
    x = tensor([int(large), 0], dtype)
    assert_identical(dw.sum(tensor([large, 0.5], F64), dtype=dtype), x[0])
    for wider in (F32, F64, torch.complex128):
        assert_identical(dw.cumsum(x, 0, dtype=wider), tensor([large, large], wider))
    assert_identical(dw.mean(x), tensor(large / 2))
    assert_identical(dw.std(x, correction=0, out=tensor(0.0, F64)), tensor(large / 2, F64))
    assert_identical(dw.diff(x, out=tensor([0.0], F64)), tensor([large / 3], F64))


def test_diff_wraps(dtype):
    x = below_top([0, 1, 0], dtype)
    top = x[0].item()
    assert_identical(dw.diff(x), tensor([top, 1], dtype))
    assert_identical(dw.diff(x, prepend=0, append=x[:1]), tensor([top, top, 1, 0], dtype))
    assert_identical(dw.diff(x, append=top), tensor([top, 1, 0], dtype))
    assert_identical(dw.diff(tensor([0.0], F64), prepend=x[:1]), tensor([-float(top)], F64))


def test_gradient_never_wraps(dtype):
    top = torch.iinfo(dtype).max
    assert_identical(dw.gradient(below_top([0, 3, 4], dtype)), tensor([-3.0, -2, -1]))
    assert_identical(dw.gradient(tensor([top, 0], dtype)), tensor([-float(top)] * 2))
    op, middle = OPS["gradient"], top // 2
    for at in (
        [top - 7, top - 4, top - 3, top],
        [middle + 3, middle + 1, middle, 0],
        [0, 1, 5, top],
    ):
        spacing = [tensor(at, dtype)]
        for x in (below_top([0, 9, 4, 30], dtype), random((4,), F64)):
            op.check(x, spacing=spacing, edge_order=2)


def test_as_the_other_arguments_of_a_derivative(dtype):
    x = random((4,), F64).requires_grad_()
    counts, near_top = tensor([1, 40_000, 0, 3], dtype), below_top([9, 7, 4, 0], dtype)

    def gradients(weights, coordinates):
        results = (
            dw.sum(x, weights=weights),
            dw.nanvar(x, weights=weights),
            dw.var(x, aweights=weights),
            dw.linear_recurrence(weights, x, 0)[-1],
            dw.gradient(x, spacing=[coordinates])[0].square().sum(),
        )
        return [torch.autograd.grad(result, x) for result in results]

    expected = gradients(counts.double(), tensor([0, 2, 5, 9], F64))
    torch.testing.assert_close(gradients(counts, near_top), expected)


@each_op([OPS[f"{name} weighted"] for name in ("sum", "mean", "nanmean", "var_mean")])
def test_as_weights(op, dtype):
    weights = as_unsigned(random((5, 40), UNSIGNED[dtype], seed=1), dtype)
    for other in (F32, F64, torch.bool, torch.int8, *UNSIGNED):
        if (op.name, dtype, other) == ("sum", torch.uint64, torch.int8):  # which is refused
            continue
        x = random((5, 40), torch.uint8).to(other)
        op.check(x, dim=1, weights=weights)


@each_op([op for op in FOR_INTEGERS if op in ROUTED])
def test_enable_leaves_them_to_torch(op, dtype):
    def outcome(x, options):
        try:
            return op.in_torch(x, **options)
        except RuntimeError as error:
            return str(error)

    for x, options, _ in cases(op, dtype, (3, 9)):
        before = outcome(x, options)
        with dw.enabled(op.name):
            after = outcome(x, options)
        if isinstance(before, str):
            assert after == before
        else:
            assert_identical(after, before)


@pytest.mark.parametrize("dtype", [torch.uint32, torch.int32], ids=str)
@pytest.mark.parametrize("function", [dw.sum, dw.nansum])
@pytest.mark.parametrize("result", [None, torch.complex128], ids=str)
def test_the_gradient_of_a_weight_is_the_whole_integer(function, dtype, result):
    weights = tensor([1.0], F64).requires_grad_()
    function(tensor([2**24 + 1], dtype), weights=weights, dtype=result).real.backward()
    assert weights.grad == 2**24 + 1


@pytest.mark.parametrize(
    ("dtype", "other", "promoted"),
    [
        (torch.uint16, torch.int8, torch.int32),
        (torch.uint16, torch.int64, torch.int64),
        (torch.uint32, torch.int8, torch.int64),
        (torch.uint16, torch.uint32, torch.uint32),
    ],
    ids=str,
)
def test_promotion_beside_another_integer(dtype, other, promoted):
    x, edge = tensor([5, 9], dtype), tensor([2], other)
    assert_identical(dw.diff(x, prepend=edge), tensor([3, 4], promoted))
    assert_identical(dw.diff(x, prepend=edge[0]), tensor([3, 4], dtype))


def test_uint64_beside_a_signed_tensor_never_wraps():
    large, signed = tensor([2**63 + 2**20, 2**63], torch.uint64), tensor([1, -2], torch.int16)
    for call in (
        lambda: dw.diff(large, prepend=signed),
        lambda: dw.diff(signed, append=large),
        lambda: dw.diff(signed, append=large[0]),
        lambda: dw.diff(signed.to(torch.uint8), prepend=large, append=signed),
        lambda: dw.sum(large, weights=signed),
        lambda: dw.nansum(signed, weights=large),
    ):
        with pytest.raises(RuntimeError, match=r"both a uint64 and a signed tensor; .*convert"):
            call()
    assert dw.sum(large, weights=signed, dtype=F64) == 2.0**20 - 2.0**63
    for function in (
        lambda a, b: dw.mean(a, weights=b.abs() if b.is_signed() else b),
        lambda a, b: dw.var(a, weights=b.abs() if b.is_signed() else b),
        lambda a, b: dw.gradient(a, spacing=[b])[0],
        lambda a, b: dw.linear_recurrence(a, b, 0),
        dw.covariance,
        dw.trapezoid,
    ):
        for a, b in ((large, signed), (signed, large)):
            expected = function(a.double(), b.double()).float()
            torch.testing.assert_close(function(a, b), expected)
