"""Printing. A user's text is never read as markup, and its control characters are spelt out."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from cukiln.errors import CompileError, Error, InputError, printable

SCHEMA = 1


def print_json(fields: Mapping[str, object]) -> None:
    print(json.dumps({"schema": SCHEMA, **fields}, indent=2))


def print_text(text: str, *, to_stderr: bool = False) -> None:
    print(printable(text), file=sys.stderr if to_stderr else sys.stdout)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is text, and the rest are numbers."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def print_error(error: Error, *, as_json: bool) -> None:
    if not as_json:
        print_text(str(error), to_stderr=True)
        return
    parts = ("cause", "summary", "evidence", "fix", "log")
    diagnostics = error.diagnostics if isinstance(error, CompileError) else ()
    print_json(
        {
            "error": {name: getattr(error, name) for name in parts},
            "cache": "miss",
            "diagnostics": [asdict(it) for it in diagnostics],
        }
    )


def write_file(path: Path, data: bytes) -> None:
    """Write all of it or nothing: a build tool must never find half a file."""
    try:
        if path.exists() and not path.is_file():  # /dev/null or a pipe, which must stay what it is
            path.write_bytes(data)
            return
        destination = path.resolve()
        draft = destination.with_name(f".cukiln-{os.urandom(8).hex()}.tmp")
        try:
            draft.write_bytes(data)
            draft.replace(destination)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written",
            cause="unwritable-file",
            evidence=f"{error.strerror}.",
            fix="name a file in a folder that exists and can be written",
        ) from None
