"""Writes a search's trials as a table: for a terminal, for a notebook, or as CSV."""

import csv
import io
from collections.abc import Sequence

from cukiln.errors import printable
from cukiln.html_tables import Cell, HtmlTable, tables_html
from cukiln.tuning.timing import duration_text
from cukiln.tuning.trials import Trial

_CSV_FIELDS = (
    "seconds",
    "registers",
    "shared_bytes",
    "spill_bytes",
    "occupancy",
    "outcome",
    "reason",
)
_FORMULA_STARTS = "=", "+", "-", "@"


def table_text(title: str, trials: Sequence[Trial]) -> str:
    headings, rows = _table_of(trials)
    texts = [
        ["" if cell is None else printable(str(cell)) for cell in row] for row in (headings, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    lines = (
        "  ".join([*map(str.rjust, row[:-2], widths), row[-2].ljust(widths[-2]), row[-1]])
        for row in texts
    )
    return "\n".join([printable(title), *map(str.rstrip, lines)])


def table_html(title: str, trials: Sequence[Trial]) -> str:
    return tables_html(title, [_table_of(trials)])


def csv_text(trials: Sequence[Trial]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow([*trials[0].configuration, *_CSV_FIELDS])
    for trial in trials:
        cells = *trial.configuration.values(), *(getattr(trial, name) for name in _CSV_FIELDS)
        writer.writerow(map(_never_a_formula, cells))
    return text.getvalue()


def _never_a_formula(cell: object) -> object:
    """Marks text as text, where a spreadsheet would run it."""
    if not isinstance(cell, str):
        return cell
    return printable(f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell)


def _table_of(trials: Sequence[Trial]) -> HtmlTable:
    headings = "Time", "Registers", "Shared", "Spills", "Occupancy", "Outcome", "Reason"
    return HtmlTable([*trials[0].configuration, *headings], list(map(_row_of, trials)))


def _row_of(trial: Trial) -> list[Cell]:
    return [
        *map(str, trial.configuration.values()),
        None if trial.seconds is None else duration_text(trial.seconds),
        *(trial.registers, trial.shared_bytes, trial.spill_bytes),
        None if trial.occupancy is None else f"{trial.occupancy:.0%}",
        *(trial.outcome, trial.reason),
    ]
