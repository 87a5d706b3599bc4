"""A file's directives, and which of its conditional branches are compiled.

Only the conditions that every device compile on Linux answers alike are decided here. Any other
branch is taken to be possible, so what is worked out from a file holds for every set of defines.
"""

import bisect
import platform
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from cukiln.compiler.lexing import DIRECTIVE, masked, remembered, without_comments

# What the host compiler tells device code under nvcc. NVRTC defines none of these.
PLATFORM_MACROS = {
    **dict.fromkeys(("__linux__", "__linux", "__gnu_linux__", "__unix__", "__unix", "__NVCC__"), 1),
    "_LP64": 1,
    **dict.fromkeys(
        {"x86_64": ("__x86_64__", "__x86_64", "__amd64__"), "aarch64": ("__aarch64__",)}.get(
            platform.machine(), ()
        ),
        1,
    ),
    "__ORDER_LITTLE_ENDIAN__": 1234,
    "__ORDER_BIG_ENDIAN__": 4321,
    "__BYTE_ORDER__": 1234,
    "__CHAR_BIT__": 8,
    "__SIZEOF_INT128__": 16,
    "__SIZEOF_POINTER__": 8,
    "__SIZEOF_LONG__": 8,
    "__GNUC__": 12,
    "__GNUG__": 12,
    "__GNUC_MINOR__": 2,
    "__GNUC_PATCHLEVEL__": 0,
}
_ALWAYS = re.compile(r"__CUDACC__|__CUDACC_RTC__|__CUDA_ARCH__|__cplusplus")
_NEVER = re.compile(r"_?_?WIN(32|64)(__)?|_MSC_VER|__APPLE__|__clang__|__HIP\w+__|__QNX__|MACOSX")
_CONDITION_TOKEN = re.compile(r"defined\s*\(\s*\w+\s*\)|defined\s+\w+|&&|\|\||!=|\w+|\S")
_OPERAND = re.compile(r'<[^>\n]+>|"[^"\n]+"')
_OPENERS = {"if": "", "ifdef": "defined ", "ifndef": "!defined "}


class Directive(NamedTuple):
    """It lies at `start:end` of its file, and its name ends at `after_name`. The `operand` has no
    comments, and its literals are blank."""

    name: str
    operand: str
    start: int
    after_name: int
    end: int

    @property
    def condition(self) -> str:
        return _OPENERS.get(self.name, "") + self.operand

    @property
    def macro(self) -> str:
        """The one that a `#define` or `#undef` is about."""
        return re.split(r"\W", self.operand, maxsplit=1)[0]


@dataclass(eq=False)
class Conditional:
    """From `#if` to `#endif`. `tests` are the directives whose outcome is not known."""

    start: int
    end: int
    branches: list[Directive] = field(default_factory=list)
    tests: list[Directive] = field(default_factory=list)
    is_settled: bool = False  # by a branch that is certainly taken if it is reached


