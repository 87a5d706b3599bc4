"""What became of one configuration in a search."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

WINNER, SLOWER, DUPLICATE = "winner", "slower", "duplicate"
WRONG, FAULT, TIMEOUT = "wrong-result", "fault", "timeout"
NOT_COMPILED, CANNOT_LAUNCH = "not-compiled", "cannot-launch"


@dataclass(frozen=True)
class Trial:
    """One configuration that a search tried.

    Attributes:
        configuration: Its value for each of the space's parameters.
        outcome: `winner`, `slower`, `duplicate`, `wrong-result`, `fault`, `timeout`,
            `cannot-launch` or `not-compiled`.
        reason: Why it lost, in words.
        seconds: Its median time, or None if it failed.
        registers: The registers that each thread uses, or None if it did not compile.
        shared_bytes: The shared memory of each block, static and dynamic together.
        spill_bytes: The bytes of registers that it spills.
        occupancy: The share of a multiprocessor's warps that it can use, or None if it cannot run.
    """

    configuration: Mapping[str, Any]
    outcome: str
    reason: str = ""
    seconds: float | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    spill_bytes: int | None = None
    occupancy: float | None = None
    _code: str = field(default="", repr=False)  # a digest of its code and its launch
    _skipped: Mapping[str, int] = field(default_factory=dict, repr=False)  # see `Evaluator`


def failed(trial: Trial, outcome: str, reason: str) -> Trial:
    return replace(trial, outcome=outcome, reason=reason, seconds=None)
