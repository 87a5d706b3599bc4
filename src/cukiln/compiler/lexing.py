"""Just enough of C++'s first translation phases to find directives and declarations."""

import re
from collections.abc import Iterator

LITERAL = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""

# Literals and digit separators are matched only so that a quote or slash inside one starts nothing.
_COMMENT_OR_LITERAL = re.compile(
    r"(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))"
    r'|(?P<raw>R"(?P<fence>[^\s()\\]{0,16})\(.*?(?:\)(?P=fence)"|\Z))'
    r"|'(?<=[0-9a-fA-F]')(?<!u8')"  # as in 1'000
    rf"|{LITERAL}",
    re.DOTALL,
)
DIRECTIVE = re.compile(r"^[ \t\f\v]*(?:#|%:)[ \t]*(\w+)(.*)", re.MULTILINE)


def code_of(source: bytes) -> str:
    """The source with continued lines joined, and without comments or the text of raw strings."""
    text = re.sub(r"\\[ \t]*\n", "", source.decode(errors="surrogateescape"))
    if "/" not in text and 'R"' not in text:  # a large table, as a rule
        return text
    return _COMMENT_OR_LITERAL.sub(
        lambda match: " " if match["comment"] else '""' if match["raw"] else match[0], text
    )


def directives(code: str) -> Iterator[tuple[str, str]]:
    """Each directive's name and the rest of its line, in active and inactive branches alike."""
    return ((match[1], match[2].strip()) for match in DIRECTIVE.finditer(code))


def blanked(source: bytes) -> str:
    """The source with blanks for comments and literals, and all else where it was."""
    text = source.decode(errors="replace")
    return _COMMENT_OR_LITERAL.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)
