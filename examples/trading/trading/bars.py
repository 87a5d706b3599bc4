"""A price history, as columns of one length with the oldest bar first."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.float64]

MAX_BARS = 10_000_000


@dataclass(frozen=True, eq=False)
class OrderFlow:
    """What buyers and sellers took during each bar, and what rested in the book at its close."""

    buy_volume: Column
    sell_volume: Column
    bid_size: Column
    ask_size: Column


@dataclass(frozen=True, eq=False)
class BookFlow:
    """What only the levels of an order book tell of each bar. rules.md defines these."""

    best_imbalance: Column
    total_imbalance: Column
    best_bid_size: Column
    best_ask_size: Column
    bid_reach: Column
    ask_reach: Column
    spread: Column


@dataclass(frozen=True, eq=False)
class Bars:
    open: Column
    high: Column
    low: Column
    close: Column
    volume: Column
    flow: OrderFlow | None = None
    book: BookFlow | None = None

    def __len__(self) -> int:
        return len(self.close)

    def columns(self) -> list[Column]:
        parts = filter(None, (self.flow, self.book))
        extra = [column for part in parts for column in vars(part).values()]
        return [self.open, self.high, self.low, self.close, self.volume, *extra]

    def head(self, count: int) -> "Bars":
        """Returns the oldest `count` bars, which share this history's memory."""

        def cut(part: object) -> list[Column]:
            return [column[:count] for column in vars(part).values()]

        open_, high, low, close, volume, *_ = (column[:count] for column in self.columns())
        flow = self.flow and OrderFlow(*cut(self.flow))
        book = self.book and BookFlow(*cut(self.book))
        return Bars(open_, high, low, close, volume, flow, book)
