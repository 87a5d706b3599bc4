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

_NOWHERE = "/proc/cukiln"  # which nobody can create


def line_directive(shown_as: str, line: int = 1) -> bytes:
    """Makes what follows a line of `shown_as`, which keeps the mirror's path out of the code."""
    name = os.fsencode(shown_as).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return b'#line %d "%s"\n' % (line, name)


@contextlib.contextmanager
def mirror(job: Job) -> Iterator[str]:
    """The folder that stands for `/`. NVRTC takes the source from memory, so it may need none."""
    if not (job.headers or job.keep_in or job.toolkit.nvcc):
        yield _NOWHERE
        return
    with contextlib.nullcontext(job.keep_in) if job.keep_in else scratch_folder() as root:
        try:
            _fill(root, job)
        except OSError as error:
            raise no_scratch_space(str(error)) from error
        yield root


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    """Not TemporaryDirectory, which a forked child would remove as it exits."""
    try:
        folder = tempfile.mkdtemp(prefix="cukiln-")
    except OSError as error:
        raise no_scratch_space(str(error)) from error
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def no_scratch_space(evidence: str) -> CompileError:
    return CompileError(
        "The compiler's scratch files cannot be written",
        cause="no-scratch-space",
        evidence=evidence,
        fix="free some space, or set TMPDIR to a folder that can be written",
    )


def _fill(root: str, job: Job) -> None:
    for folder in job.folders:
        os.makedirs(root + folder, exist_ok=True)
    for link, destination in job.links:
        with contextlib.suppress(FileExistsError):
            os.symlink(root + destination, root + link)
    _write(root + job.source.path, job.source.text)
    for header in job.headers:
        _write(root + header.path, line_directive(header.shown_as) + header.text)


def _write(path: str, text: bytes) -> None:
    # By rename, because another process may be compiling from a mirror that is kept.
    draft = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.tmp")
    with open(draft, "xb") as file:
        file.write(text)
    os.replace(draft, path)
