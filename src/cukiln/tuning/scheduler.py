"""Screens a space for one call. Every core compiles, while the GPU measures what is built."""

import importlib.util
import itertools
import math
import time
from collections.abc import Iterator
from concurrent import futures
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cukiln import progress
from cukiln.errors import ArgumentError, Error
from cukiln.log import log, warn
from cukiln.tuning.candidates import BuiltCandidate, CandidateBuilder
from cukiln.tuning.configurations import configuration_at, configuration_text
from cukiln.tuning.evaluator import Evaluator
from cukiln.tuning.records import Journal
from cukiln.tuning.search.space import Point, Space
from cukiln.tuning.search.strategy import Strategy
from cukiln.tuning.timing import duration_text
from cukiln.tuning.trials import DUPLICATE, Trial, failed

DEFAULT_TRIALS = 500

_MOST_COUNTED = 50_000  # configurations, for the progress bar
_SPARE_BUILDS = 2  # which wait for a core, so that none is idle while a candidate is measured
_SCREENING_SECONDS = 0.012
_HOPELESS = 1.5  # a candidate that takes so many times as long as the best is not run again
_MOST_IN_ORDER = 8  # that are waited for one by one, while none of them runs
_ALIKE_REFUSALS = 32  # after which it is the arguments that are wrong
_PASSING_CAUSES = "compile-timeout", "compiler-crash"  # worth another try, in a resumed search


class SearchBudget(NamedTuple):
    seconds: float | None
    trials: int | None


class Scheduler:
    """Decides what to build and to measure next, until the space or the budget is used up."""

    def __init__(
        self,
        space: Space,
        budget: SearchBudget,
        builder: CandidateBuilder,
        evaluator: Evaluator,
        journal: Journal,
    ) -> None:
        self._space, self._journal = space, journal
        self._builder, self._evaluator = builder, evaluator
        self._deadline = time.monotonic() + (budget.seconds or math.inf)
        self._most_trials = budget.trials or (math.inf if budget.seconds else DEFAULT_TRIALS)
        self._size = space.count_up_to(int(min(self._most_trials, _MOST_COUNTED)) + 1)
        planned = int(min(self._size, self._most_trials))
        self._total = planned if planned <= _MOST_COUNTED else None
        is_whole = self._size == self._total and not budget.seconds
        is_guided = not is_whole and importlib.util.find_spec("sklearn")
        self._strategy = Strategy(space) if is_guided else None
        self._proposals = (
            iter(self._strategy.propose, None)
            if self._strategy
            else space.shuffled(np.random.default_rng(0))
        )
        self._pending: dict[Point, futures.Future[BuiltCandidate]] = {}
        self._trials: dict[Point, Trial] = {}
        self._by_code: dict[str, Trial] = {}
        self._refusals: list[Error] = []
        self._best = math.inf

    def screen(self) -> list[Trial]:
        """Returns the trials so far, which include those of an interrupted search."""
        for trial in self._journal.read():
            if (point := self._space.point_of(list(trial.configuration.values()))) is not None:
                self._note(point, trial)
        title = f"Tuning {self._builder.source.kernel}"
        with progress.showing(title, self._total, after=0.5) as count:
            for point in self._built_points():
                self._evaluate(point, self._pending.pop(point).result())
                best = f", best {duration_text(self._best)}" if self._best < math.inf else ""
                count.done, count.title = len(self._trials), title + best
        if len(self._refusals) == len(self._trials):
            self._blame_arguments()
        if not self._strategy and len(self._trials) < self._size:
            warn(
                f"The configurations of {self._builder.source.kernel} were picked at random. For a "
                'guided search, pip install ".[tune]" in your clone of cukiln.'
            )
        return list(self._trials.values())

    def _built_points(self) -> Iterator[Point]:
        """Goes in the user's order until a candidate has run, and then takes whatever is built."""
        # In a huge space, the first allowed point may be found only by sampling.
        in_order = itertools.chain(filter(None, [self._space.first()]), self._space.in_order())
        for point in itertools.islice(in_order, _MOST_IN_ORDER + 1):
            if point not in self._trials or self._trials[point].seconds is not None:
                self._start(point)
                self._fill()
                yield point
                if self._evaluator.has_reference or not self._has_room(len(self._trials)):
                    break
        while self._fill() and (seconds_left := self._deadline - time.monotonic()) > 0:
            timeout = None if seconds_left == math.inf else seconds_left
            done, _ = futures.wait(self._pending.values(), timeout, futures.FIRST_COMPLETED)
            if done:
                yield next(point for point, build in self._pending.items() if build in done)

    def _has_room(self, started: int) -> bool:
        return started < self._most_trials and time.monotonic() < self._deadline

    def _fill(self) -> bool:
        """Starts builds until every core has one. Returns whether any is under way."""
        while (
            len(self._pending) < self._builder.width + _SPARE_BUILDS
            and self._has_room(len(self._trials) + len(self._pending.keys() - self._trials.keys()))
            and (point := next(self._proposals, None)) is not None
        ):
            if point not in self._trials:
                self._start(point)
        return bool(self._pending)

    def _start(self, point: Point) -> None:
        if point not in self._pending:
            self._pending[point] = self._builder.start(configuration_at(self._space, point))

    def _evaluate(self, point: Point, candidate: BuiltCandidate) -> None:
        trial, error = self._judged(point, candidate), candidate.error
        if not error or error.cause not in _PASSING_CAUSES:
            self._journal.append(trial)
        self._note(point, trial)
        log(f"tried {configuration_text(trial.configuration)}: {trial.reason or trial.seconds}")
        if isinstance(error, ArgumentError):
            self._refusals.append(error)
            if len(self._refusals) == _ALIKE_REFUSALS and not self._by_code:
                self._blame_arguments()

    def _judged(self, point: Point, candidate: BuiltCandidate) -> Trial:
        trial = candidate.trial
        if point not in self._trials and (twin := self._by_code.get(trial._code)):
            if twin.seconds is None:
                return failed(trial, twin.outcome, twin.reason)
            reason = f"the same code and launch as {configuration_text(twin.configuration)}"
            return replace(trial, outcome=DUPLICATE, reason=reason, seconds=twin.seconds)
        return self._evaluator.measure(candidate, _SCREENING_SECONDS, _HOPELESS * self._best)

    def _note(self, point: Point, trial: Trial) -> None:
        if self._strategy and point not in self._trials:
            self._strategy.tell(point, trial.seconds)
        self._trials[point] = trial
        if trial._code:
            self._by_code.setdefault(trial._code, trial)
        if trial.seconds is not None:
            self._best = min(self._best, trial.seconds)

    def _blame_arguments(self) -> None:
        """Raises what a plain launch would, if every candidate has refused the same argument."""
        if len({error.summary.partition(": ")[2] for error in self._refusals}) == 1:
            raise self._refusals[0]
