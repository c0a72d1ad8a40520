"""Named, and torch's own named tensors where it has them."""

import copy
import operator
import pickle

import numpy as np
import pytest
import torch

import dimwise as dw
from op_table import REDUCTIONS, SELECTIONS, WHOLE_DIM, as_out, each_op
from tensors import as_tuple, assert_identical, random

NAMES = ("batch", "time", "channel")


def named(shape=(3, 8, 9), names=NAMES, seed=0):
    return dw.Named(random(shape, seed=seed), names)


def each_named(results):
    return (results,) if isinstance(results, dw.Named) else tuple(results)


def by_name(dim):
    """Names, with the last of several left as a negative integer."""
    return NAMES[dim] if isinstance(dim, int) else (*(NAMES[d] for d in dim[:-1]), dim[-1] - 3)


def names_after(op, options):
    first = ("quantile",) if torch.is_tensor(options.get("q")) else ()
    if op.name != "trapezoid" and (op not in (*REDUCTIONS, *SELECTIONS) or options["keepdim"]):
        return first + NAMES
    return first + tuple(
        name for d, name in enumerate(NAMES) if d not in np.atleast_1d(options["dim"])
    )


@each_op(WHOLE_DIM)
def test_every_op(op):
    t = op.input((3, 8, 9))
    x = dw.Named(t, NAMES)
    for options in op.calls(t):
        expected, names = op(t, **options), names_after(op, options)
        given = options | {"dim": by_name(options["dim"])}
        is_recurrence = op.name == "linear_recurrence"
        results = op(x, **given) if is_recurrence else getattr(x, op.name)(**given)
        assert isinstance(results, dw.Named) or type(results) is type(expected)
        assert all(result.names == names for result in each_named(results))
        assert_identical([result.tensor for result in each_named(results)], expected)

        outs = [dw.Named(torch.zeros_like(result), names) for result in as_tuple(expected)]
        assert all(map(operator.is_, each_named(op(x, **given, out=as_out(outs))), outs))
        assert_identical([out.tensor for out in outs], expected)
        if names:
            wrong = [dw.Named(torch.zeros_like(o.tensor), ("other", *names[1:])) for o in outs]
            with pytest.raises(RuntimeError, match="out must have the names"):
                op(x, **given, out=as_out(wrong))
            assert not any(out.tensor.any() for out in wrong)


def test_second_operands_are_lined_up_by_name():
    x, time = named(), named((8,), ("time",), seed=1)
    line = time.tensor[:, None]
    for found in (x.covariance(time, "time"), time.covariance(x, "time")):
        assert found.names == ("batch", "channel")
        torch.testing.assert_close(found.tensor, dw.covariance(x.tensor, line, 1))
    areas = x.trapezoid(time, dim="time")
    assert areas.names == ("batch", "channel")
    assert_identical(areas.tensor, dw.trapezoid(x.tensor, time.tensor, dim=1))
    assert x.trapezoid().names == ("batch", "time")


def test_other_forms():
    x = named()
    assert x.var().names == x.var(False).names == x.sum(()).names == x.max().names == ()
    assert x.any(()).names == x.sqrt().names == x.diff().names == x.normalize().names == NAMES
    assert (
        x.norm("fro", ("time", "batch")).names
        == x.sum(axis=[np.int64(0), "time"]).names
        == NAMES[2:]
    )
    assert x.sum("batch").trace().names == ()
    assert [part.names for part in x.gradient()] == [NAMES] * 3
    assert x.max("time").indices.sizes == {"batch": 3, "channel": 9}
    assert_identical(x.max(x.mean("time")).tensor, x.tensor.maximum(dw.mean(x.tensor, 1, True)))

    t = random((3, 8, 9))
    x = dw.Named(t, NAMES)
    assert x.cumsum_("time") is x
    assert_identical(t, dw.cumsum(random((3, 8, 9)), 1))


def test_other_arguments_are_lined_up_by_name():
    x, t = named(), random((3, 8, 9))
    w = abs(named((8, 3), ("time", "batch"), 1))
    lined_up = w.tensor.T[..., None]
    assert_identical(x.var("time", weights=w).tensor, dw.var(t, 1, weights=lined_up))
    assert_identical(
        x.std("time", mean=x.mean("time")).tensor, dw.std(t, 1, mean=dw.mean(t, 1, True))
    )
    assert_identical(
        dw.linear_recurrence(w, x, "channel", initial=w).tensor,
        dw.linear_recurrence(lined_up, t, 2, initial=lined_up),
    )
    assert_identical(x.diff(dim="time", prepend=x, append=0).tensor, dw.diff(t, 1, 1, t, 0))
    times = w.sum("batch").cumsum("time")
    assert_identical(
        x.gradient(spacing=[times], dim="time")[0].tensor,
        dw.gradient(t, spacing=[times.tensor], dim=1),
    )


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        ("x.var('space')", RuntimeError, r"no dim named 'space'.*'batch', 'time', 'channel'"),
        ("x.var(('time', 'time'))", RuntimeError, r"'time' is repeated.*'batch', 'time'"),
        ("x.gradient(dim=('time', -2))", RuntimeError, "'time' is repeated"),
        ("x.var(3)", IndexError, "but got 3"),
        ("x.var('time', dim=0)", TypeError, "multiple values"),
        ("dw.cumsum(t, 'time')", RuntimeError, r"no dim named 'time'.*\(None, None, None\)"),
        ("dw.sum(t, dim=[0, 'time'])", RuntimeError, "no dim named 'time'"),
        ("dw.cumsum(t, 0, out=x)", RuntimeError, "out must have the names"),
        ("x.diff(prepend=x.rename(time='t'))", RuntimeError, "prepend must have the names"),
        ("x.gradient(spacing=[x.sum((0, 2))], dim=0)", RuntimeError, "spacing must have the names"),
        ("x.sum(weights=x.rename(time='t'))", RuntimeError, "no dim named 't'"),
        ("dw.Named(t, ('a', 'a', None))", RuntimeError, "'a' is repeated"),
        ("dw.Named(t, ('a', 'b'))", RuntimeError, "2 names.* for 3 dims"),
        ("dw.Named(t, 'abc')", TypeError, "tuple of strings"),
        ("dw.Named(t, (0, 1, 2))", TypeError, "tuple of strings"),
        ("dw.Named([1.0], ('a',))", TypeError, "expected a Tensor"),
        ("x.rename(space='s')", RuntimeError, "no dim named 'space'"),
        ("x.rename(time='batch')", RuntimeError, "'batch' is repeated"),
        ("x.align_to('time', 'batch')", RuntimeError, "leaves out"),
        ("x.align_to(..., ...)", TypeError, "at most one"),
        ("x + t", RuntimeError, "plain tensor"),
        ("t + x", RuntimeError, "plain tensor"),
        ("x + x.rename(time=None)", RuntimeError, "name every dim"),
        ("x + x.diff(dim='time')", RuntimeError, "'time' has size 8 on one side, 7"),
        ("x + 'a'", TypeError, "unsupported operand"),
        ("setattr(x, 'names', ())", AttributeError, "names|set"),
        ("bool(x == x)", RuntimeError, "ambiguous"),
    ],
)
def test_refused(call, error, cause):
    with pytest.raises(error, match=cause):
        eval(call, {"dw": dw, "torch": torch, "x": named(), "t": random((3, 8, 9))})


