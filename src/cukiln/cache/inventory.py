"""What in a cache's folder is cukiln's own. It may be someone's home, so all else is left alone.

Ours is a plain file with a record's name in a record's place, reached through no link. Other
programs name files by hash too, so under a kind that is not listed here it must also begin as a
record does. Under a listed kind it need not, or a damaged record could never be removed.
"""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from cukiln.cache.store import HEADER

FOLDER_KIND = "sources"
_RECORD_KINDS = frozenset(
    {"entries", "linked", "assembled", "manifests", "failures", "history"}
    | {"fingerprints", "versions", "architectures"}
)
_NAME = re.compile(r"([0-9a-f]{64})(\.[0-9a-f]{16}\.tmp)?")
_ABANDONED_NS = 3600 * 10**9


@dataclass(frozen=True, slots=True)
class Item:
    """A record, the draft of one, or a folder of sources."""

    path: str
    kind: str
    key: str
    size: int
    used: int  # in nanoseconds since 1970
    is_draft: bool = False
    in_progress: bool = False  # it may be being written, or compiled from, right now


def take_inventory(root: str) -> list[Item]:
    """Least recently used first."""
    items = list(walk(root))
    folders = {it.key for it in items if it.kind == FOLDER_KIND}
    records = [it for it in items if it.key in folders and it.kind != FOLDER_KIND]
    last_use = {it.key: it.used for it in sorted(records, key=lambda it: it.used)}
    for index, it in enumerate(items):
        # A hit marks only the record. One that is newer than its folder shows the compile is over.
        if it.kind == FOLDER_KIND and last_use.get(it.key, 0) >= it.used:
            items[index] = replace(it, used=last_use[it.key], in_progress=False)
    # A record goes before its folder, so that a kill between them leaves no hit on half a folder.
    return sorted(items, key=lambda it: (it.used, it.key, it.kind == FOLDER_KIND))


def delete(item: Item) -> None:
    """Safe under readers, who keep the file that they have open."""
    with contextlib.suppress(FileNotFoundError):
        (shutil.rmtree if item.kind == FOLDER_KIND else os.unlink)(item.path)


def size_below(folder: str) -> int:
    total = 0
    for entry in _listing(folder):
        with contextlib.suppress(OSError):
            if entry.is_dir(follow_symlinks=False):
                total += size_below(entry.path)
            else:
                total += entry.stat(follow_symlinks=False).st_size
    return total


def walk(root: str) -> Iterator[Item]:
    if os.path.islink(f"{root}/v1"):
        return
    for kind in _subfolders(f"{root}/v1"):
        for shard in _subfolders(kind.path):
            for entry in _listing(shard.path) if len(shard.name) == 2 else ():
                try:
                    if entry.name[:2] == shard.name and (item := _recognise(kind.name, entry)):
                        yield item
                except OSError:  # evicted meanwhile, or not ours to read
                    continue


def _recognise(kind: str, entry: os.DirEntry[str]) -> Item | None:
    if not (name := _NAME.fullmatch(entry.name)):
        return None
    key, is_draft, status = name[1], bool(name[2]), entry.stat(follow_symlinks=False)
    used = status.st_mtime_ns
    recent = abs(time.time_ns() - used) < _ABANDONED_NS
    if kind == FOLDER_KIND:
        if entry.is_dir(follow_symlinks=False) and not is_draft:
            return Item(entry.path, kind, key, size_below(entry.path), used, in_progress=recent)
    elif entry.is_file(follow_symlinks=False) and (kind in _RECORD_KINDS or _has_header(entry)):
        return Item(entry.path, kind, key, status.st_size, used, is_draft, is_draft and recent)
    return None


def _has_header(entry: os.DirEntry[str]) -> bool:
    with open(entry, "rb", buffering=0) as file:
        return file.read(len(HEADER)) == HEADER


def _subfolders(folder: str) -> list[os.DirEntry[str]]:
    return [it for it in _listing(folder) if it.is_dir(follow_symlinks=False)]


def _listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
