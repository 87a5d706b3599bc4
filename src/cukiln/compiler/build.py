"""The result of a compile, and its form as a cache entry."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from cukiln.binary.signature import (
    Kernels,
    Variables,
    restored,
    signatures_from_json,
    signatures_to_json,
)
from cukiln.compiler.files import Place
from cukiln.errors import Diagnostic, Frame

# A file's name, a line and its text.
Spot = tuple[str, int, str]


class Inputs(NamedTuple):
    """What a compile depended on: the text of its source, what lay at each place where it looked
    for a header, the host's headers, and the compiler's own files."""

    path: str
    text: bytes
    roots: tuple[str, ...] = ()
    states: Mapping[Place, str] = {}
    outside: Sequence[str] = ()
    tools: tuple[str, ...] = ()


@dataclass(frozen=True)
class Build:
    """Compiled code and what is known about it.

    `kernels` and `variables` go by their C++ names, and a template by its spelling in `names`.
    `toolkit` is the compiler's CUDA version, and `reason` says why it was chosen. `variant` names
    the one that was built, if any were declared. `diagnostics` are there on a cache hit too.
    Linked code has no `ptx`. `compiler` is `nvrtc` or `nvcc`, and `reason` ends with why.
    `templates` are the names of the source's kernel templates, whether instantiated or not.
    """

    target: str
    toolkit: str
    cached: bool
    cubin: bytes = field(repr=False)
    ptx: str = field(repr=False)
    log: str = field(repr=False)
    kernels: Kernels = field(repr=False)
    variables: Variables = field(repr=False)
    reason: str = field(repr=False)
    diagnostics: tuple[Diagnostic, ...] = field(default=(), repr=False)
    variant: str | None = None
    compiler: str = "nvrtc"
    templates: tuple[str, ...] = field(default=(), repr=False)
    _lto: bytes = field(default=b"", repr=False)
    _accounts: str = field(default="", repr=False)
    # Where each kernel is declared, by its symbol. A hit has no need to read it.
    _spots: Callable[[], Mapping[str, Spot]] = field(default=dict, repr=False, compare=False)
    _inputs: tuple[Inputs, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True)
class Output:
    """What the compiler made, free of where the checkout lies.

    `places` says where each file that the log names is. `unsure` is why the compiler may have
    read files that the job does not hold. A part has `lto` and its functions' `accounts`, of stack
    and spills, for the linker.
    """

    target: str
    toolkit: str
    cubin: bytes
    ptx: bytes
    log: str
    diagnostics: tuple[Diagnostic, ...]
    places: Mapping[str, Place]
    kernels: Kernels
    variables: Variables
    spots: Mapping[str, Spot]
    lto: bytes = b""
    accounts: str = ""
    unsure: str = ""
    compiler: str = "nvrtc"
    route: str = ""
    templates: tuple[str, ...] = ()

    def to_sections(self) -> dict[str, bytes]:
        named = {file: self.places[file] for file, *_ in self.spots.values() if file in self.places}
        facts = {
            "target": self.target,
            "toolkit": self.toolkit,
            "compiler": self.compiler,
            "route": self.route,
            "templates": self.templates,
            "log": self.log,
            "diagnostics": [asdict(it) for it in self.diagnostics],
            "places": self.places if self.log or self.diagnostics else {},
            **signatures_to_json(self.kernels, self.variables),
        }
        sections = {"facts": json.dumps(facts).encode(), "cubin": self.cubin, "ptx": self.ptx}
        sections["spots"] = json.dumps([self.spots, named]).encode()
        for_linker = {"lto": self.lto, "accounts": self.accounts.encode()}
        return sections | {name: it for name, it in for_linker.items() if it}


def build_from(
    sections: Mapping[str, bytes],
    roots: Sequence[str],
    reason: str,
    *,
    cached: bool,
    inputs: tuple[Inputs, ...] = (),
) -> Build:
    """Every build is made from its entry, so a hit and a miss cannot differ."""
    facts = json.loads(sections["facts"].decode())
    log, diagnostics = facts["log"], ()
    if log or facts.get("diagnostics"):
        log, diagnostics = _messages(facts, paths_of(facts["places"], roots))
    kernels, variables = signatures_from_json(facts)
    fields = {
        "target": facts["target"],
        "toolkit": facts["toolkit"],
        "cached": cached,
        "cubin": sections["cubin"],
        "ptx": sections["ptx"].decode(errors="replace"),
        "log": log,
        "kernels": kernels,
        "variables": variables,
        "reason": f"{reason}\n{facts['route']}" if facts.get("route") else reason,
        "diagnostics": diagnostics,
        "compiler": facts.get("compiler", "nvrtc"),
        "templates": tuple(facts.get("templates", ())),
        "_lto": sections.get("lto", b""),
        "_accounts": sections.get("accounts", b"").decode(),
        "_spots": partial(_spots_from, sections.get("spots", b"[{}, {}]"), roots),
        "_inputs": inputs,
    }
    return restored(Build, fields)


def _spots_from(section: bytes, roots: Sequence[str]) -> dict[str, Spot]:
    spots, places = json.loads(section)
    paths = paths_of(places, roots)
    return {it: (paths.get(file, file), line, text) for it, (file, line, text) in spots.items()}


def at_spot(message: Diagnostic, spot: Spot | None) -> Diagnostic:
    return replace(message, file=spot[0], line=spot[1], excerpt=spot[2]) if spot else message


def paths_of(places: Mapping[str, Place], roots: Sequence[str]) -> dict[str, str]:
    return {name: os.path.join(roots[root], path) for name, (root, path) in places.items()}


def diagnostic_from(fields: Mapping[str, Any]) -> Diagnostic:
    chain = tuple(Frame(**it) for it in fields["inline_chain"])
    lists = {name: tuple(fields[name]) for name in ("notes", "targets")}
    return Diagnostic(**{**fields, **lists, "inline_chain": chain})


def _messages(facts: Mapping[str, Any], paths: Mapping[str, str]) -> tuple[str, Any]:
    from cukiln.compiler import messages  # whose patterns a quiet build need not wait for

    stored = facts.get("diagnostics")  # which the first entries of format 1 lack
    found = messages.parse_log(facts["log"]) if stored is None else map(diagnostic_from, stored)
    log = messages.relocate(facts["log"], paths)
    return log, tuple(messages.relocated(it, paths) for it in found)
