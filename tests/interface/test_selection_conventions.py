"""The arguments, errors and names of medians and quantiles."""

import pytest
import torch

import dimwise as dw
from reference.selection import INTERPOLATIONS
from tensors import assert_identical

X = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([0, 1, 0, 1, 1])


@pytest.mark.parametrize(
    "call",
    [
        "m.quantile(x, 1.5)",
        "m.nanquantile(x, -0.1, 0)",
        "m.quantile(x, float('nan'))",
        "m.quantile(x, torch.tensor([0.1, 2]))",
        "m.quantile(x, torch.tensor([[0.1]]))",
        "m.quantile(x, 0.5, interpolation='cubic')",
        "m.quantile(x[:0], 0.5, 1)",
        "m.kthvalue(x, 0)",
        "m.kthvalue(x, 6, 0)",
        "m.kthvalue(x[0, 0], 2)",
        "m.kthvalue(x[:0], 1, 0)",
        "m.median(x[:0], 0)",
    ],
)
def test_errors_start_as_torch_s_do(call):
    errors = []
    for module in (dw, torch):
        with pytest.raises((RuntimeError, IndexError)) as caught:
            eval(call, {"m": module, "torch": torch, "x": X})
        errors.append(caught.value)
    ours, theirs = errors
    assert type(ours) is type(theirs)
    assert str(ours).removeprefix("nan").startswith(str(theirs).removeprefix("nan"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda out: dw.quantile(X, torch.tensor([2.0]), out=out), RuntimeError, "but one is 2"),
        (lambda out: dw.quantile(X, torch.tensor([1]), out=out), RuntimeError, "floating dtype"),
        (lambda out: dw.quantile(X, "half", out=out), TypeError, "'q' must be float"),
        (lambda out: dw.quantile(X.double(), 0.5, out=out), RuntimeError, "to have dtype double"),
        (lambda out: dw.median(X.cfloat(), out=out.cfloat()), RuntimeError, "have no order"),
        (lambda out: dw.rolling(X, 2, 0).quantile(1.1, out=out), RuntimeError, "but got 1.1"),
        (lambda out: dw.rolling(X, 2, 0).quantile(X[0], out=out), TypeError, "'q' must be float"),
        (lambda out: dw.rolling(X, 2, 0).quantile(0, "mean", out=out), RuntimeError, "got mean"),
        (lambda out: dw.groupby(X, LABELS, 0).quantile(-1, out=out), RuntimeError, "but got -1"),
        (lambda out: dw.groupby(X.cfloat(), LABELS, 0).median(out=out), RuntimeError, "no order"),
    ],
)
def test_a_refused_call_leaves_out_as_it_was(call, error, message):
    out = torch.ones(3)
    with pytest.raises(error, match=message):
        call(out)
    assert out.tolist() == [1, 1, 1]


def test_out_of_extents():
    q = torch.tensor([0.2, 0.6])
    for method in (
        dw.rolling(X, 2, 0).median,
        dw.groupby(X, LABELS, 0).median,
        lambda **out: dw.groupby(X, LABELS, 0).quantile(q, **out),
        lambda **out: dw.quantile(X, q, 1, **out),
    ):
        expected = method()
        out = torch.empty(expected.shape[::-1]).permute(*range(expected.dim())[::-1])
        assert method(out=out) is out
        assert_identical(out, expected)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_agrees_with_torch_at_fractions_that_are_exact(interpolation):
    q = torch.arange(33, dtype=torch.float64) / 32
    for length in range(1, 130):
        x = torch.arange(length, dtype=torch.float64)
        for each in (q, 0.375, 0.75):
            found, expected = (
                m.quantile(x, each, interpolation=interpolation) for m in (dw, torch)
            )
            torch.testing.assert_close(found, expected)


def test_shapes_and_dtypes():
    assert dw.quantile(X, torch.empty(0), 1).shape == (0, 5)
    assert dw.quantile(X[0, 0], torch.tensor([0.5]), 0, True).shape == (1,)
    assert dw.median(X, keepdim=True).shape == (1, 1)
    assert dw.median(X[:0]).isnan()
    assert dw.kthvalue(X, 20, None).indices == X.argmax()
    assert dw.quantile(X.half(), torch.tensor(0.5)).dtype == torch.half
    assert dw.median(LABELS[:2]) == 0
    assert dw.quantile(LABELS[:2], 0.5) == dw.rolling(LABELS, 2).median()[1] == 0.5
    assert dw.rolling(X, 2, 0).median(dtype=torch.float64).dtype == torch.float64


def test_names():
    x, q = dw.Named(X, ("time", "site")), torch.tensor([0.1, 0.9])
    assert x.kthvalue(2).values.names == x.median("site").indices.names == ("time",)
    assert x.quantile(0.5, "time").names == ("site",)
    assert x.quantile(q, "time").names == ("quantile", "site")
    assert x.quantile(dw.Named(q, ("level",))).names == ("level",)
    assert dw.rolling(x, 2, "time").median().names == x.names
    assert dw.groupby(x, LABELS, "time").quantile(q).names == ("quantile", "time", "site")
