"""Writes the code that carries each tag along at run time, in a register beside its value.

There a tag has 64 bits: the sum of IDs is in the upper half. For a variable outside global memory,
the lower half holds the variable's address, which the host cannot put in the table of bounds.

Each thread has a *frame* on its stack, whose address every function gets as one more parameter.
Tags cross a call through that frame. It also remembers the pointers that the thread has stored on
its stack, each by its place and its value, so that a later load can find the tag again.
"""

from cukiln.compiler.sanitizer.accesses import Address
from cukiln.compiler.sanitizer.flows import Reload, Select, Spill, Sum
from cukiln.compiler.sanitizer.provenance import Analysis, Register
from cukiln.compiler.sanitizer.syntax import Instruction, PtxFunction
from cukiln.compiler.sanitizer.tables import id_of
from cukiln.compiler.sanitizer.writer import PtxWriter

FRAME = "%cukiln_frame"
_SPILLS, _SPILL_BYTES = 32, 16


class TagFrame:
    """The layout of a thread's frame: the spilled pointers, and then a tag for each cell.

    Attributes:
        tables: The constants that the code for tags has needed so far, as declarations.
    """

    def __init__(self, analysis: Analysis) -> None:
        self.spill_bytes = _SPILLS * _SPILL_BYTES * analysis.has_spills
        passings = [each for of_call in analysis.passings.values() for each in of_call]
        tagged = {
            each.in_callee: each for each in passings if analysis.of(*each.in_callee).tag != 0
        }
        self.offsets = {cell: self.spill_bytes + 8 * at for at, cell in enumerate(tagged)}
        self.results = {cell for cell, passing in tagged.items() if passing.is_result}
        self.tables: set[str] = set()
        self.size = self.spill_bytes + 8 * len(tagged)

    def place_of(self, cell: Register) -> str:
        return f"[{FRAME}+{self.offsets[cell]}]"


