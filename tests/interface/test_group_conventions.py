"""groupby beside pandas and torch, with names, and what it refuses."""

import copy
import pickle
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import dimwise as dw
from allocations import peak_allocated
from extent_checks import SMOOTH_METHODS, each_group_method, each_kind, groups_of, operands
from op_calls import grouping
from reference.groups import SCANS
from tensors import DEVICE, as_tuple, assert_identical, random, tensor

IN_PANDAS = ("count", "sum", "prod", "mean", "var", "std", "skew", "min", "max", "first", "last")
on_the_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="a device assertion ends the process")


@each_group_method((*IN_PANDAS, "cumsum", "cumprod", "cummax", "cummin"))
def test_like_pandas(method):
    pandas = pytest.importorskip("pandas")
    (x,) = operands(method, (200, 3), torch.float64)
    labels = grouping("labels", (200,), 9)["labels"]
    keys = pandas.Categorical.from_codes(labels.cpu().numpy(), range(9))
    frame = getattr(pandas.DataFrame(x.cpu().numpy()).groupby(keys, observed=False), method)()
    ours = as_tuple(getattr(dw.groupby(x, labels, 0, 9), method)())[0]
    if method in SCANS:  # where pandas repeats a NaN, we give the result so far
        ours = ours.masked_fill(x.isnan(), torch.nan)
    torch.testing.assert_close(ours, tensor(frame.to_numpy()), equal_nan=True)


@pytest.mark.parametrize("method", ["sum", "prod", "mean", "min", "max"])
def test_like_torch(method):
    x = random((60, 5), torch.float64).requires_grad_()
    labels, offsets = tensor([2, 0, 3, 0] * 15), tensor([0, 20, 21, 60])
    name = {"min": "amin", "max": "amax"}.get(method, method)
    scattered = x.new_zeros(4, 5).scatter_reduce(
        0, labels[:, None].expand_as(x), x, name, include_self=False
    )
    for groups, theirs in (
        (dw.groupby(x, labels, 0), scattered),
        (dw.groupby(x, offsets=offsets, dim=0), torch.segment_reduce(x, method, offsets=offsets)),
    ):
        ours = getattr(groups, method)(fill_value=0)
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x) for each in (ours, theirs)))


def test_the_groups_take_the_place_of_the_first_dim():
    x = random((2, 3, 4, 5))
    assert dw.groupby(x, tensor([0]).expand(3, 5), (1, 3), 7).sum().shape == (2, 7, 4)
    assert dw.groupby(x, tensor([0]).expand(5, 3), (3, 1), 7).sum().shape == (2, 4, 7)


def test_gather_takes_the_indices():
    x = random((4, 50))
    groups = dw.groupby(x, tensor([0, 1] * 25), -1)
    assert_identical(x.gather(1, groups.argmin()), groups.min())
    assert_identical(x.gather(1, groups.cummax().indices), groups.cummax().values)


def test_a_checkpoint_can_run_methods_again_after_one_has_sorted():
    def loss(groups):
        return groups.var().nansum() + groups.cumsum().nansum()

    x = random((400,)).requires_grad_()
    checkpointed = checkpoint(loss, groups_of(x, "labels", 0), use_reentrant=False)
    plain = loss(groups_of(x, "labels", 0))
    assert_identical(torch.autograd.grad(checkpointed, x), torch.autograd.grad(plain, x))


def test_labels_are_sorted_once():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        groups = groups_of(random((90, 40)).requires_grad_(), "labels", 0)
        (groups.var().nansum() + groups.cumsum().nansum()).backward()
    assert [event.name for event in profile.events()].count("dimwise::_sort_groups") == 1


@each_kind
@each_group_method(("sum", "median", "cumsum", "softmax", "broadcast"))
def test_groups_that_change_in_place_are_detected(kind, method):
    given = grouping(kind, (12,), 3)
    groups = dw.groupby(random((12,)), **given)
    arguments = [groups.median()] * (method == "broadcast")
    given[kind][:2].zero_()
    with pytest.raises(RuntimeError, match=f"{kind} has been modified by an in-place operation"):
        getattr(groups, method)(*arguments)


@each_kind
def test_a_copy_watches_its_own_groups(kind):
    given = grouping(kind, (12,), 3)
    given[kind].add_(0)
    groups = dw.groupby(random((12,)), **given)
    for other in (copy.deepcopy(groups), pickle.loads(pickle.dumps(groups))):
        assert_identical(other.median(), groups.median())
        getattr(other, kind).add_(0)
        with pytest.raises(RuntimeError, match="modified by an in-place operation"):
            other.sum()


@pytest.mark.skipif(DEVICE != "cpu", reason="the loaded groups are on the CPU")
def test_groups_that_a_gpu_sorted_can_be_loaded_on_the_cpu(monkeypatch):
    groups = dw.groupby(random((40,)), **grouping("labels", (40,), 3))
    expected = groups.cumsum()
    groups._sorted_on.append(0)  # as a method does on CUDA
    loaded = pickle.loads(pickle.dumps(groups))
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_initialized", lambda: True)
        found = loaded.cumsum()
    assert_identical(found, expected)


