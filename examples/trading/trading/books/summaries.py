"""What is kept of each file: a little for each bar, and nothing for each message."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from threading import Event

import numpy as np

from trading.bars import MAX_BARS
from trading.books import tables
from trading.books.dbn import BOOKS, TRADES, DbnFile, Messages
from trading.books.levels import Books, Imbalance, Integers, books_of
from trading.books.overlaps import End
from trading.books.tables import Table
from trading.errors import InputError


@dataclass
class Summary:
    """A file's tables, with one of each for every chunk. A file of trades has only `trades`.

    Attributes:
        start: The time of its first message.
        bars: The bars that each chunk has messages in.
        edges: The first and the last book of each chunk.
    """

    file: DbnFile
    start: int = -1
    end: End = field(default_factory=End)
    bar_count: int = 0
    bars: list[Integers] = field(default_factory=list)
    trades: list[Table] = field(default_factory=list)
    prices: list[Table] = field(default_factory=list)
    depths: list[Table] = field(default_factory=list)
    edges: list[Books] = field(default_factory=list)

    def add(self, messages: Messages, bar_nanoseconds: int, imbalance: Imbalance | None) -> None:
        times = messages["ts_recv"].astype(np.int64)
        bars = times // bar_nanoseconds
        if not self.bars:
            self.start = int(times[0])
        self.end = self.end.extended(messages)
        self.trades.append(tables.trades_table(messages, bars))
        if self.file.schema == BOOKS:
            books = books_of(messages)
            self.prices.append(tables.prices_table(books, bars))
            self.depths.append(tables.depth_table(books, bars, imbalance))
            self.edges.append(books[[0, -1]])
        self.bars.append(self.depths[-1]["bar"] if self.depths else bars[tables.last_rows(bars)])
        self.bar_count += len(self.bars[-1]) - 1  # the last may go on in the next chunk


def summarise(
    files: Sequence[DbnFile], bar_nanoseconds: int, imbalance: Imbalance | None, pool: Executor
) -> list[Summary]:
    """Reads the files, several at a time. Decompression and NumPy both let other threads run.

    The summaries are in order of time, and no two of one schema share a message. Only reading a
    file tells where it ends, so one that turns out to overlap another is read a second time.
    """
    whole, stopped = list(map(Summary, files)), Event()

    def read(summary: Summary, after: End) -> Summary:
        with summary.file.errors_named():
            for messages in after.messages_after(summary.file.chunks()):
                if stopped.is_set():
                    break
                summary.add(messages, bar_nanoseconds, imbalance)
                check_count(sum(each.bar_count for each in _of_schema(whole, summary)))
        return summary

    def trim(summary: Summary, end: End) -> Summary:
        return summary if summary.start > end.time else read(Summary(summary.file), end)

    try:
        ordered = sorted(
            (each for each in pool.map(read, whole, [End()] * len(whole)) if each.bars),
            key=lambda summary: (summary.start, summary.end.time),
        )
        trimmed = list(pool.map(trim, ordered, _ends_before(ordered)))
    finally:
        stopped.set()  # or an error, or Ctrl-C, would wait for the other files
    for summary, kept in zip(ordered, trimmed, strict=True):
        if kept is not summary:
            _require_no_bar_lost(summary, _of_schema(trimmed, summary))
    return [summary for summary in trimmed if summary.bars]


def check_count(bars: int) -> None:
    if bars > MAX_BARS:
        raise InputError(f"the files make over {MAX_BARS:,} bars. Raise --bar-seconds")


def _of_schema(summaries: Sequence[Summary], example: Summary) -> Iterator[Summary]:
    return (each for each in summaries if each.file.schema == example.file.schema)


def _require_no_bar_lost(whole: Summary, kept: Iterable[Summary]) -> None:
    """What was left out of a file as an overlap must really be in another."""
    own = np.concatenate(whole.bars)
    others = [
        bars for each in kept for bars in each.bars if bars[-1] >= own[0] and bars[0] <= own[-1]
    ]
    if not others or not np.isin(own, np.concatenate(others)).all():
        raise InputError(
            f"{whole.file.path}: an earlier file reaches into its time, but lacks its messages. "
            "One of the two has a gap, or a damaged ts_recv"
        )


def _ends_before(summaries: Sequence[Summary]) -> Iterator[End]:
    """Yields, for each summary, the end of all the earlier ones of its schema."""
    ends = {BOOKS: End(), TRADES: End()}
    for summary in summaries:
        yield (end := ends[summary.file.schema])
        ends[summary.file.schema] = end.merged(summary.end)
