"""C++ names and types, as a demangler prints them."""

import re
from typing import NamedTuple

import pycxxfilt

from cukiln.binary.signature import DTYPE_SIZES

_LONGEST_NAME_BITS = 22
# Only short ids, or it would also match across names such as CUTLASS's `SM90_TMA_STORE`.
_BACK_REFERENCE = re.compile(r"S([A-Z]|[A-RT-Z][0-9A-Z]|[0-9][0-9A-Z]{0,2})_")
_LONGEST_SYMBOL = 16384  # the demangler recurses, once for each character at worst

_NUMBERS = {
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long": "int64",
    "unsigned long": "uint64",
    "long long": "int64",
    "unsigned long long": "uint64",
    "__int128": "int128",
    "unsigned __int128": "uint128",
    "char8_t": "uint8",
    "char16_t": "uint16",
    "char32_t": "uint32",
    "char": "char",
    "bool": "bool",
    "void": "void",
    "float": "float32",
    "double": "float64",
    **dict.fromkeys(("__half", "__half2", "c10::Half", "cutlass::half_t"), "float16"),
    **dict.fromkeys(("__nv_bfloat16", "__nv_bfloat162"), "bfloat16"),
    **dict.fromkeys(("c10::BFloat16", "cutlass::bfloat16_t"), "bfloat16"),
    **{f"__nv_fp8{x}_e4m3": "float8_e4m3fn" for x in ("", "x2", "x4")},
    **{f"__nv_fp8{x}_e5m2": "float8_e5m2" for x in ("", "x2", "x4")},
    **{f"__nv_fp8{x}_e8m0": "float8_e8m0fnu" for x in ("", "x2", "x4")},
    "dim3": "uint32",
}
_VECTOR = re.compile(r"(u?)(char|short|int|long|longlong|float|double)([1-4])(?:_(16|32)a)?")
_LANES = {"char": "int8", "short": "int16", "int": "int32", "float": "float32", "double": "float64"}
_COMPLEX = re.compile(r"(?:cuda::std|thrust)::(?:\w+::)*complex<(float|double)>")
_STATIC_PREFIX = re.compile(r"__nv_static_([0-9]{1,4})_")  # and that many characters, in a part
# Scopes that the compiler adds and that no source can name.
_HIDDEN_SCOPE = re.compile(r"\(anonymous namespace\)::|_INTERNAL_\w+::")
_ARRAY_POINTER = re.compile(r"(.+)\(\s*([*&][\w\s*&]*)\)\s*((?:\[[^][]*\]\s*)+)")
_EXTENT = re.compile(r"\[\s*([1-9][0-9]{0,17})[uUlL]{0,3}\s*\]")


class ArrayPointer(NamedTuple):
    """The three parts of `float const (* __restrict__ rows) [3][4]`."""

    element: str
    declarator: str
    bounds: str

    @property
    def is_direct(self) -> bool:
        """Whether it points at the array itself, and not at a further pointer."""
        return self.declarator.count("*") + self.declarator.count("&") == 1

    @property
    def extents(self) -> tuple[int, ...]:
        """Empty, unless each is a plain number."""
        numbers = _EXTENT.findall(self.bounds)
        return tuple(map(int, numbers)) if len(numbers) == self.bounds.count("[") else ()


def demangle(symbol: str) -> str:
    """The symbol as C++ spells it. One that is not mangled comes back as it is."""
    if static := _STATIC_PREFIX.match(symbol):
        symbol = symbol[static.end() + int(static[1]) + 1 :] or symbol
    if len(symbol) > _LONGEST_SYMBOL or not symbol.startswith("_Z"):
        return symbol
    try:
        if not _expands_within_reason(symbol):
            return symbol
        return _HIDDEN_SCOPE.sub("", pycxxfilt.itanium_demangle(symbol) or symbol)
    except ValueError:
        return symbol


