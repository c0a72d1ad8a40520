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


def launches(events):
    assert {event.kind for event in events} <= set(simulated.LAUNCHES), events
    return len(events)


def operands(shape, d, dtype):
    def empty(sizes, dtype=dtype):
        return torch.empty(sizes, dtype=dtype, device=DEVICE)

    return {
        "x": empty(shape).requires_grad_(),
        "y": empty(shape).requires_grad_(),
        "mask": empty(shape, torch.bool),
        "line": empty([n if i == d else 1 for i, n in enumerate(shape)]),
        "centre": empty([1 if i == d else n for i, n in enumerate(shape)]),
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
def test_at_any_size(shape, d, dtype):
    emulation.configure(1, real_tuning=True)
    counted = {}
    with simulated.counting_only():
        given = operands(shape, d, dtype)
        for expression in BACKWARD:
            with simulated.recording() as forward:
                results = as_tuple(eval(expression, vars(dw) | {"torch": torch, "d": d} | given))
            assert launches(forward) <= 2, (expression, forward)
            results = [result for result in results if result.requires_grad]
            grads = [torch.empty_like(result) for result in results]
            with simulated.recording() as backward:
                torch.autograd.grad(results, [given["x"], given["y"]], grads, allow_unused=True)
            counted[expression] = launches(backward)
    assert counted == BACKWARD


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
