"""From Databento's files of MBP-10 messages, and any files of trades, to bars."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from trading.bars import Bars
from trading.books.dbn import BOOKS, TRADES, DbnFile
from trading.books.joining import join_into_bars
from trading.books.levels import Imbalance
from trading.books.paths import StrPath, dbn_files
from trading.books.summaries import summarise
from trading.errors import InputError

_MAX_THREADS = 16  # each holds a chunk, and a pinned copy of it


def read_books(
    paths: StrPath | Iterable[StrPath],
    bar_seconds: float = 1.0,
    *,
    imbalance: Imbalance | None = None,
    threads: int | None = None,
) -> Bars:
    """Returns the bars of some files and folders.

    Args:
        paths: A file or a folder of files, or several of those.
        bar_seconds: The length of a bar.
        imbalance: Computes the order-flow imbalance. Without it, the bars have no `book`.
        threads: How many files to read at a time. The default is one for each core.
    """
    if not 1e-6 <= bar_seconds <= 86_400:
        raise InputError(f"--bar-seconds must be from 1e-06 to 86400, not {bar_seconds}")
    files = list(map(DbnFile, dbn_files(paths)))
    _require_one_instrument(files)
    threads = threads or min(len(os.sched_getaffinity(0)), _MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        summaries = summarise(files, round(bar_seconds * 1e9), imbalance, pool)
        books, trades = (
            [summary for summary in summaries if summary.file.schema == schema]
            for schema in (BOOKS, TRADES)
        )
        if not books:
            place = files[0].path if len(files) == 1 else f"any of the {len(files)} files"
            reason = " Trades alone make no bars." if trades else ""
            raise InputError(f"There is no {BOOKS} message in {place}.{reason}")
        return join_into_bars(books, trades, imbalance, pool)


def _require_one_instrument(files: Iterable[DbnFile]) -> None:
    examples = {file.instrument: file.path for file in files if file.instrument}
    if len(examples) > 1:
        first, second, *_ = (f"{path} has {instrument}" for instrument, path in examples.items())
        raise InputError(f"The files must be of one instrument, but {first}, and {second}.")
