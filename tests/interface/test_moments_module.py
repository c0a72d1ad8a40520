"""dimwise.Moments as a module: its buffers, its stored format and its errors."""

import copy
import math
import pickle
from functools import partial
from pathlib import Path

import pytest
import torch

import dimwise as dw
from functions import Decomposing
from tensors import assert_identical

SAVED = Path(__file__).with_name("stored") / "moments-1.pt"
DATA = (torch.arange(60.0, dtype=torch.float64).view(20, 3) % 7).square() + 1e9


def filled(**options):
    return dw.Moments(3, **options).update(DATA[:9]).update(DATA[9:])


def test_format_1_opens_and_goes_on():
    """The file has filled() of each order, in a ModuleDict."""
    loaded = torch.nn.ModuleDict({"two": dw.Moments(3), "four": dw.Moments(3, order=4)})
    loaded.load_state_dict(torch.load(SAVED, weights_only=True))
    data = torch.cat([DATA, DATA + 5])
    for moments in loaded.values():
        assert moments.update(DATA + 5).count().tolist() == [40] * 3
        torch.testing.assert_close(moments.mean(), data.mean(0), rtol=1e-15, atol=0)
        torch.testing.assert_close(moments.var(), dw.var(data, 0), rtol=1e-14, atol=0)
    torch.testing.assert_close(loaded["four"].skew(), dw.skew(data, 0))
    torch.testing.assert_close(loaded["four"].kurtosis(), dw.kurtosis(data, 0))


def test_copies_are_whole_and_apart(tmp_path):
    moments, loaded = filled(), dw.Moments(3)
    torch.save(moments.state_dict(), tmp_path / "state.pt")
    loaded.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    for other in (loaded, copy.deepcopy(moments), pickle.loads(pickle.dumps(moments))):
        assert_identical(other.state, moments.state)
        assert (other.update(DATA).count() == 2 * moments.count()).all()


def test_a_module_pickled_by_0_2_0_opens_and_goes_on():
    moments = pickle.loads(SAVED.with_name("moments-0.2.0.pickle").read_bytes())
    assert_identical(moments.update(DATA).var(), filled().update(DATA).var())


def test_format_2_is_a_share_that_opens_alone_only_on_request():
    """The file has filled() from rank 1 of 3. tests/distributed opens it on that rank."""
    share, moments = torch.load(SAVED.with_name("moments-2.pt"), weights_only=True), dw.Moments(3)
    with pytest.raises(RuntimeError, match=r"only the data of rank 1 of 3.*sync=True"):
        moments.load_state_dict(share)
    moments.load_state_dict(share | {"version": torch.tensor(1)})
    torch.testing.assert_close(moments.var(), filled().var(), rtol=1e-14, atol=0)


