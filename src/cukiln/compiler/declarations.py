"""Guesses from the text which kernels and variables a source declares.

The guesses only save a second pass of the compiler, and supply parameter names. Types and the
list of kernels always come from the compiler, so a wrong guess costs time and nothing else.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cukiln.binary.cxx import array_pointer, split_list
from cukiln.compiler.lexing import DIRECTIVE, LITERAL

_ATTRIBUTE = re.compile(
    r"\b(?:__(?!global__|device__|constant__)\w+__|alignas)\s*\((?:[^()]|\([^()]*\)|\(\w*\([^()]*\)\))*\)"
)
_NAMESPACE = re.compile(r"\bnamespace\b\s*([\w:]*)\s*$")
_KERNEL = re.compile(r"\b__global__\b[^(]*?\b(\w+)\s*\((.*)\)", re.DOTALL)
_VARIABLE = re.compile(r"\b__(?:device|constant|managed)__\b([^(=]*)(?:=|$)")
_NAME_LAST = re.compile(r"[\s*&]([A-Za-z_]\w*)\s*(?:\[.*\]\s*)?$")
_QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict"}
_TYPE_WORDS = {"int", "long", "short", "char", "float", "double", *_QUALIFIERS}
# Conditional directives become these marks, so that each branch starts in the same scope.
_IF, _ELSE, _ENDIF = "\1", "\2", "\3"
_MARKS = {"if": _IF, "ifdef": _IF, "ifndef": _IF, "elif": _ELSE, "else": _ELSE, "endif": _ENDIF}
_STATEMENT = re.compile(r"([^;{}\x01-\x03]*)([;{}\x01-\x03]|\Z)")


@dataclass(frozen=True)
class Declarations:
    """`names` are qualified, and no templates. `kernels` has each one's bare name and parameters.

    `constants` are the words of declarations like `constexpr int N = 4`. NVRTC emits those as
    variables, though no code reads them.
    """

    names: tuple[str, ...]
    namespaces: tuple[str, ...]
    kernels: tuple[tuple[str, tuple[str, ...]], ...]
    constants: frozenset[str]

    def parameter_lists(self, kernel: str, count: int) -> list[tuple[str, ...]]:
        bare = kernel.partition("<")[0].rpartition("::")[2]
        return [it for name, it in self.kernels if name == bare and len(it) == count]

    def names_of_parameters(self, kernel: str, count: int) -> tuple[str, ...]:
        """The names, if all the kernel's declarations that have names agree on them."""
        spelt = (tuple(map(_declared_name, it)) for it in self.parameter_lists(kernel, count))
        found = set(filter(any, spelt))
        return found.pop() if len(found) == 1 else ("",) * count


def guess_declarations(codes: Iterable[str]) -> Declarations:
    names: dict[str, None] = {}
    namespaces = {"": None}
    kernels, constants = [], set()
    for code in codes:
        for prefix, statement in _statements(code):
            declared = []
            if kernel := _KERNEL.search(statement):
                declared = [kernel[1]]
                parameters = (
                    " ".join(it.partition("=")[0].split()) for it in split_list(kernel[2])
                )
                kernels.append((kernel[1], tuple(parameters)))
            elif variable := _VARIABLE.search(statement):
                declared = [_declared_name(f" {it}") for it in split_list(variable[1])]
            elif prefix is not None and re.search(r"\bconst(expr)?\b", statement):
                constants.update(re.findall(r"(\w+)\s*(?:\[[^=]*)?(?:=|$)", statement))
            if prefix is not None and not re.search(r"\btemplate\b", statement):
                names.update({prefix + name: None for name in declared if name})
                namespaces[prefix] = None
    return Declarations(tuple(names), tuple(namespaces), tuple(kernels), frozenset(constants))


def _statements(code: str) -> Iterator[tuple[str | None, str]]:
    """Each statement that may declare something, after its namespace: None inside other braces."""
    text = re.sub(LITERAL, '""', DIRECTIVE.sub(lambda it: _MARKS.get(it[1], ""), code))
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
    return match[1] if match and match[1] not in _TYPE_WORDS else ""


def _scope_opened_by(statement: str) -> str | None:
    if namespace := _NAMESPACE.search(statement):
        return f"{namespace[1]}::" if namespace[1] else None
    return "" if re.search(r'\bextern\s*""\s*$', statement) else None