@pytest.mark.parametrize(
    "name",
    ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "ne"],
)
def test_arithmetic_broadcasts_by_name(name):
    function = getattr(operator, name)
    a, b = abs(named((2, 3), ("i", "j"))), abs(named((4, 2), ("k", "i"), 1))
    result = function(a, b)
    assert result.names == ("i", "j", "k")
    assert_identical(result.tensor, function(a.tensor[..., None], b.tensor.T[:, None]))
    for number in (2, np.float32(2), torch.tensor(2.0)):
        assert_identical(function(number, a).tensor, function(2, a.tensor))
        assert_identical(function(a, number).tensor, function(a.tensor, 2))


def test_the_same_names_line_up_even_with_gaps():
    x = named(names=(None, "time", None))
    assert (x - x.mean("time", keepdim=True) / x.std()).names == x.names
    assert ((x > 0) & ~(x > 1) | (-x > 3)).dtype == torch.bool


@pytest.mark.waits_in("Named.__repr__", "Named.__bool__")
def test_attributes_and_views():
    t = random((3, 8, 9))
    x = dw.Named(t, NAMES)
    t.transpose_(0, 1), x.tensor.unsqueeze_(0)
    assert (x.shape, x.dtype, x.device) == ((3, 8, 9), t.dtype, t.device)
    assert x.tensor.data_ptr() == t.data_ptr()
    assert x.to(torch.float64).dtype == torch.float64
    assert x.rename(time="batch", batch="time").names == ("time", "batch", "channel")
    assert x.rename("a", None, "c").sizes == {"a": 3, "c": 9}
    assert x.rename(None).names == (None,) * 3
    aligned = x.align_to("channel", "new", ..., "batch")
    assert aligned.names == ("channel", "new", "time", "batch")
    assert_identical(aligned.tensor, x.tensor.permute(2, 1, 0)[:, None])
    assert repr(x).startswith("Named(batch: 3, time: 8, channel: 9)\ntensor([[[")
    for same in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (same == x).all()


def standardise(x):
    z = (x - dw.cumsum(x, "time")) / dw.std(x, ("batch", "time"))
    return (1 - z.align_to("channel", ...) * x.cummax(dim="time").values).rename(time="t")


def test_autograd_and_compile():
    def run(function, shape):
        t = random(shape).requires_grad_()
        z = function(t)
        assert z.names == ("channel", "batch", "t")
        return z.tensor, *torch.autograd.grad(z.tensor.square().sum(), t)

    def by_position(t):
        z = (t - t.cumsum(1)) / t.std((0, 1))
        return dw.Named((1 - z * t.cummax(1).values).permute(2, 0, 1), ("channel", "batch", "t"))

    options = {"fullgraph": True, "dynamic": True, "backend": "aot_eager"}
    taking_named = torch.compile(standardise, **options)
    functions = (
        lambda t: standardise(dw.Named(t, NAMES)),
        torch.compile(lambda t: standardise(dw.Named(t, NAMES)), **options),
        lambda t: taking_named(dw.Named(t, NAMES)),
    )
    for shape, stance in (((3, 8, 9), "default"), ((4, 6, 5), "fail_on_recompile")):
        for function in functions:
            with torch.compiler.set_stance(stance):
                torch.testing.assert_close(
                    run(function, shape), run(by_position, shape), rtol=1e-4, atol=1e-3
                )


@pytest.mark.skipif(not hasattr(torch.Tensor, "has_names"), reason="torch 2.13 removed them")
@pytest.mark.filterwarnings("ignore:Named tensors")
@each_op(WHOLE_DIM)
def test_native_named_tensors(op):
    t = op.input((3, 8, 9))
    for options in op.calls(t):
        expected, names = as_tuple(op(t, **options)), names_after(op, options)
        outs = [result.new_empty(0) for result in expected]
        for more in ({}, {"dim": by_name(options["dim"])}, {"out": as_out(outs)}):
            results = as_tuple(op(t.rename(*NAMES), **options | more))
            assert all(result.names == names for result in results)
            assert_identical([result.rename(None) for result in results], expected)
        assert all(map(operator.is_, results, outs))
