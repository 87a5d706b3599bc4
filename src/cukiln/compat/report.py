"""Judges a whole file over all its modules, and finds the least change that would fix it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from cukiln.binary.image import DEVICE_FORMATS, Entry, Image, LoadUnit, large_kernel_of
from cukiln.compat.loaders import TOO_MANY_PARAMETERS, Loader, Verdict, judge_machine, judge_unit
from cukiln.compat.rules import Machine, gpu_refusal, limits_parameters
from cukiln.errors import InputError
from cukiln.targets.facts import NEWEST, RELEASES, Version, sm_under

# From best to worst.
VERDICTS = ("native", "jit", "partial", "unknown", "fails")
# A module with no kernel is about this large at most. Device linking adds one for nvcc's default
# target, which would otherwise make a working library look partial.
_MAYBE_EMPTY_BYTES = 8192
_FORMAT_UP_TO_CUDA_12 = Version(1, 7)
_VERDICT_PHRASES = {
    "native": "run natively",
    "jit": "need compiling",
    "unknown": "are in doubt",
    "fails": "cannot run",
}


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

        verdicts = [result.verdict for result in self.results]
        counts = [f"{verdicts.count(name):,} {name}" for name in VERDICTS if name in verdicts]
        subject = "cukiln.Report on each generation of GPU" if self.is_survey else "cukiln.Report"
        results = list(self.results)
        if not self.is_survey:  # the worst first, since a long table loses its last rows
            results.sort(key=lambda result: -VERDICTS.index(result.verdict))
        headings = "GPU", "Target", "Driver", "Verdict", "Reason", "Fix, any one of"
        table = HtmlTable(headings, list(map(_table_row, results)))
        return tables_html(f"{subject}: {', '.join(counts)}", [table])


def _table_row(result: Result) -> tuple[str | None, ...]:
    reason = f"{result.reason} [{result.cause}]" if result.cause else result.reason
    return result.gpu, result.target, result.driver, result.verdict, reason, result.fix


class Checker:
    """Judges one image. Modules whose entries have the same headers are judged once, as a rule."""

    def __init__(self, image: Image, loader: Loader) -> None:
        if not image.units:
            raise no_gpu_code_error(image)
        self._image, self.loader = image, loader
        units = [unit for unit in image.units if not is_empty(unit)]
        if not units and len(image.units) == 1:
            raise empty_module_error(image.name)
        by_headers: dict[object, list[LoadUnit]] = {}
        for unit in units or image.units:
            by_headers.setdefault(_headers_of(unit), []).append(unit)
        # Each group of similar modules, with the smallest as its sample.
        self._groups = [(min(similar, key=_size_of), similar) for similar in by_headers.values()]

    def report(self, machines: Iterable[Machine], *, is_survey: bool) -> Report:
        """Checks each machine. One that names no driver gets the lowest that works."""
        results = [
            self.check(machine) if machine.driver_name else self.check_with_lowest_driver(machine)
            for machine in machines
        ]
        pick = min if is_survey else max
        headline = pick(results, key=lambda result: VERDICTS.index(result.verdict))
        return Report(
            **vars(headline), results=tuple(results), is_survey=is_survey, loader=self.loader
        )

    def check(self, machine: Machine) -> Result:
        verdict = self._judge(machine)
        if verdict.entry and len(self._image.units) == 1:
            verdict.entry.kernels()  # raises if it is damaged, as loading it would
        fix = list(verdict.fix)
        if verdict.verdict in ("fails", "partial"):
            fix = list(dict.fromkeys(fix + self._driver_fixes(machine, verdict)))
            is_loadable = self._image.format in DEVICE_FORMATS and self.loader == "driver"
            if is_loadable and Checker(self._image, "cukiln")._judge(machine).runs:
                fix.append("load it with cukiln.load")
        return result_of(machine, verdict, fix)

    def check_with_lowest_driver(self, machine: Machine) -> Result:
        """Returns the best verdict that the GPU can have, with the oldest driver that gives it."""
        verdicts = self._verdicts_by_driver(machine)
        drivers = [
            driver for driver in verdicts if not judge_machine(_with_driver(machine, driver))
        ]
        drivers = drivers or [max(verdicts)]
        # A driver that gives the GPU another number is chosen only if it does better.
        alike = [driver for driver in drivers if sm_under(driver, machine.gpu) == machine.gpu]
        lowest = min(alike + drivers, key=lambda driver: VERDICTS.index(verdicts[driver].verdict))
        best = verdicts[lowest]
        if best.verdict == "fails" or judge_machine(_with_driver(machine, lowest)):
            with_newest = verdicts[(alike or drivers)[-1]]
            return replace(result_of(machine, with_newest, with_newest.fix), driver=None)
        return result_of(_with_driver(machine, lowest), best, best.fix)

    def _verdicts_by_driver(self, machine: Machine) -> dict[Version, Verdict]:
        return {driver: self._judge(_with_driver(machine, driver)) for driver in RELEASES}

    def _judge(self, machine: Machine) -> Verdict:
        if verdict := judge_machine(machine):
            return verdict
        try:
            judged: list[tuple[Verdict, list[LoadUnit]]] = []
            for sample, similar in self._groups:
                judged += self._judge_similar(sample, similar, machine)
        except InputError as error:
            if len(self._image.units) == 1:
                raise
            return _unreadable(f"{error.summary}. {error.evidence}")
        worst, units = max(judged, key=lambda pair: (VERDICTS.index(pair[0].verdict), len(pair[1])))
        total = sum(len(similar) for _, similar in judged)
        if total > 1:
            count = sum(
                len(similar) for verdict, similar in judged if verdict.verdict == worst.verdict
            )
            example = worst.entry or units[0].entries[0]
            state = _VERDICT_PHRASES[worst.verdict]
            summary = f"{'All' if count == total else f'{count:,} of'} {total:,} modules {state}."
            where = f"Module {example.module}, in {example.file}:"
            worst = replace(worst, reason=f"{summary} {where} {worst.reason}")
            if worst.verdict == "fails" and count < total:
                entry = next((verdict.entry for verdict, _ in judged if verdict.runs), None)
                worst = replace(
                    worst, verdict="partial", entry=entry, failing_fraction=count / total
                )
        if worst.runs and self._image.problems:
            return _unreadable(f"{self._image.problems[0]}.")
        return worst

    def _judge_similar(
        self, sample: LoadUnit, similar: list[LoadUnit], machine: Machine
    ) -> list[tuple[Verdict, list[LoadUnit]]]:
        """Returns verdicts, each with the modules that it holds for: one for all, if it can."""
        verdict = judge_unit(sample, machine, self.loader)
        if verdict.verdict == "native" and verdict.entry:
            # Only reading a cubin tells its toolkit. Where that can matter, each is read.
            newest_major = 12 if verdict.entry.version <= _FORMAT_UP_TO_CUDA_12 else NEWEST.major
            if machine.driver.major < newest_major:
                return [(judge_unit(unit, machine, self.loader), [unit]) for unit in similar]
        is_loaded = verdict.runs or verdict.error == TOO_MANY_PARAMETERS
        if is_loaded and limits_parameters(machine.driver):
            return self._judge_by_parameters(similar, machine)
        return [(verdict, similar)]

    def _judge_by_parameters(
        self, similar: list[LoadUnit], machine: Machine
    ) -> list[tuple[Verdict, list[LoadUnit]]]:
        """Judges each module that has a kernel with large parameters, and the others as one."""
        judged, plain = [], []
        for unit in similar:
            suitable = (entry for entry in unit.entries if not gpu_refusal(entry.arch, machine.gpu))
            cubins = [entry for entry in suitable if entry.kind == "cubin"]
            if not cubins or any(map(large_kernel_of, cubins)):
                judged.append((judge_unit(unit, machine, self.loader), [unit]))
            else:
                plain.append(unit)
        if plain:
            judged.append((judge_unit(min(plain, key=_size_of), machine, self.loader), plain))
        return judged

    def _driver_fixes(self, machine: Machine, verdict: Verdict) -> list[str]:
        """Names the nearest driver that does better: the lowest newer one, or an older branch."""
        verdicts = self._verdicts_by_driver(machine)
        better = [
            driver
            for driver, other in verdicts.items()
            if other.verdict != "unknown" and _severity(other) < _severity(verdict)
        ]
        if newer := [driver for driver in better if driver > machine.driver]:
            lowest = min(newer, key=lambda driver: (verdicts[driver].failing_fraction, driver))
            return [f"update the driver to {RELEASES[lowest].first_driver} or later"]
        if better:
            return [f"go back to a driver of branch {RELEASES[max(better)].branch}"]
        return []


def no_gpu_code_error(image: Image) -> InputError:
    """Returns the error for a file with no module in it."""
    description = (
        image.format if image.format in ("wheel", "zip", "folder") else f"host-only {image.format}"
    )
    return InputError(
        f"{image.name} is a {description}: it holds no GPU code",
        cause="no-gpu-code",
        evidence="\n".join(image.problems[:10]) or "It has no fatbin, cubin or PTX in it.",
        fix="give the file that nvcc compiled the kernels into",
    )


def default_loader(image: Image) -> Loader:
    """Returns `cukiln` for an image with a bundle in it, which no driver reads, else `driver`."""
    return "cukiln" if any(unit.label for unit in image.units) else "driver"


def empty_module_error(name: str) -> InputError:
    """Returns the error for a module with no kernel and no variable."""
    return InputError(
        f"{name} holds no kernel and no variable",
        cause="damaged-image",
        evidence="It is cut short after its header, or its source has only templates or functions.",
        fix="copy or build it again",
    )


def is_empty(unit: LoadUnit) -> bool:
    """Tells whether a module holds no kernel and no variable, and so has no say in a verdict."""
    if any(entry.size > _MAYBE_EMPTY_BYTES or entry.relocatable for entry in unit.entries):
        return False
    try:
        return all(entry.is_empty() for entry in unit.entries)
    except InputError:  # which is reported if the damaged entry is the one to run
        return False


def _size_of(unit: LoadUnit) -> int:
    return unit.entries[0].size


def _headers_of(unit: LoadUnit) -> tuple[object, ...]:
    """Returns all that the load rules know of a module without reading its entries' bytes."""
    entries = (
        (entry.kind, entry.arch, entry.version, entry.compression, entry.grouped)
        for entry in unit.entries
    )
    return unit.entries[0].file, unit.encoding_problem, *entries


def _unreadable(problem: str) -> Verdict:
    reason = f"Part of it cannot be read: {problem}"
    return Verdict("unknown", reason, None, "damaged-image", None, ("copy or build it again",))


def _severity(verdict: Verdict) -> tuple[int, float]:
    return VERDICTS.index(verdict.verdict), verdict.failing_fraction


def _with_driver(machine: Machine, driver: Version) -> Machine:
    gpu, name = sm_under(driver, machine.gpu), RELEASES[driver].first_driver
    return replace(machine, gpu=gpu, driver=driver, driver_name=name, is_live=False)


def result_of(machine: Machine, verdict: Verdict, fix: Sequence[str]) -> Result:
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
    )
