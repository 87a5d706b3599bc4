"""Finds the declaration that each of a compiler's errors lies in, and the name that it misses."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cukiln.compiler.build import paths_of
from cukiln.compiler.hostcode.declarations import LIBRARY_NAMESPACES
from cukiln.compiler.hostcode.program import Item, Program, Unit, flattened
from cukiln.errors import CompileError, Diagnostic

_UNDECLARED = re.compile(
    r'identifier "(\w+)" is undefined|^"?([\w:]+)"? is not a template'
    r'|(?:namespace "(?P<scope>[\w:]+)"|global scope|class ".*") has no member "(\w+)"'
    r"|Unresolved extern function '([^'(]+)"
)
_NO_SUCH_SCOPE = re.compile(r'name followed by "::" must be|name must be a namespace name')


class Fault(NamedTuple):
    """`unit` is None outside the user's files. `name` is spelt as `mentions` would."""

    error: Diagnostic
    unit: Unit | None
    item: Item | None
    name: str


def faults_of(program: Program, error: CompileError) -> list[Fault]:
    paths = paths_of(program.job.places, program.job.request.roots)
    units = {paths.get(unit.file.shown_as, unit.file.shown_as): unit for unit in program.units}
    faults = []
    for message in (each for each in error.diagnostics if each.severity == "error"):
        unit = units.get(message.file or "")
        item = _item_at(program.items_of(unit), message.line or 0) if unit else None
        faults.append(Fault(message, unit, item, _missing_name(message)))
    return faults


def _item_at(items: Iterable[Item], line: int) -> Item | None:
    """The innermost one. A macro's call counts as the first declaration that it makes."""
    for item in items:
        found, text = item.declaration, item.unit.text
        if text.line_of(found.start) <= line <= text.line_of(found.end - 1):
            return _item_at(item.members, line) or next(flattened([item]), item)
    return None


def _missing_name(error: Diagnostic) -> str:
    if _NO_SUCH_SCOPE.search(error.message):
        at_the_caret = error.excerpt[(error.column or 1) - 1 :]
        return next(iter(re.findall(r"\w+(?:::\w+)?", at_the_caret)), "")
    if not (match := _UNDECLARED.search(error.message)):
        return ""
    scope = (match["scope"] or "").partition("::")[0]
    name = match[match.lastindex or 0].partition("<")[0].split()[-1].rpartition("::")[2]
    return f"{scope}::{name}" if scope in LIBRARY_NAMESPACES else name
