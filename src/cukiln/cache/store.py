"""The cache on disk.

A record is the file `<root>/v1/<kind>/<first two of key>/<key>`, little-endian:

    8 bytes    "CUKILN", then the format version as a u16
    32 bytes   SHA-256 of kind, key and all that follows, so a misfiled record fails it too
    sections   each a u16 name length, a u64 data length, the name, the data

Records appear by rename, so a reader sees all of one or none of it. They are not synced: what a
power cut tears fails its checksum and is rebuilt.
"""

import contextlib
import hashlib
import os
import struct
import warnings
from collections.abc import Mapping
from functools import cache

from cukiln.errors import FallbackWarning, printable
from cukiln.log import log

_HEADER = b"CUKILN" + struct.pack("<H", 1)
_BODY_START = len(_HEADER) + hashlib.sha256().digest_size
_SECTION = struct.Struct("<HQ")
_warned: set[str] = set()


def digest(*parts: object) -> str:
    """A key for strings, numbers, None and tuples of them. Their boundaries count."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def default_store() -> "Store":
    moved = os.environ.get("CUKILN_CACHE_DIR") or _user_cache_dir()
    return Store(moved if moved.startswith("/") else os.path.abspath(os.path.expanduser(moved)))


@cache
def _user_cache_dir() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("cukiln", appauthor=False)


class Store:
    """Records of named byte strings. A store that cannot be written warns once and stays empty."""

    def __init__(self, root: str) -> None:
        self.root = root

    def path(self, kind: str, key: str) -> str:
        return f"{self.root}/v1/{kind}/{key[:2]}/{key}"

    def read(self, kind: str, key: str) -> dict[str, bytes] | None:
        """The record's sections, or None if it is absent or damaged."""
        try:
            with open(self.path(kind, key), "rb", buffering=0) as file:
                data = file.read()
        except OSError:
            return None
        if data[:_BODY_START] != _HEADER + _checksum(kind, key, memoryview(data)[_BODY_START:]):
            log(f"{self.path(kind, key)} fails its checksum and will be rebuilt [damaged-cache]")
            return None
        sections, offset = {}, _BODY_START
        while offset < len(data):
            name_size, size = _SECTION.unpack_from(data, offset)
            start = offset + _SECTION.size + name_size
            sections[data[start - name_size : start].decode()] = data[start : start + size]
            offset = start + size
        return sections

    def write(self, kind: str, key: str, sections: Mapping[str, bytes]) -> None:
        body = b"".join(
            _SECTION.pack(len(name.encode()), len(data)) + name.encode() + data
            for name, data in sections.items()
        )
        path = self.path(kind, key)
        draft = f"{path}.{os.urandom(8).hex()}.tmp"
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(draft, "xb") as file:
                file.write(_HEADER + _checksum(kind, key, body) + body)
            os.replace(draft, path)
        except OSError as error:
            self._warn_unwritable(error)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft)

    def remove(self, kind: str, key: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self.path(kind, key))

    def folder(self, kind: str, key: str) -> str | None:
        """A folder for files that other tools must find, or None if none can be made."""
        try:
            os.makedirs(self.path(kind, key), exist_ok=True)
        except OSError as error:
            self._warn_unwritable(error)
            return None
        return self.path(kind, key)

    def _warn_unwritable(self, error: OSError) -> None:
        if self.root not in _warned:
            _warned.add(self.root)
            message = (
                f"The cache in {self.root} cannot be written ({error.strerror}), so each compile "
                "will be repeated. Set CUKILN_CACHE_DIR to a folder that can."
            )
            warnings.warn(printable(message), FallbackWarning, stacklevel=2)


def _checksum(kind: str, key: str, body: bytes | memoryview) -> bytes:
    checksum = hashlib.sha256(f"{kind}/{key}".encode())
    checksum.update(body)
    return checksum.digest()
