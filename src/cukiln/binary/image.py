"""A file's GPU code: modules, each holding the same kernels as one or more entries."""

import codecs
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from cukiln.binary.cubin import Cubin
from cukiln.binary.parameters import with_types
from cukiln.binary.ptx import Ptx
from cukiln.binary.region import DamageError, Region, check_limit, naming_damage
from cukiln.binary.signature import KernelInfo, Kernels, Variables, signatures_from_json
from cukiln.targets.facts import Version, toolkit_of_ptx
from cukiln.targets.target import Target

MAX_ENTRY_BYTES = 1 << 30
# The formats that are GPU code themselves, and not a host file or package that holds some.
DEVICE_FORMATS = ("PTX", "cubin", "fatbin")
_LZ4_BEST_RATIO = 255


class Payload(NamedTuple):
    """Stored bytes, their codec (`lz4`, `zstd` or None), and their size once expanded."""

    stored: Region
    compression: str | None
    size: int


class Label(NamedTuple):
    """What a bundle calls a module."""

    name: str
    defines: Mapping[str, str]

    def __str__(self) -> str:
        return " ".join([self.name, *(f"{name}={it}" for name, it in self.defines.items())])


@dataclass(frozen=True, eq=False)
class Entry:
    """One cubin, PTX text, or piece of another kind.

    `index` counts entries in file order and `module` counts modules, both from 0. `file` is the
    member of a wheel, archive or folder that holds it. `kind` is `cubin`, `ptx`, `lto-ir` or
    `unknown-N`. A `grouped` entry is compressed together with others, by `nvcc --concat`.
    In a bundle, `file` is the module's name and defines, and `variant` is the one that was built.
    """

    index: int
    module: int
    file: str
    kind: str
    size: int
    stored_size: int
    relocatable: bool
    grouped: bool
    arch: Target = field(repr=False)
    version: Version = field(repr=False)  # of the PTX ISA, or of the cubin format
    payload: Payload = field(repr=False)
    offset: int = field(default=0, repr=False)  # within the expanded payload
    options: tuple[str, ...] = ()  # that nvcc left for the assembler of a PTX entry
    variant: str | None = None
    signatures: Region | None = field(default=None, repr=False)

    @property
    def target(self) -> str:
        return str(self.arch)

    @property
    def compression(self) -> str | None:
        return self.payload.compression

    @property
    def ptx_version(self) -> str | None:
        return str(self.version) if self.kind == "ptx" else None

    @property
    def toolkit(self) -> Version | None:
        """The CUDA release that made a cubin, which takes reading it; the first to read a PTX."""
        return toolkit_of_ptx(self.version) if self.kind == "ptx" else self._cubin_facts[0]

    @property
    def needs_linking(self) -> bool:
        """As `relocatable`, but read from a cubin itself, since a fatbin's headers do not say."""
        return self.relocatable or self._cubin_facts[1]

    @cached_property
    def _cubin_facts(self) -> tuple[Version | None, bool]:
        if self.kind != "cubin":
            return None, False
        with naming_damage(self.label):
            cubin = Cubin(Region.of(self.read()))
            return cubin.toolkit, cubin.is_relocatable

    def is_empty(self) -> bool:
        """Whether it is a cubin or PTX with no kernel and no variable."""
        with naming_damage(self.label):
            if self.kind == "cubin":
                cubin = Cubin(Region.of(self.read()))
                return not cubin.kernels and not cubin.variables
            return self.kind == "ptx" and Ptx(self.read()).is_empty

    @property
    def label(self) -> str:
        return f"Entry {self.index} ({self.target}) of {self.file}"

    def read(self) -> bytes:
        """Its bytes, decompressed."""
        with naming_damage(self.label):
            data = _expand_group(self.payload) if self.grouped else _expand(self.payload)
        data = data[self.offset : self.offset + self.size]
        is_padded = self.kind == "ptx" and not data.startswith(codecs.BOM_UTF16_LE)
        return data.rstrip(b"\0") if is_padded else data

    def _declared(self) -> tuple[Kernels, Variables] | None:
        """What the compiler said of its kernels and variables, which only a bundle keeps."""
        if not self.signatures:
            return None
        with naming_damage(self.label):
            text = self.signatures.read()
            try:
                return signatures_from_json(json.loads(text))
            except (KeyError, TypeError, ValueError, AttributeError):
                raise DamageError("its signatures are malformed") from None

    def kernels(self) -> tuple[KernelInfo, ...]:
        """Its kernels, typed as far as their names or their PTX tell."""
        if self.kind not in ("cubin", "ptx"):
            return ()
        if declared := self._declared():
            return tuple(declared[0].values())
        with naming_damage(self.label):
            code = Ptx(self.read()) if self.kind == "ptx" else Cubin(Region.of(self.read()))
            return tuple(map(with_types, code.kernels))


@dataclass(frozen=True)
class Unit:
    """A module: what the driver is handed at once. A bare one is a cubin or PTX with no fatbin."""

    entries: tuple[Entry, ...]
    is_bare: bool = False
    flaw: str = ""  # as `Ptx.flaw`
    label: Label | None = None


@dataclass(frozen=True)
class Image:
    """`format` says what the file is, in a word or two. `problems` has a line for each member of
    a wheel, archive or folder that could not be read."""

    name: str
    format: str
    units: tuple[Unit, ...] = field(repr=False)
    problems: tuple[str, ...] = ()

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        return tuple(entry for unit in self.units for entry in unit.entries)


def _expand(payload: Payload) -> bytes:
    check_limit("bytes in one entry", max(payload.size, payload.stored.size), MAX_ENTRY_BYTES)
    data = stored = payload.stored.read()
    # The codecs are imported here because a listing needs neither.
    if payload.compression == "zstd":
        import zstandard

        try:
            # As a stream, so that memory follows what is really there and not what is claimed.
            reader = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(stored))
            chunks, left = [], payload.size + 1
            while left and (chunk := reader.read(min(left, 1 << 24))):
                chunks.append(chunk)
                left -= len(chunk)
            data = b"".join(chunks)
        except zstandard.ZstdError as error:
            raise DamageError(f"its zstd data does not decompress ({error})") from None
    elif payload.compression == "lz4":
        import lz4.block

        try:
            most = min(payload.size, _LZ4_BEST_RATIO * len(stored))
            data = lz4.block.decompress(stored, uncompressed_size=most)
        except lz4.block.LZ4BlockError:
            raise DamageError("its LZ4 data does not decompress") from None
    if len(data) != payload.size:
        raise DamageError(f"it does not expand to the {payload.size:,} bytes that its header says")
    return data


_expand_group = lru_cache(maxsize=1)(_expand)  # a group's members are read one after another
