"""Tells a fault in the device code from a limit of NVRTC's, which nvcc does not have."""

import glob
import os
import re
from dataclasses import replace

from cukiln.compiler import failures
from cukiln.compiler.hostcode import libraries
from cukiln.compiler.hostcode.aside import SetAside
from cukiln.compiler.hostcode.declarations import mentions
from cukiln.compiler.hostcode.faults import Fault, faults_of
from cukiln.compiler.hostcode.program import Program, Side
from cukiln.compiler.hostcode.selection import Hints
from cukiln.compiler.refusals import needs_nvcc
from cukiln.errors import CompileError, Diagnostic
from cukiln.toolchain.find import roots

_OF_NVRTC = re.compile(r"JIT mode|NVRTC|-default-device|long double")
_OF_GCC = re.compile(
    "|".join(
        [
            r"\(\s*\{",  # a statement as an expression
            r"(return|[=,(])\s*\([\w: ]+\)\s*\{",  # a compound literal
            r"[{,]\s*(\.\w+|\[\w+\])\s*=",  # a designated initializer
            r"\?\s*:[^:]|\d\s+\.\.\.\s|\$\w",  # a ?: b, a range of cases, a dollar in a name
            r'"C"\w|"(PRI|SCN)\w',  # no space after a string
            r"\b(__)?typeof|__builtin_|__attribute__",
        ]
    )
)
# What comes of `int64_t` being `long long`, where nvcc has `long`.
_OF_THE_INTEGERS = re.compile(r"(already been|incompatible with|no instance).*(long|int64_t)", re.S)
_ANNOTATIONS = {"__global__", "__device__"}
# Calls of the device runtime, and the host compiler's keywords and macros.
_OF_NVCC = re.compile(r"cuda[A-Z]\w+|__\w+__|_[A-Z]\w+")
# NVRTC holds to the standard where nvcc follows GCC. Yet such an error may be the source's.
_OF_THE_DIALECT = re.compile(
    r"(?<!type name )(?<!void. )is not (allowed|supported|permitted)|may not|nonstandard"
    r"|does not apply|narrowing|expression must have a constant value|transfer of control"
    r"|pointer to a complete object type"
)
_SYSTEM_FOLDERS = (
    "/usr/local/include /usr/include /usr/include/*-linux-gnu /usr/lib/gcc/*/*/include"
)


def may_be_host_code(program: Program, error: CompileError) -> bool:
    """Whether a compile of the source as it is may have failed for want of nvcc's surroundings."""
    if header := failures.missing_header(error.log):
        return bool(libraries.host_library_of(header) or libraries.device_library_of(header))
    for fault in faults_of(program, error)[:1]:
        message, _, item, name = fault
        said = " ".join([message.message, *message.notes])
        return bool(
            name in libraries.providers()
            or libraries.owner_of(name)
            or libraries.by_key("c").may_define(name)
            or _OF_NVCC.fullmatch(name)
            or (item and not name and (item.side is Side.HOST or item.unit.is_library))
            or (item and item.kind == "using")
            or _is_beyond_nvrtc(program, fault)
            or _OF_THE_INTEGERS.search(said)
        )
    return False


def is_installed_for_nvcc(header: str) -> bool:
    """Whether it lies where only nvcc and its host compiler look."""
    if not header:
        return False
    folders = [folder for pattern in _SYSTEM_FOLDERS.split() for folder in glob.glob(pattern)]
    folders += (f"{root}/include" for root, _ in roots())
    for variable in ("CPATH", "CPLUS_INCLUDE_PATH"):
        folders += filter(None, os.environ.get(variable, "").split(os.pathsep))
    return any(os.path.isfile(os.path.join(folder, header)) for folder in folders)


def may_be_the_dialect(error: CompileError) -> bool:
    errors = (message for message in error.diagnostics if message.severity == "error")
    first = next(errors, None)
    return bool(first and not first.cause and _OF_THE_DIALECT.search(first.message))


def better_hints(aside: SetAside, error: CompileError, hints: Hints) -> Hints:
    """Keeps what was wrongly set aside, and sets aside what need not have been kept."""
    selection, wanted, unwanted = aside.selection, set(hints.wanted), set(hints.unwanted)
    for fault in faults_of(aside.program, error):
        items = selection.names[fault.name]
        if fault.name not in selection.words and any(item.side is not Side.HOST for item in items):
            wanted.add(fault.name)
        elif fault.item in selection.dispensable and _may_go(aside, fault) and fault.item:
            unwanted.add(fault.item.place)
    return Hints(frozenset(wanted), frozenset(unwanted))


def _may_go(aside: SetAside, fault: Fault) -> bool:
    return bool(_limit(aside, fault)) and not _doubted_directive(aside, fault)


