"""Warns once of each thing about a kernel that cannot be checked."""

from collections.abc import Iterable, Mapping

from cukiln.binary.signature import KernelInfo
from cukiln.compiler.sanitizer.sites import Site
from cukiln.compiler.sanitizer.slots import Slot, name_of_slot
from cukiln.compiler.sanitizer.syntax import Instruction
from cukiln.compiler.sanitizer.tables import UNBOUNDED, Bounds
from cukiln.compiler.sanitizer.twin import Twin
from cukiln.errors import listed
from cukiln.loader.sanitizer.source import TwinSource
from cukiln.log import warn

_PLACES_SHOWN = 5


class Notices:
    """The warnings of one kernel.

    A filter may turn a warning into an error. It then does not count as given, so that every such
    launch is refused.
    """

    def __init__(self, kernel: KernelInfo, source: TwinSource) -> None:
        self._kernel, self._source = kernel, source
        self._given: set[str | Slot | Instruction] = set()

    def kernel_is_unchecked(self, reason: str) -> None:
        self._warn_once(f"{self._kernel.name} runs unchecked, since {reason}.")

    def may_round_otherwise(self) -> None:
        self._warn_once(
            f"The checks may change how {self._kernel.name} rounds a product that is then added. "
            "Write that with fma() or __fmul_rn() to have the same result either way."
        )

    def before_launch(self, twin: Twin, pointers: Mapping[Slot, Bounds]) -> None:
        self.sites_are_unchecked(twin.never_checked)
        raw = [slot for slot in twin.accessed_slots if pointers[slot] == UNBOUNDED]
        if new := [slot for slot in raw if slot not in self._given]:
            names = listed(name_of_slot(self._kernel, slot) for slot in new)
            warn(
                f"The accesses of {self._kernel.name} through {names} are unchecked, since a raw "
                "address has no extent. Pass an array in its place."
            )
            self._given.update(new)

    def sites_are_unchecked(self, sites: Iterable[Site]) -> None:
        if not (new := [site for site in sites if site.instruction not in self._given]):
            return
        places = list(dict.fromkeys(map(self._describe, new)))
        if (more := len(places) - _PLACES_SHOWN) > 0:
            places[_PLACES_SHOWN:] = [f"{more:,} more, which cukiln compile --sanitize lists"]
        warn("\n  ".join([f"Some accesses of {self._kernel.name} are unchecked:", *places]))
        self._given.update(site.instruction for site in new)

    def _describe(self, site: Site) -> str:
        place = self._source.lines.place_of(site.function, site.instruction)
        reason = (
            "cannot be traced to an argument" if site.access else "is of a kind that has no check"
        )
        return place.before(f"{site.instruction.opcode} {reason}")

    def _warn_once(self, message: str) -> None:
        if message not in self._given:
            warn(message)
            self._given.add(message)
