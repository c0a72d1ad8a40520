"""dimwise.Moments as a module: its buffers, its stored format and its errors."""

import copy
import pickle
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


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"version": torch.tensor(2)}, "version is 2, but this dimwise reads Moments of format 1"),
        ({"state": dw.Moments(3, order=4).state}, r"shape \(11, 3\), but that of Moments.*order=2"),
        ({"state": dw.Moments(3).state.half()}, "state is torch.float16"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(changed, message):
    moments = filled()
    with pytest.raises(RuntimeError, match=message):
        moments.load_state_dict(dw.Moments(3).state_dict() | changed)
    assert_identical(tuple(moments.buffers()), tuple(filled().buffers()))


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
    assert "dimwise" not in plain.graph_module.code
    compiled = torch.compile(Normaliser(), fullgraph=True, dynamic=True)
    for traced in (copy.deepcopy(plain).module(), program.module(), compiled):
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
