"""Gives each call of a tuned kernel its winner: from memory, from the cache, or by a search."""

import contextlib
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from types import CodeType
from typing import Any, NamedTuple

from cukiln.cache.counters import NOT_STORED
from cukiln.cache.store import digest
from cukiln.compiler.build import details_of
from cukiln.errors import CompileError, Error, NotFoundError, TuningError
from cukiln.loader.templates.kernel import kernel_for
from cukiln.log import log, warn
from cukiln.operators.choices import Choice, Chooser
from cukiln.operators.definition import is_empty
from cukiln.operators.parameters import declaration_of
from cukiln.runtime.arguments.frameworks import is_being_captured
from cukiln.tuning import finals
from cukiln.tuning.calls import Key, Outline, nearest_to, outline_of
from cukiln.tuning.candidates import CandidateBuilder
from cukiln.tuning.evaluator import Criteria, Evaluator
from cukiln.tuning.example import load_example
from cukiln.tuning.records import Hints, Journal, WinnerRecord, claim_winner
from cukiln.tuning.results import Trial, Tuning
from cukiln.tuning.rules import (
    Choices,
    Configuration,
    TuningRules,
    empty_space_error,
    space_before_calls,
    tuning_error,
)
from cukiln.tuning.scheduler import Scheduler, SearchBudget
from cukiln.tuning.source import TunableSource
from cukiln.tuning.variables import Configured, VariableValues
from cukiln.winners.sources import files_of

