"""What the agent sees of the market. Row `t` of the features depends on no bar after `t`.

Only `_average`, `_lagged` and `_highest` combine different bars, and each of them looks back.
The constant factors bring a feature of a random walk to a spread of about 1.
"""

from collections.abc import Iterator
from itertools import chain
from math import sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d
from scipy.signal import lfilter

from trading.bars import Bars, BookFlow, Column, OrderFlow
from trading.errors import InputError

MARKET_FEATURES = 42
FLOW_FEATURES = 8
BOOK_FEATURES = 8
WARM_UP = 256

_USUAL_SPAN = WARM_UP // 2  # the span of the averages that say what is normal
_CLIP = 5
_MIN_MOVE = 1e-9  # a relative price move below this is rounding, and must not be magnified

Table = NDArray[np.float32]


def market_features(bars: Bars) -> Table:
    """Returns a row of `MARKET_FEATURES` numbers for each bar."""
    return _table(_market_columns(bars))


def flow_features(bars: Bars) -> Table:
    """Returns a row of `FLOW_FEATURES` numbers for each bar, and then any `BOOK_FEATURES`."""
    if bars.flow is None:
        raise InputError(
            "these bars have no order flow: "
            "it takes the columns buy_volume, sell_volume, bid_size and ask_size"
        )
    return _table(chain(_flow_columns(bars.flow), _book_columns(bars.book) if bars.book else ()))


def next_moves(bars: Bars) -> Table:
    """Returns the next bar's open, high, low and close over this bar's close, less 1.

    This looks ahead, so it is the simulator's input and never a feature.
    """
    moves = np.zeros((len(bars), 4), np.float32)
    for index, price in enumerate((bars.open, bars.high, bars.low, bars.close)):
        moves[:-1, index] = price[1:] / bars.close[:-1] - 1
    return moves


def usual_deviation(returns: Table) -> float:
    """Returns the standard deviation with the extremes clipped.

    Unclipped, one stock split would swamp it.
    """
    clipped = returns.clip(*np.quantile(returns, [0.001, 0.999]))
    return float(clipped.std() or returns.std())


def _market_columns(bars: Bars) -> Iterator[Column]:
    open_, high, low, close = map(np.log, (bars.open, bars.high, bars.low, bars.close))
    change = close - _lagged(close)
    volatility = _root_mean_square(change, _USUAL_SPAN) + _MIN_MOVE
    move = change / volatility

    # 0 to 14: returns, momentum and moving averages
    for lag in (0, 1, 2):
        yield _lagged(move, lag)
    for window in (4, 8, 16, 32, 64, 128):
        yield (close - _lagged(close, window)) / (volatility * sqrt(window))
    for span in (6, 16, 48, 128):
        yield (close - _average(close, span)) / (volatility * sqrt(span) / 2)
    for fast, slow in ((12, 26), (32, 96)):
        yield (_average(close, fast) - _average(close, slow)) / (volatility * sqrt(slow) / 4)

    # 15 to 20: the balance and shape of recent returns
    for span in (7, 14, 56):
        yield sqrt(span) * _average(change, span) / (_average(np.abs(change), span) + _MIN_MOVE)
    yield sqrt(32) * _average(np.sign(change), 32)
    yield 2 * _average(move * move * move, 64)
    yield sqrt(64) * _average(move * _lagged(move), 64)

    # 21 to 24: volatility
    for span in (4, 12, 36):
        yield sqrt(2 * span) * ((_root_mean_square(change, span) + _MIN_MOVE) / volatility - 1)
    length = high - low + _MIN_MOVE
    yield 4 * np.log(_average(length, 16) / (_root_mean_square(change, 16) + _MIN_MOVE))

    # 25 to 29: the close within recent ranges
    for window in (8, 32, 128):
        top, bottom = _highest(high, window), -_highest(-low, window)
        yield 2 * ((close - bottom) - (top - close)) / (top - bottom + _MIN_MOVE)
    yield (_highest(high, 64) - close) / (volatility * sqrt(64))
    yield (close + _highest(-low, 64)) / (volatility * sqrt(64))

    # 30 to 34: the candle
    gap = open_ - _lagged(close)
    gap[:1] = 0  # the first bar follows no close
    yield gap / (_root_mean_square(gap, _USUAL_SPAN) + _MIN_MOVE)
    yield 1.5 * (close - open_) / length
    yield 3 * (high - np.maximum(open_, close)) / length
    yield 3 * (np.minimum(open_, close) - low) / length
    yield 2 * (length / _average(length, _USUAL_SPAN) - 1)

    # 35 to 41: volume
    for span in (1, 8, 32):
        yield span**0.25 * _against_usual(bars.volume, span)
    direction, location = np.sign(change), ((close - low) - (high - close)) / length
    for weight, span in ((direction, 16), (direction, 64), (location, 24)):
        yield sqrt(span) * _ratio(_average(weight * bars.volume, span), _average(bars.volume, span))
    # The volume that it takes to move prices.
    yield 2 * _against_usual(_ratio(bars.volume, length), 8)


