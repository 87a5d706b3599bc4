"""Picks the winner. The fastest few are checked again, and are timed in turn."""

import contextlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from cukiln.tuning.candidates import BuiltCandidate, CandidateBuilder
from cukiln.tuning.evaluator import Evaluator
from cukiln.tuning.failures import no_winner_error
from cukiln.tuning.sandbox.messages import CandidateError
from cukiln.tuning.trials import DUPLICATE, SLOWER, WINNER, WRONG, Trial, failed

_MOST_FINALISTS, _MARGIN = 8, 1.1


def decide(
    trials: Sequence[Trial], builder: CandidateBuilder, evaluator: Evaluator, seconds: float
) -> list[Trial]:
    """Returns the trials in their final order, with the winner first. Raises if none has passed."""
    trials = _failing_skippers(trials)
    while finalists := _finalists_of(trials):
        builds = [builder.start(dict(trial.configuration)) for trial in finalists]
        results = _run_final([build.result() for build in builds], evaluator, seconds)
        by_code = {trial._code: result for trial, result in zip(finalists, results, strict=True)}
        trials = _updated(trials, by_code)
        if all(result.seconds is not None for result in results):
            return _ranked(trials, by_code)
    raise no_winner_error(builder.source.kernel, trials)


def _failing_skippers(trials: Sequence[Trial]) -> list[Trial]:
    """Fails each candidate that leaves items of an output alone, where another writes them."""
    fewest: dict[str, int] = {}
    for output, count in (item for trial in trials for item in trial._skipped.items()):
        fewest[output] = min(count, fewest.get(output, count))
    losses = {
        trial._code: failed(trial, WRONG, f"it skips {more:,} items of {output.split()[0]}")
        for trial in trials
        for output, count in trial._skipped.items()
        if (more := count - fewest[output])
    }
    return _updated(trials, losses)


def _updated(trials: Sequence[Trial], by_code: Mapping[str, Trial]) -> list[Trial]:
    """Gives each trial the latest result for its code, which its duplicates share."""

    def latest(trial: Trial) -> Trial:
        result = by_code.get(trial._code, trial)
        if result.seconds is None:
            return failed(trial, result.outcome, result.reason)
        return replace(trial, seconds=result.seconds)

    return list(map(latest, trials))


def _finalists_of(trials: Sequence[Trial]) -> list[Trial]:
    passed = sorted((trial for trial in trials if trial.outcome == SLOWER), key=_seconds_of)
    return [
        trial
        for trial in passed[:_MOST_FINALISTS]
        if _seconds_of(trial) <= _MARGIN * _seconds_of(passed[0])
    ]


def _run_final(
    candidates: Sequence[BuiltCandidate], evaluator: Evaluator, seconds: float
) -> list[Trial]:
    """Returns each candidate's trial, with its time or with why it has failed after all."""
    checked = list(map(evaluator.check_finalist, candidates))
    with contextlib.suppress(CandidateError):
        if all(trial.outcome == SLOWER for trial in checked):
            times = evaluator.time([each.launch for each in candidates if each.launch], seconds)
            return [
                replace(trial, seconds=time) for trial, time in zip(checked, times, strict=True)
            ]
    # Only running them one by one can show whose fault it was.
    return [
        evaluator.measure(candidate, seconds / len(candidates))
        if trial.outcome == SLOWER
        else trial
        for trial, candidate in zip(checked, candidates, strict=True)
    ]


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
    losers = sorted(
        (trial for trial in trials if trial.seconds is None),
        key=lambda trial: trial.outcome,
        reverse=True,
    )
    return [replace(winner, outcome=WINNER), *slower, *losers]


def _seconds_of(trial: Trial) -> float:
    return trial.seconds or 0
