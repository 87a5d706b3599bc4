"""Lists a kernel's accesses, each with what it can be checked against."""

from collections.abc import Iterator
from typing import NamedTuple

from cukiln.compiler.sanitizer.accesses import MemoryAccess, accesses_of, space_of
from cukiln.compiler.sanitizer.blocks import inside_fusions
from cukiln.compiler.sanitizer.narrowing import Narrower
from cukiln.compiler.sanitizer.provenance import Analysis
from cukiln.compiler.sanitizer.syntax import Instruction


class Site(NamedTuple):
    """A place in the code that touches memory.

    Attributes:
        access: What it touches, or None if that cannot be described.
        number: Its position among the twin's sites.
        is_in_fusion: Whether it should get no predicate, for the reason that `blocks` gives.
        origins: What its address may point into.
        is_fixed: Whether there is one origin, whose bounds the function can get without a tag.
        has_fallback: Whether an address of unknown origin is held to the block's shared memory.
        is_checked: Whether it is expected to be checked every time.
    """

    function: str
    instruction: Instruction
    access: MemoryAccess | None
    number: int = 0
    is_in_fusion: bool = False
    origins: frozenset[int] = frozenset()
    is_fixed: bool = False
    has_fallback: bool = False
    is_checked: bool = False

    @property
    def needs_tag(self) -> bool:
        return bool(self.origins) and not self.is_fixed

    @property
    def may_write(self) -> bool:
        if self.access:
            return self.access.is_write
        return not self.instruction.opcode.startswith(("ld", "tex"))

    @property
    def can_redirect(self) -> bool:
        """Whether it can be sent to a spare place in global memory, in place of being skipped."""
        operation, space = self.instruction.operation, space_of(self.instruction)
        if operation in ("atom", "red"):
            return space != "shared"  # whose generic form has branches
        return operation in ("ld", "ldu", "st") and space != "param"

    @property
    def is_never_checked(self) -> bool:
        return not self.origins and not self.has_fallback


def sites_in(function: str, analysis: Analysis, knows_shared: bool) -> Iterator[Site]:
    """Yields a function's sites. It `knows_shared` if it can name all of the block's memory."""
    flows = analysis.flows[function]
    in_fusions, narrower = inside_fusions(flows.function), Narrower(flows.function)
    for instruction in flows.function.instructions:
        if (accesses := accesses_of(instruction)) is None:
            yield Site(function, instruction, None)
        for access in accesses or ():
            if not flows.place_in_parameter(access.address):
                narrowed = narrower.narrowed(instruction, access)
                site = Site(function, instruction, narrowed, is_in_fusion=instruction in in_fusions)
                yield _traced(site, narrowed, analysis, knows_shared and access.space == "shared")


def _traced(site: Site, access: MemoryAccess, analysis: Analysis, has_fallback: bool) -> Site:
    provenance = analysis.of(site.function, access.address.base)
    sole, origins = analysis.sole_origin(provenance), analysis.origins
    candidates = provenance.origins if provenance.tag is None else {sole} if sole else set()
    possible = frozenset(
        each
        for each in candidates
        if access.space in ("generic", origins[each].space) and not provenance.may_be_rebased
    )
    return site._replace(
        origins=possible,
        is_fixed=bool(sole in possible and origins[sole or 0].owner in ("", site.function)),
        has_fallback=has_fallback,
        is_checked=has_fallback or (bool(possible) and bool(sole or provenance.is_traced)),
    )
