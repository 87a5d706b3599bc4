"""The verdict on a whole file: over all its modules, with the least change that would fix it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cukiln.binary.image import Entry, Image, Unit
from cukiln.compat.loaders import Loader, Verdict, judge_machine, judge_unit
from cukiln.compat.rules import Machine
from cukiln.errors import InputError
from cukiln.targets.facts import RELEASES, Version

# From best to worst.
VERDICTS = ("native", "jit", "partial", "unknown", "fails")
# A module with no kernel is about this large at most. Device linking adds one for nvcc's default
# target, which would otherwise make a sound library look partial.
_MAYBE_EMPTY_BYTES = 8192
_STATES = {
    "native": "run natively",
    "jit": "need compiling",
    "unknown": "are in doubt",
    "fails": "cannot run",
}


@dataclass(frozen=True)
class Result:
    """The verdict for one GPU and driver.

    `verdict` is `native`, `jit`, `partial`, `fails` or `unknown`. `entry` is the one that would
    run, and `error` the `CUDA_ERROR_*` name that the driver would give. Each line of `fix` is
    enough alone. `driver` is None where none would do.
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
    """All the results. Its own fields are the worst machine's, or the best generation's."""

    results: tuple[Result, ...]
    is_survey: bool  # of each generation, as no machine was named


class Checker:
    """Judges one image. Modules whose entry headers are alike are judged once, by the smallest."""

    def __init__(self, image: Image, loader: Loader) -> None:
        if not image.units:
            raise no_gpu_code(image)
        self._image, self._loader = image, loader
        units = [it for it in image.units if len(image.units) == 1 or not _is_empty(it)]
        alike: dict[object, list[Unit]] = {}
        for unit in units or image.units:
            shape = (
                (it.kind, it.arch, it.version, it.compression, it.grouped) for it in unit.entries
            )
            alike.setdefault((unit.entries[0].file, unit.flaw, *shape), []).append(unit)
        self._samples = [
            (min(it, key=lambda unit: unit.entries[0].size), it) for it in alike.values()
        ]

    def check(self, machine: Machine) -> Result:
        verdict = self._judge(machine)
        fix = list(verdict.fix)
        if verdict.verdict in ("fails", "partial"):
            fix += self._other_driver(machine, verdict)
            is_loadable = (
                self._image.format in ("PTX", "cubin", "fatbin") and self._loader == "driver"
            )
            if is_loadable and Checker(self._image, "cukiln")._judge(machine).runs:
                fix.append("load it with cukiln.load")
        return _result(machine, verdict, fix)

    def check_with_lowest_driver(self, machine: Machine) -> Result:
        """The best verdict that the GPU can have, with the oldest driver that gives it."""
        tried = {it: self._judge(_with_driver(machine, it)) for it in RELEASES}
        workable = [it for it in tried if not judge_machine(_with_driver(machine, it))] or [
            max(tried)
        ]
        lowest = min(workable, key=lambda it: (VERDICTS.index(tried[it].verdict), it))
        if tried[lowest].verdict == "fails" or judge_machine(_with_driver(machine, lowest)):
            return replace(
                _result(machine, tried[workable[-1]], tried[workable[-1]].fix), driver=None
            )
        return _result(_with_driver(machine, lowest), tried[lowest], tried[lowest].fix)

    def _judge(self, machine: Machine) -> Verdict:
        if verdict := judge_machine(machine):
            return verdict
        judged = [(judge_unit(unit, machine, self._loader), alike) for unit, alike in self._samples]
        worst, units = max(judged, key=lambda it: (VERDICTS.index(it[0].verdict), len(it[1])))
        total = sum(len(alike) for _, alike in judged)
        if total > 1:
            count = sum(len(alike) for it, alike in judged if it.verdict == worst.verdict)
            example = worst.entry or units[0].entries[0]
            state = _STATES[worst.verdict]
            summary = f"{'All' if count == total else f'{count:,} of'} {total:,} modules {state}."
            where = f"Module {example.module}, in {example.file}:"
            worst = replace(worst, reason=f"{summary} {where} {worst.reason}")
            if worst.verdict == "fails" and count < total:
                entry = next((it.entry for it, _ in judged if it.runs), None)
                worst = replace(worst, verdict="partial", entry=entry, share_failing=count / total)
        if worst.runs and self._image.problems:
            reason = f"Part of it cannot be read: {self._image.problems[0]}."
            return Verdict(
                "unknown", reason, None, "damaged-image", None, ("copy or build it again",)
            )
        return worst

    def _other_driver(self, machine: Machine, verdict: Verdict) -> list[str]:
        """The nearest driver that does better: the lowest newer one, or else an older branch."""
        tried = {it: self._judge(_with_driver(machine, it)) for it in RELEASES}
        better = [
            driver
            for driver, it in tried.items()
            if it.verdict != "unknown" and _badness(it) < _badness(verdict)
        ]
        if newer := [it for it in better if it > machine.driver]:
            lowest = min(newer, key=lambda it: (tried[it].share_failing, it))
            return [f"update the driver to {RELEASES[lowest].first_driver} or later"]
        if better:
            return [f"go back to a driver of branch {RELEASES[max(better)].first_driver[:3]}"]
        return []


def no_gpu_code(image: Image) -> InputError:
    what = (
        image.format if image.format in ("wheel", "zip", "folder") else f"host-only {image.format}"
    )
    return InputError(
        f"{image.name} is a {what}: it holds no GPU code",
        cause="no-gpu-code",
        evidence="\n".join(image.problems[:10]) or "It has no fatbin, cubin or PTX in it.",
        fix="give the file that nvcc compiled the kernels into",
    )


def report_of(results: Sequence[Result], *, is_survey: bool) -> Report:
    leading = (min if is_survey else max)(results, key=lambda it: VERDICTS.index(it.verdict))
    return Report(**vars(leading), results=tuple(results), is_survey=is_survey)


def _is_empty(unit: Unit) -> bool:
    is_small = all(
        it.size <= _MAYBE_EMPTY_BYTES and it.kind in ("cubin", "ptx") for it in unit.entries
    )
    return (
        is_small
        and not unit.entries[0].relocatable
        and not any(it.kernels() for it in unit.entries)
    )


def _badness(verdict: Verdict) -> tuple[int, float]:
    return VERDICTS.index(verdict.verdict), verdict.share_failing


def _with_driver(machine: Machine, driver: Version) -> Machine:
    return replace(machine, driver=driver, driver_name=RELEASES[driver].first_driver, is_live=False)


def _result(machine: Machine, verdict: Verdict, fix: Sequence[str]) -> Result:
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