def _expands_within_reason(symbol: str) -> bool:
    """Each back-reference can double a name, so a short symbol could demangle to gigabytes.

    Try it with the later ones pointing at its start, and let in only as many as cannot overshoot.
    """
    starts = [it.start() for it in _BACK_REFERENCE.finditer(symbol)]
    live, size = 0, len(symbol)
    while (room := _LONGEST_NAME_BITS - size.bit_length()) > 0:
        if (live := live + room) >= len(starts):
            return True
        head, tail = symbol[: starts[live]], symbol[starts[live] :]
        tail = _BACK_REFERENCE.sub(lambda it: f"S{'0' * len(it[1])}_", tail)
        size = len(pycxxfilt.itanium_demangle(head + tail) or symbol)
    return False


def split_function(symbol: str) -> tuple[str, str | None]:
    """A kernel's qualified name and its parameter list, which an `extern "C"` symbol lacks."""
    text = demangle(symbol).removeprefix("void ")
    if not text.endswith(")"):
        return text, None
    depth = index = 0
    for bracket in re.finditer("[()]", text):
        index = index if depth else bracket.start()
        depth += 1 if bracket[0] == "(" else -1
    name = text[:index]
    if "::type " in name:  # a template's return type, spelt with enable_if
        name = name.rpartition("::type ")[2]
    return name, text[index + 1 : -1]


def bare_name(name: str) -> str:
    """A function's name as its definition spells it: `run` for `ns::Loop<4>::run<float>`."""
    return without_arguments(name).rpartition("::")[2]


def without_arguments(name: str) -> str:
    """What all of a template's instances are called: `ns::Loop::run`."""
    count = 1
    while count:
        name, count = re.subn(r"<[^<>]*>", "", name)
    return name


def split_list(text: str) -> list[str]:
    """Split at the commas that no bracket encloses."""
    items, depth, start = [], 0, 0
    # An array's bound is skipped whole, since a `<<` in it opens nothing.
    for mark in re.finditer(r"\[[^][]*\]|[][<>(){},]", text):
        depth += (mark[0] in "<([{") - (mark[0] in ">)]}")
        if mark[0] == "," and depth == 0:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*items, text[start:].strip()] if text.strip() else []


def template_arguments(text: str) -> list[str]:
    """The arguments of `name<...>`."""
    return split_list(text[text.index("<") + 1 : text.rindex(">")])


def array_pointer(text: str) -> ArrayPointer | None:
    """The parts of a type or a declaration, if it is of a pointer or reference to an array."""
    match = _ARRAY_POINTER.fullmatch(text)
    return ArrayPointer(*map(str.strip, match.groups())) if match else None


def extents_of(cxx_type: str) -> tuple[int, ...]:
    """The `Parameter.extents` of a type."""
    array = array_pointer(cxx_type)
    return array.extents if array and array.is_direct else ()


def as_written(cxx_type: str) -> str:
    """Turn a demangler's `float const*` into the usual `const float*`."""
    if array := array_pointer(cxx_type):
        element = as_written(f"{array.element}*").removesuffix("*")
        return f"{element} ({array.declarator}){array.bounds}"
    match = re.fullmatch(r"([^*(]+?) ((?:const|volatile)(?: volatile)?)([*&].*)", cxx_type)
    return f"{match[2]} {match[1]}{match[3]}" if match else cxx_type


def dtype_of(cxx_type: str) -> str:
    """The `Parameter.dtype` of an unqualified type. Pointers count as 64-bit numbers."""
    if cxx_type in _NUMBERS:
        return _NUMBERS[cxx_type]
    if vector := _VECTOR.fullmatch(cxx_type):
        return vector[1] + _LANES.get(vector[2], "int64")
    if number := _COMPLEX.fullmatch(cxx_type):
        return "complex64" if number[1] == "float" else "complex128"
    return "uint64" if cxx_type.endswith("*") else "struct"


def layout_of(cxx_type: str) -> tuple[int, int]:
    """The size and alignment of an unqualified type; zeros where only a compiler could say."""
    lane = DTYPE_SIZES.get(dtype_of(cxx_type), 0)
    if vector := _VECTOR.fullmatch(cxx_type):
        size = lane * int(vector[3])
        return size, int(vector[4] or (lane if vector[3] == "3" else min(size, 16)))
    if cxx_type == "dim3":
        return 3 * lane, lane
    packed = re.fullmatch(r"__half(2)|__nv_bfloat16(2)|__nv_fp8x([24])_\w+", cxx_type)
    size = lane * int(packed[packed.lastindex or 0]) if packed else lane
    return size, size
