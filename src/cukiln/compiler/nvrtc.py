"""Runs NVRTC on a job."""

import os
from dataclasses import replace
from typing import Any, NamedTuple

from cukiln.compiler import pool, precompiled
from cukiln.compiler.attempt import (
    INTEGERS,
    Attempt,
    Reply,
    after_source,
    before_source,
    early_defines,
)
from cukiln.compiler.deadline import Deadline
from cukiln.compiler.job import Job
from cukiln.compiler.mirror import line_directive, scratch_folder
from cukiln.compiler.nvrtc_options import for_nvrtc
from cukiln.compiler.worker import MIRROR
from cukiln.log import log


class _Call(NamedTuple):
    """The arguments of the worker's `compile`."""

    source: bytes
    path: str
    stubs: dict[str, bytes]
    options: list[str]
    names: list[str]


def run(job: Job, attempt: Attempt, mirror: str, deadline: Deadline) -> Reply:
    split = precompiled.split_source(job) if attempt.precompiles and not attempt.unsure else None
    # A precompiled header only serves the options that made it, so its paths must not vary.
    root = "" if attempt.unsure else MIRROR if split and job.headers else mirror
    # A type from an unnamed namespace needs the definition, but that would add kernels.
    answer = "template <class> __global__ void __cukiln_answer()"
    answer += " {}" if attempt.stage == "syntax" else ";"
    before = before_source(job, _prelude(job, attempt))
    after = after_source(job, attempt.questions.epilogue(answer))
    call = _Call(
        source=before + job.source.text + after,
        path=root + job.source.path,
        # An absolute include would escape the mirror, but NVRTC looks at these stubs first.
        stubs={it: os.fsencode(f'#include "{root}{it}"\n') for it in job.absolute_includes if root},
        options=_options(job, attempt, root),
        names=[*job.request.names, *attempt.questions.expressions().values()],
    )
    if split:
        rest = line_directive(job.source.shown_as, split.line) + split.rest + after
        fields = _with_header(job, call, before + split.head + b"\n", rest, mirror, deadline)
    else:
        fields = pool.call(pool.nvrtc_of(job.toolkit), deadline, "compile", *call)
    reply = Reply(**fields)
    return replace(reply, log=reply.log.replace(f'{call.path}"', f'{job.source.shown_as}"'))


def _with_header(
    job: Job, call: _Call, preamble: bytes, rest: bytes, mirror: str, deadline: Deadline
) -> Any:
    """NVRTC precompiles nothing after a #line in the main file. So the preamble is a header."""
    name = os.path.join(os.path.dirname(call.path), "__cukiln_preamble.h")
    source = os.fsencode(f'#include "{name}"\n#pragma nv_hdrstop\n') + rest
    call = call._replace(source=source, stubs=call.stubs | {name: preamble})
    key, tool = precompiled.key_of(job, preamble, call.options), pool.nvrtc_of(job.toolkit)
    with scratch_folder() as scratch:
        arguments = key, preamble, mirror if job.headers else "", scratch, call._asdict()
        outcome, fields = pool.call(tool, deadline, "compile_with_header", *arguments, affinity=key)
    log(f"precompiled header {key[:12]}: {outcome}")
    return fields


def _prelude(job: Job, attempt: Attempt) -> str:
    prelude = job.prelude
    lines = ["#define __CUKILN_AS_NVCC"] if prelude.as_nvcc else []
    lines += ["#define __CUKILN_OWN_STD"] if prelude.own_std else []
    lines += ["#define __CUKILN_OWN_INTEGERS"] if attempt.own_integers else []
    for name, base in INTEGERS.items():
        if name not in attempt.own_integers:
            base = base.replace("long long", "long") if prelude.as_nvcc else base
            lines.append(f"#ifndef {name}\ntypedef {base} {name};\n#endif")
    lines += [prelude.text, *(f"#include <{header}>" for header in prelude.headers)]
    return "\n".join(lines) + "\n"


def _options(job: Job, attempt: Attempt, root: str) -> list[str]:
    request, version, stage = job.request, job.toolkit.version, attempt.stage
    first = len(request.libraries)
    folders = [root + it for it in request.roots[1:]]
    folders = [*job.system_dirs[:first], *folders, *job.system_dirs[first:]]
    # Even for PTX: only a real target makes NVRTC check the inline assembly.
    target = replace(attempt.target, virtual=stage == "syntax")
    given = for_nvrtc(request.options)
    default_device = attempt.default_device or job.prelude.default_device
    switches = {
        "--device-debug": request.debug,
        "--generate-line-info": request.lineinfo and not request.debug,
        "--Ofast-compile=mid": request.quick,
        "--relocatable-device-code=true": bool(request.linkage) and stage != "lto",
        "-dlto": stage == "lto",
        "--ptxas-options=-v": stage == "cubin",
        "--diag-error=47": attempt.strict_macros and bool(request.fixed_defines),
        "--device-as-default-execution-space": default_device and not request.defaults_to_device,
        "--device-int128": not any(it.endswith("-device-int128") for it in given),
        "--std=c++17": version.major < 12 and not any("--std=" in it for it in given),
        "--no-cache": version >= (12, 9),  # or NVRTC starts the driver, and can lose its log
        "--fdevice-syntax-only": stage == "syntax" and version >= (12, 4),
        # Not --fdevice-time-trace as well: with it, 12.9 and 13.5 can crash on CUB.
        f"--time={attempt.trace_in}/times.csv": bool(attempt.trace_in) and version >= (12, 1),
    }
    return [
        f"--gpu-architecture={target}",
        *(f"--define-macro={it}" for it in early_defines(job)),
        *(f"--include-path={folder}" for folder in folders),
        *given,
        *(switch for switch, is_on in switches.items() if is_on),
    ]
