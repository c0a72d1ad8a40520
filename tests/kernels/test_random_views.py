"""Every op against its reference, on views that Hypothesis draws."""

import pytest

from op_table import WHOLE_DIM, each_op

pytest.importorskip("hypothesis")
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st


@st.composite
def views(draw, op):
    shape = draw(st.lists(st.integers(1, 6) | st.integers(1, 40), min_size=1, max_size=3))
    shape[0] *= draw(st.sampled_from([1, 1, 11]))
    steps = [draw(st.sampled_from([1, 1, 2, 3])) for _ in shape]
    room = [size * step for size, step in zip(shape, steps, strict=True)]
    x = op.input(room, draw(st.sampled_from(op.dtypes)), seed=draw(st.integers(0, 99)))
    x = x[tuple(slice(step - 1, None, step) for step in steps)]
    return x.permute(draw(st.permutations(range(len(shape)))))


@each_op(WHOLE_DIM)
@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
def test_random_views(op, data):
    x = data.draw(views(op))
    calls = list(op.calls(x))
    if calls:
        op.check(x, **data.draw(st.sampled_from(calls)))
