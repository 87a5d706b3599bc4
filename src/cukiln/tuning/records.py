"""Keeps what searches have found in the cache. Each record is one section of JSON, of three kinds.

    winners   the last few finished searches for one key, which differ in their rules. Only these
              go to the shared tiers
    trials    one trial of a search, numbered from 0, so that an interrupted search can go on
    tunings   hints: a configuration that compiles, and the keys that have winners here

Every key covers `VERSION`, so a release that changes the JSON leaves older records unread.
"""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from cukiln.cache.claims import claim
from cukiln.cache.store import default_store, digest
from cukiln.tuning.calls import Key, Outline, outline_from_json, outline_to_json, with_tuples
from cukiln.tuning.configurations import Configuration
from cukiln.tuning.results import Tuning
from cukiln.tuning.trials import Trial

VERSION = 1

_MOST_KEPT = 4


class WinnerRecord(NamedTuple):
    """A finished search, with what it takes to tell whether it still holds.

    Attributes:
        outline: The call that it was made for.
        rules: The rules' fingerprint for that call.
        build: A digest of the files and the compiler that the winner was built from.
        instantiation: The winner's name with its template arguments, if it has any.
        doubt: A warning to give whenever it is used, if there is one.
    """

    tuning: Tuning
    outline: Outline
    rules: str
    build: str
    instantiation: str
    doubt: str

    @property
    def configuration(self) -> Configuration:
        return dict(self.tuning.winner.configuration)


class Journal:
    """The trials of one search. Each is stored as soon as it ends. Without a `name`, none is."""

    def __init__(self, name: str | None) -> None:
        self._name, self._store, self._count = name, default_store(), 0

    def read(self) -> Iterator[Trial]:
        while self._name and (record := self._store.read("trials", self._key(self._count))):
            self._count += 1
            yield _trial_from(json.loads(record["json"]))

    def append(self, trial: Trial) -> None:
        if self._name:
            self._store.write("trials", self._key(self._count), _sections(asdict(trial)))
            self._count += 1

    def clear(self) -> None:
        list(self.read())  # which counts those that are stored
        while self._count:
            self._count -= 1
            self._store.remove("trials", self._key(self._count))

    def _key(self, number: int) -> str:
        return digest(VERSION, self._name, number)


class Hints:
    """What this machine knows of one tuned kernel. A lost or wrong hint only costs time."""

    def __init__(self, *identity: object) -> None:
        self._key = digest(VERSION, *identity)

    def get(self, name: str) -> tuple[Any, ...]:
        values: tuple[Any, ...] = with_tuples(self._read().get(name, []))
        return values

    def set(self, name: str, values: tuple[Any, ...]) -> None:
        if values != self.get(name):
            default_store().write("tunings", self._key, _sections(self._read() | {name: values}))

    def _read(self) -> dict[str, Any]:
        record = default_store().read("tunings", self._key)
        return dict(json.loads(record["json"])) if record else {}


@contextlib.contextmanager
def claim_winner(
    identity: str, key: Key, *, refresh: bool
) -> Iterator[tuple[list[WinnerRecord], Callable[[WinnerRecord], None]]]:
    """Yields the key's records, the newest first, and a function that stores another.

    Whoever else wants that key waits until the block ends, on this host or behind the same Redis.
    """
    with claim(default_store(), "winners", digest(VERSION, identity, key), refresh=refresh) as slot:
        stored = json.loads(slot.existing["json"])["records"] if slot.existing else []

        def publish(record: WinnerRecord) -> None:
            slot.publish(_sections({"records": [_record_json(record), *stored][:_MOST_KEPT]}))

        yield list(map(_record_from, stored)), publish


def _record_json(record: WinnerRecord) -> dict[str, Any]:
    return record._asdict() | {
        "tuning": asdict(record.tuning),
        "outline": outline_to_json(record.outline),
    }


def _record_from(fields: dict[str, Any]) -> WinnerRecord:
    tuning = Tuning(**fields["tuning"])
    trials = tuple(map(_trial_from, fields["tuning"]["trials"]))
    tuning = replace(tuning, key=with_tuples(tuning.key), trials=trials, cached=True)
    return WinnerRecord(**fields)._replace(
        tuning=tuning, outline=outline_from_json(fields["outline"])
    )


def _trial_from(fields: dict[str, Any]) -> Trial:
    configuration = {name: with_tuples(value) for name, value in fields["configuration"].items()}
    return replace(Trial(**fields), configuration=configuration)


def _sections(fields: Mapping[str, Any]) -> dict[str, bytes]:
    return {"json": json.dumps(fields).encode()}
