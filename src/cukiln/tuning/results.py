"""What a search found: its winner, and what became of every other configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cukiln.files import write_output
from cukiln.tuning.rules import configuration_text
from cukiln.tuning.timing import duration_text
from cukiln.validation import StrPath, strings_of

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


@dataclass(frozen=True)
class Tuning:
    """The result of one search. Print it for a table.

    Attributes:
        kernel: The kernel's name.
        gpu: The GPU's model.
        key: The value of the key that it was for.
        trials: Every configuration that was tried: the winner first, and those that failed last.
        seconds: How long the search took.
        cached: Whether it was read from the cache or a shared tier, with no search.
    """

    kernel: str
    gpu: str
    key: Any
    trials: tuple[Trial, ...]
    seconds: float
    cached: bool = False

    @property
    def winner(self) -> Trial:
        """The fastest configuration that gave the right results."""
        return self.trials[0]

    def __repr__(self) -> str:
        winner = self.winner
        return (
            f"<cukiln.Tuning of {self.kernel}: {configuration_text(winner.configuration)}, "
            f"{duration_text(winner.seconds or 0)}, of {len(self.trials):,} tried>"
        )

    def __str__(self) -> str:
        from cukiln.tuning.report import table_text

        return table_text(self._title, self.trials)

    def _repr_html_(self) -> str:
        """Returns the table that a notebook shows for it."""
        from cukiln.tuning.report import table_html

        return table_html(self._title, self.trials)

    @property
    def _title(self) -> str:
        effort = f"{len(self.trials):,} tried in {self.seconds:.1f} s"
        origin = ", from the cache" if self.cached else ""
        return f"{self.kernel} on {self.gpu}, key {self.key!r}: {effort}{origin}"

    def to_csv(self, path: StrPath) -> None:
        """Writes a row for each trial, with a column for each parameter and for each attribute."""
        from cukiln.tuning.report import csv_text

        write_output(Path(*strings_of("path", [path])), csv_text(self.trials).encode())

    def plot(self, path: StrPath | None = None) -> Any:
        """Draws the times, ranked and by each parameter's value. Returns a matplotlib `Figure`.

        Args:
            path: Where to save it. Its suffix, such as `.png` or `.svg`, gives the format.
        """
        from cukiln.tuning.plot import figure_of, picture_of

        figure = figure_of(self._title, self.trials)
        if path is not None:
            file = Path(*strings_of("path", [path]))
            write_output(file, picture_of(figure, file.suffix))
        return figure
