"""Tensors that keep their shape without their memory, as FSDP's parameters do."""

import pytest
import torch

import dimwise as dw
from op_table import as_out, each_op
from tensors import as_tuple, assert_identical, random

FREED = "has been freed or shrunk"


def freed(x, bytes_left=0):
    x = x.detach().clone()
    x.untyped_storage().resize_(bytes_left)
    return x


@each_op()
def test_every_argument_is_checked(op):
    x = op.input((5, 6))
    for options in op.calls(x):
        for given in (freed(x), freed(x, x.nbytes - 1), freed(x).requires_grad_()):
            with pytest.raises(RuntimeError, match=FREED):
                op(given, **options)
        for name, value in options.items():
            if isinstance(value, (torch.Tensor, list)):
                gone = [freed(value[0])] if isinstance(value, list) else freed(value)
                named = "(labels|input)" if name == "labels" else name  # They are the sort's input.
                with pytest.raises(RuntimeError, match=f"storage of {named} {FREED}"):
                    op(x, **options | {name: gone})

        *others, last = (torch.ones_like(result) for result in as_tuple(op(x, **options)))
        if last.numel() > 0:
            with pytest.raises(RuntimeError, match=f"storage of out {FREED}"):
                op(x, **options, out=as_out([*others, freed(last)]))
            assert all((other == 1).all() for other in others)


@pytest.mark.not_simulated("enable() routes only the CPU and CUDA")
def test_every_other_way_to_a_kernel():
    x = random((5, 6))
    with pytest.raises(RuntimeError, match=FREED):
        dw.cumsum_(freed(x), 0)
    with dw.enabled(devices=x.device.type), pytest.raises(RuntimeError, match=FREED):
        torch.cumsum(x, 0, out=freed(x))

    for call in (lambda y: dw.max(x, y), dw.sqrt, lambda y: dw.norm(y, "nuc")):
        with pytest.raises(RuntimeError, match=FREED):
            call(freed(x))
    with pytest.raises(RuntimeError, match=f"a gradient {FREED}"):
        dw.mean(x.clone().requires_grad_()).backward(freed(x[0, 0]))

    weights = x.abs()
    loss = dw.sum(x.requires_grad_(), weights=weights)
    weights.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=f"saved for backward {FREED}"):
        loss.backward()


def test_what_needs_no_memory_is_accepted():
    x = random((5, 6))
    assert dw.sum(freed(x[:0])) == 0
    with pytest.warns(UserWarning, match="resized"):
        assert_identical(dw.sum(x, 0, out=freed(x)), dw.sum(x, 0))