def test_vmap_keeps_the_groups_as_they_were():
    def around_a_change(labels):
        groups = dw.groupby(tensor([1.0, 2, 4]), labels, num_groups=2)
        medians = groups.median()
        labels[1] = 1
        return groups.mean(), medians

    assert_identical(*torch.vmap(around_a_change)(tensor([[0, 0, 1], [1, 0, 1]])))


@each_kind
def test_inference_mode_keeps_the_groups_as_they_were(kind):
    with torch.inference_mode():  # whose tensors have no version counter
        given = grouping(kind, (12,), 3)
        groups = dw.groupby(random((12,)), **given)
        before = groups.sum(), groups.median()
        given[kind].zero_()
        assert_identical((groups.sum(), groups.median()), before)


def test_names():
    x = dw.Named(random((6, 4, 5)), ("time", "lat", "lon"))
    regions = dw.Named(tensor([0, 1, 2, 1, 0]).expand(4, 5).T, ("lon", "lat"))
    groups, plain = dw.groupby(x, regions), dw.groupby(x.tensor, regions.tensor.T, (1, 2))
    means = groups.mean()
    assert means.names == ("time", "lat")
    assert_identical(means.tensor, plain.mean())
    spread = groups.broadcast(means.align_to("lat", "time"))
    assert spread.names == x.names
    assert_identical(spread.tensor, plain.broadcast(plain.mean()))
    scanned = dw.groupby(x, offsets=tensor([0, 2, 6]), dim="time").cummax()
    assert scanned.indices.names == x.names


X, LABELS = torch.zeros(4, 2), torch.tensor([0, 1, 0, 2])


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"dim": 0}, TypeError, "either labels or offsets"),
        ({"labels": LABELS, "offsets": LABELS, "dim": 0}, TypeError, "either labels or offsets"),
        ({"labels": LABELS}, TypeError, "dim is required"),
        ({"labels": [0, 1, 0, 2], "dim": 0}, TypeError, "labels must be a Tensor"),
        ({"labels": LABELS.float(), "dim": 0}, TypeError, "labels must have an integer dtype"),
        ({"offsets": LABELS.double(), "dim": 0}, TypeError, "offsets must have an integer dtype"),
        ({"labels": LABELS, "dim": 1}, RuntimeError, r"labels must have the sizes of dim, \[2\]"),
        ({"labels": LABELS, "dim": 2}, IndexError, "out of range"),
        ({"labels": LABELS, "dim": (0, 0)}, RuntimeError, "multiple times"),
        ({"labels": LABELS, "dim": ()}, IndexError, "at least one dim"),
        ({"labels": LABELS, "dim": 0, "num_groups": 2}, IndexError, "label 2 is out of range"),
        ({"labels": LABELS, "dim": 0, "num_groups": 0}, IndexError, "label 2 is out of range"),
        ({"labels": (-LABELS).view(torch.uint64), "dim": 0, "num_groups": 1}, IndexError, "range"),
        ({"labels": LABELS, "dim": 0, "num_groups": -1}, ValueError, "must not be negative"),
        ({"labels": LABELS, "dim": 0, "num_groups": 2.5}, TypeError, "num_groups' must be int"),
        ({"labels": LABELS, "dim": 0, "num_groups": 10**15}, RuntimeError, "cannot be allocated"),
        ({"labels": LABELS * 2**61, "dim": 0}, RuntimeError, "cannot be allocated"),
        ({"labels": LABELS + (2**63 - 3), "dim": 0}, RuntimeError, f"label {2**63 - 1} .*unique"),
        ({"labels": LABELS, "dim": 0, "num_groups": 2**63}, ValueError, "'num_groups' must fit"),
        ({"offsets": LABELS, "dim": 0}, ValueError, r"offsets\[2\] is 0, after 1"),
        ({"offsets": torch.tensor([0, 5]), "dim": 0}, IndexError, "the length, 4"),
        ({"offsets": LABELS[:0], "dim": 0}, RuntimeError, "offsets must have one dim"),
        ({"offsets": LABELS[:2], "dim": 0, "num_groups": 2}, RuntimeError, "one more element"),
    ],
)
def test_bad_groups(given, error, message):
    with pytest.raises(error, match=message):
        dw.groupby(X, **given).sum()


def test_bad_arguments_of_methods():
    groups = dw.groupby(X, LABELS, 0)
    with pytest.raises(RuntimeError, match="takes no complex"):
        dw.groupby(X.cfloat(), LABELS, 0).cumsum()
    with pytest.raises(TypeError, match="dtype must be a floating one"):
        groups.mean(dtype=torch.int32)
    for fill_value in (0.5, torch.nan, 256):
        with pytest.raises(ValueError, match="fill_value must fit"):
            dw.groupby(X.byte(), LABELS, 0).max(fill_value=fill_value)
    with pytest.raises(RuntimeError, match=r"result of shape \[4, 2\] must broadcast"):
        groups.broadcast(X)
    with pytest.raises(RuntimeError, match="dtype"):
        groups.sum(out=torch.zeros(3, 2).double())
    with pytest.raises(IndexError, match="order must hold steps"):
        torch.ops.dimwise.group_cumsum(X, [0], 3, LABELS, torch.arange(4), LABELS + 2)


