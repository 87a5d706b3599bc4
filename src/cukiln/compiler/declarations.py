"""Guesses from the text which kernels and variables a source declares.

The guesses only save a second pass of the compiler, and supply parameter names. Types and the
list of kernels always come from the compiler, so there a wrong guess costs time and nothing else.
But a wrong name would misplace an argument, so a kernel whose names are in doubt gets none.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from cukiln.binary.cxx import array_pointer, split_list
from cukiln.compiler.lexing import DIRECTIVE, LITERAL
from cukiln.compiler.macros import Macros, TooComplexError

_ATTRIBUTE = re.compile(
    r"\b(?:__(?!global__|device__|constant__)\w+__|alignas)\s*\((?:[^()]|\([^()]*\)|\(\w*\([^()]*\)\))*\)"
)
_NAMESPACE = re.compile(r"\bnamespace\b\s*([\w:]*)\s*$")
_KERNEL = re.compile(r"\b__global__\b[^(]*?\b(\w+)\s*\((.*)\)", re.DOTALL)
_SPECIALIZATION = re.compile(r"\b__global__\b[^(]*?\b(\w+)\s*<[^()]*>\s*\((.*)\)", re.DOTALL)
_INSTANTIATION = re.compile(r"\btemplate\b[^<>]*\b__global__\b")
_VARIABLE = re.compile(r"\b__(?:device|constant|managed)__\b([^(=]*)(?:=|$)")
_NAME_LAST = re.compile(r"[\s*&]([A-Za-z_]\w*)\s*(?:\[.*\]\s*)?$")
_QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict"}
_TYPE_WORDS = {"int", "long", "short", "char", "float", "double", *_QUALIFIERS}
# Conditional directives become these marks, so that each branch starts in the same scope.
_IF, _ELSE, _ENDIF = "\1", "\2", "\3"
_MARKS = {"if": _IF, "ifdef": _IF, "ifndef": _IF, "elif": _ELSE, "else": _ELSE, "endif": _ENDIF}
_STATEMENT = re.compile(r"([^;{}\x01-\x03]*)([;{}\x01-\x03]|\Z)")
# From `__global__` to a conditional directive or a brace, and from there to the body.
_HEAD = re.compile(r"\b__global__\b(?=([^;{}\x01-\x03]*)([^;{}]*))")


@dataclass(frozen=True)
class Declarations:
    """`names` are qualified, and no templates. `kernels` has each one's bare name and parameters.

    `constants` are the words of declarations like `constexpr int N = 4`. NVRTC emits those as
    variables, though no code reads them.

    `rivals` are as `kernels`, for what macros may expand to and for specializations. They give no
    names, but can contradict some. `illegible` kernels have a declaration that cannot be read.
    """

    names: tuple[str, ...]
    namespaces: tuple[str, ...]
    kernels: tuple[tuple[str, tuple[str, ...]], ...]
    constants: frozenset[str]
    rivals: frozenset[tuple[str, tuple[str, ...]]]
    illegible: frozenset[str]

    def parameter_lists(self, kernel: str, count: int) -> list[tuple[str, ...]]:
        bare = _bare(kernel)
        return [it for name, it in self.kernels if name == bare and len(it) == count]

    def names_of_parameters(self, kernel: str, count: int) -> tuple[str, ...]:
        """The names, if all the kernel's declarations that have names agree on them."""
        spelt = (tuple(map(_declared_name, it)) for it in self.parameter_lists(kernel, count))
        found = set(filter(any, spelt))
        if len(found) == 1 and not self._may_differ(_bare(kernel), names := found.pop()):
            return names
        return ("",) * count

    def _may_differ(self, bare: str, names: tuple[str, ...]) -> bool:
        """Whether the code may come from some other declaration, which has other names."""
        for listed in (it for name, it in (*self.kernels, *self.rivals) if name == bare):
            if len(listed) == len(names):
                for ours, theirs in zip(names, map(_declared_name, listed), strict=True):
                    if theirs not in ("", ours) and (ours or theirs in names):
                        return True
            elif len(listed) <= len(names) + 1 and any("..." in it for it in listed):
                return True
        return bare in self.illegible


