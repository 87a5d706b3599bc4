"""Which Databento files a path stands for."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from trading.errors import InputError

_SUFFIX = re.compile(r"\.dbn(\.zst)?$", re.IGNORECASE)


def names_books(path: Path) -> bool:
    """Says whether the path is for order books, and not for a file of bars."""
    return bool(_SUFFIX.search(path.name)) or os.path.isdir(path)


def dbn_files(paths: Iterable[Path]) -> list[Path]:
    """Returns each folder's DBN files, and each other path with any trade file beside it."""
    return list(dict.fromkeys(file for path in paths for file in _files_for(path)))


def _files_for(path: Path) -> list[Path]:
    if os.path.isdir(path):
        if files := _dbn_files_in(path):
            return files
        raise InputError(f"{path}: this folder has no .dbn or .dbn.zst file")
    # Databento names a day's files alike, but for the schema.
    trades, is_books = re.subn("mbp-?10", "trades", _stem(path))
    neighbours = _dbn_files_in(path.parent) if is_books else []
    return [path, *(file for file in neighbours if _stem(file) == trades)]


def _dbn_files_in(folder: Path) -> list[Path]:
    # macOS leaves a hidden file beside each one that it copies.
    return sorted(file for file in folder.glob("[!.]*") if _SUFFIX.search(file.name))


def _stem(file: Path) -> str:
    return _SUFFIX.sub("", file.name).lower()
