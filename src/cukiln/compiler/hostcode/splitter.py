"""Splits a file into its declarations, by brackets and keywords alone.

No name is looked up and no function body is read. What cannot be split with confidence becomes one
`unknown` declaration, which is never set aside.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cukiln.compiler.hostcode.declarations import Declaration, Token, is_operator
from cukiln.compiler.lexing import closing

_TOKEN = re.compile(
    r"operator\b\s*(?:\(\s*\)|\[\s*\]|[-+*/%^&|~!=<>,]+)?|[\w$]+"
    r'|"[^"]*"|::|->|<<|<=|>=(?!=|\s*(?:0|true|nullptr)\s*[,>])|[=!]=|\S'
)
_NAMESPACE = re.compile(
    r'extern\s*"[^"]*"\s*\{'
    r"|(?P<inline>inline\s+)?namespace\b\s*(?P<name>\w+(?:\s*::\s*\w+)*)?[^;={]*\{"
)
_ACCESS = re.compile(r"(?:public|protected|private)\s*:(?!:)")
_HANDLER = re.compile(r"\s*catch\s*\([^{};]*\)\s*\{")
_POINTER = re.compile(r"\([\w\s:]*?[*&][\s*]*(?:const\s+)?(\w+)\s*[\[)]")
_ENUMERATOR = re.compile(r"[{,]\s*([A-Za-z_]\w*)")
_CLASS_KEYS = {"struct", "class", "union", "enum"}
# Words whose brackets hold no parameters.
_ATTRIBUTE = re.compile(
    r"decltype|alignas|sizeof|explicit|noexcept|throw|requires|(__)?(asm|typeof)(__)?|__declspec"
    r"|__(attribute|(builtin_)?align|launch_bounds|cluster_dims|maxnreg|block_size|restrict)__"
)
_AFTER_PARAMETERS = re.compile(r"const|volatile|noexcept|throw|override|final|requires|try|asm")
_NOT_DECLARED = {"const", "volatile", "final", "__restrict"}


class MacroShapes(NamedTuple):
    """The macros that matter to splitting: those that are `called` with arguments, those that are
    `whole` declarations, and those that open or close namespaces or other `braces`."""

    called: frozenset[str] = frozenset()
    whole: frozenset[str] = frozenset()
    braces: frozenset[str] = frozenset()


def split(code: str, shapes: MacroShapes, scope: str = "") -> list[Declaration]:
    """Takes masked code. A namespace is no declaration itself: its contents are listed instead."""
    try:
        return list(_Splitter(code, shapes).declarations(0, len(code), scope))
    except _UnbalancedError:
        return [Declaration(code, 0, len(code), "unknown")]


class _UnbalancedError(Exception):
    """A brace closes nothing, or a macro hides one. Any declaration may have been misread."""


class _Splitter:
    def __init__(self, code: str, shapes: MacroShapes) -> None:
        self._code, self._shapes = code, shapes
        self._stand_alone = shapes.whole | shapes.braces | {"_Pragma"}

    def declarations(self, position: int, end: int, scope: str) -> Iterator[Declaration]:
        scopes = [scope]
        while first := self._token(position, end):
            position = first.end
            if first.text == "}":
                if len(scopes) == 1:
                    raise _UnbalancedError
                scopes.pop()
            elif opener := _NAMESPACE.match(self._code, first.start, end):
                name = "" if opener["inline"] else "".join((opener["name"] or "").split())
                scopes.append(f"{scopes[-1]}{name}::" if name else scopes[-1])
                position = opener.end()
            elif label := _ACCESS.match(self._code, first.start):
                position = label.end()
            elif first.text != ";":
                declaration = self._declaration(first, end, scopes[-1])
                position = declaration.end
                braces = self._shapes.braces
                if braces and declaration.kind != "macro" and braces & declaration.contents.words:
                    raise _UnbalancedError
                yield declaration

    def _token(self, position: int, end: int) -> Token | None:
        """One whose bracket is never closed reaches past `end`."""
        if not (match := _TOKEN.search(self._code, position, end)):
            return None
        if match[0] in ("(", "[", "{"):
            return Token(match[0], match.start(), closing(self._code, match.start()) or end + 1)
        return Token("".join(match[0].split()), *match.span())

    def _declaration(self, first: Token, end: int, scope: str) -> Declaration:
        if first.text in self._stand_alone:
            call = self._token(first.end, end)
            takes_call = first.text == "_Pragma" or first.text in self._shapes.called
            tokens = [first, call] if takes_call and call and call.text == "(" else [first]
            return Declaration(self._code, first.start, tokens[-1].end, "macro", scope, tokens)
        tokens, body = self._tokens_to_the_end(first, end)
        stop = min(tokens[-1].end, end)
        declaration = Declaration(self._code, first.start, stop, "unknown", scope, tokens)
        if tokens[-1].end <= end and (body or tokens[-1].text == ";"):
            self._describe(declaration, tokens if body else tokens[:-1], body)
        return declaration

    def _tokens_to_the_end(self, first: Token, end: int) -> tuple[list[Token], Token | None]:
        """A declaration's tokens, and its body if it defines a function."""
        tokens: list[Token] = []
        token: Token | None = first
        is_value = False
        while token and token.text != "}":
            if token.text == "<" and tokens and tokens[-1].is_word and not is_value:
                token = self._template_arguments(token, end)
            is_body = token.text == "{" and not is_value and self._starts_a_body(tokens)
            tokens.append(token)
            is_value = is_value or token.text == "="
            if token.text == ";":
                break
            if is_body:
                while handler := _HANDLER.match(self._code, tokens[-1].end, end):
                    tokens.append(self._token(handler.end() - 1, end) or token)
                return tokens, token
            token = self._token(token.end, end)
        return tokens, None

    def _template_arguments(self, opener: Token, end: int) -> Token:
        """From a `<` to its `>`. An inner `<` with spaces on both sides is taken for less-than."""
        depth, position = 1, opener.end
        while (token := self._token(position, end)) and token.text not in (";", "}"):
            if token.text == "{" and ";" in self._code[token.start : token.end]:
                break
            position = token.end
            is_spaced = self._code[token.start - 1 : token.end + 1] == " < "
            is_less = is_spaced and not self._code.endswith("template ", 0, token.start)
            depth += (token.text == "<" and not is_less) - (token.text == ">")
            if not depth:
                return Token("<>", opener.start, token.end)
        return opener

    def _starts_a_body(self, head: Sequence[Token]) -> bool:
        if (parameters := self._parameters(head)) is None:
            return False
        after = _texts(head[parameters + 1 :])
        is_requirement = after[-1:] == ["requires"] or after[-3:] == ["requires", "requires", "("]
        is_initializer = ":" in after and after[-1] not in ("(", "{", ".")
        return not is_requirement and not is_initializer

    def _parameters(self, head: Sequence[Token]) -> int | None:
        """The index of a function's parameter list. A macro's call is one only for want of any."""
        words, macro_call = _texts(head), None
        for index, word in enumerate(words):
            if word in ("=", ":", "{", "->"):
                break
            if word != "(" or not index or _ATTRIBUTE.fullmatch(words[index - 1]):
                continue
            if not self._is_macro_call(head, index):
                return index
            is_last = index + 1 == len(head) or not _may_be_declared(head[index + 1])
            macro_call = index if is_last and _CLASS_KEYS.isdisjoint(words[:index]) else None
        return macro_call

    def _is_macro_call(self, tokens: Sequence[Token], bracket: int) -> bool:
        """A library's macro is not known, but shows in `ALIGNED(16) float x`."""
        name, following = tokens[bracket - 1].text, tokens[bracket + 1 : bracket + 2]
        is_attribute = (name.isupper() or name.endswith("__")) and any(
            map(_may_be_declared, following)
        )
        return is_attribute or name in self._shapes.called

    def _describe(self, found: Declaration, tokens: list[Token], body: Token | None) -> None:
        while _texts(tokens[:2]) == ["template", "<>"]:
            found.template_parameters = self._code[tokens[1].start + 1 : tokens[1].end - 1].strip()
            found.is_specialization |= not found.template_parameters
            tokens = tokens[2:]
        words = _texts(tokens)
        stop = next((at for at, word in enumerate(words) if word in ("=", "{")), len(words))
        if not stop or "<" in words[:stop]:
            return
        found.head, found.is_instantiation = tokens[:stop], "template" in words[:2]
        parameters = self._parameters(tokens)
        if words[0] in ("static_assert", "_Static_assert"):
            found.kind = "assertion"
        elif words[:2] == ["using", "namespace"]:
            found.kind = "using"
        elif words[0] in ("using", "namespace", "concept"):
            found.kind, found.names = "alias", self._declared(tokens[1:stop])
        elif parameters and "typedef" not in words and not self._is_pointer(tokens, parameters):
            self._describe_function(found, tokens, parameters, body)
        elif self._declares_a_class(tokens):
            self._describe_class(found, tokens)
        elif words[stop : stop + 1] != ["{"] or words[stop + 1 : stop + 2] in ([], [","]):
            found.kind = "alias" if "typedef" in words else "variable"
            found.names = self._declared(tokens)
            _qualify(found, tokens[:stop])

    def _describe_function(
        self, found: Declaration, tokens: list[Token], parameters: int, body: Token | None
    ) -> None:
        name = tokens[:parameters]
        if operators := [at for at, token in enumerate(name) if is_operator(token.text)]:
            name = name[: operators[0] + 1]
        found.kind, found.names = "function", self._declared(name)[-1:]
        _qualify(found, name)
        if body:
            starts = (token for token in tokens[parameters:] if token.text in (":", "try"))
            found.body = next(starts, body).start

    def _declares_a_class(self, tokens: Sequence[Token]) -> bool:
        """Not so for a variable or a typedef whose type is spelt with a class key."""
        words = _texts(tokens)
        head = words[: words.index("{")] if "{" in words else words
        if _CLASS_KEYS.isdisjoint(head) or "=" in head:
            return False
        name = _class_name(tokens)
        named = [token for token in name if _may_be_declared(token) and not token.text.isupper()]
        is_one_name = len(named) <= 1 + _texts(name).count("::") and "*" not in head
        return "{" in words or (is_one_name and "typedef" not in head)

    def _describe_class(self, found: Declaration, tokens: list[Token]) -> None:
        words, name = _texts(tokens), _class_name(tokens)
        found.kind, found.names = "type", self._declared(name)
        _qualify(found, name)
        if "{" not in words:
            return
        brace = words.index("{")
        start, end = tokens[brace].start, tokens[brace].end - 1
        found.body = start
        found.names += self._declared(tokens[brace + 1 :])
        if "enum" not in words:
            found.members = list(self.declarations(start + 1, end, found.scope))
        elif {"class", "struct"}.isdisjoint(words):  # its enumerators lie in the enclosing scope
            found.names += tuple(_ENUMERATOR.findall(self._code, start, end))

    def _is_pointer(self, tokens: Sequence[Token], bracket: int) -> bool:
        """Whether it declares something as `int (*f)(int)` does."""
        is_followed = _texts(tokens[bracket + 1 : bracket + 2]) in (["("], ["["])
        return is_followed and bool(_POINTER.match(self._code, tokens[bracket].start))

    def _declared(self, tokens: Sequence[Token]) -> tuple[str, ...]:
        """The name that each item of a list declares."""
        names, is_value = [""], False
        for index, token in enumerate(tokens):
            if token.text == ",":
                names.append("")
                is_value = False
            elif token.text in ("=", ":") or is_value:
                is_value = True
            elif token.text == "(" and (pointer := _POINTER.match(self._code, token.start)):
                names[-1], is_value = pointer[1], True
            elif _may_be_declared(token):
                is_called = _texts(tokens[index + 1 : index + 2]) == ["("]
                if not (names[-1] and is_called and token.text in self._shapes.called):
                    names[-1] = token.text
        return tuple(filter(None, names))


def _texts(tokens: Sequence[Token]) -> list[str]:
    return [token.text for token in tokens]


def _may_be_declared(token: Token) -> bool:
    is_keyword = token.text in _NOT_DECLARED or _AFTER_PARAMETERS.fullmatch(token.text)
    return token.is_word and not is_keyword and not _ATTRIBUTE.fullmatch(token.text)


def _class_name(tokens: Sequence[Token]) -> Sequence[Token]:
    """What lies between the class key and any bases or body."""
    words = _texts(tokens)
    end = next((at for at, word in enumerate(words) if word in (":", "{")), len(words))
    start = max((at for at, word in enumerate(words[:end]) if word in _CLASS_KEYS), default=end)
    return tokens[start + 1 : end]


def _qualify(found: Declaration, name: Sequence[Token]) -> None:
    """Notes the `A::` before the last word of a name, and the `<...>` after it."""
    words = [word for word in _texts(name) if word not in ("[", "~")]
    found.is_specialization |= words[-1:] == ["<>"]
    words = [word for word in words if word != "<>"][:-1]
    while words[-1:] == ["::"] and len(words) > 1:
        found.qualifiers = words[-2], *found.qualifiers
        del words[-2:]
