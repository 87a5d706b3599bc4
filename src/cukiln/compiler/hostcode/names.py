"""Looks a program's declarations up by name, with no regard to scope or overloading."""

import re
from collections import defaultdict

from cukiln.compiler.hostcode import libraries
from cukiln.compiler.hostcode.declarations import Mentions
from cukiln.compiler.hostcode.program import Item, Program, Side


class Names:
    """A member that is defined outside its class goes by the class's name."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.classes = {item.name for item in program.items if item.kind == "type"}
        self.kernels = {item.name for item in program.items if item.side is Side.KERNEL}
        by_name: dict[str, list[Item]] = defaultdict(list)
        for item in program.items:
            if not (item.owner and item.side is Side.HOST):
                for name in [item.owner] if item.owner else item.spellings:
                    by_name[name].append(item)
        self._by_name = dict(by_name)
        includes = [directive.start for directive, _, path in program.source.includes if path]
        self._last_include = max(includes, default=-1)

    def __getitem__(self, name: str) -> list[Item]:
        return self._by_name.get(name, [])

    def among(self, words: set[str]) -> set[str]:
        return words & self._by_name.keys()

    def foreign(self, mentioned: Mentions) -> list[str]:
        """The words that belong to a library whose headers are left out. One like `vector` may as
        well be a variable's name, and counts only where it stands as a type would."""
        undeclared = self._program.macros.reach(mentioned.words) - self._program.declared_names
        return sorted(
            word
            for word in filter(libraries.owner_of, undeclared)
            if not (word.isalpha() and word.islower() and word in mentioned.words)
            or re.search(
                rf"\b{word}(<|[\s*&]+\w|::|\s*\()|(namespace|=)\s+{word}\s*;", mentioned.code
            )
        )

    def is_only_specialized(self, name: str) -> bool:
        """Whether the template itself is a library's."""
        return all(item.declaration.is_specialization for item in self[name])

    def is_alone(self, item: Item) -> bool:
        """Whether nothing else has its names, so that a use of one must fail without it."""
        others = (other for name in item.names for other in self[name] if other is not item)
        is_shared = any(other.side is not Side.HOST and not other.owner for other in others)
        return not is_shared and not item.declaration.is_specialization

    def is_after_the_headers(self, item: Item) -> bool:
        return item.unit is self._program.source and item.offset > self._last_include

    def is_seen_by_headers(self, item: Item) -> bool:
        """A header cannot name what the source declares after including it, unless that adds to
        something of the header's: a definition, a specialization or an overload."""
        found = item.declaration
        if not self.is_after_the_headers(item):
            return True
        if found.is_specialization or found.qualifiers or item.kind == "function":
            return True
        others = (other for other in self[item.name] if other.unit is not item.unit)
        return any(other.declaration.scope == found.scope for other in others)
