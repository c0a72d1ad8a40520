"""The example of alphas, beside the same formulas in pandas."""

import pytest
import torch

import alphas
import alphas_in_pandas

pytestmark = pytest.mark.cpu_only("the example makes its market on the CPU")


def test_every_alpha_matches_pandas():
    market = alphas.simulated_market(120, 40, torch.float64)
    ours, theirs = alphas.alphas(market), alphas_in_pandas.alphas(market)
    assert len(ours) >= 20
    assert all(each.isfinite().double().mean() > 0.4 for each in ours.values())
    expected = {number: torch.tensor(frame.to_numpy()) for number, frame in theirs.items()}
    # pandas subtracts from running sums, which costs its correlations about half their digits.
    torch.testing.assert_close(ours, expected, rtol=1e-6, atol=1e-6, equal_nan=True)
