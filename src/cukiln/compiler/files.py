"""Reads source files, and describes what lies at the places that a source's includes lead to."""

import errno
import hashlib
import os
import stat
from collections.abc import Sequence

from cukiln.errors import InputError
from cukiln.text import clean

MAX_SOURCE_BYTES = 64 << 20

# A path below one of a request's roots, so that it holds wherever the checkout lies. Root 0 is the
# source's folder and the include folders follow; an absolute path ignores its root.
Place = tuple[int, str]

NO_FILE = "no file"  # the state of a folder

_NOTHING_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)  # opening a FIFO must not hang


def read(path: str) -> tuple[os.stat_result | None, bytes | None]:
    """The path's status, None if nothing is there; and its clean text, None if it is no file."""
    try:
        descriptor = os.open(path, _OPEN_FLAGS)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return status, None
            check_size(path, status.st_size)
            text = os.read(descriptor, status.st_size + 1)
            if len(text) != status.st_size:  # it is being written, or its size says nothing
                text += b"".join(iter(lambda: os.read(descriptor, 1 << 20), b""))
            return status, clean(text)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _NOTHING_THERE:
            return None, None
        raise InputError(
            f"{path} cannot be read",
            cause="unreadable-file",
            evidence=f"{error.strerror}.",
            fix="check its permissions and those of its folders",
        ) from None


def check_size(name: str, size: int) -> None:
    if size > MAX_SOURCE_BYTES:
        raise InputError(
            f"{name} is too large for a source file",
            cause="source-too-large",
            evidence=f"It has {size:,} bytes; the limit is {MAX_SOURCE_BYTES:,}.",
            fix="pass large tables to the kernel as arrays",
        )


class Survey:
    """Looks at places, each once, and keeps the state of each in the order asked.

    Equal states at equal places mean an equal compile. A state includes which earlier place is
    the same file, because `#pragma once` tells a link from a copy.
    """

    def __init__(self, roots: Sequence[str]) -> None:
        self.roots = roots
        self.states: dict[Place, str] = {}
        self.texts: dict[Place, bytes] = {}
        self.first_alias: dict[Place, Place] = {}
        self._by_inode: dict[tuple[int, int], Place] = {}

    def path(self, place: Place) -> str:
        return os.path.join(self.roots[place[0]], place[1])

    def look(self, place: Place) -> bool:
        """Whether anything is at the place."""
        if place not in self.states:
            status, text = read(self.path(place))
            self.states[place] = self._describe(place, status, text) if status else ""
        return bool(self.states[place])

    def _describe(self, place: Place, status: os.stat_result, text: bytes | None) -> str:
        first = self._by_inode.setdefault((status.st_dev, status.st_ino), place)
        self.first_alias[place] = first
        if text is not None:
            self.texts[place] = self.texts.get(first, text)
        if first != place:
            return f"same as {first}"
        return NO_FILE if text is None else hashlib.sha256(text).hexdigest()
