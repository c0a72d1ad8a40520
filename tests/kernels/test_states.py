"""The state ops: what they give in parts is what the op gives whole."""

import itertools
import math
import warnings

import pytest
import torch

import dimwise as dw
from dimwise._core.registry import operators, traits
from dimwise._extents.ops import FUNCTIONS as OF_EXTENTS
from op_table import DISTINCT, OPS, REDUCTIONS, SCANS, described, each_op, each_op_and_dtype
from parts import Part, in_parts, in_three, reduce_parts, uneven
from tensors import as_tuple, assert_identical, permuted, random, strided, tensor

ops = torch.ops.dimwise

WITH_STATE = [*REDUCTIONS, OPS["normalize"], OPS["zscore"], *SCANS]


def check_in_parts(op, x, cuts):
    for options in op.calls(x):
        note = f"{x.dtype} {tuple(x.shape)} {described(options)}"
        op.assert_right(in_parts(op, x, cuts=cuts, **options), op.exact(x, **options), note)


@each_op_and_dtype(
    WITH_STATE,
    (torch.bool, torch.int16, torch.int64, torch.float32, torch.float64, torch.complex64),
)
def test_uneven_and_empty_parts(op, dtype):
    check_in_parts(op, op.input((11, 19), dtype), uneven)


@each_op_and_dtype([op for op in WITH_STATE if op in DISTINCT], (torch.bfloat16, torch.float64))
def test_several_dims_in_another_order(op, dtype):
    check_in_parts(op, permuted(op.input((8, 9, 10), dtype), (2, 0, 1)), in_three)


@each_op([op for op in WITH_STATE if op in DISTINCT])
@pytest.mark.parametrize("shape", [(70_001,), (2003, 37)], ids=str)
def test_parts_that_the_kernels_cut_up_in_turn(op, shape):
    check_in_parts(op, op.input(shape), in_three)


PRIVATE = {
    "_moments": lambda x: ops._moments(x, [0], weights=x.abs(), root=True)[:2],
    "_higher_moments": lambda x: ops._higher_moments(x, [1], order=4)[:2],
    "_correlation": lambda x: ops._correlation(x, x.exp(), [0]),
    "_norm": lambda x: ops._norm(x, 3, [0, 1]),
    "_logsumexp": lambda x: ops._logsumexp(x, [1], True)[0],
    "_saving_variance": lambda x: ops._saving_variance(x, [0], weights=x.abs(), analytic=True),
    "_saving_higher_moments": lambda x: ops._saving_higher_moments(x, [1], order=4),
    "_saving_covariance": lambda x: ops._saving_covariance(x, x.exp(), [0], correlates=True),
    "_saving_mean": lambda x: ops._saving_mean(x.log(), [1]),
    "_saving_weighted_mean": lambda x: ops._saving_weighted_mean(x.log(), [1], weights=x * 1e99),
    "_saving_prod": lambda x: ops._saving_prod(x.round(decimals=1), [1]),
    "_saving_norm": lambda x: ops._saving_norm(x, 3, [1]),
    "_saving_extreme_norm": lambda x: ops._saving_extreme_norm(x.round(), None, [1]),
    "_saving_extreme": lambda x: ops._saving_extreme(x.round(), [1], weights=x < 1, is_max=True),
    "_saving_aminmax": lambda x: ops._saving_aminmax(x.round(), [0]),
    "_shares": lambda x: ops._shares(x, 1, reverse=True),
    "_recurrence_adjoint": lambda x: ops._recurrence_adjoint(x / 4, x, 0, x[:1], False),
}


@pytest.mark.parametrize("name", PRIVATE)
def test_private_ops(name):
    x = random((11, 19), torch.float64)
    torch.testing.assert_close(in_parts(PRIVATE[name], x), PRIVATE[name](x), rtol=1e-13, atol=1e-14)


def test_every_op_with_a_state_is_tested():
    tested = {op.name for op in WITH_STATE} | set(PRIVATE)
    tested |= {
        name for name in OF_EXTENTS if name.startswith(("expanding", "ewm"))
    }  # in test_moving.py
    assert {op.function for op in operators() if op.has_state} == tested


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("reverse", [False, True])
def test_cumsum_never_decreases_across_parts(dtype, reverse):
    if dtype == torch.float64 and random(()).is_cuda:
        pytest.skip("on CUDA, float64 is exempt")
    x = (random((40, 300), dtype) * 8).exp() * (random((40, 300), seed=1) > 0)
    sums = in_parts(dw.cumsum, x, 1, reverse=reverse, cuts=lambda n: range(0, n + 1, 20))
    assert ((sums.flip(1) if reverse else sums).diff() >= 0).all()