def _flow_columns(flow: OrderFlow) -> Iterator[Column]:
    for buying, selling, spans in (
        (flow.buy_volume, flow.sell_volume, (1, 4, 16, 64)),
        (flow.bid_size, flow.ask_size, (1, 8, 32)),
    ):
        for span in spans:
            yield _over_usual_size(_balance(buying, selling), span)
    yield _against_usual(flow.bid_size + flow.ask_size, 1)


def _book_columns(book: BookFlow) -> Iterator[Column]:
    for span in (1, 8):
        yield _over_usual_size(book.best_imbalance, span)
    for span in (1, 8, 32):
        yield _over_usual_size(book.total_imbalance, span)
    yield _over_usual_size(_balance(book.best_bid_size, book.best_ask_size), 1)
    yield _over_usual_size(_balance(book.ask_reach, book.bid_reach), 1)
    yield _against_usual(book.spread, 1)


def _table(columns: Iterator[Column]) -> Table:
    by_feature = np.array([column.clip(-_CLIP, _CLIP).astype(np.float32) for column in columns])
    return np.ascontiguousarray(by_feature.T)


def _average(values: Column, span: int) -> Column:
    """Returns the exponential moving average, as if the first value had always held."""
    weight = 2 / (span + 1)
    first = values[0] if len(values) else 0
    average, _ = lfilter([weight], [1, weight - 1], values, zi=[(1 - weight) * first])
    return np.asarray(average)


def _lagged(values: Column, lag: int = 1) -> Column:
    """Returns the values of `lag` bars earlier, as if the first value had always held."""
    return np.concatenate((np.repeat(values[:1], lag), values))[: len(values)]


def _highest(values: Column, window: int) -> Column:
    # The origin moves the window from around each bar to behind it.
    return np.asarray(maximum_filter1d(values, window, mode="nearest", origin=(window - 1) // 2))


def _root_mean_square(values: Column, span: int) -> Column:
    return np.sqrt(_average(values * values, span))


def _against_usual(amount: Column, span: int) -> Column:
    """Compares a recent amount with the usual one: 0 if they are equal, and -4 if it is gone."""
    return 4 * _balance(_average(amount, span), _average(amount, _USUAL_SPAN))


def _over_usual_size(values: Column, span: int) -> Column:
    """Divides a recent average, which may have either sign, by its usual size."""
    recent = _average(values, span)
    return _ratio(recent, _root_mean_square(recent, _USUAL_SPAN))


def _balance(amount: Column, other: Column) -> Column:
    return _ratio(amount - other, amount + other)


def _ratio(numerator: Column, denominator: Column) -> Column:
    """Divides, but gives 0 where the denominator is 0, or an average that has decayed to 0."""
    return np.divide(
        numerator, denominator, out=np.zeros_like(numerator), where=denominator > 1e-100
    )
