"""The structure of csrc, from its text: the order of its layers, and its accumulators' hooks."""

import graphlib
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

CSRC = Path(__file__).parents[2] / "csrc"
SOURCES = {
    path.relative_to(CSRC).as_posix(): path.read_text()
    for path in sorted(CSRC.rglob("*"))
    if path.suffix in (".h", ".cpp", ".cu")
}
CODE = {name: re.sub(r"//.*", "", text) for name, text in SOURCES.items()}

# What each layer may include, besides itself.
BELOW = {
    "simd": set(),
    "core": {"simd"},
    "stats": {"simd", "core"},
    "cpu": {"simd", "core"},
    "cuda": {"simd", "core"},
    "glue": {"simd", "core", "stats", "cpu"},
    "ops": {"simd", "core", "stats", "cpu", "cuda", "glue"},
    "python": {"simd", "core", "stats", "cpu", "glue", "ops"},
}


def includes(name):
    return [each for each in re.findall(r'#include "(.*)"', CODE[name]) if each in CODE]


def layer(name):
    return name.partition("/")[0]


def test_no_layer_includes_one_above_it():
    upwards = [
        (name, header)
        for name in CODE
        for header in includes(name)
        if layer(header) not in {layer(name), *BELOW[layer(name)]}
    ]
    assert upwards == []


def test_calls_include_no_code_of_ops():
    """core/kernels.h sees every family's call.h through a generated list, so they must be low."""
    calls = [name for name in CODE if re.fullmatch(r"ops/\w+/call\.h", name)]
    included = {header for name in calls for header in includes(name)}
    assert {each for each in included if layer(each) not in ("simd", "core", "stats")} <= set(calls)


@pytest.mark.parametrize("parent", ["glue", "ops"])
def test_folders_include_each_other_in_no_circle(parent):
    folder = {name: name.split("/")[1] for name in CODE if re.match(rf"{parent}/\w+/", name)}
    needs = defaultdict(set)
    for name, own in folder.items():
        needs[own] |= {folder[each] for each in includes(name) if each in folder} - {own}
    graphlib.TopologicalSorter(needs).prepare()  # It raises an error that names the circle.


def test_every_file_opens_with_a_comment():
    assert [name for name, text in SOURCES.items() if not text.startswith("// ")] == []


def test_engines_find_hooks_only_through_the_concepts_in_core():
    probe = re.compile(r"\brequires *(\([^{;]*\) *)?\{")  # A clause has its brace on a new line.
    assert [n for n in CODE if layer(n) in ("cpu", "cuda") and probe.search(CODE[n])] == []


# A member function, constant or type of a struct. Only the first two can follow a comma.
MEMBER = re.compile(
    r"^ +(?:DIMWISE_INLINE |(?=void ))[^=(){};]*?\b(\w+)\((?=[^;{]*\{)"
    r"|(?:^ +static constexpr \w+|,)\s+(k[A-Z]\w*) ="
    r"|^ +using (\w+) =",
    re.MULTILINE,
)


def unused_members(code):
    """The members in ops and stats whose names occur nowhere but in such declarations."""
    mentions = Counter(re.findall(r"\w+", "\n".join(code.values())))
    declared = Counter(
        "".join(groups)
        for name, text in code.items()
        if layer(name) in ("ops", "stats")
        for groups in MEMBER.findall(text)
    )
    return {name for name, count in declared.items() if mentions[name] == count} - {"operator"}


def test_every_member_is_used():
    """An engine would silently pass over a misspelt hook. Nothing else uses one either."""
    assert unused_members(CODE) == set()


@pytest.mark.parametrize(
    "hook",
    ["tally", "add_rows", "step_twice", "step_across", "kSeldomChanges", "kIsSlow", "StepInput"],
)
def test_a_misspelt_hook_is_found(hook):
    name = next(n for n in CODE if layer(n) == "ops" and hook in sum(MEMBER.findall(CODE[n]), ()))
    misspelt = re.sub(rf"\b{hook}\b", hook + "s", CODE[name], count=1)
    assert hook + "s" in unused_members(CODE | {name: misspelt})