class TagWriter:
    """Writes one function's code for tags. Call `before` and `after` around each instruction."""

    def __init__(
        self, code: PtxWriter, function: PtxFunction, analysis: Analysis, frame: TagFrame
    ) -> None:
        self._code, self._function, self._analysis, self._frame = code, function, analysis, frame
        self._flows = analysis.flows[function.name].by_instruction
        self._registers: dict[str, str] = {}
        self._reloads: list[tuple[str, str]] = []  # each loaded register, and where it came from

    def tag_of(self, operand: str) -> str:
        """Returns the register that holds an operand's tag, or "0" if it never has one."""
        if self._analysis.of(self._function.name, operand).tag == 0:
            return "0"
        if operand not in self._registers:
            self._registers[operand] = self._code.register("b64")
        return self._registers[operand]

    def enter(self) -> None:
        """Sets the tags of origins and parameters, and clears the others. Write it last."""
        code, name, frame = self._code, self._function.name, self._frame
        if self._function.is_kernel and frame.size:
            code.lines.append(f".local .align 16 .b8 cukiln_tags[{frame.size}];")
            code.add("mov.u64", FRAME, "cukiln_tags")
            for offset in range(0, frame.spill_bytes, _SPILL_BYTES):
                code.add("st.local.v2.b64", f"[{FRAME}+{offset}]", "{0,0}")
        origins = self._analysis.origins
        for operand, tag in self._registers.items():
            if position := self._analysis.roots.get((name, operand)):
                is_global = origins[position].space == "global"
                address = 0 if is_global else code.value(32, "mov.u32", operand)
                code.add("mov.b64", tag, f"{{{address},{id_of(position)}}}")
            elif (name, operand) in frame.offsets and (name, operand) not in frame.results:
                code.add("ld.local.b64", tag, frame.place_of((name, operand)))
            else:
                code.add("mov.b64", tag, 0)

    def leave(self) -> None:
        for cell in sorted(self._frame.results):
            if cell[0] == self._function.name:
                self._code.add("st.local.b64", self._frame.place_of(cell), self.tag_of(cell[1]))

    def before(self, instruction: Instruction) -> None:
        updates = []
        for flow in self._flows.get(instruction, ()):
            if isinstance(flow, Spill):
                self._spill(flow, instruction.guard)
            elif (tag := self.tag_of(flow.result)) != "0":
                updates.append((tag, self._new_tag(flow)))
        for tag, new_tag in updates:  # only now, since a result may also be an operand
            self._code.add("mov.b64", tag, new_tag, guard=instruction.guard)
        for operand, cell, is_result in self._analysis.passings.get(instruction, ()):
            if cell in self._frame.offsets and not is_result:
                self._code.add("st.local.b64", self._frame.place_of(cell), self.tag_of(operand))
        if instruction.operation == "ret":
            self.leave()

    def after(self, instruction: Instruction) -> None:
        code, guard = self._code, instruction.guard
        for operand, cell, is_result in self._analysis.passings.get(instruction, ()):
            if cell in self._frame.offsets and is_result:
                code.add(
                    "ld.local.b64", self.tag_of(operand), self._frame.place_of(cell), guard=guard
                )
        while self._reloads:
            value, location = self._reloads.pop()
            place, key = self._spill_entry(location, value)
            stored_key, tag = code.register("b64"), code.register("b64")
            code.add("ld.local.v2.b64", f"{{{stored_key},{tag}}}", f"[{place}]")
            is_same = code.predicate("setp.eq.b64", stored_key, key)
            code.add("selp.b64", self.tag_of(value), tag, 0, is_same, guard=guard)

    def _new_tag(self, flow: Sum | Select | Reload) -> str:
        code = self._code
        match flow:
            case Sum(_, terms):
                total = "0"
                for operand, factor in terms:
                    if (tag := self.tag_of(operand)) != "0":
                        total = code.value(64, "mad.lo.s64", tag, factor, total)
                return total
            case Select(_, if_true, if_false, predicate):
                return code.value(
                    64, "selp.b64", self.tag_of(if_true), self.tag_of(if_false), predicate
                )
            case Reload(result, address):
                place = self._analysis.of(self._function.name, address.base)
                if pointers := self._analysis.pointers_in(place):
                    return self._from_parameter(
                        flow, self._analysis.sole_origin(place) or 0, pointers
                    )
                if self._analysis.has_spills and self._analysis.may_be_on_stack(place):
                    self._reloads.append((result, self._location(address)))
                return "0"

    def _from_parameter(self, load: Reload, origin: int, pointers: dict[int, int]) -> str:
        """Returns the tag of a word of a kernel's parameter, whose offset is computed."""
        code, table = self._code, f"cukiln_ids_{origin}"
        words = max(pointers) // 8 + 1
        ids = [
            id_of(pointers[8 * word]) if 8 * word in pointers else 0 for word in range(words + 1)
        ]
        self._frame.tables.add(f".const .u32 {table}[{len(ids)}] = {{{', '.join(map(str, ids))}}}")
        start = code.value(32, "cvt.u32.u64", self.tag_of(load.address.base))
        if load.space == "generic":
            start = code.value(64, "cvta.param.u64", code.value(64, "cvt.u64.u32", start))
            start = code.value(32, "cvt.u32.u64", start)
        offset = code.value(32, "sub.s32", self._location(load.address), start)
        word = code.value(32, "min.u32", code.value(32, "shr.u32", offset, 3), words)
        place = code.value(32, "mad.lo.u32", word, 4, code.value(32, "mov.u32", table))
        return code.value(64, "mov.b64", f"{{0,{code.value(32, 'ld.const.u32', f'[{place}]')}}}")

    def _spill(self, store: Spill, guard: str) -> None:
        place = self._analysis.of(self._function.name, store.address.base)
        if (tag := self.tag_of(store.value)) != "0" and self._analysis.may_be_on_stack(place):
            entry, key = self._spill_entry(self._location(store.address), store.value)
            self._code.add("st.local.v2.b64", f"[{entry}]", f"{{{key},{tag}}}", guard=guard)

    def _spill_entry(self, location: str, value: str) -> tuple[str, str]:
        """Returns where the frame remembers a location, and the key that it must have there.

        The low 24 bits of an address on the stack are the same in its local and generic forms.
        """
        code = self._code
        index = code.value(32, "and.b32", location, 8 * (_SPILLS - 1))
        entry = code.value(64, "mad.wide.u32", index, _SPILL_BYTES // 8, FRAME)
        high_bits = code.value(64, "shl.b64", code.value(64, "cvt.u64.u32", location), 40)
        return entry, code.value(64, "xor.b64", value, high_bits)

    def _location(self, address: Address) -> str:
        """Returns a register with the low 32 bits of an address."""
        low = self._code.copy_of(address.base, 32)
        return self._code.value(32, "add.s32", low, address.offset)
