"""Compiles a job with NVRTC."""

import os
import re
from dataclasses import dataclass, replace
from typing import Any

from cukiln.binary.cubin import Cubin
from cukiln.binary.region import Region
from cukiln.compiler import failures, pool, reflection
from cukiln.compiler.build import Output, paths_of
from cukiln.compiler.files import Place
from cukiln.compiler.job import Job
from cukiln.compiler.messages import parse_log, relocate
from cukiln.compiler.mirror import line_directive, mirror
from cukiln.compiler.reflection import Answers, Questions
from cukiln.compiler.request import STRING_SOURCE_NAME
from cukiln.errors import InputError
from cukiln.log import log
from cukiln.targets.target import Target

# NVRTC has no `uint64_t` of its own. These agree with the definitions in `<cuda/std/cstdint>`.
_INTEGERS = {
    f"{sign}int{width}_t": f"{'unsigned' if sign else 'signed'} {base}"
    for sign in ("", "u")
    for width, base in {
        8: "char",
        16: "short",
        32: "int",
        64: "long long",
        "ptr": "long long",
    }.items()
}
_CLASH = re.compile(r"redeclar|already been declared|ambiguous|incompatible with")
_OURS = "<cukiln>"
# NVRTC reads a header of its own before the source, and a define named `T` or `type` would wreck
# it. So only the names that it tests go on the command line, and the prelude has them all.
_FOR_BUILTIN_HEADER = re.compile(r"_|CUDA|NV|NDEBUG")


@dataclass(frozen=True)
class _Attempt:
    """How to run NVRTC. The first attempt is optimistic, and a failure can revise it."""

    target: Target
    questions: Questions
    unsure: str  # why the user's folders are read instead of the mirror
    own_integers: frozenset[str] = frozenset()
    strict_macros: bool = True
    default_device: bool = False


def compile_job(job: Job, deadline: pool.Deadline, keep_sources_in: str | None = None) -> Output:
    request = job.request
    with mirror(job, keep_sources_in) as root:
        compiler = _Compiler(job, root, deadline)
        questions = reflection.first_questions(job.declarations, request.names)
        attempt = _Attempt(job.target, questions, job.unsure)
        while "failure" in (reply := compiler.run(attempt)):
            revised = _revise(job, attempt, reply["log"])
            if revised is None:
                text = relocate(reply["log"], paths_of(compiler.places, request.roots))
                raise failures.explain_failure(job, attempt.target, reply["failure"], text)
            attempt = revised
        if not reply["cubin"]:
            raise InputError(
                "With these options NVRTC makes no cubin",
                cause="invalid-option",
                evidence=f"Given: {' '.join(request.options)}",
                fix="leave out the option that asks for another kind of output",
            )
        cubin = Cubin(Region.of(reply["cubin"]))
        answers = Answers(job.declarations, {it: reply["symbols"][it] for it in request.names})
        answers.add(attempt.questions, reply["symbols"])
        compiler.ask_about_the_rest(attempt, cubin, answers)
    return Output(
        target=str(attempt.target),
        toolkit=str(job.toolkit.version),
        cubin=reply["cubin"],
        ptx=reply["ptx"],
        log=reply["log"],
        places=compiler.places,
        kernels=answers.kernels(cubin),
        variables=answers.variables(cubin),
        unsure=attempt.unsure,
    )


def _revise(job: Job, attempt: _Attempt, text: str) -> _Attempt | None:
    """Another attempt, if cukiln's own additions or its choice of target failed this one."""
    errors = [it for it in parse_log(text) if it.severity == "error"]
    clashes = " ".join(it.message for it in errors if _CLASH.search(it.message))
    own = (set(re.findall(r"\w+", clashes)) & _INTEGERS.keys()) - attempt.own_integers
    missing = failures.MISSING_HEADER.search(text)
    if failures.redefined_defines(job, text):
        return None
    if own:
        log(f"the source declares {', '.join(sorted(own))} itself")
        return replace(attempt, own_integers=attempt.own_integers | own)
    if attempt.strict_macros and failures.REDEFINED.search(text):
        return replace(attempt, strict_macros=False)  # of the source's own: a mere warning
    in_toolkit = (it.message for it in errors if it.file and it.file.startswith(job.system_dirs))
    if not attempt.default_device and any("-default-device" in it for it in in_toolkit):
        log("a toolkit header such as cuda.h declares host functions; taking them for device ones")
        return replace(attempt, default_device=True)
    if missing and missing[1] not in job.spellings and not attempt.unsure:
        return replace(attempt, unsure=f"no scan could foresee that it includes {missing[1]}")
    if attempt.questions and any(it.file in (_OURS, "__nv_name_map") for it in errors):
        log("a name guessed from the text does not compile")
        fewer = attempt.questions.without_those_in(text)
        return replace(attempt, questions=Questions() if fewer == attempt.questions else fewer)
    unsupported = "not supported on .target" in text or failures.NEEDS_SUFFIX.search(text)
    if unsupported and job.may_specialize and not attempt.target.suffix:
        log(f"{attempt.target} lacks an instruction of the source's; trying {attempt.target}a")
        return replace(attempt, target=replace(attempt.target, suffix="a"))
    return None


