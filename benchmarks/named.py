"""Times calls on a Named 8 x 16 tensor, beside the same on a plain one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import dimwise as dw
from harness import CommandLine, Options, Row, race

NAMES = ("site", "time")
# Each call by name, with the same call by position. `m` has a value for each site.
CALLS = {
    'dw.var(x, "time")': "dw.var(x, 1)",
    'x.mean(("site", "time"), keepdim=True)': "dw.mean(x, (0, 1), keepdim=True)",
    'x.max(dim="time")': "dw.max(x, dim=1)",
    'x.cumsum("time")': "dw.cumsum(x, 1)",
    "x.rolling(time=4).mean()": "dw.rolling(x, 4, 1).mean()",
    "x * x": "x * x",
    "x * 2": "x * 2",
    "x - m": "x - m[:, None]",
    "x.exp()": "x.exp()",
    "torch.exp(x)": "torch.exp(x)",
    "torch.maximum(x, x)": "torch.maximum(x, x)",
    'x.softmax("time")': "x.softmax(1)",
    'x.transpose("site", "time")': "x.transpose(0, 1)",
    'x.dot(x, "time")': 'torch.einsum("st,st->s", x, x)',
    "x[0]": "x[0]",
    "x.isel(time=slice(4))": "x[:, :4]",
    'x.sum("time", weights=x)': "dw.sum(x, 1, weights=x)",
    'x.covariance(x, "time")': "dw.covariance(x, x, 1)",
    '(x - x.mean("time")) / x.std("time")': "(x - dw.mean(x, 1, True)) / dw.std(x, 1)[:, None]",
}
COMPILED, INSIDE = "the same, compiled", "the same, named inside the compiled function"


def function_of(call: str) -> Callable[..., Any]:
    function: Callable[..., Any] = eval(f"lambda x, m: {call}", {"dw": dw, "torch": torch})
    return function


def measure(case: str, options: Options) -> Row:
    x, m = torch.randn(8, 16), torch.randn(8)
    call = case if case in CALLS else list(CALLS)[-1]
    named, plain = function_of(call), function_of(CALLS[call])
    inputs: tuple[object, object] = dw.Named(x, NAMES), dw.Named(m, NAMES[:1])
    if case == INSIDE:
        named, inputs = function_of(f"(lambda x: {call})(dw.Named(x, {NAMES})).tensor"), (x, m)
    if case not in CALLS:
        named, plain = (torch.compile(each, fullgraph=True) for each in (named, plain))
    contenders = {"named": partial(named, *inputs), "plain": partial(plain, x, m)}
    times = race(contenders, options.rounds)
    times["more with names"] = times["named"] - times["plain"]
    return times.columns("us", "plain", "more with names")


if __name__ == "__main__":
    CommandLine(__doc__, rounds=41).run([*CALLS, COMPILED, INSIDE], measure)
