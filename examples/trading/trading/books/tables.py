"""Reduces messages to tables with a row for each bar. rules.md defines their columns.

A bar may be spread over several chunks and files. Each gives a row for its part of the bar, and
`combined` joins those by the same rules that joined the messages.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from databento import FIXED_PRICE_SCALE, UNDEF_PRICE
from numpy.typing import NDArray

from trading.books.dbn import Messages
from trading.books.levels import Books, Imbalance, Integers
from trading.errors import InputError

Table = dict[str, NDArray[Any]]  # its column `bar` numbers the bars, and never falls

SUMS = "volume", "buy_volume", "sell_volume", "best_imbalance", "total_imbalance"
_REDUCTIONS = {"high": np.maximum, "low": np.minimum} | dict.fromkeys(SUMS, np.add)
# A spread, over the mid price. A wider one has a placeholder for a side, as after a market closes.
_WIDEST = 0.2


def trades_table(messages: Messages, bars: Integers) -> Table:
    trades = np.flatnonzero(messages["action"].view(np.uint8) == ord("T"))
    sizes, sides = messages["size"][trades].astype(np.int64), messages["side"][trades]
    volumes = {"buy_volume": sizes * (sides == b"B"), "sell_volume": sizes * (sides == b"A")}
    return _by_bar({"bar": bars[trades], "volume": sizes, **volumes})


def prices_table(books: Books, bars: Integers) -> Table:
    bids, asks = books[:, 0]["bid_price"].copy(), books[:, 0]["ask_price"].copy()
    spreads, middles = asks - bids, bids / 2 + asks / 2
    # An undefined bid is above any ask.
    is_quoted = (asks != UNDEF_PRICE) & (bids <= asks) & (spreads <= _WIDEST * np.abs(middles))
    spreads, middles = (column[is_quoted] / FIXED_PRICE_SCALE for column in (spreads, middles))
    if (middles <= 0).any():
        raise InputError(f"it has a mid price of {middles.min():g}, and prices must be positive")
    prices = dict.fromkeys(("open", "high", "low", "close"), middles)
    return _by_bar({"bar": bars[is_quoted], "spread": spreads, **prices})


def depth_table(books: Books, bars: Integers, imbalance: Imbalance | None) -> Table:
    lasts = last_rows(bars)
    table: Table = {"bar": bars[lasts]}
    for side in ("bid", "ask"):
        prices = books[f"{side}_price"][lasts]
        sizes = books[f"{side}_size"][lasts] * (prices != UNDEF_PRICE)
        total = table[f"{side}_size"] = sizes.sum(axis=1, dtype=np.int64)
        table[f"best_{side}_size"] = sizes[:, 0].copy()
        distances = np.abs(prices - prices[:, :1]) / FIXED_PRICE_SCALE
        table[f"{side}_reach"] = (sizes * distances).sum(axis=1) / np.maximum(total, 1)
    return table | (imbalance_columns(imbalance(books, np.append(0, lasts))) if imbalance else {})


def imbalance_columns(by_level: Integers) -> Table:
    return {"best_imbalance": by_level[:, 0].copy(), "total_imbalance": by_level.sum(axis=1)}


def combined(tables: Sequence[Table]) -> Table:
    """Joins the tables of consecutive runs of messages."""
    return _by_bar({name: np.concatenate([each[name] for each in tables]) for name in tables[0]})


def _by_bar(rows: Table) -> Table:
    """Leaves one row for each bar. A column that has no other rule keeps its last value."""
    lasts = last_rows(rows["bar"])
    firsts = np.append(0, lasts + 1)[:-1]
    return {
        name: _REDUCTIONS[name].reduceat(column, firsts)
        if name in _REDUCTIONS
        else column[firsts if name == "open" else lasts]
        for name, column in rows.items()
    }


def last_rows(bars: Integers) -> Integers:
    """Returns the index of each bar's last row."""
    return np.flatnonzero(bars != np.append(bars[1:], -1))
