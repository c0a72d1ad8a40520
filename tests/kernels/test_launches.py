"""How many launches each reduction and stencil makes under autograd, on the simulated GPU."""

import pytest
import torch

import dimwise as dw
import emulation
import simulated
from tensors import DEVICE, as_tuple, tensor

pytestmark = pytest.mark.skipif(DEVICE != simulated.NAME, reason="counts launches")

# The launches of backward. `x` and `y` need gradients, and d is the dim.
BACKWARD = {
    "sum(x, d)": 0,
    **{
        f"{name}(x, d)": 1
        for names in (
            "mean nansum prod nanprod var std var_mean std_mean nanvar nanstd logsumexp",
            "amax amin nanmax nanmin skew kurtosis nanskew nankurtosis",
        )
        for name in names.split()
    },
    **{f"norm(x, {p}, d)": 1 for p in (2, 1, 0, 3, -1.5, "torch.inf")},
    **{f"{name}(x, d, weights=mask)": 1 for name in ("sum", "var", "amax", "logsumexp")},
    **{f"{name}(x, d, weights=line)": 1 for name in ("sum", "nansum", "std_mean", "nanvar")},
    "aminmax(x, dim=d)": 1,
    "max(x)": 1,
    "var_mean(x, d, aweights=line)": 1,
    "std(x, d, mean=centre)": 1,
    "covariance(x, line, d)": 1,
    "trapezoid(x, dim=d)": 1,
    "trapezoid(x, line.flatten(), dim=d)": 1,
    "trapezoid(x, y.detach(), dim=d)": 1,
    "gradient(x, dim=d, edge_order=2)": 1,
    "gradient(x, spacing=[line.flatten()], dim=d)": 1,
    "gradient(x, periodic=[True, False])": 1,
    "nanmean(x, d)": 2,
    "mean(x, d, weights=mask)": 2,
    "nanmean(x, d, weights=line)": 2,
    "sum(x, d, weights=y)": 2,
    "max(x, d)": 2,
    "min(x, (0, 1))": 2,
    "covariance(x, y, d)": 2,
    "correlation(x, y, d)": 2,
    "diff(x, 3, d, prepend=0, append=y)": 2,
}

# The most launches of backward where `w`, a line along the dim, or `c`, a value for each slice,
# needs a gradient too. A sum over all slices takes a second launch if it is cut into parts.
SHARED = {
    **{f"{name}(x, d, weights=w)": 3 for name in ("sum", "mean", "nanmean", "var_mean", "nanstd")},
    "var(x, d, aweights=w)": 3,
    "std(x, d, aweights=wide_line)": 1,
    "mean(x, d, weights=wide_line)": 1,
    "var(x, d, weights=mask, aweights=w)": 3,
    "nanstd(x, d, weights=w, aweights=wide_line)": 3,
    "mean(x, d, weights=y)": 2,
    "var(x, d, weights=y)": 2,
    "std(x, d, mean=c)": 2,
    "sum(x, d, dtype=torch.float16, weights=w)": 3,
    "slope(x, line, d)": 3,
    "covariance(x, w, d)": 3,
    "correlation(w, x, d)": 3,
    "gradient(x, spacing=[w.flatten()], dim=d)": 3,
    "trapezoid(x, w.flatten(), dim=d)": 3,
    "trapezoid(w, x, dim=d)": 3,
    "trapezoid(x, y, dim=d)": 2,
    "trapezoid(x, complex_line, dim=d)": 1,
    "cumulative_trapezoid(x.detach(), w.flatten(), dim=d)": 4,
    "prod(x, d, dtype=torch.float16)": 4,
}


def launches(events):
    assert {event.kind for event in events} <= set(simulated.LAUNCHES), events
    return len(events)


def operands(shape, d, dtype):
    def empty(sizes, dtype=dtype):
        return torch.empty(sizes, dtype=dtype, device=DEVICE)

    line = [n if i == d else 1 for i, n in enumerate(shape)]
    slices = [1 if i == d else n for i, n in enumerate(shape)]
    return {
        "x": empty(shape).requires_grad_(),
        "y": empty(shape).requires_grad_(),
        "mask": empty(shape, torch.bool),
        "line": empty(line),
        "centre": empty(slices),
        "w": empty(line).requires_grad_(),
        "c": empty(slices).requires_grad_(),
        "wide_line": empty(line, torch.float64),
        "complex_line": empty(line, torch.complex64),
    }


