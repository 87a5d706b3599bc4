"""Builds what a sanitized kernel needs: its twin's machine code, and a build with source lines."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from cukiln.builder.plan import build_module
from cukiln.builder.ptx import assemble_locally, assemblers_for
from cukiln.builder.ptx_options import ptx_options_of
from cukiln.builder.request import BuildRequest
from cukiln.compiler.assembly.options import PtxOptions, latest_ptx_options
from cukiln.compiler.build import Build
from cukiln.compiler.deadline import NO_DEADLINE
from cukiln.compiler.sanitizer.accesses import accesses_of
from cukiln.compiler.sanitizer.lines import LineFinder, SourcePlace
from cukiln.compiler.sanitizer.slots import declared_facts
from cukiln.compiler.sanitizer.syntax import Instruction, PtxProgram, UncheckableError
from cukiln.compiler.sanitizer.twin import Twin
from cukiln.errors import InputError, LoadError
from cukiln.log import warn
from cukiln.targets.facts import Version
from cukiln.targets.target import Target, parse_target


class Coverage(NamedTuple):
    """How many of a build's accesses its twins check, and the place and opcode of each other."""

    checked: int
    unchecked: list[tuple[SourcePlace, str]]


def build_with_lines(request: BuildRequest, build: Build) -> Build:
    """Repeats a build with line information."""
    module = request.module.with_only_variant(build.variant)._replace(budget=None)
    module = module.with_sources(lineinfo=True)
    return build_module(
        BuildRequest(
            module, request.target, request.timeout, quiet=True, on_demand=request.on_demand
        )
    )


def options_for_twin(ptx: str, options: PtxOptions) -> PtxOptions:
    """Keeps the assembler's options that bear on results. A twin has no debug information."""
    is_for_debugger = ", debug" in ptx.partition(".address_size")[0] and not options.lineinfo
    level = 0 if options.debug or is_for_debugger else options.level
    return replace(options, max_registers=None, lineinfo=False, debug=False, level=level)


def options_of_build(request: BuildRequest, build: Build) -> PtxOptions:
    return latest_ptx_options(ptx_options_of(request.module, build))


def assemble_twin(
    ptx: str, target: Target, options: PtxOptions, toolkit: Version | None
) -> bytes | None:
    """Assembles with the release nearest to the `toolkit` that made the kernel's own code.

    Returns None if no assembler of that major release reads the PTX.
    """
    tools = (
        tool
        for tool in assemblers_for(target.number, "")
        if toolkit and toolkit <= tool.version and toolkit.major == tool.version.major
    )
    tool = min(tools, key=lambda tool: tool.version, default=None)
    with assembly_errors_as_reasons():
        return assemble_locally(tool, ptx, target, options, NO_DEADLINE).cubin if tool else None


@contextlib.contextmanager
def assembly_errors_as_reasons() -> Iterator[None]:
    try:
        yield
    except (InputError, LoadError) as error:
        evidence = error.evidence.partition("\n")[0] or error.summary
        raise UncheckableError(f"its twin cannot be assembled: {evidence}") from None


def coverage_of(request: BuildRequest, build: Build) -> Coverage:
    """Makes and caches each kernel's twin. An access that several kernels share counts once."""
    if not build.ptx:
        raise InputError(
            "Linked code cannot be sanitized",
            cause="no-ptx",
            evidence="The checks are added to PTX, and linked code has none.",
            fix="include the sources in one file, and compile that without lto",
        )
    program, target = PtxProgram(build.ptx), parse_target(build.target)
    options = options_for_twin(build.ptx, options_of_build(request, build))
    accesses: set[tuple[str, Instruction]] = set()
    unchecked: set[tuple[str, Instruction]] = set()
    for kernel in {kernel.symbol: kernel for kernel in build.kernels.values()}.values():
        try:
            twin = Twin(program, kernel.symbol, declared_facts(kernel), lambda _: True)
            real_target = Target(target.number, target.suffix)
            assemble_twin(twin.ptx(), real_target, options, Version.parse(build.toolkit))
        except UncheckableError as reason:
            warn(f"{kernel.name} would run unchecked, since {reason}.")
            unchecked.update(
                (kernel.symbol, instruction)
                for instruction in program.functions[kernel.symbol].instructions
                if instruction.operation == "call"
                or (accesses_of(instruction) != [] and "param" not in instruction.modifiers)
            )
            continue
        for site in twin.sites:
            (accesses if site.is_checked else unchecked).add((site.function, site.instruction))
    lines = LineFinder(build.ptx, program, lambda: build_with_lines(request, build))
    in_order = sorted(unchecked, key=lambda access: access[1].line)
    return Coverage(
        len(accesses - unchecked),
        [(lines.place_of(function, each), each.opcode) for function, each in in_order],
    )
