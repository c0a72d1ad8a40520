"""Every op against its reference, over dtypes, layouts, dims and sizes."""

import pytest
import torch

from op_table import DISTINCT, OPS, WHOLE_DIM, described, each_op, each_op_and_dtype, whole_dim
from tensors import FLOATS, INTEGERS, expansions, layouts, padded, permuted, random, strided

# One of each kind of loop and state; the others differ from these only in their last step.
ENGINES = [
    OPS[name] for name in ("var_mean", "max", "cumsum", "cummin directed", "diff", "gradient")
]


def around(*edges):
    return sorted({edge + offset for edge in edges for offset in (-1, 0, 1)})


def check_calls(op, x):
    for options in op.calls(x):
        op.check(x, **options)


@each_op_and_dtype(WHOLE_DIM)
def test_dtypes_layouts_and_dims(op, dtype):
    x = op.input((3, 18, 21), dtype)
    for options in op.calls(x):
        exact = op.exact(x, **options)
        for name, view in layouts(x):
            op.assert_right(op(view, **options), exact, f"{name} {described(options)}")
    for _, view in expansions(x):
        check_calls(op, view)


@each_op(ENGINES)
def test_every_order_of_four_dims(op):
    x = op.input((9, 2, 17, 3))
    for options in op.calls(x):
        exact = op.exact(x, **options)
        for name, view in layouts(x):
            op.assert_right(op(view, **options), exact, f"{name} {described(options)}")


@each_op_and_dtype(ENGINES, (torch.bfloat16, torch.float32, torch.float64, torch.int8))
def test_sizes_around_vectors_and_tiles(op, dtype):
    for size in [*range(1, 10), *around(16, 32, 64, 128, 192, 256, 512, 1024, 2048)]:
        for other in (1, 3, 9) if size > 130 else (1, 2, 8, 17):
            check_calls(op, op.input((other, size), dtype))
            check_calls(op, op.input((size, other), dtype))


@each_op_and_dtype(
    whole_dim(DISTINCT), (torch.float16, torch.float32, torch.float64, torch.int64, torch.complex64)
)
@pytest.mark.parametrize("shape", [(70_001,), (9, 17_003), (25_003, 3), (2, 3001, 20)], ids=str)
def test_lines_that_are_cut_up(op, dtype, shape):
    check_calls(op, op.input(shape, dtype))


@each_op(ENGINES)
@pytest.mark.parametrize("length", around(4160 * 8, 32768, 65536 * 2))
def test_lengths_around_chunks_and_parts(op, length):
    check_calls(op, op.input((length,)))


@each_op(ENGINES)
@pytest.mark.parametrize("shape", [(140, 1100), (130, 4200), (70, 33, 67), (5000, 5, 2)], ids=str)
def test_large_transposed_inputs(op, shape):
    x = op.input(shape)
    for order in (range(x.dim()), reversed(range(x.dim()))):
        check_calls(op, permuted(x, tuple(order)))


@each_op_and_dtype(
    [OPS[name] for name in ("var_mean weighted", "sum", "max", "aminmax", "any", "prod")],
    (torch.uint8, torch.int16, torch.float16, torch.float32, torch.complex64),
)
@pytest.mark.parametrize("shape", [(2, 700, 5), (9, 70, 37), (3, 40, 201), (301, 9, 3)], ids=str)
def test_slices_made_of_many_short_rows(op, dtype, shape):
    x = op.input(shape, dtype)
    for options in op.calls(x):
        exact = op.exact(x, **options)
        for view in (padded(x), strided(x)):
            op.assert_right(op(view, **options), exact, options)


@each_op_and_dtype([OPS["aminmax"], OPS["count_nonzero"]], (torch.bool, *INTEGERS))
def test_narrow_lanes(op, dtype):
    for shape in ((70, 131), (3, 70_001), (5001, 3), (130, 200), (1100, 17)):
        x = op.input(shape, dtype)
        check_calls(op, x if op.name != "aminmax" else x.sort(0).values.sort(1).values)


@each_op([OPS[name] for name in ("var_mean", "sum", "max", "nanmean", "all")])
@pytest.mark.parametrize("shape", [(24, 512), (27, 1040), (16, 1069), (11, 4200)], ids=str)
def test_wide_columns(op, shape):
    check_calls(op, op.input(shape))


@each_op_and_dtype([op for op in WHOLE_DIM if op.name != "gradient"], FLOATS)
@pytest.mark.parametrize("special", [torch.nan, torch.inf, -torch.inf])
def test_nan_and_infinity_spread_as_in_a_plain_loop(op, dtype, special):
    for shape in ((19, 23), (1000,)):
        x = op.input(shape, dtype)
        x[random(shape, seed=1) > 2] = special
        x.view(-1)[0] = special
        check_calls(op, x)
