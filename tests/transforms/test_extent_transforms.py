"""Derivatives and transforms of extents, in the cases that the op table's rows do not reach."""

from functools import partial

import torch

import dimwise as dw
from extent_checks import each_kind, each_moving_method, group_function, moving_function, operands
from functions import Calling, Decomposing, check_derivatives, leaves, results_and_gradients
from op_calls import grouping
from tensors import assert_identical, random, tensor


@each_kind
def test_derivatives_of_broadcast(kind):
    groups = dw.groupby(random((9, 2)).requires_grad_(), dim=0, **grouping(kind, (9,), 4))
    assert not groups.broadcast(random((4, 2))).requires_grad
    for shape in ((4, 2), (4, 1)):
        inputs = leaves([random(shape, torch.float64)])
        check_derivatives(lambda values: groups.broadcast(values, fill_value=0), inputs)


def test_derivatives_of_a_pair_whose_input_broadcasts():
    function = group_function("corr", "labels", (16,), count=3)
    inputs = random((16, 1), torch.float64), random((16, 2), torch.float64, 1)
    check_derivatives(lambda *both: function(*both)[::2], inputs)  # Group 1 is empty.


def test_hessian_of_a_product_of_zeros():
    def product(x):
        return dw.groupby(x, offsets=tensor([0, 3])).prod().sum()

    assert torch.func.hessian(product)(tensor([0.0, 0.0, 5.0])).tolist() == [
        [0, 5, 0],
        [5, 0, 0],
        [0, 0, 0],
    ]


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


@each_moving_method(("centred", "expanding"), ("argmin", "argmax"))
def test_decomposed_indices_are_exact_for_any_integers(extent, statistic):
    function = moving_function(extent, statistic, 0)
    (small,) = operands(statistic, (13, 3), torch.int8)
    for x in (
        small.long() + 2**62,
        small.long() - 2**62,
        (small.long() ^ -(2**63)).view(torch.uint64),
    ):
        with Decomposing():
            decomposed = function(x)
        assert_identical(decomposed, function(small))


def pooling(x, scores, **given):
    by_score = dw.groupby(scores, **given)
    logs = by_score.log_softmax(fill_value=0) + by_score.broadcast(
        by_score.logsumexp(), fill_value=0
    )
    weights = by_score.softmax(fill_value=0) + logs
    groups = dw.groupby(x * weights[:, None], dim=0, **given)
    spread = groups.broadcast(groups.std(0, fill_value=0) + groups.max(fill_value=0), fill_value=0)
    return spread + groups.cummax(fill_value=0).values + by_score.cumprod(fill_value=0)[:, None]


@each_kind
def test_compiled_with_a_dynamic_number_of_groups(kind):
    torch.compiler.reset()
    compiled = torch.compile(pooling, backend="aot_eager", fullgraph=True, dynamic=True)
    for length, count, stance in ((30, 4, "default"), (41, 6, "fail_on_recompile")):
        inputs = random((length, 3), torch.float64), random((length,), torch.float64)
        given = grouping(kind, (length,), count)
        with torch.compiler.set_stance(stance):
            found = [
                results_and_gradients(lambda *x: [f(*x, **given)], inputs)  # noqa: B023
                for f in (compiled, pooling)
            ]
        torch.testing.assert_close(*found)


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


def test_exported_with_a_dynamic_number_of_groups():
    def inputs(length, count):
        offsets = grouping("offsets", (length,), count)["offsets"]
        return random((length, 3)), random((length,), seed=1), offsets

    length, ends = ({0: torch.export.Dim(name, min=3, max=30)} for name in ("length", "ends"))
    module = Calling(lambda x, scores, offsets: pooling(x, scores, offsets=offsets))
    program = torch.export.export(module, (inputs(9, 4),), dynamic_shapes=((length, length, ends),))
    later = inputs(21, 7)
    assert_identical(program.module()(later), module(later))
    plain = program.run_decompositions(dw.decompositions())
    assert "dimwise" not in plain.graph_module.code
    torch.testing.assert_close(plain.module()(later), module(later))
