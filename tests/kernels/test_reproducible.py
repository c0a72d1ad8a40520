"""The same bits, whatever the threads and the address."""

import pytest
import torch

import emulation
from op_table import DISTINCT, each_op_and_dtype
from tensors import assert_identical, misaligned


@each_op_and_dtype(DISTINCT, (torch.float32, torch.float64))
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
