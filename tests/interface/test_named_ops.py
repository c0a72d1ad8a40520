"""torch's ops, indexing and extents on a Named."""

import math

import pytest
import torch
from torch.nn import functional

import dimwise as dw
from dimwise._named.torch_ops import _POINTWISE
from tensors import DEVICE, as_tuple, assert_identical, random

T, M = random((3, 4, 5)), random((5, 3), seed=1)
INDEX = torch.tensor([2, 0, 0, 1], device=DEVICE)


def evaluate(call):
    x, y = dw.Named(T.clone(), ("b", "t", "c")), dw.Named(M, ("c", "b"))
    names = {"dw": dw, "torch": torch, "F": functional, "N": dw.Named, "math": math, "i": INDEX}
    return eval(call, names | {"x": x, "y": y, "t": T.clone(), "m": M, "u": M.T[:, None]})


# By name, the names of the results, and by position. An underscore is a dim with no name.
CALLS = [
    ("torch.exp(x)", "btc", "t.exp()"),
    ("x.isnan()", "btc", "t.isnan()"),
    ("x.frexp()", "btc", "t.frexp()"),
    ("torch.special.expit(x)", "btc", "t.sigmoid()"),
    ("F.gelu(x.double(), approximate='tanh')", "btc", "F.gelu(t.double(), approximate='tanh')"),
    ("torch.where(y > 0, x, 0.0)", "cbt", "torch.where(u > 0, t, 0.0).permute(2, 0, 1)"),
    ("x.where(y > 0, -x)", "btc", "t.where(u > 0, -t)"),
    ("x.clamp(min=y)", "btc", "t.clamp(min=u)"),
    ("x.masked_fill(y > 0, 1)", "btc", "t.masked_fill(u > 0, 1)"),
    ("torch.add(x, y, alpha=2, out=torch.zeros_like(x))", "btc", "t.add(u, alpha=2)"),
    ("x.mul_(y).relu_()", "btc", "(t * u).relu()"),
    ("torch.tensor(7.0) // x", "btc", "7 // t"),
    ("x.sub_(x.isel(t=0))", "btc", "t - t[:, :1]"),
    ("(1 << x.long().abs()) >> y.long().abs()", "btc", "(1 << t.long().abs()) >> u.long().abs()"),
    ("x.cfloat().imag", "btc", "t * 0"),
    ("torch.sum(x, 1)", "bc", "t.sum(1)"),
    ("torch.var(x, dim=-1, correction=0)", "bt", "t.var(-1, correction=0)"),
    ("x.softmax('t')", "btc", "t.softmax(1)"),
    ("F.log_softmax(x, dim='t')", "btc", "t.log_softmax(1)"),
    ("torch.softmax(x, x.position('t'))", "btc", "t.softmax(1)"),
    ("x.sort(dim='b', descending=True)", "btc", "t.sort(0, True)"),
    ("x.topk(2, 't')", "btc", "t.topk(2, 1)"),
    ("x.flip('b', 'c').flip(dims='t')", "btc", "t.flip(0, 1, 2)"),
    ("x.roll((1, 2), ('c', 'b')).roll(1, dims='t')", "btc", "t.roll((1, 2, 1), (2, 0, 1))"),
    ("x.unbind('t')", "bc", "t.unbind(1)"),
    ("x.unbind()", "tc", "t.unbind()"),
    ("tuple(x)", "tc", "t.unbind()"),
    ("tuple([row * 2 for row in x])", "tc", "(t * 2).unbind()"),
    ("x.chunk(2, 'c')", "btc", "t.chunk(2, 2)"),
    ("x.split([1, 3], dim='t')", "btc", "t.split([1, 3], 1)"),
    ("x.select('t', 2)", "bc", "t[:, 2]"),
    ("x.narrow('c', 1, 2)", "btc", "t[..., 1:3]"),
    ("x.gather('t', x.argmax('t'))", "btc", "t.amax(1, True)"),
    ("x.index_select('t', i)", "btc", "t[:, i]"),
    ("dw.cat([x, x.transpose()], 't')", "btc", "torch.cat([t, t], 1)"),
    ("torch.cat((x, x), dim=-1)", "btc", "torch.cat([t, t], 2)"),
    ("dw.stack([y, y.transpose()], 'n')", "ncb", "torch.stack([m, m])"),
    ("torch.stack([y, y], 1)", "c_b", "torch.stack([m, m], 1)"),
    ("x.sum('t', True).squeeze('t').squeeze('b')", "bc", "t.sum(1)"),
    ("torch.squeeze(x[:1, :, :1])", "t", "t[0, :, 0]"),
    ("y.unsqueeze('n').unsqueeze(-1, 'z')", "ncbz", "m[None, ..., None]"),
    ("y.transpose('c', 'b')", "bc", "m.T"),
    ("x.transpose('c', 'b')", "ctb", "t.transpose(0, 2)"),
    ("torch.transpose(x, 0, 1)", "tbc", "t.transpose(0, 1)"),
    ("x.transpose('c', ...)", "cbt", "t.permute(2, 0, 1)"),
    ("torch.permute(x, (1, 2, 0))", "tcb", "t.permute(1, 2, 0)"),
    ("y.align_as(x)", "btc", "u"),
    ("y.expand_as(x)", "btc", "u.expand_as(t)"),
    ("x.flatten(['c', 'b'], 'f')", "ft", "t.permute(2, 0, 1).flatten(0, 1)"),
    ("x.flatten('t', 'c', 'f')", "bf", "t.flatten(1)"),
    ("x.T.flatten(start_dim=1).abs().sqrt()", "c_", "t.transpose(0, 2).flatten(1).abs().sqrt()"),
    ("x.flatten()", "_", "t.flatten()"),
    ("torch.nn.Flatten()(x)", "b_", "t.flatten(1)"),
    ("x.unflatten('t', {'h': 2, 'w': -1})", "bhwc", "t.view(3, 2, 2, 5)"),
    ("x.unflatten('t', (('h', 2), ('w', 2)))", "bhwc", "t.view(3, 2, 2, 5)"),
    ("x.dot(y, 'c')", "bt", "(t * u).sum(2)"),
    ("x @ y.double()", "t", "(t.double() * u).sum((0, 2))"),
    ("x.matmul(y.rename(b='o'))", "bto", "t @ m"),
    ("torch.matmul(x, x.rename(t='s').transpose(1, 2))", "bts", "t @ t.mT"),
    ("F.linear(x, m.T)", "btc", "t @ m"),
    ("F.linear(x, N(m.T, ('o', 'c')), bias=m[0])", "bto", "t @ m + m[0]"),
    ("torch.nn.LayerNorm(5, device=t.device)(x)", "btc", "F.layer_norm(t, (5,))"),
    ("F.layer_norm(x, (4, 5), x[0])", "btc", "F.layer_norm(t, (4, 5), t[0])"),
    ("F.group_norm(x, 2, x[0, :, 0])", "btc", "F.group_norm(t, 2, t[0, :, 0])"),
    ("y.tril(-1)", "cb", "m.tril(-1)"),
    ("x[0]", "tc", "t[0]"),
    ("x[..., None, 1]", "bt_", "t[..., None, 1]"),
    ("x[1:, torch.tensor(2)]", "bc", "t[1:, 2]"),
    ("x[[0, 1], :, [1, 2, 3]]", "btc", "t[:2, :, 1:4]"),
    ("x[i.view(2, 2)]", "__tc", "t[i.view(2, 2)]"),
    ("x[x > 0]", "_", "t[t > 0]"),
    ("x[y > 0]", "_t", "t.permute(2, 0, 1)[m > 0]"),
    ("x[{'t': -1}]", "bc", "t[:, -1]"),
    ("x.isel(t=slice(0, 3), c=2)", "bt", "t[:, :3, 2]"),
    ("x.isel(t=i > 0, c=[])", "btc", "t[:, i > 0, :0]"),
    ("x.isel(t=x.argmax('t'))", "bc", "t.amax(1)"),
    ("x.isel(b=N(i, ('n',)), c=N(i, ('n',)))", "nt", "t[i, :, i]"),
    ("x.diff('t')", "btc", "t.diff(dim=1)"),
    ("dw.diff(x, 't', 2)", "btc", "t.diff(2, 1)"),
    ("x.diff('t', n=2)", "btc", "t.diff(2, 1)"),
    ("x.linear_recurrence(0.9, 't')", "btc", "dw.linear_recurrence(0.9, t, 1)"),
    ("y.linear_recurrence(x, 't')", "btc", "dw.linear_recurrence(u, t, 1)"),
    ("x.rolling(t=3, center=True).mean()", "btc", "dw.rolling(t, 3, 1, center=True).mean()"),
    ("x.rolling({'t': 3}, 1).max()", "btc", "dw.rolling(t, 3, 1, 1).max()"),
    ("x.rolling(3, 't').median()", "btc", "dw.rolling(t, 3, 1).median()"),
    ("x.expanding('t').var()", "btc", "dw.expanding(t, 1).var()"),
    ("x.ewm('t', span=3).mean()", "btc", "dw.ewm(t, 1, span=3).mean()"),
    ("x.groupby(N(i, ('t',)), name='g').sum()", "bgc", "dw.groupby(t, i, 1).sum()"),
    ("x.groupby(N(i, ('t',)), name='g').cumsum()", "btc", "dw.groupby(t, i, 1).cumsum()"),
    (
        "x.groupby((y > 0).long(), name='g').max()",
        "gt",
        "dw.groupby(t, (m > 0).T.long(), (0, 2)).max()",
    ),
    (
        "x.groupby(i, 't', name='g').broadcast(N(m[0], ('g',)))",
        "btc",
        "m[0, i, None].expand(3, 4, 5)",
    ),
]