_FINAL_SECONDS, _FINAL_SHARE = 0.5, 0.1  # of the user's time limit, if that is less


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
            _code_of(rules.get("expect")),
        )
        assert example.module.build
        uncacheable = details_of(example.module.build).uncacheable
        self._is_storable = all(reason.counter == NOT_STORED for reason in uncacheable)
        self._hints = Hints(self._identity, settings.budget)

    def choose(
        self, arguments: Sequence[object], ignored: Collection[str] = (), stream: int = 0
    ) -> Choice:
        outline = list(map(outline_of, arguments))
        key = self.rules.key_of(outline)
        if key not in self.records and (settings := self._settings_if_empty(outline)):
            return Choice(kernel_for(self.example, arguments), settings)
        obstacle = _obstacle_to_search(self.source, arguments, stream)
        record = self.record_for(key, None if obstacle else arguments, ignored)
        configuration = dict(
            (record or self._nearest(key, outline, obstacle)).tuning.winner.configuration
        )
        kernel = self.variables.kernel_to_use(self.winner(configuration), arguments)
        return Choice(kernel, self.rules.settings_for(configuration, outline), bool(record))

    def tuning_for(self, arguments: Sequence[object]) -> Tuning:
        outline = list(map(outline_of, arguments))
        key, obstacle = self.rules.key_of(outline), _obstacle_to_search(self.source, arguments, 0)
        if key not in self.records and self._settings_if_empty(outline):
            raise tuning_error(
                self.source.kernel,
                "The call's grid is empty.",
                "search with arrays that have items",
            )
        if not (record := self.record_for(key, None if obstacle else arguments)):
            raise self._not_tuned(key, obstacle)
        return record.tuning

    def record_for(
        self, key: Key, arguments: Sequence[object] | None, ignored: Collection[str] = ()
    ) -> WinnerRecord | None:
        """Returns the key's winner. If there is none, it searches, unless it has no arguments."""
        if record := self.records.get(key):
            return record
        identity = digest(self._identity, self._settings.budget)
        refresh = not self._is_storable or (self._settings.refresh and arguments is not None)
        with claim_winner(identity, key, refresh=refresh) as (stored, publish):
            record = self.records.get(key) or (
                stored if stored and self._still_holds(stored) else None
            )
            if not record and arguments is not None:
                record = self._search(key, arguments, ignored)
                if self._is_storable:
                    publish(record)
            if record:
                self.records[key] = record
                self._hints.set("keys", tuple(dict.fromkeys([*self._hints.get("keys"), key])))
        return record

    def winner(self, configuration: Configuration) -> Configured:
        if (text := repr(configuration)) not in self._winners:
            self._winners[text] = self.source.load(configuration)
        return self._winners[text]

    def _settings_if_empty(self, outline: Outline) -> dict[str, Any] | None:
        """Returns a launch's settings if it has no blocks, as for an empty array."""
        space = self.rules.space_for(outline)
        if (first := space.first()) is None:
            raise empty_space_error(self.source.kernel, space, str(self.rules.key_of(outline)))
        settings = self.rules.settings_for(
            dict(zip(space.names, space.values_at(first), strict=True)), outline
        )
        return settings if is_empty(settings["grid"]) else None

    def _still_holds(self, record: WinnerRecord) -> bool:
        """The record's key covers the source, but not the rules or a header that a define names."""
        configuration = dict(record.tuning.winner.configuration)
        with contextlib.suppress(CompileError, NotFoundError):
            if record.rules == self.rules.fingerprint(record.outline, configuration):
                return record.build == self._build_digest(configuration)
        log(f"the stored winner of {self.source.kernel} is out of date")
        return False

    def _build_digest(self, configuration: Configuration) -> str:
        build = self.winner(configuration).module.build
        assert build
        return digest(files_of(build), build.compiler, build.toolkit, build.variant)

    def _search(
        self, key: Key, arguments: Sequence[object], ignored: Collection[str]
    ) -> WinnerRecord:
        started, outline = time.monotonic(), list(map(outline_of, arguments))
        name = digest(self._identity, outline, self.rules.fingerprint(outline), sorted(ignored))
        journal = Journal(name if self._is_storable else None)
        if self._settings.refresh:
            journal.clear()
        try:
            trials = self._run_trials(arguments, outline, ignored, journal)
        except Error as error:
            if error.cause in (
                "no-winner",
                "argument-mismatch",
            ):  # for which the data may be to blame
                journal.clear()
            raise
        kernel, gpu = self.source.kernel, self.source.device.name
        tuning = Tuning(kernel, gpu, key.value, tuple(trials), time.monotonic() - started)
        finals.warn_of_bad_results(kernel, trials, has_expect=bool(self.rules.expect))
        configuration = dict(tuning.winner.configuration)
        function = kernel_for(self.winner(configuration).kernel, arguments).info.name
        return WinnerRecord(
            *(tuning, outline, self.rules.fingerprint(outline, configuration)),
            *(self._build_digest(configuration), function if "<" in function else ""),
        )

    def _run_trials(
        self,
        arguments: Sequence[object],
        outline: Outline,
        ignored: Collection[str],
        journal: Journal,
    ) -> list[Trial]:
        budget, criteria, executor, *_ = self._settings
        criteria = criteria._replace(ignored=[*criteria.ignored, *ignored])
        final_seconds = min(_FINAL_SECONDS, _FINAL_SHARE * (budget.seconds or float("inf")))
        budget = budget._replace(seconds=budget.seconds and budget.seconds - final_seconds)
        builder = CandidateBuilder(self.source, self.rules, self.variables, arguments, executor)
        with contextlib.closing(
            Evaluator(self.source, self.rules, criteria, arguments)
        ) as evaluator:
            try:
                trials = Scheduler(
                    self.rules.space_for(outline), budget, builder, evaluator, journal
                ).screen()
                builder.cancel()
                return finals.decide(trials, builder, evaluator, final_seconds)
            finally:
                builder.cancel()

    def _nearest(self, key: Key, outline: Outline, obstacle: str) -> WinnerRecord:
        """Returns the winner to use in place of one that cannot be searched for now."""
        keys = dict.fromkeys([*self.records, *(Key(*each) for each in self._hints.get("keys"))])
        records = (
            (other, self.record_for(other, None)) for other in keys if self._settings.nearest
        )
        usable = (
            (other, record)
            for other, record in records
            if record
            and other.arrays == key.arrays
            and self.rules.allows(dict(record.tuning.winner.configuration), outline)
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


def _code_of(function: object) -> object:
    """Returns what tells one function's code from another's, wherever in a file it stands."""
    code = getattr(function, "__code__", function)
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, list(map(_code_of, code.co_consts))
    return code if isinstance(code, (str, int, float, tuple)) else type(code).__name__
