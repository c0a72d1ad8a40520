"""Random calls on a Named, whose names and values must be xarray's."""

import operator

import numpy as np
import pytest
import torch

import dimwise as dw

xarray = pytest.importorskip("xarray")
hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies

SIZES = {"a": 3, "b": 3, "c": 4, "d": 2}
ALL = tuple(SIZES)
property_of = hypothesis.settings(max_examples=60, deadline=None, derandomize=True, database=None)


def drawing(test):
    return property_of(hypothesis.given(st.data())(test))


def some(data, names, fewest=0):
    order = data.draw(st.permutations(names))
    return tuple(order[: data.draw(st.integers(fewest, len(order)))])


def array(data, dims, below=None):
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    shape = [SIZES.get(name, 5) for name in dims]
    values = random.normal(size=shape) if below is None else random.integers(below, size=shape)
    return xarray.DataArray(values, dims=dims)


def ours(value):
    return dw.Named.from_xarray(value) if isinstance(value, xarray.DataArray) else value


def check(named, expected):
    assert named.names == expected.dims
    xarray.testing.assert_allclose(named.to_xarray(), expected.drop_vars(expected.coords))


@drawing
def test_pointwise(data):
    x, y, z = (array(data, some(data, ALL)) for _ in range(3))
    function = data.draw(st.sampled_from([operator.sub, operator.mul, operator.gt]))
    check(function(ours(x), ours(y)), function(x, y))
    check(torch.atan2(ours(x), ours(y)), np.arctan2(x, y))
    check(torch.where(ours(x) > 0, ours(y), ours(z)), xarray.where(x > 0, y, z))


@drawing
def test_along_dims(data):
    x = array(data, some(data, ALL, 1))
    dims, named = some(data, x.dims, 1), ours(x)
    check(named.mean(dims), x.mean(dims))
    check(named.std(dims, correction=0), x.std(dims))
    check(named.cumsum(dims[0]), x.cumsum(dims[0]))
    check(named.diff(dims[0]), x.diff(dims[0]))
    check(named.roll(1, dims[0]), x.roll({dims[0]: 1}))
    check(named.quantile(torch.tensor([0.25, 0.5]), dims), x.quantile([0.25, 0.5], dims))


@drawing
def test_dot(data):
    x, y = (array(data, some(data, ALL)) for _ in range(2))
    dims = some(data, sorted({*x.dims, *y.dims}))
    check(ours(x) @ ours(y), x @ y)
    check(ours(x).dot(ours(y), dims), x.dot(y, dims))


@drawing
def test_indexing(data):
    x = array(data, some(data, ALL, 1))
    dims = some(data, x.dims, 1)
    shared = ["new", *(name for name in x.dims if name not in dims)]

    def index(size):
        one = st.integers(-size, size - 1)
        simple = one | st.builds(slice, one, st.none() | one, st.integers(1, 2)) | st.lists(one)
        return (
            data.draw(simple)
            if data.draw(st.integers(0, 2))
            else array(data, some(data, shared), size)
        )

    key = {name: index(SIZES[name]) for name in dims}
    check(ours(x).isel({name: ours(each) for name, each in key.items()}), x.isel(key))


@drawing
def test_layout(data):
    x = array(data, some(data, ALL, 1))
    named, dims, other = ours(x), some(data, x.dims, 1), x.transpose() + 1
    check(named.transpose(*dims, ...), x.transpose(*dims, ...))
    check(dw.cat([named, ours(other)], dims[0]), xarray.concat([x, other], dims[0]))
    check(dw.stack([named, ours(other)], "new"), xarray.concat([x, other], "new"))
    flat = named.flatten(dims, "flat")
    check(flat.transpose(..., "flat"), x.stack(flat=dims))
    assert torch.equal(named, flat.unflatten("flat", {name: SIZES[name] for name in dims}))


@drawing
def test_extents(data):
    x = array(data, some(data, ALL, 1))
    x, dim = x.where(x < 1.2), data.draw(st.sampled_from(x.dims))
    statistic = operator.methodcaller(data.draw(st.sampled_from(["mean", "max", "median"])))
    window = {dim: data.draw(st.integers(1, 2)), "center": data.draw(st.booleans())}
    check(
        statistic(ours(x).rolling(**window, min_periods=1)),
        statistic(x.rolling(**window, min_periods=1)),
    )
    check(ours(x).expanding(dim).mean(), x.cumulative(dim).mean())
    labels = xarray.DataArray(np.arange(SIZES[dim]) % 2, dims=dim, name="group")
    check(statistic(ours(x).groupby(ours(labels), name="group")), statistic(x.groupby(labels)))


@drawing
def test_the_manual_s_spellings_of_what_differs(data):
    x = array(data, some(data, ALL, 1))
    x, dim = x.where(x < 1.2), data.draw(st.sampled_from(x.dims))
    x = x.where(x.notnull().any(dim), 0.5)  # xarray refuses the argmax of nothing but NaN
    named, order = ours(x), data.draw(st.permutations(x.dims))
    for name in ("sum", "prod", "mean", "cumsum", "cumprod", "argmax", "argmin"):
        check(getattr(named, f"nan{name}")(dim), getattr(x, name)(dim))
    check(named.mean(dim), x.mean(dim, skipna=False))
    check(named.nanmax(dim), x.max(dim))
    check(named.nanmin(dim), x.min(dim))
    check(named.nanstd(dim, correction=0), x.std(dim))
    check(named.nanvar(dim, correction=0), x.var(dim))
    check(named.nanquantile(0.5, dim), x.median(dim))
    check(named.nanmedian(dim).values, x.quantile(0.5, dim, method="lower"))
    check(named.rolling({dim: 2}).std(correction=0), x.rolling({dim: 2}).std())
    check(named.permute(*order), x.transpose(*order))


def test_memory_is_shared_where_torch_can():
    x = xarray.DataArray(np.ones((2, 3)), dims=("a", "b"))
    assert np.shares_memory(ours(x).to_xarray().values, x.values)
    check(ours(x[::-1]), x)
    with pytest.raises(RuntimeError, match="every dim needs a name"):
        ours(x).rename(a=None).to_xarray()
