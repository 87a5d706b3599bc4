"""What is kept of each file: a little for each bar, and nothing for each message."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from threading import Event

import numpy as np

from trading.books import tables
from trading.books.dbn import BOOKS, TRADES, DbnFile, Messages
from trading.books.overlaps import End
from trading.books.tables import Books, Imbalance, Table


@dataclass
class Summary:
    """A file's tables, with one of each for every chunk. A file of trades has only `trades`.

    Attributes:
        start: The time of its first message.
        edges: The first and the last book of each chunk.
    """

    file: DbnFile
    start: int = -1
    end: End = field(default_factory=End)
    trades: list[Table] = field(default_factory=list)
    prices: list[Table] = field(default_factory=list)
    depths: list[Table] = field(default_factory=list)
    edges: list[Books] = field(default_factory=list)
    _bar_count: int = 0

    def add(self, messages: Messages, bar_nanoseconds: int, imbalance: Imbalance | None) -> None:
        times = messages["ts_recv"].astype(np.int64)
        bars = times // bar_nanoseconds
        if not self.trades:
            self.start = int(times[0])
        self.end = self.end.extended(messages)
        self.trades.append(tables.trades_table(messages, bars))
        if self.file.schema == BOOKS:
            books = tables.books_of(messages)
            self.prices.append(tables.prices_table(books, bars))
            self.depths.append(tables.depth_table(books, bars, imbalance))
            self.edges.append(books[[0, -1]])
            self._bar_count += len(self.depths[-1]["bar"]) - 1  # its last may go on
            tables.check_count(self._bar_count)


def summarise(
    files: Sequence[DbnFile], bar_nanoseconds: int, imbalance: Imbalance | None, pool: Executor
) -> list[Summary]:
    """Reads the files, several at a time. Decompression and NumPy both let other threads run.

    The summaries are in order of time, and no two of one schema share a message. Only reading a
    file tells where it ends, so one that turns out to overlap another is read a second time.
    """
    stopped = Event()

    def read(file: DbnFile, after: End) -> Summary:
        summary = Summary(file)
        with file.errors_named():
            for messages in after.later(file.chunks()):
                if stopped.is_set():
                    break
                summary.add(messages, bar_nanoseconds, imbalance)
        return summary

    def trim(summary: Summary, end: End) -> Summary:
        return summary if summary.start > end.time else read(summary.file, end)

    try:
        whole = sorted(
            pool.map(read, files, [End()] * len(files)),
            key=lambda summary: (summary.start, summary.end.time),
        )
        return [each for each in pool.map(trim, whole, _ends_before(whole)) if each.trades]
    finally:
        stopped.set()  # or an error, or Ctrl-C, would wait for the other files


def _ends_before(summaries: Sequence[Summary]) -> Iterator[End]:
    """Yields, for each summary, the end of all the earlier ones of its schema."""
    ends = {BOOKS: End(), TRADES: End()}
    for summary in summaries:
        yield (end := ends[summary.file.schema])
        ends[summary.file.schema] = end.merged(summary.end)
