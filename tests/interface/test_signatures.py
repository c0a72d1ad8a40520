"""Calls that torch accepts, and calls that it refuses, written once and made to both."""

import numpy as np
import pytest
import torch

import dimwise
import in_torch
from op_table import IN_TORCH, WHOLE_DIM, each_op, each_op_and_dtype
from tensors import DEVICE, as_tuple, assert_identical, layouts, random, tensor

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")


def evaluate(call, library):
    find = in_torch.own if library is torch else lambda name: getattr(dimwise, name)
    names = {name: find(name) for name in dimwise.__all__}
    names.update(torch=torch, np=np, tensor=tensor, x=random((3, 4)), scalar=tensor(2.0))
    names.update(empty=random((0, 3)), counts=random((3, 4), torch.int8), new=names["x"].new_zeros)
    return eval(call, names)


@pytest.mark.parametrize(
    "call",
    [
        "var(x)",
        "var(x, False)",
        "var(x, unbiased=False)",
        "var(x, 1, False, True)",
        "var(x, None, False)",
        "var(x, ())",
        "var(x, keepdim=True)",
        "var(x, [-1, 0], correction=None)",
        "var(x, np.int64(1), correction=np.float32(0.5))",
        "var(x, (np.int32(1),), correction=-1)",
        "var(x, torch.tensor(1), correction=torch.tensor(2.0))",
        "std(a=x, axis=1, keepdims=True)",
        "std(input=x, dim=0, unbiased=False, out=None)",
        "var(x, 1, out=new(3, dtype=torch.float64))",
        "var(x * 1j, 1, out=new(3, dtype=torch.complex64))",
        "var_mean(x, 0, True, True)",
        "std_mean(x * 1j, False)",
        "var(scalar, 0, correction=0)",
        "var_mean(scalar, -1, keepdim=True)",
        "var_mean(empty, 0)",
        "std(empty, 1, keepdim=True)",
        "var(empty)",
        "cumsum(x, axis=-1)",
        "cumsum(x, np.int16(0), dtype=torch.float64)",
        "cumsum(counts, 1)",
        "cumsum(counts > 0, 1)",
        "cumsum(counts, 1, dtype=float)",
        "cumsum(x * 3, 1, out=new(3, 4, dtype=torch.int32))",
        "cumprod(counts, dim=0, dtype=torch.int8)",
        "cumprod(scalar, -1)",
        "cumsum(empty, 0)",
        "cummax(scalar, 0)",
        "cummin(empty, 1)",
        "logcumsumexp(scalar, 0)",
        "logcumsumexp(empty, axis=0)",
        "diff(x, 2, 0, x, x)",
        "diff(x, n=9, axis=0)",
        "diff(x, n=0, prepend=x.double())",
        "diff(empty, dim=0, append=new(2, 3))",
        "diff(x, out=new(3, 3, dtype=torch.float64))",
        "diff(counts, out=new(3, 3, dtype=torch.int64))",
        "gradient(scalar)",
        "gradient(x, dim=())",
        "gradient(x, axis=1, spacing=torch.tensor(2.0))",
        "gradient(x, spacing=(np.float64(2), 3))",
        "gradient(x, spacing=0)",
        "gradient(counts // 4, spacing=2j)",
        "gradient(empty, dim=1)",
        "sum(x, ())",
        "sum(x, None, True)",
        "sum(x, axis=[1], keepdims=True)",
        "sum(x, dtype=bool)",
        "sum(x * 3, 0, dtype=torch.int8)",
        "sum(x * 3, 0, out=new(4).long())",
        "sum(counts, 0, out=new(4).char())",
        "sum(counts > 0, 1, dtype=torch.float16)",
        "sum(empty, 0)",
        "sum(scalar, -1, True)",
        "nansum(counts)",
        "nansum(x.log(), 0, out=new(4).double())",
        "mean(counts, dtype=torch.float64)",
        "mean(x, 0, out=new(4).double())",
        "mean(empty, 0)",
        "nanmean(x.log(), ())",
        "prod(x, 1, True)",
        "prod(counts > 0)",
        "prod(x, dtype=bool)",
        "prod(empty, 0)",
        "count_nonzero(counts, ())",
        "count_nonzero(scalar, 0)",
        "all(x, ())",
        "any(x > 0, ())",
        "all(counts.byte())",
        "all(x > -1, 0, out=new(4).byte())",
        "any(counts.byte(), 0, out=new(4).bool())",
        "any(x * 1j, None, True)",
        "all(empty, 0)",
        "trace(x)",
        "trace(counts)",
        "trace(empty)",
        "amax(x, ())",
        "amax(empty, 1)",
        "amin(counts > 0, 0)",
        "aminmax(x, keepdim=True)",
        "aminmax(x, dim=-1)",
        "argmax(x, keepdim=True)",
        "argmin(scalar, 0, True)",
        "argmax(empty, 1)",
        "max(x)",
        "max(x, out=new(()).double())",
        "max(x, 1, True)",
        "min(scalar, 0)",
        "max(x, -x)",
        "min(x, other=scalar)",
        "max(x, -x, out=new(3, 4))",
        "max(x, 0, out=(new(4), new(4).long())).indices",
        "vector_norm(x=x, dim=())",
        "vector_norm(x * 1j, 3, dtype=torch.complex128)",
        "vector_norm(empty, 0)",
        "vector_norm(empty, torch.inf, 1)",
        "vector_norm(x, torch.nan)",
        "vector_norm(scalar, -2)",
        "norm(x)",
        "norm(x, None)",
        "norm(x, 'fro', (0,))",
        "norm(x, 'nuc')",
        "norm(x, 1, 0, True, new(1, 4))",
        "norm(x, -torch.inf, dtype=torch.float64)",
        "normalize(x)",
        "normalize(x, 1, None)",
        "normalize(x * 0, eps=0.5)",
        "normalize(x, 2, (0, 1), 10)",
        "normalize(x, out=new(3, 4).double())",
        "normalize(scalar, dim=0)",
        "logsumexp(x, (), True)",
        "logsumexp(counts, 0)",
        "logsumexp(empty, 0)",
        "logsumexp(scalar, 0)",
        "logsumexp(x, 0, out=new(4).double())",
        "sqrt(x)",
    ],
)
def test_accepted(call):
    actual, expected = evaluate(call, dimwise), evaluate(call, torch)
    assert type(actual) is type(expected)
    torch.testing.assert_close(actual, expected, equal_nan=True, rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("var([1.0, 2.0])", "'input' must be Tensor, not list"),
        ("var(x, 1, 1)", "'unbiased' must be bool"),
        ("var(x, 1, keepdim=1)", "'keepdim' must be bool"),
        ("var(x, 1.0)", "'dim' must be int or tuple of ints"),
        ("var(x, [0, 1.0])", "not list of int, float"),
        ("var(x, 1, unbiased=True, correction=1)", "not both"),
        ("var(x, correction='1')", "'correction' must be number"),
        ("var(x, correction=1j)", "correction must be a real"),
        ("var(x, dim=0, axis=0)", "multiple values for argument 'dim'"),
        ("var(x, dims=0)", "unexpected keyword"),
        ("std(x, 2)", r"range of \[-2, 1\], but got 2"),
        ("std(x, (1, -1))", "dim 1 appears multiple times"),
        ("var(x, 1, out=new(3, dtype=torch.int64))", "can't be cast"),
        ("var(new([1] * 65), 0)", "up to 64 dims"),
        ("cumsum(x)", "'dim'"),
        ("cumsum(x, 0.0)", "'dim' must be int"),
        ("cumsum(x, True)", "'dim' must be int"),
        ("cumsum(x, [0])", "'dim' must be int"),
        ("cumsum(scalar, 1)", "but got 1"),
        ("cumsum(empty, -3)", "but got -3"),
        ("cumsum(x, 0, dtype='float')", "'dtype' must be torch.dtype"),
        ("cumsum(x, 0, dtype=torch.bool)", "cannot be Bool"),
        ("cumsum(x, 0, dtype=torch.float64, out=new(3, 4))", "to have dtype double"),
        ("cumprod(x, 0, out=3)", "'out' must be Tensor"),
        ("cumprod(x, 0, out=new(1).expand(3, 4))", "single memory location"),
        ("cummax(x * 1j, 0)", "no order"),
        ("cummax(x, 0, out=new(3, 4))", "tuple of 2 Tensors"),
        ("cummin(x, 0, out=(new(3, 4), new(3, 4)))", "to have dtype long"),
        ("logcumsumexp(x, 0, out=new(3, 4).double())", "to have dtype float"),
        ("diff(scalar)", "at least one-dimensional"),
        ("diff(x, n=-1)", "non-negative"),
        ("diff(x, prepend=x[0])", "prepend has 1"),
        ("diff(x, append=x.T)", r"size\(0\) = 4 for append"),
        ("diff(x, prepend='0')", "'prepend' must be Tensor"),
        ("diff(x, out=new(3, 3).long())", "can't be cast"),
        ("gradient(x, dim=2)", "but got 2"),
        ("gradient(scalar, dim=0)", "no dims"),
        ("gradient(x, spacing=[1])", "each of the 2 dims"),
        ("gradient(x, dim=1, spacing=[x])", "one dimension"),
        ("gradient(x, dim=1, spacing='1')", "'spacing' must be number"),
        ("gradient(x, spacing=[x[:, 0], '1'])", "'spacing' must be tuple of numbers"),
        ("gradient(x, edge_order=0)", "Got 0"),
        ("gradient(x[:2], edge_order=2)", "dim 0 has size 2"),
        ("gradient(x > 0)", "bool"),
        ("gradient(x.byte())", "uint8"),
        ("sum(x, 0, dtype=torch.float64, out=new(4))", "to have dtype double"),
        ("sum(x, (0, 0))", "multiple times"),
        ("mean(x, dtype=torch.int64)", "could not infer"),
        ("mean(x, 0, out=new(4).long())", "can't be cast"),
        ("all(x, 0, out=new(4))", "Bool or Byte"),
        ("trace(x[0])", "expected a matrix"),
        ("amax(empty)", "dim to be specified"),
        ("amax(empty, 0)", "non-zero size"),
        ("amin(x * 1j)", "no order"),
        ("amax(x, 0, out=new(4).double())", "to match"),
        ("aminmax(empty)", "no identity"),
        ("aminmax(x, 0)", "positional"),
        ("argmax(empty)", "dim to be specified"),
        ("argmin(x * 1j)", "no order"),
        ("argmax(x, 0, out=new(4).int())", "to have dtype long"),
        ("max(empty)", "dim to be specified"),
        ("max(empty, 0)", "non-zero size"),
        ("min(x * 1j, 0)", "no order"),
        ("max(x, 0, out=new(4))", "tuple of 2"),
        ("vector_norm(counts)", "floating point or complex"),
        ("vector_norm(x, dtype=torch.float16)", "without narrowing"),
        ("vector_norm(x, dtype=torch.complex64)", "should be real"),
        ("vector_norm(x, 1j)", "ord must be a real"),
        ("vector_norm(empty, -1)", "identity"),
        ("vector_norm(x, None)", "'ord' must be number"),
        ("norm(x, 2, out=new(()).double())", "to have dtype float"),
        ("normalize(x[0])", "but got 1"),
        ("logsumexp(x, 0, out=new(4).long())", "can't be cast"),
    ],
)
def test_refused(call, cause):
    with pytest.raises(Exception) as theirs:  # noqa: PT011
        evaluate(call, torch)
    with pytest.raises(theirs.type, match=cause) as ours:
        evaluate(call, dimwise)
    assert call.partition("(")[0] in str(ours.value)


