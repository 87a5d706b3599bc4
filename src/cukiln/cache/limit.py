"""Holds the cache under its size cap, without looking through it at every write.

Writers take turns, and keep a tally in `v1/cukiln.usage`: two little-endian u64, the bytes held and
the time in seconds when they were last counted. The cache is looked through when the tally would
pass the cap, and a tenth of the cap is then freed, so the cost per write does not grow with it.

A writer voids the tally while it works. So after a kill the next one counts afresh, and removes
the draft that was left.
"""

import contextlib
import os
import re
import struct
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from cukiln.cache.inventory import FOLDER_KIND, Item, delete, size_below, take_inventory, walk
from cukiln.cache.locks import lock
from cukiln.cache.store import Store, warn_once
from cukiln.errors import InputError
from cukiln.log import log

_DEFAULT = "5GB"
_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.ASCII)
_TALLY = struct.Struct("<QQ")
_RECOUNT_SECONDS = 24 * 3600  # files also come and go by other hands, as when CI restores a cache
_PATIENCE_SECONDS = 5.0  # a writer stopped by Ctrl-Z must not stop all the others
_queues: dict[int, threading.Lock] = {}  # by process, as a fork may copy one that is held


@dataclass(frozen=True)
class Sweep:
    removed: list[Item]
    kept: list[Item]
    failure: OSError | None  # the last, if something could not be removed


def size_cap() -> int:
    return parse_size(os.environ.get("CUKILN_CACHE_SIZE") or _DEFAULT, "CUKILN_CACHE_SIZE")


def parse_size(text: str, setting: str) -> int:
    if match := _SIZE.fullmatch(text.strip().lower()):
        number, prefix, binary = match.groups()
        unit = (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
        if size := round(float(number) * unit):
            return int(size)
    raise InputError(
        f"{setting} is not a size",
        cause="invalid-setting",
        evidence=f"It is {text!r}.",
        fix="give one above zero, as 500M, 5GB, 2GiB or a number of bytes",
    )


@contextlib.contextmanager
def room_for(store: Store, kind: str, key: str, size: int) -> Iterator[bool]:
    """Evicts so that a record of that size fits, to be written in the block. False if none can."""
    cap = size_cap()
    if size > cap:
        warn_once(
            (store.root, "too small"),
            f"A record of {size:,} bytes is larger than the whole cache ({cap:,} bytes), so it is "
            "not kept. Raise CUKILN_CACHE_SIZE.",
        )
        yield False
        return
    with _writers_turn(store) as (tally, alone):
        total, counted = _TALLY.unpack(os.pread(tally, _TALLY.size, 0).ljust(_TALLY.size, b"\0"))
        os.pwrite(tally, _TALLY.pack(0, 0), 0)
        total += size + size_below(store.path(FOLDER_KIND, key))
        trusted = abs(time.time() - counted) < _RECOUNT_SECONDS
        if not trusted or total > cap:
            items = take_inventory(store.root)
            # A recount that finds room evicts nothing. Else a tenth is freed, to put off the next.
            full = trusted or size + sum(it.size for it in items if not it.is_draft) > cap
            sweep = _evict(items, (cap - cap // 10 if full else cap) - size, alone)
            total, counted = size + sum(it.size for it in sweep.kept), int(time.time())
        # Room is made for both a record and its replacement, since they lie side by side at first.
        before = _size_of(path := store.path(kind, key))
        try:
            yield True
        finally:
            total += _size_of(path) - before - size
            os.pwrite(tally, _TALLY.pack(max(total, 0), counted), 0)


def shrink(store: Store, size: int) -> Sweep:
    """Removes dead drafts, then the least recently used until no more than `size` bytes remain."""
    if not any(walk(store.root)):
        return Sweep([], [], None)  # and a folder that is no cache gains no files
    with _writers_turn(store) as (tally, alone):
        sweep = _evict(take_inventory(store.root), size, alone)
        os.pwrite(tally, _TALLY.pack(sum(it.size for it in sweep.kept), int(time.time())), 0)
    return sweep


@contextlib.contextmanager
def _writers_turn(store: Store) -> Iterator[tuple[int, bool]]:
    """Yields the tally's file, and whether all other writers are surely waiting."""
    end = time.monotonic() + _PATIENCE_SECONDS
    with _threads_turn(), lock(store.root, "usage", lambda: time.monotonic() < end) as alone:
        tally = os.open(
            f"{store.root}/v1/cukiln.usage", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666
        )
        try:
            yield tally, alone
        finally:
            os.close(tally)


@contextlib.contextmanager
def _threads_turn() -> Iterator[None]:
    """A process's threads queue here, where they are woken at once and need not poll."""
    queue = _queues.setdefault(os.getpid(), threading.Lock())
    is_ours = queue.acquire(timeout=_PATIENCE_SECONDS)
    try:
        yield
    finally:
        if is_ours:
            queue.release()


def _size_of(path: str) -> int:
    try:
        return os.lstat(path).st_size
    except OSError:
        return 0


def _evict(items: list[Item], size: int, alone: bool) -> Sweep:
    """Removes drafts, then items from the front until `size` bytes remain."""
    removed: list[Item] = []
    kept, failure = [], None
    total = sum(it.size for it in items)
    for item in sorted(items, key=lambda it: not it.is_draft):
        # A draft is dead if no other writer can be at work, and else only once it is old.
        spared = item.in_progress and not (item.is_draft and alone)
        orphaned = item.kind == FOLDER_KIND and removed and removed[-1].key == item.key
        if not spared and (item.is_draft or orphaned or total > size or size <= 0):
            try:
                delete(item)
            except OSError as error:
                failure = error
            else:
                removed.append(item)
                total -= item.size
                continue
        kept.append(item)
    if removed:
        log(f"evicted {len(removed):,} from the cache, which now holds {total:,} bytes")
    return Sweep(removed, kept, failure)
