"""Takes a job through NVRTC, as it is or without its host code, or says that it needs nvcc."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from cukiln.compiler import failures
from cukiln.compiler.hostcode import blame
from cukiln.compiler.hostcode.aside import SetAside
from cukiln.compiler.hostcode.launches import Launches, find_launches
from cukiln.compiler.hostcode.plain import certain_refusal, plain_job
from cukiln.compiler.hostcode.program import Program
from cukiln.compiler.hostcode.selection import Hints
from cukiln.compiler.job import Job
from cukiln.compiler.refusals import NeedsNvccError, missing_templates, needs_nvcc
from cukiln.errors import CompileError, InputError
from cukiln.log import log

_Result = TypeVar("_Result")

_MOST_REVISIONS = 3


def through_nvrtc(job: Job, compile_: Callable[[Job], _Result]) -> _Result:
    """Raises NeedsNvccError where nvcc would do better."""
    try:
        return _by_either_route(Program(job), compile_)
    except NeedsNvccError:
        raise
    except CompileError as error:
        if blame.is_installed_for_nvcc(header := failures.missing_header(error.log)):
            raise needs_nvcc(error, f"only nvcc finds {header}", error.cause) from None
        if blame.may_be_the_dialect(error):
            raise needs_nvcc(error, "NVRTC is stricter about its C++", error.cause) from None
        raise
    except InputError as error:
        if error.cause == "invalid-option" and error.log:
            raise needs_nvcc(error, "NVRTC refuses one of the options", error.cause) from None
        raise


def _by_either_route(program: Program, compile_: Callable[[Job], _Result]) -> _Result:
    if not (refusal := certain_refusal(program)):
        try:
            return compile_(plain_job(program))
        except CompileError as error:
            if not blame.may_be_host_code(program, error):
                raise
            refusal = "it does not compile as it is"
    log(f"setting the host code of {program.job.request.name} aside: {refusal}")
    return _without_host_code(program, compile_)


def _without_host_code(program: Program, compile_: Callable[[Job], _Result]) -> _Result:
    request = program.job.request
    launches = Launches([], []) if request.names else find_launches(program)
    hints, revisions = Hints(), 0
    while True:
        if launches.unresolved and request.compiler == "auto":
            raise missing_templates(request.name, launches.unresolved)
        aside = SetAside(program, launches, hints)
        try:
            return compile_(replace(aside.job, uninstantiated=tuple(launches.unresolved)))
        except failures.MISHAPS:
            raise
        except CompileError as error:
            revisions, better = revisions + 1, blame.better_hints(aside, error, hints)
            if launches.are_at_fault(error):
                launches = launches.given_up()
            elif better == hints or revisions > _MOST_REVISIONS:
                raise blame.explained(aside, error) from None
            log(f"choosing again what to set aside, after this: {error.evidence}")
            hints = better
