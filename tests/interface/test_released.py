"""Programs keep working, and what they stored keeps opening.

released/ has a folder for each release, which is never edited: the schemas and Python signatures
that it had, and a program that it exported. `python test_released.py FOLDER` writes a new one.
"""

import inspect
import json
import sys
from pathlib import Path

import pytest
import torch

import dimwise as dw

HERE = Path(__file__).parent
each_release = pytest.mark.parametrize(
    "release", sorted((HERE / "released").glob("*")), ids=lambda p: p.name
)

# The stored files test pickle's hooks, and a loop over a Named works without __iter__.
UNPINNED = ("__getstate__", "__setstate__", "__iter__")


def schemas():
    return sorted(str(s) for s in torch._C._jit_get_all_schemas() if s.name.startswith("dimwise::"))


def lasting_schemas():
    """Those that an exported program can hold. Only eager calls on DTensors use the state ops."""
    state_ops = ("dimwise::_state.", "dimwise::_merge.", "dimwise::_finish.")
    return [schema for schema in schemas() if not schema.startswith(state_ops)]


def signatures():
    """Each public function and method, as [name, kind, default] for each of its parameters."""
    members = {name: getattr(dw, name) for name in dw.__all__}
    members |= {
        f"Named.{name}": member
        for name, member in vars(dw.Named).items()
        if (callable(member) or isinstance(member, property))
        and (not name.startswith("_") or (name.endswith("__") and callable(member)))
        and name not in UNPINNED
    }
    x = torch.ones(1)
    owners = {
        "rolling": dw.rolling(x, 1),
        "expanding": dw.expanding(x),
        "ewm": dw.ewm(x, alpha=1),
        "groupby": dw.groupby(x, x.long()),
        "Moments": dw.Moments(),
    }
    members |= {
        f"{owner}.{name}": member
        for owner, instance in owners.items()
        for name, member in inspect.getmembers(type(instance), inspect.isfunction)
        if not name.startswith("_") and not hasattr(torch.nn.Module, name)
    }
    return {
        name: [
            [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
            for p in inspect.signature(getattr(member, "fget", member)).parameters.values()
        ]
        for name, member in sorted(members.items())
    }


def of_schema(schema):
    return [
        [
            f"{a.real_type}[{a.N}] {a.name} written={a.is_write}",
            "KEYWORD_ONLY" if a.kwarg_only else "POSITIONAL_OR_KEYWORD",
            repr(a.default_value) if a.has_default_value() else None,
        ]
        for a in schema.arguments
    ]


def still_takes(new, old):
    """Whether every call of the old parameters means the same: they may gain only optional ones."""
    positional = [[p for p in each if p[1] != "KEYWORD_ONLY"] for each in (new, old)]
    return (
        positional[0][: len(positional[1])] == positional[1]
        and all(p in new for p in old)
        and all(p[2] is not None for p in new if p not in old)
    )


@each_release
def test_schemas_still_hold(release):
    current = {(s.name, s.overload_name): s for s in map(torch._C.parse_schema, schemas())}
    for old in map(torch._C.parse_schema, (release / "schemas.txt").read_text().splitlines()):
        new = current[old.name, old.overload_name]
        assert still_takes(of_schema(new), of_schema(old)), old
        assert str(new).partition("->")[2] == str(old).partition("->")[2]


@each_release
def test_python_signatures_still_hold(release):
    current = signatures()
    for line in (release / "signatures.jsonl").read_text().splitlines():
        name, old = json.loads(line)
        assert still_takes(current[name], old), name


@pytest.mark.parametrize(
    ("change", "holds"),
    [
        ("Tensor x, int dim=0, *, bool reverse=False, int more=1", True),
        ("Tensor x, int dim=0, int more=1, *, bool reverse=False", True),
        ("Tensor x, int dim=0", False),
        ("Tensor x, int dim=0, *, bool reverse=True", False),
        ("Tensor x, int axis=0, *, bool reverse=False", False),
        ("Tensor x, float dim=0, *, bool reverse=False", False),
        ("Tensor x, int more=1, int dim=0, *, bool reverse=False", False),
        ("Tensor x, *, int dim=0, bool reverse=False", False),
        ("Tensor x, int dim=0, *, bool reverse=False, int more", False),
    ],
)
def test_a_breaking_change_would_be_seen(change, holds):
    old, new = (
        of_schema(torch._C.parse_schema(f"f({arguments}) -> Tensor"))
        for arguments in ("Tensor x, int dim=0, *, bool reverse=False", change)
    )
    assert still_takes(new, old) == holds


def test_the_manual_s_list_of_schemas_is_current():
    assert (HERE / "schemas.txt").read_text().splitlines() == schemas()


class Program(torch.nn.Module):
    """Public ops with their keywords, and the private ones that a lowered export holds."""

    def __init__(self):
        super().__init__()
        self.seen = dw.Moments(7, order=4)

    def forward(self, x, w):
        return *self.whole_dims(x, w), *self.extents(x, w)

    def extents(self, x, w):
        ops, labels = torch.ops.dimwise, torch.arange(7) % 2
        windows, weighted = dw.rolling(x, 4, 1, 1, center=True), dw.ewm(x, 1, span=3, adjust=False)
        groups = dw.groupby(x, labels, 1, num_groups=3)
        runs = dw.groupby(x, offsets=torch.arange(2) * 4, dim=0)
        seen = self.seen.reset().update(x).merge(dw.Moments(7, order=4).update(w))
        moving = (1, 4, None, 1, False, False, False, True, 1.0, False)
        return (
            *(getattr(windows, name)() for name in ("sum", "std", "skew", "argmax", "median")),
            windows.quantile(0.3, "higher") + windows.corr(w),
            dw.expanding(x, 0).max() + weighted.mean() + weighted.cov(w, correction=0),
            *(getattr(groups, name)() for name in ("count", "var", "min", "logsumexp", "median")),
            groups.broadcast(groups.mean(dtype=torch.float64, fill_value=0)),
            *groups.cummax(reverse=True),
            runs.cumsum(exclusive=True) + runs.corr(w) + runs.quantile(0.25),
            *dw.median(x, 1),
            dw.quantile(x, 0.3, 1) + dw.skew(x, 1) + dw.correlation(x, w, 1),
            dw.var(x, 1, aweights=w) + dw.amax(x, 1, weights=w > 0.8) + dw.trapezoid(x, w),
            dw.ffill(x.log(), 1, limit=1) + dw.gradient(x, dim=1, periodic=True)[0],
            seen.mean() + seen.kurtosis(),
            # These two hold the number of a statistic.
            ops._moving_adjoint(w, x, None, 4, *moving),
            ops._group_adjoint(x, w[:, :3], None, 3, [1], 3, labels),
        )

    def whole_dims(self, x, w):
        ops = torch.ops.dimwise
        spread, mean, residual = ops._moments(x, [1], keepdim=True, weights=w, root=True)
        _, lead, excess = ops._logsumexp(x, [1], True)
        return (
            dw.var(x, 1, correction=0.5, weights=w, mean=1.0),
            *dw.std_mean(x, 0, weights=w),
            dw.nanvar(x.log(), 1),
            dw.nanmean(x.log(), 1),
            dw.sum(x, (0, 1), True, dtype=torch.float64, weights=w),
            *dw.max(x, 1),
            dw.amin(x) + dw.trace(x),
            dw.normalize(x, 3) + dw.vector_norm(x, 1) + dw.logsumexp(x),
            dw.cumsum(x, 1, reverse=True, exclusive=True),
            *dw.cummax(x, 0, reverse=True),
            dw.linear_recurrence(w, x, 1, initial=2.0, reverse=True),
            dw.diff(x, 2, prepend=0),
            *dw.gradient(x, spacing=[w[0].cumsum(0)], dim=1, edge_order=2),
            ops._affine(x, mean, residual, spread, spread, None),
            ops._softmax(x, lead, excess, spread),
            ops._norm(x, 3),
            *ops._shares(x, 1),
            ops._recurrence_adjoint(w, x, 1, w, False),
            ops._diff_adjoint(x, 1, 0),
            ops._gradient_along(x, 0, None, 2.0, 1) + ops._gradient_adjoint(x, 0, None, 2.0, 1),
        )


@each_release
def test_an_exported_program_still_runs(release):
    inputs, expected = torch.load(release / "results.pt")
    program = torch.export.load(release / "program.pt2")
    for each in (program, program.run_decompositions(dw.decompositions())):
        torch.testing.assert_close(each.module()(*inputs), expected, equal_nan=True)


def record(release):
    release.mkdir(parents=True)
    (release / "schemas.txt").write_text("".join(f"{schema}\n" for schema in lasting_schemas()))
    lines = [json.dumps(entry) + "\n" for entry in signatures().items()]
    (release / "signatures.jsonl").write_text("".join(lines))

    torch.manual_seed(0)
    inputs = torch.randn(4, 7) + 1, torch.rand(4, 7) + 0.5
    program = torch.export.export(Program(), inputs)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # which holds this checkout's path
    torch.export.save(program, release / "program.pt2")
    torch.save((inputs, Program()(*inputs)), release / "results.pt")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
