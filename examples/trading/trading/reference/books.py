"""The order-flow imbalance."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_EMPTY = np.iinfo(np.int64).max  # the price of a level that has no orders


def imbalance(books: NDArray[Any], bounds: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns a row of levels for each bar, which runs from one of `bounds` to the next."""
    flows = _inflows(books["bid_price"], books["bid_size"], better=np.greater)
    flows -= _inflows(books["ask_price"], books["ask_size"], better=np.less)
    totals = np.cumsum(np.insert(flows, 0, 0, axis=0), axis=0)
    return np.diff(totals[bounds], axis=0)


def _inflows(prices: NDArray[Any], sizes: NDArray[Any], better: np.ufunc) -> NDArray[np.int64]:
    is_empty = prices == _EMPTY
    sizes = np.where(is_empty, 0, sizes.astype(np.int64))
    improved = ~is_empty[1:] & (is_empty[:-1] | better(prices[1:], prices[:-1]))
    is_same = prices[1:] == prices[:-1]
    return np.where(is_same, sizes[1:] - sizes[:-1], np.where(improved, sizes[1:], -sizes[:-1]))
