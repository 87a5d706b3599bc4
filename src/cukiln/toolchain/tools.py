"""Finds a toolkit's separate tools: its assemblers, linker, packer and disassembler."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from cukiln.targets.facts import Version
from cukiln.toolchain.find import LIBRARY_DIRS, listing, roots, wheel_folders


@dataclass(frozen=True)
class Assembler:
    """A ptxas program, or an nvJitLink library."""

    path: str
    version: Version

    @property
    def name(self) -> str:
        return "ptxas" if os.path.basename(self.path) == "ptxas" else "nvJitLink"

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def find_programs(name: str, folder: str = "") -> list[str]:
    """Every copy, or those of the toolkit in `folder`."""
    places = [f"{root}/bin" for root in _roots(folder)]
    places += [] if folder else filter(os.path.isabs, os.environ.get("PATH", "").split(os.pathsep))
    paths = (os.path.join(place, name) for place in places)
    return _unique(it for it in paths if os.path.isfile(it) and os.access(it, os.X_OK))


def find_assemblers(folder: str = "") -> list[str]:
    """ptxas comes first: it gives the code that a full compile would, and nvJitLink does not."""
    return find_programs("ptxas", folder) + find_libraries("libnvJitLink", folder)


def find_libraries(stem: str, folder: str = "") -> list[str]:
    """Each by the name that ends in its major version."""
    libraries = (
        f"{place}/{name}"
        for root in _roots(folder)
        for place in (f"{root}/{it}" for it in LIBRARY_DIRS)
        for name in listing(place)
        if re.fullmatch(rf"{stem}\.so\.[0-9]+", name)
    )
    return _unique(filter(os.path.isfile, libraries))


def _roots(folder: str) -> list[str]:
    if not folder:
        return [*_in_wheels(wheel_folders()), *(root for root, _ in roots())]
    folder = os.path.abspath(folder)
    # A CUDA 12 wheel's tools lie in folders beside its own.
    beside = [os.path.dirname(folder)] if folder.endswith("/cuda_nvrtc") else []
    wheels = _in_wheels([f"{folder}/nvidia"]) + [
        it for it in _in_wheels(beside) if not re.search(r"/cu\d+$", it)
    ]
    return [folder, *wheels]


def _in_wheels(folders: list[str]) -> list[str]:
    wanted = re.compile(r"cuda_nvcc|nvfatbin|nvjitlink|cu[0-9]+").fullmatch
    return [f"{folder}/{name}" for folder in folders for name in listing(folder) if wanted(name)]


def _unique(paths: Iterator[str]) -> list[str]:
    unique: dict[str, str] = {}
    for path in paths:
        unique.setdefault(os.path.realpath(path), path)
    return list(unique.values())
