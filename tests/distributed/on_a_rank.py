"""What the checks that each rank runs have in common."""

from functools import partial

import torch
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.utils._python_dispatch import TorchDispatchMode

from functions import leaves
from tensors import as_tuple, random


class Traffic(TorchDispatchMode):
    """Counts the bytes that this rank hands to collectives."""

    sent = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        if "c10d" in op.namespace and "wait" not in op.__name__ and "wrap" not in op.__name__:
            self.sent += args[0].nbytes
        return op(*args, **(kwargs or {}))


def spread(x, mesh, placements):
    return distribute_tensor(x, mesh, placements, src_data_rank=None)


def whole(results):
    return tuple(result.full_tensor() for result in as_tuple(results))


def compare_with_gradients(function, inputs, mesh, placements, note):
    plain, others = leaves(inputs), leaves(inputs[1:])
    sharded = spread(inputs[0], mesh, placements).requires_grad_()
    results = whole(function(sharded, *others)), as_tuple(function(*plain))
    compare = partial(torch.testing.assert_close, equal_nan=True, msg=note)
    compare(*results)
    if results[1][0].requires_grad:
        grad = random(results[1][0].shape, torch.float64, seed=3)
        torch.autograd.backward([each[0] for each in results], [grad] * 2)
        compare([sharded.grad.full_tensor(), *(y.grad for y in others)], [y.grad for y in plain])
