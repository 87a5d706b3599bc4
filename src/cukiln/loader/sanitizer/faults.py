"""Turns the fault that a twin recorded into a `BoundsError`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cukiln.binary import cxx
from cukiln.binary.signature import DTYPE_SIZES
from cukiln.compiler.sanitizer.lines import SourcePlace
from cukiln.compiler.sanitizer.provenance import Origin
from cukiln.compiler.sanitizer.sites import Site
from cukiln.compiler.sanitizer.slots import name_of_argument, name_of_slot
from cukiln.compiler.sanitizer.syntax import bits_of
from cukiln.compiler.sanitizer.tables import NULL, UNBOUNDED, Bounds, Fault
from cukiln.errors import BoundsError
from cukiln.loader.sanitizer.source import TwinSource
from cukiln.runtime.arguments import dtypes
from cukiln.runtime.launch.pending import PendingLaunch

_CALLS_SHOWN = 12
_FIXES = {
    "out-of-bounds": ["correct the index, or guard the access", "correct the launch's sizes"],
    "null-pointer": ["pass an array", "have the kernel test the pointer before it uses it"],
    "misaligned-address": ["align the offset to the access's size", "use a narrower type"],
    "read-only-array": ["pass a writable array", "have the kernel write elsewhere"],
}


class _Victim(NamedTuple):
    """What a bad address was computed from. An array's item 0 lies `first` bytes into its span."""

    name: str | None
    description: str
    shape: tuple[int, ...] | None = None
    item_size: int = 1
    first: int = 0


@dataclass(frozen=True)
class FaultReport:
    """A fault, with its site, its origin, and what that origin was in this launch."""

    launch: PendingLaunch
    source: TwinSource
    fault: Fault
    site: Site
    origin: Origin
    bounds: Bounds

    def error(self) -> BoundsError:
        fault, site, settings = self.fault, self.site, self.launch.settings
        place = self.source.lines.place_of(site.function, site.instruction)
        block = _position(fault.block, settings.grid)
        thread = _position(fault.thread, settings.block)
        ran = f"Thread {thread} of block {block} ran {site.instruction.opcode}{self._detail()}."
        is_dynamic = self.origin.space == "shared" and self.origin.size is None
        needs_more = is_dynamic and self._is_past_end
        error = BoundsError(
            self._summary(),
            cause=self._cause,
            evidence="\n".join([*_place_lines(place), ran, _count_line(fault)]),
            fix=["launch it with more shared_bytes"] * needs_more + _FIXES[self._cause],
        )
        error.kernel, error.access = self.launch.info.name, self._access
        error.argument, error.shape = self._victim.name, self._victim.shape
        error.index = self._index
        error.file, error.line, error.inline_chain = place
        error.block, error.thread, error.count = block, thread, fault.faults
        return error

    @property
    def _access(self) -> str:
        return "write" if self.site.access and self.site.access.is_write else "read"

    @property
    def _is_past_end(self) -> bool:
        return self.fault.is_outside and self.fault.offset >= 0

    @property
    def _is_unbounded(self) -> bool:
        return self.bounds == UNBOUNDED and not self.site.has_fallback

    @cached_property
    def _cause(self) -> str:
        if not self.fault.is_outside:
            is_forbidden = self._access == "write" and not self.bounds.is_writable
            return "read-only-array" if is_forbidden else "misaligned-address"
        address = UNBOUNDED.start + self.fault.offset
        is_near_zero = self._is_unbounded and abs(address) < UNBOUNDED.start
        is_none = self.origin.slot and self.bounds == NULL and self._victim.shape is None
        return "null-pointer" if is_none or is_near_zero else "out-of-bounds"

    @property
    def _index(self) -> int | None:
        """An access that straddles the end is reported at its first item outside."""
        offset, victim = self.fault.offset, self._victim
        byte = max(offset, self.bounds.size) if self._is_past_end else offset
        return None if victim.shape is None else (byte - victim.first) // victim.item_size

    def _summary(self) -> str:
        victim, start = self._victim, f"{self.launch.info.name} {self._access}s"
        if self._cause == "null-pointer":
            return f"{start} through a null pointer" + f": {victim.name}" * bool(victim.name)
        side = "past the end of" if self._is_past_end else "before the start of"
        where = {
            "out-of-bounds": "outside" if self._is_unbounded else side,
            "misaligned-address": "at a misaligned address in",
            "read-only-array": "to the read-only",
        }[self._cause]
        if self._index is None:
            return f"{start} {where} {victim.description}"
        return f"{start} {where} {victim.name}: item {self._index} of {victim.description}"

    def _detail(self) -> str:
        text = f" at byte {self.fault.offset:,} of {self.bounds.size:,}" * (self._index is not None)
        if self.site.access and self._cause == "misaligned-address":
            what = "address and stride in bytes" if self.site.access.tile else "address"
            text += f", but its {what} must be a multiple of {self.site.access.alignment}"
        return text

    @cached_property
    def _victim(self) -> _Victim:
        origin, kernel = self.origin, self.launch.info
        if origin.slot:
            name = name_of_slot(kernel, origin.slot)
            if not (array := self.launch.array_at(*origin.slot)):
                return _Victim(name, f"the memory of {name}")
            view = array.view
            description = f"{dtypes.name_of(view.dtype)}{list(view.shape)}"
            first = view.address - self.bounds.start
            return _Victim(name, description, view.shape, dtypes.size_of(view.dtype), first)
        if not origin.name:
            return _Victim(None, "memory" if self._is_unbounded else "the block's shared memory")
        if origin.space == "local":
            return _Victim(None, f"the stack frame of {cxx.function_name(origin.owner)}")
        for variable in self.source.variables.values():
            if variable.symbol == origin.name:
                description = f"{variable.dtype}{list(variable.shape)}"
                item_size = DTYPE_SIZES[variable.dtype]
                return _Victim(variable.name, description, variable.shape, item_size)
        return self._untyped_variable()

    def _untyped_variable(self) -> _Victim:
        """PTX declares a variable as bytes, so only the access tells what its items are."""
        origin = self.origin
        name = cxx.demangle(origin.name).rpartition("::")[2]
        if origin.space == "param":
            name = name_of_argument(self.launch.info, origin.position)
        item_size = bits_of(self.site.instruction.modifiers[-1:]) // 8 or 1
        count = self.bounds.size // item_size
        kind = {"const": "constant", "param": "parameter"}.get(origin.space, origin.space)
        memory = f"dynamic {kind}" if origin.size is None else kind
        description = f"{count} ({item_size}-byte items, in {memory} memory)"
        return _Victim(name, description, (count,), item_size)


def _place_lines(place: SourcePlace) -> list[str]:
    lines = [
        f"{'inlined into' if depth else 'In'} {cxx.without_template_arguments(frame.function)} "
        f"at {frame.file}:{frame.line}"
        for depth, frame in enumerate(place.inline_chain)
    ]
    if len(lines) > _CALLS_SHOWN:
        lines[_CALLS_SHOWN // 2 : -_CALLS_SHOWN // 2] = ["..."]
    return lines or ["Its line is not known. Code that was compiled elsewhere needs -lineinfo."]


def _count_line(fault: Fault) -> str:
    if fault.was_stopped:
        return f"After {fault.faults:,} bad accesses, the threads that made them were stopped."
    if fault.faults == 1:
        return "It is the only bad access, and it was not made."
    return f"It is the first of {fault.faults:,} bad accesses, and none was made."


def _position(number: int, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(number // math.prod(shape[:axis]) % shape[axis] for axis in range(3))