@pytest.mark.parametrize(
    ("shape", "d", "dtype"),
    [
        ((8, 50), 1, torch.float32),
        ((2**26, 4), 1, torch.bfloat16),
        ((2, 2**27), 1, torch.float32),
        ((2**14, 2**14), 0, torch.float32),
    ],
    ids=("small", "short rows", "long rows", "columns"),
)
def test_at_any_size(shape, d, dtype, monkeypatch):
    monkeypatch.delenv("DIMWISE_CUDA_SCAN")
    emulation.configure(1, real_tuning=True)
    counted = {}
    with simulated.counting_only():
        given = operands(shape, d, dtype)
        for expression in BACKWARD | SHARED:
            with simulated.recording() as forward:
                results = as_tuple(eval(expression, vars(dw) | {"torch": torch, "d": d} | given))
            assert launches(forward) <= 2, (expression, forward)
            results = [result for result in results if result.requires_grad]
            grads = [torch.empty_like(result) for result in results]
            with simulated.recording() as backward:
                torch.autograd.grad(results, [given[k] for k in "xywc"], grads, allow_unused=True)
            counted[expression] = launches(backward)
    assert {each: counted[each] for each in BACKWARD} == BACKWARD
    assert {each: counted[each] for each, most in SHARED.items() if counted[each] > most} == {}


def test_normalize():
    with simulated.counting_only():
        x = torch.empty(2**16, 1024, device=DEVICE, requires_grad=True)
        with simulated.recording() as forward:
            unit = dw.normalize(x)
        with simulated.recording() as backward:
            torch.autograd.grad(unit, x, unit)
    assert (launches(forward), launches(backward)) == (2, 3)


def test_gradient_over_three_dims():
    with simulated.counting_only():
        x = torch.empty(512, 512, 512, device=DEVICE, requires_grad=True)
        with simulated.recording() as forward:
            slopes = dw.gradient(x)
        with simulated.recording() as backward:
            torch.autograd.grad(slopes, x, slopes)
    assert (launches(forward), launches(backward)) == (1, 1)


@pytest.mark.parametrize("function", [dw.var, dw.nanstd])
@pytest.mark.parametrize("name", ["weights", "aweights"])
def test_the_kernel_of_a_variance_asserts_that_no_weight_is_negative(function, name):
    x = tensor([1.0, torch.nan, 3, 4])
    with pytest.raises(RuntimeError, match="weights of a variance cannot be negative"):
        function(x, **{name: tensor([2, -1e-30, 1, 1])})
    assert dw.nanvar(x, **{name: tensor([2, -0.0, 1, 1])}) > 0
    both = dict.fromkeys(("weights", "aweights"), x.new_ones(4)) | {name: tensor([2, -1e-30, 1, 1])}
    with pytest.raises(RuntimeError, match=rf"\b{name} cannot be negative"):
        function(x, **both)


@pytest.mark.parametrize("shape", [(50, 8), (2**26, 1), (2**14, 2**12)], ids=str)
@pytest.mark.parametrize("method", ["mean", "std", "kurtosis", "max", "median", "ewm"])
def test_windows_by_time(shape, method):
    emulation.configure(1, real_tuning=True)
    with simulated.counting_only():
        x = torch.empty(shape, device=DEVICE, requires_grad=True)
        times = torch.empty(shape[0], device=DEVICE, dtype=torch.int64)
        with simulated.recording() as preparing:
            if method == "ewm":
                compute = dw.ewm(x, 0, halflife=9, times=times).std
            else:
                compute = getattr(dw.rolling(x, 9, 0, times=times), method)
        with simulated.recording() as forward:
            result = compute()
        with simulated.recording() as backward:
            torch.autograd.grad(result, x, result)
    assert launches(preparing) == 1
    assert launches(forward) <= 2, forward
    assert launches(backward) <= 3, backward
