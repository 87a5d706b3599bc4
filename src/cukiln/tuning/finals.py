"""Picks the winner. The fastest few are checked again, and are timed in turn."""

import contextlib
import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace

from cukiln.errors import TuningError
from cukiln.log import warn
from cukiln.tuning import results
from cukiln.tuning.candidates import BuiltCandidate, CandidateBuilder
from cukiln.tuning.evaluator import Evaluator, with_outcome
from cukiln.tuning.results import DUPLICATE, SLOWER, WINNER, Trial
from cukiln.tuning.rules import configuration_text
from cukiln.tuning.sandbox.messages import CandidateError

_MOST_FINALISTS, _MARGIN = 8, 1.1
_NUMBER = re.compile(r"-?\b(0x[0-9a-f]+|\d[\d,.e+-]*|nan|inf)\b")
_FIXES = {
    results.NOT_COMPILED: ["correct the source", "rule such configurations out with where="],
    results.CANNOT_LAUNCH: [
        "correct grid=, block= or the arguments",
        "add smaller values to the space",
    ],
    results.FAULT: [
        "correct the kernel's indexing, or its grid= and block=",
        "pass each array that it uses as an argument: a search cannot follow a stored address",
    ],
    results.TIMEOUT: ["raise run_timeout=", "look for a loop that does not end"],
    results.WRONG: [
        "correct the kernel, its grid= and block=, or expect=",
        "raise tolerance=, if only the rounding differs",
        "list the array in ignore=, if it is scratch space",
    ],
}


def decide(
    trials: Sequence[Trial], builder: CandidateBuilder, evaluator: Evaluator, seconds: float
) -> list[Trial]:
    """Returns the trials in their final order, with the winner first. Raises if none has passed."""
    while finalists := _finalists_of(trials):
        builds = [builder.start(dict(trial.configuration)) for trial in finalists]
        outcomes = _run_final([build.result() for build in builds], evaluator, seconds)
        by_code = {trial._code: outcome for trial, outcome in zip(finalists, outcomes, strict=True)}
        trials = [with_outcome(trial, by_code.get(trial._code, trial.seconds)) for trial in trials]
        if not any(isinstance(outcome, CandidateError) for outcome in outcomes):
            return _ranked(trials, by_code.keys())
    raise no_winner_error(builder.source.kernel, trials)


def _finalists_of(trials: Sequence[Trial]) -> list[Trial]:
    passed = sorted((trial for trial in trials if trial.outcome == SLOWER), key=_seconds_of)
    return [
        trial
        for trial in passed[:_MOST_FINALISTS]
        if _seconds_of(trial) <= _MARGIN * _seconds_of(passed[0])
    ]


def _run_final(
    candidates: Sequence[BuiltCandidate], evaluator: Evaluator, seconds: float
) -> list[float | CandidateError]:
    """Returns each candidate's time, or why it has failed after all."""
    launches = [candidate.launch for candidate in candidates if candidate.launch]
    with contextlib.suppress(CandidateError):
        if len(launches) == len(candidates):
            for launch, candidate in zip(launches, candidates, strict=True):
                evaluator.check(launch, candidate.arrays)
            return list(evaluator.time(launches, seconds))
    # Only running them one by one can show whose fault it was.
    return [evaluator.measure(candidate, seconds / len(candidates)) for candidate in candidates]


def _ranked(trials: Sequence[Trial], finalists: Container[str]) -> list[Trial]:
    timed = [trial for trial in trials if trial.seconds is not None]
    # A finalist goes before any other, whose quick measurement may have been lucky.
    timed.sort(
        key=lambda trial: (trial._code not in finalists, trial.seconds, trial.outcome == DUPLICATE)
    )
    winner, *others = timed
    slower = (
        replace(
            trial, reason=f"{_seconds_of(trial) / _seconds_of(winner):.2f} times the winner's time"
        )
        if trial.outcome == SLOWER
        else trial
        for trial in others
    )
    failed = sorted(
        (trial for trial in trials if trial.seconds is None),
        key=lambda trial: trial.outcome,
        reverse=True,
    )
    return [replace(winner, outcome=WINNER), *slower, *failed]


def _seconds_of(trial: Trial) -> float:
    return trial.seconds or 0


def no_winner_error(kernel: str, trials: Sequence[Trial]) -> TuningError:
    count, example = commonest_failure(trials)
    error = TuningError(
        f"No configuration of {kernel} passed, of the {len(trials):,} that were tried",
        cause="no-winner",
        evidence=f"The commonest reason, for {count:,} of them, is {example.outcome}.\n"
        f"{_failure_text(example)}",
        fix=_FIXES[example.outcome],
    )
    error.trials = tuple(trials)
    return error


def commonest_failure(trials: Sequence[Trial]) -> tuple[int, Trial]:
    """Returns how many failed in the commonest way, though by different amounts, and the first."""
    kinds = [(trial.outcome, _NUMBER.sub("#", trial.reason)) for trial in trials]
    ((kind, count),) = Counter(kinds).most_common(1)
    return count, trials[kinds.index(kind)]


def warn_of_bad_results(kernel: str, trials: Sequence[Trial], *, has_expect: bool) -> None:
    """Such a candidate cannot win, but it may show a bug that the winner has too."""
    if bad := [
        each for each in trials if each.outcome in (results.WRONG, results.FAULT, results.TIMEOUT)
    ]:
        _, example = commonest_failure(bad)
        is_doubtful = example.outcome == results.WRONG and not has_expect
        warn(
            f"{len(bad):,} of {len(trials):,} configurations of {kernel} ran, and failed. "
            f"For example, {example.outcome} for {_failure_text(example)}"
            + " The first configuration was taken to be right; give expect= if it may not be."
            * is_doubtful
        )


def _failure_text(trial: Trial) -> str:
    return f"{configuration_text(trial.configuration)}: {trial.reason.removesuffix('.')}."
