"""What follows when the look-up fails: scan the source, claim its key, compile, publish."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cukiln import progress
from cukiln.builder import failures, history, workers
from cukiln.builder.order import Task, Terms
from cukiln.builder.source import Footprint, Lookup
from cukiln.cache import fingerprints
from cukiln.cache.claims import Claim, claim
from cukiln.compiler import nvcc
from cukiln.compiler.build import Build, Output
from cukiln.compiler.deadline import Deadline
from cukiln.compiler.hostcode.plain import may_need_headers
from cukiln.compiler.job import Job, kept_in, make_job
from cukiln.compiler.nvcc_setup import hidden_options
from cukiln.compiler.pipeline import compile_job, first_attempt
from cukiln.compiler.scanner import Scan
from cukiln.errors import CompileError
from cukiln.log import log, warn


class Miss:
    """Makes the job and its key on construction. `doubt` is why its result may not be stored."""

    def __init__(self, lookup: Lookup, deadline: Deadline) -> None:
        self.lookup, self.deadline = lookup, deadline
        request, choice, folders = lookup.request, lookup.choice, lookup.system_dirs
        scan = Scan(request, choice.target.number, folders, deadline.check)
        outside: Sequence[str] = ()
        if choice.toolkit.nvcc:
            scan, self.job, outside = _scanned_by_nvcc(lookup, scan, deadline)
        else:
            self.job = make_job(request, choice, scan)
            if scan.reaches_toolkit or scan.unsure or may_need_headers(self.job):
                self.job = replace(self.job, system_dirs=folders)
        doubt = choice.toolkit.nvcc and hidden_options(request.options, choice.toolkit)
        self.survey, self.doubt = scan.survey, scan.volatile or scan.unsure or doubt
        self.footprint = Footprint(list(self.survey.states), bool(self.job.system_dirs), outside)
        self.key = lookup.entry_key(self.survey, self.footprint, fresh=True)

    def resolve(self, task: Task) -> Build:
        lookup, request, terms = self.lookup, self.lookup.request, task.terms
        title = f"Compiling {request.name} for {self.job.target}"
        with (
            contextlib.nullcontext() if terms.quiet else progress.showing(title),
            claim(
                lookup.store,
                "entries",
                self.key,
                pause=self.deadline.check,
                shared=not request.keeps_paths and not self.doubt,
                refresh=terms.refresh or bool(self.doubt),
            ) as turn,
        ):
            found = None if lookup.lacks_sources(self.key) else turn.found
            entry = found or self._compile(task, turn)
        if found:
            log(f"hit for {request.name}, built elsewhere: {self.key}")
            lookup.remember(self.footprint)
        history.record(request, task.goal, self.facts())
        return lookup.build(entry, cached=bool(found))

    def facts(self) -> dict[str, str]:
        headers = self.lookup.system_headers(self.footprint, fresh=False)
        return history.facts_of(self.lookup, self.survey, headers)

    def _compile(self, task: Task, turn: Claim) -> Mapping[str, bytes]:
        lookup, name, terms = self.lookup, self.lookup.request.name, task.terms
        if terms.refresh:
            lookup.store.remove("failures", self.key)
        lookup.raise_remembered(self.key)
        log(f"miss for {name}: {self.key}")
        try:
            output = self._run(terms)
        except CompileError as error:
            is_route = failures.is_about_the_route(error, task.order)
            is_kept = is_route or (lookup.remembers and failures.is_lasting(error))
            if is_kept and not self._why_not_stored():
                record = failures.to_sections(error, is_route=is_route)
                lookup.store.write("failures", self.key, record)
                lookup.remember(self.footprint)
            raise
        entry = output.to_sections()
        if reason := output.unsure or self._why_not_stored():
            warn(f"{name} was compiled but not cached: {reason}")
        else:
            turn.publish(entry)
            lookup.remember(self.footprint)
        return entry

    def _run(self, terms: Terms) -> Output:
        lookup = self.lookup
        headers = lookup.system_headers(self.footprint, fresh=False)
        job = replace(self.job, system_fingerprint=headers)
        if job.request.keeps_paths:
            folder = lookup.store.folder("sources", self.key)
            job = kept_in(job, folder) if folder else job
        elif terms.executor and not job.unsure:  # else it reads or leaves files here
            parcel = workers.Parcel(job, lookup.compiler, self.footprint, headers)
            return workers.compile_on(terms.executor, parcel, self.deadline)
        return compile_job(job, self.deadline)

    def _why_not_stored(self) -> str:
        """Its doubt, or what changed meanwhile among the files that the mirror does not shield."""
        lookup = self.lookup
        for (_, path), state in self.survey.states.items():
            if not state and os.path.isabs(path) and os.path.exists(path):
                return f"{path} appeared during the compile"
        compiler = fingerprints.of_files(lookup.store, lookup.choice.toolkit.libraries)
        key = lookup.entry_key(self.survey, self.footprint, fresh=True)
        if (compiler, key) != (lookup.compiler, self.key):
            return "the toolkit changed during the compile"
        return self.doubt


def _scanned_by_nvcc(
    lookup: Lookup, scan: Scan, deadline: Deadline
) -> tuple[Scan, Job, Sequence[str]]:
    """The scan and the job once nvcc has preprocessed the source, and the system's files it read.

    As a rule the compile goes on from that text. But the mirror lacks any header of the user's that
    only a system header includes, and then nvcc must be asked again, from the user's own folders.
    """
    request, choice = lookup.request, lookup.choice

    def rescanned(outside: nvcc.Outside | None) -> Scan:
        if not outside or len(request.roots) == 1:
            return scan
        return Scan(request, choice.target.number, (), deadline.check, outside.spellings)

    job = make_job(request, choice, scan)
    attempt = first_attempt(job)
    preprocessed, outside = nvcc.preprocess(job, attempt, deadline)
    wider = rescanned(outside)
    if outside and wider.survey.texts.keys() == scan.survey.texts.keys():
        return wider, replace(job, preprocessed=preprocessed), outside.paths
    _, outside = nvcc.preprocess(job, replace(attempt, unsure="to list the files"), deadline)
    wider = rescanned(outside)
    if not outside:  # its error is the compiler's to give, from the user's own folders
        wider.unsure = "nvcc could not list the files that it reads"
    return wider, make_job(request, choice, wider), outside.paths if outside else ()
