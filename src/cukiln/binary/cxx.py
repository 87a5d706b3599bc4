"""Demangles C++ symbols, and reads the names and types that the demangler prints."""

import re
from typing import NamedTuple

import pycxxfilt

from cukiln.binary.number_types import STRUCT, Layout, plain_layout, template_layout

_LONGEST_NAME_BITS = 22
# Only short ids, or it would also match across names such as CUTLASS's `SM90_TMA_STORE`.
_BACK_REFERENCE = re.compile(r"S([A-Z]|[A-RT-Z][0-9A-Z]|[0-9][0-9A-Z]{0,2})_")
_LONGEST_SYMBOL = 16384  # the demangler recurses, once for each character at worst
_DEEPEST_ELEMENT = 4  # templates within an array of numbers; CuTe's types nest by the hundred

_TEMPLATE = re.compile(r"([\w:]+) ?<(.*)>")
# Relocatable code puts this, and that many more characters, before a `static` symbol.
_STATIC_PREFIX = re.compile(r"__nv_static_([0-9]{1,4})_")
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
        """The array's bounds as numbers. Empty, unless each bound is a plain number."""
        numbers = _EXTENT.findall(self.bounds)
        return tuple(map(int, numbers)) if len(numbers) == self.bounds.count("[") else ()


def demangle(symbol: str) -> str:
    """Returns the symbol as C++ spells it. One that is not mangled comes back as it is."""
    if static := _STATIC_PREFIX.match(symbol):
        symbol = symbol[static.end() + int(static[1]) + 1 :] or symbol
    if len(symbol) > _LONGEST_SYMBOL or not symbol.startswith("_Z"):
        return symbol
    try:
        if not _is_safe_to_demangle(symbol):
            return symbol
        return _HIDDEN_SCOPE.sub("", pycxxfilt.itanium_demangle(symbol) or symbol)
    except ValueError:
        return symbol


def _is_safe_to_demangle(symbol: str) -> bool:
    """Tells whether the symbol's demangled name is of a bounded length.

    Each back-reference can double a name, so a short symbol could demangle to gigabytes. So the
    symbol is demangled in rounds, with its later back-references pointing at its start. Each round
    restores only as many of them as cannot overshoot the limit.
    """
    starts = [match.start() for match in _BACK_REFERENCE.finditer(symbol)]
    restored, size = 0, len(symbol)
    while (safe_doublings := _LONGEST_NAME_BITS - size.bit_length()) > 0:
        if (restored := restored + safe_doublings) >= len(starts):
            return True
        head, tail = symbol[: starts[restored]], symbol[starts[restored] :]
        tail = _BACK_REFERENCE.sub(lambda reference: f"S{'0' * len(reference[1])}_", tail)
        size = len(pycxxfilt.itanium_demangle(head + tail) or symbol)
    return False


def split_function(symbol: str) -> tuple[str, str | None]:
    """Returns a kernel's qualified name and its parameter list (None for `extern "C"`)."""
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


def function_name(symbol: str) -> str:
    """Returns any function's qualified name, without the return type that a template's has."""
    name, depth, start = split_function(symbol)[0], 0, 0
    for mark in re.finditer("[<(>) ]", name.partition("operator")[0]):
        depth += (mark[0] in "<(") - (mark[0] in ">)")
        start = mark.end() if mark[0] == " " and not depth else start
    return name[start:]


def bare_name(name: str) -> str:
    """Returns a function's name as it is defined: `run` for `ns::Loop<4>::run<float>`."""
    return without_template_arguments(name).rpartition("::")[2]


def without_template_arguments(name: str) -> str:
    """Removes the template arguments: `ns::Loop<4>::run<float>` becomes `ns::Loop::run`."""
    count = 1
    while count:
        name, count = re.subn(r"<[^<>]*>", "", name)
    return name


def split_list(text: str) -> list[str]:
    """Splits a list at the commas that no bracket encloses."""
    parts, depth, start = [], 0, 0
    # An array's bound is skipped whole, since a `<<` in it opens nothing.
    for mark in re.finditer(r"\[[^][]*\]|[][<>(){},]", text):
        depth += (mark[0] in "<([{") - (mark[0] in ">)]}")
        if mark[0] == "," and depth == 0:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:].strip()] if text.strip() else []


def template_arguments(text: str) -> list[str]:
    """Returns the arguments of `name<...>`."""
    return split_list(text[text.index("<") + 1 : text.rindex(">")])


def array_pointer(text: str) -> ArrayPointer | None:
    """Splits a type or a declaration, if it is of a pointer or reference to an array."""
    match = _ARRAY_POINTER.fullmatch(text)
    return ArrayPointer(*map(str.strip, match.groups())) if match else None


def extents_of(cxx_type: str) -> tuple[int, ...]:
    """Returns the `Parameter.extents` of a type."""
    array = array_pointer(cxx_type)
    return array.extents if array and array.is_direct else ()


def with_leading_const(cxx_type: str) -> str:
    """Turns a demangler's `float const*` into the usual `const float*`."""
    if array := array_pointer(cxx_type):
        element = with_leading_const(f"{array.element}*").removesuffix("*")
        return f"{element} ({array.declarator}){array.bounds}"
    match = re.fullmatch(r"([^*(]+?) ((?:const|volatile)(?: volatile)?)([*&].*)", cxx_type)
    if not match or match[1].count("<") > match[1].count(">"):  # a template argument's own const
        return cxx_type
    return f"{match[2]} {match[1]}{match[3]}"


def dtype_of(cxx_type: str) -> str:
    """Returns the `Parameter.dtype` of an unqualified type."""
    return layout_of(cxx_type).dtype


def layout_of(cxx_type: str) -> Layout:
    """Returns the layout of an unqualified type. Pointers count as 64-bit numbers."""
    if cxx_type.endswith("*"):
        return Layout("uint64", 8, 8)
    if not (template := _TEMPLATE.fullmatch(cxx_type)):
        return plain_layout(cxx_type)
    element, *arguments = split_list(template[2]) or [""]
    # An array of pointers is a struct like any other, and may be filled from any kind of integer.
    if element.endswith("*") or element.count("<") > _DEEPEST_ELEMENT:
        return STRUCT
    return template_layout(template[1], layout_of(element), arguments)
