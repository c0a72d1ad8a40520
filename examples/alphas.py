"""23 alphas from "101 Formulaic Alphas" (Kakushadze, 2016), on a panel with gaps.

It joins them into one signal, and learns how quickly that should forget. Give a file name to save a
plot. The market is simulated, and its prices revert slowly to their values.
"""

import math
import sys
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor

import dimwise as dw
from dimwise import rolling

SECTORS, MEMORY = 5, 12


class Market(NamedTuple):
    """Each of these but the sectors has a row for each day, and a column for each stock."""

    open: Tensor
    high: Tensor
    low: Tensor
    close: Tensor
    vwap: Tensor
    volume: Tensor
    sector: Tensor


def simulated_market(days: int, stocks: int, dtype: torch.dtype = torch.float32) -> Market:
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(7, days, stocks, generator=generator, dtype=dtype)
    value = 3 + noise[0, 0] / 2 + dw.cumsum(0.01 * noise[1], 0)
    close = (value + dw.linear_recurrence(0.8, 0.01 * noise[2], 0)).exp()
    open = dw.shift(close, 1, 0) * (0.005 * noise[3]).exp()
    high = open.maximum(close) * (0.004 * noise[4].abs()).exp()
    low = open.minimum(close) / (0.004 * noise[5].abs()).exp()
    vwap, volume = (open + high + low + close) / 4, (12 + noise[0, 1] + 0.4 * noise[6]).exp()
    # A fifth of the stocks are listed late, and now and then one does not trade for a day.
    is_gap = torch.rand(days, stocks, generator=generator) < 0.002
    is_gap[: days // 3, ::5] = True
    series = (x.masked_fill(is_gap, math.nan) for x in (open, high, low, close, vwap, volume))
    return Market(*series, torch.arange(stocks) % SECTORS)  # type: ignore[call-arg]


# These are the paper's operators. A window is NaN if it has a gap, and a day's rank skips them.
def rank(x: Tensor) -> Tensor:
    return dw.rank(x, 1, pct=True)


def delay(x: Tensor, days: int) -> Tensor:
    return dw.shift(x, days, 0)


def delta(x: Tensor, days: int) -> Tensor:
    return x - delay(x, days)


def correlation(x: Tensor, y: Tensor, days: int) -> Tensor:
    return rolling(x, days, 0).corr(y)


def ts_rank(x: Tensor, days: int) -> Tensor:
    return rolling(x, days, 0).rank(pct=True)


def day_of(x: Tensor) -> Tensor:
    return torch.arange(len(x))[:, None]


def ts_argmax(x: Tensor, days: int) -> Tensor:
    """It counts from the window's first day. The last term is NaN where there is no maximum."""
    return rolling(x, days, 0).argmax() - day_of(x) + days + 0 * rolling(x, days, 0).max()


def decay_linear(x: Tensor, days: int) -> Tensor:
    return rolling(x, days, 0, taps=torch.arange(1, days + 1)).mean()


def scale(x: Tensor) -> Tensor:
    return x / dw.nansum(x.abs(), 1, keepdim=True)


def indneutralize(x: Tensor, sector: Tensor) -> Tensor:
    return x - (groups := dw.groupby(x, sector, 1, SECTORS)).broadcast(groups.mean())


def alphas(market: Market) -> dict[int, Tensor]:
    """By their numbers in the paper. As it says, a fractional number of days is rounded down."""
    open, high, low, close, vwap, volume, sector = market
    returns, change = close / delay(close, 1) - 1, delta(close, 1)
    adv20 = rolling(volume, 20, 0).mean()
    least, greatest = rolling(change, 5, 0).agg("min", "max")
    momentum = rolling(open, 5, 0).sum() * rolling(returns, 5, 0).sum()
    risk = torch.where(returns < 0, rolling(returns, 20, 0).std(), close)
    open_by_volume = correlation(open, volume, 10)
    return {
        1: rank(ts_argmax(risk**2, 5)) - 0.5,
        2: -correlation(rank(delta(volume.log(), 2)), rank((close - open) / open), 6),
        3: -correlation(rank(open), rank(volume), 10),
        4: -ts_rank(rank(low), 9),
        5: rank(open - rolling(vwap, 10, 0).mean()) * -rank(close - vwap).abs(),
        6: -open_by_volume,
        8: -rank(delta(momentum, 10)),
        9: torch.where((least > 0) | (greatest < 0), change, -change),
        12: delta(volume, 1).sign() * -change,
        14: -rank(delta(returns, 3)) * open_by_volume,
        17: -rank(ts_rank(close, 10)) * rank(delta(change, 1)) * rank(ts_rank(volume / adv20, 5)),
        18: -rank(
            rolling((close - open).abs(), 5, 0).std()
            + (close - open)
            + correlation(close, open, 10)
        ),
        20: -rank(open - delay(high, 1))
        * rank(open - delay(close, 1))
        * rank(open - delay(low, 1)),
        22: -delta(correlation(high, volume, 5), 5) * rank(rolling(close, 20, 0).std()),
        23: torch.where(rolling(high, 20, 0).mean() < high, -delta(high, 2), 0),
        28: scale(correlation(adv20, low, 5) + (high + low) / 2 - close),
        33: rank(open / close - 1),
        35: ts_rank(volume, 32)
        * (1 - ts_rank(close + high - low, 16))
        * (1 - ts_rank(returns, 32)),
        38: -rank(ts_rank(close, 10)) * rank(close / open),
        40: -rank(rolling(high, 10, 0).std()) * correlation(high, volume, 10),
        57: -(close - vwap) / decay_linear(rank(ts_argmax(close, 30)), 2),
        58: -ts_rank(decay_linear(correlation(indneutralize(vwap, sector), volume, 3), 7), 5),
        101: (close - open) / (high - low + 0.001),
    }


def signal(market: Market, factors: Tensor, retained: Tensor) -> Tensor:
    """The mean of the alphas, each smoothed over the days, and judged within its size class."""
    taps = retained ** torch.arange(MEMORY - 1, -1, -1)
    joined = dw.nanmean(dw.zscore(rolling(factors, MEMORY, 1, 1, taps=taps).mean(), 2), 0)
    # A stock's class is its tercile of traded value on that day, so the labels differ by row.
    price = rolling(market.close, 20, 0, 1).mean(weights=market.volume.nan_to_num(0))
    size = (3 * rank(price * dw.ffill(market.volume, 0))).ceil().nan_to_num(0).long() - 1
    return dw.groupby(joined, size, 1, 3).zscore()


def main() -> None:
    market = simulated_market(500, 100)
    factors = torch.stack(list(alphas(market).values()))
    next_returns = delay(market.close, -1) / market.close - 1

    def daily_scores(retained: Tensor) -> Tensor:
        return dw.nancorrelation(signal(market, factors, retained), next_returns, 1)

    logit = torch.tensor(-2.0, requires_grad=True)
    optimiser, path = torch.optim.Adam([logit], lr=0.3), []
    for _ in range(25):
        optimiser.zero_grad()
        score = dw.nanmean(daily_scores(logit.sigmoid()))
        path.append((logit.sigmoid().item(), score.item()))
        torch.autograd.backward(-score)
        optimiser.step()
    for name, (retained, found) in (("at first", path[0]), ("learned", path[-1])):
        print(f"{name}: a day retains {retained:.2f}, and the mean correlation is {found:.4f}")

    if len(sys.argv) > 1:
        figure = Figure(figsize=(10, 4), layout="constrained")
        left, right = figure.subplots(1, 2)
        left.plot(*zip(*path, strict=True), marker=".")
        left.set(xlabel="share that a day retains", ylabel="mean correlation with the next return")
        for name, (retained, _) in (("at first", path[0]), ("learned", path[-1])):
            right.plot(dw.nancumsum(daily_scores(torch.tensor(retained)), 0), label=name)
        right.set(xlabel="day", ylabel="sum of the daily correlations")
        right.legend()
        figure.savefig(sys.argv[1])


if __name__ == "__main__":
    main()
