"""Compiles a source once.

Look-up has two steps. The request's key finds a manifest, which lists the places where the source
looked for headers. What lies at those places now, with the request's key, is the entry's key. So
a manifest is only a hint: a wrong one can cost a compile, but cannot name the wrong entry.
"""

import hashlib
import json
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from cukiln.cache import fingerprints
from cukiln.cache.store import Store, default_store, digest
from cukiln.compat.rules import Machine
from cukiln.compiler.build import Build, build_from
from cukiln.compiler.files import Place, Survey
from cukiln.compiler.request import Request
from cukiln.errors import FallbackWarning, ToolkitError, printable
from cukiln.log import log
from cukiln.targets.facts import NEWEST, Version
from cukiln.targets.target import Target
from cukiln.toolchain import choose
from cukiln.toolchain.choose import Choice
from cukiln.toolchain.find import ROOT_VARIABLES
from cukiln.toolchain.toolkit import Toolkit

# Stand-ins for the standard headers, which NVRTC lacks.
_STANDARD_HEADERS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "compiler", "include")
_MANIFEST_LENGTH = 8

# The places that one build looked at, and whether it reached the toolkit's headers.
_Footprint = tuple[list[Place], bool]

_choices: dict[tuple[object, ...], Choice] = {}


def build_for_target(
    request: Request, target: Target, driver: Version | None, pin: str, timeout: float | None
) -> Build:
    def chooser(toolkits: Sequence[Toolkit]) -> Choice:
        return choose.choose_for_target(toolkits, target, driver)

    return _build(request, (target, driver), chooser, pin, timeout)


def build_for_machine(request: Request, machine: Machine, pin: str, timeout: float | None) -> Build:
    return _build(request, machine, lambda it: choose.choose_for_machine(it, machine), pin, timeout)


def _build(
    request: Request,
    question: object,
    chooser: Callable[[Sequence[Toolkit]], Choice],
    pin: str,
    timeout: float | None,
) -> Build:
    started, store = time.monotonic(), default_store()
    # Finding the toolkits costs more than the rest of a hit, so a hit trusts the last choice.
    variables = map(os.environ.get, ("PATH", *ROOT_VARIABLES))
    circumstances = question, pin, *variables, *sys.path
    if choice := _choices.get(circumstances):
        try:
            if build := _Lookup(store, request, choice).find():
                return build
        except OSError:
            log(f"{choice.toolkit} has changed")
    toolkits = [_with_architectures(store, it) for it in choose.candidates(pin)]
    choice = _choices[circumstances] = chooser(toolkits)
    log(choice.reason)
    try:
        lookup = _Lookup(store, request, choice)
        return lookup.find() or lookup.compile(timeout, started)
    except (FileNotFoundError, PermissionError) as error:
        raise ToolkitError(
            f"{choice.toolkit} cannot be read",
            cause="compiler-unusable",
            evidence=str(error),
            fix=["reinstall that toolkit", "pin another with CUKILN_TOOLKIT"],
        ) from error


def _with_architectures(store: Store, toolkit: Toolkit) -> Toolkit:
    """A toolkit newer than our tables is asked, once, which targets it knows."""
    if toolkit.version <= NEWEST or not toolkit.libraries:
        return toolkit
    key = fingerprints.of_files(store, toolkit.libraries)
    if not (record := store.read("architectures", key)):
        from cukiln.compiler import pool

        numbers = pool.call(pool.nvrtc_of(toolkit), pool.Deadline(None, 0), "architectures")
        store.write("architectures", key, record := {"json": json.dumps(numbers).encode()})
    return replace(toolkit, architectures=frozenset(json.loads(record["json"])))


class _Lookup:
    """One request, with one choice of toolkit and target, in one store."""

    def __init__(self, store: Store, request: Request, choice: Choice) -> None:
        self.store, self.request, self.choice = store, request, choice
        self.system_dirs = _STANDARD_HEADERS, *choice.toolkit.include_dirs
        self.compiler = fingerprints.of_files(store, choice.toolkit.libraries)
        self.key = digest(
            hashlib.sha256(request.source).hexdigest(),
            request.key_parts(),
            str(choice.target),
            choice.may_specialize,
            self.compiler,
            request.keeps_paths and (store.root, self.system_dirs),
        )

    def find(self) -> Build | None:
        for places, reaches_toolkit in self._footprints():
            survey = Survey(self.request.roots)
            for root, path in places:
                survey.look((root, path))
            key = self._entry_key(survey, reaches_toolkit, fresh=False)
            if self.request.keeps_paths and not os.path.isdir(self.store.path("sources", key)):
                continue
            if entry := self.store.read("entries", key):
                log(f"hit for {self.request.name}: {key}")
                return build_from(entry, self.request.roots, self.choice.reason, cached=True)
        return None

    def compile(self, timeout: float | None, started: float) -> Build:
        # Imported here because a hit needs none of them.
        from cukiln.compiler import nvrtc, pool
        from cukiln.compiler.job import make_job
        from cukiln.compiler.scanner import Scan

        request, store = self.request, self.store
        deadline = pool.Deadline(timeout, started)
        scan = Scan(request, self.choice.target.number, self.system_dirs, deadline.check)
        scan.reaches_toolkit |= bool(scan.unsure)
        key = self._entry_key(scan.survey, scan.reaches_toolkit, fresh=True)
        log(f"miss for {request.name}: {key}")
        job = make_job(request, self.choice, scan, self.system_dirs)
        keep_sources_in = store.folder("sources", key) if request.keeps_paths else None
        output = nvrtc.compile_job(job, deadline, keep_sources_in)
        entry = output.to_sections()
        if (
            reason := scan.volatile
            or output.unsure
            or self._changed(scan.survey, job.system_dirs, key)
        ):
            message = f"{request.name} was compiled but not cached: {reason}"
            warnings.warn(printable(message), FallbackWarning, stacklevel=5)
        else:
            store.write("entries", key, entry)
            self._remember((list(scan.survey.states), scan.reaches_toolkit))
        return build_from(entry, request.roots, self.choice.reason, cached=False)

    def _changed(self, survey: Survey, system_dirs: Sequence[str], key: str) -> str:
        """What changed during the compile, among the files that the mirror does not shield."""
        for (_, path), state in survey.states.items():
            if not state and os.path.isabs(path) and os.path.exists(path):
                return f"{path} appeared during the compile"
        compiler = fingerprints.of_files(self.store, self.choice.toolkit.libraries)
        if (compiler, self._entry_key(survey, bool(system_dirs), fresh=True)) != (
            self.compiler,
            key,
        ):
            return "the toolkit changed during the compile"
        return ""

    def _entry_key(self, survey: Survey, reaches_toolkit: bool, *, fresh: bool) -> str:
        headers = reaches_toolkit and fingerprints.of_folders(
            self.store, self.system_dirs, fresh=fresh
        )
        return digest(self.key, tuple(survey.states.items()), headers)

    def _footprints(self) -> Iterator[_Footprint]:
        source = self.request.source
        if len(self.request.roots) == 1 and b'include "' not in source:
            yield [], b"include" in source  # no header of the user's, as a rule: spare the manifest
        yield from self._manifest()

    def _manifest(self) -> list[_Footprint]:
        record = self.store.read("manifests", self.key)
        return json.loads(record["json"].decode()) if record else []

    def _remember(self, footprint: _Footprint) -> None:
        texts = dict.fromkeys(map(json.dumps, (footprint, *self._manifest())))
        text = f"[{','.join(list(texts)[:_MANIFEST_LENGTH])}]"
        self.store.write("manifests", self.key, {"json": text.encode()})
