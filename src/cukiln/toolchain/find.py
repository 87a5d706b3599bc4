"""Lists every CUDA toolkit on the machine, from file names alone: nothing is loaded or run."""

import os
import re
import sys
from collections.abc import Iterator, Sequence

from cukiln.targets.facts import Version, architectures_of
from cukiln.toolchain.toolkit import Toolkit

ROOT_VARIABLES = ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT")
SYSTEM_FOLDERS = ("/usr/local", "/opt", "/usr/lib")

_MACHINE = os.uname().machine if hasattr(os, "uname") else ""
_TARGETS = f"targets/{'sbsa' if _MACHINE == 'aarch64' else _MACHINE}-linux"
LIBRARY_DIRS = (f"{_TARGETS}/lib", "lib64", "lib", f"lib/{_MACHINE}-linux-gnu")
_INCLUDE_DIRS = (f"{_TARGETS}/include", "include")
_BUILTINS = re.compile(r"libnvrtc-builtins\.so\.([0-9]+\.[0-9]+)")
# CUDA 11 and 12 have one wheel folder a component; from 13 on, all share `nvidia/cu<major>`.
_SPLIT_WHEELS = ("cuda_runtime", "cuda_cccl", "cuda_nvcc", "curand")
_HEADER_GROUPS = {"runtime": "cuda_fp16.h", "crt": "crt/mma.h", "CCCL": "cuda/std/cstdint"}


def find_toolkits() -> list[Toolkit]:
    """Each toolkit once, however many links lead to it: wheels, then variables, then folders."""
    found = list(_wheels(wheel_folders()))
    for root, found_by in roots():
        found += _installed_at(root, found_by)
    return _unique(found)


def toolkits_at(folder: str) -> list[Toolkit]:
    """The toolkits in a folder: its root, a `pip --target` folder, or a wheel's own folder."""
    folder = os.path.abspath(folder)
    parent = os.path.dirname(folder)
    site = os.path.dirname(parent) if os.path.basename(parent) == "nvidia" else folder
    wheels = [it for it in _wheels([f"{site}/nvidia"]) if site == folder or it.root == folder]
    return _unique([*wheels, *_installed_at(folder, "folder")])


def _unique(toolkits: list[Toolkit]) -> list[Toolkit]:
    unique: dict[str, Toolkit] = {}
    for it in toolkits:
        unique.setdefault(os.path.realpath(it.libraries[-1] if it.libraries else it.root), it)
    return list(unique.values())


def wheel_folders() -> list[str]:
    """The `nvidia` folder of each site that Python imports from."""
    sites = (os.path.abspath(it) for it in sys.path if isinstance(it, str))
    return [folder for site in sites if os.path.isdir(folder := os.path.join(site, "nvidia"))]


def _wheels(folders: Sequence[str]) -> Iterator[Toolkit]:
    for folder in folders:
        for name in listing(folder):
            if not re.fullmatch(r"cuda_nvrtc|cu[0-9]+", name):
                continue
            # pip spreads one install over several sites when a venv sees the system's packages.
            # A site with its own NVRTC is another toolkit, and its headers are not ours.
            homes = [folder, *(it for it in folders if not _nvrtcs(f"{it}/{name}/lib"))]
            parts = _SPLIT_WHEELS if name == "cuda_nvrtc" else (name,)
            includes = [f"{home}/{part}/include" for home in homes for part in parts]
            for version, libraries in _nvrtcs(f"{folder}/{name}/lib"):
                yield _toolkit(version, f"{folder}/{name}", "wheel", libraries, includes)


def roots() -> Iterator[tuple[str, str]]:
    """Each folder that may hold a toolkit, and how it was found."""
    for variable in ROOT_VARIABLES:
        if root := os.environ.get(variable):
            yield root, variable
    if os.path.isdir(os.path.join(sys.base_prefix, "conda-meta")):
        yield sys.base_prefix, "conda"
    for folder in filter(None, os.environ.get("PATH", "").split(os.pathsep)):
        if os.path.isfile(nvcc := os.path.join(folder, "nvcc")):
            yield os.path.dirname(os.path.dirname(os.path.realpath(nvcc))), "PATH"
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)):
        if os.path.exists(os.path.join(folder, "libnvrtc.so")):
            yield os.path.dirname(os.path.realpath(folder)), "LD_LIBRARY_PATH"
    for parent in SYSTEM_FOLDERS:
        for name in listing(parent):
            if name.startswith("cuda"):
                yield os.path.join(parent, name), "system"


def _installed_at(root: str, found_by: str) -> list[Toolkit]:
    root = os.path.realpath(root)
    # One folder only: in a conda environment, `include` holds every other package's headers too.
    includes = [
        it for name in _INCLUDE_DIRS if os.path.isfile(f"{(it := f'{root}/{name}')}/cuda.h")
    ]
    for name in LIBRARY_DIRS:
        if nvrtcs := _nvrtcs(os.path.join(root, name)):
            # Where several NVRTCs share a folder, the headers belong to one of them at most.
            owner = _header_version(includes) if len(nvrtcs) > 1 else None
            return [
                _toolkit(
                    version, root, found_by, libs, includes[:1] if owner in (None, version) else []
                )
                for version, libs in nvrtcs
            ]
    if os.path.isfile(f"{root}/bin/nvcc") and (version := _header_version(includes)):
        return [_toolkit(version, root, found_by, (), includes[:1])]
    return []


def _nvrtcs(folder: str) -> list[tuple[Version, tuple[str, ...]]]:
    """The NVRTCs in a folder. Only the builtins library always has the version in its name."""
    names, found = listing(folder), []
    for match in filter(None, map(_BUILTINS.fullmatch, names)):
        version = Version.parse(match[1])
        for stem in (f"libnvrtc.so.{version}.", f"libnvrtc.so.{version.major}"):
            if library := next((name for name in names if name.startswith(stem)), None):
                found.append((version, (f"{folder}/{match[0]}", f"{folder}/{library}")))
                break
    return [it for it in found if all(map(os.path.isfile, it[1]))]


def _header_version(includes: list[str]) -> Version | None:
    try:
        with open(f"{includes[0]}/cuda.h", "rb") as header:
            match = re.search(rb"#define CUDA_VERSION ([0-9]+)", header.read(1 << 16))
    except (IndexError, OSError):
        return None
    return Version.from_number(int(match[1])) if match else None


def _toolkit(
    version: Version, root: str, found_by: str, libraries: tuple[str, ...], includes: list[str]
) -> Toolkit:
    dirs = [it for folder in includes for it in (folder, f"{folder}/cccl") if os.path.isdir(it)]
    missing = tuple(
        group
        for group, header in _HEADER_GROUPS.items()
        if not any(os.path.isfile(f"{folder}/{header}") for folder in dirs)
    )
    return Toolkit(
        version, root, found_by, libraries, tuple(dirs), missing, architectures_of(version)
    )


def listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
