"""A row of the op table as a function of its floating tensors, to differentiate or transform."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import dimwise
from op_table import FILLS
from tensors import as_tuple


def is_inexact(value):
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def as_function(op, x, options, dtype=None, is_input=is_inexact):
    """(f, inputs), where f(*inputs) is a tuple of op's results. `dtype` recasts coordinates."""
    names = [name for name, value in options.items() if is_input(value)]
    inputs = [x, *(options[name] for name in names)]
    has_coordinates = isinstance(options.get("spacing"), list)
    if has_coordinates:
        inputs.append(options["spacing"][0].to(dtype or options["spacing"][0].dtype))

    def function(x, /, *others, **more):
        given = options | dict(zip(names, others, strict=False))
        if has_coordinates:
            given["spacing"] = [others[-1]]
        return as_tuple(op(x, **given, **more))

    return function, tuple(inputs)


def inexact_results(function):
    """Without the -inf that an exclusive logcumsumexp starts from, which no difference survives."""
    return lambda *inputs: tuple(
        torch.where(r.real == -torch.inf, 0, r) for r in function(*inputs) if is_inexact(r)
    )


def smooth_input(op, shape, dtype, seed=0):
    """Like op.input, but without ties, where there is no derivative to check."""
    x = op.input(shape, dtype, seed)
    return x + torch.arange(x.numel(), device=x.device).view(shape) / (3 * x.numel())


def leaves(tensors):
    return tuple(tensor.detach().clone().requires_grad_() for tensor in tensors)


def without_gaps(op, function):
    """With 0 for what a fill leaves as NaN, which has no finite difference."""
    if op.name not in FILLS:
        return function
    return lambda *inputs: tuple(torch.where(r.isnan(), 0, r) for r in function(*inputs))


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(*inputs)


class Decomposing(TorchDispatchMode):
    """Replaces each of dimwise's ops by its decomposition, and those inside that too."""

    def __init__(self):
        super().__init__()
        self.table, self.seen = dimwise.decompositions(), []

    def __torch_dispatch__(self, overload, types, args=(), kwargs=None):
        if overload not in self.table:
            return overload(*args, **kwargs or {})
        self.seen.append(overload.name())
        with self:
            return self.table[overload](*args, **kwargs or {})
