"""Lists cukiln's own files in a cache's folder, which may be someone's home and hold much else.

A file is cukiln's if it is a plain file with a record's name in a record's place, reached through
no link. Other programs name files by hash too, so under a kind that is not listed here it must also
begin as a record does. Under a listed kind it need not, or a damaged record could never be removed.
"""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from cukiln.cache import RECORD_HEADER

# The one kind that holds folders: copies of the sources that a build's debug information names.
SOURCES_KIND = "sources"
_RECORD_KINDS = frozenset(
    {"entries", "linked", "assembled", "manifests", "failures", "history"}
    | {"fingerprints", "versions", "architectures", "winners", "trials", "tunings"}
)
_NAME = re.compile(r"([0-9a-f]{64})(\.[0-9a-f]{16}\.tmp)?")
_ABANDONED_NS = 3600 * 10**9


@dataclass(frozen=True, slots=True)
class CachedFile:
    """A record, a draft (a record's temporary file, before its rename), or a folder of sources."""

    path: str
    kind: str
    key: str
    size: int
    last_used: int  # in nanoseconds since 1970
    is_draft: bool = False
    in_progress: bool = False  # it may be being written, or compiled from, right now


def take_inventory(root: str) -> list[CachedFile]:
    """Returns all that the cache holds, the least recently used first."""
    files = list(walk(root))
    folder_keys = {file.key for file in files if file.kind == SOURCES_KIND}
    records = [file for file in files if file.key in folder_keys and file.kind != SOURCES_KIND]
    records.sort(key=lambda record: record.last_used)
    last_use = {record.key: record.last_used for record in records}
    for index, file in enumerate(files):
        # A cache hit marks only the record. One that is newer than its folder shows that the
        # compile is over.
        if file.kind == SOURCES_KIND and last_use.get(file.key, 0) >= file.last_used:
            files[index] = replace(file, last_used=last_use[file.key], in_progress=False)
    # A record goes before its folder, so that a kill between their evictions cannot leave a record
    # with half a folder.
    return sorted(files, key=lambda file: (file.last_used, file.key, file.kind == SOURCES_KIND))


def delete(file: CachedFile) -> None:
    """Deletes a file or folder. That is safe for readers, who keep the file that they have open."""
    with contextlib.suppress(FileNotFoundError):
        (shutil.rmtree if file.kind == SOURCES_KIND else os.unlink)(file.path)


def size_below(folder: str) -> int:
    total = 0
    for entry in _scan(folder):
        with contextlib.suppress(OSError):
            if entry.is_dir(follow_symlinks=False):
                total += size_below(entry.path)
            else:
                total += entry.stat(follow_symlinks=False).st_size
    return total


def walk(root: str) -> Iterator[CachedFile]:
    if os.path.islink(f"{root}/v1"):
        return
    for kind in _subfolders(f"{root}/v1"):
        for shard in _subfolders(kind.path):
            for entry in _scan(shard.path) if len(shard.name) == 2 else ():
                try:
                    if entry.name[:2] == shard.name and (file := _recognise(kind.name, entry)):
                        yield file
                except OSError:  # evicted meanwhile, or not ours to read
                    continue


def _recognise(kind: str, entry: os.DirEntry[str]) -> CachedFile | None:
    if not (name := _NAME.fullmatch(entry.name)):
        return None
    key, is_draft, status = name[1], bool(name[2]), entry.stat(follow_symlinks=False)
    last_used = status.st_mtime_ns
    is_recent = abs(time.time_ns() - last_used) < _ABANDONED_NS
    if kind == SOURCES_KIND:
        if entry.is_dir(follow_symlinks=False) and not is_draft:
            size = size_below(entry.path)
            return CachedFile(entry.path, kind, key, size, last_used, in_progress=is_recent)
    elif entry.is_file(follow_symlinks=False) and (kind in _RECORD_KINDS or _has_header(entry)):
        in_progress = is_draft and is_recent
        return CachedFile(entry.path, kind, key, status.st_size, last_used, is_draft, in_progress)
    return None


def _has_header(entry: os.DirEntry[str]) -> bool:
    with open(entry, "rb", buffering=0) as file:
        return file.read(len(RECORD_HEADER)) == RECORD_HEADER


def _subfolders(folder: str) -> list[os.DirEntry[str]]:
    return [child for child in _scan(folder) if child.is_dir(follow_symlinks=False)]


def _scan(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
