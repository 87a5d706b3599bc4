"""A declaration as the splitter finds it, and the words that code mentions."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from cukiln.compiler.lexing import closing

Kind = Literal["function", "type", "alias", "variable", "assertion", "using", "macro", "unknown"]

LIBRARY_NAMESPACES = {"std", "at", "c10", "torch", "thrust"}

# A name of one of those namespaces keeps its prefix, and a member after a dot is no name at all.
_WORD = re.compile(
    r"(?<![\w$])(?<![^.]\.)(?<!cuda::)"
    rf"(?:(?:{'|'.join(sorted(LIBRARY_NAMESPACES))})::)?(?!\d)[\w$]+"
)
_UNEVALUATED = re.compile(r"\b(?:decltype|sizeof|alignof|noexcept|(?:__)?typeof\w*)\s*\(")
_ADDRESS_OF_MEMBER = re.compile(r"&\s*\w+::(\w+)\s*>")
_REQUIREMENT = re.compile(r"\brequires\b[^{;]*\{[^}]*")
_CALLED_OR_DECLARING = re.compile(r"(?<![\w.:])\w+(?=<|\s*\(|[ *&]+\w)")


class Token(NamedTuple):
    """A pair of brackets is one token, whose text is the first. A `<` with its `>` is `<>`."""

    text: str
    start: int
    end: int

    @property
    def is_word(self) -> bool:
        return self.text.isidentifier() or is_operator(self.text)


class Mentions(NamedTuple):
    """`probed` are the words in operands that are not evaluated, as that of `decltype`. Device
    code may name a host function or variable there."""

    code: str
    words: frozenset[str]
    probed: frozenset[str]


@dataclass(eq=False)
class Declaration:
    """It lies at `start:end` of its file's `code`, in the namespace `scope`, which is as `a::b::`.

    `head` has the tokens between any `template <...>` and a body or an initializer. `body` is where
    the body of a function or a class starts. `qualifiers` are the `A` and `B` of `A::B::f`.
    """

    code: str = field(repr=False)
    start: int
    end: int
    kind: Kind
    scope: str = ""
    head: list[Token] = field(default_factory=list)
    names: tuple[str, ...] = ()
    qualifiers: tuple[str, ...] = ()
    body: int | None = None
    template_parameters: str = ""
    is_specialization: bool = False
    is_instantiation: bool = False
    members: list["Declaration"] = field(default_factory=list)

    @property
    def text(self) -> str:
        return self.code[self.start : self.end]

    @property
    def is_template(self) -> bool:
        return bool(self.template_parameters)

    @cached_property
    def specifiers(self) -> frozenset[str]:
        """The words of its head that no bracket encloses."""
        return frozenset(token.text for token in self.head if token.is_word)

    @cached_property
    def head_words(self) -> frozenset[str]:
        return mentions(self.code[self.head[0].start : self.head[-1].end]).words

    @cached_property
    def signature(self) -> Mentions:
        """What it mentions outside a function's body or a class's members."""
        if self.members:
            before = self.code[self.start : self.members[0].start]
            return mentions(f"{before} {self.code[self.members[-1].end : self.end]}")
        is_definition = self.kind == "function" and self.body
        return mentions(self.code[self.start : self.body] if is_definition else self.text)

    @cached_property
    def contents(self) -> Mentions:
        """What it mentions outside a class's members."""
        return mentions(self.text) if self.kind == "function" and self.body else self.signature

    @cached_property
    def namespaces_used(self) -> list[str]:
        return re.findall(r"\busing\s+namespace\s+(\w+)\s*;", self.contents.code)

    @cached_property
    def called_or_declaring(self) -> frozenset[str]:
        """The unqualified words that it seems to use as a function, a template or a type."""
        return frozenset(_CALLED_OR_DECLARING.findall(self.contents.code))


def mentions(code: str) -> Mentions:
    operands = [operand_at(code, operator.end() - 1) for operator in _UNEVALUATED.finditer(code)]
    operands += _ADDRESS_OF_MEMBER.findall(code) + _REQUIREMENT.findall(code)
    probed = re.findall(r"\w+", " ".join(operands))
    return Mentions(code, frozenset(_WORD.findall(code)), frozenset(probed))


def operand_at(code: str, bracket: int) -> str:
    return code[bracket : closing(code, bracket)]


def is_operator(name: str) -> bool:
    return name.startswith("operator") and not name[8:9].replace("_", "a").isalnum()
