"""Streams, graphs, scratch and huge tensors: what the emulator cannot show."""

import pytest
import torch

import dimwise as dw
from extent_checks import each_group_method, each_kind, each_selection, operands, selections
from op_calls import grouping
from op_table import DIFFERENTIABLE, DISTINCT, IN_TORCH, as_out, each_op, whole_dim
from processes import python
from tensors import DEVICE, as_tuple, assert_identical, random

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")

SHAPES = [(300_001,), (3001, 67)]


def calls(op):
    for shape in SHAPES:
        x = op.input(shape)
        for options in op.calls(x):
            yield x, options, op(x, **options)


@each_op(whole_dim(DISTINCT))
def test_runs_on_the_current_stream(op):
    stream = torch.cuda.Stream()
    for x, options, expected in calls(op):
        late = torch.zeros_like(x)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)  # a kernel on any other stream would read the zeros
            actual = op(late.copy_(x), **options)
        stream.synchronize()
        assert_identical(actual, expected)


@each_op(whole_dim(DISTINCT))
def test_is_captured_in_a_graph(op):
    """Capture also fails on any wait for the host."""
    for x, options, expected in calls(op):
        static, graph = torch.zeros_like(x), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            actual = op(static, **options)
        static.copy_(x)
        graph.replay()
        assert_identical(actual, expected)


@pytest.mark.parametrize("shape", [(20_000_003,), (3_000_001, 3), (4001, 5003)], ids=str)
@pytest.mark.usefixtures("each_cuda_scan")
def test_a_long_scan_has_the_same_bits_in_every_replay(shape):
    """Each replay finds the scratch of the last, and shares the card with another stream."""
    inputs = [random(shape, torch.float64, seed) for seed in range(2)]
    expected = [dw.cumsum(x, 0) for x in inputs]
    torch.testing.assert_close(expected[0].cpu(), inputs[0].cpu().cumsum(0))
    static, graph, other = inputs[0].clone(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        actual = dw.cumsum(static, 0)
    for replay in range(50):
        static.copy_(inputs[replay % 2])
        with torch.cuda.stream(other):
            dw.cumsum(inputs[0][: shape[0] >> replay % 5], 0)
        graph.replay()
        assert torch.equal(actual, expected[replay % 2])


@each_op(whole_dim(DIFFERENTIABLE))
def test_backward_is_captured_in_a_graph(op):
    x = op.input((301, 67))
    options = next(op.calls(x))

    def gradient():
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(as_tuple(op(leaf, **options))[0].nansum(), leaf)

    expected, graph = gradient(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = gradient()
    graph.replay()
    assert_identical(actual, expected)


def test_a_sort_of_groups_that_was_only_captured_is_not_used_outside_its_graph():
    x, given = random((5000,)), grouping("labels", (5000,), 50)
    expected, groups = dw.groupby(x, **given).cumsum(), dw.groupby(x, **given)
    stream = torch.cuda.Stream()
    with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
        groups.cumsum()
    with torch.cuda.stream(stream):
        assert_identical(groups.cumsum(), expected)
    assert_identical(groups.cumsum(), expected)


@each_group_method(("var", "max", "logcumsumexp"))
@each_kind
def test_groups_are_captured_in_a_graph_with_backward(method, kind):
    (x,) = operands(method, (30_001, 7))
    given, later = (grouping(kind, x.shape[:1], 50, seed) for seed in range(2))

    def with_gradient(arguments):
        leaf = x.detach().requires_grad_()
        results = getattr(dw.groupby(leaf, dim=0, **arguments), method)()
        return results.detach(), *torch.autograd.grad(results.nansum(), leaf)

    expected, graph = with_gradient(later), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = with_gradient(given)
    given[kind].copy_(later[kind])
    graph.replay()
    assert_identical(actual, expected)


@each_selection
def test_quantiles_of_extents_and_their_gradients_have_the_same_bits_every_time(name):
    x, function = (random((30_001, 7)) * 9).round(), selections(30_001)[name]

    def with_gradient():
        leaf = x.detach().requires_grad_()
        results = function(leaf)
        return results.detach(), *torch.autograd.grad(results, leaf, random(results.shape))

    assert_identical(with_gradient(), with_gradient())


@pytest.mark.parametrize(
    "given", ["labels=t([0, 2]), num_groups=2", "offsets=t([0, 3])", "offsets=t([1, 0])"]
)
def test_bad_groups_are_a_device_assertion(given):
    code = "import torch, dimwise; t = lambda x: torch.tensor(x).cuda(); "
    done = python("-c", code + f"dimwise.groupby(t([1., 2.]), {given}).sum().tolist()")
    assert done.returncode != 0
    assert "device-side assert" in done.stderr


@each_op(IN_TORCH)
def test_runs_on_the_tensor_s_device(op):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = op.input((3001, 67))
    options = next(op.calls(x)) if op.name != "gradient" else {}
    moved = [result.to(x.device) for result in as_tuple(op(x.to("cuda:1"), **options))]
    assert_identical(moved, op(x, **options))


@each_op(whole_dim(DISTINCT))
def test_scratch_is_small(op):
    x = op.input((3000, 3000), torch.bfloat16)
    for options in op.calls(x):
        out = as_out(as_tuple(op(x, **options)))
        torch.cuda.reset_peak_memory_stats()
        op(x.T if "prepend" not in options else x, **options, out=out)
        used = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        assert used <= 0.02 * x.nbytes + (16 << 20)


@pytest.mark.parametrize("shape", [(2**32 + 4096,), (2**20 + 1, 4096)], ids=str)
def test_more_than_2_to_the_32_elements(shape):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 32 << 30:
        pytest.skip("needs 32 GiB of GPU memory")
    x = torch.zeros(shape, dtype=torch.float16, device=DEVICE)
    x.view(-1)[[5, -2]] = 1
    variance = x.new_empty((), dtype=torch.float32)
    assert dw.var(x, correction=0, out=variance).item() == pytest.approx(2 / x.numel(), rel=1e-6)
    for dim in range(x.dim()):
        ends = dw.cumsum(x, dim).select(dim, -1)
        assert ends.sum().item() == 2
        assert ends.view(-1)[-2 if dim < x.dim() - 1 else -1].item() == 2 // x.dim()
        del ends
    assert dw.diff(x).view(-1)[-3:].tolist() == [0, 1, -1]
    assert dw.gradient(x, dim=-1)[0].view(-1)[-3:].tolist() == [0.5, 0, -1]