def explained(aside: SetAside, error: CompileError) -> CompileError:
    """The error in the user's terms: a name that was set aside is not simply undefined."""
    faults = faults_of(aside.program, error)
    if limit := next((_limit(aside, fault) for fault in faults), ""):
        return needs_nvcc(error, limit)
    reworded = {fault.error: misuse for fault in faults if (misuse := _misuse(aside, fault))}
    if not reworded:
        return error
    diagnostics = [reworded.get(message, message) for message in error.diagnostics]
    errors = [message for message in diagnostics if message.severity == "error"]
    verdict = failures.by_first_error(errors, error.cause)
    return failures.compile_error(error.summary, diagnostics, error.log, *verdict)


def _misuse(aside: SetAside, fault: Fault) -> Diagnostic | None:
    """The error, if device code uses something of the host's, which nvcc does not allow either."""
    error, _, item, name = fault
    if not item or item.side not in (Side.KERNEL, Side.DEVICE) or item.kind != "function":
        return None
    macros = aside.program.macros
    is_probed = {name, name.rpartition("::")[2]} & macros.probed_in(mentions(error.excerpt))
    if (
        is_probed
        or ">::" in error.excerpt
        or "__host__" in macros.reach(item.declaration.specifiers)
    ):
        return None
    declarations = aside.selection.names[name]
    if declarations and all(each.side is Side.HOST for each in declarations):
        kind = declarations[0].kind
        fix = f"declare {name} __device__" + ", or pass it as an argument" * (kind == "variable")
    elif libraries.is_host_object(name):
        kind, fix = "library's", "use pointers, plain structs and printf in device code"
    else:
        return None
    message = f"device code uses the host {kind} {name}"
    return replace(error, message=message, cause="host-name-in-device-code", fix=fix)


def _limit(aside: SetAside, fault: Fault) -> str:
    """Why nvcc might not give this error. Nothing if the fault is the device code's own."""
    error, _, item, name = fault
    if reason := _doubted_directive(aside, fault):
        return reason
    is_unresolved = error.cause == "undefined-symbol"
    if is_unresolved and any(function.name == name for function in aside.selection.prototypes):
        return f"device code calls {name}, which was taken for host code"
    if error.cause or _misuse(aside, fault):
        return ""
    if lack := _lacking_name(aside, fault):
        return lack
    if _is_beyond_nvrtc(aside.program, fault):
        return "it uses C++ that NVRTC does not take"
    if _is_a_librarys_own(aside, fault):
        return f"NVRTC cannot compile {os.path.basename(error.file or '')}"
    if item and item.kind == "unknown" and not item.declaration.specifiers & _ANNOTATIONS:
        return "its host code cannot be told from its device code"
    if item and (
        item.side is Side.HOST
        or (item in aside.selection.dispensable and item.kind == "variable" and name)
    ):
        return f"device code may need {item.name}, which cannot be parted from the host code"
    return ""


def _doubted_directive(aside: SetAside, fault: Fault) -> str:
    return aside.conditions.reason_at(fault.unit, fault.error.line or 0) if fault.unit else ""


def _lacking_name(aside: SetAside, fault: Fault) -> str:
    """Where the error gives no name, any class or foreign name on its line is suspected."""
    names, kept = aside.selection.names, aside.selection.kept
    given = sorted(aside.program.macros.reach([fault.name])) if fault.name else None
    line = mentions(fault.error.excerpt)
    for word in given or [*sorted(line.words & names.classes), *names.foreign(line)]:
        if not kept.isdisjoint(names[word]):
            continue
        if names[word]:
            parts = (part for item in names[word] for part in (item, *item.members))
            foreign = (each for part in parts for each in names.foreign(part.declaration.signature))
            return f"device code needs {word}, which depends on {next(foreign, 'host code')}"
        definers = (each for each in aside.conditions.suspects if each.may_define(word))
        if owner := libraries.owner_of(word) or next(definers, None):
            return f"device code needs {word} of {owner.title}, which NVRTC cannot read"
        if libraries.needs_a_header(word) or _OF_NVCC.fullmatch(word):
            return f"NVRTC's headers lack {word}"
    return ""


def _is_beyond_nvrtc(program: Program, fault: Fault) -> bool:
    """By the message, or by one of GCC's extensions on the line or in a macro that it uses."""
    macros = program.macros.macros_reached(fault.error.excerpt)
    texts = (
        []
        if fault.name and "typeof" not in fault.name
        else [fault.error.excerpt, *(it.body for it in macros)]
    )
    return bool(_OF_NVRTC.search(fault.error.message)) or any(map(_OF_GCC.search, texts))


def _is_a_librarys_own(aside: SetAside, fault: Fault) -> bool:
    """Whether it lies in a library, and does not come of the way that the source uses that."""
    error, unit, _, name = fault
    is_inside = unit.is_library if unit else (error.file or "").startswith(aside.job.system_dirs)
    is_instantiated = any("detected during" in note for note in error.notes)
    is_the_toolkits = bool(name) and not unit
    return is_inside and (is_the_toolkits or not is_instantiated)
