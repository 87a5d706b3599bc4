"""Decides between NVRTC and nvcc.

With `compiler="auto"`, NVRTC goes first. Its refusal is cached as a build would be, so a later
call goes straight on to nvcc's entry.
"""

from collections.abc import Callable
from typing import TypeVar

from cukiln.builder.order import Task
from cukiln.compiler.refusals import TEMPLATES_NEED_NVCC, NeedsNvccError
from cukiln.errors import CompileError, Error, InputError, ToolkitError
from cukiln.log import log
from cukiln.toolchain.toolkit import INSTALL_NVCC

_Result = TypeVar("_Result")

_NO_NVRTC_SUITS = (
    "toolkit-missing",
    "toolkit-lacks-target",
    "driver-older-than-runtime",
    "ptx-newer-than-driver",
)
_ASK_FOR_NVCC = 'compile with compiler="auto" or "nvcc"'


def by_best_route(task: Task, work: Callable[[Task], _Result]) -> tuple[_Result, str, str]:
    """Has `work` try the task with each compiler that it allows, until one is right for it.

    Gives the result, why nvcc was taken if it was, and how to get nvcc if it was not.
    """
    compiler = task.order.compiler
    if compiler == "nvcc":
        return work(_for_nvcc(task)), "nvcc compiled it, as asked", ""
    try:
        return work(task), "", _ASK_FOR_NVCC
    except NeedsNvccError as error:
        if compiler != "auto":
            raise _final(error, _ASK_FOR_NVCC) from None
        refusal: Error = error
        limit = error.limit
    except ToolkitError as error:
        if compiler != "auto" or error.cause not in _NO_NVRTC_SUITS:
            raise
        refusal, limit = error, "no installed NVRTC suits the target and the driver"

    log(f"{task.order.name} needs nvcc: {limit}")
    # NVRTC can still give the other kernels, or a later variant.
    can_do_without = refusal.cause == TEMPLATES_NEED_NVCC or (
        task.order.fallback and isinstance(refusal, NeedsNvccError)
    )
    try:
        result = work(_for_nvcc(task, after_nvrtc=True, is_optional=can_do_without))
        return result, f"nvcc compiled it, since {limit}", ""
    except Error as error:
        if not _is_beyond_nvcc(error, can_do_without):
            raise
        log(f"nvcc cannot be used: {error.summary}")
        fix = _fix_for(error)
    if can_do_without:
        return work(task._replace(order=task.order.with_each(compiler="nvrtc"))), "", fix
    raise (_final(refusal, fix) if isinstance(refusal, NeedsNvccError) else refusal) from None


def _for_nvcc(task: Task, *, after_nvrtc: bool = False, is_optional: bool = False) -> Task:
    from cukiln.compiler.nvcc_requests import for_nvcc

    sources = tuple(for_nvcc(it, like_nvrtc=after_nvrtc) for it in task.order.sources)
    return task._replace(order=task.order._replace(sources=sources, is_optional=is_optional))


def _is_beyond_nvcc(error: Error, can_do_without: bool) -> bool:
    """Whether nvcc never came to judge the source."""
    if isinstance(error, CompileError):
        return can_do_without and error.cause == "header-missing"
    return isinstance(error, ToolkitError) or error.cause == "invalid-option"


def _fix_for(error: Error) -> str:
    if error.cause == "toolkit-missing" and "nvcc" in error.summary:
        return f"install nvcc, which cukiln then uses: {INSTALL_NVCC}"
    problem = (
        error.evidence.partition("\n")[0] if isinstance(error, CompileError) else error.summary
    )
    return f"let nvcc compile it ({problem.rstrip('.')}): {error.fix.splitlines()[0]}"


def _final(refusal: NeedsNvccError, nvcc_fix: str) -> Error:
    """The error for the user, once there is no nvcc to go on to."""
    fields = {"cause": refusal.cause, "evidence": refusal.evidence, "log": refusal.log}
    if refusal.cause == "invalid-option":
        return InputError(refusal.summary, fix=refusal.fix, **fields)
    # A plain error is most likely the source's own, which nvcc would not cure.
    fix = refusal.fix if refusal.cause == "compile-error" else f"{nvcc_fix}\n{refusal.fix}".strip()
    error = CompileError(refusal.summary, fix=fix, **fields)
    error.diagnostics = refusal.diagnostics
    return error
