"""What a program's macros do to its declarations, whichever of their definitions is in force."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from cukiln.compiler.hostcode.branches import Text
from cukiln.compiler.hostcode.declarations import Declaration, Mentions, mentions, operand_at
from cukiln.compiler.hostcode.splitter import MacroShapes
from cukiln.compiler.lexing import masked, without_comments, words_of
from cukiln.compiler.macros import Macro, Macros

# A macro with one of these changes what kind of declaration it stands in.
_STRUCTURAL = frozenset(
    {"template", "struct", "class", "union", "enum", "typedef", "using", "operator"}
)
_LAST_CALL = re.compile(r"(\w+)\s*(\((?:[^()]|\([^()]*\))*\))?$")


class ProgramMacros(Macros):
    """Ask it nothing until every definition has been added, since it keeps its answers."""

    def __init__(self) -> None:
        super().__init__()
        self._leading: dict[frozenset[str], set[str]] = {}
        self._reached: dict[str, frozenset[str]] = {}

    def reach(self, words: Iterable[str]) -> set[str]:
        """The words, and those of the macros that they lead to."""
        found = set(words)
        for name in found & self.definitions.keys():
            if name not in self._reached:
                macros = self.macros_reached(name)
                self._reached[name] = frozenset().union(*map(_free_words, macros))
            found |= self._reached[name]
        return found

    def leading_to(self, words: frozenset[str]) -> set[str]:
        """The macros that may expand to one of the words."""
        if words not in self._leading:
            self._leading[words] = {name for name in self.definitions if words & self.reach([name])}
        return self._leading[words]

    def probed_in(self, mentioned: Mentions) -> set[str]:
        """With the words that a macro probes, in its body or its arguments: `COUNT_OF(table)`."""
        probed = set(mentioned.probed)
        for name in mentioned.words & self._probing:
            calls = re.finditer(rf"\b{name}\s*\(", mentioned.code)
            code = " ".join(operand_at(mentioned.code, call.end() - 1) for call in calls)
            probed |= {name, *re.findall(r"\w+", code)}
        return self.reach(probed)

    @cached_property
    def shapes(self) -> MacroShapes:
        called, whole, braces = set(), set(), set()
        last_calls: dict[str, set[str]] = {}
        for name, definitions in self.definitions.items():
            for macro in definitions:
                code = masked(macro.body).strip()
                if macro.parameters is not None:
                    called.add(name)
                if code.count("{") != code.count("}"):
                    braces.add(name)
                elif code.endswith((";", "}")) or code.startswith("_Pragma"):
                    whole.add(name)
                elif last := _LAST_CALL.search(code):
                    last_calls.setdefault(name, set()).add(last[1])
        while more := {name for name, last in last_calls.items() if last & whole} - whole:
            whole |= more
        return MacroShapes(frozenset(called), frozenset(whole), frozenset(braces))

    def shapes_in(self, code: str) -> MacroShapes:
        """Only those that the code uses, so that its remembered declarations serve more often."""
        return MacroShapes(*(names & words_of(code) for names in self.shapes))

    def expanded(self, declaration: Declaration, text: Text) -> Iterator[tuple[Text, bool]]:
        """The declaration with the first macro that shapes it replaced, once for each definition.

        Each comes with whether it is exact: whether it may be written in the call's place.
        """
        head = declaration.head if not declaration.members else []
        for name, following in zip(head, [*head[1:], None], strict=False):
            is_call = name.text in self.shapes.called and following and following.text == "("
            if name.text in self.shapes.braces:
                return
            if not (is_call or name.text in self._structural or declaration.kind == "macro"):
                continue
            end = following.end if following and is_call else name.end
            arguments = without_comments(text.original[name.end : end]).replace("\n", " ")
            before, after = (
                text.code[declaration.start : name.start],
                text.code[end : declaration.end],
            )
            definitions = self.definitions.get(name.text, {})
            for macro in definitions:
                code = before + macro.substituted(arguments) + after
                is_certain = declaration.kind == "macro" and len(definitions) == 1
                is_exact = is_certain and not self._pastes_later(macro, arguments)
                yield Text(code.encode(errors="surrogateescape")), is_exact
            return

    def _pastes_later(self, macro: Macro, arguments: str) -> bool:
        """Whether an inner macro may paste an argument that the preprocessor would expand first."""
        has_macros = not self.definitions.keys().isdisjoint(re.findall(r"\w+", arguments))
        return has_macros and any("#" in inner.body for inner in self.macros_reached(macro.body))

    def macros_reached(self, text: str) -> list[Macro]:
        return [macro for word in self.reachable(text) for macro in self.definitions.get(word, ())]

    @cached_property
    def _structural(self) -> set[str]:
        return self.leading_to(_STRUCTURAL) - self.shapes.called

    @cached_property
    def _probing(self) -> set[str]:
        direct = {
            name
            for name, definitions in self.definitions.items()
            if any(mentions(macro.body).probed for macro in definitions)
        }
        return self.leading_to(frozenset(direct))


def _free_words(macro: Macro) -> frozenset[str]:
    return mentions(masked(macro.body)).words.difference(macro.parameters or ())