def with_word(word, value):
    state = dw.Moments(3).update(DATA[:4]).state
    state[word, 1] = value
    return {"state": state}


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"version": torch.tensor(3)}, "version is 3, but this dimwise reads Moments of format 1"),
        ({"version": torch.tensor(2)}, "version is 2"),
        ({"version": torch.tensor(1.5)}, "version is 1.5"),
        ({"version": torch.tensor([[1]])}, "version must be one number"),
        ({"version": 1}, "needs both state and version, as tensors"),
        ({"version": None}, "needs both"),
        ({"state": None}, "needs both"),
        ({"other": torch.ones(1)}, "has no other"),
        ({"state": dw.Moments(3, order=4).state}, r"shape \(11, 3\), but that of Moments.*order=2"),
        ({"state": dw.Moments(3).state.half()}, "state is torch.float16"),
        ({"state": dw.Moments(3).state.to("meta")}, "on the meta device"),
        *((with_word(0, n), "a count that") for n in (-5, 2.5, math.nan, math.inf, 2.0**63)),
        *((with_word(1, unit), "power of two") for unit in (96, -64, math.nan, math.inf)),
        (with_word(0, 0), "sums but a count of 0"),
        (with_word(1, 0), "a unit of 0"),
        (with_word(2, math.inf), "a pivot that is not finite"),
        (with_word(3, 1), "a negative variance"),
        (with_word(5, -1), "a negative variance"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(changed, message, assign):
    moments, entries = filled(), dw.Moments(3).state_dict() | changed
    with pytest.raises(RuntimeError, match=message):
        moments.load_state_dict({k: v for k, v in entries.items() if v is not None}, assign=assign)
    assert_identical(tuple(moments.buffers()), tuple(filled().buffers()))


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("order", [2, 4])
def test_every_state_that_data_gives_loads(order, skipna):
    values = [0, 0.1, 0.1, -3, 1e9 + 0.1, 1e-30, 5e-324, 1e38, 1.7e308, math.inf, math.nan]
    values, generator = torch.tensor(values, dtype=torch.float64), torch.Generator().manual_seed(0)
    moments, loaded = (dw.Moments(5000, order=order, skipna=skipna) for _ in range(2))
    pairs = values[torch.randint(len(values), (2, 5000), generator=generator)]
    for step, rows in enumerate([0, 1, 2, 1, 70, 3]):
        batch = pairs.gather(0, (torch.rand(rows, 5000, generator=generator) < 0.2).long())
        moments.update(batch.float() if step % 3 == 2 else batch)
        loaded.load_state_dict(moments.state_dict())
        assert_identical(loaded.state, moments.state)


def on_meta():
    with torch.device("meta"):
        return torch.nn.Sequential(dw.Moments(3))


@pytest.mark.usefixtures("empty_tensors_hold_garbage")
def test_built_on_the_meta_device():
    model = on_meta()
    model.load_state_dict(on_meta().state_dict())
    assert model[0].update(DATA.to("meta")).std().shape == (3,)
    model.to_empty(device="cpu")[0].update(DATA[:9]).update(DATA[9:])
    saved = model.to_empty(device="cpu").state_dict()
    with pytest.raises(RuntimeError, match=r"assign=True, or call to_empty"):
        on_meta().load_state_dict(saved)
    models = on_meta(), on_meta(), on_meta().to_empty(device="cpu")
    for each, assign in zip(models, (True, True, False), strict=True):
        each.load_state_dict(saved, assign=assign)
        assert not any(buffer.is_meta for buffer in each.buffers())
        assert_identical(each[0].update(DATA).state, filled().update(DATA).state)


@pytest.fixture
def empty_tensors_hold_garbage(monkeypatch):
    monkeypatch.setattr(torch, "empty_like", partial(torch.full_like, fill_value=77))


def test_a_count_past_int64_raises():
    moments = filled()
    for _ in range(60):
        moments.merge(moments)
    with pytest.raises(RuntimeError, match="overflows int64"):
        moments.count()


def test_a_stack_of_them_is_read_under_vmap():
    each = [Reader(filled()), Reader(filled().update(DATA + 1))]
    _, buffers = torch.func.stack_module_state(each)
    means = torch.vmap(lambda own: torch.func.functional_call(each[0], own, ()))(buffers)
    assert_identical(means, torch.stack([reader() for reader in each]))


class Reader(torch.nn.Sequential):
    def forward(self):
        return self[0].mean()


def test_buffers_follow_the_device_but_not_the_dtype():
    model = torch.nn.Sequential(filled())
    model.half().float().to(torch.bfloat16).type(torch.float32)
    assert_identical(tuple(model.buffers()), tuple(filled().buffers()))
    moved = model.to("meta", torch.half)[0].state
    assert (moved.device.type, moved.dtype) == ("meta", torch.float64)


def test_it_holds_no_graph():
    assert not dw.Moments(3).update(DATA.clone().requires_grad_() * 2).var().requires_grad


def test_dims():
    expected = filled().var()
    named = dw.Named(DATA.T, ("channel", "time"))
    for moments in (dw.Moments(3).update(named, "time"), dw.Moments(3).update(DATA.view(4, 5, 3))):
        torch.testing.assert_close(moments.var(), expected)
    assert dw.Moments(3).update(DATA[0]).count().tolist() == [1] * 3
    assert dw.Moments().update(DATA).count() == 60


def test_merging_itself_and_a_higher_order():
    moments = filled()
    assert moments.merge(moments).merge(filled(order=4)).count().tolist() == [60] * 3
    torch.testing.assert_close(moments.var(0), filled().var(0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: dw.Moments(order=3), ValueError, "order must be 2 or 4, but is 3"),
        (lambda m: dw.Moments(process_group=object()), ValueError, "only with sync=True"),
        (lambda m: m._replicate_for_data_parallel().update(DATA), RuntimeError, "DataParallel"),
        (lambda m: m.update(DATA.T), RuntimeError, r"of shape \[3\], but is given .* \[20\]"),
        (lambda m: m.update(DATA[0, 0]), RuntimeError, r"of shape \[3\], but is given .* \[\]"),
        (lambda m: m.update(DATA, 2), IndexError, "but got 2"),
        (lambda m: m.update(DATA.cdouble()), RuntimeError, "takes no complex"),
        (lambda m: m.update([1, 2, 3]), TypeError, "must be a Tensor, not list"),
        (lambda m: m.update(DATA.to("meta")), RuntimeError, "same device"),
        (lambda m: m.merge(dw.Moments(4)), RuntimeError, r"merge\(\): holds statistics of shape"),
        (lambda m: m.merge(DATA), TypeError, "must be a Moments"),
        (lambda m: filled(order=4).merge(m), ValueError, "has order 4, but other only 2"),
        (lambda m: m.skew(), ValueError, "needs order=4"),
    ],
)
def test_errors_leave_it_as_it_was(call, error, message):
    moments = filled()
    with pytest.raises(error, match=message):
        call(moments)
    assert_identical(moments.state, filled().state)


class Normaliser(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.moments = dw.Moments(3)

    def forward(self, x):
        self.moments.update(x)
        return (x - self.moments.mean()) / self.moments.std()


def test_compiled_and_exported():
    rows = {0: torch.export.Dim("rows")}
    program = torch.export.export(Normaliser(), (DATA[:5],), dynamic_shapes=(rows,))
    plain = program.run_decompositions(dw.decompositions())
    assert "dimwise_moments" not in program.graph_module.code
    assert "dimwise" not in plain.graph_module.code
    compiled = torch.compile(Normaliser(), fullgraph=True, dynamic=True)
    strict = torch.export.export(Normaliser(), (DATA[:5],), dynamic_shapes=(rows,), strict=True)
    for traced in (copy.deepcopy(plain).module(), program.module(), strict.module(), compiled):
        eager = Normaliser()
        for batch in DATA.split([4, 7, 9]):
            torch.testing.assert_close(traced(batch), eager(batch), rtol=1e-6, atol=1e-6)


def test_decompositions_go_on_from_the_kernels_state():
    x = DATA - 1e9
    moments = dw.Moments(3, order=4, skipna=True).update(x[:9])
    with Decomposing() as mode:
        moments.update(torch.cat([x[9:15], x[:1] * torch.nan]))
    assert "dimwise::_add_to_moments" in mode.seen
    torch.testing.assert_close(moments.update(x[15:]).kurtosis(), dw.kurtosis(x, 0))


def test_the_decompositions_keep_a_constant():
    constant = torch.rand(500, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    moments = dw.Moments(500)
    with Decomposing():
        for rows in (3, 7, 49):
            moments.update(constant.expand(rows, 500))
    assert_identical((moments.mean(), moments.var()), (constant, 0 * constant))
