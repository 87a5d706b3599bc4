"""The second route: NVRTC is given the device code alone, in surroundings like nvcc's."""

import re
from dataclasses import replace

from cukiln.compiler.hostcode import conditions, repairs
from cukiln.compiler.hostcode.branches import Directive
from cukiln.compiler.hostcode.conditions import Conditions
from cukiln.compiler.hostcode.includes import Needs
from cukiln.compiler.hostcode.launches import Launches
from cukiln.compiler.hostcode.note import note_on
from cukiln.compiler.hostcode.program import Program, Unit
from cukiln.compiler.hostcode.rewriting import Edit, cuts_for, rewritten
from cukiln.compiler.hostcode.selection import Hints, Selection
from cukiln.compiler.job import File, Job, Prelude, with_files

# NVRTC refuses a function that is only `__host__`, even a prototype.
_NO_HOST = "#undef __host__\n#define __host__\n"
# NVRTC would warn of these.
_HOST_PRAGMA = re.compile(r"GCC (diagnostic|system_header|visibility)|comment\b|(push|pop)_macro\b")


class SetAside:
    """`job` is the one to compile. `selection` and `conditions` say how it came about."""

    def __init__(self, program: Program, launches: Launches, hints: Hints) -> None:
        self.program, self._launches = program, launches.explicit
        instantiations = [*program.job.request.names, *(use.spelling for use in self._launches)]
        self.selection = Selection(program, instantiations, hints)
        self._needs = Needs(self.selection)
        self._cuts = {unit: self._cuts_in(unit) for unit in program.open_units}
        self._left_out = {
            (unit, directive): left_out
            for unit in program.open_units
            for directive, header, path in unit.includes
            if header and not path and (left_out := self._needs.left_out(header[1:-1]))
        }
        self.conditions = Conditions(program, self.selection.words, self._cuts, self._left_out)
        self._mends_pow = bool(program.job.system_dirs) and repairs.calls_the_builtin_pow(
            self.selection
        )
        self.job = self._job()

    def _cuts_in(self, unit: Unit) -> list[Edit]:
        uses = (
            Edit(use.offset, use.offset, use.code) for use in self._launches if use.unit is unit
        )
        return sorted([*cuts_for(unit.items, self.selection), *uses])

    def _job(self) -> Job:
        files = {unit.file: self._file(unit) for unit in self.program.units}
        note = note_on(self.selection, [each.header for each in self._left_out.values()])
        how = ", with the host code set aside" if note else " by nvcc's rules"
        return replace(
            with_files(self.program.job, files),
            prelude=self._prelude(),
            route=f"NVRTC compiled the device code{how}",
            notes=(note,) if note else (),
        )

    def _prelude(self) -> Prelude:
        namespaces = "".join(f"namespace {name} {{}}\n" for name in sorted(self._needs.namespaces))
        headers = self._needs.to_add(self._left_out.values(), self.conditions.macros)
        headers += [repairs.POW_HEADER] if self._mends_pow else []
        text = _NO_HOST + conditions.PLATFORM_DEFINES + namespaces
        return Prelude(
            text, tuple(headers), as_nvcc=True, default_device=True, own_std=self.program.fills_std
        )

    def _file(self, unit: Unit) -> File:
        if unit.is_opaque:
            return repairs.for_newer_cccl(unit.file)
        text = rewritten(unit.text, self._cuts[unit], self._directives(unit))
        text = repairs.with_standard_pow(text) if self._mends_pow else text
        file = replace(unit.file, text=text.encode(errors="surrogateescape"))
        return repairs.with_leading_attributes(file, self.program)

    def _directives(self, unit: Unit) -> dict[Directive, str]:
        """The new text of each directive that needs one."""
        pragmas = (each for each in unit.text.directives if each.name == "pragma")
        texts = {pragma: "" for pragma in pragmas if _HOST_PRAGMA.match(pragma.operand)}
        for directive, _, path in unit.includes:
            if left_out := self._left_out.get((unit, directive)):
                texts[directive] = left_out.replacement
            elif path and self._is_cut(unit, directive) and not self.program.defines_macros(path):
                texts[directive] = ""  # a part of a table or a function that is set aside
        return conditions.with_platform(unit, texts | self.conditions.rewritten_in(unit))

    def _is_cut(self, unit: Unit, directive: Directive) -> bool:
        return any(cut.start <= directive.start < cut.end for cut in self._cuts[unit])
