"""Guesses from the text which kernels and variables a source declares.

The guesses only save a second pass of the compiler, and supply parameter names. Types and the
list of kernels always come from the compiler, so a wrong guess costs time and nothing else.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from cukiln.binary.cxx import split_list
from cukiln.compiler.lexing import DIRECTIVE, LITERAL

_ATTRIBUTE = re.compile(r"\b__(?!global__|device__|constant__)\w+__\s*\((?:[^()]|\([^()]*\))*\)")
_NAMESPACE = re.compile(r"\bnamespace\b\s*([\w:]*)\s*$")
_KERNEL = re.compile(r"\b__global__\b[^(]*?\b(\w+)\s*\((.*)\)", re.DOTALL)
_VARIABLE = re.compile(r"\b__(?:device|constant|managed)__\b([^(=]*)(?:=|$)")
_NAME_LAST = re.compile(r"[\s*&]([A-Za-z_]\w*)\s*(?:\[.*\]\s*)?$")
_TYPE_WORDS = {"int", "long", "short", "char", "float", "double", "const", "__restrict__"}


@dataclass(frozen=True)
class Declarations:
    """Qualified names, without templates; and each kernel's lists of parameter names."""

    names: tuple[str, ...]
    namespaces: tuple[str, ...]
    parameter_names: tuple[tuple[str, tuple[str, ...]], ...]

    def names_of_parameters(self, kernel: str, count: int) -> tuple[str, ...]:
        """The names, if all the kernel's declarations with that many parameters agree."""
        bare = kernel.partition("<")[0].rpartition("::")[2]
        found = {it for name, it in self.parameter_names if name == bare and len(it) == count}
        return found.pop() if len(found) == 1 else ("",) * count


def guess_declarations(codes: Iterable[str]) -> Declarations:
    names: dict[str, None] = {}
    namespaces = {"": None}
    parameters = []
    for code in codes:
        scopes: list[str | None] = []  # a namespace's prefix, or None for any other brace
        text = re.sub(LITERAL, '""', DIRECTIVE.sub("", code))
        for statement, end in re.findall(r"([^;{}]*)([;{}]|\Z)", text):
            prefix = None if None in scopes else "".join(filter(None, scopes))
            statement = _ATTRIBUTE.sub(" ", statement) if "__" in statement else statement
            declared = []
            if kernel := _KERNEL.search(statement):
                declared = [kernel[1]]
                if any(spelt := tuple(map(_declared_name, split_list(kernel[2])))):
                    parameters.append((kernel[1], spelt))
            elif variable := _VARIABLE.search(statement):
                declared = [_declared_name(f" {it}") for it in split_list(variable[1])]
            if prefix is not None and not re.search(r"\btemplate\b", statement):
                names.update({prefix + name: None for name in declared if name})
                namespaces[prefix] = None
            if end == "{":
                scopes.append(_scope_opened_by(statement))
            elif end == "}" and scopes:
                scopes.pop()
    return Declarations(tuple(names), tuple(namespaces), tuple(parameters))


def _declared_name(declaration: str) -> str:
    match = _NAME_LAST.search(declaration.partition("=")[0])
    return match[1] if match and match[1] not in _TYPE_WORDS else ""


def _scope_opened_by(statement: str) -> str | None:
    if namespace := _NAMESPACE.search(statement):
        return f"{namespace[1]}::" if namespace[1] else None
    return "" if re.search(r'\bextern\s*""\s*$', statement) else None
