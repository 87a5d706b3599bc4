"""Words what a twin found, and warns once of each thing that it could not check."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from cukiln.binary import cxx
from cukiln.binary.signature import DTYPE_SIZES, KernelInfo
from cukiln.compiler.sanitizer.lines import LineFinder, SourcePlace
from cukiln.compiler.sanitizer.provenance import Origin
from cukiln.compiler.sanitizer.sites import Site
from cukiln.compiler.sanitizer.slots import Slot, name_of_argument
from cukiln.compiler.sanitizer.syntax import bits_of
from cukiln.compiler.sanitizer.tables import LOWEST_ADDRESS, UNKNOWN, Bounds, Fault
from cukiln.compiler.sanitizer.twin import Twin
from cukiln.errors import BoundsError
from cukiln.loader.sanitizer.arguments import PointerArgument
from cukiln.loader.sanitizer.source import TwinSource
from cukiln.log import warn
from cukiln.runtime.arguments import dtypes
from cukiln.runtime.launch.settings import LaunchSettings

_PLACES_SHOWN, _CALLS_SHOWN = 5, 12
_FIXES = {
    "out-of-bounds": (
        "correct the index, or guard the access",
        "correct the sizes that the launch gives",
    ),
    "null-pointer": ("pass an array", "have the kernel test the pointer before it uses it"),
    "misaligned-address": (
        "use an offset that is a multiple of the access's size",
        "use a narrower type",
    ),
    "read-only-array": ("pass a writable array", "have the kernel write elsewhere"),
}


class _Victim(NamedTuple):
    """What a fault's address was computed from. `first` is the offset of its item 0, in bytes."""

    name: str | None
    description: str
    shape: tuple[int, ...] | None = None
    item_size: int = 1
    first: int = 0


class Reporter:
    """The messages about one kernel.

    Attributes:
        names: The name of each pointer that the kernel's signature declares.
    """

    def __init__(self, kernel: KernelInfo, names: Mapping[Slot, str], source: TwinSource) -> None:
        self._kernel, self.names, self._source = kernel, names, source
        self._variables = {variable.symbol: variable for variable in source.variables.values()}
        self._reported: set[Hashable] = set()

    def kernel_is_unchecked(self, reason: str) -> None:
        self._warn_once(f"{self._kernel.name} runs unchecked, since {reason}.")

    def may_round_otherwise(self) -> None:
        self._warn_once(
            f"The checks may change how {self._kernel.name} rounds a product that is then added. "
            "Write that with fma() or __fmul_rn() to have the same result either way."
        )

    def before_launch(self, twin: Twin, pointers: Mapping[Slot, PointerArgument]) -> None:
        self.sites_are_unchecked(twin.never_checked)
        for slot in twin.accessed_slots:
            if pointers[slot].is_raw:
                self._warn_once(
                    f"The accesses of {self._kernel.name} through {self._name_of(slot)} are "
                    "unchecked, since that is a raw address. Pass the array itself."
                )

    def sites_are_unchecked(self, sites: Iterable[Site]) -> None:
        if not (new := [site for site in sites if site.instruction not in self._reported]):
            return
        places = dict.fromkeys(_unchecked_line(site, self._source.lines) for site in new)
        shown = list(places)[:_PLACES_SHOWN]
        if more := len(places) - len(shown):
            shown.append(f"{more:,} more, which cukiln compile --sanitize lists")
        warn("\n  ".join([f"Some accesses of {self._kernel.name} are unchecked:", *shown]))
        self._reported.update(site.instruction for site in new)

    def bounds_error(
        self,
        fault: Fault,
        twin: Twin,
        pointers: Mapping[Slot, PointerArgument],
        all_bounds: Sequence[Bounds],
        settings: LaunchSettings,
    ) -> BoundsError:
        site, origin, bounds = (
            twin.sites[fault.site],
            twin.origins[fault.origin],
            all_bounds[fault.origin],
        )
        assert site.access
        pointer = pointers[origin.slot] if origin.slot else None
        victim = self._victim(origin, pointer, bounds, site)
        cause, verb = (
            _cause_of(fault, site, bounds, pointer),
            "writes" if site.may_write else "reads",
        )
        # An access that straddles the end is reported at its first byte outside.
        is_past_end = fault.is_outside and fault.offset >= 0
        byte = max(fault.offset, bounds.size) if is_past_end else fault.offset
        index = None if victim.shape is None else (byte - victim.first) // victim.item_size
        where = {
            "out-of-bounds": "past the end of" if is_past_end else "before the start of",
            "null-pointer": "through",
            "misaligned-address": "a misaligned address in",
            "read-only-array": "to the read-only",
        }[cause]
        target = f"a null pointer{f', {victim.name}' if victim.name else ''}"
        if cause != "null-pointer":
            target = (
                victim.description
                if index is None
                else f"{victim.name}: item {index:,} of {victim.description}"
            )
        place = self._source.lines.place_of(site.function, site.instruction)
        block, thread = (
            _position(fault.block, settings.grid),
            _position(fault.thread, settings.block),
        )
        evidence = [
            *_place_lines(place),
            f"Thread {thread} of block {block} ran {site.instruction.opcode}"
            + _byte_range(fault, site, bounds, has_extent=victim.shape is not None),
            _count_line(fault),
        ]
        is_dynamic = origin.space == "shared" and origin.size is None and is_past_end
        error = BoundsError(
            f"{self._kernel.name} {verb} {where} {target}",
            cause=cause,
            evidence="\n".join(evidence),
            fix=[*["launch it with more shared_bytes"] * is_dynamic, *_FIXES[cause]],
        )
        error.kernel, error.access = self._kernel.name, "write" if site.may_write else "read"
        error.argument, error.index, error.shape = victim.name, index, victim.shape
        error.file, error.line, error.inline_chain = place
        error.block, error.thread, error.count = block, thread, fault.faults
        return error

    def _victim(
        self, origin: Origin, pointer: PointerArgument | None, bounds: Bounds, site: Site
    ) -> _Victim:
        if origin.slot and pointer:
            name = self._name_of(origin.slot)
            if not pointer.array:
                return _Victim(name, name)
            view = pointer.array.view
            description = f"{dtypes.name_of(view.dtype)}{list(view.shape)}"
            item_size, first = dtypes.size_of(view.dtype), view.address - bounds.start
            return _Victim(name, description, view.shape, item_size, first)
        if not origin.name:
            return _Victim(None, "the block's shared memory" if site.has_fallback else "an array")
        if origin.space == "local":
            return _Victim(None, f"the stack frame of {cxx.split_function(origin.owner)[0]}")
        if variable := self._variables.get(origin.name):
            description = f"{variable.dtype}{list(variable.shape)}"
            return _Victim(variable.name, description, variable.shape, DTYPE_SIZES[variable.dtype])
        # PTX declares a variable as bytes, so only the access tells what its items are.
        scalar = site.instruction.modifiers[-1:] if site.instruction.operation != "mbarrier" else ()
        item_size = bits_of(scalar) // 8 or 1
        name = cxx.demangle(origin.name).rpartition("::")[2]
        if origin.space == "param":
            name = name_of_argument(self._kernel, origin.position)
        kind = f"dynamic {origin.space}" if origin.size is None else origin.space
        count = bounds.size // item_size
        description = f"{count:,} {item_size}-byte items in {kind} memory"
        return _Victim(name, description, (count,), item_size)

    def _name_of(self, slot: Slot) -> str:
        return self.names.get(slot) or name_of_argument(self._kernel, slot[0])

    def _warn_once(self, message: str) -> None:
        """A filter may turn the warning into an error, and then every launch is refused."""
        if message not in self._reported:
            warn(message)
            self._reported.add(message)


