"""Which Databento files a path stands for."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trading.errors import InputError

StrPath = str | os.PathLike[str]

_SUFFIX = re.compile(r"\.dbn(\.zst)?$", re.IGNORECASE)


def names_books(path: Path) -> bool:
    """Says whether the path is for order books, and not for a file of bars. It must exist."""
    with _errors_named():
        return stat.S_ISDIR(path.stat().st_mode) or bool(_SUFFIX.search(path.name))


def dbn_files(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """Returns each folder's DBN files, and each other path with any trade file beside it."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    with _errors_named():
        return list(dict.fromkeys(file for path in given for file in _files_for(Path(path))))


def _files_for(path: Path) -> list[Path]:
    if path.is_dir():
        if files := _dbn_files_in(path):
            return files
        raise InputError(f"{path}: this folder has no .dbn or .dbn.zst file")
    # Databento names a day's files alike, but for the schema.
    trades, is_books = re.subn("mbp-?10", "trades", _stem(path))
    neighbours = _dbn_files_in(path.parent) if is_books else []
    return [path, *(file for file in neighbours if _stem(file) == trades)]


def _dbn_files_in(folder: Path) -> list[Path]:
    # macOS leaves a hidden file beside each one that it copies.
    named = (path for path in folder.iterdir() if path.name[0] != "." and _SUFFIX.search(path.name))
    return sorted(path for path in named if not path.is_dir())


def _stem(file: Path) -> str:
    return _SUFFIX.sub("", file.name).lower()


@contextmanager
def _errors_named() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
