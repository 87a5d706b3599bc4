"""Decides which declarations the device code needs.

It goes by names alone: a word in needed code keeps every declaration of that word, whatever its
scope. So an overload or a specialization is never parted from the others.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cukiln.compiler.hostcode import libraries
from cukiln.compiler.hostcode.declarations import (
    LIBRARY_NAMESPACES,
    Mentions,
    is_operator,
    mentions,
)
from cukiln.compiler.hostcode.names import Names
from cukiln.compiler.hostcode.program import Item, Program, Side, flattened
from cukiln.compiler.lexing import words_of

_INTRINSIC = re.compile(r"__|atomic|iter_")


class Hints(NamedTuple):
    """What a failed compile has shown: names that are `wanted` after all, and the places of
    declarations that were kept in vain."""

    wanted: frozenset[str] = frozenset()
    unwanted: frozenset[tuple[str, int]] = frozenset()


class Selection:
    """`kept` items stay whole, and `prototypes` are host functions that only lose their bodies.

    `words` are all that the kept code mentions. `dispensable` items are among those that stay, but
    perhaps only because their name is also another thing's.
    """

    def __init__(self, program: Program, instantiations: Iterable[str], hints: Hints) -> None:
        self.program, self.names = program, Names(program)
        self.kept: set[Item] = set()
        self.prototypes: set[Item] = set()
        self.dispensable: set[Item] = set()
        self.words: set[str] = set()
        self._unwanted = hints.unwanted
        self._words_of_the_source: set[str] = set()
        self._probed: set[str] = set()
        self._host_members: list[Item] = []
        self._foreign_members: list[Item] = []
        # What is still to be looked up, and whether the source itself mentions it.
        self._queue = [(mentions(" ".join([*instantiations, *hints.wanted])), True)]
        self._select()

    def _select(self) -> None:
        waiting = self.program.items
        for item in filter(self._is_root, waiting):
            self._keep(item)
        while self._queue:
            while self._queue:
                self._look_up(*self._queue.pop())
            waiting = [item for item in waiting if item not in self.kept]
            for item in waiting:
                self._keep_if_used_unnamed(item)
            for member in self._host_members:
                if member.name in self._probed:
                    self._declare(member)
            for member in self._foreign_members:
                if not self.words.isdisjoint(member.names):
                    self._keep(member)
        overloads = filter(self._overloads_device_code, waiting)
        for function in [*overloads, *self._host_members]:
            self._declare_if_harmless(function)

    def _is_root(self, item: Item) -> bool:
        found = item.declaration
        if item.kind in ("unknown", "macro"):
            return True
        if found.is_template:
            return False
        is_instance = found.is_instantiation or found.is_specialization
        if item.side is Side.KERNEL or (is_instance and item.name in self.names.kernels):
            return item.kind == "function" or item.side is Side.KERNEL
        is_exported = bool(self.program.job.request.linkage)
        return item.side is Side.DEVICE and (item.kind == "variable" or is_exported)

    def _look_up(self, mentioned: Mentions, is_in_the_source: bool) -> None:
        seen = self._words_of_the_source if is_in_the_source else self.words
        words = self.program.macros.reach(mentioned.words - seen) - seen
        seen |= words
        self.words |= words
        self._probed |= self.program.macros.probed_in(mentioned)
        for item in (item for word in self.names.among(words) for item in self.names[word]):
            is_visible = is_in_the_source or self.names.is_seen_by_headers(item)
            if item.side is not Side.HOST and is_visible:
                self._keep_unless_foreign(item)

    def _keep_unless_foreign(self, item: Item) -> None:
        """Leaves out what cannot compile, where nothing else could silently take its place."""
        found = item.declaration
        if item in self.kept or (found.is_instantiation and item.side is Side.EITHER):
            return
        if found.is_specialization and _is_for_a_host_object(item):
            return
        if item.kind != "function" and item.side is not Side.DEVICE and self.names.is_alone(item):
            if item.place in self._unwanted or self._is_foreign(item):
                return
            self.dispensable.add(item)
        self._keep(item)

    def _is_foreign(self, item: Item) -> bool:
        """Whether it needs a library that is left out, even without its member functions."""
        stored = (member for member in item.members if _is_stored(member))
        parts = [item, *(member for member in stored if item.unit.text.is_certain(member.offset))]
        return any(self.names.foreign(part.declaration.signature) for part in parts)

    def _keep(self, item: Item) -> None:
        if item in self.kept:
            return
        self.kept.add(item)
        if item.unit.is_opaque:  # and perhaps too long to read closely
            words = words_of(item.unit.text.code)
            self._queue.append((Mentions("", words, frozenset()), not item.unit.is_library))
            return
        self._queue.append((item.declaration.contents, item.unit is self.program.source))
        for member in flattened(item.members):
            if member.kind == "function" and member.side is Side.HOST:
                self._host_members.append(member)
                if member.declaration.specifiers & {"virtual", "override", "final"}:
                    self._declare(member)
            elif _takes_no_room(member) and self._is_foreign(member):
                self._foreign_members.append(member)
            else:
                self._keep(member)

    def _declare(self, function: Item) -> None:
        """Keeps a prototype, unless only the body can say what its `auto` stands for."""
        found = function.declaration
        if "auto" in found.specifiers and not any(token.text == "->" for token in found.head):
            self._keep(function)
        elif function not in self.prototypes:
            self.prototypes.add(function)
            self._queue.append((found.signature, function.unit is self.program.source))

    def _keep_if_used_unnamed(self, item: Item) -> None:
        """Keeps what device code may use without naming it, or without running it."""
        if item.side is not Side.HOST:
            if item.place not in self._unwanted and self._applies_unnamed(item):
                self._keep(item)
        elif not item.owner and not self._probed.isdisjoint(item.names):
            is_late = self.names.is_after_the_headers(item)
            if not is_late or not self._words_of_the_source.isdisjoint(item.names):
                (self._declare if item.kind == "function" else self._keep_unless_foreign)(item)

    def _applies_unnamed(self, item: Item) -> bool:
        found, foreign = item.declaration, self.names.foreign
        if found.is_instantiation or item.owner:
            return False
        if item.kind in ("using", "assertion"):
            is_declared = item.kind == "using" and LIBRARY_NAMESPACES.issuperset(
                foreign(found.contents)
            )
            is_for_the_host = foreign(found.contents) or any(
                map(self._is_dropped_class, found.contents.words)
            )
            return is_declared or not is_for_the_host
        if is_operator(item.name):
            return not _is_for_a_host_object(item)
        if found.is_specialization and self.names.is_only_specialized(item.name):
            names = item.outermost_namespace, item.spellings[-1]
            is_for_the_host = names[1] not in libraries.providers() and any(
                map(libraries.owner_of, names)
            )
            arguments = found.head_words - {item.name}
            is_for_host_types = _is_for_a_host_object(item) or any(
                map(self._is_dropped_class, arguments)
            )
            return not is_for_the_host and not is_for_host_types
        is_wanted = item.kind == "function" and (self._is_checked(item) or self._is_customary(item))
        return is_wanted and not foreign(found.contents)

    def _is_checked(self, function: Item) -> bool:
        """The source's own device code is compiled even if nothing calls it, for its errors."""
        is_for_both = "__host__" in self.program.macros.reach(function.declaration.specifiers)
        is_device_code = function.side in (Side.DEVICE, Side.KERNEL) and not is_for_both
        return is_device_code and function.unit is self.program.source

    def _is_customary(self, function: Item) -> bool:
        """Whether a template of the toolkit's may call it, as it would `swap` or `sqrt`."""
        name = function.name
        is_known = f"std::{name}" in libraries.providers() or _INTRINSIC.match(name)
        return bool(
            is_known and function.declaration.signature.words & self.names.classes & self.words
        )

    def _is_dropped_class(self, word: str) -> bool:
        return word in self.names.classes and self.kept.isdisjoint(self.names[word])

    def _overloads_device_code(self, item: Item) -> bool:
        is_function = item.kind == "function" and not item.declaration.is_instantiation
        if not is_function or item.side is not Side.HOST or item.owner:
            return False
        others = self.kept.intersection(self.names[item.name])
        return any(other.kind != "variable" and other.side is not Side.KERNEL for other in others)

    def _declare_if_harmless(self, function: Item) -> None:
        """A host function takes part in overloading and in traits, so its prototype stays wherever
        that costs nothing. If device code then picks it, the compile fails, as under nvcc."""
        if function in self.prototypes or function in self.kept:
            return
        found = function.declaration
        if found.is_specialization and not _is_for_a_host_object(function):
            self.prototypes.add(function)  # without it, the primary template would be used
            return
        words = self.program.macros.reach(found.signature.words) - {function.name}
        is_harmful = self.names.foreign(found.signature) or any(map(self._would_be_missing, words))
        if not is_harmful and function.place not in self._unwanted:
            self.prototypes.add(function)
            self.dispensable.add(function)

    def _would_be_missing(self, word: str) -> bool:
        if items := self.names[word]:
            return self.kept.isdisjoint(items)
        return word not in self.words and libraries.needs_a_header(word)


def _is_for_a_host_object(item: Item) -> bool:
    """A specialization or an overload for one of those cannot also serve a type that device code
    has, as one for a library's typedef could."""
    return any(map(libraries.is_host_object, item.declaration.head_words))


def _is_stored(member: Item) -> bool:
    return member.kind == "variable" and "static" not in member.declaration.specifiers


def _takes_no_room(member: Item) -> bool:
    """Whether its class has the same layout without it."""
    if member.kind == "type":
        return bool(member.names) and member.declaration.text.rstrip("; \n").endswith("}")
    return member.kind == "alias" or (member.kind == "variable" and not _is_stored(member))
