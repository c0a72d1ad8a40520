"""enable(): torch's own calls on dimwise's kernels."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import func
from torch.fx.experimental.proxy_tensor import make_fx

import dimwise as dw
from op_table import ROUTED, each_op
from processes import python
from tensors import DEVICE, UNSIGNED, as_tuple, assert_identical, layouts, random, tensor

pytestmark = [
    pytest.mark.skipif(DEVICE != "cpu", reason="torch's faults here are those of its CPU kernels"),
    pytest.mark.filterwarnings("ignore:.*(degrees of freedom|torch.jit.script)"),
]


def routed():
    """Which of var and gradient give the right answer where torch does not."""
    found = {"var"} if tensor([2.0**24, 2**24 + 2]).var() == 2 else set()
    slopes = torch.gradient(tensor([-100, 0, 100], torch.int8))[0]
    return found | ({"gradient"} if slopes[1] == 100 else set())


def dispatch_tables():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    return {name: torch._C._dispatch_dump_table(name) for name in names}


def test_disable_restores_torch_exactly():
    before = dispatch_tables()
    assert not routed()
    dw.enable()
    try:
        assert routed() == {"var", "gradient"}
        assert dispatch_tables() != before
    finally:
        dw.disable()
    dw.disable()
    assert not routed()
    assert dispatch_tables() == before


def test_nesting_exceptions_and_a_choice_of_ops():
    with dw.enabled(["var", "norm"]):
        assert routed() == {"var"}
        with pytest.raises(ZeroDivisionError), dw.enabled("gradient"):
            _ = 1 / (routed() != {"gradient"})
        with pytest.raises(ValueError, match=r"cannot route 'sort'.* cumsum"):
            dw.enable(["var", "sort"])
        with pytest.raises(ValueError, match="devices can hold"):
            dw.enable(devices="mps")
        assert routed() == {"var"}
        assert tensor([3e19, 4e19]).norm() == tensor(5e19)
    assert not routed()


@pytest.mark.parametrize("dtype", UNSIGNED, ids=str)
def test_wide_unsigned_integers_are_left_to_torch(dtype):
    def outcome(function):
        try:
            return function(torch.arange(6).view(2, 3).to(dtype), 1).tolist()
        except RuntimeError as error:
            return str(error)

    functions = (torch.amax, torch.argmax, torch.sum, torch.cumsum, torch.diff)
    expected = [outcome(function) for function in functions]
    with dw.enabled():
        assert [outcome(function) for function in functions] == expected


@pytest.mark.parametrize(
    ("shape", "is_routed"),
    [((8, 16), True), ((512, 768), False), ((1 << 16, 8), True), ((4096, 2048), True)],
)
def test_maxima_of_long_rows_in_the_cache_are_left_to_torch(shape, is_routed):
    """That shows in the ops which torch's kernel calls in turn."""
    x = torch.ones(shape)

    def ops_called():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            x.amax(1)
        return [event.name for event in profile.events()]

    in_torch = ops_called()
    with dw.enabled():
        assert (ops_called() != in_torch) == is_routed


@pytest.mark.parametrize(
    ("dtype", "shape", "is_routed"),
    [
        (torch.float32, (8, 16), True),
        (torch.float32, (8192, 2), False),
        (torch.float32, (128, 128), True),
        (torch.float32, (1 << 18,), True),
        (torch.int32, (1 << 18,), False),
    ],
)
def test_small_scans_of_narrow_columns_are_left_to_torch(dtype, shape, is_routed):
    x = torch.ones(shape, dtype=dtype)
    with (
        dw.enabled(),
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile,
    ):
        x.cummax(0)
    assert all(event.name != "aten::_cummax_helper" for event in profile.events()) == is_routed


def test_cuda_is_routed_only_on_request():
    def cuda_kernel():
        table = torch._C._dispatch_dump_table("aten::cumsum")
        return [line for line in table.splitlines() if line.startswith("CUDA:")]

    before = cuda_kernel()
    with dw.enabled():
        assert cuda_kernel() == before
    if not dw._C.has_cuda_kernels:
        with pytest.raises(RuntimeError, match="no CUDA kernels"):
            dw.enable(devices=("cpu", "cuda"))
        return
    with dw.enabled(devices="cuda"):
        assert cuda_kernel() != before
        assert not routed()


def test_nothing_is_printed():
    program = "import torch, dimwise; dimwise.enable(); torch.ones(3).cumsum(0)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def torch_calls(op, x):
    one_dim = op.name in ("prod", "aminmax", "argmax", "argmin", "max", "min")
    return [o for o in op.calls(x) if not (one_dim and isinstance(o["dim"], tuple))]


