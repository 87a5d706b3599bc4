"""Writes a file again without what is set aside. Every line keeps its number."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cukiln.compiler.hostcode.branches import Directive, Text
from cukiln.compiler.hostcode.program import Item, flattened
from cukiln.compiler.hostcode.selection import Selection
from cukiln.compiler.lexing import masked

# Any other pragma is about the statement after it, and must go with that.
_LASTING_PRAGMA = re.compile(r"once|pack|(push|pop)_macro|(nv_)?diag|GCC (?!unroll|ivdep)")


class Edit(NamedTuple):
    """Puts `text` in place of what lies at `start:end`."""

    start: int
    end: int
    text: str = ""


def cuts_for(items: Iterable[Item], selection: Selection, owner: str = "") -> Iterator[Edit]:
    """What to take out of these declarations, which are members if they have an `owner`."""
    for item in items:
        found = item.declaration
        if item.expansions:
            yield from _cuts_for_a_call(item, selection, owner)
        elif item in selection.kept:
            yield from cuts_for(item.members, selection, item.name)
        elif item in selection.prototypes:
            if found.body:
                yield Edit(found.body, found.end - 1)
                yield Edit(found.end - 1, found.end, ";")
        elif item.kind == "function" and item.name == owner:
            # A class with no constructor is laid out and initialized by other rules.
            yield Edit(found.start, found.end, f"{owner}(char (*)[{found.start + 1}]);")
        else:
            yield Edit(found.start, found.end)


def _cuts_for_a_call(item: Item, selection: Selection, owner: str) -> Iterator[Edit]:
    found, first = item.declaration, item.expansions[0]
    made = list(flattened([item]))
    if made and selection.kept.isdisjoint(made) and selection.prototypes.isdisjoint(made):
        yield Edit(found.start, found.end)
    elif first.is_exact and (cuts := list(cuts_for(first.items, selection, owner))):
        yield Edit(found.start, found.end, " ".join(rewritten(first.text, cuts, {}).split("\n")))


def rewritten(text: Text, cuts: Sequence[Edit], directives: Mapping[Directive, str]) -> str:
    """Takes cuts that are in order. They spare the directives, so that macros and conditions stay
    as they were. Those in `directives` get a new text."""
    original = text.original
    blanks = (Edit(start, end, blank(original[start:end])) for start, end, _ in cuts if start < end)
    blanked = spliced(original, blanks)
    edits = [Edit(cut.start, cut.start, cut.text) for cut in cuts if cut.text]
    for directive in text.every_directive:
        old = original[directive.start : directive.end]
        is_cut = blanked[directive.start : directive.end] != old
        if is_cut and directive.name == "pragma" and not _LASTING_PRAGMA.match(directive.operand):
            continue
        new = directives.get(directive, old)
        if is_cut or new != old:
            edits.append(Edit(directive.start, directive.end, _with_lines_of(old, new)))
    return spliced(blanked, sorted(edits))


def spliced(text: str, edits: Iterable[Edit]) -> str:
    """Takes edits that are in order, and do not overlap."""
    pieces, position = [], 0
    for edit in edits:
        pieces += [text[position : edit.start], edit.text]
        position = edit.end
    return "".join([*pieces, text[position:]])


def _with_lines_of(old: str, new: str) -> str:
    """A comment before a directive may have taken some of its lines."""
    lost = old.count("\n") - new.count("\n")
    before = min(lost, old.count("\n", 0, masked(old).find("#")))
    return "\n" * before + new + "\n" * (lost - before)


def blank(text: str) -> str:
    return "\n".join(" " * len(line) for line in text.split("\n"))
