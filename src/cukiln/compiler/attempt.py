"""One run of a compiler on a job: how it is asked, and the text that it is given."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from cukiln.compiler.job import Job
from cukiln.compiler.mirror import line_directive
from cukiln.compiler.reflection import Questions
from cukiln.targets.target import Target

OURS = "<cukiln>"
NAME_LIST = "__nv_name_map"  # the file that NVRTC blames for a wrong name
# NVRTC has no `uint64_t` of its own. These agree with the definitions in `<cuda/std/cstdint>`.
INTEGERS = {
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
_FOR_BUILTIN_HEADER = re.compile(r"_|CUDA|NV|NDEBUG")


@dataclass(frozen=True)
class Attempt:
    """The first attempt is optimistic, and a failure can revise it.

    `stage` is `syntax` for the answers to `questions` alone, and `lto` for LTO IR.
    """

    target: Target
    questions: Questions = field(default_factory=Questions)
    unsure: str = ""  # why the user's folders are read instead of the mirror
    stage: Literal["cubin", "syntax", "lto"] = "cubin"
    own_integers: frozenset[str] = frozenset()
    strict_macros: bool = True
    default_device: bool = False
    precompiles: bool = False  # whether NVRTC may make and use a precompiled header
    trace_in: str = ""  # a folder for the compiler's account of its time


@dataclass(frozen=True)
class Reply:
    """`code` is the cubin or LTO IR. `symbols` has each name expression's mangled name."""

    log: str
    failure: str = ""
    ptx: bytes = b""
    code: bytes = b""
    symbols: Mapping[str, str] = field(default_factory=dict)


def early_defines(job: Job) -> Iterator[str]:
    """The compiler reads headers of its own before the source, and a define named `T` or `type`
    would wreck them. So only the names that they test go on the command line."""
    return (f"{name}={it}" for name, it in job.request.defines if _FOR_BUILTIN_HEADER.match(name))


def before_source(job: Job, prelude: str = "") -> bytes:
    """The defines, the compiler's own additions, and the headers that options include."""
    includes = (f'#include "{it}"\n' for it in job.request.pre_includes)
    text = os.fsencode("".join([*_defines(job), prelude, *includes]))
    return line_directive(OURS) + text + line_directive(job.source.shown_as)


def after_source(job: Job, epilogue: str) -> bytes:
    # Stating each define again exposes a source that undefined it first, even one that goes on to
    # undefine its own value.
    cleared = [f"#ifndef {it}\n#define {it} @\n#endif\n" for it in job.undefined_then_defined]
    restated = [] if job.request.may_redefine else _defines(job)
    return b"\n\n" + line_directive(OURS) + os.fsencode("".join([*cleared, *restated, epilogue]))


def _defines(job: Job) -> list[str]:
    return [f"#define {name} {value}\n" for name, value in job.request.defines]