class _Compiler:
    """NVRTC, set up for one job and its mirror."""

    def __init__(self, job: Job, root: str, deadline: pool.Deadline) -> None:
        self.job, self.root, self.deadline = job, root, deadline
        request = job.request
        self.path = os.path.join(request.roots[0], request.name)
        is_file = request.name != STRING_SOURCE_NAME
        self.shown_as = request.name
        if request.keeps_paths:
            self.shown_as = os.path.realpath(self.path if is_file else root + self.path)
        self.places: dict[str, Place] = {it.shown_as: it.place for it in job.headers}
        if is_file:
            self.places[self.shown_as] = 0, request.name

    def run(self, attempt: _Attempt, *, syntax_only: bool = False) -> dict[str, Any]:
        job = self.job
        root = "" if attempt.unsure else self.root
        # An absolute include would escape the mirror, but NVRTC looks at these stubs first.
        stubs = {
            it: os.fsencode(f'#include "{root}{it}"\n') for it in job.absolute_includes if root
        }
        names = [*job.request.names, *attempt.questions.expressions().values()]
        options = self._options(attempt, root, syntax_only)
        arguments = self._text(attempt, syntax_only), root + self.path, stubs, options, names
        reply: dict[str, Any] = pool.call(
            pool.nvrtc_of(job.toolkit), self.deadline, "compile", *arguments
        )
        reply["log"] = reply["log"].replace(self.root + self.path + '"', self.shown_as + '"')
        return reply

    def ask_about_the_rest(self, attempt: _Attempt, cubin: Cubin, answers: Answers) -> None:
        """Run a syntax-only pass for whatever is still untyped."""
        batches = [answers.still_open(cubin)]
        while batches:
            if not (questions := batches.pop()):
                continue
            log(f"asking in a second pass about {', '.join(questions.guesses + questions.types)}")
            reply = self.run(replace(attempt, questions=questions), syntax_only=True)
            if "failure" not in reply:
                answers.add(questions, reply["symbols"])
            else:  # one question that C++ cannot put must not cost the others their answers
                fewer = questions.without_those_in(reply["log"])
                batches += questions.halves() if fewer == questions else [fewer]

    def _text(self, attempt: _Attempt, syntax_only: bool) -> bytes:
        request = self.job.request
        defines = [f"#define {name} {value}\n" for name, value in request.defines]
        integers = [
            f"#ifndef {name}\ntypedef {base} {name};\n#endif\n"
            for name, base in _INTEGERS.items()
            if name not in attempt.own_integers
        ]
        integers += ["#define __CUKILN_OWN_INTEGERS\n"] if attempt.own_integers else []
        prelude = [*defines, *integers, *(f'#include "{it}"\n' for it in request.pre_includes)]
        # Stating each define again exposes a source that undefined it first, even one that goes
        # on to undefine its own value.
        cleared = [
            f"#ifndef {it}\n#define {it} @\n#endif\n" for it in self.job.undefined_then_defined
        ]
        epilogue = [*cleared, *defines, attempt.questions.epilogue(is_discarded=syntax_only)]
        return b"".join(
            [
                line_directive(_OURS) + os.fsencode("".join(prelude)),
                line_directive(self.shown_as) + request.source + b"\n\n",
                line_directive(_OURS) + os.fsencode("".join(epilogue)),
            ]
        )

    def _options(self, attempt: _Attempt, root: str, syntax_only: bool) -> list[str]:
        request, version = self.job.request, self.job.toolkit.version
        folders = [root + it for it in request.roots[1:]] + list(self.job.system_dirs)
        # Even for PTX: only a real target makes NVRTC check the inline assembly.
        target = replace(attempt.target, virtual=syntax_only)
        switches = {
            "--device-debug": request.debug,
            "--generate-line-info": request.lineinfo and not request.debug,
            "--diag-error=47": attempt.strict_macros and bool(request.defines),
            "--device-as-default-execution-space": attempt.default_device,
            "--std=c++17": version.major < 12 and not any("--std=" in it for it in request.options),
            "--no-cache": version >= (12, 9),  # or NVRTC starts the driver, and can lose its log
            "--fdevice-syntax-only": syntax_only and version >= (12, 4),
        }
        return [
            f"--gpu-architecture={target}",
            *(
                f"--define-macro={name}={value}"
                for name, value in request.defines
                if _FOR_BUILTIN_HEADER.match(name)
            ),
            *(f"--include-path={folder}" for folder in folders),
            *request.options,
            *(switch for switch, is_on in switches.items() if is_on),
        ]