class Text:
    """`code` is the file's text with blanks for comments, literals, directives and dead branches,
    at the same offsets. `directives` are those outside dead branches."""

    def __init__(self, source: bytes) -> None:
        self.original = source.decode(errors="surrogateescape")
        self.directives: list[Directive] = []
        self.conditionals: list[Conditional] = []
        self.every_directive: list[Directive] = []
        self._masked = masked(self.original)
        self.code = self._read()

    @cached_property
    def includes(self) -> list[tuple[Directive, str]]:
        """Each with its operand, as `<vector>` or `"util.h"`; empty if a macro gives it."""
        found = (each for each in self.directives if each.name.startswith("include"))
        return [(directive, self._header_of(directive)) for directive in found]

    @cached_property
    def definitions(self) -> list[str]:
        """What follows each `#define`."""
        return [self.operand_of(each) for each in self.directives if each.name == "define"]

    def _header_of(self, include: Directive) -> str:
        start = self._masked.index(include.operand, include.after_name)
        operand = _OPERAND.match(self.original, start)
        return operand[0] if operand else ""

    def operand_of(self, directive: Directive) -> str:
        """With its literals, on one line."""
        operand = without_comments(self.original[directive.after_name : directive.end])
        return operand.replace("\n", " ").strip()

    def directives_between(self, start: int, end: int) -> list[Directive]:
        first, last = (
            bisect.bisect_left(self.directives, offset, key=lambda directive: directive.start)
            for offset in (start, end)
        )
        return self.directives[first:last]

    def is_certain(self, offset: int) -> bool:
        """Whether what lies there is compiled whenever the file is."""
        return not any(start <= offset < end for start, end in self._uncertain)

    def line_of(self, offset: int) -> int:
        return bisect.bisect_right(self._line_starts, offset)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer("\n", self.original))]

    @cached_property
    def _uncertain(self) -> list[tuple[int, int]]:
        return [
            (group.tests[0].start, group.end)
            for group in self.conditionals
            if group.tests and not self._is_include_guard(group)
        ]

    def _is_include_guard(self, group: Conditional) -> bool:
        if (
            group is not self.conditionals[0]
            or len(self.directives) < 3
            or self.code[: group.start].strip()
        ):
            return False
        test, define = [it for it in self.directives if it.name != "pragma"][:2]
        is_first = [test] == group.branches and test.name == "ifndef" and define.name == "define"
        return is_first and define.macro == test.operand and not self.code[group.end :].strip()

    def _read(self) -> str:
        pieces, position = [], 0
        # Each open conditional, with whether the code around it is live.
        stack: list[tuple[Conditional, bool]] = []
        is_live = True
        for match in DIRECTIVE.finditer(self._masked):
            before = self._masked[position : match.start()]
            pieces += [before if is_live else " " * len(before), " " * len(match[0])]
            position = match.end()
            directive = Directive(match[1], match[2].strip(), match.start(), *match.span(2))
            self.every_directive.append(directive)
            if directive.name in _OPENERS:
                stack.append((Conditional(directive.start, len(self._masked)), is_live))
                self.conditionals += [stack[-1][0]] if is_live else []
            if stack and directive.name in (*_OPENERS, "elif", "else", "endif"):
                group, is_live = stack[-1]
                self.directives += [directive] if is_live else []
                if directive.name == "endif":
                    stack.pop()[0].end = directive.end
                else:
                    is_live = is_live and _enter(group, directive)
            elif is_live:
                self.directives.append(directive)
        return self._with_one_set_of_brackets("".join([*pieces, self._masked[position:]]))

    def _with_one_set_of_brackets(self, code: str) -> str:
        """Where each branch opens or closes the same bracket, only the first branch's counts."""
        for group in (it for it in reversed(self.conditionals) if it.tests):
            starts = [it.start for it in group.branches if it.start > group.tests[0].start]
            if starts and not is_balanced(code[group.start : starts[0]]):
                others = re.sub(r"[(){};]", " ", code[starts[0] : group.end])
                code = code[: starts[0]] + others + code[group.end :]
        return code


text_of = remembered(Text)


def is_balanced(code: str) -> bool:
    return code.count("{") == code.count("}") and code.count("(") == code.count(")")


def _enter(group: Conditional, branch: Directive) -> bool:
    """Adds a branch, and says whether it may be compiled."""
    group.branches.append(branch)
    if group.is_settled:
        return False
    outcome = branch.name == "else" or _decide(_CONDITION_TOKEN.findall(branch.condition))
    group.is_settled = outcome is True
    group.tests += [branch] if outcome is None else []
    return outcome is not False


def _decide(tokens: list[str]) -> bool | None:
    """A condition's value, or None if it depends on more than the platform."""
    for operator, decisive in (("||", True), ("&&", False)):
        if len(parts := _split(tokens, operator)) > 1 and "?" not in tokens:
            values = set(map(_decide, parts))
            return decisive if decisive in values else None if None in values else not decisive
    if not _is_one_operand(tokens):
        return None
    if tokens[0] == "!":
        return None if (value := _decide(tokens[1:])) is None else not value
    if tokens[0] == "(":
        return _decide(tokens[1:-1])
    word = re.findall(r"\w+", tokens[0])[-1:]
    if word == ["1"] or any(map(_ALWAYS.fullmatch, word)):
        return True
    return False if word == ["0"] or any(map(_NEVER.fullmatch, word)) else None


def _is_one_operand(tokens: list[str]) -> bool:
    """Whether no binary operator lies outside its brackets."""
    outside = [token for token, depth in _with_depths(tokens) if not depth and token != "!"]
    return len(outside) == 1 or outside == ["(", ")"]


def _split(tokens: list[str], operator: str) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    for token, depth in _with_depths(tokens):
        if token == operator and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _with_depths(tokens: list[str]) -> list[tuple[str, int]]:
    """A bracket lies outside what it encloses."""
    depth, found = 0, []
    for token in tokens:
        depth -= token == ")"
        found.append((token, depth))
        depth += token == "("
    return found
