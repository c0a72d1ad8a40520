"""The alphas of examples/alphas.py in pandas, which a test and a benchmark compare them with."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from pandas import DataFrame


def rank(x: DataFrame) -> DataFrame:
    return x.rank(axis=1, pct=True)


def ts_rank(x: DataFrame, days: int) -> DataFrame:
    return x.rolling(days).rank(pct=True)


def correlation(x: DataFrame, y: DataFrame, days: int) -> DataFrame:
    return x.rolling(days).corr(y)


def of_ranks(x: DataFrame, y: DataFrame, days: int) -> DataFrame:
    """A rank often stays the same for a whole window, whose correlation pandas gives as noise."""
    varies = [each.rolling(days).min() < each.rolling(days).max() for each in (x, y)]
    return correlation(x, y, days).where(varies[0] & varies[1])


def by_windows(x: DataFrame, days: int, function: Callable[[Any], Any]) -> DataFrame:
    """NumPy does these on all windows at once, which is far faster than `rolling().apply()`."""
    found = function(sliding_window_view(x.to_numpy(), days, axis=0))
    return (
        DataFrame(found, x.index[days - 1 :])
        .reindex(x.index)
        .where(x.rolling(days).count() == days)
    )


def ts_argmax(x: DataFrame, days: int) -> DataFrame:
    return by_windows(x, days, lambda windows: windows.argmax(-1) + 1.0)


def decay_linear(x: DataFrame, days: int) -> DataFrame:
    taps = np.arange(1, days + 1)
    return by_windows(x, days, lambda windows: windows @ taps / taps.sum())


def alphas(market: Any) -> dict[int, DataFrame]:
    open, high, low, close, vwap, volume = (pd.DataFrame(x.numpy()) for x in market[:6])
    returns, change, adv20 = close / close.shift() - 1, close.diff(), volume.rolling(20).mean()
    momentum = open.rolling(5).sum() * returns.rolling(5).sum()
    risk = returns.rolling(20).std().where(returns < 0, close)
    is_trend = (change.rolling(5).min() > 0) | (change.rolling(5).max() < 0)
    open_by_volume = correlation(open, volume, 10)
    unscaled = correlation(adv20, low, 5) + (high + low) / 2 - close
    neutral = vwap - vwap.T.groupby(market.sector.numpy()).transform("mean").T
    body = close - open
    return {
        1: rank(ts_argmax(risk**2, 5)) - 0.5,
        2: -of_ranks(rank(np.log(volume).diff(2)), rank(body / open), 6),
        3: -of_ranks(rank(open), rank(volume), 10),
        4: -ts_rank(rank(low), 9),
        5: rank(open - vwap.rolling(10).mean()) * -rank(close - vwap).abs(),
        6: -open_by_volume,
        8: -rank(momentum.diff(10)),
        9: change.where(is_trend, -change),
        12: np.sign(volume.diff()).fillna(0) * -change,
        14: -rank(returns.diff(3)) * open_by_volume,
        17: -rank(ts_rank(close, 10)) * rank(change.diff()) * rank(ts_rank(volume / adv20, 5)),
        18: -rank(body.abs().rolling(5).std() + body + correlation(close, open, 10)),
        20: -rank(open - high.shift()) * rank(open - close.shift()) * rank(open - low.shift()),
        22: -correlation(high, volume, 5).diff(5) * rank(close.rolling(20).std()),
        23: (-high.diff(2)).where(high.rolling(20).mean() < high, 0),
        28: unscaled.div(unscaled.abs().sum(axis=1), axis=0),
        33: rank(open / close - 1),
        35: ts_rank(volume, 32)
        * (1 - ts_rank(close + high - low, 16))
        * (1 - ts_rank(returns, 32)),
        38: -rank(ts_rank(close, 10)) * rank(close / open),
        40: -rank(high.rolling(10).std()) * correlation(high, volume, 10),
        57: -(close - vwap) / decay_linear(rank(ts_argmax(close, 30)), 2),
        58: -ts_rank(decay_linear(correlation(neutral, volume, 3), 7), 5),
        101: body / (high - low + 0.001),
    }
