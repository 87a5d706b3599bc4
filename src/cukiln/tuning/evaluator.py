"""Checks the results of a call's candidates, and times those that are right."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cukiln.builder.plan import build_module
from cukiln.builder.request import module_spec
from cukiln.compiler.build import Build
from cukiln.errors import nearest
from cukiln.operators.choices import CallSite
from cukiln.runtime.arguments.call import CheckedArray, unwrapped
from cukiln.runtime.arguments.keywords import python_name
from cukiln.tuning.candidates import BuiltCandidate
from cukiln.tuning.configurations import tuning_error
from cukiln.tuning.rules import TuningRules
from cukiln.tuning.sandbox.memory import ArrayCopies
from cukiln.tuning.sandbox.messages import OUTSIDE, CandidateError, PortableLaunch, Wanted
from cukiln.tuning.sandbox.outputs import Output
from cukiln.tuning.sandbox.process import Sandbox
from cukiln.tuning.source import TunableSource
from cukiln.tuning.trials import WRONG, Trial, failed

_COMPARER = Path(__file__).with_name("sandbox") / "compare.cu"
_TELLING_SHARE = 0.01  # of an output's items, which are right beforehand by more than chance
_LEAST_SECONDS = 1e-9  # since the noise of timing can exceed all that an empty kernel takes
# Unless the user sets a limit: for a run before any is timed, and then as a multiple of the best.
_FIRST_LIMIT, _LEAST_LIMIT, _LIMIT_FACTOR = 60.0, 2.0, 20


class Criteria(NamedTuple):
    """How candidates are judged, as `tune` was told."""

    tolerance: float | None
    ignored: Collection[str]
    cold: bool
    run_timeout: float | None


def _build_comparer(source: TunableSource) -> Build:
    compiler = "nvcc" if source.request.module.compiler == "nvcc" else "auto"
    return build_module(
        source.request._replace(module=module_spec(_COMPARER, {"compiler": compiler}), timeout=None)
    )


class Evaluator:
    """Judges the candidates of one call.

    An output may hold its right values already, as after an earlier run, and a candidate that
    skipped some items would then pass. So each candidate is run again with such an output zeroed,
    and the items that stay zero are its `Trial._skipped`. Only a comparison with the other
    candidates tells whether it should have written them.
    """

    def __init__(
        self,
        source: TunableSource,
        rules: TuningRules,
        criteria: Criteria,
        arguments: Sequence[object],
        site: CallSite,
    ) -> None:
        self._source, self._rules, self._criteria = source, rules, criteria
        self._arguments, self._site = arguments, site
        self._outputs: dict[str, Output] = {}
        self._checked: list[str] = []
        self._wanted: Mapping[str, Wanted] | None = None
        self._right_before: dict[str, int] = {}  # how many items of each such output are not zero
        self._telling: set[str] = set()  # the outputs in which a wrong result would show
        self._is_loaded, self._best = False, math.inf
        self._sandbox = Sandbox(source.device)

    def close(self) -> None:
        self._sandbox.close()

    @property
    def has_reference(self) -> bool:
        return self._wanted is not None

    @property
    def is_telling(self) -> bool:
        """Whether any output is changed by a run, and is more than zeros and NaNs after it."""
        return bool(self._telling)

    def measure(self, candidate: BuiltCandidate, seconds: float, cutoff: float = math.inf) -> Trial:
        """Checks and times a candidate. With no `expect`, the first that runs is the reference."""
        trial, launch, arrays, _ = candidate
        if not launch:
            return trial
        if not self._is_loaded:
            self._load(arrays)
        try:
            self._require_right(launch)
            if not self.has_reference:
                results = self._sandbox.run("read", self._checked).items()
                self._want({path: self._outputs[path].wanted_as_in(data) for path, data in results})
                self._require_right(launch)  # which it need not be, if it has a race
            (median,) = self.time([launch], seconds, cutoff)
        except CandidateError as loss:
            return failed(trial, *loss.args)
        return replace(trial, seconds=median, _skipped=self._skipped_by(launch))

    def check_finalist(self, candidate: BuiltCandidate) -> Trial:
        """Checks a candidate again, and this time also for reads beside its writable arrays."""
        try:
            if candidate.launch:
                self._require_right(candidate.launch, nan_guards=True)
        except CandidateError as loss:
            return failed(candidate.trial, *loss.args)
        return candidate.trial

    def time(
        self, launches: Sequence[PortableLaunch], seconds: float, cutoff: float = math.inf
    ) -> list[float]:
        """Returns each launch's time, from runs in turn. Raises a `CandidateError` if one fails."""
        times = self._sandbox.run(
            "time", launches, self._criteria.cold, self._limit, seconds, cutoff
        )
        self._best = min(self._best, *times)
        return [max(each, _LEAST_SECONDS) for each in times]

    @property
    def _limit(self) -> float:
        if self._criteria.run_timeout or self._best == math.inf:
            return self._criteria.run_timeout or _FIRST_LIMIT
        return max(_LEAST_LIMIT, _LIMIT_FACTOR * self._best)

    def _load(self, arrays: Sequence[CheckedArray]) -> None:
        device, build = self._source.device, _build_comparer(self._source)
        copies, tolerance = ArrayCopies(arrays, device, self._site.zeroed), self._criteria.tolerance
        self._outputs = {path: Output(array, tolerance) for path, array in copies.writable.items()}
        ignored = {
            self._path_of("ignore", name) for name in (*self._criteria.ignored, *self._site.scratch)
        }
        self._checked = [path for path in self._outputs if path not in ignored]
        code = build.ptx.encode() if build.target.startswith("compute") else build.cubin
        comparer = build.kernels["compare"], code
        self._sandbox.set_up("load", copies.blocks, copies.extents, comparer, device.stack_limit)
        if expect := self._rules.expect:
            self._want(self._expected(expect(list(map(unwrapped, self._arguments)))))
        self._is_loaded = True

    def _expected(self, results: object) -> dict[str, Wanted]:
        if not isinstance(results, Mapping) or not results:
            example = next(iter(self._outputs), "y")
            evidence = f"Its expect gave {'nothing' if results in ({}, None) else 'no dict'}."
            raise tuning_error(self._source.kernel, evidence, f'return {{"{example}": ...}}')
        wanted = {}
        for name, values in results.items():
            path = self._path_of("expect", name)
            try:
                wanted[path] = self._outputs[path].wanted_as_expected(values)
            except (TypeError, ValueError) as error:
                evidence = f"What expect gave for {name} does not fit: {error}."
                raise tuning_error(
                    self._source.kernel, evidence, f"return an array like {name}"
                ) from None
        return wanted

    def _path_of(self, what: str, name: object) -> str:
        paths = {python_name(path): path for path in self._outputs}
        if python_name(name) not in paths:
            evidence = (
                f"Its {what} names {name!r:.100}, which is no array that the kernel can write."
            )
            raise tuning_error(self._source.kernel, evidence, nearest(name, paths))
        return paths[python_name(name)]

    def _want(self, outputs: Mapping[str, Wanted]) -> None:
        self._wanted = outputs
        self._sandbox.set_up("want", outputs)
        for path, wanted in outputs.items():
            changed, nonzero = (
                self._sandbox.run("tally", path, zeroes, None, 0).wrong for zeroes in (False, True)
            )
            if nonzero and (wanted.typical or not self._outputs[path].is_float):
                self._telling.update([path] if changed else [])
                if nonzero - changed > _TELLING_SHARE * nonzero:
                    self._right_before[path] = nonzero

    def _require_right(self, launch: PortableLaunch, *, nan_guards: bool = False) -> None:
        if not (mismatch := self._sandbox.run("check", launch, self._limit, nan_guards)):
            return
        if mismatch.position == OUTSIDE:
            raise CandidateError(
                WRONG, f"it writes {mismatch.items:,} bytes outside {mismatch.path}"
            )
        reason = self._outputs[mismatch.path].describe(mismatch)
        raise CandidateError(
            WRONG, f"{reason}, with NaNs beside the arrays" if nan_guards else reason
        )

    def _skipped_by(self, launch: PortableLaunch) -> dict[str, int]:
        """Counts by path and size, so that a search that is resumed on other data compares none."""
        skipped = {}
        for path, nonzero in list(self._right_before.items()):
            try:
                tally = self._sandbox.run("tally", path, True, launch, self._limit)
            except CandidateError:  # it is an input too, and zeros do not suit it
                del self._right_before[path]
                continue
            if tally.wrong == tally.zeros:  # or else the kernel reads what the array held
                skipped[f"{path} {nonzero}"] = tally.zeros
                self._telling.update([path] if tally.zeros < nonzero else [])
        return skipped
