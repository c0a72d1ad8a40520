"""groupby under autograd, torch.func, the compiler and export."""

from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import dimwise as dw
from functions import Calling, Decomposing, leaves
from group_table import (
    DIFFERENTIABLE,
    DISTINCT,
    each_kind,
    each_method,
    function_of,
    grouping,
    operands,
    with_finite_results,
)
from tensors import as_tuple, assert_identical, random, tensor


def smooth_function_of(method, kind, shape, **options):
    """Of inputs without NaN, into which it puts gaps."""
    gaps = operands("sum", shape)[0].isnan()
    function = with_finite_results(function_of(method, kind, shape[:1], count=3, **options))
    inputs = leaves(operands(method, shape, torch.float64, gaps=0))
    return lambda x, *other: function(x.masked_fill(gaps, torch.nan), *other), inputs


def check_derivatives(function, inputs):
    assert gradcheck(function, inputs, check_batched_grad=False)
    assert gradcheck(
        function, inputs, check_forward_ad=True, fast_mode=True, check_batched_grad=False
    )
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@each_method(DIFFERENTIABLE)
@each_kind
def test_derivatives_of_both_modes_and_orders(method, kind):
    check_derivatives(*smooth_function_of(method, kind, (16, 2)))


@each_method(("cumsum", "cumprod", "logcumsumexp"))
def test_derivatives_of_directed_scans(method):
    check_derivatives(*smooth_function_of(method, "labels", (12,), reverse=True, exclusive=True))


@each_kind
def test_derivatives_of_broadcast(kind):
    groups = dw.groupby(random((9, 2)).requires_grad_(), dim=0, **grouping(kind, (9,), 4))
    assert not groups.broadcast(random((4, 2))).requires_grad
    for shape in ((4, 2), (4, 1)):
        inputs = leaves([random(shape, torch.float64)])
        check_derivatives(lambda values: groups.broadcast(values, fill_value=0), inputs)


def test_derivatives_of_a_pair_that_broadcasts():
    function = with_finite_results(function_of("corr", "labels", (16,), count=3))
    check_derivatives(
        function, leaves([random((16, 1), torch.float64), random((16, 2), torch.float64, 1)])
    )


@each_method(("std", "corr", "max", "prod", "cumprod", "logcumsumexp", "softmax"))
def test_jacobians_and_hessians(method):
    function, inputs = smooth_function_of(method, "labels", (10,))
    func = torch.func
    torch.testing.assert_close(func.jacrev(function)(*inputs), func.jacfwd(function)(*inputs))
    by_reverse = func.jacrev(func.jacrev(function))(*inputs)
    torch.testing.assert_close(by_reverse, func.jacfwd(func.jacfwd(function))(*inputs))


def test_hessian_of_a_product_of_zeros():
    def product(x):
        return dw.groupby(x, offsets=tensor([0, 3])).prod().sum()

    assert torch.func.hessian(product)(tensor([0.0, 0.0, 5.0])).tolist() == [
        [0, 5, 0],
        [5, 0, 0],
        [0, 0, 0],
    ]


@each_method(DISTINCT)
@each_kind
def test_vmap(method, kind):
    inputs = operands(method, (9, 4, 3, 5))
    function = function_of(method, kind, (5, 9), (-1, 0))
    each = [as_tuple(function(*[x[:, i] for x in inputs])) for i in range(4)]
    expected = [torch.stack(results) for results in zip(*each, strict=True)]
    torch.testing.assert_close(as_tuple(torch.vmap(function, 1)(*inputs)), expected, equal_nan=True)


@each_kind
def test_vmap_over_the_groups(kind):
    def softmax(x, given):
        groups = dw.groupby(x, dim=0, num_groups=4, **{kind: given})
        return (x - groups.broadcast(groups.logsumexp(), fill_value=0)).exp() + groups.cumsum(
            fill_value=0
        )

    x = random((3, 12, 2), torch.float64)
    given = torch.stack([grouping(kind, (12,), 4, seed)[kind] for seed in range(3)])
    for function in (softmax, torch.func.grad(lambda *both: softmax(*both).square().sum())):
        expected = torch.stack(list(map(function, x, given)))
        torch.testing.assert_close(torch.vmap(function)(x, given), expected)


@each_method()
@each_kind
def test_meta(method, kind):
    inputs, given = operands(method, (9, 4), torch.int16), grouping(kind, (4,), 3)
    actual = getattr(dw.groupby(inputs[0], dim=1, **given), method)(*inputs[1:])
    x, *other = (each.to("meta") for each in inputs)
    described = getattr(dw.groupby(x, dim=1, **given | {kind: given[kind].to("meta")}), method)(
        *other
    )
    assert [(r.shape, r.dtype) for r in as_tuple(described)] == [
        (r.shape, r.dtype) for r in as_tuple(actual)
    ]


