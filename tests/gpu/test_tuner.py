"""benchmarks/gpu_tuner.py: its search on made-up timings, and its numbers in a real library."""

import math
import re

import pytest
import torch

import dimwise
import gpu_tuner
from processes import ROOT, python

HEADER = gpu_tuner.HEADER.read_text()
needs_cuda_build = pytest.mark.skipif(not dimwise._C.has_cuda_kernels, reason="built without CUDA")


class MadeUpNumbers:
    def __init__(self, candidates):
        self.candidates, self.setting = candidates, dict.fromkeys(candidates, 1)

    def read(self):
        return self.setting

    def write(self, setting):
        self.setting = setting


def test_every_field_is_swept_in_the_order_of_its_declaration():
    declared = re.findall(r"^  int64_t (\w+);", HEADER, re.M)
    assert [name for name, _ in gpu_tuner.SWEPT.findall(HEADER)] == declared != []


def test_the_climb_follows_numbers_that_depend_on_each_other():
    numbers = MadeUpNumbers({name: [1, 2, 3, 4] for name in "ab"})
    scores = {(1, 1): 1, (2, 1): 2, (2, 3): 3, (4, 3): 4, (4, 4): 4.001}

    def score(setting):
        return scores.get((setting["a"], setting["b"]), 0.5)

    def gains(changes):
        now = numbers.read()
        return {gpu_tuner.describe(change): score(now | change) / score(now) for change in changes}

    gpu_tuner.climb(numbers, ["a", "b"], gains)
    assert numbers.read() == {"a": 4, "b": 3}


def test_the_climb_ends_even_if_noise_favours_every_change():
    numbers = MadeUpNumbers({"a": [1, 2, 3]})
    gpu_tuner.climb(numbers, ["a"], lambda changes: {gpu_tuner.describe(c): 2 for c in changes})
    assert numbers.read() == {"a": 3}


@pytest.mark.parametrize("other", [1.0001, math.nan])
def test_a_setting_with_other_results_is_refused(other):
    gpu_tuner.require_same(torch.tensor(1 + 2.0**-23), torch.tensor(1.0), "a=2")
    with pytest.raises(SystemExit, match="a=2 changes the results"):
        gpu_tuner.require_same(torch.tensor(other), torch.tensor(1.0), "a=2")


@needs_cuda_build
def test_the_library_holds_the_header_s_numbers():
    written = re.findall(r"\.(\w+) = (\d+), +// sweep:", HEADER)
    numbers = gpu_tuner.Numbers()
    assert numbers.read() == {name: int(value) for name, value in written}
    assert all(value in numbers.candidates[name] for name, value in numbers.read().items())


@needs_cuda_build
def test_an_unknown_number_is_named():
    done = python(ROOT / "benchmarks/gpu_tuner.py", "--numbers=warp_size")
    assert "tuning.h sweeps no warp_size" in done.stderr
