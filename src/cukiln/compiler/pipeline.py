"""Compiles a job, with either compiler: the attempts, the signatures and the messages."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from cukiln.binary.cubin import Cubin
from cukiln.binary.region import Region
from cukiln.compiler import failures, nvcc, nvrtc, placing, reflection, usage
from cukiln.compiler.attempt import INTEGERS, NAME_LIST, OURS, Attempt, Reply
from cukiln.compiler.build import Output
from cukiln.compiler.deadline import Deadline
from cukiln.compiler.hostcode.route import through_nvrtc
from cukiln.compiler.job import Job, traced
from cukiln.compiler.messages import IN_PTX, read_messages
from cukiln.compiler.mirror import mirror
from cukiln.compiler.reflection import Answers, Questions
from cukiln.compiler.refusals import template_warning
from cukiln.compiler.traps import NEEDS_SUFFIX
from cukiln.errors import Diagnostic, InputError
from cukiln.log import log

_Result = TypeVar("_Result")

_CLASH = re.compile(r"redeclar|already been declared|ambiguous|incompatible with")
_VERBOSE = re.compile(r"--ptxas-options=(.*[ ,])?(-v|--verbose)\b")


def compile_job(job: Job, deadline: Deadline) -> Output:
    return on_its_route(job, lambda routed: _compile(routed, deadline))


def on_its_route(job: Job, compile_: Callable[[Job], _Result]) -> _Result:
    """Has `compile_` try the forms of a job that its compiler may take."""
    return compile_(job) if job.toolkit.nvcc else through_nvrtc(job, compile_)


def first_attempt(job: Job) -> Attempt:
    questions = reflection.first_questions(job.declarations, job.request.names)
    return Attempt(job.target, questions, job.unsure, precompiles=True)


def _compile(job: Job, deadline: Deadline) -> Output:
    request = job.request
    with mirror(job) as root:
        attempt, reply = settle(job, first_attempt(job), root, deadline)
        cubin = cubin_of(job, attempt, reply)
        answers = Answers(job.declarations, {it: reply.symbols[it] for it in request.names})
        answers.add(attempt.questions, reply.symbols)
        answers.add_plain(cubin, reply.ptx)
        _ask_about_the_rest(job, attempt, root, deadline, cubin, answers)
        lto = b""
        if request.linkage == "lto":  # the cubin has given the signatures, and checked the asm
            for_lto = replace(attempt, stage="lto", questions=Questions(), precompiles=False)
            lto = settle(job, for_lto, root, deadline)[1].code
    kernels = usage.with_spills(answers.kernels(cubin), reply.log, is_linked=bool(request.linkage))
    is_verbose = any(map(_VERBOSE.match, request.options))
    spots = placing.Placer(job, attempt.target).spots(kernels)
    # What is true of a part need not be true once it is linked.
    concerns = () if request.linkage else placing.concerns(kernels, spots)
    templates = job.declarations.templates
    has_kernels = bool(kernels or request.linkage)
    warning = template_warning(
        job.source.shown_as, templates, job.uninstantiated, has_kernels=has_kernels
    )
    notes = *job.notes, *filter(None, [warning])
    return Output(
        target=str(attempt.target),
        toolkit=str(job.toolkit.version),
        cubin=reply.code,
        ptx=reply.ptx,
        lto=lto,
        accounts=usage.accounts(reply.log) if request.linkage else "",
        log=reply.log if is_verbose else usage.without_chatter(reply.log),
        diagnostics=(*_diagnostics(job, attempt, reply, deadline), *concerns, *notes),
        places=job.places,
        kernels=kernels,
        variables=answers.variables(cubin),
        spots=spots,
        unsure=attempt.unsure,
        compiler=job.toolkit.compiler,
        route=job.route,
        templates=templates,
    )


def run(job: Job, attempt: Attempt, root: str, deadline: Deadline) -> Reply:
    compiler = nvcc.run if job.toolkit.nvcc else nvrtc.run
    return compiler(job, attempt, root, deadline)


def settle(job: Job, attempt: Attempt, root: str, deadline: Deadline) -> tuple[Attempt, Reply]:
    """The attempt that works, and its reply. Raises if the fault is the user's."""
    while True:
        reply = run(job, attempt, root, deadline)
        if not reply.failure and not failures.redefined_defines(job, reply.log):
            return attempt, reply
        revised = _revise(job, attempt, reply.log)
        if revised is None:
            diagnostics = _diagnostics(job, attempt, reply, deadline)
            raise failures.explain_failure(job, attempt.target, reply, diagnostics)
        attempt = revised


