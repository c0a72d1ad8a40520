"""The accuracy and range of derivatives, and the kernels that they run on."""

import itertools
import math

import pytest
import torch
from torch import func

import dimwise as dw
from functions import Decomposing, as_function, inexact_results, leaves
from op_table import DIFFERENTIABLE, OPS, SELECTIONS, each_op, each_op_and_dtype, whole_dim
from tensors import assert_identical, layouts, random, tensor

inf, nan = math.inf, math.nan
pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(degrees of freedom|torch.jit.script)"),
    pytest.mark.waits_in("CumprodBackward0", "ProdBackward"),  # torch's, which are the reference
]

# Their backward passes are kernels that no forward op runs.
FUSED = [
    OPS[name]
    for name in (
        "std_mean",
        "norm",
        "logsumexp",
        "cumprod",
        "cummax",
        "logcumsumexp",
        "diff",
        "gradient",
    )
]


def widened(x):
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def check_gradients(op, x, options, arrange=lambda grad: grad):
    """Against torch in float64, to two roundings of the largest gradient nearby."""
    ours, inputs = as_function(op, x, options)
    theirs, _ = as_function(op.in_torch, x, options)
    narrow = [x.detach().requires_grad_(), *leaves(inputs[1:])]
    wide = leaves(map(widened, inputs))
    results = inexact_results(ours)(*narrow)
    grads = [random(r.shape, r.dtype, seed=3).masked_fill(r.isnan(), 0) for r in results]
    actual = torch.autograd.grad(results, narrow, list(map(arrange, grads)))
    expected = torch.autograd.grad(inexact_results(theirs)(*wide), wide, list(map(widened, grads)))
    for got, wanted in zip(actual, expected, strict=True):
        known = wanted.isfinite()  # torch's is NaN throughout a slice that has a NaN result
        eps = max(torch.finfo(got.dtype).eps, torch.finfo(x.dtype).eps, 1e-11)
        error = (widened(got) - wanted).abs()[known]
        assert got.isfinite().all()
        assert (error <= 2 * eps * wanted[known].abs().max()).all(), options


@each_op_and_dtype(whole_dim(DIFFERENTIABLE), (torch.bfloat16, torch.float32, torch.complex64))
def test_gradients_in_narrow_dtypes(op, dtype):
    x = op.input((9, 37), dtype)
    if op in SELECTIONS:  # without ties, among which torch chooses otherwise
        ranks = x.flatten().argsort().argsort().view(x.shape)
        x = torch.where(x.isnan(), x, (ranks / 32).exp2().to(dtype))
    for options in op.calls(x):
        check_gradients(op, x, options)


@each_op(FUSED)
def test_gradients_in_any_layout(op):
    x = op.input((3, 18, 21))
    for options in op.calls(x):
        for _, view in layouts(x):
            check_gradients(
                op,
                view,
                options,
                lambda grad: grad.t().contiguous().t() if grad.dim() == 2 else grad,
            )


@each_op_and_dtype([*FUSED, OPS["cumprod directed"]], (torch.float32, torch.float64))
@pytest.mark.parametrize("shape", [(70_001,), (9001, 3), (3001, 21)], ids=str)
def test_gradients_of_lines_that_are_cut_up(op, dtype, shape):
    x = op.input(shape, dtype)
    for options in op.calls(x):
        check_gradients(op, x, options)


@pytest.mark.parametrize("length", range(2, 9))
def test_gradient_op_near_its_edges(length):
    x = random((length, 3), torch.float64)
    for options in OPS["gradient"].calls(x):
        check_gradients(OPS["gradient"], x, options)


def by_backward(loss, x):
    (x,) = leaves([x])
    return torch.autograd.grad(loss(x), x)[0]


