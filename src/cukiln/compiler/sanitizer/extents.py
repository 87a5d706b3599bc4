"""Writes the code that finds the bounds of an access."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cukiln.compiler.sanitizer import tables
from cukiln.compiler.sanitizer.accesses import MemoryAccess
from cukiln.compiler.sanitizer.provenance import Origin
from cukiln.compiler.sanitizer.sites import Site
from cukiln.compiler.sanitizer.tables import BOUNDS, ENTRY, UNBOUNDED, UNKNOWN, Limit
from cukiln.compiler.sanitizer.writer import PtxWriter

Operand = str | int


class ExtentOperands(NamedTuple):
    """The operands that bound an access, which are as wide as its address.

    `allowed` is the size, or 0 for a write to what is read-only. `is_unknown` is a predicate, if
    only the run can tell whether the origin is known.
    """

    origin: Operand
    start: Operand
    size: Operand
    allowed: Operand
    is_unknown: str = ""


def address_bits(access: MemoryAccess) -> int:
    """The GPU ignores the upper half of an address in one of its small spaces."""
    return 64 if access.space in ("global", "generic") else 32


class ExtentFinder:
    """Finds extents in one function.

    Args:
        code: Where to write.
        origins: The twin's origins.
        limits: The twin's limits so far, to which this adds.
        least_shared: The bytes of dynamic shared memory that each launch has at least.
        tag_of: Returns the register that has an operand's tag.
    """

    def __init__(
        self,
        code: PtxWriter,
        origins: Sequence[Origin],
        limits: list[Limit],
        least_shared: int,
        tag_of: Callable[[str], str],
    ) -> None:
        self._least_shared = least_shared
        self._code, self._origins, self._limits, self._tag_of = code, origins, limits, tag_of

    def extent_of(self, site: Site, access: MemoryAccess) -> ExtentOperands:
        if site.is_fixed:
            return self._fixed(min(site.origins), access)
        fallback = self._fallback(site, access)
        return self._by_tag(site, access, fallback) if site.origins else fallback

    def least_size(self, site: Site) -> int:
        """Returns the bytes that a site's origin in shared memory is sure to have."""
        if not site.is_fixed:
            return 0
        size = self._origins[min(site.origins)].size
        return self._least_shared if size is None else size

    def limit_of(self, extent: ExtentOperands, access: MemoryAccess, length: Operand) -> Operand:
        """Returns the lowest offset at which an access of that length would be bad."""
        code, bits = self._code, address_bits(access)
        if isinstance(length, int) and isinstance(extent.allowed, int):
            return max(extent.allowed - length + 1, 0)
        # The host works this out where it can, since ptxas would do so in each turn of a loop.
        if isinstance(length, int) and isinstance(extent.origin, int) and extent.origin != UNKNOWN:
            if (limit := Limit(extent.origin, length, access.is_write)) not in self._limits:
                self._limits.append(limit)
            offset = tables.limits_offset(len(self._origins)) + 8 * self._limits.index(limit)
            return code.value(bits, f"ld.const.u{bits}", f"[{BOUNDS}+{offset}]")
        room = code.value(bits, f"sub.s{bits}", extent.allowed, length)
        return code.value(bits, f"max.s{bits}", code.value(bits, f"add.s{bits}", room, 1), 0)

    def _fixed(self, position: int, access: MemoryAccess) -> ExtentOperands:
        origin, code, bits = self._origins[position], self._code, address_bits(access)
        if origin.space == "global":
            return ExtentOperands(
                position, *self._read_entry(BOUNDS, position * ENTRY.size, access)
            )
        start = code.value(bits, f"mov.u{bits}", origin.name)
        if access.space == "generic":
            start = code.value(64, f"cvta.{origin.space}.u64", start)
        size = self._size_of(origin, bits)
        return ExtentOperands(
            position, start, size, size if origin.is_writable or not access.is_write else 0
        )

    def _size_of(self, origin: Origin, bits: int) -> Operand:
        if origin.size is not None:
            return origin.size
        size = self._code.value(32, "mov.u32", "%dynamic_smem_size")
        return size if bits == 32 else self._code.value(64, "cvt.u64.u32", size)

    def _fallback(self, site: Site, access: MemoryAccess) -> ExtentOperands:
        """Returns the extent for an address of unknown origin."""
        if address_bits(access) == 64:
            return ExtentOperands(UNKNOWN, UNBOUNDED.start, UNBOUNDED.size, UNBOUNDED.size)
        if not site.has_fallback:
            return ExtentOperands(UNKNOWN, 0, 2**31 - 1, 2**31 - 1)
        code = self._code
        start: Operand = 2**31
        end: Operand = 0
        for origin in self._origins:
            if origin.space == "shared":
                address = code.value(32, "mov.u32", origin.name)
                own_end = code.value(32, "add.u32", address, self._size_of(origin, 32))
                start = code.value(32, "min.u32", address, start)
                end = code.value(32, "max.u32", own_end, end)
        size = code.value(32, "sub.u32", end, start)
        return ExtentOperands(UNKNOWN, start, size, size)

    def _by_tag(self, site: Site, access: MemoryAccess, fallback: ExtentOperands) -> ExtentOperands:
        code, bits = self._code, address_bits(access)
        address, origin_id = code.register("b32"), code.register("b32")
        code.add("mov.b64", f"{{{address},{origin_id}}}", self._tag_of(access.address.base))
        position = code.value(32, "and.b32", origin_id, tables.entry_count(len(self._origins)) - 1)
        entry = code.value(
            32, "mad.lo.u32", position, ENTRY.size, code.value(32, "mov.u32", BOUNDS)
        )
        expected = code.value(32, "ld.const.u32", f"[{entry}+{tables.ID_AT}]")
        is_unknown = code.predicate("setp.ne.u32", origin_id, expected)
        start, size, allowed = self._read_entry(entry, 0, access)
        spaces = sorted({self._origins[each].space for each in site.origins} - {"global"})
        if bits == 32:
            start = address
        elif spaces:
            wide = code.value(64, "cvt.u64.u32", address)
            code_of_space = code.value(32, "ld.const.u32", f"[{entry}+{tables.SPACE_AT}]")
            for space in spaces:
                is_there = code.predicate("setp.eq.u32", code_of_space, tables.SPACES.index(space))
                generic = code.value(64, f"cvta.{space}.u64", wide)
                start = code.value(64, "selp.b64", generic, start, is_there)
        start, size, allowed = (
            code.value(bits, f"selp.b{bits}", otherwise, own, is_unknown)
            for own, otherwise in zip((start, size, allowed), fallback[1:4], strict=True)
        )
        origin = code.value(32, "selp.b32", UNKNOWN, position, is_unknown)
        return ExtentOperands(origin, start, size, allowed, is_unknown)

    def _read_entry(self, base: str, offset: int, access: MemoryAccess) -> tuple[str, str, str]:
        bits = address_bits(access)
        allowed_at = tables.WRITABLE_AT if access.is_write else tables.READABLE_AT
        start, size, allowed = (
            self._code.value(bits, f"ld.const.u{bits}", f"[{base}+{offset + field}]")
            for field in (tables.START_AT, tables.READABLE_AT, allowed_at)
        )
        return start, size, allowed
