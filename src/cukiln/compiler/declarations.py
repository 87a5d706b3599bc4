"""Guesses from the text which kernels and variables a source declares.

The guesses only save a second pass of the compiler, and supply parameter names. Types and the
list of kernels always come from the compiler, so there a wrong guess costs time and nothing else.
But a wrong name would misplace an argument, so a kernel whose names are in doubt gets none.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from cukiln.binary.cxx import array_pointer, split_list
from cukiln.compiler.lexing import DIRECTIVE, LITERAL, remembered, split_words, words_of
from cukiln.compiler.macros import Macros, TooComplexError

_ATTRIBUTE = re.compile(
    r"\b(?:__(?!global__|device__|constant__)\w+__|alignas)\s*\((?:[^()]|\([^()]*\)|\(\w*\([^()]*\)\))*\)"
)
_NAMESPACE = re.compile(r"\bnamespace\b\s*([\w:]*)\s*$")
_KERNEL = re.compile(r"\b__global__\b[^(]*?\b(\w+)\s*\((.*)\)", re.DOTALL)
_SPECIALIZATION = re.compile(r"\b__global__\b[^(]*?\b(\w+)\s*<[^()]*>\s*\((.*)\)", re.DOTALL)
_INSTANTIATION = re.compile(r"\btemplate\b[^<>]*\b__global__\b")
_FUNCTION = re.compile(r"[^=(]*?(?<![\w:])(operator\b|\w+(?=\s*\((?!\s*\*)))")
_VARIABLE_SPACES = "__device__", "__constant__", "__managed__"
_VARIABLE = re.compile(r"\b__(?:device|constant|managed)__\b([^(=]*)(?:=|$)")
_NAME_LAST = re.compile(r"[\s*&]([A-Za-z_]\w*)\s*(?:\[.*\]\s*)?$")
_CLASS = re.compile(
    r"\s*(?:typedef\s+)?(?:enum\s+)?(?:struct|class|union|enum)\s+(\w+)\s*(?:$|:(?!:))"
)
_UNNAMED_CLASS = re.compile(r"\s*typedef\s+(struct|union|enum)\s*")
_MOST_CLASSES = 32
_LARGE_HEADER = 100_000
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
    `templates` are the qualified names of the kernel templates, and `classes` those of some classes
    and enums that an instantiation may have among its parameters.

    `constants` are the words of declarations like `constexpr int N = 4`. NVRTC emits those as
    variables, though no code reads them. `objects` are those of `names` that a macro declares with
    a type of the program's own, as CuTe does for its empty `cute::product` and `cute::_`.

    `rivals` are as `kernels`, for what macros may expand to and for specializations. They give no
    names, but can contradict some. `illegible` kernels have a declaration that cannot be read.
    """

    names: tuple[str, ...]
    namespaces: tuple[str, ...]
    kernels: tuple[tuple[str, tuple[str, ...]], ...]
    templates: tuple[str, ...]
    classes: tuple[str, ...]
    constants: frozenset[str]
    objects: frozenset[str]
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
    files = list(map(_read, codes))
    reach = {name: set(macros.reachable(name)) for name in macros.definitions}
    for_kernels = {"__global__", *(name for name in reach if "__global__" in reach[name])}
    for_variables = {name for name in reach if not reach[name].isdisjoint(_VARIABLE_SPACES)}
    statements = [statement for file in files for statement in file.statements]
    by_macro = [
        made
        for statement in statements
        if not statement.words.isdisjoint(for_kernels)
        for made in _expanded(statement, macros)
    ]
    spelt = [statement for statement in statements if statement.kernel]
    kernels = [statement for statement in (*spelt, *by_macro) if statement.prefix is not None]
    variables = {
        f"{statement.prefix}{name}": statement.words
        for statement in statements
        if statement.prefix is not None and not statement.is_template
        for name in _variables(statement, for_variables)
    }
    telling = {*_VARIABLE_SPACES, *_TYPE_WORDS} - _QUALIFIERS
    plain = [statement.name for statement in kernels if not statement.is_template]
    overloaded = _overloaded(kernels, statements, for_kernels)
    return Declarations(
        names=tuple(it for it in dict.fromkeys([*plain, *variables]) if it not in overloaded),
        namespaces=tuple(dict.fromkeys(["", *(it for file in files for it in file.namespaces)])),
        kernels=tuple((statement.function, statement.parameters) for statement in spelt),
        templates=tuple(dict.fromkeys(it.name for it in kernels if it.is_primary_template)),
        classes=_classes(statements, [it for it in kernels if it.is_template]),
        constants=frozenset().union(*(file.constants for file in files)),
        objects=frozenset(name for name, words in variables.items() if words.isdisjoint(telling)),
        rivals=frozenset((statement.function, statement.parameters) for statement in by_macro),
        illegible=frozenset().union(*(file.illegible for file in files)),
    )


