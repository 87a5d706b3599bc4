"""The result of a compile, and its form as a cache entry."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from cukiln.binary.signature import (
    Kernels,
    Variables,
    signatures_from_json,
    signatures_to_json,
)
from cukiln.compiler.sources.files import RootedPath, SourceLine, absolute_paths
from cukiln.errors import Diagnostic, Frame
from cukiln.frozen import restore_dataclass

if TYPE_CHECKING:
    from cukiln.binary.templates import SourceTemplates
    from cukiln.compiler.sources.uncacheable import Uncacheable

# Starts a line in the log of an error that came after the compiler had left the mirror. The log is
# the place for that, as it outlasts each rewording of the error, and the way back from a worker.
INCOMPLETE_SCAN_NOTE = "cukiln: the compiler read headers that were not scanned: "

_DETAIL_SECTIONS = "lto", "accounts", "spots", "examples", "declarations"  # as the cache names them


class CompileInputs(NamedTuple):
    """The files that one source's compile depended on.

    `states` says what was at each path where the compile looked for one of the user's headers.
    `tools` are the compiler's own files.
    """

    path: str
    text: bytes
    roots: tuple[str, ...] = ()
    states: Mapping[RootedPath, str] = {}
    system_files: Sequence[str] = ()
    tools: tuple[str, ...] = ()


class BuildDetails(NamedTuple):
    """The part of a build that is for cukiln's own packages, and no promise to users.

    The linker takes a part's `lto` IR and the assembler's `usage_log` of its stacks and spills.
    `locations` says where each kernel is declared, by its symbol. `uncacheable` has each reason why
    the cache cannot give this build again, which a variant that failed may be.
    """

    lto: bytes = b""
    usage_log: str = ""
    locations: Mapping[str, SourceLine] = {}
    inputs: tuple[CompileInputs, ...] = ()
    uncacheable: "tuple[Uncacheable, ...]" = ()
    examples: Mapping[str, str] = {}  # an instantiation of each kernel template, for messages
    source_templates: "SourceTemplates | None" = None
    ptx_options: tuple[str, ...] = ()  # for assembling the PTX, if that is what was asked for


@dataclass(frozen=True)
class Build:
    """The result of a compile: the code, and what is known about it.

    Attributes:
        target: The architecture that the code is for, such as `sm_90`.
        toolkit: The compiler's CUDA version.
        cached: Whether it came from the cache.
        cubin: The machine code.
        ptx: The PTX that the machine code was made from. Linked code has none.
        log: The compiler's output.
        kernels: Each kernel by its C++ name, and a template's by its spelling in `names`.
        variables: Each device variable by its C++ name.
        reason: Why that toolkit and that compiler were chosen.
        diagnostics: The compiler's warnings and remarks. A build from the cache has them too.
        variant: The name of the variant that was built, if any were declared.
        compiler: `nvrtc` or `nvcc`.
        templates: The names of the source's kernel templates, whether instantiated or not.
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
    # Read on demand, since a cache hit seldom needs them.
    _details: Callable[[], BuildDetails] = field(default=BuildDetails, repr=False, compare=False)

    def _repr_html_(self) -> str:
        """Returns the tables that a notebook shows for it."""
        from cukiln.compiler.contents import contents_html

        facts = [f"cukiln.Build for {self.target}", f"{self.compiler} from CUDA {self.toolkit}"]
        facts += [f"variant {self.variant}"] if self.variant else []
        facts += ["from the cache"] if self.cached else []
        templates = template_signatures(self)
        return contents_html(
            ", ".join(facts), self.kernels, templates, self.variables, self.diagnostics
        )


def template_signatures(build: Build) -> list[str]:
    """Returns each kernel template with its parameters, or its name alone if they are not known."""
    source = details_of(build).source_templates
    declared = source.kernels if source else ()
    names = {template.name for template in declared}
    return [*map(str, declared), *(name for name in build.templates if name not in names)]


def details_of(build: Build) -> BuildDetails:
    """Returns the build's details, which it reads from its cache entry on each call."""
    return build._details()


def with_details(build: Build, **changes: Any) -> Build:
    """Returns the build with those fields of its `BuildDetails` changed."""
    return replace(build, _details=partial(BuildDetails, *build._details()._replace(**changes)))


