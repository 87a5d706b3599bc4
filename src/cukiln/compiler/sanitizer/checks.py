"""Writes the checks of one stretch of a twin.

A check is a few instructions and no branch: its result is a predicate, under which the access
runs. One branch at the stretch's end is taken if any check failed, and only there is each access
handed to `cukiln_record`. So loads still overlap, and the arithmetic is compiled as it was.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cukiln.compiler.sanitizer.accesses import SPACE_WORDS, MemoryAccess
from cukiln.compiler.sanitizer.extents import ExtentFinder, ExtentOperands, Operand, address_bits
from cukiln.compiler.sanitizer.sites import Site
from cukiln.compiler.sanitizer.syntax import BodyItem, Instruction, Label, integer
from cukiln.compiler.sanitizer.tables import FLAGS_AT, REPORT, SPARE, WIDEST_ACCESS
from cukiln.compiler.sanitizer.writer import PtxWriter

_FEWEST_IN_GROUP = 4
_WIDEST_LOAD = 16


class _Check(NamedTuple):
    """A check that was written. `base` is a copy of the address's register, as it was then.

    `stride` has the bytes from one line of a tile to the next, which must be aligned too.
    """

    base: str
    length: Operand
    stride: str
    extent: ExtentOperands
    passes: str


class _Group:
    """Like reads of shared memory at fixed offsets from one register, which share one check.

    A matrix product has hundreds of those. If one is bad, none of the group reads its own place.
    """

    def __init__(self, reads: Sequence[MemoryAccess]) -> None:
        offsets = [integer(read.address.offset) or 0 for read in reads]
        self.low, self.high = min(offsets), max(offsets) + reads[0].size
        self.check: _Check | None = None
        self.safe_base = ""


class StretchChecks:
    """Writes the checks of one stretch. Give it each instruction and label, and then `finish`."""

    def __init__(
        self,
        code: PtxWriter,
        extents: ExtentFinder,
        sites: Mapping[Instruction, Sequence[Site]],
        stretch: Sequence[BodyItem],
    ) -> None:
        self._code, self._extents, self._sites = code, extents, sites
        self._groups = _groups_in(stretch, sites)
        self._labels = {item.name for item in stretch[1:] if isinstance(item, Label)}
        self._checks: list[tuple[Site, MemoryAccess, _Check]] = []
        self._all_pass = ""
        # While a branch may be skipping the code: its target, and where it stands among the lines.
        self._skip: tuple[str, int] | None = None

    def reach(self, label: Label) -> None:
        if self._skip and self._skip[0] == label.name:
            self._skip = None

    def check(self, instruction: Instruction) -> Instruction:
        """Writes an instruction's checks, and returns the form of it that obeys them."""
        code, passes = self._code, ""
        if instruction.operation == "bra" and instruction.operands[0] in self._labels:
            self._skip = self._skip or (instruction.operands[0], len(code.lines))
        for site in self._sites.get(instruction, ()):
            if not (access := site.access) or (site.is_never_checked and address_bits(access) < 64):
                continue
            if group := self._groups.get(instruction):
                group.check = group.check or self._check_group(site, access, group)
                check = group.check if access.lanes else group.check._replace(length=access.size)
            else:
                check = self._check(site, access, self._length_of(instruction, access))
            self._keep(site, access, check)
            # ptxas turns a short branch into predicates only if it holds none, and then overlaps
            # its loads with those before it.
            stays_plain = site.is_in_fusion or (self._skip and address_bits(access) == 64)
            if group and group.safe_base:
                instruction = _with_address(
                    instruction, access, f"{group.safe_base}+{access.address.offset}"
                )
            elif stays_plain and site.can_redirect:
                instruction = self._redirected(instruction, access, check)
            elif access.lanes:  # the whole warp must run the instruction, or none of it
                passes = code.register("pred")
                code.add("vote.sync.all.pred", passes, check.passes, -1, guard=instruction.guard)
            else:
                passes = code.all_of(passes, check.passes)
        if passes:
            self._give_default_results(instruction, passes)
            instruction = replace(instruction, guard=code.all_of(instruction.guard, passes))
        return instruction

    def finish(self) -> None:
        code = self._code
        for site, _, check in self._checks:
            if site.needs_tag and not site.has_fallback:
                flag = f"[{REPORT}+{FLAGS_AT + site.number}]"
                code.add("st.global.u8", flag, 1, guard=check.extent.is_unknown)
        if not self._checks:
            return
        code.add("bra", done := code.label(), guard=self._all_pass)
        for site, access, (base, length, stride, kept, _) in self._checks:
            extent = kept if site.needs_tag else self._extents.extent_of(site, access)
            bits = address_bits(access)
            address = code.value(bits, f"add.s{bits}", base, access.address.offset)
            place = address, length, extent.start, extent.size, extent.allowed
            excess = self._misalignment(access, base, stride)
            arguments = site.number, extent.origin, excess, *map(code.widened, place)
            code.add("call", "cukiln_record", f"({', '.join(map(str, arguments))})")
        code.lines.append(f"{done}:")

    def _keep(self, site: Site, access: MemoryAccess, check: _Check) -> None:
        """Keeps a check for the stretch's end, where one that was skipped has a length of 0."""
        code = self._code
        start = self._skip[1] if self._skip else len(code.lines)
        if not self._all_pass:
            self._all_pass = code.register("pred")
            code.set_at(start, [self._all_pass], 1)
        code.add("and.pred", self._all_pass, self._all_pass, check.passes)
        if self._skip:
            if isinstance(check.length, int):
                check = check._replace(length=code.value(32, "mov.b32", check.length))
            operands = (
                check.base,
                check.length,
                check.stride,
                *(check.extent if site.needs_tag else ()),
            )
            code.set_at(start, (each for each in operands if isinstance(each, str) and each), 0)
        self._checks.append((site, access, check))

    def _check(self, site: Site, access: MemoryAccess, length: Operand) -> _Check:
        code, bits = self._code, address_bits(access)
        base, offset = code.copy_of(access.address.base, bits, access.space), access.address.offset
        stride = ""
        if tile := access.tile:
            stride = code.value(
                32, "shr.u32", code.value(32, "mul.lo.u32", tile.stride, tile.item_bits), 3
            )
        if access.byte_in_word:
            byte = code.value(bits, f"and.b{bits}", code.copy_of(access.byte_in_word, bits), 3)
            base = code.value(bits, f"add.s{bits}", base, byte)
        extent = self._extents.extent_of(site, access)
        # The offset is added last, so that accesses with one base share the rest of the work.
        distance = code.value(bits, f"sub.s{bits}", base, extent.start)
        distance = code.value(bits, f"add.s{bits}", distance, offset)
        is_all_or_none = isinstance(length, str) and not access.tile and not access.length
        limit = self._extents.limit_of(extent, access, access.size if is_all_or_none else length)
        passes = code.predicate(f"setp.lt.u{bits}", distance, limit)
        if excess := self._misalignment(access, base, stride):
            passes = code.predicate("setp.eq.and.u32", excess, 0, passes)
        if isinstance(length, str):
            passes = code.predicate(f"setp.eq.or.u{bits}", length, 0, passes)
        return _Check(base, length, stride, extent, passes)

    def _misalignment(self, access: MemoryAccess, base: str, stride: str) -> Operand:
        """Returns the low bits that must be zero."""
        if access.alignment == 1:
            return 0
        code, offset = self._code, access.address.offset
        low = base if address_bits(access) == 32 else code.value(32, "cvt.u32.u64", base)
        if not _is_multiple(offset, access.alignment):
            low = code.value(32, "add.s32", low, offset)
        if stride:
            low = code.value(32, "or.b32", low, stride)
        return code.value(32, "and.b32", low, access.alignment - 1)

    def _check_group(self, site: Site, access: MemoryAccess, group: _Group) -> _Check:
        lowest = access._replace(address=access.address._replace(offset=str(group.low)))
        length = self._length_of(site.instruction, lowest._replace(size=group.high - group.low))
        check = self._check(site, lowest, length)
        # Under a predicate, ptxas merges no loads into a vector, and branches around a matrix's.
        # So where the variable has room for all the reads, a failed check sends them there instead.
        low, code = group.low - group.low % _WIDEST_LOAD, self._code
        if group.high - low <= self._extents.least_size(site):
            start = code.value(32, "and.b32", check.extent.start, -_WIDEST_LOAD)
            inside = code.value(32, "sub.s32", start, low)
            group.safe_base = code.value(32, "selp.b32", check.base, inside, check.passes)
        return check

    def _redirected(
        self, instruction: Instruction, access: MemoryAccess, check: _Check
    ) -> Instruction:
        """Returns the instruction with an address that is a harmless one if the check failed."""
        code, base, modifiers = self._code, check.base, instruction.modifiers
        if address_bits(access) < 64:
            base = code.value(64, f"cvta.{access.space}.u64", code.value(64, "cvt.u64.u32", base))
            modifiers = tuple(word for word in modifiers if word not in SPACE_WORDS)
        own = code.value(64, "add.s64", base, access.address.offset)
        own = code.value(64, "and.b64", own, -4) if access.byte_in_word else own
        spare = code.value(64, "mov.u64", f"{SPARE}+{WIDEST_ACCESS * access.is_write}")
        address = code.value(64, "selp.b64", own, spare, check.passes)
        return _with_address(replace(instruction, modifiers=modifiers), access, address)

    def _length_of(self, instruction: Instruction, access: MemoryAccess) -> Operand:
        """Returns the bytes that this thread touches. They are 0 if it makes no access."""
        code, bits = self._code, address_bits(access)
        length: Operand = access.size
        conditions = [instruction.guard]
        if tile := access.tile:
            items = code.value(64, "mad.wide.u32", tile.stride, tile.lines - 1, tile.items_in_line)
            length = code.value(
                64, "shr.u64", code.value(64, "mul.lo.u64", items, tile.item_bits), 3
            )
            length = length if bits == 64 else code.value(32, "cvt.u32.u64", length)
        elif code.is_predicate(skips := access.length.lstrip("!")):
            conditions.append(skips if skips != access.length else f"!{skips}")
        elif access.length:
            length = code.copy_of(access.length, bits)
        if 0 < access.lanes < 32:
            lane = code.value(32, "mov.u32", "%laneid")
            conditions.append(code.predicate("setp.lt.u32", lane, access.lanes))
        for condition in filter(None, conditions):
            length = code.value(bits, f"selp.b{bits}", length, 0, condition)
        return length

    def _give_default_results(self, instruction: Instruction, passes: str) -> None:
        """Makes a skipped read give zero, and a skipped wait for a barrier succeed."""
        code = self._code
        for result in instruction.results:
            # Without a guard, ptxas sees that the register's earlier value is dead.
            is_live = instruction.guard or result in instruction.inputs
            guard = code.all_of(instruction.guard, f"!{passes}") if is_live else ""
            if code.is_predicate(result):
                code.add("mov.pred", result, 1, guard=guard)
            elif (bits := code.bits_of(result)) in (16, 32, 64):
                code.add(f"mov.b{bits}", result, 0, guard=guard)