@each_op([op for op in ROUTED if op.name != "normalize"])
def test_gives_dimwise_s_bits_with_torch_s_strides(op):
    for shape in ((3, 40, 9), (2, 3, 4, 5)):
        x = op.input(shape)
        for _, view in layouts(x):
            for options in torch_calls(op, x):
                before = as_tuple(op.in_torch(view, **options))
                with dw.enabled(op.name):
                    after = as_tuple(op.in_torch(view, **options))
                if torch.is_tensor(options.get("q")):  # whose dim torch puts last in memory
                    before = [torch.empty(r.shape) for r in before]
                assert [r.stride() for r in after] == [r.stride() for r in before], (
                    view.stride(),
                    options,
                )
                if x.dim() == 3 and not view.is_neg():
                    if torch.is_tensor(options.get("q")):
                        options["q"] = options["q"].float()  # as torch had to have it
                    assert_identical(after, op(view, **options))


def test_out_and_in_place_forms():
    x = random((1000,), torch.float64)
    assert not torch.equal(x.cumsum(0), dw.cumsum(x, 0))
    with dw.enabled():
        out = x.new_empty(0)
        assert_identical(torch.cumsum(x, 0, out=out), dw.cumsum(x, 0))
        assert_identical(x.clone().cumsum_(0), out)
        assert torch.var(tensor([2.0**24, 2**24 + 2]), 0, out=tensor(0.0)) == 2
        assert torch.nanmean(torch.full((4096,), 100.0).half(), 0, out=tensor(0.0).half()) == 100
        version = out._version
        out.cumprod_(0)
        assert out._version == version + 1


@pytest.mark.parametrize(
    "call",
    [
        "torch.var(counts)",
        "counts.mean()",
        "counts.logcumsumexp(0)",
        "(x > 0).argmax()",
        "(x * 1j).nansum()",
        "x.logsumexp(())",
        "x.cumsum(2)",
        "x.sum((0, 0))",
        "x[:0].amax(0)",
        "x.diff(prepend=x[0, 0])",
        "torch.gradient(x, edge_order=3)",
        "torch.cumsum(x, 0, out=x[:1].expand(3, 4))",
        "torch.cumsum(x.requires_grad_(), 0, out=x.detach())",
        "torch.diff(x.requires_grad_(), out=torch.empty(0))",
        "torch.amax(x, 0, out=counts[0])",
        "x.cumsum_(0, dtype=torch.float64)",
        "counts.cumsum_(0, dtype=torch.int64)",
    ],
)
def test_what_torch_refuses_is_still_refused(call):
    def refusal():
        with pytest.raises((RuntimeError, IndexError)) as raised:
            eval(call, {"torch": torch, "x": random((3, 4)), "counts": random((3, 4), torch.int8)})
        return raised.type, str(raised.value)

    expected = refusal()
    with dw.enabled():
        assert refusal() == expected


def program(x):
    z = (x - x.mean(0)) / x.std(0) + x.nanmean(1, True)
    return torch.gradient(z.cumsum(1).diff(dim=0), dim=1)[0].logsumexp(1) * x.amax()


def test_transforms_and_compile_go_on_working():
    x = random((5, 6), torch.float64)

    def results():
        torch.compiler.reset()
        leaf = x.clone().requires_grad_()
        compiled = torch.compile(program, fullgraph=True, dynamic=True, backend="aot_eager")
        with torch.inference_mode():
            inferred = program(x)
        return (
            inferred,
            func.vmap(program)(torch.stack([x, -x])),
            func.hessian(lambda x: program(x).sum())(x),
            *(torch.autograd.grad(f(leaf).sum(), leaf) for f in (program, compiled)),
        )

    expected = results()
    with dw.enabled():
        torch.testing.assert_close(results(), expected)


def test_a_loss_curve_is_the_same():
    def losses():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 6))
        optimiser, x, curve = torch.optim.SGD(model.parameters(), 0.05), torch.randn(64, 8), []
        for _ in range(40):
            y = model((x - x.mean(0)) / x.std(0))
            loss = (
                (y.logcumsumexp(1) - y).mean()
                + y.diff().var()
                + (y.norm(dim=1) - 1).square().mean()
            )
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            curve.append(loss.item())
        return curve

    expected = losses()
    assert expected[-1] < 0.9 * expected[0]
    with dw.enabled():
        assert losses() == pytest.approx(expected, rel=1e-5)


