"""How far a stock fell from its running peak, by `cummax` with named dims.

Give a file name to save a plot. The prices are matplotlib's sample of Google's, 2004 to 2008.
"""

import sys

import numpy as np
import torch
from matplotlib import cbook
from matplotlib.figure import Figure

import dimwise as dw

QUOTES = ("close", "high", "low")


def main() -> None:
    records = cbook.get_sample_data("goog.npz")["price_data"]
    dates = records["date"]
    table = np.stack([records[quote] for quote in QUOTES], axis=1)
    prices = dw.Named(torch.from_numpy(table), ("day", "quote"))

    peaks, peak_days = prices.cummax("day")
    drawdown = 1 - prices / peaks
    deepest, troughs = drawdown.max("day")

    np.testing.assert_array_equal(peaks.tensor, np.maximum.accumulate(table))
    for column, quote in enumerate(QUOTES):
        trough = int(troughs.tensor[column])
        peak = int(peak_days.tensor[trough, column])
        print(
            f"By the day's {quote}, the deepest drawdown is {deepest.tensor[column]:.1%},"
            f" from {dates[peak]} to {dates[trough]}."
        )

    if len(sys.argv) > 1:
        figure = Figure(figsize=(9, 5), layout="constrained")
        above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
        above.plot(dates, table[:, 0], label="close")
        above.plot(dates, peaks.tensor[:, 0].numpy(), label="running peak")
        above.set_ylabel("dollars")
        above.legend()
        below.fill_between(dates, -100 * drawdown.tensor[:, 0].numpy(), color="firebrick")
        below.set_ylabel("drawdown (%)")
        figure.savefig(sys.argv[1])


if __name__ == "__main__":
    main()
