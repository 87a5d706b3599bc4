"""Writes the small tables that a notebook shows. No text in them is ever read as markup."""

import html
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cukiln.errors import printable

_MOST_ROWS = 50
_MOST_CHARACTERS = 1000
# MathJax 2 and 3 each skip an element of one of these classes.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


class Code(NamedTuple):
    """Text for a cell that is set in the font for code."""

    text: str


Cell = Code | str | int | None


class HtmlTable(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def tables_html(title: str, tables: Iterable[HtmlTable]) -> str:
    """Returns a title and its tables. A table or a column with nothing in it is left out."""
    body = "".join(_table_html(table) for table in tables if table.rows)
    return f'<div class="{_NO_MATH}"><p><strong>{_escaped(title)}</strong></p>{body}</div>'


def _table_html(table: HtmlTable) -> str:
    shown = table.rows[:_MOST_ROWS]
    columns = [
        column
        for column in zip(table.headings, *shown, strict=True)
        if any(cell not in (None, "") for cell in column[1:])
    ]
    # Inline styles, since a notebook aligns all cells to the right, and may drop a style sheet.
    sides = [
        "right" if any(isinstance(cell, int) for cell in column) else "left" for column in columns
    ]

    def row_html(tag: str, row: Sequence[Cell]) -> str:
        cells = (
            f'<{tag} style="text-align: {side}">{_cell_html(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    headings, *rows = zip(*columns, strict=True)
    head, body = row_html("th", headings), "".join(row_html("td", row) for row in rows)
    more = len(table.rows) - len(shown)
    count = f"<p>and {more:,} more</p>" if more else ""
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>{count}"


def _cell_html(cell: Cell) -> str:
    if isinstance(cell, Code):
        return f"<code>{_escaped(cell.text)}</code>"
    return f"{cell:,}" if isinstance(cell, int) else _escaped(cell or "")


def _escaped(text: str) -> str:
    if (more := len(text) - _MOST_CHARACTERS) > 0:
        text = f"{text[:_MOST_CHARACTERS]}... ({more:,} more characters)"
    # A viewer may strip the classes, but MathJax never pairs dollars across elements.
    return html.escape(printable(text)).replace("$", "<span>&#36;</span>").replace("\n", "<br>")
