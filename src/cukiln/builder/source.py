"""Compiles a source once.

Look-up has two steps. The request's key finds a manifest, which lists the places where the source
looked for headers. What lies at those places now, with the request's key, is the entry's key. So
a manifest is only a hint: a wrong one can cost a compile, but cannot name the wrong entry.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cukiln.builder.order import MissError, Task
from cukiln.cache import fingerprints
from cukiln.cache.store import default_store, digest
from cukiln.compiler.build import Build, Inputs, build_from
from cukiln.compiler.deadline import Deadline
from cukiln.compiler.files import Place, Survey
from cukiln.compiler.request import Request
from cukiln.log import log
from cukiln.toolchain.choose import Choice

# Stand-ins for the standard headers, which NVRTC lacks.
_STANDARD_HEADERS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "compiler", "include")
_MANIFEST_LENGTH = 8


class Footprint(NamedTuple):
    """Where one build looked for the user's headers, whether it reached NVRTC's, and the files
    that nvcc read or probed for besides."""

    places: Sequence[Place]
    reaches_toolkit: bool
    outside: Sequence[str] = ()


class Lookup:
    """One request, with one choice of toolkit and target.

    If it `remembers`, an error in the source is stored and raised again as an entry would be.
    One that leads on to another compiler always is.
    `inputs` are those of the key that was last made, whether or not that then builds.
    """

    def __init__(self, request: Request, choice: Choice, *, remembers: bool = False) -> None:
        self.request, self.choice, self.remembers = request, choice, remembers
        self.store, toolkit = default_store(), choice.toolkit
        folders = *request.libraries, _STANDARD_HEADERS, *toolkit.include_dirs
        self.system_dirs = () if toolkit.nvcc else folders
        self.inputs: tuple[Inputs, ...] = ()
        self.compiler = fingerprints.of_files(self.store, toolkit.libraries)
        self.key = digest(
            hashlib.sha256(request.source).hexdigest(),
            request.key_parts(),
            str(choice.target),
            choice.may_specialize,
            self.compiler,
            request.keeps_paths and (self.store.root, self.system_dirs),
            toolkit.nvcc and _nvcc_key_parts(request, choice),
        )

    def get(self, task: Task, deadline: Deadline) -> Build:
        if not task.terms.refresh and (build := self.find()):
            return build
        if task.terms.cached_only:
            raise MissError
        from cukiln.builder.miss import Miss  # a hit needs none of its imports

        return Miss(self, deadline).resolve(task)

    def find(self) -> Build | None:
        for footprint in self._footprints():
            survey = Survey(self.request.roots)
            for root, path in footprint.places:
                survey.look((root, path))
            key = self.entry_key(survey, footprint, fresh=False)
            if self.lacks_sources(key):
                continue
            if entry := self.store.read("entries", key):
                log(f"hit for {self.request.name}: {key}")
                return self.build(entry, cached=True)
            self.raise_remembered(key)
        return None

    def lacks_sources(self, key: str) -> bool:
        return self.request.keeps_paths and not os.path.isdir(self.store.path("sources", key))

    def raise_remembered(self, key: str) -> None:
        record = self.store.read("failures", key)
        if record and (self.remembers or "route" in record):
            from cukiln.builder.failures import recalled

            raise recalled(record)

    def build(self, entry: Mapping[str, bytes], *, cached: bool) -> Build:
        roots, reason = self.request.roots, self.choice.reason
        return build_from(entry, roots, reason, cached=cached, inputs=self.inputs)

    def entry_key(self, survey: Survey, footprint: Footprint, *, fresh: bool) -> str:
        request, tools = self.request, self.choice.toolkit.libraries
        read = request.source, request.roots, survey.states, footprint.outside, tools
        self.inputs = (Inputs(request.path, *read),)
        headers = self.system_headers(footprint, fresh=fresh)
        return digest(self.key, tuple(survey.states.items()), headers)

    def system_headers(self, footprint: Footprint, *, fresh: bool) -> str:
        """The fingerprint of those that are not the user's."""
        if footprint.outside:
            from cukiln.compiler.nvcc_setup import with_rivals

            paths = with_rivals(footprint.outside, self.choice.toolkit)
            return digest(paths, fingerprints.of_files(self.store, paths))
        if footprint.reaches_toolkit:
            return fingerprints.of_folders(self.store, self.system_dirs, fresh=fresh)
        return ""

    def remember(self, footprint: Footprint) -> None:
        if footprint not in self._guesses():
            texts = dict.fromkeys(map(json.dumps, (footprint, *self._manifest())))
            text = f"[{','.join(list(texts)[:_MANIFEST_LENGTH])}]"
            self.store.write("manifests", self.key, {"json": text.encode()})

    def _footprints(self) -> Iterator[Footprint]:
        yield from self._guesses()
        yield from self._manifest()

    def _guesses(self) -> list[Footprint]:
        """A source that shows no sign of a header of the user's can do without a manifest."""
        source = self.request.source
        is_plain = self.system_dirs and len(self.request.roots) == 1 and b'include "' not in source
        return [Footprint([], b"include" in source)] if is_plain else []

    def _manifest(self) -> list[Footprint]:
        record = self.store.read("manifests", self.key)
        return [Footprint(*it) for it in json.loads(record["json"].decode())] if record else []


def _nvcc_key_parts(request: Request, choice: Choice) -> tuple[object, ...]:
    toolkit = choice.toolkit
    may_name_folders = toolkit.environment or any(
        it.startswith(("--compiler-", "--system-include")) for it in request.options
    )
    return toolkit.host_compiler, toolkit.environment, bool(may_name_folders) and toolkit.folder