def test_too_few_coordinates_is_an_error():
    with pytest.raises(RuntimeError, match="3 coordinates for dim 0, which has 5 values"):
        dimwise.gradient(random((5,)), spacing=[tensor([0.0, 1, 2])])


@each_op(IN_TORCH)
def test_result_is_contiguous_whenever_torch_s_is(op):
    for shape in ((3, 4, 5), (3, 1, 2), (2, 3, 2, 4)):
        x = op.input(shape)
        for _, view in layouts(x):
            for options in op.calls(x):
                pairs = zip(
                    as_tuple(op(view, **options)),
                    as_tuple(op.in_torch(view, **options)),
                    strict=True,
                )
                assert all(ours.is_contiguous() or not its.is_contiguous() for ours, its in pairs)


@each_op_and_dtype()
def test_meta_device_describes_the_real_result(op, dtype):
    def on_meta(value):
        if isinstance(value, list):
            return [on_meta(item) for item in value]
        return value.to("meta") if isinstance(value, torch.Tensor) else value

    x = op.input((3, 4, 5), dtype).permute(2, 0, 1)
    for options in op.calls(x):
        described = op(on_meta(x), **{name: on_meta(value) for name, value in options.items()})
        for meta, real in zip(as_tuple(described), as_tuple(op(x, **options)), strict=True):
            assert meta.is_meta
            assert (meta.shape, meta.stride(), meta.dtype) == (
                real.shape,
                real.stride(),
                real.dtype,
            )


@each_op(IN_TORCH)
def test_autocast_and_inference_mode(op):
    x = op.input((3, 4), torch.bfloat16)
    options = next(op.calls(x))
    if x.is_cpu or "quantile" not in op.name:  # which on a GPU torch neither casts nor takes
        with torch.autocast(DEVICE, torch.bfloat16):
            ours, its = as_tuple(op(x, **options)), as_tuple(op.in_torch(x, **options))
        assert [each.dtype for each in ours] == [each.dtype for each in its]
    expected = op(x, **options)
    with torch.inference_mode():
        assert_identical(op(x.clone(), **options), expected)


@each_op(WHOLE_DIM)
def test_torch_function(op):
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    x = op.input((3, 4))
    options = next(op.calls(x))
    watched = x.as_subclass(Watched)
    results = as_tuple(op(watched, **options))
    assert seen == [getattr(dimwise, op.name)]
    assert all(type(result) is Watched for result in results)
    assert_identical([r.as_subclass(torch.Tensor) for r in results], op(x, **options))
