"""One compile, however many ask: whoever holds a key's claim makes its record."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from cukiln.cache.locks import lock
from cukiln.cache.store import Store


@dataclass(frozen=True)
class Claim:
    """`found` is the record if someone has made it. If not, make it and `publish` it."""

    found: dict[str, bytes] | None
    publish: Callable[[Mapping[str, bytes]], None]


@contextlib.contextmanager
def claim(
    store: Store,
    kind: str,
    key: str,
    *,
    pause: Callable[[], object] = lambda: None,
    shared: bool = True,
    refresh: bool = False,
) -> Iterator[Claim]:
    """Waits for whoever is making the record, and keeps others waiting until the block ends.

    `pause` is called often during a wait, and may raise. `refresh` finds nothing.
    """

    def keep_waiting() -> bool:
        pause()
        return True

    with lock(store.root, f"{kind}/{key}", keep_waiting):
        found = None if refresh else store.read(kind, key)
        yield Claim(found, lambda sections: store.write(kind, key, sections))
