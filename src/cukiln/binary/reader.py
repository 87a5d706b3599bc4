"""Finds the GPU code in any file or folder, by its bytes and never by its name."""

import contextlib
import os
import re
import stat
from collections.abc import Iterable
from typing import Any, Protocol

from cukiln.binary import elf, fatbin, kiln, packages
from cukiln.binary.cubin import Cubin
from cukiln.binary.image import MAX_ENTRY_BYTES, Entry, Image, LoadUnit, Payload
from cukiln.binary.pe import is_pe, read_pe
from cukiln.binary.ptx import Ptx, is_ptx
from cukiln.binary.region import DamageError, LazyFile, Region, check_limit, report_read_errors
from cukiln.errors import InputError
from cukiln.targets.facts import Version


class PackageResource(Protocol):
    """What `importlib.resources.files` leads to, which in a zipped package is no path."""

    def read_bytes(self) -> bytes: ...


ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | PackageResource

MAX_DEPTH = 4
MAX_ENTRIES = 1_000_000
MAX_TOTAL_BYTES = 64 << 30

_LFS_POINTER = b"version https://git-lfs"
_CODE_NAME = re.compile(r"\.(so[.0-9]*|dll|pyd|a|o|cubin|fatbin|ptx|whl|zip|kiln)$", re.IGNORECASE)
_HOST_FORMATS = {1: "object file", 2: "executable"}


def read_image(source: ImageSource) -> Image:
    """Reads the GPU code at a path, or in bytes. A str that holds PTX counts as that text."""
    if isinstance(source, str) and "\n" in source and ".version" in source:
        source = source.encode(errors="replace")
    if hasattr(source, "read_bytes") and not isinstance(source, os.PathLike):
        with report_read_errors(name := str(source)):
            source = source.read_bytes()
    elif isinstance(source, (bytes, bytearray, memoryview)):
        name = "<bytes>"
    elif isinstance(source, (str, os.PathLike)) and "\0" not in os.fsdecode(source):
        name = os.fsdecode(source)
    else:
        raise InputError(
            f"A {type(source).__name__} is neither a path nor bytes",
            cause="not-an-image",
            fix="pass a file's path, or its bytes",
        )
    reader = _ImageReader()
    with report_read_errors(name):
        if not isinstance(source, (str, os.PathLike)):
            file_format = reader.read_file(name, Region.of(bytes(source)))
        elif stat.S_ISDIR((status := os.stat(name)).st_mode):
            file_format = reader.read_members("", "folder", packages.folder_members(name), 0)
        elif stat.S_ISREG(status.st_mode):
            file_format = reader.read_file(name, Region(LazyFile(name), 0, status.st_size))
        else:
            raise OSError("It is neither a file nor a folder")
    return Image(name, file_format, tuple(reader.units), tuple(reader.problems), reader.tuned)


def _may_hold_code(head: bytes) -> bool:
    magics = elf.MAGIC, fatbin.MAGIC, packages.ARCHIVE_MAGIC, *packages.ZIP_MAGIC, _LFS_POINTER
    return (
        head.startswith(magics)
        or is_pe(head)
        or ((b"version" in head or b"v\0e\0r\0" in head) and is_ptx(head))
    )


def _is_zip(region: Region) -> bool:
    with contextlib.suppress(OSError):
        return region.peek(0, 4) in packages.ZIP_MAGIC
    return False


def _require_text(head: bytes) -> None:
    """Raises DamageError for a file that is named like a library and is none, unless it is text.

    Such text is taken for a linker script.
    """
    if head.startswith(_LFS_POINTER):
        raise DamageError("it is a Git LFS pointer")
    if not head or b"\0" in head:
        raise DamageError("it is in no known format" if head else "it is empty")


