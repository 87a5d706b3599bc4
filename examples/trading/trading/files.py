"""Reads bars from Parquet or CSV. A file that could mean two things is refused, not guessed at.

Both formats become a DataFrame of cells. Its index holds the line or row that each came from.
"""

import codecs
import csv
import io
import re
import warnings
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from pandas.tseries.api import guess_datetime_format

from trading.bars import MAX_BARS, Bars, Column, OrderFlow
from trading.errors import InputError

MAX_BYTES = 1 << 30

_PRICES = ("open", "high", "low", "close")
_NEEDED = (*_PRICES, "volume")
_FLOW = tuple(field.name for field in fields(OrderFlow))
_TIMES = ("timestamp", "datetime", "open_time", "date", "time")
_KNOWN = {name.replace("_", ""): name for name in (*_NEEDED, *_FLOW, *_TIMES)}

_HEADER_WITHIN = 50  # lines
_PADDING = ' \t\xa0"'
_GROUP_MARKS = " '\u2019\xa0\u202f"
_DATE = re.compile(r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}")


def read_bars(path: Path) -> Bars:
    """The bars in a local file, oldest first."""
    try:
        cells, decimal_marks = _load(path)
        cells = _known_columns(cells)
        columns = _numbers(cells.filter((*_NEEDED, *_FLOW)), decimal_marks)
        _check(cells, columns)
        step = -1 if _is_newest_first(cells) else 1
    except (InputError, OSError) as error:
        message = f"{path}: {getattr(error, 'strerror', None) or error}"
        raise InputError(
            "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
        ) from None
    columns = {name: column[::step].copy() for name, column in columns.items()}
    flow = OrderFlow(*(columns.pop(name) for name in _FLOW)) if _FLOW[0] in columns else None
    return Bars(**columns, flow=flow)


def _load(path: Path) -> tuple[pd.DataFrame, str]:
    """The file's cells, and the decimal marks that such a file is likely to use."""
    size = path.stat().st_size
    if not path.is_file():
        raise InputError("this is a folder or a device, not a file of bars")
    if size > MAX_BYTES:
        raise InputError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
    with path.open("rb") as file:
        start = file.peek(4)
        if start.startswith(b"PAR1"):
            return _parquet_cells(file), "."
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # The cells that matter are ASCII, so a legacy code page can only garble those that do not.
    return _csv_cells(path.read_text("utf-16" if wide else "utf-8-sig", errors="replace"))


def _parquet_cells(file: io.BufferedReader) -> pd.DataFrame:
    try:
        parquet = pa.parquet.ParquetFile(file, page_checksum_verification=True)
        if (rows := parquet.metadata.num_rows) > MAX_BARS:
            raise InputError(f"it has {rows:,} rows, and the limit is {MAX_BARS:,}")
        names = parquet.schema_arrow.names
        wanted = dict.fromkeys(names[:1] + [name for name in names if _known(name)])
        cells = parquet.read(list(wanted), use_pandas_metadata=True).to_pandas()
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"this Parquet file is damaged or cut short ({error})") from None
    if cells.index.name or not pd.api.types.is_integer_dtype(cells.index):
        cells = cells.reset_index(allow_duplicates=True)
    return cells.set_axis(pd.RangeIndex(1, len(cells) + 1, name="row"))


def _csv_cells(text: str) -> tuple[pd.DataFrame, str]:
    header_line, separator, names = _find_header(text)
    if (rows := text.count("\n", 0, -1) + 1 - header_line) > MAX_BARS:
        raise InputError(f"it has {rows:,} lines of bars, and the limit is {MAX_BARS:,}")

    uneven: list[Any] = []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "error" if row.text.strip(_PADDING + separator) else "skip"

    keys = [str(index) for index in range(len(names))]
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(text.encode() + b"\n"),
            # With threads, an uneven row does not know its number.
            pa.csv.ReadOptions(skip_rows=header_line, column_names=keys, use_threads=False),
            pa.csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowException as error:
        if uneven and (row := uneven[-1]).text.strip(_PADDING + separator):
            raise InputError(
                f"line {row.number}: {row.text[:80]!r} does not fit the header: "
                f"expected {len(names)} cells, found {row.actual_columns}"
            ) from None
        raise InputError(f"this CSV file has no bars, or is damaged ({error})") from None

    cells = table.to_pandas().apply(_text).set_axis(names, axis="columns")
    lines = pd.RangeIndex(header_line + 1, header_line + 1 + len(cells) + len(uneven), name="line")
    cells.index = lines.drop([row.number for row in uneven])
    for _, column in cells.items():
        # An unclosed quote would otherwise swallow the bars after it.
        _refuse(column, column.str.contains("\n"), "runs past its line. Is a quote left open?")
    return cells[(cells != "").any(axis="columns")], ".," if separator == ";" else "."


def _find_header(text: str) -> tuple[int, str, list[str]]:
    """The line, separator and cells of whatever reading of the top lines names the most columns."""
    readings = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(text[: csv.field_size_limit()].split("\n"), 1)
        if number <= _HEADER_WITHIN
        for separator in ",;\t|"
    ]
    header = max(readings, key=lambda reading: len(set(map(_known, reading[2])) - {None}))
    if not any(map(_known, header[2])):
        found = f"it starts with {text[:40]!r}" if text.strip() else "it is empty"
        raise InputError(f"expected Parquet, or CSV with columns {', '.join(_NEEDED)}, but {found}")
    return header


def _known(name: object) -> str | None:
    return _KNOWN.get(re.sub(r'[\s_"<>-]', "", str(name)).lower())