MODES = {
    "backward": by_backward,
    "func.grad": lambda loss, x: func.grad(loss)(x),
    "forward": lambda loss, x: func.jacfwd(loss)(x).to(x.dtype),
}
F64, BF16, F16 = torch.float64, torch.bfloat16, torch.float16


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("loss", "values", "dtype", "expected"),
    [
        # Statistics are not rounded.
        ("var(x)", [256, 258], BF16, [-2, 2]),
        ("var(x)", [2**24, 2**24 + 2], None, [-2, 2]),
        ("var(x)", [2**53, 2**53 + 2], F64, [-2, 2]),
        ("nanvar(x)", [256, nan, 258], BF16, [-2, 0, 2]),
        ("var(x, weights=x < 300)", [256, 258, inf], BF16, [-2, 2, 0]),
        ("logsumexp(x)", [-1e9] * 4, None, [0.25] * 4),
        ("logsumexp(x)", [1e300] * 4, F64, [0.25] * 4),
        ("logcumsumexp(x, 0)[-1]", [-1e30] * 4, None, [0.25] * 4),
        ("logcumsumexp(x, 0)[-1]", [-60, 0], None, [math.exp(-60), 1]),
        # They are finite where the true derivative is.
        ("norm(x)", [3e19, 4e19], None, [0.6, 0.8]),
        ("norm(x)", [3e-200, 4e-200], F64, [0.6, 0.8]),
        (
            "norm(x)",
            [45056, 60000],
            F16,
            [45056 / math.hypot(45056, 60000), 60000 / math.hypot(45056, 60000)],
        ),
        ("norm(x, 3)", [1e30, 1e30], None, [2 ** (-2 / 3)] * 2),
        ("std(x, correction=0)", [1e200, 3e200], F64, [-0.5, 0.5]),
        ("var(x)", [0, 2**100], None, [-(2**100), 2**100]),
        ("normalize(x, dim=0)[0]", [2**100, 0], None, [0, 0]),
        ("prod(x)", [1e-30, 1e-30], None, [1e-30, 1e-30]),
        ("prod(x)", [2**600, 2**600, 2**-600, 2**-600], F64, [2**-600, 2**-600, 2**600, 2**600]),
        ("prod(x)", [2, 0, 3], None, [0, 6, 0]),
        ("cumprod(x, 0)[-1]", [0, 2**100, 2**100, 2**-100], None, [2**100, 0, 0, 0]),
        (
            "cumprod(x, 0)[-1]",
            [2**-100, 2**-100, 2**100, 2**100],
            None,
            [2**100, 2**100, 2**-100, 2**-100],
        ),
        ("amax(x)", [1] * 4, F16, [0.25] * 4),
        # An element that has no effect gets 0.
        ("logcumsumexp(x, 0)[-1]", [-inf, 0, 0], None, [0, 0.5, 0.5]),
        ("logcumsumexp(x, 0)[1]", [0, 0, nan, inf], None, [0.5, 0.5, 0, 0]),
        ("logsumexp(logsumexp(x, 1), 0)", [[-inf, -inf], [0, 0]], None, [[0, 0], [0.5, 0.5]]),
        ("logsumexp(x, 1)[1]", [[nan, inf], [0, 0]], None, [[0, 0], [0.5, 0.5]]),
        ("cumprod(x, 0)[1]", [2, 3, inf, nan], None, [3, 2, 0, 0]),
        ("var(x, 1)[1]", [[nan, inf], [1, 3]], None, [[0, 0], [-2, 2]]),
        ("std(x, 1, correction=0)[1]", [[nan, 1], [1, 3]], None, [[0, 0], [-0.5, 0.5]]),
        ("norm(x, 2, 1)[1]", [[nan, 1], [3, 4]], None, [[0, 0], [0.6, 0.8]]),
        ("norm(x, 1, 1)[1]", [[nan, 1], [3, -4]], None, [[0, 0], [1, -1]]),
        ("norm(x, 3, 1)[1]", [[nan, inf], [3, 0]], None, [[0, 0], [1, 0]]),
        ("normalize(x)[1, 1]", [[nan, 1], [2, 0]], None, [[0, 0], [0, 0.5]]),
        ("prod(x, 1)[1]", [[nan, inf], [3, 4]], None, [[0, 0], [4, 3]]),
        ("amax(x, 1)[1]", [[nan, 1], [3, 4]], None, [[0, 0], [0, 1]]),
        ("nanmean(x, 1)[1]", [[nan, nan], [3, nan]], None, [[0, 0], [1, 0]]),
        ("nanstd(x, 1, correction=1)[1]", [[nan, 1], [1, 1]], None, [[0, 0], [0, 0]]),
        ("nanmax(x, 1)[1]", [[nan, nan], [nan, 4]], None, [[0, 0], [0, 1]]),
        ("nancumprod(x, 0)[-1]", [2, nan, 3], None, [3, 0, 2]),
        ("mean(x, weights=x < 5)", [1, nan, 3, inf], None, [0.5, 0, 0.5, 0]),
        ("linear_recurrence((x > 0).float(), x, 0)[-1]", [nan, -1, 2], None, [0, 1, 1]),
    ],
)
def test_where_rounding_or_range_would_show(loss, values, dtype, expected, mode):
    dtype = dtype or torch.float32
    x = tensor(values, F64).to(dtype)
    actual = MODES[mode](lambda x: eval(loss, vars(dw) | {"x": x}), x)
    torch.testing.assert_close(
        actual, tensor(expected, F64).to(dtype), rtol=torch.finfo(dtype).eps, atol=0
    )


def test_sums_in_a_gradient_are_not_rounded_on_the_way():
    falling = -torch.arange(5000.0, device=tensor(0).device).half()
    assert by_backward(lambda x: dw.cummax(x, 0).values.sum(), falling)[0] == 5000
    assert by_backward(lambda x: dw.cumsum(x, 0).sum(), falling)[0] == 5000
    ties = by_backward(dw.amax, falling.new_zeros(2**17))
    assert_identical(ties, torch.full_like(ties, 2**-17))


