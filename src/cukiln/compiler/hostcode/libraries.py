"""What is known about other people's headers: which to leave out, and which have stand-ins."""

import os
import re
import tomllib
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

_HERE = Path(__file__).parent
STAND_INS = _HERE.parent / "include"
_HOST_OBJECT = re.compile(
    r"std::((basic_)?string|\w*stream|vector|\w*map|\w*set|list|\w+_ptr|cout|cerr|endl)"
    r"|(at|torch)::Tensor|thrust::\w+_vector"
)


class Library(NamedTuple):
    """An entry of `libraries.toml`, which explains the fields. The patterns are compiled late,
    since most sources need few of them."""

    key: str
    title: str
    implicit: bool = False
    headers: str = ""
    on_demand: str = ""
    for_nvrtc: str = ""
    names: str = ""
    macros: str = ""
    landmarks: str = ""
    package: str = ""

    @property
    def marker(self) -> str:
        """The macro that is defined where one of its headers was left out."""
        return f"__cukiln_left_out_{self.key}"

    def may_define(self, macro: str) -> bool:
        return _matches(self.macros, macro) or (macro.isupper() and self.declares(macro))

    def declares(self, name: str) -> bool:
        return _matches(self.names, name)


class StandIn(NamedTuple):
    """An entry of `stand_ins.toml`."""

    path: str
    names: frozenset[str]
    slow: bool


@cache
def libraries() -> tuple[Library, ...]:
    table = tomllib.loads((_HERE / "libraries.toml").read_text())
    return tuple(Library(key, **fields) for key, fields in table.items())


@cache
def stand_ins() -> dict[str, StandIn]:
    """By path, the cheapest provider of a name first."""
    entries = tomllib.loads((_HERE.parent / "stand_ins.toml").read_text())["header"]
    return {
        entry["path"]: StandIn(
            entry["path"], frozenset(entry["names"].split()), entry.get("slow", False)
        )
        for entry in entries
    }


@cache
def providers() -> dict[str, StandIn]:
    """The header to include for each name that device code may use without including one."""
    return {name: header for header in reversed(stand_ins().values()) for name in header.names}


def by_key(key: str) -> Library:
    return next(library for library in libraries() if library.key == key)


@lru_cache(maxsize=4096)
def host_library_of(header: str) -> Library | None:
    """The one that has a header of this spelling which device code cannot include."""
    return next((library for library in libraries() if _matches(library.headers, header)), None)


def device_library_of(header: str) -> Library | None:
    """The one that has a header of this spelling which device code may or may not need."""
    return next((library for library in libraries() if _matches(library.on_demand, header)), None)


@lru_cache(maxsize=4096)
def is_written_for_nvrtc(header: str) -> bool:
    return any(_matches(library.for_nvrtc, header) for library in libraries())


def installed_in(folder: str) -> list[str]:
    """The landmarks which show that an include folder is a library's own."""
    landmarks = (name for library in libraries() for name in library.landmarks.split())
    return [name for name in landmarks if os.path.isfile(f"{folder}/{name}")]


@lru_cache(maxsize=1 << 16)
def owner_of(name: str) -> Library | None:
    """The library that a name seems to come from, unless device code can have that name."""
    if name in providers():
        return None
    return next((it for it in libraries() if not it.on_demand and it.declares(name)), None)


def is_host_object(name: str) -> bool:
    """Whether it is a container, a stream or a tensor, none of which exists in device code."""
    return bool(_HOST_OBJECT.fullmatch(name))


def needs_a_header(name: str) -> bool:
    """Whether it seems to come from a header that is only included if device code needs it."""
    return name in providers() or any(it.declares(name) for it in libraries() if it.on_demand)


def _matches(alternatives: str, text: str) -> bool:
    return bool(alternatives and _pattern(alternatives).fullmatch(text))


@cache
def _pattern(alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives.split()))
