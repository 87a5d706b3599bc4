"""Checks the results of a call's candidates, and times those that are right."""

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cukiln.builder.plan import build_module
from cukiln.builder.request import module_spec
from cukiln.compiler.build import Build
from cukiln.errors import nearest
from cukiln.log import warn
from cukiln.runtime.arguments.call import CheckedArray
from cukiln.runtime.arguments.keywords import python_name
from cukiln.tuning.candidates import BuiltCandidate
from cukiln.tuning.results import WRONG, Trial
from cukiln.tuning.rules import TuningRules, tuning_error
from cukiln.tuning.sandbox.memory import ArrayCopies
from cukiln.tuning.sandbox.messages import OUTSIDE, CandidateError, Mismatch, PortableLaunch, Wanted
from cukiln.tuning.sandbox.outputs import Output
from cukiln.tuning.sandbox.process import Sandbox
from cukiln.tuning.source import TunableSource

_COMPARER = Path(__file__).with_name("sandbox") / "compare.cu"
_NAN_BYTE = 0xFF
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


def with_outcome(trial: Trial, outcome: float | CandidateError | None) -> Trial:
    if isinstance(outcome, CandidateError):
        return replace(trial, outcome=outcome.args[0], reason=outcome.args[1], seconds=None)
    return replace(trial, seconds=outcome)


class Evaluator:
    """Judges the candidates of one call. `check` and `time` raise a `CandidateError`.

    An array may hold the right values already, as reused memory does, and a candidate that left it
    alone would then pass. So once a candidate has shown that it needs nothing from an array, that
    array is *blanked* before every run: with NaNs, or with zeros if it holds no floats.
    """

    def __init__(
        self,
        source: TunableSource,
        rules: TuningRules,
        criteria: Criteria,
        arguments: Sequence[object],
    ) -> None:
        self._source, self._rules, self._criteria = source, rules, criteria
        self._arguments = arguments
        self._outputs: dict[str, Output] = {}
        self._checked: list[str] = []
        self._blanks: dict[str, int] = {}
        self._maybe_blank: list[str] = []
        self._is_loaded, self._best = False, math.inf
        self.has_reference = False
        self._sandbox = Sandbox(source.device)

    def close(self) -> None:
        self._sandbox.close()

    def measure(
        self, candidate: BuiltCandidate, seconds: float, cutoff: float = math.inf
    ) -> float | CandidateError:
        """Checks and times one candidate. Returns its time, or why it has failed."""
        trial, launch, arrays, _ = candidate
        if not launch:
            return CandidateError(trial.outcome, trial.reason)
        try:
            self.check(launch, arrays)
            return self.time([launch], seconds, cutoff)[0]
        except CandidateError as loss:
            return loss

    def check(self, launch: PortableLaunch, arrays: Sequence[CheckedArray]) -> None:
        """Runs a candidate once. With no `expect`, the first that runs sets the right results."""
        if not self._is_loaded:
            self._load(arrays)
        if not self.has_reference:
            self._require_right(launch, {})
            results = self._sandbox.run("read", self._checked)
            self._want(
                {path: self._outputs[path].wanted_as_in(data) for path, data in results.items()}
            )
        self._require_right(launch, self._blanks)
        self._find_blanks(launch)

    def time(
        self, launches: Sequence[PortableLaunch], seconds: float, cutoff: float = math.inf
    ) -> list[float]:
        """Returns each launch's time, from runs in turn. Each run starts from the same arrays."""
        restores = self._blanks.keys() != self._outputs.keys()
        settings = restores, self._criteria.cold, self._limit, seconds, cutoff
        times = [
            max(each, _LEAST_SECONDS) for each in self._sandbox.run("time", launches, *settings)
        ]
        self._best = min(self._best, *times)
        return times

    @property
    def _limit(self) -> float:
        if self._criteria.run_timeout or self._best == math.inf:
            return self._criteria.run_timeout or _FIRST_LIMIT
        return max(_LEAST_LIMIT, _LIMIT_FACTOR * self._best)

    def _load(self, arrays: Sequence[CheckedArray]) -> None:
        device, build = self._source.device, _build_comparer(self._source)
        copies = ArrayCopies(arrays, device)
        self._outputs = {
            path: Output(each, self._criteria.tolerance) for path, each in copies.writable.items()
        }
        self._maybe_blank = list(self._outputs)
        ignored = {self._path_of("ignore", name) for name in self._criteria.ignored}
        self._checked = [path for path in self._outputs if path not in ignored]
        code = build.ptx.encode() if build.target.startswith("compute") else build.cubin
        comparer = build.kernels["compare"], code
        self._sandbox.set_up("load", copies.blocks, copies.extents, comparer, device.stack_limit)
        if self._rules.expect:
            self._want(
                self._expected(
                    self._rules.expect.function(*self._rules.expect.arguments_in(self._arguments)),
                    copies,
                )
            )
        elif not self._checked:
            warn(f"{self._source.kernel} has no output to check, so a wrong configuration may win.")
        self._is_loaded = True

    def _expected(self, results: object, copies: ArrayCopies) -> dict[str, Wanted]:
        if not isinstance(results, Mapping) or not results:
            example = next(iter(self._outputs), "y")
            evidence = f"Its expect gave {'nothing' if results in ({}, None) else 'no dict'}."
            raise tuning_error(self._source.kernel, evidence, f'return {{"{example}": ...}}')
        wanted = {}
        for name, values in results.items():
            path = self._path_of("expect", name)
            try:
                wanted[path] = self._outputs[path].wanted_as_expected(values, copies.bytes_of(path))
            except (TypeError, ValueError) as error:
                evidence = f"What expect gave for {name} does not fit: {error}."
                raise tuning_error(
                    self._source.kernel, evidence, f"return an array like {name}"
                ) from None
        self._checked = list(wanted)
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
        self._sandbox.set_up("want", outputs)
        self.has_reference = True

    def _require_right(self, launch: PortableLaunch, blanks: Mapping[str, int]) -> None:
        if mismatch := self._mismatch(launch, blanks):
            if mismatch.position == OUTSIDE:
                raise CandidateError(
                    WRONG, f"it writes {mismatch.items:,} bytes outside {mismatch.path}"
                )
            raise CandidateError(WRONG, self._outputs[mismatch.path].describe(mismatch))

    def _mismatch(self, launch: PortableLaunch, blanks: Mapping[str, int]) -> Mismatch | None:
        mismatch: Mismatch | None = self._sandbox.run("check", launch, blanks, self._limit)
        return mismatch

    def _find_blanks(self, launch: PortableLaunch) -> None:
        """Tries a right candidate with each array blanked.

        With `expect`, this may be a candidate that is right only by luck. So its outputs are tried
        again with the next one.
        """
        undecided, self._maybe_blank = self._maybe_blank, []
        for path in undecided:
            blanks = self._blanks | {path: _NAN_BYTE if self._outputs[path].is_float else 0}
            with contextlib.suppress(CandidateError):
                if not self._mismatch(launch, blanks):
                    self._blanks = blanks
                elif self._rules.expect and path in self._checked:
                    self._maybe_blank.append(path)