def guess_declarations(codes: Iterable[str], macros: Macros) -> Declarations:
    names: dict[str, None] = {}
    namespaces = {"": None}
    kernels, constants = [], set()
    rivals: set[tuple[str, tuple[str, ...]]] = set()
    illegible: set[str] = set()
    for text in map(_marked, codes):
        illegible.update(_illegible(text))
        for prefix, statement in _statements(text):
            rivals.update(_rivals(statement, macros))
            declared = []
            if kernel := _KERNEL.search(statement):
                declared = [kernel[1]]
                kernels.append((kernel[1], _parameters(kernel[2])))
            elif variable := _VARIABLE.search(statement):
                declared = [_declared_name(f" {it}") for it in split_list(variable[1])]
            elif prefix is not None and re.search(r"\bconst(expr)?\b", statement):
                constants.update(re.findall(r"(\w+)\s*(?:\[[^=]*)?(?:=|$)", statement))
            if prefix is not None and not re.search(r"\btemplate\b", statement):
                names.update({prefix + name: None for name in declared if name})
                namespaces[prefix] = None
    return Declarations(
        tuple(names),
        tuple(namespaces),
        tuple(kernels),
        frozenset(constants),
        frozenset(rivals),
        frozenset(illegible),
    )


def _bare(kernel: str) -> str:
    return kernel.partition("<")[0].rpartition("::")[2]


def _parameters(listed: str) -> tuple[str, ...]:
    return tuple(" ".join(it.partition("=")[0].split()) for it in split_list(listed))


def _rivals(statement: str, macros: Macros) -> Iterator[tuple[str, tuple[str, ...]]]:
    if "__global__" not in macros.reachable(statement):
        return
    texts = [statement]
    with suppress(TooComplexError):
        texts += macros.expansions(statement, quick=True)
    for text in texts:
        for _, it in _statements(text):
            kernel = _KERNEL.search(it) or _SPECIALIZATION.search(it)
            if kernel and not _INSTANTIATION.search(it):  # whose names no code uses
                yield kernel[1], _parameters(kernel[2])


def _illegible(text: str) -> Iterator[str]:
    """The kernels whose declarations an `#if`, or a default value's brace, cuts short."""
    for start, rest in _HEAD.findall(text):
        start = _ATTRIBUTE.sub(" ", start)
        if not 0 < start.count("(") == start.count(")"):
            yield from re.findall(r"(\w+)\s*\(", start + rest)


def _marked(code: str) -> str:
    """Without literals' text and directives, but for a mark in place of each conditional one."""
    return re.sub(LITERAL, '""', DIRECTIVE.sub(lambda it: _MARKS.get(it[1], ""), code))


def _statements(text: str) -> Iterator[tuple[str | None, str]]:
    """Each statement that may declare something, after its namespace: None inside other braces."""
    scopes: list[str | None] = []  # a namespace's prefix, or None for any other brace
    at_each_if: list[list[str | None]] = []
    for statement, end in _STATEMENT.findall(text):
        prefix = None if None in scopes else "".join(filter(None, scopes))
        if prefix is not None or "__global__" in statement:
            yield prefix, _ATTRIBUTE.sub(" ", statement)
        if end == "{":
            scopes.append(_scope_opened_by(statement) if prefix is not None else None)
        elif end == "}" and scopes:
            scopes.pop()
        elif end == _IF:
            at_each_if.append(scopes.copy())
        elif end == _ELSE and at_each_if:
            scopes = at_each_if[-1].copy()
        elif end == _ENDIF and at_each_if:
            at_each_if.pop()


def _declared_name(declaration: str) -> str:
    declaration = declaration.partition("=")[0]
    array = array_pointer(declaration)
    match = _NAME_LAST.search(array.declarator if array else declaration)
    if not match or match[1] in _TYPE_WORDS:
        return ""
    before = match.string[: match.start(1)].split()
    return "" if before and _QUALIFIERS.issuperset(before) else match[1]  # as in `const size_t`


def _scope_opened_by(statement: str) -> str | None:
    if namespace := _NAMESPACE.search(statement):
        return f"{namespace[1]}::" if namespace[1] else None
    return "" if re.search(r'\bextern\s*""\s*$', statement) else None
