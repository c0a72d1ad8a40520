"""The volatility of three stocks and their beta to the S&P 500, by `rolling` and `ewm`.

Give a file name to save a plot. The prices are matplotlib's sample from Yahoo Finance.
"""

import math
import sys

import numpy as np
import pandas as pd
import torch
from matplotlib import cbook
from matplotlib.figure import Figure

import dimwise as dw

STOCKS = ["IBM", "MSFT", "AMZN"]  # the last has no prices until 1997
MONTHS = 36


def main() -> None:
    path = cbook.get_sample_data("Stocks.csv", asfileobj=False)
    table = pd.read_csv(path, comment="#", index_col="Date", parse_dates=True)
    table = table[[*STOCKS, "^GSPC"]].dropna(subset="^GSPC")
    returns = dw.diff(torch.tensor(table.to_numpy()).log(), dim=0)
    stocks, market, dates = returns[:, :-1], returns[:, -1:], table.index[1:]

    volatility = dw.ewm(stocks, dim=0, halflife=12, min_periods=12).std() * math.sqrt(12)
    beta = dw.rolling(stocks, MONTHS, dim=0).cov(market) / dw.rolling(market, MONTHS, dim=0).var()

    index = pd.Series(market[:, 0].numpy())
    windows = pd.DataFrame(stocks.numpy()).rolling(MONTHS)
    np.testing.assert_allclose(beta, windows.cov(index).div(index.rolling(MONTHS).var(), axis=0))
    for column, month in enumerate(dw.nanargmax(volatility, 0).tolist()):
        print(
            f"{STOCKS[column]}: Volatility peaked at {volatility[month, column]:.0%} a year, in"
            f" {dates[month]:%B %Y}. Its latest beta is {beta[-1, column]:.2f}."
        )

    if len(sys.argv) > 1:
        figure = Figure(figsize=(9, 5), layout="constrained")
        above, below = figure.subplots(2, sharex=True)
        above.plot(dates, 100 * volatility.numpy(), label=STOCKS)
        above.set_ylabel("volatility (% a year)")
        above.legend()
        below.plot(dates, beta.numpy())
        below.set_ylabel(f"beta over {MONTHS} months")
        figure.savefig(sys.argv[1])


if __name__ == "__main__":
    main()
