"""Learns the halflife that best forecasts a stock's volatility, then runs it a day at a time.

The prices are matplotlib's sample of Google's, from Yahoo Finance. Weekends and holidays make their
dates uneven, so the halflife is in calendar days.
"""

import math
import tempfile
from pathlib import Path

import torch
from matplotlib import cbook
from torch import Tensor

import dimwise as dw

TRAINING_DAYS, WARM_UP = 800, 20


def learn_halflife(returns: Tensor, days: Tensor) -> float:
    """Maximises the Gaussian likelihood of each return, given the variance of those before it."""
    logarithm = torch.tensor(math.log(5.0), requires_grad=True)
    optimiser = torch.optim.Adam([logarithm], lr=0.1)
    for _ in range(100):
        variance = dw.ewm(returns, halflife=logarithm.exp(), times=days).var()[WARM_UP:-1]
        loss = (variance.log() + returns[WARM_UP + 1 :] ** 2 / variance).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return logarithm.exp().item()


def main() -> None:
    prices = cbook.get_sample_data("goog.npz")["price_data"]
    returns = dw.diff(torch.tensor(prices["adj_close"].copy()).log())
    days = torch.tensor(prices["date"][1:].astype("int64"))
    halflife = learn_halflife(returns[:TRAINING_DAYS], days[:TRAINING_DAYS])
    print(f"The best halflife is {halflife:.0f} days.")

    def volatility(steps: slice, state: dw.State | None) -> Tensor:
        return dw.ewm(returns[steps], halflife=halflife, times=days[steps]).std(state=state)

    state = dw.State()
    found = [volatility(slice(TRAINING_DAYS), state)]
    with tempfile.TemporaryDirectory() as folder:
        for day in range(TRAINING_DAYS, len(days)):
            found.append(volatility(slice(day, day + 1), state))
            if day == TRAINING_DAYS + 100:  # The program stops here, and a new one takes over.
                torch.save(state.state_dict(), Path(folder) / "state.pt")
                state = dw.State()
                state.load_state_dict(torch.load(Path(folder) / "state.pt"))

    torch.testing.assert_close(torch.cat(found), volatility(slice(None), None), equal_nan=True)
    print(f"{len(found) - 1} ticks, across a restart, agree with one call.")
    print(f"The last forecast is {found[-1].item() * math.sqrt(252):.0%} a year.")


if __name__ == "__main__":
    main()
