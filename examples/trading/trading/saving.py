"""Writes a run's files, each whole or not at all."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from trading.errors import InputError

RUNS = Path("runs")


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from None


def new_folder(wanted: Path | None) -> Path:
    """An empty folder, so that no run replaces another: by default runs/1, then runs/2."""
    with _blaming(wanted or RUNS):
        if wanted is not None:
            wanted.mkdir(parents=True, exist_ok=True)
            if any(wanted.iterdir()):
                raise InputError(f"{wanted} is not empty. Name another folder.")
            return wanted
        RUNS.mkdir(exist_ok=True)
        numbers = count(1)
        while True:
            with suppress(FileExistsError):
                (folder := RUNS / str(next(numbers))).mkdir()
                return folder


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with _blaming(path):
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_json(path: Path, contents: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps({"schema": 1, **contents}, indent=1).encode() + b"\n")
