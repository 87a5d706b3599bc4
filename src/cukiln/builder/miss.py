"""What follows when the look-up fails: scan the source, claim its key, compile, publish."""

import contextlib
import os
from collections.abc import Mapping

from cukiln import progress
from cukiln.builder import failures, history, workers
from cukiln.builder.order import Task, Terms
from cukiln.builder.source import Footprint, Lookup
from cukiln.cache import fingerprints
from cukiln.cache.claims import Claim, claim
from cukiln.compiler import nvcc
from cukiln.compiler.build import Build, Output
from cukiln.compiler.deadline import Deadline
from cukiln.compiler.job import kept_in, make_job
from cukiln.compiler.nvcc_setup import hidden_options
from cukiln.compiler.pipeline import compile_job
from cukiln.compiler.scanner import Scan
from cukiln.errors import CompileError
from cukiln.log import log, warn


class Miss:
    """Makes the job and its key on construction. `doubt` is why its result may not be stored."""

    def __init__(self, lookup: Lookup, deadline: Deadline) -> None:
        self.lookup, self.deadline = lookup, deadline
        request, choice, folders = lookup.request, lookup.choice, lookup.system_dirs
        scan = Scan(request, choice.target.number, folders, deadline.check)
        outside, doubt = None, ""
        if choice.toolkit.nvcc:
            outside = nvcc.outside_files(make_job(request, choice, scan, ()), deadline)
            if not outside:  # its error is the compiler's to give, from the user's own folders
                scan.unsure = "nvcc could not list the files that it reads"
            elif len(request.roots) > 1:
                scan = Scan(request, choice.target.number, (), deadline.check, outside.spellings)
            doubt = hidden_options(request.options, choice.toolkit)
        scan.reaches_toolkit = bool(folders and (scan.reaches_toolkit or scan.unsure))
        self.survey, self.doubt = scan.survey, scan.volatile or scan.unsure or doubt
        self.job = make_job(request, choice, scan, folders)
        paths = outside.paths if outside else ()
        self.footprint = Footprint(list(self.survey.states), scan.reaches_toolkit, paths)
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
            entry = found or self._compile(terms, turn)
        if found:
            log(f"hit for {request.name}, built elsewhere: {self.key}")
            lookup.remember(self.footprint)
        history.record(request, task.goal, self.facts())
        return lookup.build(entry, cached=bool(found))

    def facts(self) -> dict[str, str]:
        headers = self.lookup.system_headers(self.footprint, fresh=False)
        return history.facts_of(self.lookup, self.survey, headers)

    def _compile(self, terms: Terms, turn: Claim) -> Mapping[str, bytes]:
        lookup, name = self.lookup, self.lookup.request.name
        if terms.refresh:
            lookup.store.remove("failures", self.key)
        lookup.raise_remembered(self.key)
        log(f"miss for {name}: {self.key}")
        try:
            output = self._run(terms)
        except CompileError as error:
            if lookup.remembers and failures.is_lasting(error) and not self._why_not_stored():
                lookup.store.write("failures", self.key, failures.to_sections(error))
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
        job, lookup = self.job, self.lookup
        if job.request.keeps_paths:
            folder = lookup.store.folder("sources", self.key)
            job = kept_in(job, folder) if folder else job
        elif terms.executor and not job.unsure:  # else it reads or leaves files here
            headers = lookup.system_headers(self.footprint, fresh=False)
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
