"""Decides which headers to leave out, and which to add because nvcc's would have brought them."""

import os
import re
from collections.abc import Collection, Iterator, Set
from functools import cached_property
from typing import NamedTuple

from cukiln.compiler.hostcode import libraries
from cukiln.compiler.hostcode.declarations import LIBRARY_NAMESPACES
from cukiln.compiler.hostcode.libraries import Library, StandIn
from cukiln.compiler.hostcode.selection import Selection

# The toolkit's headers that those of PyTorch and the CUDA libraries include, with their names.
_BROUGHT_BY_LIBRARIES = {
    "cuda_fp16.h": re.compile(r"(__)?(nv_)?half2?(_raw)?|__(float2?2half|half2?2)\w*"),
    "cuda_bf16.h": re.compile(r"(__)?nv_bfloat162?(_raw)?|__\w*bfloat16\w*"),
    "cuComplex.h": re.compile(r"(make_)?cu(Float|Double)?Complex"),
    "cuda.h": re.compile(r"CU(tensorMap|deviceptr|result|stream)"),
}
_INCLUDES_THE_DRIVER = re.compile(
    r"ATen/cuda/CUDAContext\.h|c10/cuda/CUDA(Guard|Stream|Exception)\.h"
)
_ALWAYS_UNDER_NVCC = {
    "cmath",
    "math.h",
    "limits.h",
    "stdlib.h",
    "stdio.h",
    "stddef.h",
    "sys/types.h",
}
_NARROW_FLOAT = re.compile(r"half|bfloat|fp[468]|int128")


class LeftOut(NamedTuple):
    header: str
    owner: Library

    @property
    def replacement(self) -> str:
        if _INCLUDES_THE_DRIVER.fullmatch(self.header):
            return "#include <cukiln/torch/with_driver.h>"
        return f"#define {self.owner.marker}"


def stand_ins_for(words: Set[str]) -> list[StandIn]:
    return [header for header in libraries.stand_ins().values() if header.names & words]


class Needs:
    """What the kept code wants of headers. `namespaces` are the libraries' that it opens."""

    def __init__(self, selection: Selection) -> None:
        self._selection, self._program = selection, selection.program
        items = [item for item in selection.kept if not item.unit.is_opaque]
        opened = {item.declaration.scope.partition("::")[0] for item in items}
        opened.update(name for item in items for name in item.declaration.namespaces_used)
        self.namespaces = opened & LIBRARY_NAMESPACES
        # Where `std` is open, a call of `f` may be one of `std::f`.
        called = (word for item in items for word in item.declaration.called_or_declaring)
        plain = self._program.macros.reach(called if self.namespaces else ())
        plain -= self._program.declared_names
        qualified = {f"{namespace}::{word}" for namespace in self.namespaces for word in plain}
        words = (
            selection.words
            | (opened & {"cub", "thrust"})
            | (qualified & libraries.providers().keys())
        )
        self.words = words - {
            name for name in selection.names.among(words) if self._is_the_programs(name)
        }

    def left_out(self, header: str) -> LeftOut | None:
        """For a header that is not the user's own. None if it stays."""
        if owner := libraries.host_library_of(header):
            return LeftOut(header, owner)
        if owner := libraries.device_library_of(header):
            return None if self._uses(owner) else LeftOut(header, owner)
        stand_in = libraries.stand_ins().get(header)
        if stand_in and stand_in.slow and not self._uses_cccl:
            return LeftOut(header, libraries.by_key("cxx"))
        return None

    def to_add(self, left_out: Collection[LeftOut], tested: set[str]) -> list[str]:
        """The headers to include before the source. `tested` are the macros in its conditions."""
        if not self._program.job.system_dirs:
            return []
        undefined = self.words - self._program.macros.definitions.keys()
        paths = [*self._brought_by(left_out), *map(self._lightest, stand_ins_for(undefined))]
        # A source may test for a macro of these and define its own, which nvcc then does not take.
        implicit = stand_ins_for(tested | self.words)
        paths += (header.path for header in implicit if header.path in _ALWAYS_UNDER_NVCC)
        # It has the overloads for mixed types, as in fmax(x, 0).
        if not libraries.stand_ins()["cmath"].names.isdisjoint(
            f"std::{word}" for word in self.words
        ):
            paths.append("cmath")
        staying = self._program.certain_headers - {each.header for each in left_out}
        return [path for path in dict.fromkeys(paths) if path not in staying - _ALWAYS_UNDER_NVCC]

    def _is_the_programs(self, name: str) -> bool:
        items = self._selection.kept.intersection(self._selection.names[name])
        return any(not item.declaration.is_specialization and not item.is_import for item in items)

    def _brought_by(self, left_out: Collection[LeftOut]) -> Iterator[str]:
        if all(each.owner.key in ("c", "cxx") for each in left_out):
            return
        folders = self._program.job.system_dirs
        for path, names in _BROUGHT_BY_LIBRARIES.items():
            is_installed = any(os.path.isfile(f"{folder}/{path}") for folder in folders)
            if is_installed and any(map(names.fullmatch, self.words)):
                yield path
        if any("Atomic" in each.header for each in left_out):
            yield "cukiln/torch/atomic.h"

    def _lightest(self, header: StandIn) -> str:
        """The limits of the built-in types need not wait for CCCL."""
        is_enough = header.path == "limits" and not any(map(_NARROW_FLOAT.search, self.words))
        return (
            "cukiln/numeric_limits.h" if is_enough and not self._program.fills_std else header.path
        )

    def _uses(self, library: Library) -> bool:
        brings_cuda_std = library.key in ("cub", "thrust")
        return (brings_cuda_std and "cuda" in self.words) or any(map(library.declares, self.words))

    @cached_property
    def _uses_cccl(self) -> bool:
        slow = (header for header in stand_ins_for(self.words) if header.slow)
        unknown = self.words - libraries.providers().keys()
        return any(self._lightest(header) == header.path for header in slow) or any(
            word.startswith("std::") or word == "cuda" for word in unknown
        )
