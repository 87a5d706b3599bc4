"""Links compiled parts into one cubin with nvJitLink."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cukiln.binary import cxx
from cukiln.binary.cubin import Cubin
from cukiln.binary.parameters import by_name, with_types
from cukiln.binary.region import Region
from cukiln.binary.signature import KernelInfo, Kernels, Variables
from cukiln.compiler import failures, placing, pool, usage
from cukiln.compiler.binaries import Binary
from cukiln.compiler.build import Build, Output
from cukiln.compiler.deadline import Deadline
from cukiln.compiler.messages import parse_log
from cukiln.compiler.outline import Outline
from cukiln.compiler.request import Request
from cukiln.compiler.traps import with_cure
from cukiln.errors import Diagnostic
from cukiln.targets.target import Target
from cukiln.toolchain.tools import Assembler

# NVRTC's options that bear on the machine code, which with LTO is made by the linker.
_FOR_LTO = {
    "maxrregcount": "-maxrregcount",
    "ftz": "-ftz",
    "prec-div": "-prec-div",
    "prec-sqrt": "-prec-sqrt",
    "fmad": "-fma",
}
_FAST_MATH = "--ftz=true", "--prec-div=false", "--prec-sqrt=false", "--fmad=true"


class Link(NamedTuple):
    """`parts` are the sources' builds, and `pieces` are all that the linker is given.

    `described` has what PTX says of its kernels, and `accounts` the spills of what is assembled.
    """

    name: str
    linker: Assembler
    target: Target
    options: tuple[str, ...]
    parts: Sequence[Build]
    pieces: Sequence[Binary]
    described: Sequence[KernelInfo]
    accounts: str | None


def options_for(sources: Sequence[Request], pieces: Sequence[Binary]) -> tuple[str, ...]:
    """The sources all have the same."""
    switches = {
        "-lto": any(it.kind == "lto-ir" for it in pieces),
        "-g": any(it.debug for it in sources),
        "-lineinfo": any(it.lineinfo and not it.debug for it in sources),
    }
    passed = _passed_on(sources[0].options) if sources and switches["-lto"] else ()
    return "-no-cache", "-Xptxas=-v", *(it for it, is_on in switches.items() if is_on), *passed


def _passed_on(options: Sequence[str]) -> Iterator[str]:
    is_fast = any(re.fullmatch("--?use_fast_math", it) for it in options)
    settings = {}
    for option in (*(_FAST_MATH if is_fast else ()), *options):
        name, _, value = option.lstrip("-").partition("=")
        if name == "ptxas-options":
            yield from (f"-Xptxas={it}" for it in value.replace(",", " ").split())
        elif name in _FOR_LTO:
            settings[_FOR_LTO[name]] = {"true": "1", "false": "0"}.get(value, value)
    yield from map("=".join, settings.items())


def link(job: Link, deadline: Deadline) -> Output:
    pieces = [(it.kind, it.data, it.name) for it in job.pieces]
    options = [f"-arch={job.target}", *job.options]
    code, log = pool.call(pool.linker_of(job.linker), deadline, "link", pieces, options)
    said = usage.without_chatter(log)
    messages = [with_cure(_placed(it, job.parts), job.target) for it in parse_log(said)]
    errors = [it for it in messages if it.severity == "error"]
    if errors or not code:  # it can report an error, and still give code
        summary = f"{job.name} does not link for {job.target} with {job.linker}"
        raise failures.compile_error(
            summary, messages, said, *failures.by_first_error(errors, "link-error")
        )
    cubin = Cubin(Region.of(code))
    kernels = _kernels(cubin, job)
    if job.accounts is not None:
        kernels = usage.with_spills(kernels, f"{job.accounts}\n{log}", is_linked=True)
    return Output(
        target=str(job.target),
        toolkit=str(job.linker.version),
        cubin=code,
        ptx=b"",
        log=said,
        diagnostics=tuple(messages),
        places={},
        kernels=kernels,
        variables=_variables(cubin, job),
        spots={},
    )


def _kernels(cubin: Cubin, job: Link) -> Kernels:
    """The resources are the linked code's, and the names and types are the parts'."""
    linked = {it.symbol: it for it in cubin.kernels}
    named = {
        name: replace(linked[it.symbol], name=it.name, parameters=it.parameters)
        for part in job.parts
        for name, it in part.kernels.items()
        if it.symbol in linked
    }
    described = {it.symbol: it for it in job.described}
    rest = linked.keys() - {it.symbol for it in named.values()}
    return by_name([with_types(linked[it], described.get(it)) for it in sorted(rest)]) | named


def _variables(cubin: Cubin, job: Link) -> Variables:
    linked = {it.symbol: it for it in cubin.variables}
    named = {name: it for part in job.parts for name, it in part.variables.items()}
    has_binaries = len(job.pieces) > len(job.parts)
    others = cubin.named_variables if has_binaries else {}
    return others | {name: it for name, it in named.items() if it.symbol in linked}


def _placed(message: Diagnostic, parts: Sequence[Build]) -> Diagnostic:
    """The linker names a symbol and a part, and the part's text may show where that is."""
    symbol = re.search(r"'([\w$]+)'", message.message)
    name = cxx.bare_name(cxx.split_function(symbol[1])[0]) if symbol else ""
    inputs = [it for part in parts for it in part._inputs]
    blamed = [
        it for it in inputs if os.path.basename(it.path) in message.message + str(message.file)
    ]
    text = re.sub(r", first defined in .*", "", placing.demangled(message).message)  # often wrong
    message = replace(message, message=text, file=None, line=None)
    for source in (blamed or inputs) if name else ():
        outline = Outline(source.text)
        if line := outline.first_mention(name):
            return replace(message, file=source.path, line=line, excerpt=outline.excerpt(line))
    return message