class _ImageReader:
    """Collects the modules of one image, and keeps all of them together within the limits."""

    def __init__(self) -> None:
        self.units: list[LoadUnit] = []
        self.problems: list[str] = []
        self.tuned: dict[str, object] = {}
        self._entry_count = self._byte_count = 0

    def read_file(self, name: str, region: Region) -> str:
        file_format = self._read(os.path.basename(name), region, 0)
        if not file_format:
            raise _not_an_image(name, region.peek(0, packages.HEAD_BYTES))
        return file_format

    def read_members(
        self, prefix: str, file_format: str, members: packages.Members, depth: int
    ) -> str:
        """Adds the members' modules. A bad member is noted, and does not hide the others."""
        check_limit("archives inside each other", depth + 1, MAX_DEPTH)
        for name, member in members:
            is_named_as_code = _CODE_NAME.search(name)
            try:
                if isinstance(member, DamageError):
                    raise member
                if not self._read(prefix + name, member, depth + 1) and is_named_as_code:
                    _require_text(member.peek(0, 4096))
            except (DamageError, OSError) as error:
                # Data files are often zips, and no concern of ours when they are broken.
                if is_named_as_code or not isinstance(member, Region) or not _is_zip(member):
                    self.problems.append(f"{prefix}{name}: {error}")
        return file_format

    def _read(self, name: str, region: Region, depth: int) -> str:
        """Adds the region's modules and returns its format, which is empty if none is known."""
        source = region.source
        with (
            source
            if isinstance(source, LazyFile) and not region.start
            else contextlib.nullcontext()
        ):
            head = region.peek(0, packages.HEAD_BYTES)
            prefix = f"{name}/" if depth else ""
            if not _may_hold_code(head) or head.startswith(_LFS_POINTER):
                return ""
            if head.startswith(fatbin.MAGIC):
                self._add_fatbins(name, region)
                return "fatbin"
            if head.startswith(elf.MAGIC):
                return self._read_elf(name, region)
            if head.startswith(packages.ARCHIVE_MAGIC):
                return self.read_members(
                    prefix, "static library", packages.archive_members(region), depth
                )
            if head.startswith(packages.ZIP_MAGIC) and kiln.is_bundle(head):
                self.tuned = (bundle := kiln.BundleFile(region, name)).tuned
                for label, entries in bundle.modules:
                    self._add(f"{prefix}{label}", entries, label=label)
                return "bundle"
            if head.startswith(packages.ZIP_MAGIC):
                members = packages.zip_members(region, _may_hold_code, self._count_bytes)
                file_format = "wheel" if name.lower().endswith(".whl") else "zip"
                return self.read_members(prefix, file_format, members, depth)
            if is_pe(head):
                return self._read_windows(name, region)
            check_limit("bytes in one entry", region.size, MAX_ENTRY_BYTES)
            ptx = Ptx(region.read())
            fields = {"kind": "ptx", "arch": ptx.target, "version": ptx.version}
            self._add_bare(name, region, ptx.encoding_problem, **fields)
            return "PTX"

    def _read_elf(self, name: str, region: Region) -> str:
        file = elf.read_elf(region)
        if file.machine == elf.CUDA_MACHINE:
            cubin = Cubin(region)
            fields = {"arch": cubin.target, "relocatable": cubin.is_relocatable}
            self._add_bare(name, region, "", kind="cubin", version=Version(1, file.abi), **fields)
            return "cubin"
        sections = {section.name: section.contents for section in file.sections}
        if not sections:
            raise DamageError("it has no section table, so its GPU code cannot be found")
        # Once a file is linked, its relocatable code is only left over: nothing loads it.
        if ".nv_fatbin" in sections:
            self._add_fatbins(name, sections[".nv_fatbin"])
        elif "__nv_relfatbin" in sections:
            self._add_fatbins(name, sections["__nv_relfatbin"], relocatable=True)
        return _HOST_FORMATS.get(
            file.type, "executable" if ".interp" in sections else "shared library"
        )

    def _read_windows(self, name: str, region: Region) -> str:
        file_format, sections = read_pe(region)
        if ".nv_fatb" in sections:  # Windows cuts a section's name to eight characters
            self._add_fatbins(name, sections[".nv_fatb"])
        return file_format

    def _add_fatbins(self, name: str, region: Region, *, relocatable: bool = False) -> None:
        for entries in fatbin.containers(region):
            self._add(name, ({"relocatable": relocatable} | fields for fields in entries))

    def _add_bare(self, name: str, region: Region, encoding_problem: str, **fields: Any) -> None:
        plain = {
            "size": region.size,
            "stored_size": region.size,
            "payload": Payload(region, None, region.size),
        }
        self._add(
            name,
            [{"relocatable": False, "grouped": False} | plain | fields],
            is_bare=True,
            encoding_problem=encoding_problem,
        )

    def _add(self, name: str, entry_fields: Iterable[dict[str, Any]], **unit_fields: Any) -> None:
        entries: list[Entry] = []
        for fields in entry_fields:
            check_limit("entries", self._entry_count + len(entries) + 1, MAX_ENTRIES)
            check_limit("bytes in one entry", fields["payload"].size, MAX_ENTRY_BYTES)
            self._count_bytes(fields["size"])
            entries.append(Entry(self._entry_count + len(entries), len(self.units), name, **fields))
        if entries:
            self._entry_count += len(entries)
            self.units.append(LoadUnit(tuple(entries), **unit_fields))

    def _count_bytes(self, size: int) -> None:
        self._byte_count += size
        check_limit("bytes once all is unpacked", self._byte_count, MAX_TOTAL_BYTES)


def _not_an_image(name: str, head: bytes) -> InputError:
    cause, fix = (
        "not-an-image",
        "give PTX, a cubin, a fatbin, a bundle, a library, a wheel or a folder",
    )
    if not head.strip():
        problem, cause, fix = "is empty", "damaged-image", "copy or build it again"
    elif head.startswith(_LFS_POINTER):
        problem, cause, fix = (
            "is a Git LFS pointer, not the file itself",
            "damaged-image",
            "run git lfs pull",
        )
    elif (
        any(magic.startswith(head) for magic in (elf.MAGIC, fatbin.MAGIC))
        or b"NVVM Compiler" in head[:100]
    ):
        problem, cause, fix = "is cut short", "damaged-image", "copy or build it again"
    elif b"__global__" in head or b"#include" in head:
        problem, fix = "is source code", "compile it first, with cukiln.jit or cukiln compile"
    else:
        problem = "is in no format that holds GPU code"
    return InputError(
        f"{name} {problem}", cause=cause, evidence=f"It starts: {head[:40]!r}", fix=fix
    )
