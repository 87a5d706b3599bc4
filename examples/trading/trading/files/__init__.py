"""Reads bars from Parquet or CSV. A file that could mean two things is refused, not guessed at."""

import re
from pathlib import Path

import pandas as pd

from trading.bars import Bars, Column, OrderFlow
from trading.errors import InputError
from trading.files.cells import FLOW, PRICES, REQUIRED, TIMES, canonical_name, refuse
from trading.files.formats import load_cells
from trading.files.numbers import numbers_of
from trading.files.times import is_newest_first

_DATE = re.compile(r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}")


def read_bars(path: Path) -> Bars:
    """Returns the bars in a local file, oldest first."""
    try:
        cells, decimal_marks = load_cells(path)
        cells = _known_columns(cells)
        columns = numbers_of(cells.filter((*REQUIRED, *FLOW)), decimal_marks)
        _check(cells, columns)
        step = -1 if is_newest_first(cells) else 1
    except (InputError, OSError) as error:
        message = f"{path}: {getattr(error, 'strerror', None) or error}"
        escaped = (char if char.isprintable() else repr(char)[1:-1] for char in message)
        raise InputError("".join(escaped)) from None
    columns = {name: column[::step].copy() for name, column in columns.items()}
    flow = OrderFlow(*(columns.pop(name) for name in FLOW)) if FLOW[0] in columns else None
    return Bars(**columns, flow=flow, book=None)


def _known_columns(cells: pd.DataFrame) -> pd.DataFrame:
    header = list(cells.columns)
    names = [canonical_name(name) for name in header]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise InputError(f"there are {names.count(name)} columns named {name}. Keep one")
    needed = REQUIRED + (FLOW if set(FLOW) & set(names) else ())
    if missing := [name for name in needed if name not in names]:
        raise InputError(f"there is no column {', '.join(missing)}. It needs {', '.join(needed)}")
    if cells.empty:
        raise InputError("it has the columns, but no bars")
    # Dates that lead each row are its time under any name, such as an index's lack of one.
    if not set(TIMES) & set(names) and not names[0] and _DATE.match(str(cells.iat[0, 0])):
        names[0] = "time"
    return cells.set_axis(names, axis="columns")[list(filter(None, names))]


def _check(cells: pd.DataFrame, columns: dict[str, Column]) -> None:
    # The bounds keep every ratio of two prices within float32.
    for name, values in columns.items():
        kind, least, most = ("price", 1e-15, 1e15) if name in PRICES else ("size", 0, 1e30)
        outside = (values < least) | (values > most)
        refuse(cells[name], outside, f"is not a {kind} from {least:g} to {most:g}")
    for name in ("open", "close"):
        refuse(cells["high"], columns["high"] < columns[name], f"is below the bar's {name}")
        refuse(cells["low"], columns["low"] > columns[name], f"is above the bar's {name}")
