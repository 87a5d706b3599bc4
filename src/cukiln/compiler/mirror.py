"""Lays a job's headers out on disk, for the compiler to read in place of the user's files.

The compiler then sees the very bytes that the key was made from, whatever is edited meanwhile.
Handing NVRTC the headers in memory would not do: it matches those by spelling, so two files
named `util.h` collide.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator

from cukiln.compiler.job import Job
from cukiln.errors import CompileError


def line_directive(shown_as: str) -> bytes:
    """Makes what follows line 1 of `shown_as`, which keeps the mirror's path out of the code."""
    name = os.fsencode(shown_as).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return b'#line 1 "%s"\n' % name


@contextlib.contextmanager
def mirror(job: Job, keep_in: str | None) -> Iterator[str]:
    """The folder that stands for `/`: `keep_in`, or one that is removed afterwards."""
    root = None
    try:
        try:
            # Not TemporaryDirectory, which a forked child would remove as it exits.
            _fill(root := keep_in or tempfile.mkdtemp(prefix="cukiln-"), job)
        except OSError as error:
            raise CompileError(
                "The sources cannot be copied for the compiler",
                cause="no-scratch-space",
                evidence=str(error),
                fix="free some space, or set TMPDIR to a folder that can be written",
            ) from error
        yield root
    finally:
        if root and not keep_in:
            shutil.rmtree(root, ignore_errors=True)


def _fill(root: str, job: Job) -> None:
    for folder in job.folders:
        os.makedirs(root + folder, exist_ok=True)
    for link, destination in job.links:
        with contextlib.suppress(FileExistsError):
            os.symlink(root + destination, root + link)
    _write(root + os.path.join(job.request.roots[0], job.request.name), job.request.source)
    for header in job.headers:
        _write(root + header.path, line_directive(header.shown_as) + header.text)


def _write(path: str, text: bytes) -> None:
    # By rename, because another process may be compiling from a mirror that is kept.
    draft = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.tmp")
    with open(draft, "xb") as file:
        file.write(text)
    os.replace(draft, path)