class Plain(torch.nn.Module):
    """Every routed op that ONNX has."""

    def forward(self, x):
        sums = x.sum(0), x.mean(0), x.prod(0), x.var(0), *torch.std_mean(x, 0), x.cumsum(0)
        extremes = x.amax(0), *x.min(0), x.argmax(0), x.max(), (x > 0).any(0), (x > 0).all(0)
        return (
            *sums,
            *extremes,
            x.norm(dim=0),
            x.logsumexp(0),
            x.diff(),
            x.nanmean(0),
            *torch.gradient(x),
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "trace",
    [
        lambda x: torch.export.export(Plain(), (x,)).graph_module.code,
        lambda x: torch.export.export(Plain(), (x,)).run_decompositions().graph_module.code,
        lambda x: make_fx(Plain())(x).code,
        lambda x: make_fx(Plain(), tracing_mode="fake")(x).code,
        pytest.param(
            lambda x: [node.kind() for node in torch.jit.trace(Plain(), x).graph.nodes()],
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch removed it"),
        ),
        lambda x: [
            node.op_type for node in torch.onnx.export(Plain(), (x,), verbose=False).model.graph
        ],
    ],
    ids=["export", "decomposed", "make_fx", "fake make_fx", "jit", "onnx"],
)
def test_graphs_do_not_depend_on_the_routing(trace):
    x = random((5, 6))
    with dw.enabled():
        routed_graph = trace(x)
    assert routed_graph == trace(x)


@pytest.mark.parametrize("name", ["diff", "nanmean", "cumsum"])
def test_an_error_of_a_kernel_is_not_swallowed(name):
    # A result that cannot be allocated is a c10::Error from within dimwise.
    huge = torch.ones(1, 1).expand(2**58, 2)
    with (
        dw.enabled(),
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile,
        pytest.raises(RuntimeError, match="allocate"),
    ):
        getattr(torch, name)(huge, dim=1)
    assert {e.name for e in profile.events()} <= {f"aten::{name}", f"dimwise::{name}"}


@pytest.mark.filterwarnings("ignore:(?s).*Overriding")
@pytest.mark.parametrize(
    ("name", "key"), [("cumsum", "CPU"), ("diff", "CompositeImplicitAutograd")]
)
def test_an_earlier_override_can_be_destroyed(name, key):
    def left_to_torch():
        return getattr(torch, name)(torch.ones(0, 3), dim=1).shape

    before, expected = dispatch_tables(), left_to_torch()
    earlier = torch.library.Library("aten", "IMPL")
    earlier.impl(name, lambda *args, **kwargs: torch.ones(7), key)
    with dw.enabled():
        assert left_to_torch() == (7,)
        earlier._destroy()
        assert left_to_torch() == expected
        assert routed() == {"var", "gradient"}
    assert dispatch_tables() == before


def held(ops):
    """A generator that is suspended inside a block."""

    def generator():
        with dw.enabled(ops):
            yield

    started = generator()
    next(started)
    return started


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_blocks_end_in_any_order(order):
    choices = [{"var"}, {"gradient"}, {"var", "gradient"}]
    blocks = {i: held(ops) for i, ops in enumerate(choices)}
    for i in order:
        assert routed() == choices[max(blocks)]
        blocks.pop(i).close()
    assert not routed()


def test_blocks_overlap_in_threads():
    with ThreadPoolExecutor(1) as other:
        with dw.enabled("var"):
            block = other.submit(held, "gradient").result()
        assert routed() == {"gradient"}
        other.submit(block.close).result()
    assert not routed()


def test_a_choice_ends_with_a_block_only_if_it_is_made_inside():
    try:
        dw.enable("var")
        with dw.enabled():
            dw.disable()
            assert not routed()
        assert routed() == {"var"}
        with dw.enabled(), ThreadPoolExecutor(1) as other:
            other.submit(dw.disable).result()
            assert not routed()
        assert not routed()
    finally:
        dw.disable()


SWITCHING = """
import threading, torch, dimwise

x, done, wrong = torch.ones(300, 300), threading.Event(), []

def work():
    while not done.is_set():
        results = x.cumsum(0)[-1, 0], x.var(), x.diff().sum(), x.nanmean(), x[:0].sum()
        wrong.extend([results] if [r.item() for r in results] != [300, 0, 0, 1, 0] else [])

threads = [threading.Thread(target=work) for _ in range(3)]
for thread in threads:
    thread.start()
for _ in range(300):
    dimwise.enable()
    dimwise.enable("var")
    dimwise.disable()
done.set()
print(len(wrong))
"""


def test_switching_while_other_threads_run_routed_ops():
    done = python("-c", SWITCHING, MALLOC_PERTURB_="165")
    assert (done.returncode, done.stdout, done.stderr) == (0, "0\n", "")