@each_op(FUSED)
def test_gradients_have_the_same_bits_with_any_threads(op, set_threads):
    x = op.input((100_003,), torch.float64)
    function, _ = as_function(op, x, next(op.calls(x)))
    found = []
    for threads in (1, 3):
        set_threads(threads)
        found.append(by_backward(lambda x: dw.vector_norm(function(x)[0]), x))
    assert_identical(*found)


@pytest.mark.parametrize("function", [dw.prod, dw.nanprod, dw.cumprod, dw.nancumprod])
def test_a_product_s_gradient_does_not_depend_on_create_graph(function):
    factors = [0, inf, -inf, nan, 2, 2.0**-700, 2.0**700]
    x = tensor(list(itertools.product(factors, repeat=4)), torch.float64).requires_grad_()
    plain, recorded = (
        torch.autograd.grad(function(x, 1).sum(), x, create_graph=creates)[0]
        for creates in (False, True)
    )
    if "cum" in function.__name__:
        # A sum of infinities of both signs has no value. Whether a scan gives NaN or one of them
        # depends on how it groups its terms, and a GPU's two scans group them differently.
        has_no_value = (plain.isnan() & recorded.isinf()) | (plain.isinf() & recorded.isnan())
        plain, recorded = (each.masked_fill(has_no_value, nan) for each in (plain, recorded))
    assert_identical(recorded, plain)


def test_a_zero_factor_wins_over_an_infinite_one():
    x = tensor([0, inf, 2]).requires_grad_()
    (gradient,) = torch.autograd.grad(dw.prod(x), x, create_graph=True)
    assert gradient.tolist() == [inf, 0, 0]
    assert torch.autograd.grad(gradient[1], x)[0].tolist() == [2, 0, 0]
    with Decomposing():
        assert torch.autograd.grad(dw.prod(x), x)[0].tolist() == [inf, 0, 0]


@pytest.mark.parametrize("dtype", [F16, torch.float32, F64], ids=str)
@pytest.mark.parametrize("shape", [(3, 4, 5), (19, 7, 2, 37)], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"dim": (0, 1, -1), "spacing": (0.5, 3, -2), "edge_order": 2, "periodic": (False,) * 3},
        {
            "dim": (-1, 0, 1),
            "spacing": (2, 0.25, 1),
            "edge_order": 1,
            "periodic": (False, True, True),
        },
        {"dim": (1, 0), "spacing": (0.3, 1), "edge_order": 2, "periodic": (True, False)},
    ],
    ids=("three", "periodic", "two"),
)
def test_gradient_op_over_several_dims_sums_its_transposes(options, shape, dtype):
    """A GPU does so in one kernel, for any of the results and any strides of their gradients."""
    x, wide = leaves([random(shape, dtype), random(shape, dtype).double()])
    together, order = dw.gradient(x, **options), options["edge_order"]
    apart = [
        dw.gradient(wide, dim=d, spacing=step, edge_order=order, periodic=wraps)[0]
        for d, step, wraps in zip(
            options["dim"], options["spacing"], options["periodic"], strict=True
        )
    ]
    torch.testing.assert_close(list(together), [each.to(dtype) for each in apart])
    grads = [
        random(shape, dtype, seed=3),
        random(shape[-1:], dtype, seed=4).expand(shape),
        random(shape[::-1], dtype, seed=5).permute(*reversed(range(len(shape)))),
    ]
    for used, creates in itertools.product(
        (slice(len(apart)), slice(1, len(apart))), (False, True)
    ):
        actual, expected = (
            torch.autograd.grad(
                ys[used], leaf, [g.to(leaf) for g in grads[used]], True, create_graph=creates
            )[0]
            for ys, leaf in ((together, x), (apart, wide))
        )
        bound = 4 * torch.finfo(dtype).eps * expected.abs().max().item()
        torch.testing.assert_close(actual.double(), expected, rtol=0, atol=bound)


def test_the_ops_that_join_the_dims_of_gradient():
    """Only a GPU calls them, so here they meet the transforms on any device."""

    def joined(x):
        return torch.ops.dimwise._gradient_3d(x, [0, 1, 2], [0.5, 2, 3], 2, 0b010)

    def apart(x):
        return dw.gradient(x, spacing=(0.5, 2, 3), edge_order=2, periodic=(False, True, False))

    def derivatives(function):
        def loss(x):
            return sum((k + 1) * y.sin().sum() for k, y in enumerate(function(x)))

        x = random((2, 3, 4, 3), F64)
        with Decomposing():
            lowered = by_backward(loss, x[0])
        return lowered, func.vmap(func.grad(loss))(x), func.hessian(loss)(x[0])

    torch.testing.assert_close(derivatives(joined), derivatives(apart))
