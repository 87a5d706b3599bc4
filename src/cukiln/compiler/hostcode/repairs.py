"""Small edits to device code, where NVRTC would read it otherwise than nvcc does."""

import re
from dataclasses import replace

from cukiln.compiler.hostcode.selection import Selection
from cukiln.compiler.job import File
from cukiln.compiler.lexing import masked

_BARE_POW = re.compile(r"(?<![\w.:>])pow(?=\s*\()")
_FORWARD_DECLARATION = b"\ntemplate <class... _Tp>\nstruct tuple_size;"


def can_mend_pow(selection: Selection) -> bool:
    """Whether `pow` is called, and can only be the one for numbers."""
    words = selection.words
    has_classes = any(word.endswith("complex") or word in ("cute", "cutlass") for word in words)
    is_own = "pow" in selection.program.declared_names or any(
        it.name == "pow" for it in selection.kept
    )
    return "pow" in words and not has_classes and not is_own


def with_standard_pow(text: str) -> str:
    """NVRTC's own `pow(float, int)` works in float, and the C++ library's in double."""
    pieces, position = [], 0
    for call in _BARE_POW.finditer(masked(text)):
        pieces += [text[position : call.start()], "std::"]
        position = call.start()
    return "".join([*pieces, text[position:]])


def for_newer_cccl(file: File) -> File:
    """Under NVRTC, CuTe up to 4.2 declares `std::tuple_size` in a form that CCCL 3.2 gave up."""
    old = b"#if defined(__CUDACC_RTC__)" + _FORWARD_DECLARATION
    if old not in file.text:
        return file
    return replace(
        file, text=file.text.replace(old, b"#if CCCL_VERSION < 3002000" + _FORWARD_DECLARATION)
    )
