"""A row of the op table as a function of its floating tensors, to differentiate or transform."""

import contextlib

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import dimwise
from op_table import FILLS
from tensors import as_tuple, assert_identical, random


def is_inexact(value):
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def as_function(op, x, options, dtype=None, is_input=is_inexact):
    """Returns (f, inputs), where f(*inputs) is op's results. `dtype` recasts the coordinates."""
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
    """Keeps the floating results, with 0 for -inf, which has no finite difference."""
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
    """Puts 0 for the NaN that a fill or an extent gives where it has too few values."""
    if op.name not in (*FILLS, "zscore") and not op.extent:
        return function
    return lambda *inputs: tuple(torch.where(r.isnan(), 0, r) for r in function(*inputs))


def check_derivatives(function, inputs):
    inputs = leaves(inputs)
    batched = {"check_batched_grad": True, "fast_mode": True}
    assert gradcheck(
        function, inputs, check_forward_ad=True, check_batched_forward_grad=True, **batched
    )
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **batched)


def results_and_gradients(function, inputs):
    """The function's results, followed by its inputs' gradients."""
    inputs = leaves(inputs)
    results = function(*inputs)
    return *results, *gradients_of(results, inputs)


def gradients_of(results, inputs):
    results = [result for result in results if result.requires_grad]
    grads = [random(result.shape, result.dtype, seed=3).to(result.device) for result in results]
    if not results:
        return tuple(map(torch.zeros_like, inputs))
    return torch.autograd.grad(results, inputs, grads, materialize_grads=True)


def together(functions):
    """One module of several functions, which takes and returns a tuple for each of them.

    Much of the time to trace a graph is the same whatever it holds, so tests put many ops in one.
    """
    return Calling(lambda *inputs: [f(*x) for f, x in zip(functions, inputs, strict=True)])


def each_share(ops, count):
    """Deals the ops out to `count` tests, which get them as `ops`."""
    return pytest.mark.parametrize("ops", [list(ops)[i::count] for i in range(count)])


def with_gradients_of_each(program, inputs, backward_context=None):
    """Runs a module from `together`. Gives each function's results and its inputs' gradients."""
    inputs = tuple(map(leaves, inputs))
    results = program(inputs)
    with backward_context or contextlib.nullcontext():
        found = iter(gradients_of(tree_leaves(results), tree_leaves(inputs)))
    return [(*own, *(next(found) for _ in x)) for own, x in zip(results, inputs, strict=True)]


def compare_each(ops, actual, expected, compare=assert_identical):
    """Compares the results of a module from `together`, and names the op that fails."""
    for op, ours, theirs in zip(ops, actual, expected, strict=True):
        try:
            compare(ours, theirs)
        except AssertionError as error:
            raise AssertionError(f"{op}: {error}") from error


def with_dynamic(size, dim, inputs):
    """`dynamic_shapes` for an export, where every dim of this size is the dynamic `dim`."""
    return (tree_map(lambda t: {d: dim for d, n in enumerate(t.shape) if n == size}, inputs),)


def moments_of(x):
    """Uses `Moments`, which has no public op and so no row in the op table."""
    moments = dimwise.Moments(x.shape[1:], order=4).update(x[::2]).update(x[1::2])
    return torch.stack([moments.var(), moments.kurtosis()])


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