def check(results, names, expected):
    results = (results,) if isinstance(results, dw.Named) else results
    assert {each.names for each in results} == {tuple(None if n == "_" else n for n in names)}
    torch.testing.assert_close(
        [r.tensor for r in results], list(as_tuple(expected)), equal_nan=True
    )


@pytest.mark.parametrize(("call", "names", "plain"), CALLS, ids=[call for call, *_ in CALLS])
def test_names_and_values(call, names, plain):
    check(evaluate(call), names, evaluate(plain))


def test_all_of_those_compile_with_no_graph_break():
    """But for shapes that depend on data, new modules, and lists, in which Dynamo sees no Named."""
    left = ("x[x >", "x[y >", "t=i > 0", "groupby", "torch.nn.", "torch.cat", "torch.stack")
    if torch.__version__ < "2.12":  # whose Dynamo does not trace @ between objects
        left += (" @ ",)
    calls = [each for each in CALLS if not any(part in each[0] for part in left)]
    calls.append(
        ("x.groupby(N(i, ('t',)), None, 3, name='g').sum()", "bgc", "dw.groupby(t, i, 1).sum()")
    )
    failures = []
    for call, names, plain in calls:
        torch.compiler.reset()
        function = evaluate(f"(lambda x, y: {call}), x, y")
        compiled = torch.compile(function[0], backend="eager", fullgraph=True)
        try:
            check(compiled(*function[1:]), names, evaluate(plain))
        except Exception as error:
            failures.append(f"{call}: {error!s:.300}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        ("torch.linalg.inv(x)", TypeError, r"no rule .* linalg_inv\(\) .* x.tensor"),
        ("x.reshape(-1)", AttributeError, r"no rule .* reshape\(\) .* x.tensor"),
        ("x.t_()", AttributeError, "no rule"),
        ("x.nonsense", AttributeError, "no attribute 'nonsense'$"),
        ("torch.where(x > 0)", TypeError, "lone condition"),
        ("torch.maximum(x, t)", RuntimeError, "plain tensor"),
        ("torch.maximum(x, x[1:])", RuntimeError, "'b' has size 3 on one side, 2"),
        ("torch.exp(x, out=x.transpose())", RuntimeError, "out must have the names"),
        ("y.add_(x)", RuntimeError, "no dim named 't'"),
        ("x.softmax('z')", RuntimeError, "no dim named 'z'"),
        ("x.repeat_interleave(2)", TypeError, "would flatten"),
        ("dw.cat([x, y])", RuntimeError, "all must have the dims"),
        ("torch.cat([x, t])", TypeError, "wrap each plain"),
        ("dw.stack([x, x], 't')", RuntimeError, "'t' is repeated"),
        ("dw.stack([x, x[1:]], 'n')", RuntimeError, "'b' has size 3"),
        ("x.transpose('t')", RuntimeError, "leaves out"),
        ("x.transpose(0, 3)", IndexError, "dim 3 is out of range"),
        ("x.flatten(['b', 't'], 'c')", RuntimeError, "'c' is repeated"),
        ("x.flatten('c', 'b')", RuntimeError, "no dims to join"),
        ("x @ m", TypeError, "must be a Named"),
        ("x.dot(y[1:])", RuntimeError, "'c' has size 5 on one side, 4"),
        ("x.matmul(x.transpose(1, 2))", RuntimeError, "'t' is repeated"),
        ("F.linear(x, y)", RuntimeError, "must be the last of weight's"),
        ("F.layer_norm(x[..., :4], (4, 4), x[0, :, :4].T)", RuntimeError, "reorder with align_to"),
        ("F.group_norm(x[..., :4], 2, x[0, 0, :4])", RuntimeError, r"apply \('c',\) to .*'t'"),
        ("x['t']", TypeError, "use isel"),
        ("x[0, 0, 0, 0]", IndexError, "too many indices"),
        ("x[3]", IndexError, "index 3 is past the end"),
        ("list(x.sum())", TypeError, "no dims cannot be indexed or iterated"),
        ("x[m[0]]", IndexError, "must be integers"),
        ("x.isel(z=0)", RuntimeError, "no dim named 'z'"),
        ("x.isel(c=i > 0)", IndexError, r"mask of shape \(4,\) for a dim of size 5"),
        ("x.isel(t=N(i, ('b',)))", RuntimeError, "'b' has size 4 on one side, 3"),
        ("x.rolling(t=2, c=2)", TypeError, "window of one dim"),
        ("x.rolling(z=2)", RuntimeError, "no dim named 'z'"),
        ("x.groupby(i, 't', name='c')", RuntimeError, "differ from those that stay"),
        ("dw.groupby(t, i, 1, name='g')", TypeError, "needs a Named"),
    ],
)
def test_refused(call, error, cause):
    with pytest.raises(error, match=cause):
        evaluate(call)


