"""Writes the files that users ask for."""

import os
from pathlib import Path

from cukiln.errors import InputError


def write_file(path: Path, data: bytes, *, parents: bool = False) -> None:
    """Write all of it or nothing: a build tool must never find half a file."""
    try:
        if parents:
            path.parent.mkdir(parents=True, exist_ok=True)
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
