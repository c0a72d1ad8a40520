"""Times layers under torch.compile, written with dimwise's ops and with torch's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import dimwise
from harness import CommandLine, Contenders, Options, Row, race

Layer = Callable[[Any, Tensor, Tensor], Tensor]


def rms_norm(library: Any, x: Tensor, weight: Tensor) -> Tensor:
    mean_square: Tensor = library.mean(x * x, -1, True)
    return x * torch.rsqrt(mean_square + 1e-6) * weight


def layer_norm(library: Any, x: Tensor, weight: Tensor) -> Tensor:
    variance, mean = library.var_mean(x, -1, correction=0, keepdim=True)
    normalised: Tensor = (x - mean) * torch.rsqrt(variance + 1e-6)
    return normalised * weight


def unit_length(library: Any, x: Tensor, weight: Tensor) -> Tensor:
    length: Tensor = library.norm(x, 2, -1, True)
    return x / length * weight


def softmax(library: Any, x: Tensor, weight: Tensor) -> Tensor:
    terms: Tensor = (x - library.amax(x, -1, True).detach()).exp()
    total: Tensor = library.sum(terms, -1, True)
    return terms / total * weight


LAYERS: dict[str, Layer] = {f.__name__: f for f in (rms_norm, layer_norm, unit_length, softmax)}


def measure(name: str, options: Options) -> Row:
    layer, shape = name.split()
    x = torch.randn(*map(int, shape.split("x")))
    weight, grad = torch.randn(x.shape[-1]), torch.randn_like(x)
    leaves = x.clone().requires_grad_(), weight.clone().requires_grad_()
    torch.compiler.reset()
    contenders: Contenders = {}
    for library in (dimwise, torch):
        compiled = torch.compile(partial(LAYERS[layer], library), dynamic=False)

        def both_ways(compiled: Any = compiled) -> object:
            return torch.autograd.grad(compiled(*leaves), leaves, grad)

        contenders[library.__name__] = partial(compiled, x, weight)
        contenders[f"{library.__name__} both"] = both_ways
    times = race(contenders, options.rounds)
    return {
        "forward ms": times["dimwise"] * 1e3,
        "forward / torch": times["dimwise"] / times["torch"],
        "with backward / torch": times["dimwise both"] / times["torch both"],
    }


if __name__ == "__main__":
    cases = [f"{layer} {shape}" for layer in LAYERS for shape in ("512x768", "4096x1024")]
    CommandLine(__doc__, rounds=21).run(cases, measure)
