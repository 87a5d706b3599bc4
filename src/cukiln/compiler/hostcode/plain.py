"""The first route: NVRTC is given the source as it is."""

import os
import re
from dataclasses import replace

from cukiln.compiler.hostcode import libraries
from cukiln.compiler.hostcode.includes import stand_ins_for
from cukiln.compiler.hostcode.program import Item, Program, Side, flattened
from cukiln.compiler.hostcode.repairs import with_leading_attributes
from cukiln.compiler.job import Job, Prelude, with_files

# The toolkit's headers that declare host functions, which NVRTC must take for device ones.
_DECLARE_HOST_FUNCTIONS = {"cuda.h", "cudaTypedefs.h"}
_LAUNCH_OR_MAIN = re.compile(r"<<<|^int\s+main\s*\(", re.MULTILINE)


def plain_job(program: Program) -> Job:
    default_device = bool(program.certain_headers & _DECLARE_HOST_FUNCTIONS)
    repaired = {
        unit.file: with_leading_attributes(unit.file, program) for unit in program.open_units
    }
    return replace(
        with_files(program.job, repaired),
        prelude=Prelude(
            headers=_implicit_headers(program),
            default_device=default_device,
            own_std=program.fills_std,
        ),
        route="NVRTC compiled the source as it is",
    )


def may_need_headers(job: Job) -> bool:
    """Whether a route may add one of the toolkit's or a stand-in, though the source includes none.

    If so, they belong in its key. Most sources are spared that, since it slows a cache hit.
    """
    program = Program(job)
    has_host_code = any(item.side is Side.HOST for item in program.items) or certain_refusal(
        program
    )
    return bool(has_host_code or _implicit_headers(program))


def _implicit_headers(program: Program) -> tuple[str, ...]:
    """For the names that nvcc's own headers bring in, unless the source has one of its own."""
    wanted = [] if program.job.request.libraries else stand_ins_for(program.words)
    return tuple(
        header.path
        for header in wanted
        if header.path not in program.certain_headers and not header.path.startswith("thrust/")
        if header.names.isdisjoint(program.declared_names)
    )


def certain_refusal(program: Program) -> str:
    """Why NVRTC cannot take the source as it is, if that shows without a wasted compile."""
    text, request = program.source.text, program.job.request
    for header in sorted(program.certain_headers):
        if _is_refused(header, program.job):
            return f"it includes {header}"
    for match in _LAUNCH_OR_MAIN.finditer(text.code):
        is_launch = match[0] == "<<<"  # which a kernel may have too, if it is linked
        if text.is_certain(match.start()) and not (is_launch and request.linkage):
            return "it launches a kernel" if is_launch else "it has a main"
    if request.defaults_to_device or program.certain_headers & _DECLARE_HOST_FUNCTIONS:
        return ""
    if any(unit.is_library and unit.is_certain for unit in program.units):
        return "CuTe has functions that are not marked as device code"
    items = (each for item in program.items for each in (item, *flattened(item.members)))
    unmarked = next(filter(_is_unmarked_function, items), None)
    return f"{unmarked.name} is not marked as device code" if unmarked else ""


def _is_refused(header: str, job: Job) -> bool:
    if any(os.path.isfile(f"{folder}/{header}") for folder in job.request.libraries):
        return False
    if libraries.host_library_of(header):
        return not header.startswith("cub/")  # the newer releases let NVRTC read some of these
    return bool(libraries.device_library_of(header)) and (libraries.STAND_INS / header).exists()


def _is_unmarked_function(item: Item) -> bool:
    is_definition = item.kind == "function" and item.declaration.body is not None
    is_certain = is_definition and item.unit.is_certain and item.unit.text.is_certain(item.offset)
    return is_certain and item.side in (Side.HOST, Side.EITHER)
