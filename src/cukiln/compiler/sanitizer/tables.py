"""The two variables through which the host and a twin talk.

The host fills the *bounds* before a launch. That is a constant table with one entry for each
origin, and then one word for each `Limit`. The twin fills the *report*, which the host reads after
the launch, and clears before the next.
"""

import struct
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

BOUNDS, REPORT = "cukiln_bounds", "cukiln_report"
# Where a bad access is sent if it cannot be skipped: zeros to read, and then a place to write.
SPARE, WIDEST_ACCESS = "cukiln_spare", 32
SPACES = "global", "shared", "local", "const", "param"

# An entry: the start, the bytes that may be read and written, the origin's ID and its space.
ENTRY = struct.Struct("<3Q2I")
START_AT, READABLE_AT, WRITABLE_AT, ID_AT, SPACE_AT = 0, 8, 16, 24, 28

# The origin of an address that cannot be traced. Only a null or misaligned one is then a fault.
UNKNOWN = 0

# The report: which thread faulted, the pieces of that fault, and the counts of faults. Then comes
# a byte for each access, which is set if the access met an unknown origin. See report.ptx.
_COUNTERS = 256
MOST_PER_COUNTER = 1 << 20
_HEAD = struct.Struct(f"<Q{'H6x' * 8}{_COUNTERS}I")
_PIECES = struct.Struct("<qIH?x")
FLAGS_AT = _HEAD.size


class Bounds(NamedTuple):
    """The memory that an origin may reach."""

    start: int
    size: int
    is_writable: bool = True

    def joined(self, other: "Bounds") -> "Bounds | None":
        """Returns the bounds of two arrays together, if they overlap or touch."""
        ends = self.start + self.size, other.start + other.size
        if UNBOUNDED in (self, other) or max(self.start, other.start) > min(ends):
            return None
        start = min(self.start, other.start)
        return Bounds(start, max(ends) - start, self.is_writable or other.is_writable)


# Even where the GPU reaches the host's memory, no program is loaded in the lowest 4 MiB.
UNBOUNDED = Bounds(1 << 22, 1 << 62)
NULL = Bounds(0, 0)


class Limit(NamedTuple):
    """Stands for the lowest offset in an origin at which an access of this kind would be bad."""

    origin: int
    size: int
    is_write: bool


class Fault(NamedTuple):
    """The first bad access of the lowest thread that made one.

    Attributes:
        offset: The bytes from the start of its origin.
        site: Its position among the twin's accesses.
        origin: Its position among the twin's origins.
        is_outside: Whether it leaves its origin. If not, it is misaligned or may not write there.
        block: The number of its block in the grid.
        thread: The number of its thread in the block.
        faults: How many accesses of the launch faulted.
        was_stopped: Whether threads were ended for faulting too often.
    """

    offset: int
    site: int
    origin: int
    is_outside: bool
    block: int
    thread: int
    faults: int
    was_stopped: bool


@cache
def id_of(origin: int) -> int:
    """Returns the 32 bits that stand for an origin. The low 12 are its position.

    The others are scrambled, so that no sum or difference of a few IDs is another ID.
    """
    return (pow(48271, origin + 3, 2**31 - 1) << 12 | origin) & 0xFFFFFFFF


def entry_count(origins: int) -> int:
    """Returns a power of two, so that the twin can mask any ID down to an entry."""
    return 1 << (origins - 1).bit_length()


def limits_offset(origins: int) -> int:
    return entry_count(origins) * ENTRY.size


def pack_bounds(bounds: Sequence[Bounds], spaces: Sequence[str], limits: Sequence[Limit]) -> bytes:
    entries = [
        ENTRY.pack(start, size, size * is_writable, id_of(origin), SPACES.index(spaces[origin]))
        for origin, (start, size, is_writable) in enumerate(bounds)
    ]
    offsets = [
        max(bounds[origin].size - size + 1, 0) if bounds[origin].is_writable or not is_write else 0
        for origin, size, is_write in limits
    ]
    table = b"".join(entries).ljust(limits_offset(len(bounds)), b"\0")
    return table + struct.pack(f"<{len(offsets)}Q", *offsets)


def fault_in(report: bytes) -> Fault | None:
    if not any(report[:8]):
        return None
    elected, *numbers = _HEAD.unpack_from(report)
    pieces, counts = struct.pack("<8H", *numbers[:8]), numbers[8:]
    block, thread = divmod((~elected & (1 << 64) - 1) >> 16, 1024)
    offset, site, origin, is_outside = _PIECES.unpack(pieces)
    was_stopped = max(counts) > MOST_PER_COUNTER
    return Fault(offset, site, origin, is_outside, block, thread, sum(counts), was_stopped)


def unknown_sites_in(report: bytes) -> list[int]:
    flags = report[FLAGS_AT:]
    return [site for site, flag in enumerate(flags) if flag] if b"\1" in flags else []
