"""dimwise.Moments under activation checkpointing, weight averaging and threads."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.optim import swa_utils
from torch.utils.checkpoint import checkpoint

import dimwise as dw
from tensors import assert_identical

X = torch.arange(24.0, dtype=torch.float64).view(8, 3).sin()
each_kind = pytest.mark.parametrize("reentrant", [False, True])


class Normaliser(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.moments = dw.Moments(3).update(X[:4])

    def forward(self, x):
        with torch.no_grad():
            self.moments.update(x)
        return self.normalised(x)

    def normalised(self, x):
        return ((x - self.moments.mean()) / self.moments.std()).sin()


def trained(step, wrap):
    """The state and gradients after two steps, in which `wrap` may checkpoint a function."""
    model, gradients = Normaliser(), []
    for x in (X * 2, X + 3):
        with torch.no_grad():
            model(x)  # Steps with no backward pass must not confuse it.
        step(model, x.requires_grad_(), wrap).sum().backward()
        gradients.append(x.grad)
    return model.moments.state, *gradients


def checkpointed(reentrant):
    return lambda function: partial(checkpoint, function, use_reentrant=reentrant)


def merging(model, x):
    model.moments.merge(dw.Moments(3).update(x))
    return model.normalised(x)


def resetting(model, x):
    model.moments.reset()
    return model(x)


STEPS = {
    "update and read": lambda m, x, wrap: wrap(m)(x),
    "nested": lambda m, x, wrap: wrap(lambda y: wrap(m)(y.cos()).exp())(x),
    "update outside": lambda m, x, wrap: wrap(m.normalised)(m(x)),
    "two updates": lambda m, x, wrap: wrap(lambda y: m.moments.update(y + 1) and m(y))(x),
    "merge": lambda m, x, wrap: wrap(partial(merging, m))(x),
    "reset": lambda m, x, wrap: wrap(partial(resetting, m))(x),
    "temporary": lambda m, x, wrap: wrap(lambda y: Normaliser()(y + 1))(x),
}


@each_kind
@pytest.mark.filterwarnings("ignore:None of the inputs")  # of a nested reentrant checkpoint
@pytest.mark.parametrize("step", STEPS)
def test_checkpointing_changes_nothing(step, reentrant):
    expected = trained(STEPS[step], lambda function: function)
    assert_identical(trained(STEPS[step], checkpointed(reentrant)), expected)


def read_then_update(model, x):
    y = model.normalised(x)
    model.moments.update(x)
    return y


def updated_after(model, x, wrap):
    y = wrap(model)(x)
    model.moments.update(x)
    return y


STALE = {
    "two segments": lambda m, x, wrap: wrap(m)(wrap(m)(x)),
    "update at the end": lambda m, x, wrap: wrap(partial(read_then_update, m))(x),
    "update in the middle": lambda m, x, wrap: wrap(lambda y: read_then_update(m, y).exp())(x),
    "update outside": updated_after,
}


@each_kind
@pytest.mark.parametrize("step", STALE)
def test_a_recomputation_that_would_read_later_statistics_raises(step, reentrant):
    with pytest.raises(RuntimeError, match="outside the checkpointed function"):
        trained(STALE[step], checkpointed(reentrant))


@each_kind
def test_gradient_hooks_are_counted(reentrant):
    moments = dw.Moments(3)

    def watched(x):
        y = x.sin()
        if y.requires_grad:
            y.register_hook(lambda grad: moments.update(grad) and None)
        return y.cos()

    checkpointed(reentrant)(watched)(X.clone().requires_grad_()).sum().backward()
    assert moments.count().tolist() == [8] * 3


def test_another_librarys_checkpointing_raises():
    model = Normaliser()

    class Recomputed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return model(x)

        @staticmethod
        def backward(ctx, grad):
            return model(X)

    with pytest.raises(RuntimeError, match="counted twice"):
        Recomputed.apply(X.clone().requires_grad_()).sum().backward()
    assert model.moments.count().tolist() == [12] * 3


@each_kind
def test_checkpointing_a_compiled_update_raises(reentrant):
    model = Normaliser()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    with pytest.raises(RuntimeError, match="outside the checkpointed function"):
        checkpointed(reentrant)(compiled)(X.clone().requires_grad_()).sum().backward()
    assert model.moments.count().tolist() == [12] * 3


@each_kind
def test_a_compiled_checkpoint_changes_nothing(reentrant):
    def wrap(function):
        @torch.compile(backend="aot_eager")
        def compiled(x):
            return checkpoint(function, x, use_reentrant=reentrant)

        return compiled

    step = STEPS["update and read"]
    torch.testing.assert_close(trained(step, wrap), trained(step, lambda function: function))


AVERAGES = {
    "swa": {},
    "ema": {"avg_fn": swa_utils.get_ema_avg_fn(0.9)},
    "foreach ema": {"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.9999)},
}


def averaged(values, **options):
    moments = dw.Moments()
    model = torch.nn.Sequential(moments, torch.nn.Linear(1, 1))
    average = swa_utils.AveragedModel(model, **options)
    for value in values:
        moments.update(torch.full((10,), value, dtype=torch.float64))
        average.update_parameters(model)
    return moments, average.module[0]


@pytest.mark.parametrize("values", [(127, 129), (5, 6, 7)], ids=str)
@pytest.mark.parametrize("kind", AVERAGES)
def test_averaged_buffers_raise_and_copied_ones_are_right(kind, values):
    moments, average = averaged(values, **AVERAGES[kind])
    assert_identical((average.count(), average.mean()), (moments.count(), moments.mean()))

    moments, average = averaged(values, use_buffers=True, **AVERAGES[kind])
    uses = [average.mean, average.count, average.state_dict, partial(moments.merge, average)]
    for use in (*uses, lambda: average.update(X).var(), copy.deepcopy(average).std):
        with pytest.raises(RuntimeError, match="use_buffers=False"):
            use()
    average.load_state_dict(moments.state_dict())
    assert average.count() == 10 * len(values)


@pytest.mark.parametrize("kind", AVERAGES)
def test_averaging_one_that_is_no_longer_updated_keeps_it(kind):
    moments = dw.Moments(3)
    for _ in range(37):
        moments.update(X[:7])
    average = swa_utils.AveragedModel(moments, use_buffers=True, **AVERAGES[kind])
    for _ in range(100):
        average.update_parameters(moments)
    loaded = dw.Moments(3)
    loaded.load_state_dict(average.module.state_dict())
    assert_identical(loaded.count(), moments.count())
    torch.testing.assert_close(loaded.var(), moments.var(), rtol=1e-13, atol=0)


def test_an_average_of_state_dicts_raises():
    average = dw.Moments().update(torch.full((10,), 127.0, dtype=torch.float64))
    moments = copy.deepcopy(average).update(torch.full((10,), 129.0, dtype=torch.float64))
    average.state_dict()["state"].lerp_(moments.state, 0.5)
    for read in (average.mean, torch.compile(average.mean, backend="aot_eager", fullgraph=True)):
        with pytest.raises(RuntimeError, match="averaged"):
            read()


@pytest.mark.parametrize("backend", [None, "inductor"])
def test_threads_lose_nothing(backend):
    moments, rounds = dw.Moments(300), 150
    batches = [torch.full((100, 300), 2.0**power, dtype=torch.float64) for power in range(4)]
    other = dw.Moments(300).update(batches[3])

    def step(x):
        return moments.update(x).mean()

    first = torch.compile(step, backend=backend, fullgraph=True) if backend else step
    first(batches[0])
    moments.reset()

    def work(function, x):
        means = torch.stack([function(x) for _ in range(rounds)])
        assert ((means >= 1) & (means <= 8) & (means == means[:, :1])).all()

    with ThreadPoolExecutor(4) as pool:
        functions = first, first, step, lambda _: moments.merge(other).mean()
        list(pool.map(work, functions, batches))
    assert (moments.count() == 4 * 100 * rounds).all()
    torch.testing.assert_close(moments.mean(), torch.full((300,), 3.75, dtype=torch.float64))
