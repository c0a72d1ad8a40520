"""Augmented operators and assignment, which write to a Named's tensor."""

import operator

import pytest
import torch

import dimwise as dw
from tensors import assert_identical, random

ON_FLOATS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
ON_INTEGERS = ["and", "or", "xor", "lshift", "rshift"]
each_operator = pytest.mark.parametrize("name", ON_FLOATS + ON_INTEGERS)


def square(name):
    values = torch.tensor([[50, 3, 6], [2, 7, 4], [1, 5, 9]])
    return values if name in ON_INTEGERS else values.double()


def operators(name):
    return getattr(operator, f"__i{name}__"), getattr(operator, f"__{name}__")


@each_operator
def test_every_augmented_operator_writes_in_place(name):
    in_place, plain = operators(name)
    other = square(name) % 4 + 1
    for operand, lined_up in (
        (3, 3),
        (other[0, 0], other[0, 0]),
        (dw.Named(other[0], ("a",)), other[0, :, None]),
        (dw.Named(other, ("b", "a")), other.T),
    ):
        t = square(name)
        x = dw.Named(t, ("a", "b"))
        assert in_place(x, operand) is x
        assert_identical(t, plain(square(name), lined_up))


@each_operator
def test_a_plain_tensor_on_the_left_is_written_too(name):
    in_place, plain = operators(name)
    t, three = square(name)[0, 0], square(name)[0, 1]
    assert in_place(t, dw.Named(three, ())) is t
    assert_identical(t, plain(square(name)[0, 0], three))
    with pytest.raises(RuntimeError, match="no dim named 'a'"):
        in_place(t, dw.Named(square(name), ("a", "b")))


def test_a_matrix_product_rebinds_as_in_torch():
    t = square("add")
    x = dw.Named(t, ("a", "b"))
    x @= dw.Named(t[0], ("b",))
    assert x.names == ("a",)
    assert_identical(t, square("add"))


def test_descent_in_a_loop():
    weights = [dw.Named(torch.ones(3), ("a",)).requires_grad_()]
    weights.append(dw.Named(torch.nn.Parameter(torch.ones(3)), ("a",)))
    for _ in range(2):
        sum(p.square().sum() for p in weights).backward()
        with torch.no_grad():
            for p in weights:
                p.grad *= 0.5
                p -= 0.5 * p.grad  # noqa: PLW2901 (it writes in place)
                p.grad = None
    assert [p.tolist() for p in weights] == [[0.25] * 3] * 2


def from_the_first(x):
    x = x * 1
    x -= x.isel(time=0)
    x[{"time": slice(1, None)}] *= x.isel(time=slice(-1)) + 1
    return x


def test_an_operand_may_overlap_the_target():
    t = random((2, 3, 40), torch.float64)
    x, steps = dw.Named(t, ("run", "site", "time")), t - t[..., :1]
    expected = steps * (steps.roll(1, 2) + 1)
    for function in (
        from_the_first,
        torch.vmap(from_the_first),
        torch.compile(from_the_first, backend="eager", fullgraph=True),
    ):
        assert_identical(function(x).tensor, expected)


def test_gradients_pass_through_a_write():
    def function(t):
        return from_the_first(dw.Named(t, ("site", "time"))).tensor

    assert torch.autograd.gradcheck(function, random((2, 3), torch.float64).requires_grad_())


def test_assignment():
    t = torch.zeros(2, 2, 2, dtype=torch.complex64)
    x, y = dw.Named(t, ("a", "b", "c")), dw.Named(torch.tensor([[1.0, 2], [3, 4]]), ("c", "b"))
    x[0] = y
    x[1, :, 0] += 5
    x[{"c": 1}] -= y.isel(c=0)
    x.imag += 1
    x.real *= 2
    assert_identical(t, 2 * torch.tensor([[[1.0, 2], [2, 2]], [[5, -1], [5, -2]]]) + 1j)


@pytest.mark.parametrize(
    ("statement", "error", "cause"),
    [
        ("x += x.rename(b='c')", RuntimeError, "__iadd__.* no dim named 'c'"),
        ("x += x[:, 1:]", RuntimeError, "'b' has size 3 on one side, 2"),
        ("x += t", RuntimeError, "plain tensor"),
        ("t += x", RuntimeError, "plain tensor"),
        ("x /= 2", RuntimeError, "can't be cast"),
        ("x += 'a'", TypeError, "unsupported operand"),
        ("x[0] = x", RuntimeError, "no dim named 'a'"),
        ("x[x > 2] += 1", TypeError, "only integers and slices"),
        ("x[{'a': [0, 1]}] = 1", TypeError, "only integers and slices"),
        ("x.grad = x[0]", RuntimeError, "expected the dims"),
    ],
)
def test_a_refused_write_changes_nothing(statement, error, cause):
    t = square("and")
    with pytest.raises(error, match=cause):
        exec(statement, {"t": t, "x": dw.Named(t, ("a", "b"))})
    assert_identical(t, square("and"))
