"""What both formats become: a DataFrame of cells, indexed by the line or row of each."""

import re
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from trading.bars import OrderFlow
from trading.errors import InputError

PRICES = ("open", "high", "low", "close")
NEEDED = (*PRICES, "volume")
FLOW = tuple(field.name for field in fields(OrderFlow))
TIMES = ("timestamp", "datetime", "open_time", "date", "time")
_KNOWN = {name.replace("_", ""): name for name in (*NEEDED, *FLOW, *TIMES)}
PADDING = ' \t\xa0"'


def known(name: object) -> str | None:
    return _KNOWN.get(re.sub(r'[\s_"<>-]', "", str(name)).lower())


def text_of(cells: pd.Series) -> pd.Series:
    if cells.dtype == object:
        cells = cells.map(str, na_action="ignore")  # Parquet can hold bytes that are not text
    return cells.astype("string[pyarrow]").fillna("").str.strip(PADDING)


def refuse(cells: pd.Series, wrong: Any, problem: str) -> None:
    """Raises for the first of the cells that is wrong, if any is."""
    if len(found := cells[np.asarray(wrong, bool)]):
        place = f"{cells.index.name} {found.index[0]}, column {cells.name}"
        raise InputError(f"{place}: {str(found.iat[0])[:40]!r} {problem}")