def test_the_first_of_tied_elements_wins_whatever_the_order_of_the_states():
    x = tensor([[1.0, 5, 2, 5], [5, 0, 5, 5]])
    arguments = {"self": x, "dim": None, "keepdim": False, "weights": None}
    parts = [Part(traits("argmax"), arguments, x.shape, {1: (i, i + 1)}) for i in range(4)]
    for order in itertools.permutations(parts):
        assert reduce_parts(order) == (1,)


def test_dtype_casts_each_element_first():
    x = tensor([[1.5, math.nan, 2.5, 0.0, 300.0]])
    for function, dtype in itertools.product((dw.nansum, dw.nanprod), (torch.int16, torch.bool)):
        assert_identical(in_parts(function, x, 1, dtype=dtype), function(x, 1, dtype=dtype))
    expected = dw.nancumsum(x, 1, dtype=torch.int16)
    assert_identical(in_parts(dw.nancumsum, x, 1, dtype=torch.int16), expected)


def test_slices_without_elements_or_dims():
    for function, x, dim in (
        (dw.sum, random((3, 0)), 1),
        (dw.prod, random((3, 0)), 1),
        (dw.amax, random((0, 3)), 1),
        (dw.cumsum, random((3, 0)), 1),
        (dw.mean, random(()), 0),
        (dw.any, random((2, 3)), ()),
    ):
        assert_identical(in_parts(function, x, dim), function(x, dim))


def test_checks_and_warnings_go_by_the_whole():
    nothing = random((2, 0))
    assert ops._state.amax([2, 5], [0, 5], nothing, [1]).shape[:2] == (2, 1)
    with pytest.raises(IndexError, match="non-zero size"):
        ops._state.amax([2, 0], [0, 0], nothing, [1])

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        in_parts(dw.var, random((2, 5)), 1, correction=4)
    with pytest.warns(UserWarning, match="degrees of freedom.* has 5 elements"):
        in_parts(dw.var, random((2, 5)), 1, correction=5)


@each_op(WITH_STATE)
def test_meta_gives_the_same_shapes_and_dtypes(op):
    def described(x, options):
        results = as_tuple(in_parts(op, x, cuts=in_three, **options))
        return [(result.shape, result.dtype) for result in results]

    x = op.input((5, 6))
    for options in op.calls(x):
        on_meta = {k: v.to("meta") if torch.is_tensor(v) else v for k, v in options.items()}
        assert described(x.to("meta"), on_meta) == described(x, options)


def test_a_state_is_plain_data():
    x = random((4, 9)).requires_grad_()
    call = [4, 9], [0, 0], x, [1]
    state = ops._state.var(*call)
    assert state.dtype == torch.int64
    assert state.shape[:-1] == (4, 1)
    assert state.shape == ops._state.var([4, 9], [0, 0], x.to("meta"), [1]).shape
    assert_identical(ops._state.var(*call), state)
    result = ops._finish.var(ops._merge.var(strided(state[None]), *call), *call)
    assert not result.requires_grad
    assert_identical(ops._finish.var(strided(state), *call), result)


def test_bad_states_are_refused():
    x = random((4, 9))
    call = [4, 9], [0, 0], x, 1
    state = ops._state.cumsum(*call)
    both = torch.cat([state, state], -1)
    for bad in (state, both[1:], both[0], both.double(), both.int(), both.new_zeros(())):
        with pytest.raises(RuntimeError, match="state must be a strided Long tensor of shape"):
            ops._finish.cumsum(bad, *call)
    for bad in (state, both[None], state[None].double(), state.new_zeros(())):
        with pytest.raises(RuntimeError, match="states must be a strided Long tensor of shape"):
            ops._merge.cumsum(bad, *call)
    with pytest.raises(RuntimeError, match="same device"):
        ops._finish.cumsum(both.to("meta"), *call)


@pytest.mark.parametrize(
    ("whole", "origin"),
    [([4], [0, 0]), ([4, 9], []), ([4, 9], [0, 1]), ([4, 20], [0, -1]), ([4, -9], [0, 0])],
)
def test_a_part_must_lie_in_its_whole(whole, origin):
    with pytest.raises(RuntimeError, match="does not lie in a whole"):
        ops._state.sum(whole, origin, random((4, 9)))


def test_calls_that_have_no_state():
    x = random((4, 9))
    with pytest.raises(NotImplementedError, match="both weights and aweights"):
        ops._state.var([4, 9], [0, 0], x, weights=x.abs(), aweights=x.abs())
    with pytest.raises(NotImplementedError, match="only for tensors that dimwise has kernels for"):
        ops._state.sum([4, 9], [0, 0], x.to(torch.float8_e5m2))
    with pytest.raises(RuntimeError, match="more elements than an int64"):
        ops._state.sum([2**40, 2**40], [0, 0], x)