def pooling(x, scores, **given):
    by_score = dw.groupby(scores, **given)
    logs = by_score.log_softmax(fill_value=0) + by_score.broadcast(
        by_score.logsumexp(), fill_value=0
    )
    weights = by_score.softmax(fill_value=0) + logs
    groups = dw.groupby(x * weights[:, None], dim=0, **given)
    spread = groups.broadcast(groups.std(0, fill_value=0) + groups.max(fill_value=0), fill_value=0)
    return spread + groups.cummax(fill_value=0).values + by_score.cumprod(fill_value=0)[:, None]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@each_kind
def test_compiled_whole_with_dynamic_sizes(backend, kind):
    torch.compiler.reset()
    compiled = torch.compile(pooling, backend=backend, fullgraph=True, dynamic=True)
    for length, count, stance in ((30, 4, "default"), (41, 6, "fail_on_recompile")):
        inputs = leaves([random((length, 3), torch.float64), random((length,), torch.float64)])
        given = grouping(kind, (length,), count)
        with torch.compiler.set_stance(stance):
            results = [function(*inputs, **given) for function in (compiled, pooling)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*[torch.autograd.grad(each.sum(), inputs) for each in results])


def test_compiled_methods_agree_about_labels_that_change():
    def around_a_change(x, labels):
        groups = dw.groupby(x, labels, 0, 2)
        labels.copy_(1 - labels)
        return groups.sum(), groups.cummax().values

    torch.compiler.reset()
    x, labels = tensor([1.0, 5, 2, 3]), tensor([0, 0, 0, 1])
    compile = partial(torch.compile, backend="aot_eager", fullgraph=True)
    sums, peaks = compile(around_a_change)(x, labels)
    assert (sums.tolist(), peaks.tolist()) == ([8, 3], [1, 5, 5, 3])

    groups = dw.groupby(x, labels, 0, 2)
    groups.cumsum()
    both = compile(lambda: (groups.sum(), groups.cummax().values))
    both()
    labels.copy_(tensor([0, 1, 0, 1]))
    assert [each.tolist() for each in both()] == [[3, 8], [1, 5, 2, 5]]


def test_compiled_without_the_number_of_groups():
    def means(x, labels):
        return dw.groupby(x, labels, 0).mean()

    torch.compiler.reset()
    x, labels = random((20, 3)), grouping("labels", (20,), 5)["labels"]
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        compiled = torch.compile(means, backend="aot_eager", fullgraph=True)
        assert_identical(compiled(x, labels), means(x, labels))


@each_method()
@each_kind
@pytest.mark.parametrize("dtype", [torch.int16, torch.float64], ids=str)
def test_decompositions(method, kind, dtype):
    x, *other = operands(method, (7, 3, 4), dtype)
    directions = {"reverse": True} if "cum" in method else {}
    directions |= {"exclusive": True} if method in ("cumsum", "cumprod", "logcumsumexp") else {}
    for skipna, options in ((True, {}), (False, {"fill_value": 3}), (True, directions)):
        given = grouping(kind, (4, 7), 5) | {"dim": (2, 0), "skipna": skipna}
        with Decomposing() as mode:
            decomposed = getattr(dw.groupby(x, **given), method)(*other, **options)
        assert f"dimwise::group_{method}" in mode.seen
        expected = getattr(dw.groupby(x, **given), method)(*other, **options)
        torch.testing.assert_close(decomposed, expected, equal_nan=True)


@each_kind
def test_exported_with_dynamic_sizes(kind):
    def function(x, scores, given):
        return pooling(
            x, scores, **{kind: given}, **({"num_groups": 4} if kind == "labels" else {})
        )

    def inputs(length, count):
        return (
            random((length, 3)),
            random((length,), seed=1),
            grouping(kind, (length,), count)[kind],
        )

    length, ends = (
        torch.export.Dim("length", min=3, max=30),
        torch.export.Dim("ends", min=3, max=30),
    )
    shapes = ({0: length}, {0: length}, {0: length if kind == "labels" else ends})
    module = Calling(function)
    program = torch.export.export(module, (inputs(9, 4),), dynamic_shapes=(shapes,))
    later = inputs(21, 4 if kind == "labels" else 7)
    assert_identical(program.module()(later), module(later))
    plain = program.run_decompositions(dw.decompositions())
    assert "dimwise" not in plain.graph_module.code
    torch.testing.assert_close(plain.module()(later), module(later))
