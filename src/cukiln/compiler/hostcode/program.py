"""A job's files as one program: each declaration, with the side that it is compiled for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from cukiln.compiler.hostcode import libraries
from cukiln.compiler.hostcode.branches import Directive, Text, text_of
from cukiln.compiler.hostcode.declarations import Declaration
from cukiln.compiler.hostcode.expansions import ProgramMacros
from cukiln.compiler.hostcode.splitter import split
from cukiln.compiler.job import File, Job
from cukiln.compiler.lexing import remembered

_DEVICE_KEYWORDS = {"__device__", "__constant__", "__shared__", "__managed__"}
# How the toolkit's and PyTorch's macros for `__device__` are named. Their text is never read.
_LIBRARY_QUALIFIER = re.compile(r"[A-Z0-9_]*(DEVICE|QUALIFIER|_CCCL_\w*API|_LIBCUDACXX_)[A-Z0-9_]*")
_MISSPELT_KEYWORD = re.compile(r"_*(gl?[aob]{1,3}l|dev[ie]{0,2}c?e?)_+|_+(global|device)", re.I)
_DEFAULTED = re.compile(r"=\s*(default|delete)\s*;$")
_DEEPEST_EXPANSION = 8


class Side(Enum):
    """`EITHER` is for what has no side of its own: types, constants and constexpr functions."""

    KERNEL = auto()
    DEVICE = auto()
    EITHER = auto()
    HOST = auto()


@dataclass(eq=False)
class Unit:
    """A file that may be compiled. It `is_certain` if no condition stands in its way.

    It `is_opaque` if it must stay as it is, and all of it is then one item of unknown kind. That is
    so if it is included in the middle of a declaration, or `is_library` that suits NVRTC already.
    """

    file: File
    text: Text
    is_certain: bool = False
    is_opaque: bool = False
    is_library: bool = False
    items: list["Item"] = field(default_factory=list)

    @cached_property
    def knows_nvrtc(self) -> bool:
        return any("__CUDACC_RTC__" in each.operand for each in self.text.every_directive)

    @cached_property
    def includes(self) -> list[tuple[Directive, str, str | None]]:
        """Each `#include` with its operand, and the path of the user's file that it names."""
        paths = dict(self.file.includes)
        return [(directive, header, paths.get(header)) for directive, header in self.text.includes]

    @property
    def needs_the_host(self) -> bool:
        certain = (header for at, header in self.text.includes if self.text.is_certain(at.start))
        return self.is_certain and any(libraries.host_library_of(it[1:-1]) for it in certain)


@dataclass(eq=False)
class Expansion:
    """What a macro's call stands for. It `is_exact` if its text may replace the call."""

    text: Text
    items: list["Item"]
    is_exact: bool


@dataclass(eq=False)
class Item:
    """A declaration in one program. `offset` is where it lies in its unit, or the macro call that
    makes it. A call has `expansions`, one for each definition that the macro may have. A member
    that is defined outside its class has that class as its `owner`."""

    declaration: Declaration
    unit: Unit
    offset: int
    side: Side
    names: tuple[str, ...]
    members: list["Item"] = field(default_factory=list)
    expansions: list[Expansion] = field(default_factory=list)
    owner: str = ""

    @property
    def kind(self) -> str:
        return self.declaration.kind

    @property
    def name(self) -> str:
        return self.names[0] if self.names else ""

    @property
    def qualified_name(self) -> str:
        return self.declaration.scope + self.name

    @property
    def outermost_namespace(self) -> str:
        found = self.declaration
        return found.scope.partition("::")[0] or next(iter(found.qualifiers), "")

    @property
    def spellings(self) -> tuple[str, ...]:
        """Its names, also as `std::name` if it lies in such a namespace."""
        top = self.outermost_namespace
        return (*self.names, *(f"{top}::{name}" for name in self.names)) if top else self.names

    @property
    def place(self) -> tuple[str, int]:
        return self.unit.file.path, self.offset

    @property
    def is_import(self) -> bool:
        """Whether it is like `using std::vector;`."""
        found = self.declaration
        return self.kind == "alias" and "using" in found.specifiers and "=" not in found.text


