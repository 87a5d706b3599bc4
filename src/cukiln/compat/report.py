"""The values that `check` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cukiln.binary.image import Entry
from cukiln.compat.loaders import Verdict
from cukiln.compat.rules import Machine
from cukiln.errors import fix_lines, printable

# From best to worst.
VERDICTS = ("native", "jit", "partial", "unknown", "fails")
_MOST_RESULTS_SHOWN = 50


@dataclass(frozen=True)
class LibraryResult:
    """Whether one library of a wheel, archive or folder runs, or one module of a program.

    Its other fields are as those of a `Result`.

    Attributes:
        file: The library's path in the wheel, archive or folder.
        file_offset: Where a program's module starts in it. None for a whole library.
        counted: False if it is an alternative to another library that runs at least as well.
    """

    file: str
    file_offset: int | None
    counted: bool
    verdict: str
    entry: Entry | None
    error: str | None
    cause: str
    reason: str


@dataclass(frozen=True)
class Result:
    """Whether a file's GPU code runs on one GPU and driver.

    Attributes:
        gpu: The GPU's name.
        target: The GPU's own target, such as `sm_90`. None if the GPU is not known.
        driver: The driver that was given, or else the lowest that works. None if none would do.
        verdict: `native`, `jit`, `partial`, `fails` or `unknown`.
        entry: The entry that would run.
        error: The `CUDA_ERROR_*` name that the driver would give.
        cause: The name of what is wrong, such as `no-code-for-gpu`. Empty if the code runs.
        reason: The verdict in words.
        fix: Ways to fix it, one a line. Each is enough alone.
        libraries: The result for each file that holds GPU code, if there is more than one. For
            one program that embeds several modules, the result for each of those.
    """

    gpu: str
    target: str | None
    driver: str | None
    verdict: str
    entry: Entry | None
    error: str | None
    cause: str
    reason: str
    fix: str
    libraries: tuple[LibraryResult, ...] = field(default=(), kw_only=True, repr=False)


@dataclass(frozen=True)
class Report(Result):
    """What `check` found: a `Result` for each machine.

    A report is a `Result` itself: that of the worst machine, or in a survey of the best generation.

    Attributes:
        results: The result for each machine.
        is_survey: Whether each GPU generation was checked, rather than particular machines.
        loader: The loader whose rules were applied: `driver` or `cukiln`.
    """

    results: tuple[Result, ...]
    is_survey: bool
    loader: str

    def _repr_html_(self) -> str:
        """Returns the table that a notebook shows for it."""
        from cukiln.html_tables import HtmlTable, tables_html

        headings = "GPU", "Target", "Driver", "Verdict", "Reason", "Fix, any one of"
        table = HtmlTable(headings, list(map(_table_row, self._results_as_shown())))
        return tables_html(self._title(), [table])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Writes what IPython shows on a terminal, where the repr would be one long line."""
        results = self._results_as_shown()
        lines = [self._title()]
        for result in results[:_MOST_RESULTS_SHOWN]:
            lines += _text_lines(result)
        if more := len(results[_MOST_RESULTS_SHOWN:]):
            lines.append(f"and {more:,} more")
        printer.text(printable("\n".join(lines)))

    def _title(self) -> str:
        verdicts = [result.verdict for result in self.results]
        counts = [f"{verdicts.count(name):,} {name}" for name in VERDICTS if name in verdicts]
        subject = "cukiln.Report on each generation of GPU" if self.is_survey else "cukiln.Report"
        return f"{subject}: {', '.join(counts)}"

    def _results_as_shown(self) -> list[Result]:
        results = list(self.results)
        if not self.is_survey:  # the worst first, since a long table loses its last rows
            results.sort(key=lambda result: -VERDICTS.index(result.verdict))
        return results


def _text_lines(result: Result) -> list[str]:
    driver = f" with driver {result.driver}" if result.driver else ""
    cause = f" [{result.cause}]" if result.cause else ""
    details = [*result.reason.splitlines(), *fix_lines(result.fix)]
    return [f"{result.gpu}{driver}: {result.verdict}{cause}", *(f"  {line}" for line in details)]


def _table_row(result: Result) -> tuple[str | None, ...]:
    reason = f"{result.reason} [{result.cause}]" if result.cause else result.reason
    return result.gpu, result.target, result.driver, result.verdict, reason, result.fix


def severity_of(verdict: Verdict) -> tuple[int, float]:
    """Returns a key that sorts verdicts from best to worst."""
    return VERDICTS.index(verdict.verdict), verdict.failing_fraction


def result_of(
    machine: Machine,
    verdict: Verdict,
    fix: Sequence[str],
    libraries: tuple[LibraryResult, ...] = (),
) -> Result:
    return Result(
        gpu=machine.gpu_name,
        target=f"sm_{machine.gpu}" if machine.gpu else None,
        driver=machine.driver_name,
        verdict=verdict.verdict,
        entry=verdict.entry,
        error=verdict.error,
        cause=verdict.cause,
        reason=verdict.reason,
        fix="\n".join(fix),
        libraries=libraries,
    )
