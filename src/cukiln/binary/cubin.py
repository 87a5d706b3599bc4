"""Reads the kernels and variables of a cubin.

A cubin is an ELF file. Its `.nv.info` sections are lists of records, each a format byte, an
attribute byte and a 16-bit field, which in format 4 is the length of the data that follows.
"""

import io
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Section

from cukiln.binary.cxx import demangle, split_function
from cukiln.binary.signature import KernelInfo, Parameter, VariableInfo
from cukiln.errors import LoadError

_SYMBOL = struct.Struct("<IBBHQQ")  # name, info, other, section, value, size
_FUNCTION, _OBJECTS = 2, (1, 13)  # in the low bits of a symbol's `info`
_IS_KERNEL = 0x10  # in its `other`
_VARIABLE_SECTIONS = (".nv.global", ".nv.global.init", ".nv.constant3")

_MAX_THREADS = 0x05
_STACK_SIZE = 0x12
_PARAMETER = 0x17
_REGISTERS = 0x2F
_CLUSTER = 0x3D
_LARGE_PARAMETER = 0x45

_UNBOUNDED_STACK = 0xFFFFFFFF  # recursion
_RESERVED_SHARED_BYTES = 1024


@dataclass(frozen=True)
class Cubin:
    """A cubin holds only sizes, so its parameters and variables are typed as bytes."""

    sm: int
    kernels: tuple[KernelInfo, ...]
    variables: tuple[VariableInfo, ...]


def read_cubin(data: bytes) -> Cubin:
    try:
        return _read(ELFFile(io.BytesIO(data)))
    except (ELFError, struct.error, LookupError, ValueError, OverflowError) as error:
        raise LoadError(
            "The cubin is damaged",
            cause="damaged-image",
            evidence=f"Reading its {len(data)} bytes gave: {error!r}",
            fix="compile it again",
        ) from error


def _read(elf: ELFFile) -> Cubin:
    if elf["e_machine"] != "EM_CUDA":
        raise ValueError(f"an ELF file for {elf['e_machine']}, not for a GPU")
    flags = elf["e_flags"]
    sm = (flags if elf["e_ident"]["EI_ABIVERSION"] == 7 else flags >> 8) & 0xFF
    in_order = list(elf.iter_sections())
    sections = {section.name: section for section in in_order}
    usage = {
        (attribute, int.from_bytes(value[:4], "little")): int.from_bytes(value[4:], "little")
        for attribute, value in _records(sections.get(".nv.info"))
    }
    names = _contents(sections[".strtab"])
    kernels, variables = [], []
    for index, fields in enumerate(_SYMBOL.iter_unpack(_contents(sections[".symtab"]))):
        start, info, other, home, _, size = fields
        symbol = names[start : names.index(0, start)].decode()
        if info & 0xF == _FUNCTION and other & _IS_KERNEL and home:
            stack = usage.get((_STACK_SIZE, index), 0)
            kernels.append(_kernel(symbol, usage[_REGISTERS, index], stack, sm, sections))
        elif info & 0xF in _OBJECTS and size and in_order[home].name in _VARIABLE_SECTIONS:
            variables.append(VariableInfo(demangle(symbol), symbol, "uint8", (size,)))
    return Cubin(sm, tuple(kernels), tuple(variables))


def _kernel(
    symbol: str, registers: int, stack: int, sm: int, sections: dict[str, Section]
) -> KernelInfo:
    sizes, shapes = {}, {}
    for attribute, value in _records(sections.get(f".nv.info.{symbol}")):
        if attribute in (_PARAMETER, _LARGE_PARAMETER):
            _, ordinal, _, packed = struct.unpack("<IHHI", value)
            sizes[ordinal] = packed >> 18 if attribute == _PARAMETER else packed & 0xFFFF
        elif attribute in (_MAX_THREADS, _CLUSTER):
            shapes[attribute] = struct.unpack("<3I", value)
    shared = sections.get(f".nv.shared.{symbol}")
    shared_bytes = shared["sh_size"] if shared is not None else 0
    if sm >= 90:  # from here on, the section also holds the part that the driver reserves
        shared_bytes = max(0, shared_bytes - _RESERVED_SHARED_BYTES)
    return KernelInfo(
        name=split_function(symbol)[0],
        symbol=symbol,
        parameters=tuple(
            Parameter(f"{size} bytes", size, item_size=size) for _, size in sorted(sizes.items())
        ),
        registers=registers,
        shared_bytes=shared_bytes,
        stack_bytes=0 if stack == _UNBOUNDED_STACK else stack,
        max_threads=math.prod(shapes[_MAX_THREADS]) if _MAX_THREADS in shapes else None,
        cluster=shapes.get(_CLUSTER),
    )


def _contents(section: Section) -> bytes:
    # Not `section.data()`, which would allocate whatever size a damaged header claims.
    if section["sh_offset"] + section["sh_size"] > section.elffile.stream_len:
        raise ValueError(f"section {section.name} runs past the end of the file")
    section.stream.seek(section["sh_offset"])
    return bytes(section.stream.read(section["sh_size"]))


def _records(section: Section | None) -> Iterator[tuple[int, bytes]]:
    """The attribute and data of each record that has data."""
    data = _contents(section) if section is not None else b""
    offset = 0
    while offset < len(data):
        form, attribute, length = struct.unpack_from("<BBH", data, offset)
        offset += 4
        if form == 4:
            yield attribute, data[offset : offset + length]
            offset += length
