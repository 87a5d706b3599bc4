"""One installed CUDA toolkit."""

from dataclasses import dataclass

from cukiln.targets.facts import SUFFIXES, Version
from cukiln.targets.target import Target


@dataclass(frozen=True)
class Toolkit:
    """An NVRTC and the headers that were installed with it.

    `libraries` are in the order to load them, NVRTC last; a toolkit with nvcc alone has none.
    `missing_headers` names the groups of headers that a partial install lacks.
    """

    version: Version
    root: str
    found_by: str
    libraries: tuple[str, ...]
    include_dirs: tuple[str, ...]
    missing_headers: tuple[str, ...]
    architectures: frozenset[int]

    def __str__(self) -> str:
        return f"CUDA {self.version} ({self.found_by}, {self.root})"

    def knows(self, target: Target) -> bool:
        if target.number not in self.architectures:
            return False
        return not target.suffix or SUFFIXES[target.suffix][1] <= self.version


def install_line(major: int) -> str:
    return f'pip install ".[cu{major}]" in your clone of cukiln'