def _cause_of(fault: Fault, site: Site, bounds: Bounds, pointer: PointerArgument | None) -> str:
    if not fault.is_outside:
        is_forbidden = site.may_write and not bounds.is_writable
        return "read-only-array" if is_forbidden else "misaligned-address"
    is_untraced = bounds == Bounds() and not (fault.origin == UNKNOWN and site.has_fallback)
    is_near_zero = is_untraced and abs(fault.offset + LOWEST_ADDRESS) < LOWEST_ADDRESS
    is_none = pointer and not pointer.address and not pointer.array
    return "null-pointer" if is_none or is_near_zero else "out-of-bounds"


def _byte_range(fault: Fault, site: Site, bounds: Bounds, *, has_extent: bool) -> str:
    text = f" at byte {fault.offset:,} of {bounds.size:,}" if has_extent else ""
    if site.access and not fault.is_outside and bounds.is_writable:
        text += f", which needs an address that is a multiple of {site.access.alignment}"
    return f"{text}."


def _count_line(fault: Fault) -> str:
    if fault.was_stopped:
        return f"After {fault.faults:,} bad accesses, the threads that made them were stopped."
    if fault.faults == 1:
        return "It is the only bad access, and it was not made."
    return f"It is the first of {fault.faults:,} bad accesses, and none was made."


def _place_lines(place: SourcePlace) -> list[str]:
    if not place.file:
        return ["Its line is not known, since the code has no line information."]
    chain = place.inline_chain
    lines = [
        f"{'inlined into' if depth else 'In'} {cxx.without_template_arguments(frame.function)} "
        f"at {frame.file}:{frame.line}"
        for depth, frame in enumerate(chain)
    ]
    if len(lines) > _CALLS_SHOWN:
        lines[_CALLS_SHOWN // 2 : -_CALLS_SHOWN // 2] = ["..."]
    return lines


def _unchecked_line(site: Site, lines: LineFinder) -> str:
    place = lines.place_of(site.function, site.instruction)
    reason = (
        "its pointer does not lead back to an argument"
        if site.access
        else "cukiln cannot tell what it touches"
    )
    text = f"{site.instruction.opcode}: {reason}"
    return f"{place.file}:{place.line}: {text}" if place.file else text


def _position(number: int, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(number // math.prod(shape[:axis]) % shape[axis] for axis in range(3))
