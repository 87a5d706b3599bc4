"""Parses PTX into its variables, its functions and their instructions."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from cukiln.binary.ptx import Ptx

IDENTIFIER = r"(?:[A-Za-z][\w$]*|[_$%][\w$]+)"
NAME = re.compile(rf"(?<![\w$%.]){IDENTIFIER}")

_OPCODE_OR_NAME = re.compile(rf"^(?:@\S+ )?\S+|(?P<name>{NAME.pattern})", re.MULTILINE)
_STRING = r'"[^"\n]*"'
_STATEMENT = re.compile(
    rf"""\s*(?:
      (?P<header>\.(?:version|target|address_size)\s+[\w.]+(?:\s*,\s*\w+)*)
    | (?P<debug>\.(?:loc|file)\s[^\n]*|\.section\s[^{{]*\{{[^}}]*\}}|;)
    | (?P<brace>[{{}}])
    | (?P<label>{IDENTIFIER})\s*:
    | (?P<function>(?:\.\w+\s*)*?\.(?:entry|func)\b(?:{_STRING}\s*;|[^{{;"])*)[{{;]
    | (?P<other>(?:{_STRING}|[^;"])+);
    )""",
    re.VERBOSE,
)
_SIGNATURE = re.compile(
    rf"\.(entry|func)\s*(?:\(([^()]*)\))?\s*({IDENTIFIER})\s*(?:\(([^()]*)\))?(.*)", re.DOTALL
)
_DECLARATION = re.compile(
    r"(?:\.(?:visible|extern|weak|common)\s*)*\.(reg|param|shared|local|const|global)\b"
    r"(?:\s*\.align\s+\w+|\s*\.attribute\s*\((?:[^()]|\([^()]*\))*\)|\s*\.[\w:]+)*"
)
_DECLARATOR = re.compile(
    rf"({IDENTIFIER})\s*(?:<\s*(\w+)\s*>)?((?:\s*\[[^]]*\])*)\s*(?:=(.*))?", re.S
)
_INSTRUCTION = re.compile(
    rf"(?:@\s*(!?)\s*({IDENTIFIER})\s*)?([a-z]\w*(?:\s*\.[\w:]+)*)(.*)", re.DOTALL
)
_NUMBER_TYPE = re.compile(r"(?:[bsuf]|bf|tf)([0-9]+)(x2)?")
_INTEGER = re.compile(r"(-?)(0[xX][0-9a-fA-F]+|0[bB][01]+|0[0-7]*|[1-9][0-9]*)U?")


class UncheckableError(Exception):
    """No twin can be made of a kernel. The message says why, as a clause."""


class Variable(NamedTuple):
    """A declared name. `qualifiers` are all that stand before it, such as `.reg .b32`.

    `%r<9>` stands for nine names, and its `numbered` is 9.
    """

    name: str
    space: str
    qualifiers: str
    numbered: str = ""
    bounds: str = ""
    initializer: str = ""

    @property
    def item_bits(self) -> int:
        """The width of one item, which is 0 for a predicate."""
        return bits_of(re.findall(r"\.(\w+)", self.qualifiers))

    @property
    def size(self) -> int | None:
        """Its bytes, or None where the declaration leaves them open, as for dynamic memory."""
        extents = [integer(text.strip()) for text in re.findall(r"\[([^]]*)\]", self.bounds)]
        return math.prod(filter(None, extents)) * self.item_bits // 8 if all(extents) else None

    def __str__(self) -> str:
        count = self.numbered and f"<{self.numbered}>"
        initializer = self.initializer and f" ={self.initializer}"
        return f"{self.qualifiers} {self.name}{count}{self.bounds}{initializer}"


@dataclass(frozen=True, eq=False, slots=True)
class Instruction:
    """One instruction. `guard` is the predicate that it runs under, such as `!%p1`, if any.

    `operation` and `modifiers` are the words of its opcode, and its operands have no spaces.
    """

    guard: str
    operation: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]
    line: int

    @property
    def opcode(self) -> str:
        return ".".join([self.operation, *self.modifiers])

    @property
    def results(self) -> list[str]:
        """The registers that it writes."""
        has_none = self.operation in ("bra", "brx", "nanosleep", "stackrestore") or (
            self.operation in ("bar", "barrier") and "red" not in self.modifiers
        )
        first = self.operands[0] if self.operands and not has_none else "["
        is_input = first[0] == "[" or (self.operation == "call" and first[0] != "(")
        return [] if is_input else NAME.findall(first)

    @property
    def inputs(self) -> list[str]:
        """The names in its other operands."""
        return NAME.findall(" ".join(self.operands[bool(self.results) :]))

    def __str__(self) -> str:
        return f"{guarded_by(self.guard)}{self.opcode} {', '.join(self.operands)};"


class Label(NamedTuple):
    name: str

    def __str__(self) -> str:
        return f"{self.name}:"


# A `Variable` here is the argument or result of a call, and a str is a brace or a directive.
BodyItem = Instruction | Label | Variable | str


class CallParts(NamedTuple):
    results: list[str]
    callee: str
    arguments: list[str]


@dataclass(eq=False)
class PtxFunction:
    """A kernel or a device function. Its body is parsed when it is first read.

    Names that are declared between inner braces, as in inline PTX, are made unique. So a name
    means one thing in the whole function.

    Attributes:
        tuning: The directives after its parameters, such as `.maxntid 256`.
        text: What stands between its braces, or None if it is only declared.
    """

    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    tuning: str
    text: str | None = field(repr=False)
    first_line: int

    @cached_property
    def _parsed(self) -> tuple[list[Variable], list[BodyItem]]:
        return _parse_body(self.text or "", self.first_line)

    @property
    def locals(self) -> list[Variable]:
        """The registers and variables that it declares, which `body` leaves out."""
        return self._parsed[0]

    @property
    def body(self) -> list[BodyItem]:
        return self._parsed[1]

    @cached_property
    def instructions(self) -> list[Instruction]:
        return [item for item in self.body if isinstance(item, Instruction)]

    @cached_property
    def sole_definitions(self) -> dict[str, Instruction]:
        """The instruction that writes each register, for those that only one writes."""
        writes = [(name, each) for each in self.instructions for name in each.results]
        counts = Counter(name for name, _ in writes)
        return {name: instruction for name, instruction in writes if counts[name] == 1}

    @cached_property
    def _scope(self) -> dict[str, Variable]:
        of_calls = (item for item in self.body if isinstance(item, Variable))
        return _scope_of([*self.results, *self.parameters, *self.locals, *of_calls])

    def declaration(self, name: str) -> Variable | None:
        """Returns what the function declares under the name, if anything."""
        return _look_up(name, self._scope)


class PtxProgram:
    """A whole PTX text. Raises UncheckableError for a statement that it cannot read."""

    def __init__(self, ptx: str) -> None:
        text = Ptx(ptx.encode()).text
        self.header: list[str] = []
        self.variables: dict[str, Variable] = {}
        self.functions: dict[str, PtxFunction] = {}
        for kind, statement, line, body in _statements(text, 1):
            if kind == "function":
                function = _parse_function(statement, body, line)
                if body is not None or function.name not in self.functions:
                    self.functions[function.name] = function
            elif declared := _parse_declaration(statement):
                self.variables |= {variable.name: variable for variable in declared}
            elif kind == "header":
                self.header.append(re.sub(r",\s*debug\b", "", statement))
            elif statement.startswith(".pragma"):
                self.header.append(f"{statement};")


def guarded_by(guard: str) -> str:
    return guard and f"@{guard} "


def integer(text: str) -> int | None:
    """Returns the value of an integer literal, or None for any other operand."""
    if not (literal := _INTEGER.fullmatch(text)):
        return None
    is_octal = literal[2][0] == "0" and literal[2].isdigit()
    return int(literal[1] + literal[2], 8 if is_octal else 0)


def bits_of(words: tuple[str, ...] | list[str]) -> int:
    """Returns the width of the type that the words name, as `v4` and `f32` do. 0 if they do not."""
    number = next(filter(None, map(_NUMBER_TYPE.fullmatch, words)), None)
    lanes = next((int(word[1:]) for word in words if word in ("v2", "v4", "v8")), 1)
    return lanes * int(number[1]) * (2 if number[2] else 1) if number else 0


def split_commas(text: str) -> list[str]:
    """Splits a list at the commas that stand outside any brackets."""
    items, depth, start = [], 0, 0
    for mark in re.finditer(r"[][(){},]", text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if mark[0] == "," and not depth:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    return list(filter(None, [*items, text[start:].strip()]))


def elements_of(operand: str) -> list[str]:
    """Returns the parts of a vector such as `{%f1,%f2}`, or else the operand alone."""
    return operand[1:-1].split(",") if operand.startswith("{") else [operand]


def call_parts(call: Instruction) -> CallParts:
    results, callee, arguments, *_ = *["()"] * (call.operands[0][0] != "("), *call.operands, "()"
    return CallParts(split_commas(results[1:-1]), callee, split_commas(arguments[1:-1]))


def with_names_replaced(text: str, replacements: Mapping[str, str]) -> str:
    """Replaces names in lines of one instruction each. A variable may be named like an opcode."""
    return _OPCODE_OR_NAME.sub(lambda word: replacements.get(word["name"], word[0]), text)


def _statements(text: str, line: int) -> Iterator[tuple[str, str, int, str | None]]:
    """Yields each statement's kind, its text, its last line, and its body if it has one."""
    position, end = 0, len(text.rstrip())
    while position < end:
        if not (match := _STATEMENT.match(text, position)) or not (kind := match.lastgroup):
            raise UncheckableError(f"its PTX cannot be read after line {line}")
        line += match[0].count("\n")
        position, body = match.end(), None
        if kind == "function" and match[0].endswith("{"):
            position = _closing_brace(text, position) + 1
            body = text[match.end() : position - 1]
        if kind != "debug":
            yield kind, match[kind], line, body
        line += (body or "").count("\n")


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for mark in re.compile(rf"{_STRING}|[{{}}]").finditer(text, start):
        if not (depth := depth + (mark[0] == "{") - (mark[0] == "}")):
            return mark.start()
    raise UncheckableError("a function in its PTX has no end")


def _parse_function(head: str, body: str | None, line: int) -> PtxFunction:
    if not (signature := _SIGNATURE.search(head)):
        raise UncheckableError(f"its PTX cannot be read at line {line}")
    kind, results, name, parameters, tuning = signature.groups("")
    declared = (
        [variable for item in split_commas(text) for variable in _parse_declaration(item)]
        for text in (results, parameters)
    )
    return PtxFunction(name, kind == "entry", next(declared), next(declared), tuning, body, line)


def _parse_declaration(text: str) -> list[Variable]:
    """Returns the variables that a statement declares, or none if it is no declaration."""
    if not (head := _DECLARATION.match(text)):
        return []
    variables = []
    for item in split_commas(text[head.end() :]):
        if not (declarator := _DECLARATOR.fullmatch(item)):
            raise UncheckableError(f"its PTX has a declaration that cannot be read: {text:.80}")
        name, *rest = declarator.groups("")
        variables.append(Variable(name, head[1], head[0], *rest))
    return variables


def _parse_body(text: str, first_line: int) -> tuple[list[Variable], list[BodyItem]]:
    declared: list[Variable] = []
    body: list[BodyItem] = []
    scopes: list[tuple[int, dict[str, Variable]]] = []  # the open braces, each with a number
    numbers = itertools.count()

    def unique(name: re.Match[str]) -> str:
        for number, scope in reversed(scopes):
            if _look_up(name[0], scope):
                return _unique_name(name[0], number)
        return name[0]

    for kind, statement, line, _ in _statements(text, first_line):
        if kind == "brace":
            scopes = [*scopes, (next(numbers), {})] if statement == "{" else scopes[:-1]
            body.append(statement)
        elif kind == "label":
            body.append(Label(statement))
        elif variables := _parse_declaration(statement):
            if scopes:
                number, scope = scopes[-1]
                scope |= _scope_of(variables)
                variables = [
                    each._replace(name=_unique_name(each.name, number)) for each in variables
                ]
            (body if variables[0].space == "param" else declared).extend(variables)
        elif statement.startswith("."):
            body.append(f"{statement};")
        else:
            instruction = _parse_instruction(statement, line)
            if any(scope for _, scope in scopes):
                operands = tuple(NAME.sub(unique, operand) for operand in instruction.operands)
                guard = NAME.sub(unique, instruction.guard)
                instruction = replace(instruction, guard=guard, operands=operands)
            body.append(instruction)
    return declared, body


def _parse_instruction(text: str, line: int) -> Instruction:
    if not (parts := _INSTRUCTION.fullmatch(text)):
        raise UncheckableError(f"its PTX cannot be read at line {line}")
    negation, predicate, opcode, operands = parts.groups("")
    operation, *modifiers = "".join(opcode.split()).split(".")
    unspaced = tuple(split_commas("".join(operands.split())))
    return Instruction(negation + predicate, operation, tuple(modifiers), unspaced, line)


def _unique_name(name: str, scope: int) -> str:
    return f"$in{scope}_{name.replace('%', '$')}"


def _scope_of(variables: list[Variable]) -> dict[str, Variable]:
    return {f"{each.name}<>" if each.numbered else each.name: each for each in variables}


def _look_up(name: str, scope: Mapping[str, Variable]) -> Variable | None:
    if name in scope:
        return scope[name]
    for split in range(len(name.rstrip("0123456789")), len(name)):
        family = scope.get(f"{name[:split]}<>")
        if family and int(name[split:]) < (integer(family.numbered) or 0):
            return family
    return None