class Program:
    """`units` start with the source. No file is split into declarations until `items` is read."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._files = {file.path: file for file in job.headers}
        self._units: dict[str, Unit] = {}
        self.macros = ProgramMacros()
        for name, value in job.request.defines:
            self.macros.define(f"{name} {value}")
        self.source = Unit(job.source, text_of(job.source.text), is_certain=True)
        self._follow(self.source)
        for first in job.included_first:
            self._enter(first, is_certain=True)
        self.units = [self.source, *self._units.values()]
        for _, header, path in (include for unit in self.units for include in unit.includes):
            if libraries.is_written_for_nvrtc(header[1:-1]):
                self._make_opaque(path, is_library=True)

    @property
    def open_units(self) -> list[Unit]:
        return [unit for unit in self.units if not unit.is_opaque]

    @cached_property
    def items(self) -> list[Item]:
        """The declarations outside classes."""
        for unit in self.open_units:
            declarations = _split_file(unit.text.code, self.macros.shapes_in(unit.text.code))
            unit.items = [self._item(found, unit, unit.text) for found in declarations]
        for unit in self.open_units:
            spans = [item.declaration for item in unit.items]
            for directive, _, path in unit.includes:
                if any(span.start <= directive.start < span.end for span in spans):
                    self._make_opaque(path)
        items = list(flattened(item for unit in self.units for item in unit.items))
        _join_members_to_classes(items)
        return items

    def items_of(self, unit: Unit) -> list[Item]:
        """A unit's own, with the macro calls that `items` has replaced."""
        return unit.items if self.items else []

    @cached_property
    def certain_headers(self) -> set[str]:
        """The spellings of those that are not the user's, and are included on every path."""
        return {
            header[1:-1]
            for unit in self.units
            for directive, header, path in unit.includes
            if unit.is_certain and not path and unit.text.is_certain(directive.start)
        }

    @cached_property
    def words(self) -> set[str]:
        wholes = (_whole(unit.text.code) for unit in self.open_units)
        return self.macros.reach(word for whole in wholes for word in whole.contents.words)

    @cached_property
    def declared_names(self) -> set[str]:
        """With its macros, and its namespaces inside others, as `at::native`."""
        scopes = {item.declaration.scope for item in self.items}
        inner = {"::".join(scope.split("::")[:2]) for scope in scopes if scope.count("::") > 1}
        own = (item for item in self.items if not item.declaration.is_specialization)
        names = (name for item in own if not item.is_import for name in item.spellings)
        return {*names, *inner, *self.macros.definitions}

    @cached_property
    def fills_std(self) -> bool:
        """Whether it declares names in `std` itself, as code for NVRTC and CuPy's headers may."""
        if self.job.request.libraries:
            return True
        if not any("namespace std" in unit.text.code for unit in self.open_units):
            return False
        inside = (item for item in self.items if item.declaration.scope == "std::")
        return any(not item.declaration.is_specialization for item in inside)

    def defines_macros(self, path: str) -> bool:
        names = (directive.name for directive in self._units[path].text.directives)
        return any(name in ("define", "undef", "include") for name in names)

    def _follow(self, unit: Unit) -> None:
        for definition in unit.text.definitions:
            self.macros.define(definition)
        for directive, header, path in unit.includes:
            if path:
                self._enter(path, unit.is_certain and unit.text.is_certain(directive.start))
            elif not header:  # a macro names it, so it may be any that the scan found
                for other in self._files:
                    self._enter(other, is_certain=False)

    def _enter(self, path: str, is_certain: bool) -> None:
        known = self._units.get(path)
        if not known or is_certain > known.is_certain:
            file = self._files[path]
            unit = self._units.setdefault(path, Unit(file, text_of(file.text)))
            unit.is_certain = is_certain
            self._follow(unit)

    def _make_opaque(self, path: str | None, *, is_library: bool = False) -> None:
        unit = self._units.get(path or "")
        if unit and not unit.is_opaque and not (is_library and unit.needs_the_host):
            unit.is_opaque, unit.is_library = True, is_library
            unit.items = [Item(_whole(unit.text.code), unit, 0, Side.EITHER, ())]
            for _, _, inner in unit.includes:
                self._make_opaque(inner, is_library=is_library)

    def _item(
        self, found: Declaration, unit: Unit, text: Text, calls: tuple[int, ...] = ()
    ) -> Item:
        """`calls` has the offset of each macro call that the declaration comes out of."""
        renamed = self.macros.reach(found.names).difference(found.names)
        offset = calls[0] if calls else found.start
        item = Item(found, unit, offset, self._side(found), (*found.names, *sorted(renamed)))
        item.members = [self._item(member, unit, text, calls) for member in found.members]
        if len(calls) >= _DEEPEST_EXPANSION or found.kind in ("unknown", "assertion"):
            return item
        for expanded, is_exact in self.macros.expanded(found, text):
            parts = split(expanded.code, self.macros.shapes, found.scope)
            # A macro may wrap the function of its own name, and be defined only after that.
            if found.kind == "function" and any(part.kind == "unknown" for part in parts):
                break
            items = [self._item(part, unit, expanded, (*calls, offset)) for part in parts]
            item.expansions.append(Expansion(expanded, items, is_exact))
        return item

    def _side(self, found: Declaration) -> Side:
        if found.kind not in ("function", "variable"):
            return Side.EITHER
        specifiers = self.macros.reach(found.specifiers)
        undefined = found.specifiers.difference(
            found.names, self.macros.definitions.keys() & found.specifiers
        )
        if "__global__" in specifiers:
            return Side.KERNEL
        if specifiers & _DEVICE_KEYWORDS or any(map(_LIBRARY_QUALIFIER.fullmatch, undefined)):
            return Side.DEVICE
        # A kernel must not be lost to a typing error, or to a second head in a branch of an #if.
        if any(map(_MISSPELT_KEYWORD.fullmatch, undefined)) or "__global__" in found.text:
            return Side.KERNEL
        is_constant = "const" in specifiers and found.kind == "variable"
        is_default = self.job.request.defaults_to_device and "__host__" not in specifiers
        is_defaulted = not found.body and _DEFAULTED.search(found.text)
        is_either = (
            specifiers & {"constexpr", "consteval"} or is_constant or is_default or is_defaulted
        )
        return Side.EITHER if is_either else Side.HOST


def flattened(items: Iterable[Item]) -> Iterator[Item]:
    """With the declarations that a macro call makes in place of the call."""
    for item in items:
        if not item.expansions:
            yield item
        for expansion in item.expansions:
            yield from flattened(expansion.items)


def _join_members_to_classes(items: list[Item]) -> None:
    """A member's definition need not repeat the `__device__` that its class gave it."""
    classes: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        if item.kind == "type":
            classes[item.name].append(item)
    for item in items:
        item.owner = next((name for name in item.declaration.qualifiers if name in classes), "")
        if item.owner and item.side is Side.HOST and item.kind == "function":
            sides = {each.side for each in _below(classes[item.owner]) if each.name == item.name}
            item.side = Side.DEVICE if sides == {Side.DEVICE} else item.side


def _below(classes: Iterable[Item]) -> Iterator[Item]:
    for member in flattened(member for item in classes for member in item.members):
        yield from _below([member]) if member.kind == "type" else [member]


_split_file = remembered(split)


@remembered
def _whole(code: str) -> Declaration:
    return Declaration(code, 0, len(code), "unknown")