class _Statement(NamedTuple):
    """`prefix` is its namespace, or None inside other braces. `function` is the name that it may
    declare one by, and `kernel` says that it does declare a kernel, with those `parameters`."""

    prefix: str | None
    text: str
    words: frozenset[str]
    function: str
    kernel: bool
    parameters: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.prefix}{self.function}"

    @property
    def is_template(self) -> bool:
        return "template" in self.words

    @property
    def is_primary_template(self) -> bool:
        return self.is_template and bool(re.search(r"\btemplate\s*<\s*[^\s>]", self.text))


class _File(NamedTuple):
    statements: list[_Statement]
    namespaces: list[str]
    constants: set[str]
    illegible: set[str]


@remembered
def _read(code: str) -> _File:
    if len(code) > _LARGE_HEADER and not _may_declare_anything(code):
        return _File([], [], set(), set())
    text = _marked(code)
    statements = [_statement(*each) for each in _statements(text)]
    outside = [statement for statement in statements if statement.prefix is not None]
    constants = {
        name
        for statement in outside
        if statement.words & {"const", "constexpr"} and not statement.function
        if not _VARIABLE.search(statement.text)
        for name in re.findall(r"(\w+)\s*(?:\[[^=]*)?(?:=|$)", statement.text)
    }
    namespaces = [statement.prefix or "" for statement in outside if not statement.is_template]
    return _File(statements, namespaces, constants, set(_illegible(text)))


def _may_declare_anything(code: str) -> bool:
    """CuTe has megabytes of classes that wrap one instruction each, and nothing else."""
    words = words_of(code)
    has_spaces = any("GLOBAL" in word or "KERNEL" in word for word in words) or words & {
        "__global__",
        *_VARIABLE_SPACES,
    }
    return bool(has_spaces) or "cute" not in words


def _statement(prefix: str | None, text: str, pattern: re.Pattern[str] = _KERNEL) -> _Statement:
    words = split_words(text)
    if "__global__" in words and (kernel := pattern.search(text)):
        return _Statement(prefix, text, words, kernel[1], True, _parameters(kernel[2]))
    function = _FUNCTION.match(text)
    return _Statement(prefix, text, words, function[1] if function else "", False, ())


def _expanded(statement: _Statement, macros: Macros) -> Iterator[_Statement]:
    """The kernels that its macros may make, and the specializations."""
    texts = [statement.text]
    with suppress(TooComplexError):
        texts += macros.expansions(statement.text, quick=True)
    for text in dict.fromkeys(texts):
        for inner, each in _statements(re.sub(LITERAL, '""', text)):
            prefix = None if None in (statement.prefix, inner) else f"{statement.prefix}{inner}"
            made = _statement(prefix, each, _KERNEL if _KERNEL.search(each) else _SPECIALIZATION)
            if made.kernel and not _INSTANTIATION.search(each):  # whose names no code uses
                yield made


def _variables(statement: _Statement, macros: Set[str]) -> list[str]:
    """`macros` are those that stand for `__device__` or the like."""
    if statement.function or "operator" in statement.words:
        return []
    text = statement.text
    if used := statement.words & macros:
        text = re.sub(rf"\b({'|'.join(used)})\b", "__device__", text)
    variable = _VARIABLE.search(text)
    names = [_declared_name(f" {it}") for it in split_list(variable[1])] if variable else []
    return list(filter(None, names))


def _classes(statements: Iterable[_Statement], templates: Sequence[_Statement]) -> tuple[str, ...]:
    """The first few, with those that the templates mention ahead of the rest."""
    outside = [it for it in (statements if templates else ()) if it.prefix is not None]
    found = {}
    for statement, following in itertools.pairwise(outside):
        # In `typedef struct { ... } Name`, the name is the next statement.
        is_unnamed = _UNNAMED_CLASS.fullmatch(statement.text)
        head = _CLASS.match(f"struct {following.text}" if is_unnamed else statement.text)
        if head and not statement.is_template:
            found[f"{statement.prefix}{head[1]}"] = head[1]
    mentioned = frozenset().union(*(template.words for template in templates))
    return tuple(sorted(found, key=lambda name: found[name] not in mentioned)[:_MOST_CLASSES])


def _overloaded(
    kernels: Iterable[_Statement], statements: Iterable[_Statement], for_kernels: Set[str]
) -> set[str]:
    """The kernels that share their name with another function. Asking about one would fail."""
    types: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for kernel in kernels:
        # Two lists of a C function can only be in two branches of an #if.
        listed = () if '""' in kernel.text else map(_without_name, kernel.parameters)
        types[kernel.name].add(("template",) if kernel.is_template else tuple(listed))
    namesakes = {it.name for it in statements if it.function and it.words.isdisjoint(for_kernels)}
    return {name for name, lists in types.items() if len(lists) > 1} | namesakes


def _without_name(parameter: str) -> str:
    name = _declared_name(parameter)
    return "".join(re.sub(rf"\b({name or 'const'}|const|__restrict__)\b", "", parameter).split())


def _bare(kernel: str) -> str:
    return kernel.partition("<")[0].rpartition("::")[2]


def _parameters(listed: str) -> tuple[str, ...]:
    return tuple(" ".join(it.partition("=")[0].split()) for it in split_list(listed))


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
