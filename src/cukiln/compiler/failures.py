"""Names the cause of a failed compile."""

import os
import re
from collections.abc import Sequence

from cukiln.compiler.job import Job
from cukiln.compiler.messages import parse_log
from cukiln.errors import CompileError, Diagnostic, Error, InputError, ToolkitError
from cukiln.targets.target import Target
from cukiln.toolchain.toolkit import install_line

MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "([^"]*)"')
REDEFINED = re.compile(r'incompatible redefinition of macro "(\w+)"')
NEEDS_SUFFIX = re.compile(
    r"(wgmma|tcgen05|setmaxnreg|tensormap\.replace|block_scale|\.kind::|e[23]m[123]x|ue8m0)"
    r".* not supported on \.target 'sm_[0-9]+'"
    r"|Unresolved extern function '__cuda_ptx_\w+_not_supported_before_SM_\w*[0-9][af]_"
)


def redefined_defines(job: Job, log: str) -> list[str]:
    given = {name.partition("(")[0] for name, _ in job.request.defines}
    return [name for name in dict.fromkeys(REDEFINED.findall(log)) if name in given]


def explain_failure(job: Job, target: Target, failure: str, log: str) -> Error:
    """`failure` is NVRTC's name for what went wrong."""
    name = job.request.name
    if failure == "NVRTC_ERROR_INVALID_OPTION" or "Unknown option" in log:
        return InputError(
            f"NVRTC {job.toolkit.version} refuses an option",
            cause="invalid-option",
            evidence=f"Given: {' '.join(job.request.options)}",
            fix="correct it or leave it out: NVRTC lacks many of nvcc's, and always optimises",
            log=log,
        )
    if failure == "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE":
        return ToolkitError(
            f"{job.toolkit} cannot load its builtins",
            cause="nvrtc-builtins-missing",
            fix="reinstall that toolkit",
            log=log,
        )
    diagnostics = parse_log(log)
    cause, evidence, fix = _cause(job, target, log, diagnostics)
    error = CompileError(
        f"{name} does not compile for {target} with CUDA {job.toolkit.version}",
        cause=cause,
        evidence=evidence or failure,
        fix=fix,
        log=log,
    )
    error.diagnostics = diagnostics
    return error


def _cause(
    job: Job, target: Target, log: str, diagnostics: Sequence[Diagnostic]
) -> tuple[str, str, list[str]]:
    first = next((it for it in diagnostics if it.severity == "error"), None)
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
    if missing := MISSING_HEADER.search(log):
        return "header-missing", *_missing_header(job, missing[1])
    if NEEDS_SUFFIX.search(log) and target.number >= 90 and not target.suffix:
        return (
            "needs-suffixed-target",
            "It uses instructions that only an architecture-specific target has.",
            [f"compile for {target}a", "leave the target to cukiln.jit"],
        )
    if first and first.file == "__nv_name_map":
        return (
            "kernel-not-found",
            f"One of the names ({', '.join(job.request.names)}) is wrong: {first.message}",
            ["spell each as C++ would, with its namespace and template arguments"],
        )
    if first and (fix := _clash_with_the_toolkit(job, first, log)):
        return "compile-error", f"{first.file}:{first.line}: {first.message}", [fix]
    place = f"{first.file}:{first.line}: " if first and first.file else ""
    return (
        "compile-error",
        place + first.message if first else "",
        ["correct the first error in the log"],
    )


def _clash_with_the_toolkit(job: Job, first: Diagnostic, log: str) -> str:
    if own := re.match(r'invalid redeclaration of type name "(u?int\w+_t)"', first.message):
        return (
            f"leave out the source's {own[1]}: CUDA's headers declare it, with long long for long"
        )
    if first.file and first.file.startswith(job.system_dirs):
        quoted = log.partition(first.message)[2].split("\n")[1:2]
        for name, _ in job.request.defines:
            if name in re.findall(r"\w+", "".join(quoted)):
                return f"rename the define {name}: the toolkit's header uses that name too"
    return ""


def _missing_header(job: Job, header: str) -> tuple[str, list[str]]:
    searched = [
        folder if os.path.isdir(folder) else f"{folder} (which does not exist)"
        for folder in job.request.roots[1:]
    ]
    evidence = f"{header} is not in {', '.join([*searched, 'the toolkit'])}."
    fix = ["add its folder with include_dirs= or -I", "do without it, if it is a host header"]
    if os.path.isfile(os.path.join(job.request.roots[0], header)):
        fix.insert(0, f'include it as "{header}" from the source itself: it lies beside that')
    if job.toolkit.missing_headers:
        evidence += f"\n{job.toolkit} lacks headers: {', '.join(job.toolkit.missing_headers)}."
        fix.append(install_line(max(12, job.toolkit.version.major)))
    return evidence, fix