def _known_columns(cells: pd.DataFrame) -> pd.DataFrame:
    written = list(cells.columns)
    names = [_known(name) for name in written]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise InputError(f"there are {names.count(name)} columns named {name}. Keep one")
    needed = _NEEDED + (_FLOW if set(_FLOW) & set(names) else ())
    if missing := [name for name in needed if name not in names]:
        raise InputError(f"there is no column {', '.join(missing)}. It needs {', '.join(needed)}")
    if cells.empty:
        raise InputError("it has the columns, but no bars")
    # Dates that lead each row are its time under any name, such as an index's lack of one.
    if not set(_TIMES) & set(names) and not names[0] and _DATE.match(str(cells.iat[0, 0])):
        names[0] = "time"
    return cells.set_axis(names, axis="columns")[list(filter(None, names))]


def _numbers(cells: pd.DataFrame, decimal_marks: str) -> dict[str, Column]:
    """Each column's values. One decimal mark must fit the whole file, and only one."""
    texts = {name: _text(cell) for name, cell in cells.items() if cell.dtype.kind not in "fiu"}
    if any(text.str.contains(",").any() for text in texts.values()):
        decimal_marks = ".,"
    readings = [
        cells.assign(**{name: _parse(text, mark) for name, text in texts.items()}).astype(float)
        for mark in decimal_marks
    ]
    best, *others = sorted(readings, key=lambda reading: reading.isna().to_numpy().sum())
    for name, values in best.items():
        _refuse(cells[name], ~np.isfinite(values), "is not a finite number")
    for other in (other for other in others if other.notna().all(axis=None)):
        problem = "may mark decimals or thousands. Save as comma-separated, with plain numbers"
        for name, values in best.items():
            _refuse(cells[name], values != other[name], problem)
    return {name: values.to_numpy() for name, values in best.items()}


def _parse(text: pd.Series, mark: str) -> pd.Series:
    """The numbers that `text` spells with this decimal mark, and NaN elsewhere."""
    group = f"[{_GROUP_MARKS}{',' if mark == '.' else '.'}]"
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)"
    number = f"[-+]?({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?"
    plain = text.where(text.str.fullmatch(number), "nan").str.replace(group, "", regex=True)
    return plain.str.replace(",", ".").astype("float64[pyarrow]").astype(float)


def _check(cells: pd.DataFrame, columns: dict[str, Column]) -> None:
    # The bounds keep every ratio of two prices within float32.
    for name, values in columns.items():
        kind, least, most = ("price", 1e-15, 1e15) if name in _PRICES else ("size", 0, 1e30)
        outside = (values < least) | (values > most)
        _refuse(cells[name], outside, f"is not a {kind} from {least:g} to {most:g}")
    for name in ("open", "close"):
        _refuse(cells["high"], columns["high"] < columns[name], f"is below the bar's {name}")
        _refuse(cells["low"], columns["low"] > columns[name], f"is above the bar's {name}")


def _is_newest_first(cells: pd.DataFrame) -> bool:
    times = cells.filter(_TIMES)
    if times.empty:
        return False
    text = _text(times.iloc[:, 0])
    if list(times.columns) == ["date", "time"]:
        clock = _text(times["time"])
        lacks_date = re.match(r"\d\d?:|\d{1,6}$", clock.iat[0])
        text = (text + " " + clock).rename("date and time") if lacks_date else clock

    readings = sorted(_time_readings(text), key=lambda reading: reading.isna().sum())
    remedy = "Write times like 2024-01-31 09:30:00"
    _refuse(text, readings[0].isna(), f"cannot be read as a time. {remedy}")
    first, *others = (reading.rank() for reading in readings if reading.notna().all())
    for other in others:
        _refuse(text, first != other, f"may have the day or the month first. {remedy}")
    _refuse(text, first.duplicated(), "repeats an earlier time")
    steps = first.diff()
    newest_first = bool((steps < 0).sum() > (steps > 0).sum())
    _refuse(
        text, steps > 0 if newest_first else steps < 0, "is out of order. Sort the bars by time"
    )
    return newest_first


def _time_readings(text: pd.Series) -> list[pd.Series]:
    """The times under each format that the first one could have, missing where it does not fit."""
    if re.fullmatch(r"-?\d+(\.\d+)?", text.iat[0]):
        return [pd.to_numeric(text.astype(object), errors="coerce")]
    # pandas only recognises a 12-hour clock from a morning's time.
    sample = re.sub(r"\d+(:[:\d]+ ?)[AP]M", r"11\1AM", text.iat[0])
    orders = [False] if re.match(r"\d{4}", sample) else [False, True]  # never year, day, month
    with warnings.catch_warnings(action="ignore"):  # pandas warns if only one order fits
        guesses = [guess_datetime_format(sample, dayfirst=order) for order in orders]
    formats = dict.fromkeys(["ISO8601", *filter(None, guesses)])
    return [pd.to_datetime(text, format=form, errors="coerce", utc=True) for form in formats]


def _text(cells: pd.Series) -> pd.Series:
    if cells.dtype == object:
        cells = cells.map(str, na_action="ignore")  # Parquet can hold bytes that are not text
    return cells.astype("string[pyarrow]").fillna("").str.strip(_PADDING)


def _refuse(cells: pd.Series, wrong: Any, problem: str) -> None:
    """Raises for the first of the cells that is wrong, if any is."""
    if len(found := cells[np.asarray(wrong, bool)]):
        place = f"{cells.index.name} {found.index[0]}, column {cells.name}"
        raise InputError(f"{place}: {str(found.iat[0])[:40]!r} {problem}")