@on_the_cpu
@each_group_method(SMOOTH_METHODS)
@each_kind
@pytest.mark.parametrize("shape", [(2_000_000,), (20_000, 100)], ids=str)
def test_memory(method, kind, shape):
    x, *other = operands(method, shape, gaps=0)
    given = grouping(kind, shape[:1], 50, crowded=0.5)
    index = 8 * shape[0] if kind == "labels" else 0
    spare = x.nbytes // 50 + 2**20 + index

    def call():
        return as_tuple(getattr(dw.groupby(x, dim=0, **given), method)(*other))

    assert peak_allocated(call) <= sum(each.nbytes for each in call()) + spare
    x.requires_grad_()
    results = call()[0]
    grad = torch.ones_like(results)
    assert peak_allocated(lambda: results.backward(grad)) <= x.nbytes + spare


@on_the_cpu
@pytest.mark.parametrize(
    ("method", "dtype", "options"),
    [
        ("logcumsumexp", torch.bfloat16, {}),
        ("cumprod", torch.float64, {"dtype": torch.float32}),
        ("cumsum", torch.float32, {"dtype": torch.float16}),
        ("prod", torch.float32, {"dtype": torch.bfloat16}),
        ("sum", torch.float32, {"dtype": torch.int32}),
    ],
)
def test_memory_of_narrow_types(method, dtype, options):
    x = operands(method, (40_000, 100), dtype)[0].requires_grad_()
    call = partial(
        getattr(dw.groupby(x, dim=0, **grouping("offsets", [len(x)], 50)), method), **options
    )
    results, spare = call(), x.nbytes // 50 + 2**20
    assert peak_allocated(call) <= results.nbytes + spare
    if results.requires_grad:
        assert (
            peak_allocated(partial(results.backward, torch.ones_like(results))) <= x.nbytes + spare
        )


@each_group_method(SMOOTH_METHODS)
@pytest.mark.parametrize(
    ("columns", "count"), [(7, 10_000), (1, 9000), (3, 4400), (3, 7000), (1, 5), (30, 5)]
)
def test_labels_are_sorted_at_most_once(method, columns, count):
    x, *other = operands(method, (40_000, columns), torch.float64)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        groups = groups_of(x, "labels", 0, count)
        for _ in range(2):
            getattr(groups, method)(*other)
    assert sum(event.name == "dimwise::_sort_groups" for event in profile.events()) <= 1


def test_a_kept_sort_is_checked_again_once_it_has_changed():
    x, labels = torch.arange(4.0), torch.tensor([1, 0, 1, 0])
    offsets, order = torch.ops.dimwise._sort_groups(labels, 2)
    cumsum = torch.ops.dimwise.group_cumsum
    assert cumsum(x, [0], 2, labels, offsets, order).tolist() == [0, 1, 2, 4]
    order[0] = 99
    with pytest.raises(IndexError, match="order must hold steps"):
        cumsum(x, [0], 2, labels, offsets, order)


def test_sparse_labels_are_renumbered_once():
    groups = dw.groupby(torch.arange(4.0), torch.tensor([10**8, 0, 10**8, 0]))
    with torch.profiler.profile() as profile:
        assert groups.cumsum().tolist() == [0, 1, 2, 4]
        assert groups.cummax().values.tolist() == [0, 1, 2, 3]
    assert [event.name for event in profile.events()].count("aten::searchsorted") == 1


@pytest.mark.cpu_only("NumPy shares only the CPU's memory")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_offsets_are_read_once_for_an_object(mode):
    offsets = torch.tensor([0, 1, 4])
    groups = dw.groupby(torch.arange(4.0), offsets=offsets)
    with mode():
        assert groups.sum().tolist() == [0, 6]
        offsets.numpy()[1] = 2**40
        assert groups.cumsum().tolist() == [0, 1, 3, 6]
    with pytest.raises(ValueError, match="never decrease"):
        dw.groupby(torch.arange(4.0), offsets=offsets).sum()


def test_groups_that_are_made_in_inference_mode_serve_training():
    x, decay = torch.randn(5000, 8, requires_grad=True), torch.tensor(0.5, requires_grad=True)
    with torch.inference_mode():
        groups = dw.groupby(x, torch.arange(5000) % 3, 0, 3)
        groups.cumsum()
    # An op skips its checks only for a sort that has a version, which an inference tensor lacks.
    assert [each.is_inference() for each in groups._sorted] == [False, False]
    groups.ewm(alpha=decay).mean().sum().backward()
    assert decay.grad.isfinite()
