"""The manual and the examples."""

import inspect
import re

import pytest

import dimwise
from processes import ROOT, python


def test_public_functions_are_documented():
    public = {name for name in vars(dimwise) if not name.startswith("_")}
    assert public == set(dimwise.__all__)
    manual = (ROOT / "docs/api.md").read_text()
    listed = set(
        re.findall(r"`(\w+)\(", "".join(re.findall(r"^\| `.*?` \|", manual, re.MULTILINE)))
    )
    assert listed | set(re.findall(r"\| `(\w+)\[T\]`", manual)) == public


def test_signatures_in_the_manual_are_the_real_ones():
    written = re.findall(
        r"^\| `(\w+)\(([^`]*)\)`", (ROOT / "docs/api.md").read_text(), re.MULTILINE
    )
    in_full = [(name, parameters) for name, parameters in written if parameters != "..."]
    assert len(in_full) > 15
    for name, parameters in in_full:
        real = inspect.signature(getattr(dimwise, name)).parameters.values()
        bare = inspect.Signature([p.replace(annotation=p.empty) for p in real if p.name[0] != "_"])
        assert inspect.signature(eval(f"lambda {parameters}: 0")) == bare, name


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_code_and_links_in_the_manual(page):
    text = page.read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([\w/.-]+)[#)]", text))


def test_demo_runs():
    done = python(ROOT / "examples/demo.py")
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r" ms .* ms ", done.stdout)) == 7


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("terrain", "the steepest slope is"),
        ("drawdown", "the deepest drawdown is 55.7%"),
        ("volatility", "Volatility peaked"),
        ("live_volatility", "across a restart, agree"),
        ("alphas", "learned: a day retains"),
        ("advantages", "agree with a loop"),
        ("attention_pooling", "looks most at feature 0"),
        ("climatology", "is around 2003-07"),
    ],
)
def test_example(name, finding, tmp_path):
    """Each checks its own results against a plainer way to get them."""
    plot = tmp_path / "plot.png"
    plots = name not in ("advantages", "attention_pooling", "climatology", "live_volatility")
    done = python(ROOT / f"examples/{name}.py", *[plot] * plots)
    assert done.returncode == 0, done.stderr
    assert finding in done.stdout
    assert not plots or plot.stat().st_size > 10_000


def test_the_recurrent_example_learns_the_same_both_ways():
    done = python(ROOT / "examples/mingru.py", "--steps", "12")
    assert done.returncode == 0, done.stderr
    ours, theirs = (
        list(map(float, pair)) for pair in re.findall(r"loss (\S+) to (\S+),", done.stdout)
    )
    assert ours == pytest.approx(theirs, abs=0.01)
    assert ours[1] < ours[0] / 2


def test_chart_is_drawn_from_the_recorded_figures(tmp_path):
    done = python(ROOT / "benchmarks/chart.py", ROOT / "docs/benchmarks.md", tmp_path / "chart.svg")
    assert done.returncode == 0, done.stderr
    words = [
        re.findall(r">([^<>]+)</text>", (folder / "chart.svg").read_text())
        for folder in (tmp_path, ROOT / "docs")
    ]
    assert words[0] == words[1] != []
