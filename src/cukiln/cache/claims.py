"""Lets one process make a record while the others that want it wait, so it is compiled once."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from cukiln.cache.limit import size_cap
from cukiln.cache.locks import lock
from cukiln.cache.shared.remote import Remote, configured_remote
from cukiln.cache.shared.tier import Pause
from cukiln.cache.store import Store

# The other kinds describe this machine, or are only hints.
_SHARED_KINDS = frozenset({"entries", "linked", "assembled", "winners"})


@dataclass(frozen=True)
class Claim:
    """The right to make a record.

    `existing` is the record if it exists already. If it is None, make the record and `publish` it.
    """

    existing: dict[str, bytes] | None
    publish: Callable[[Mapping[str, bytes]], None]


@contextlib.contextmanager
def claim(
    store: Store,
    kind: str,
    key: str,
    *,
    pause: Pause = lambda: None,
    shared: bool = True,
    refresh: bool = False,
) -> Iterator[Claim]:
    """Waits for whoever is making the record, and keeps others waiting until the block ends.

    `pause` is called often during a wait, and may raise. `shared=False` keeps the record on this
    machine. With `refresh`, an existing record is ignored.
    """
    size_cap()  # a bad setting is refused before the compile, not after it
    remote = configured_remote() if shared and kind in _SHARED_KINDS else Remote()
    store.ensure_root()

    def keep_waiting() -> bool:
        pause()
        return True

    def fetch() -> dict[str, bytes] | None:
        if (sections := remote.fetch(kind, key, pause)) is not None:
            store.write(kind, key, sections)
        return sections

    def publish(sections: Mapping[str, bytes]) -> None:
        store.write(kind, key, sections)
        remote.publish(kind, key, sections)

    # The local lock comes first, so that only one process of a host talks to the servers.
    with lock(store.root, f"{kind}/{key}", keep_waiting), contextlib.ExitStack() as stack:
        record = None
        if not refresh and (record := store.read(kind, key)) is None:
            record = fetch()
            if record is None and stack.enter_context(remote.lease(kind, key, pause)):
                record = fetch()  # the lease's last holder may have published it
        yield Claim(record, publish)
