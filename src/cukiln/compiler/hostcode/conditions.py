"""Makes each `#if` that device code depends on come out as under nvcc, or else fail.

A header that is left out defines no macros. Whether a test of one is reached, and whether anything
else defines the macro, only the compiler knows. So the test is rewritten to divide by zero then.
"""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from cukiln.compiler.hostcode import libraries
from cukiln.compiler.hostcode.branches import PLATFORM_MACROS, Conditional, Directive
from cukiln.compiler.hostcode.includes import LeftOut
from cukiln.compiler.hostcode.program import Program, Unit
from cukiln.compiler.hostcode.rewriting import Edit

PLATFORM_DEFINES = "".join(
    f"#define __cukiln{name} {value}\n" for name, value in PLATFORM_MACROS.items()
)

_PLATFORM_MACRO = re.compile(rf"\b({'|'.join(PLATFORM_MACROS)})\b")
_HAS_INCLUDE = re.compile(r"__has_include\s*\(\s*<([^>]+)>")
_INCLUDE_GUARD = re.compile(r"\w+_(H|HH|HPP|CUH|INCLUDED)_*")
_ANY_CODE = re.compile(r"[^\s};]")


class Doubt(NamedTuple):
    """Why a directive may not do as under nvcc, and the preprocessor's test of whether it is so."""

    reason: str
    condition: str = "1"


class Conditions:
    """`macros` are the words of the tests that kept code depends on. `suspects` are the libraries
    whose macros nvcc would have had."""

    def __init__(
        self,
        program: Program,
        words: Set[str],
        cuts: Mapping[Unit, Sequence[Edit]],
        left_out: Mapping[tuple[Unit, Directive], LeftOut],
    ) -> None:
        self._program, self._cuts, self._left_out = program, cuts, left_out
        # How far the cuts before each one reach.
        self._cut_up_to = {
            unit: list(itertools.accumulate((cut.end for cut in each), max, initial=0))
            for unit, each in cuts.items()
        }
        owners = {each.owner for each in left_out.values()}
        self.suspects = [each for each in libraries.libraries() if each.implicit or each in owners]
        self.macros: set[str] = set()
        self._doubts: dict[Unit, dict[Directive, list[Doubt]]] = defaultdict(dict)
        self._idle = [
            (unit, group)
            for unit in program.open_units
            for group in unit.text.conditionals
            if group.tests
        ]
        while found := {each for each in self._idle if self._matters(*each, words)}:
            self._idle = [each for each in self._idle if each not in found]
            for unit, test in ((unit, test) for unit, group in found for test in group.tests):
                self.macros |= self._tested_by(test)
                if doubts := list(self._doubts_about(unit, test)):
                    self._doubts[unit][test] = doubts
        for unit in program.open_units:
            self._doubt_restored_macros(unit, {*words, *self.macros})

    def reason_at(self, unit: Unit, line: int) -> str:
        """Why a directive on that line was made to fail."""
        doubted = self._doubts[unit].items()
        at_the_line = (each for test, each in doubted if unit.text.line_of(test.after_name) == line)
        return next((doubts[0].reason for doubts in at_the_line), "")

    def rewritten_in(self, unit: Unit) -> dict[Directive, str]:
        texts = {test: _guarded(unit, test, doubts) for test, doubts in self._doubts[unit].items()}
        # A check of a host library's version is of no concern to the device code.
        for group in (group for owner, group in self._idle if owner is unit):
            inside = unit.text.directives_between(group.start, group.end)
            errors = [directive for directive in inside if directive.name == "error"]
            if errors and any(any(self._doubts_about(unit, test)) for test in group.tests):
                texts |= dict.fromkeys(errors, "")
        return texts

    def _tested_by(self, test: Directive) -> set[str]:
        return self._program.macros.reach(re.findall(r"\b[A-Za-z_]\w*", test.operand))

    def _doubts_about(self, unit: Unit, test: Directive) -> Iterator[Doubt]:
        for macro in sorted(self._tested_by(test) - PLATFORM_MACROS.keys()):
            is_guard = macro in self._program.macros.definitions and _INCLUDE_GUARD.fullmatch(macro)
            if is_guard or (unit.knows_nvrtc and macro.startswith("__")):
                continue
            for library in (each for each in self.suspects if each.may_define(macro)):
                is_left_out = "1" if library.implicit else f"defined({library.marker})"
                reason = f"device code depends on {macro}, which {library.title} may define"
                yield Doubt(reason, f"({is_left_out} && !defined({macro}))")
        for header in () if unit.knows_nvrtc else _HAS_INCLUDE.findall(test.operand):
            if libraries.host_library_of(header) and f"<{header}>" not in dict(unit.file.includes):
                yield Doubt(f"device code depends on whether <{header}> is installed")

    def _doubt_restored_macros(self, unit: Unit, used: Set[str]) -> None:
        for pragma in unit.text.directives:
            if pragma.name == "pragma" and pragma.operand.startswith("pop_macro"):
                macro = re.findall(r"\w+", unit.text.operand_of(pragma))[-1]
                reason = f"device code depends on {macro}, and NVRTC has no #pragma pop_macro"
                self._doubts[unit] |= {pragma: [Doubt(reason)]} if macro in used else {}

    def _matters(self, unit: Unit, group: Conditional, words: Set[str]) -> bool:
        """Whether its branches hold kept code, or a directive that bears on kept code."""
        inside = unit.text.directives_between(group.start, group.end)
        if any(self._bears_on_code(unit, directive, words) for directive in inside):
            return True
        cuts = self._cuts[unit]
        first, last = (bisect.bisect(cuts, Edit(offset, 0)) for offset in (group.start, group.end))
        position = max(group.start, self._cut_up_to[unit][first])
        for cut in [*cuts[first:last], Edit(group.end, group.end)]:
            if cut.text or _ANY_CODE.search(unit.text.code, position, cut.start):
                return True
            position = max(position, cut.end)
        return False

    def _bears_on_code(self, unit: Unit, directive: Directive, words: Set[str]) -> bool:
        if directive.name in ("define", "undef"):
            return directive.macro in words or directive.macro in self.macros
        if directive.name.startswith("include") and (unit, directive) not in self._left_out:
            header = dict(unit.text.includes)[directive]
            # The lack of a standard header can only fail the compile.
            return header in dict(unit.file.includes) or header[1:-1] not in libraries.stand_ins()
        return directive.name == "pragma" and directive.operand.startswith("pack")


def with_platform(unit: Unit, texts: Mapping[Directive, str]) -> dict[Directive, str]:
    """Adds the directives that name a platform's macro. They get it under another name, since the
    toolkit's headers must not see it. A file that knows of NVRTC is left to NVRTC's own macros."""
    renamed = dict(texts)
    for directive in () if unit.knows_nvrtc else unit.text.directives:
        if _PLATFORM_MACRO.search(directive.operand) and not directive.name.startswith("include"):
            text = texts.get(directive, unit.text.original[directive.start : directive.end])
            renamed[directive] = _PLATFORM_MACRO.sub(r"__cukiln\1", text)
    return renamed


def _guarded(unit: Unit, test: Directive, doubts: Sequence[Doubt]) -> str:
    if test.name == "pragma":
        return "#error NVRTC has no pop_macro"
    operand = test.condition if test.name.endswith("def") else unit.text.operand_of(test)
    keyword = "elif" if test.name == "elif" else "if"
    return f"#{keyword} ({' || '.join(doubt.condition for doubt in doubts)}) ? 1 / 0 : ({operand})"
