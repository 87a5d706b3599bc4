"""Small edits to device code, where NVRTC would read it otherwise than nvcc does."""

import re
from collections.abc import Iterator
from dataclasses import replace

from cukiln.compiler.hostcode.program import Program
from cukiln.compiler.hostcode.rewriting import Edit, blank, spliced
from cukiln.compiler.hostcode.selection import Selection
from cukiln.compiler.job import File
from cukiln.compiler.lexing import closing, masked

POW_HEADER = "cukiln/pow.h"

_POW = re.compile(r"(?<![\w.:>])(?:::)?(pow)(?=\s*\()")
_ATTRIBUTES = frozenset({"__attribute__", "__align__"})
_CLASS_HEAD = re.compile(r"\b(?:struct|class|union)\b(?=(?:\s*__\w+__\s*\([^;{}]*\))?[^;{}()=]*$)")
_FORWARD_DECLARATION = b"\ntemplate <class... _Tp>\nstruct tuple_size;"


def calls_the_builtin_pow(selection: Selection) -> bool:
    is_own = any(item.name == "pow" for item in selection.kept)
    return "pow" in selection.words and not is_own and "pow" not in selection.program.declared_names


def with_standard_pow(text: str) -> str:
    """`POW_HEADER` says why."""
    calls = _POW.finditer(masked(text))
    return spliced(text, (Edit(*call.span(1), "__cukiln_pow") for call in calls))


def with_leading_attributes(file: File, program: Program) -> File:
    """NVRTC passes over an attribute after a class's brace, such as `packed`. So it is moved."""
    names = _ATTRIBUTES | program.macros.leading_to(_ATTRIBUTES)
    pattern = rf"\}}[\s\\]*({'|'.join(sorted(names))})\b"
    if not re.search(pattern.encode(), file.text):
        return file
    text = file.text.decode(errors="surrogateescape")
    moved = spliced(text, sorted(_moves(text, pattern)))
    return replace(file, text=moved.encode(errors="surrogateescape"))


def _moves(text: str, pattern: str) -> Iterator[Edit]:
    code = masked(text)
    for trailing in re.finditer(pattern, code):
        start, end = trailing.span(1)
        if call := re.compile(r"\s*\(").match(code, end):
            end = closing(code, call.end() - 1) or end
        brace = _opening(code, trailing.start())
        head_start = max(code.rfind(mark, 0, brace) for mark in ";{}") + 1
        if keys := list(_CLASS_HEAD.finditer(code, head_start, brace)):
            yield Edit(keys[-1].end(), keys[-1].end(), f" {' '.join(code[start:end].split())}")
            yield Edit(start, end, blank(text[start:end]))


def _opening(code: str, brace: int) -> int:
    """The offset of the brace that this one closes."""
    reversed_code = code[brace::-1].translate(str.maketrans("{}", "}{"))
    return brace + 1 - (closing(reversed_code, 0) or 1)


def for_newer_cccl(file: File) -> File:
    """Under NVRTC, CuTe up to 4.2 declares `std::tuple_size` in a form that CCCL 3.2 gave up."""
    old = b"#if defined(__CUDACC_RTC__)" + _FORWARD_DECLARATION
    new = b"#if CCCL_VERSION < 3002000" + _FORWARD_DECLARATION
    return replace(file, text=file.text.replace(old, new)) if old in file.text else file
