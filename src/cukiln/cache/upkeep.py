"""Checking and emptying a cache on request. None of it counts as a use of any record."""

import contextlib
from pathlib import Path

from cukiln.cache.inventory import FOLDER_KIND, Item, delete, take_inventory
from cukiln.cache.limit import Sweep, shrink
from cukiln.cache.store import Store, decode
from cukiln.errors import Error


def verify(store: Store) -> tuple[int, list[Item]]:
    """How many records there were, and the damaged ones, which are removed if they can be."""
    records = [
        it for it in take_inventory(store.root) if it.kind != FOLDER_KIND and not it.is_draft
    ]
    damaged = [it for it in records if _is_damaged(it)]
    for item in damaged:
        with contextlib.suppress(OSError):
            delete(item)
    return len(records), damaged


def prune(store: Store, size: int) -> Sweep:
    try:
        sweep = shrink(store, size)
        if sweep.failure:
            raise sweep.failure
    except OSError as error:
        raise Error(
            f"The cache in {store.root} cannot be changed",
            cause="unwritable-cache",
            evidence=f"{error.filename}: {error.strerror}.",
            fix="run this as the folder's owner, where it is mounted for writing",
        ) from error
    return sweep


def _is_damaged(item: Item) -> bool:
    try:
        return decode(item.kind, item.key, Path(item.path).read_bytes()) is None
    except (FileNotFoundError, PermissionError):  # evicted meanwhile, or another user's
        return False
    except OSError:
        return True