@dataclass(frozen=True)
class CompileOutput:
    """What the compiler made, in the form that is cached, which has no path of the checkout's.

    `rooted_paths` says where each file that the log names is. `incomplete_scan` is why the compiler
    may have read files that the job does not hold. `route_note` says what was done about host code.
    """

    target: str
    toolkit: str
    cubin: bytes
    ptx: bytes
    log: str
    diagnostics: tuple[Diagnostic, ...]
    rooted_paths: Mapping[str, RootedPath]
    kernels: Kernels
    variables: Variables
    locations: Mapping[str, SourceLine]
    lto: bytes = b""
    usage_log: str = ""
    incomplete_scan: str = ""
    compiler: str = "nvrtc"
    route_note: str = ""
    templates: Mapping[str, str] = field(default_factory=dict)  # each with an example
    source_templates: "SourceTemplates | None" = None

    def to_sections(self) -> dict[str, bytes]:
        """Returns the sections of a cache entry. Their names and fields are a stored format."""
        paths = self.rooted_paths
        kernel_files = {file: paths[file] for file, *_ in self.locations.values() if file in paths}
        facts = {
            "target": self.target,
            "toolkit": self.toolkit,
            "compiler": self.compiler,
            "route": self.route_note,
            "templates": list(self.templates),
            "log": self.log,
            "diagnostics": [asdict(diagnostic) for diagnostic in self.diagnostics],
            "places": paths if self.log or self.diagnostics else {},
            **signatures_to_json(self.kernels, self.variables),
        }
        sections = {"facts": json.dumps(facts).encode(), "cubin": self.cubin, "ptx": self.ptx}
        sections["spots"] = json.dumps([self.locations, kernel_files]).encode()
        if self.templates:
            sections["examples"] = json.dumps(self.templates).encode()
        if self.source_templates and self.source_templates.kernels:
            from cukiln.binary.templates import templates_to_json

            sections["declarations"] = json.dumps(templates_to_json(self.source_templates)).encode()
        for_linker = {"lto": self.lto, "accounts": self.usage_log.encode()}
        return sections | {name: data for name, data in for_linker.items() if data}


def build_from_entry(
    sections: Mapping[str, bytes],
    roots: Sequence[str],
    reason: str,
    *,
    cached: bool,
    inputs: Callable[[], tuple[CompileInputs, ...]] = tuple,
) -> Build:
    """Makes a build of a cache entry's sections.

    A fresh compile's build is made here too, so a cache hit and a cache miss cannot differ.
    """
    facts = json.loads(sections["facts"].decode())
    log, diagnostics = facts["log"], ()
    if log or facts.get("diagnostics"):
        log, diagnostics = _read_log_and_diagnostics(facts, absolute_paths(facts["places"], roots))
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
        "_details": partial(
            _read_details, tuple(map(sections.get, _DETAIL_SECTIONS)), roots, inputs
        ),
    }
    return restore_dataclass(Build, fields)


def _read_details(
    sections: Sequence[bytes | None],
    roots: Sequence[str],
    inputs: Callable[[], tuple[CompileInputs, ...]],
) -> BuildDetails:
    lto, usage_log, locations, examples, declarations = sections
    lines, rooted_paths = json.loads(locations or b"[{}, {}]")
    paths = absolute_paths(rooted_paths, roots)
    located = {
        symbol: (paths.get(file, file), line, text) for symbol, (file, line, text) in lines.items()
    }
    usage = (usage_log or b"").decode()
    details = BuildDetails(
        lto or b"", usage, located, inputs(), examples=json.loads(examples or b"{}")
    )
    if not declarations:
        return details
    from cukiln.binary.templates import templates_from_json

    return details._replace(source_templates=templates_from_json(json.loads(declarations)))


def diagnostic_from_json(fields: Mapping[str, Any]) -> Diagnostic:
    """Restores a diagnostic from the JSON of its fields."""
    chain = tuple(Frame(**frame) for frame in fields["inline_chain"])
    lists = {name: tuple(fields[name]) for name in ("notes", "targets")}
    return Diagnostic(**{**fields, **lists, "inline_chain": chain})


def _read_log_and_diagnostics(
    facts: Mapping[str, Any], paths: Mapping[str, str]
) -> tuple[str, Any]:
    from cukiln.compiler.messages import parser  # late: a build with no log needs none of it

    stored = facts.get("diagnostics")  # which the first entries of format 1 lack
    messages = (
        parser.parse_log(facts["log"]) if stored is None else map(diagnostic_from_json, stored)
    )
    log = parser.relocate_log(facts["log"], paths)
    return log, tuple(parser.relocate_message(diagnostic, paths) for diagnostic in messages)
