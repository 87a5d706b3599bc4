"""The result of a compile, and its form as a cache entry."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from cukiln.binary.signature import KernelInfo, Parameter, VariableInfo
from cukiln.compiler.files import Place
from cukiln.compiler.messages import parse_log, relocate
from cukiln.errors import Diagnostic


@dataclass(frozen=True)
class Build:
    """Compiled code and what is known about it.

    `kernels` and `variables` go by their C++ names, and a template by its spelling in `names`.
    `toolkit` is the compiler's CUDA version, and `reason` says why it was chosen.
    """

    target: str
    toolkit: str
    cached: bool
    cubin: bytes = field(repr=False)
    ptx: str = field(repr=False)
    log: str = field(repr=False)
    kernels: Mapping[str, KernelInfo] = field(repr=False)
    variables: Mapping[str, VariableInfo] = field(repr=False)
    reason: str = field(repr=False)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The warnings and remarks in the log, on a cache hit too."""
        return parse_log(self.log)


@dataclass(frozen=True)
class Output:
    """What the compiler made, free of where the checkout lies.

    `places` says where each file that the log names is. `unsure` is why the compiler may have
    read files that the job does not hold.
    """

    target: str
    toolkit: str
    cubin: bytes
    ptx: bytes
    log: str
    places: Mapping[str, Place]
    kernels: Mapping[str, KernelInfo]
    variables: Mapping[str, VariableInfo]
    unsure: str = ""

    def to_sections(self) -> dict[str, bytes]:
        facts = {
            "target": self.target,
            "toolkit": self.toolkit,
            "log": self.log,
            "places": self.places if self.log else {},
            "kernels": {name: asdict(it) for name, it in self.kernels.items()},
            "variables": {name: asdict(it) for name, it in self.variables.items()},
        }
        return {"facts": json.dumps(facts).encode(), "cubin": self.cubin, "ptx": self.ptx}


def build_from(
    sections: Mapping[str, bytes], roots: Sequence[str], reason: str, *, cached: bool
) -> Build:
    """Every build is made from its entry, so a hit and a miss cannot differ."""
    facts = json.loads(sections["facts"].decode())
    log = facts["log"]
    return Build(
        target=facts["target"],
        toolkit=facts["toolkit"],
        cached=cached,
        cubin=sections["cubin"],
        ptx=sections["ptx"].decode(errors="replace"),
        log=log and relocate(log, paths_of(facts["places"], roots)),
        kernels={name: _kernel(it) for name, it in facts["kernels"].items()},
        variables={
            name: VariableInfo(**it | {"shape": tuple(it["shape"])})
            for name, it in facts["variables"].items()
        },
        reason=reason,
    )


def paths_of(places: Mapping[str, Place], roots: Sequence[str]) -> dict[str, str]:
    return {name: os.path.join(roots[root], path) for name, (root, path) in places.items()}


def _kernel(fields: dict[str, Any]) -> KernelInfo:
    fields["parameters"] = tuple(Parameter(**it) for it in fields["parameters"])
    fields["cluster"] = fields["cluster"] and tuple(fields["cluster"])
    return KernelInfo(**fields)
