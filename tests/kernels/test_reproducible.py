"""The same bits, whatever the threads and the address."""

import pytest
import torch

import emulation
from op_table import DISTINCT, OF_EXTENTS, OPS, each_op, each_op_and_dtype, whole_dim
from tensors import assert_identical, misaligned


@each_op_and_dtype(whole_dim(DISTINCT), (torch.float32, torch.float64))
@pytest.mark.parametrize("shape", [(200_003,), (50_001, 3), (67, 2500), (1500, 131)], ids=str)
def test_same_bits(op, dtype, shape, set_threads):
    x = op.input(shape, dtype)
    for options in op.calls(x):
        set_threads(1)
        first = op(x, **options)
        assert_identical(op(misaligned(x), **options), first)
        for threads in (2, 5) if not emulation.PATH else ():  # the emulator has one
            set_threads(threads)
            assert_identical(op(x, **options), first)


@each_op([op for op in OF_EXTENTS if op.statistic not in ("median", "quantile")])
@pytest.mark.parametrize("shape", [(140_003,), (10_001, 3), (670, 200)], ids=str)
def test_same_bits_of_extents(op, shape, set_threads):
    x = op.input((shape[0] // 10, *shape[1:]) if emulation.PATH else shape, torch.float64)
    options = op.call_along(x, 0)
    set_threads(1)
    first = op(x, **options)
    if emulation.PATH:
        emulation.configure(5)
    set_threads(5)
    assert_identical(op(misaligned(x), **options), first)


@each_op_and_dtype([OPS["logcumsumexp"], OPS["prod"]], (torch.float32, torch.float64))
def test_a_column_s_bits_do_not_depend_on_its_neighbours(op, dtype):
    """Both take a careful path for a whole vector of columns when one of them needs it."""
    x = op.input((300, 1), dtype).repeat(1, 67)
    expected = op(x, dim=0)
    assert_identical(expected, expected[..., :1].expand_as(expected))
    x[:, 1] = torch.linspace(0, 1e30, 300)
    assert_identical(op(x, dim=0)[..., 2:], expected[..., 2:])
