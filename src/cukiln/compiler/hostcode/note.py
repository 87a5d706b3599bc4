"""The one remark that says what a build was made without."""

from collections.abc import Iterator, Sequence

from cukiln.compiler.hostcode.program import Item, flattened
from cukiln.compiler.hostcode.selection import Selection
from cukiln.errors import Diagnostic

_MOST_NAMED = 6
_KINDS = "function", "type", "variable"


def note_on(selection: Selection, headers: Sequence[str]) -> Diagnostic | None:
    """Names the source's own host code and the headers left out, and counts its headers' code."""
    dropped = [item for item in _dropped(selection) if item.kind in _KINDS and item.name]
    own = [item for item in dropped if item.unit is selection.program.source]
    parts = list(_by_kind(own))
    if others := len(dropped) - len(own):
        parts.append(f"{_counted(others, 'declaration')} in its headers")
    clauses = [f"set aside {', '.join(parts)}"] if parts else []
    clauses += [f"left out {', '.join(dict.fromkeys(headers))}"] if headers else []
    if not clauses:
        return None
    message = f"no kernel needs the host code, so cukiln {' and '.join(clauses)}"
    file = selection.program.job.source.shown_as
    return Diagnostic(file, None, "remark", message, cause="host-code-set-aside")


def _dropped(selection: Selection) -> Iterator[Item]:
    for item in selection.program.items:
        parts = flattened(item.members) if item in selection.kept else [item]
        yield from (part for part in parts if part not in selection.kept)


def _by_kind(items: Sequence[Item]) -> Iterator[str]:
    """As `2 functions (main, run)`."""
    for kind in _KINDS:
        if names := list(dict.fromkeys(item.name for item in items if item.kind == kind)):
            shown = names if len(names) <= _MOST_NAMED else [*names[:_MOST_NAMED], "..."]
            yield f"{_counted(len(names), kind)} ({', '.join(shown)})"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
