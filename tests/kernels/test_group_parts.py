"""Groups that span the parts of a tensor, as those of a DTensor do, with a thread for each."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import dimwise as dw
from dimwise._core.extension import _C
from extent_checks import DISTINCT_METHODS, PAIRED, PER_ELEMENT, each_group_method, operands
from op_calls import grouping
from tensors import as_tuple


def in_parts(function, x, labels, cuts):
    """function(x, labels) on each part. They take turns, and wait only to exchange states."""
    spans = list(itertools.pairwise(cuts))
    posted, barrier, turn = [None] * len(spans), threading.Barrier(len(spans)), threading.Lock()

    def on_part(place):
        def gather(_dims, own):
            posted[place] = own
            turn.release()
            try:
                barrier.wait(60)
                stacked = torch.stack(posted)
                barrier.wait(60)
            finally:
                turn.acquire()
            return stacked

        start, end = spans[place]
        others = [0] * (x.dim() - 1)
        with turn:
            return _C.call_on_part(
                lambda: as_tuple(function(x[start:end], labels[start:end])),
                x.shape,
                [start, *others],
                [place, *others],
                False,
                gather,
                None,
                lambda body: body(),
            )

    with ThreadPoolExecutor(len(spans)) as pool:
        return list(pool.map(on_part, range(len(spans))))


@each_group_method(DISTINCT_METHODS)
@pytest.mark.parametrize(
    ("shape", "count"), [((50, 9), 5), ((3000, 3), 900), ((9000, 20), 4), ((20_000,), 3)], ids=str
)
def test_the_parts_give_the_results_of_the_whole(method, shape, count):
    x = operands(method, shape, torch.float64)[0]
    x = x ** (1 / 32) if "prod" in method else x
    labels = grouping("labels", shape[:1], count, crowded=0.5)["labels"]
    for options in [{}, {"reverse": True}] if "cum" in method else [{}]:

        def function(x, labels, options=options):
            other = [x.square()] * (method in PAIRED)
            return getattr(dw.groupby(x, labels, 0, count), method)(*other, **options)

        parts = in_parts(function, x, labels, [0, 1, len(x) // 3, len(x)])
        found = (
            [torch.cat(each) for each in zip(*parts, strict=True)]
            if method in PER_ELEMENT
            else parts[1]
        )
        torch.testing.assert_close(
            tuple(found), as_tuple(function(x, labels)), rtol=1e-11, atol=1e-11, equal_nan=True
        )
