"""What a search found: its winner, and what became of every other configuration."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cukiln.files import write_output
from cukiln.tuning.configurations import configuration_text
from cukiln.tuning.timing import duration_text
from cukiln.tuning.trials import Trial
from cukiln.validation import StrPath, strings_of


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