def _groups_in(
    stretch: Sequence[BodyItem], sites: Mapping[Instruction, Sequence[Site]]
) -> dict[Instruction, _Group]:
    groups: dict[Instruction, _Group] = {}
    runs: dict[tuple[object, ...], dict[Instruction, MemoryAccess]] = {}
    writes, block = Counter[str](), 0
    for item in stretch:
        if not isinstance(item, Instruction) or item.operation == "bra":
            block += not isinstance(item, str)
            continue
        for read in filter(None, map(_groupable_read, sites.get(item, ()))):
            base = read.address.base
            if read.lanes:  # a matrix is a group by itself
                groups[item] = _Group([read])
            else:
                runs.setdefault((block, base, writes[base], read.size, read.alignment), {})[
                    item
                ] = read
        writes.update(item.results)
    for run in runs.values():
        if len(run) >= _FEWEST_IN_GROUP:
            groups |= dict.fromkeys(run, _Group(list(run.values())))
    return groups


def _groupable_read(site: Site) -> MemoryAccess | None:
    if not (access := site.access) or access.space != "shared" or access.is_write:
        return None
    is_whole = not (site.instruction.guard or access.tile or access.byte_in_word)
    return access if is_whole and _is_multiple(access.address.offset, access.alignment) else None


def _with_address(instruction: Instruction, access: MemoryAccess, address: str) -> Instruction:
    operands = list(instruction.operands)
    operands[access.operand] = f"[{address}]"
    return replace(instruction, operands=tuple(operands))


def _is_multiple(offset: str, alignment: int) -> bool:
    number = integer(offset)
    return number is not None and number % alignment == 0