def test_results_that_have_no_dims():
    x = evaluate("x")
    assert (x.size("c"), x.size(), x.stride(dim="t"), x.dim(), x.numel()) == (5, T.shape, 5, 3, 60)
    assert torch.equal(x, x.transpose())
    assert not x.allclose(x + 1)


def test_an_out_for_groups_has_their_name():
    groups, out = evaluate("x.groupby(i, 't', name='g'), N(t.new_zeros(3, 3, 5), ('b', 'g', 'c'))")
    assert groups.sum(out=out) is out
    assert_identical(out.tensor, groups.sum().tensor)


def test_what_is_listed_as_pointwise_is_in_torch_and_keeps_the_shape():
    for name in _POINTWISE:
        assert any(hasattr(each, name) for each in (torch, torch.Tensor, torch._C._nn, functional))
        if (function := getattr(torch.Tensor, name, None)) is None or name == "pin_memory":
            continue
        for arguments in ((), (T,)):
            try:
                results = as_tuple(function(T, *arguments))
            except (TypeError, RuntimeError, AssertionError):
                continue
            assert all(result.shape == T.shape for result in results), name


class Attention(torch.nn.Module):
    mix = dw.named_attribute("weight", ("head", "feature", "channel"))

    def __init__(self):
        super().__init__()
        self.norm, self.project = torch.nn.LayerNorm(8), torch.nn.Linear(8, 24)
        self.weight = torch.nn.Parameter(random((2, 4, 8), seed=2))

    def forward(self, x):
        cut = {"part": 3, "head": 2, "feature": -1}
        q, k, v = self.project(self.norm(x)).unflatten("channel", cut).unbind("part")
        scores = q.dot(k.rename(time="key"), "feature") / math.sqrt(q.size("feature"))
        time = dw.Named(torch.arange(x.size("time"), device=DEVICE), ("time",))
        weights = scores.masked_fill(time.rename("key") > time, -math.inf).softmax("key")
        return x + weights.dot(v.rename(time="key"), "key").dot(self.mix, ("head", "feature"))

    def by_position(self, t):
        q, k, v = self.project(self.norm(t)).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return t + torch.einsum("bhtf,hfc->btc", heads, self.weight)


def test_an_attention_layer():
    layer = Attention().to(DEVICE, torch.float64)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for shape, stance in (((3, 5, 8), "default"), ((6, 7, 8), "fail_on_recompile")):
        t = random(shape, torch.float64)
        expected = layer.by_position(t)
        expected = expected, *torch.autograd.grad(expected.square().sum(), [*layer.parameters()])
        for function in (layer, compiled):
            layer.zero_grad()
            with torch.compiler.set_stance(stance):
                y = function(dw.Named(t, ("batch", "time", "channel")))
            y.square().sum().backward()
            assert y.names == ("batch", "time", "channel")
            torch.testing.assert_close((y.tensor, *(p.grad for p in layer.parameters())), expected)
