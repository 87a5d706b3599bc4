"""Gives each call of a tuned kernel its winner: from memory, from the cache, or by a search."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

from cukiln.cache.counters import NOT_STORED
from cukiln.cache.store import digest
from cukiln.compiler.build import details_of
from cukiln.errors import CompileError, Error, NotFoundError, TuningError
from cukiln.loader.templates.kernel import kernel_for
from cukiln.log import warn
from cukiln.operators.choices import CallSite, Choice, Chooser
from cukiln.operators.parameters import declaration_of
from cukiln.runtime.arguments.frameworks import is_being_captured
from cukiln.tuning import failures, finals
from cukiln.tuning.calls import Key, Outline, nearest_to, outline_of
from cukiln.tuning.candidates import CandidateBuilder
from cukiln.tuning.configurations import Choices, Configuration, tuning_error
from cukiln.tuning.evaluator import Criteria, Evaluator
from cukiln.tuning.example import load_example
from cukiln.tuning.fingerprints import outline_of_code
from cukiln.tuning.records import Hints, Journal, WinnerRecord, claim_winner
from cukiln.tuning.results import Tuning
from cukiln.tuning.rules import TuningRules, space_before_calls
from cukiln.tuning.scheduler import Scheduler, SearchBudget
from cukiln.tuning.source import TunableSource
from cukiln.tuning.trials import Trial
from cukiln.tuning.variables import Configured, VariableValues
from cukiln.winners.sources import files_of

_FINAL_SECONDS, _FINAL_SHARE = 0.5, 0.1  # of the user's time limit, if that is less
_MAY_BE_THE_DATA = "no-winner", "argument-mismatch"  # so the next call must not resume that search


class TuningSettings(NamedTuple):
    """The checked arguments of `tune` that are no rules."""

    budget: SearchBudget
    criteria: Criteria
    executor: Executor | None
    nearest: bool
    refresh: bool


class Tuner(Chooser):
    """Chooses by searching.

    Attributes:
        records: The search behind each key that this process has used.
    """

    def __init__(
        self,
        source: TunableSource,
        choices: Choices,
        rules: Mapping[str, Any],
        settings: TuningSettings,
    ) -> None:
        self.source, self._settings, name = source, settings, source.kernel
        space = space_before_calls(name, choices, rules.get("where"))
        example = load_example(source, space, settings.executor)
        self.example, self.variables = example.kernel, VariableValues(example.module)
        self.rules = TuningRules(
            name, choices, declaration_of(name, self.example, ()).parameters, rules
        )
        self.needs = self.rules.needs
        self.records: dict[Key, WinnerRecord] = {}
        self._winners: dict[str, Configured] = {}  # by the configuration's text
        criteria, gpu = settings.criteria, source.device
        self._identity = digest(
            *(source.fingerprint, name, gpu.name, gpu.multiprocessors, choices),
            *(criteria.tolerance, sorted(criteria.ignored), criteria.cold, criteria.run_timeout),
            outline_of_code(rules.get("expect")),
        )
        assert example.module.build
        uncacheable = details_of(example.module.build).uncacheable
        self._is_storable = all(reason.counter == NOT_STORED for reason in uncacheable)
        self._hints = Hints(self._identity, settings.budget)

    def choose(self, arguments: Sequence[object], site: CallSite) -> Choice:
        outline = list(map(outline_of, arguments))
        key = self.rules.key_of(outline)
        if key not in self.records and (settings := self.rules.settings_if_empty(outline)):
            return Choice(kernel_for(self.example, arguments), settings)
        obstacle = _obstacle_to_search(self.source, arguments, site.stream)
        own = self._record_for(
            key, None if obstacle else partial(self._search, key, arguments, site)
        )
        configuration = (own or self._nearest(key, outline, obstacle)).configuration
        kernel = self.variables.kernel_to_use(self.winner(configuration), arguments)
        return Choice(kernel, self.rules.settings_for(configuration, outline), bool(own))

    def tuning_for(self, arguments: Sequence[object]) -> Tuning:
        outline = list(map(outline_of, arguments))
        key, obstacle = self.rules.key_of(outline), _obstacle_to_search(self.source, arguments, 0)
        if key not in self.records and self.rules.settings_if_empty(outline):
            raise tuning_error(
                self.source.kernel, "The call's grid is empty.", "search with some items"
            )
        search = None if obstacle else partial(self._search, key, arguments, CallSite())
        if not (record := self._record_for(key, search)):
            raise self._not_tuned(key, obstacle)
        return record.tuning

    def winner(self, configuration: Configuration) -> Configured:
        if (text := repr(configuration)) not in self._winners:
            self._winners[text] = self.source.load(configuration)
        return self._winners[text]

    def _record_for(
        self, key: Key, search: Callable[[bool], WinnerRecord] | None
    ) -> WinnerRecord | None:
        """Returns the key's winner. If there is none, it stores what any `search` gives."""
        if record := self.records.get(key):
            return record
        identity, refresh = digest(self._identity, self._settings.budget), self._settings.refresh
        skips_stored = not self._is_storable or (refresh and bool(search))
        with claim_winner(identity, key, refresh=skips_stored) as (stored, publish):
            if record := self.records.get(key):  # another thread has just searched
                return record
            # The key covers the source, but not the rules or a header that a define names.
            same_rules = list(filter(self._has_same_rules, stored))
            record = next(filter(self._has_same_build, same_rules), None)
            if not record and search:
                record = search(refresh or bool(same_rules))
                if self._is_storable:
                    publish(record)
            if record:
                self.records[key] = record
                self._hints.set("keys", tuple(dict.fromkeys([*self._hints.get("keys"), key])))
        if record and record.doubt:
            warn(record.doubt)
        return record

    def _has_same_rules(self, record: WinnerRecord) -> bool:
        return record.rules == self.rules.fingerprint(record.outline, record.configuration)

    def _has_same_build(self, record: WinnerRecord) -> bool:
        with contextlib.suppress(CompileError, NotFoundError):
            return record.build == self._build_digest(record.configuration)
        return False

    def _build_digest(self, configuration: Configuration) -> str:
        build = self.winner(configuration).module.build
        assert build
        return digest(files_of(build), build.compiler, build.toolkit, build.variant)

    def _search(
        self, key: Key, arguments: Sequence[object], site: CallSite, afresh: bool
    ) -> WinnerRecord:
        started, outline = time.monotonic(), list(map(outline_of, arguments))
        name = digest(self._identity, outline, self.rules.fingerprint(outline), site[:2])
        journal, kernel = Journal(name if self._is_storable else None), self.source.kernel
        if afresh:
            journal.clear()
        try:
            trials, is_telling = self._run_trials(arguments, outline, site, journal)
        except Error as error:
            if error.cause in _MAY_BE_THE_DATA:
                journal.clear()
            raise
        if report := failures.report_of_failures(kernel, trials):
            warn(report)
        configuration, seconds = dict(trials[0].configuration), time.monotonic() - started
        function = kernel_for(self.winner(configuration).kernel, arguments).info.name
        return WinnerRecord(
            Tuning(kernel, self.source.device.name, key.value, tuple(trials), seconds),
            outline,
            self.rules.fingerprint(outline, configuration),
            self._build_digest(configuration),
            function if "<" in function else "",
            failures.doubt_about(
                kernel, trials, has_expect=bool(self.rules.expect), is_telling=is_telling
            ),
        )

    def _run_trials(
        self, arguments: Sequence[object], outline: Outline, site: CallSite, journal: Journal
    ) -> tuple[list[Trial], bool]:
        """Returns the trials with the winner first, and whether their check could tell anything."""
        budget, criteria, executor, *_ = self._settings
        final_seconds = min(_FINAL_SECONDS, _FINAL_SHARE * (budget.seconds or math.inf))
        budget = budget._replace(seconds=budget.seconds and budget.seconds - final_seconds)
        space = self.rules.space_for(outline)
        builder = CandidateBuilder(self.source, self.rules, self.variables, arguments, executor)
        evaluator = Evaluator(self.source, self.rules, criteria, arguments, site)
        try:
            trials = Scheduler(space, budget, builder, evaluator, journal).screen()
            builder.cancel()
            return finals.decide(trials, builder, evaluator, final_seconds), evaluator.is_telling
        finally:
            evaluator.close()
            builder.cancel()

    def _nearest(self, key: Key, outline: Outline, obstacle: str) -> WinnerRecord:
        """Returns the winner to use in place of one that cannot be searched for now."""
        keys = dict.fromkeys([*self.records, *(Key(*each) for each in self._hints.get("keys"))])
        records = (
            (other, self._record_for(other, None)) for other in keys if self._settings.nearest
        )
        usable = (
            (other, record)
            for other, record in records
            if record
            and other.arrays == key.arrays
            and self.rules.allows(record.configuration, outline)
        )
        if found := nearest_to(key, usable):
            warn(
                f"{self.source.kernel} has no winner for key {key.value!r}, "
                f"so the one for {found[0].value!r} is used while {obstacle}."
            )
            return found[1]
        raise self._not_tuned(key, obstacle)

    def _not_tuned(self, key: Key, obstacle: str) -> TuningError:
        return TuningError(
            f"{self.source.kernel} has no winner for this call, and cannot search while {obstacle}",
            cause="not-tuned",
            evidence=f"The call has {key}."
            + "\nNo other key's winner suits it." * self._settings.nearest,
            fix=[
                "make one such call beforehand, with real arrays",
                *["pass nearest=True to tune, to use the winner of a similar key"]
                * (not self._settings.nearest),
            ],
        )


def _obstacle_to_search(source: TunableSource, arguments: Sequence[object], stream: int) -> str:
    """Returns a clause that says why no kernel can be run on the arguments now, if none can."""
    tracer = getattr(getattr(sys.modules.get("jax"), "core", None), "Tracer", ())
    if any(isinstance(argument, tracer) for argument in arguments):
        return "JAX is tracing"
    return "a graph is being captured" if is_being_captured(source.device, stream) else ""
