"""Reads the line information in PTX: which source lines each instruction came from.

A `.loc` names a position and, for inlined code, the function and the position of its call. That
call's own caller is the one that the latest `.loc` at that position named.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

_FILE = re.compile(r'^\s*\.file\s+([0-9]+)\s+"(.*?)"', re.MULTILINE)
_STRING = re.compile(r"^(\$L__info_string[0-9]+):\n((?:\s*\.b8 .*\n)+)", re.MULTILINE)
_FUNCTION = re.compile(r"(?:\.\w+\s+)*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)")
_POSITION = r"([0-9]+)\s+([0-9]+)\s+([0-9]+)"
_LOC = re.compile(rf"\s*\.loc\s+{_POSITION}(?:, function_name (\S+), inlined_at {_POSITION})?")


class SourcePosition(NamedTuple):
    """A position in the source, and the symbol of the function that it lies in."""

    symbol: str
    file: str
    line: int
    column: int


# Where an instruction came from: first the function that the PTX defines, then each inlined call.
InlineStack = tuple[SourcePosition, ...]


def inline_stacks(ptx: str) -> Iterator[tuple[str, InlineStack]]:
    """Yields each line of the PTX with its origin, which is empty where no `.loc` gives one."""
    files = {number: _unescaped(name) for number, name in _FILE.findall(ptx)}
    symbols = {
        label: bytes(map(int, re.findall(r"(?<!b)\b[0-9]+", data))).rstrip(b"\0").decode("latin-1")
        for label, data in _STRING.findall(ptx)
    }
    function, origin = "", InlineStack()
    latest_origins: dict[tuple[str, int, int], InlineStack] = {}
    for text in ptx.split("\n"):
        if start := _FUNCTION.match(text):
            function, origin, latest_origins = start[1], (), {}
        elif (loc := _LOC.match(text)) and loc[2] != "0":  # line 0 goes with the code before it
            position = files.get(loc[1], ""), int(loc[2]), int(loc[3])
            if loc[4]:
                call = files.get(loc[5], ""), int(loc[6]), int(loc[7])
                symbol = symbols.get(loc[4], "")
                at_call = latest_origins.get(call, ())
                callers = (
                    _open_callers(origin, symbol, call)
                    or _open_callers(at_call, symbol, call)
                    or at_call
                )
                origin = (
                    *(callers or (SourcePosition(function, *call),)),
                    SourcePosition(symbol, *position),
                )
            else:  # after line 0, a position comes again without its caller
                origin = latest_origins.get(position) or (SourcePosition(function, *position),)
            latest_origins[position] = origin
        yield text, origin


def _unescaped(path: str) -> str:
    """The compiler writes each byte of a path that is not plain ASCII in octal."""

    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8)]) if escape[1] else escape[2]

    return os.fsdecode(re.sub(rb"\\(?:([0-3][0-7]{2})|(\\))", byte, os.fsencode(path)))


def _open_callers(origin: InlineStack, symbol: str, call: tuple[str, int, int]) -> InlineStack:
    """Returns the callers of an inlined call that `origin` is still inside, or else nothing.

    The position alone does not identify a call: a recursive template has many at one position.
    """
    for depth in range(len(origin) - 1, 0, -1):
        if origin[depth].symbol == symbol and origin[depth - 1][1:] == call:
            return origin[:depth]
    return ()
