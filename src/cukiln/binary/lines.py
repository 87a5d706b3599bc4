"""Reads the line information in PTX: which source lines each instruction came from.

A `.loc` names a position and, for inlined code, the function and the position of its call. That
call's own caller is the one that the latest `.loc` at that position named.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_FILE = re.compile(r'^\s*\.file\s+([0-9]+)\s+"(.*?)"', re.MULTILINE)
_STRING = re.compile(r"^(\$L__info_string[0-9]+):\n((?:\s*\.b8 .*\n)+)", re.MULTILINE)
_FUNCTION = re.compile(r"(?:\.\w+\s+)*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)")
_POSITION = r"([0-9]+)\s+([0-9]+)\s+([0-9]+)"
_LOC = re.compile(rf"\s*\.loc\s+{_POSITION}(?:, function_name (\S+), inlined_at {_POSITION})?")


class Step(NamedTuple):
    """A position inside a function, which goes by its symbol."""

    symbol: str
    file: str
    line: int
    column: int


# From the function that the PTX defines, inwards through each inlined call.
Origin = tuple[Step, ...]


def origins(ptx: str) -> Iterator[tuple[str, Origin]]:
    """Each line of the PTX, with its origin: empty where none has been given."""
    files = dict(_FILE.findall(ptx))
    symbols = {
        label: bytes(map(int, re.findall(r"(?<!b)\b[0-9]+", data))).rstrip(b"\0").decode("latin-1")
        for label, data in _STRING.findall(ptx)
    }
    function, origin = "", Origin()
    latest: dict[tuple[str, int, int], Origin] = {}
    for text in ptx.split("\n"):
        if start := _FUNCTION.match(text):
            function, origin, latest = start[1], (), {}
        elif (loc := _LOC.match(text)) and loc[2] != "0":  # line 0 goes with the code before it
            here = files.get(loc[1], ""), int(loc[2]), int(loc[3])
            if loc[4]:
                call = files.get(loc[5], ""), int(loc[6]), int(loc[7])
                symbol = symbols.get(loc[4], "")
                known = latest.get(call, ())
                callers = _callers(origin, symbol, call) or _callers(known, symbol, call) or known
                origin = *(callers or (Step(function, *call),)), Step(symbol, *here)
            else:  # after line 0, a position comes again without its caller
                origin = latest.get(here) or (Step(function, *here),)
            latest[here] = origin
        yield text, origin


def _callers(origin: Origin, symbol: str, call: tuple[str, int, int]) -> Origin:
    """Those of a call that is still open. A recursive template has many at one position."""
    for depth in range(len(origin) - 1, 0, -1):
        if origin[depth].symbol == symbol and origin[depth - 1][1:] == call:
            return origin[:depth]
    return ()
