"""Words what went wrong in a search: for its error, and for its warnings."""

import re
from collections import Counter
from collections.abc import Sequence

from cukiln.errors import TuningError
from cukiln.tuning.configurations import configuration_text
from cukiln.tuning.trials import CANNOT_LAUNCH, FAULT, NOT_COMPILED, SLOWER, TIMEOUT, WRONG, Trial

_NUMBER = re.compile(r"-?\b(0x[0-9a-f]+|\d[\d,.e+-]*|nan|inf)\b")
_FIXES = {
    NOT_COMPILED: ["correct the source", "rule such configurations out with where="],
    CANNOT_LAUNCH: [
        "correct grid=, block= or the arguments",
        "add smaller values to the space",
    ],
    FAULT: [
        "correct the kernel's indexing, or its grid= and block=",
        "pass each array that it uses as an argument: a search cannot follow a stored address",
    ],
    TIMEOUT: ["raise run_timeout=", "look for a loop that does not end"],
    WRONG: [
        "correct the kernel, its grid= and block=, or expect=",
        "raise tolerance=, if only the rounding differs",
        "list the array in ignore=, if it is scratch space",
    ],
}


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


def report_of_failures(kernel: str, trials: Sequence[Trial]) -> str:
    """Such a candidate cannot win, but it may show a bug that the winner has too."""
    ran = WRONG, FAULT, TIMEOUT
    if not (bad := [trial for trial in trials if trial.outcome in ran]):
        return ""
    _, example = commonest_failure(bad)
    return (
        f"{len(bad):,} of {len(trials):,} configurations of {kernel} ran, and failed. "
        f"For example, {example.outcome} for {_failure_text(example)}"
    )


def doubt_about(kernel: str, trials: Sequence[Trial], *, has_expect: bool, is_telling: bool) -> str:
    """Returns why the winner may be wrong in spite of its check, if there is a reason."""
    outcomes = Counter(trial.outcome for trial in trials)
    if not is_telling:
        return (
            f"The winner of {kernel} is hardly checked, since its outputs were unchanged, "
            "all zeros or all NaNs. Search on realistic data, with refresh=True."
        )
    if not has_expect and outcomes[WRONG] > 1 + outcomes[SLOWER]:
        return (
            f"Most configurations of {kernel} disagree with the first, which was taken to be "
            "right. Give expect=, in case it is not."
        )
    return ""


def _failure_text(trial: Trial) -> str:
    return f"{configuration_text(trial.configuration)}: {trial.reason.removesuffix('.')}."