def cubin_of(job: Job, attempt: Attempt, reply: Reply) -> Cubin:
    cubin = Cubin(Region.of(reply.code)) if reply.code.startswith(b"\x7fELF") else None
    if not cubin or cubin.target.number != attempt.target.number:
        given = [*job.request.options, *(it for _, it in job.toolkit.environment)]
        raise InputError(
            f"With these options the compiler makes no cubin for {attempt.target}",
            cause="invalid-option",
            evidence=f"Given: {' '.join(given)}",
            fix="leave out the option that asks for another target or kind of output",
        )
    return cubin


def _revise(job: Job, attempt: Attempt, text: str) -> Attempt | None:
    """Another attempt, if cukiln's own additions or its choice of target failed this one."""
    errors = [it for it in read_messages(text) if it.severity == "error"]
    missing = failures.missing_header(text)
    if failures.redefined_defines(job, text):
        return None
    if not job.toolkit.nvcc and (revised := _revise_for_nvrtc(job, attempt, text, errors)):
        return revised
    if missing and missing not in job.spellings and not attempt.unsure:
        return replace(attempt, unsure=f"no scan could foresee that it includes {missing}")
    if attempt.questions and errors and errors[0].file in (OURS, NAME_LIST):
        log(f"a name guessed from the text does not compile: {errors[0].message}")
        fewer = attempt.questions.without_those_in(text)
        return replace(attempt, questions=Questions() if fewer == attempt.questions else fewer)
    if errors and attempt.questions.could_make_ambiguous(errors[0].message):
        log(f"a name guessed from the text may be in the way: {errors[0].message}")
        return replace(attempt, questions=Questions())
    unsupported = "not supported on .target" in text or NEEDS_SUFFIX.search(text)
    if unsupported and job.may_specialize and not attempt.target.suffix:
        log(f"{attempt.target} lacks an instruction of the source's; trying {attempt.target}a")
        return replace(attempt, target=replace(attempt.target, suffix="a"))
    return None


def _revise_for_nvrtc(
    job: Job, attempt: Attempt, text: str, errors: list[Diagnostic]
) -> Attempt | None:
    clashes = " ".join(it.message for it in errors if _CLASH.search(it.message))
    if own := (set(re.findall(r"\w+", clashes)) & INTEGERS.keys()) - attempt.own_integers:
        log(f"the source declares {', '.join(sorted(own))} itself")
        return replace(attempt, own_integers=attempt.own_integers | own)
    if attempt.strict_macros and failures.REDEFINED.search(text):
        return replace(attempt, strict_macros=False)  # of the source's own: a mere warning
    in_toolkit = (it.message for it in errors if it.file and it.file.startswith(job.system_dirs))
    if not (attempt.default_device or job.prelude.default_device) and any(
        "-default-device" in it for it in in_toolkit
    ):
        log("a toolkit header such as cuda.h declares host functions; taking them for device ones")
        return replace(attempt, default_device=True)
    return None


def _ask_about_the_rest(
    job: Job, attempt: Attempt, root: str, deadline: Deadline, cubin: Cubin, answers: Answers
) -> None:
    """Run a syntax-only pass for whatever is still untyped."""
    batches = [answers.still_open(cubin)]
    while batches:
        if not (questions := batches.pop()):
            continue
        log(f"asking in a second pass about {', '.join(questions.guesses + questions.types)}")
        reply = run(job, replace(attempt, questions=questions, stage="syntax"), root, deadline)
        if not reply.failure:
            answers.add(questions, reply.symbols)
        else:  # one question that C++ cannot put must not cost the others their answers
            fewer = questions.without_those_in(reply.log)
            batches += questions.halves() if fewer == questions else [fewer]


def _diagnostics(
    job: Job, attempt: Attempt, reply: Reply, deadline: Deadline
) -> tuple[Diagnostic, ...]:
    """ptxas names lines of the PTX. A second compile, with line information, names the source's.

    A quick one finds the same faults as a rule, in a small part of the time. Only an error is
    worth a full one, and neither may cost the user the first compile's own message.
    """
    placer = placing.Placer(job, attempt.target)
    messages = read_messages(reply.log)
    tries = [True] if job.can_be_quick else []
    for quick in dict.fromkeys([*tries, job.request.quick]) if reply.failure else tries:
        if not any(it.file == IN_PTX for it in messages):
            break
        log(f"compiling {'quickly ' if quick else ''}again, for the lines of ptxas's messages")
        twin = traced(job, quick=quick)
        try:
            with mirror(twin) as root:
                again = run(
                    twin, replace(attempt, questions=Questions(), precompiles=False), root, deadline
                )
        except failures.MISHAPS:
            break
        messages = placer.traced_to_source(messages, twin, again)
    return placer.finished(messages)
