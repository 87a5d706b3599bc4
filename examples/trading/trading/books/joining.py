"""Joins the summaries of all the files into bars."""

from collections import ChainMap
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from trading.bars import Bars, BookFlow, Column, OrderFlow
from trading.books.levels import Imbalance, Integers
from trading.books.summaries import Summary, check_count
from trading.books.tables import SUMS, Table, combined, imbalance_columns, last_rows
from trading.errors import InputError


def join_into_bars(
    books: Sequence[Summary],
    trade_files: Sequence[Summary],
    imbalance: Imbalance | None,
    pool: Executor,
) -> Bars:
    depths = [table for summary in books for table in summary.depths]
    if imbalance:
        _add_seams(depths, books, imbalance)
    parts = (
        depths,
        [table for summary in books for table in summary.prices],
        [table for summary in books for table in summary.trades],
    )
    depth, prices, trades = pool.map(combined, parts)
    if not len(prices["bar"]):
        raise InputError(
            "No order book has a bid and an ask near each other, so there is no price."
        )
    bars = depth["bar"]
    if trade_files:
        listed = combined([table for summary in trade_files for table in summary.trades])
        trades = _with_larger_volume(trades, listed)
        bars = np.union1d(bars, _within(listed["bar"], books))
    bars = bars[bars >= prices["bar"][0]]
    check_count(len(bars))
    columns = ChainMap(*pool.map(partial(_columns_at, bars), (depth, prices, trades)))

    def filled(kind: Any) -> Any:
        return kind(*(columns[field.name] for field in fields(kind)))

    candles = {name: columns[name] for name in ("open", "high", "low", "close", "volume")}
    book = filled(BookFlow) if imbalance else None
    return Bars(**candles, flow=filled(OrderFlow), book=book)


def _add_seams(depths: Sequence[Table], books: Sequence[Summary], imbalance: Imbalance) -> None:
    """Adds the imbalance of each chunk's first message, which needs the last book before it."""
    edges = np.concatenate([edge for summary in books for edge in summary.edges])
    # The changes lead by turns across a chunk, and from its last book to the next one's first.
    seams = imbalance(edges, np.arange(len(edges)))[1::2]
    for name, column in imbalance_columns(seams).items():
        for depth, seam in zip(depths[1:], column, strict=True):
            depth[name][0] += seam


def _with_larger_volume(trades: Table, others: Table) -> Table:
    """Both tables record the same trades. So each bar takes the row with the larger volume."""
    both = {name: np.concatenate([trades[name], others[name]]) for name in trades}
    order = np.lexsort((both["volume"], both["bar"]))
    kept = order[last_rows(both["bar"][order])]
    return {name: column[kept] for name, column in both.items()}


def _within(bars: Integers, books: Sequence[Summary]) -> Integers:
    """Returns those of the bars that lie between the first and the last bar of some file."""
    spans = [(each.bars[0][0], each.bars[-1][-1] + 1) for each in books]
    return np.concatenate([bars[slice(*bars.searchsorted(span))] for span in spans])


def _columns_at(bars: Integers, table: Table) -> dict[str, Column]:
    """Returns a table's columns at these bars. Where it has no row, nothing has changed."""
    names = table.keys() - {"bar"}
    if np.array_equal(table["bar"], bars):
        return {name: table[name].astype(np.float64, copy=False) for name in names}
    rows = table["bar"].searchsorted(bars, "right")  # the latest, counted from 1
    columns = {name: np.append(0.0, table[name])[rows] for name in names}
    absent = np.flatnonzero(np.append(-1, table["bar"])[rows] != bars)
    for name in columns.keys() & SUMS:
        columns[name][absent] = 0
    for name in columns.keys() & {"open", "high", "low"}:
        columns[name][absent] = columns["close"][absent]
    return columns
