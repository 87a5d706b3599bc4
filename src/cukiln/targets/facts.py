"""What each CUDA release and driver supports, as `facts.toml` records it."""

import os
import re
import tomllib
from typing import NamedTuple

from cukiln.errors import InputError


class Version(NamedTuple):
    """A CUDA or PTX version. A driver goes by the newest CUDA version that it supports."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @classmethod
    def parse(cls, text: str) -> "Version":
        major, minor, *_ = text.split(".")
        return cls(int(major), int(minor))


class Release(NamedTuple):
    ptx: Version
    first_driver: str


with open(os.path.join(os.path.dirname(__file__), "facts.toml"), "rb") as _file:
    _FACTS = tomllib.load(_file)

RELEASES = {
    Version.parse(cuda): Release(Version.parse(ptx), driver)
    for cuda, (ptx, driver) in _FACTS["releases"].items()
}
OLDEST, NEWEST = min(RELEASES), max(RELEASES)
ARCHITECTURES = {
    int(number): (Version.parse(first), Version.parse(last[0]) if last else NEWEST)
    for number, (first, *last) in _FACTS["architectures"].items()
}
SUFFIXES: dict[str, tuple[int, Version]] = {
    suffix: (lowest, Version.parse(first)) for suffix, (lowest, first) in _FACTS["suffixes"].items()
}
TEGRA: frozenset[int] = frozenset(_FACTS["gpus"]["tegra"])


def architectures_of(toolkit: Version) -> frozenset[int]:
    """The SM numbers that a toolkit compiles for; empty for one that the table lacks."""
    return frozenset(n for n, (first, last) in ARCHITECTURES.items() if first <= toolkit <= last)


def first_driver(cuda: Version) -> str:
    """The oldest driver that supports a CUDA version, in words that follow "update to"."""
    release = RELEASES.get(cuda)
    return f"{release.first_driver} or later" if release else f"one that supports CUDA {cuda}"


def parse_driver(text: str) -> Version:
    """Read a driver as `550`, `550.54.14`, a Windows number, or its CUDA version (`12.4`)."""
    match = re.fullmatch(
        r"r?([0-9]{2,3})(?:\.([0-9]{1,3}))?(?:\.[0-9]{1,3})?", text.strip().lower()
    )
    if match and len(match[1]) == 2 and match[2]:
        return Version(int(match[1]), int(match[2]))
    # Windows numbers run above their branch's, so take the last branch that is not higher.
    number = int(match[1]) if match else 0
    reached = [cuda for cuda, it in RELEASES.items() if int(it.first_driver[:3]) <= number]
    if not reached:
        raise InputError(
            f"{text!r} is not a driver version that cukiln knows",
            cause="invalid-driver",
            evidence=f"The oldest that it knows is {RELEASES[OLDEST].first_driver}.",
            fix="write it as 550, 550.54.14, or the CUDA version that nvidia-smi shows, 12.4",
        )
    return max(reached)
