"""Names the cause of a failed compile."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from cukiln.compiler.attempt import NAME_LIST, Reply
from cukiln.compiler.build import paths_of
from cukiln.compiler.hostcode.libraries import device_library_of
from cukiln.compiler.job import Job
from cukiln.compiler.messages import relocate, relocated
from cukiln.compiler.mirror import no_scratch_space
from cukiln.compiler.usage import without_chatter
from cukiln.errors import (
    CompileError,
    CompilerCrashError,
    CompileTimeoutError,
    Diagnostic,
    Error,
    InputError,
    ToolkitError,
)
from cukiln.targets.target import Target
from cukiln.toolchain.toolkit import install_line

MISHAPS = CompileTimeoutError, CompilerCrashError
REDEFINED = re.compile(
    r'incompatible redefinition of macro "(\w+)"|warning: ["\'](\w+)["\'] (?:macro )?redefined'
)

_MISSING_HEADER = re.compile(
    r'(?:cannot|could not) open source file "([^"]*)"'
    r"|fatal error: (.*): No such file or directory|fatal error: '(.*)' file not found"
)
_IN_THE_PTX = re.compile(r"^ptxas .*, line [0-9]+; (error|fatal)", re.MULTILINE)
_OUT_OF_MEMORY = re.compile(r"(?i)out.of.memory|memory allocation failure|bad_alloc")
_OLD_OR_NEW_HOST = re.compile(r"unsupported (GNU|clang) version.*")


def missing_header(log: str) -> str:
    match = _MISSING_HEADER.search(log)
    return match[match.lastindex or 0] if match else ""


def redefined_defines(job: Job, log: str) -> list[str]:
    given = {name.partition("(")[0] for name, _ in job.request.fixed_defines}
    return [it for it in dict.fromkeys(map("".join, REDEFINED.findall(log))) if it in given]


def explain_failure(
    job: Job, target: Target, reply: Reply, diagnostics: Sequence[Diagnostic]
) -> Error:
    paths = paths_of(job.places, job.request.roots)
    log = relocate(without_chatter(reply.log), paths)
    diagnostics = [relocated(it, paths) for it in diagnostics]
    if error := _not_the_sources_fault(job, reply.failure, log, diagnostics):
        return error
    if redefined := redefined_defines(job, log):  # of which a host preprocessor only warns
        diagnostics = [
            replace(it, severity="error") if it.message.startswith(f'"{redefined[0]}"') else it
            for it in diagnostics
        ]
    errors = [it for it in diagnostics if it.severity == "error"]
    cause, evidence, fix = _cause(job, log, errors)
    summary = f"{job.request.name} does not compile for {target} with CUDA {job.toolkit.version}"
    return compile_error(summary, diagnostics, log, cause, evidence or reply.failure, fix)


def compile_error(
    summary: str,
    diagnostics: Sequence[Diagnostic],
    log: str,
    cause: str,
    evidence: str,
    fix: Sequence[str],
) -> CompileError:
    error = CompileError(summary, cause=cause, evidence=evidence, fix=fix, log=log)
    error.diagnostics = tuple(diagnostics)
    return error


def by_first_error(errors: Sequence[Diagnostic], otherwise: str) -> tuple[str, str, list[str]]:
    """The cause, the evidence and the fix."""
    if not errors:
        return otherwise, "", ["correct the first error in the log"]
    first = errors[0]
    return first.cause or otherwise, first.headline, [first.fix or "correct the first error"]


def _not_the_sources_fault(
    job: Job, failure: str, log: str, diagnostics: Sequence[Diagnostic]
) -> Error | None:
    # The log quotes the source, whose own words must not be taken for the compiler's.
    said = "\n".join(it for it in log.splitlines() if it[:1].strip() and "#error" not in it)
    is_placed = any(it.line and it.severity == "error" for it in diagnostics)
    if failure == "NVRTC_ERROR_INVALID_OPTION" or (
        not is_placed and re.search("Unknown option|unrecognized command", said)
    ):
        hint = "" if job.toolkit.nvcc else ": NVRTC lacks many of nvcc's, and always optimises"
        return InputError(
            f"{'nvcc' if job.toolkit.nvcc else 'NVRTC'} {job.toolkit.version} refuses an option",
            cause="invalid-option",
            evidence=f"Given: {' '.join(job.request.options)}",
            fix=f"correct it or leave it out{hint}",
            log=log,
        )
    if failure == "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE":
        return ToolkitError(
            f"{job.toolkit} cannot load its builtins",
            cause="nvrtc-builtins-missing",
            fix="reinstall that toolkit",
            log=log,
        )
    if job.toolkit.nvcc and (refusal := _OLD_OR_NEW_HOST.search(log)):
        return ToolkitError(
            f"{job.toolkit} does not support {job.toolkit.host_compiler}",
            cause="host-compiler-unsupported",
            evidence=refusal[0],
            fix="name one that it does with NVCC_CCBIN or the option -ccbin",
        )
    if full := re.search(r".*(No space left on device|Disk quota exceeded|File too large)", said):
        return no_scratch_space(full[0])
    if _OUT_OF_MEMORY.search(failure + said):
        return CompilerCrashError(
            "The compiler ran out of memory", cause="compiler-crash", fix="free some", log=log
        )
    return None


def _cause(job: Job, log: str, errors: Sequence[Diagnostic]) -> tuple[str, str, list[str]]:
    if redefined := redefined_defines(job, log):
        macro = redefined[0]
        return (
            "define-redefined",
            f"The source defines {', '.join(redefined)} again, over the value that was given.",
            [
                f"guard the source's definition with #ifndef {macro}",
                f"leave {macro} out of the defines",
            ],
        )
    if missing := missing_header(log):
        return "header-missing", *_missing_header(job, missing)
    if errors and errors[0].file == NAME_LIST:
        return (
            "kernel-not-found",
            f"One of the names ({', '.join(job.request.names)}) is wrong: {errors[0].message}",
            ["spell each as C++ would, with its namespace and template arguments"],
        )
    if errors and (fix := _clash_with_the_toolkit(job, errors[0])):
        return "compile-error", errors[0].headline, [fix]
    return by_first_error(errors, "invalid-ptx" if _IN_THE_PTX.search(log) else "compile-error")


def _clash_with_the_toolkit(job: Job, first: Diagnostic) -> str:
    if job.toolkit.nvcc:
        return ""
    if own := re.match(r'invalid redeclaration of type name "(u?int\w+_t)"', first.message):
        return (
            f"leave out the source's {own[1]}: CUDA's headers declare it, with long long for long"
        )
    if first.file and first.file.startswith(job.system_dirs):
        for name, _ in job.request.defines:
            if name in re.findall(r"\w+", first.excerpt):
                return f"rename the define {name}: the toolkit's header uses that name too"
        if re.search("host function|__host__|execution space", first.message):
            return 'compile with compiler="nvcc": this header of the toolkit\'s has host code'
    return ""


def _missing_header(job: Job, header: str) -> tuple[str, list[str]]:
    searched = [
        folder if os.path.isdir(folder) else f"{folder} (which does not exist)"
        for folder in job.request.roots[1:]
    ]
    evidence = f"{header} is not in {', '.join([*searched, 'the toolkit'])}."
    fix = ["add its folder with include_dirs= or -I"]
    if os.path.isfile(os.path.join(job.request.roots[0], header)):
        fix.insert(0, f'include it as "{header}" from the source itself: it lies beside that')
    if (library := device_library_of(header)) and library.package:
        suffix = "" if job.toolkit.version.major >= 13 else f"-cu{job.toolkit.version.major}"
        fix.insert(0, f"pip install {library.package}{suffix}")
    if job.toolkit.missing_headers:
        evidence += f"\n{job.toolkit} lacks headers: {', '.join(job.toolkit.missing_headers)}."
        fix.append(install_line(max(12, job.toolkit.version.major)))
    return evidence, fix
