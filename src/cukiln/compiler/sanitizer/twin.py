"""Makes the twin of one kernel, as a PTX module with only the code that the kernel reaches."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from importlib.resources import files

from cukiln.compiler.sanitizer import tables
from cukiln.compiler.sanitizer.blocks import fuses_across_iterations
from cukiln.compiler.sanitizer.checks import StretchChecks
from cukiln.compiler.sanitizer.extents import ExtentFinder
from cukiln.compiler.sanitizer.provenance import Analysis
from cukiln.compiler.sanitizer.reach import reach_of
from cukiln.compiler.sanitizer.sites import Site, sites_in
from cukiln.compiler.sanitizer.slots import LaunchFacts, Slot
from cukiln.compiler.sanitizer.stretches import stretches_of
from cukiln.compiler.sanitizer.syntax import (
    BodyItem,
    Instruction,
    Label,
    PtxFunction,
    PtxProgram,
    Variable,
    call_parts,
    with_names_replaced,
)
from cukiln.compiler.sanitizer.tables import BOUNDS, ENTRY, REPORT, SPARE, WIDEST_ACCESS, Limit
from cukiln.compiler.sanitizer.tags import FRAME, TagFrame, TagWriter
from cukiln.compiler.sanitizer.writer import PtxWriter

_REGISTER_LIMITS = re.compile(r"\.(?:maxnreg|minnctapersm)\s+\w+")
_COHERENT = frozenset({"volatile", "relaxed", "acquire", "cv", "cg"})


class Twin:
    """A kernel with a check before each access. Raises UncheckableError if it can have none.

    Args:
        program: The kernel's module.
        symbol: The kernel.
        facts: What is true of its launches.
        is_loaded: Tells whether the loaded module has a global variable. The twin then uses that
            one, through its address in the bounds, and has no copy of its own.

    Attributes:
        origins: What its pointers may point into, in the order of the table of bounds.
        sites: Its accesses.
        compared_origins: The pairs of arguments that it tests for equality.
        limits: The limits that follow the origins in that table.
        constants: The `__constant__` variables that it has a copy of, which the host must fill.
    """

    def __init__(
        self,
        program: PtxProgram,
        symbol: str,
        facts: LaunchFacts,
        is_loaded: Callable[[str], bool],
    ) -> None:
        self._header, self._reach = program.header, reach_of(program, symbol, is_loaded)
        variables, borrowed = self._reach.variables, self._reach.borrowed
        traced = {name: each for name, each in variables.items() if each.space != "global"}
        self._analysis = analysis = Analysis(self._reach.functions, traced | borrowed, facts)
        for function, names in self._reach.mentions.items():
            for name in names:  # an origin is listed once it is asked for
                analysis.of(function, name)
        self.constants = [name for name, each in variables.items() if each.space == "const"]
        sites = (
            site
            for function in self._reach.functions
            for site in sites_in(function.name, analysis, self._knows_shared(function))
        )
        self.sites = [site._replace(number=number) for number, site in enumerate(sites)]
        self.compared_origins = sorted(analysis.compared_origins())
        self.origins = analysis.origins
        self._sites_of: dict[Instruction, list[Site]] = {}
        for site in self.sites:
            self._sites_of.setdefault(site.instruction, []).append(site)
        self._frame = TagFrame(analysis) if any(site.needs_tag for site in self.sites) else None
        self.limits: list[Limit] = []
        self._least_shared = facts.least_shared
        self._bodies = [self._body_of(function) for function in self._reach.functions]

    @property
    def report_bytes(self) -> int:
        return tables.FLAGS_AT + len(self.sites)

    @cached_property
    def never_checked(self) -> list[Site]:
        return [site for site in self.sites if site.is_never_checked]

    @cached_property
    def accessed_slots(self) -> list[Slot]:
        """The pointers among its arguments that it may read or write through."""
        accessed = {self.origins[each].slot for site in self.sites for each in site.origins}
        return sorted(filter(None, accessed))

    @cached_property
    def written_origins(self) -> set[int] | None:
        """The origins in global memory that it may write, or None if it may have other effects."""
        writes = [site for site in self.sites if site.may_write]
        calls_out = any(function.name != "__assertfail" for function in self._reach.external)
        if calls_out or any(site.is_never_checked for site in writes):
            return None
        return {
            each for site in writes for each in site.origins if self.origins[each].space == "global"
        }

    @cached_property
    def may_round_otherwise(self) -> bool:
        """Whether ptxas may fuse its arithmetic otherwise than the kernel's."""
        is_split = any(
            site.access and site.is_in_fusion and not site.can_redirect for site in self.sites
        )
        return is_split or any(map(fuses_across_iterations, self._reach.functions))

    @cached_property
    def may_wait_for_other_blocks(self) -> bool:
        """Whether it reads global memory in a way that can see another block's write."""
        return any(
            site.instruction.operation == "atom"
            or not _COHERENT.isdisjoint(site.instruction.modifiers)
            for site in self.sites
            if site.access and site.access.space in ("global", "generic")
        )

    def ptx(self, most_registers: int | None = None) -> str:
        kernel, *callees = self._reach.functions
        kernel_head = _head(kernel)
        if most_registers:
            kernel_head = f"{_REGISTER_LIMITS.sub('', kernel_head)} .maxnreg {most_registers}"
        callee_heads = [_head(each, *[f".reg .b64 {FRAME}"] * self._has_frame) for each in callees]
        bounds_bytes = tables.limits_offset(len(self.origins)) + 8 * len(self.limits)
        declarations = [
            f".visible .const .align 8 .b8 {BOUNDS}[{bounds_bytes}]",
            f".visible .global .align 8 .b8 {REPORT}[{self.report_bytes}]",
            f".global .align {WIDEST_ACCESS} .b8 {SPARE}[{2 * WIDEST_ACCESS}]",
            *sorted(self._frame.tables if self._frame else ()),
            *self._reach.variables.values(),
            *(f".extern {_head(function)}" for function in self._reach.external),
            *callee_heads,
        ]
        definitions = zip([f".visible {kernel_head}", *callee_heads], self._bodies, strict=True)
        return "\n".join(
            [
                *self._header,
                *(f"{declaration};" for declaration in declarations),
                files(__package__).joinpath("report.ptx").read_text(),
                *(f"{head}\n{{\n{body}\n}}\n" for head, body in definitions),
            ]
        )

    def _knows_shared(self, function: PtxFunction) -> bool:
        shared = [origin for origin in self._analysis.origins if origin.space == "shared"]
        can_name_all = all(origin.owner in ("", function.name) for origin in shared)
        return bool(shared) and can_name_all and not self._reach.uses_reserved_shared

    @property
    def _has_frame(self) -> bool:
        return bool(self._frame and self._frame.size)

    def _body_of(self, function: PtxFunction) -> str:
        code = PtxWriter(function, self._reach.variables | self._reach.borrowed)
        tags = TagWriter(code, function, self._analysis, self._frame) if self._frame else None
        tag_of = tags.tag_of if tags else str
        extents = ExtentFinder(code, self.origins, self.limits, self._least_shared, tag_of)
        for stretch in stretches_of(function, self._sites_of):
            self._write_stretch(stretch, code, extents, tags)
        if tags:
            tags.leave()
        body, code.lines = code.lines, []
        addresses = {
            origin.name: code.value(64, "ld.const.u64", f"[{BOUNDS}+{position * ENTRY.size}]")
            for position, origin in enumerate(self.origins)
            if origin.name in self._reach.borrowed and not function.declaration(origin.name)
        }
        if tags:
            tags.enter()
        text = "\n".join(body)
        return "\n".join(
            [
                *(f"{variable};" for variable in function.locals),
                *[f".reg .b64 {FRAME};"] * (function.is_kernel and self._has_frame),
                *code.declarations(),
                *code.lines,
                with_names_replaced(text, addresses) if addresses else text,
            ]
        )

    def _write_stretch(
        self,
        stretch: list[BodyItem],
        code: PtxWriter,
        extents: ExtentFinder,
        tags: TagWriter | None,
    ) -> None:
        checks = StretchChecks(code, extents, self._sites_of, stretch)
        for item in stretch:
            if isinstance(item, Label):
                checks.reach(item)
            if not isinstance(item, Instruction):
                code.lines.append(f"{item};" if isinstance(item, Variable) else str(item))
                continue
            if item.operation == "setmaxnreg":  # with which ptxas can compile no call
                continue
            if _ends_the_context(item):
                _exit_if_faulted(code, item.guard)
            checked = checks.check(item)
            if tags:
                tags.before(item)
            code.lines.append(str(self._with_frame(checked)))
            if tags:
                tags.after(item)
        checks.finish()

    def _with_frame(self, instruction: Instruction) -> Instruction:
        if instruction.operation != "call" or not self._has_frame:
            return instruction
        _, callee, arguments = call_parts(instruction)
        if callee not in self._analysis.flows:
            return instruction
        before = instruction.operands[: instruction.operands.index(callee) + 1]
        return replace(instruction, operands=(*before, f"({', '.join([*arguments, FRAME])})"))


def _head(function: PtxFunction, *more_parameters: str) -> str:
    results = f"({', '.join(map(str, function.results))}) " if function.results else ""
    parameters = ", ".join([*map(str, function.parameters), *more_parameters])
    kind = ".entry" if function.is_kernel else ".func"
    return f"{kind} {results}{function.name}({parameters}){function.tuning}"


def _ends_the_context(instruction: Instruction) -> bool:
    is_assert = instruction.operation == "call" and call_parts(instruction).callee == "__assertfail"
    return is_assert or instruction.operation == "trap"


def _exit_if_faulted(code: PtxWriter, guard: str) -> None:
    """A skipped access may be why an assertion fails, and the report must survive that."""
    elected = code.value(64, "ld.volatile.global.u64", f"[{REPORT}]")
    code.add("exit", guard=code.all_of(guard, code.predicate("setp.ne.u64", elected, 0)))
