"""Named locks among the threads and processes that use one cache.

Each is a POSIX lock on one byte of the empty file `v1/cukiln.lock`. The kernel frees it when its
process dies and no child inherits it, so nothing is ever left to clean up. `filelock` would not
do: it needs a file for each name, and its `flock` belongs to the open file, which a child shares.
"""

import contextlib
import errno
import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cukiln.cache.store import digest
from cukiln.log import log


@dataclass
class _LockFile:
    """Opened once a process, since closing any descriptor drops all of its locks on the file."""

    descriptor: int
    users: int = 0
    threads: dict[int, int] = field(default_factory=dict)  # by byte; the kernel knows only ours


_files: dict[tuple[int, int], _LockFile] = {}  # by device and inode
_guard = threading.RLock()


def waits(longest: float) -> Iterator[None]:
    """Yields at once, then after longer and longer sleeps. Unlike a blocking call, it can end."""
    delay = 0.001
    while True:
        yield
        time.sleep(delay)
        delay = min(delay * 2, longest)


@contextlib.contextmanager
def lock(root: str, name: str, keep_waiting: Callable[[], bool]) -> Iterator[bool]:
    """Yields whether it took the lock: not if there are no locks here, or the wait was ended."""
    byte, process = int(digest(name)[:15], 16), os.getpid()
    file, held = None, False
    try:
        try:
            file = _open(f"{root}/v1/cukiln.lock")
        except OSError as error:
            log(f"{root} is used without locks: {error.strerror}")
        if file:
            for _ in waits(0.02):
                taken = _take(file, byte)
                if taken is not None or not keep_waiting():
                    held = bool(taken)
                    break
        yield held
    finally:
        if file and os.getpid() == process:
            _leave(file, byte if held else None)


def _open(path: str) -> _LockFile:
    with _guard:
        file = None
        with contextlib.suppress(FileNotFoundError):
            file = _files.get(_identity(os.lstat(path)))
        if not file:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            file = _files.setdefault(_identity(os.fstat(descriptor)), _LockFile(descriptor))
        file.users += 1
        return file


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _take(file: _LockFile, byte: int) -> bool | None:
    """None while another holds it, and False where waiting would never help."""
    with _guard:
        if byte in file.threads:
            return False if file.threads[byte] == threading.get_ident() else None
        try:
            fcntl.lockf(file.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except OSError as error:
            return None if error.errno in (errno.EAGAIN, errno.EACCES) else False
        file.threads[byte] = threading.get_ident()
        return True


def _leave(file: _LockFile, byte: int | None) -> None:
    with _guard, contextlib.suppress(OSError):
        file.users -= 1
        if byte is not None:
            del file.threads[byte]
        if not file.users:
            del _files[next(identity for identity, it in _files.items() if it is file)]
            os.close(file.descriptor)
        elif byte is not None:
            fcntl.lockf(file.descriptor, fcntl.LOCK_UN, 1, byte)


def _forget_in_child() -> None:
    global _guard
    _guard = threading.RLock()
    while _files:
        os.close(_files.popitem()[1].descriptor)


os.register_at_fork(after_in_child=_forget_in_child)
