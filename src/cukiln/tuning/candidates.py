"""Builds one configuration, and rules it out if it cannot be launched. Nothing is run here."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from threading import Event
from typing import Any, NamedTuple

from cukiln.binary import elf
from cukiln.binary.cubin import Cubin
from cukiln.binary.region import Region
from cukiln.cache.store import digest
from cukiln.compiler.processes.slots import usable_cores
from cukiln.errors import ArgumentError, CompileError, Error, InputError, LaunchError, NotFoundError
from cukiln.loader.templates.kernel import kernel_for
from cukiln.runtime.arguments.call import CheckedArray
from cukiln.runtime.launch.settings import shape_of
from cukiln.tuning.calls import outline_of
from cukiln.tuning.configurations import Configuration
from cukiln.tuning.rules import TuningRules
from cukiln.tuning.sandbox.launches import portable_launch
from cukiln.tuning.sandbox.messages import PortableLaunch
from cukiln.tuning.source import TunableSource
from cukiln.tuning.trials import CANNOT_LAUNCH, NOT_COMPILED, SLOWER, Trial
from cukiln.tuning.variables import VariableValues

_BUILDS_ON_EXECUTOR = 64


class BuiltCandidate(NamedTuple):
    """A configuration that is ready to run. Or else it has no `launch`, and `error` says why."""

    trial: Trial
    launch: PortableLaunch | None = None
    arrays: Sequence[CheckedArray] = ()
    error: Error | None = None


class CandidateBuilder:
    """Builds the candidates for one call, on threads that only wait for the compilers' processes.

    Attributes:
        width: How many builds can run at once.
    """

    def __init__(
        self,
        source: TunableSource,
        rules: TuningRules,
        variables: VariableValues,
        arguments: Sequence[object],
        executor: Executor | None,
    ) -> None:
        self.source, self._rules, self._variables = source, rules, variables
        self._arguments, self._outline = arguments, list(map(outline_of, arguments))
        self._executor, self._cancelled = executor, Event()
        self.width = _BUILDS_ON_EXECUTOR if executor else usable_cores()
        self._threads = ThreadPoolExecutor(self.width, "cukiln")

    def start(self, configuration: Configuration) -> Future[BuiltCandidate]:
        settings = self._rules.settings_for(configuration, self._outline)
        return self._threads.submit(self._build, configuration, settings, self._cancelled)

    def cancel(self) -> None:
        """Stops the builds that have been started. Later ones are not affected."""
        self._cancelled.set()
        self._threads.shutdown(cancel_futures=True)
        self._cancelled, self._threads = Event(), ThreadPoolExecutor(self.width, "cukiln")

    def _build(
        self, configuration: Configuration, settings: dict[str, Any], cancelled: Event
    ) -> BuiltCandidate:
        trial = Trial(configuration, NOT_COMPILED)
        try:
            module, template = self.source.load(configuration, self._executor, cancelled)
            kernel = kernel_for(template, self._arguments)
            info = kernel.info
            trial = Trial(
                configuration,
                CANNOT_LAUNCH,
                registers=info.registers,
                shared_bytes=info.shared_bytes,
                spill_bytes=info.spill_bytes,
            )
            kernel.configure(**settings)
            written = self._variables.write_to(kernel, module)
            values = {symbol: variable.numpy().tobytes() for symbol, variable in written.items()}
            launch, arrays = portable_launch(kernel, settings, self._arguments, values)
        except (CompileError, NotFoundError, InputError, ArgumentError, LaunchError) as error:
            if error.cause == "worker-lost":
                raise
            return BuiltCandidate(replace(trial, reason=reason_for(error)), error=error)
        dynamic = int(settings.get("shared_bytes", 0))
        trial = replace(
            trial,
            outcome=SLOWER,
            shared_bytes=info.shared_bytes + dynamic,
            occupancy=kernel.occupancy(settings["block"], dynamic).fraction,
            _code=_digest_of(launch),
        )
        return BuiltCandidate(trial, launch, arrays)


def reason_for(error: Error) -> str:
    """Returns the line of an error that says the most."""
    diagnostics = error.diagnostics if isinstance(error, CompileError) else ()
    if messages := [each.message for each in diagnostics if each.severity == "error"]:
        return messages[0].partition("\n")[0]
    evidence = error.evidence.partition("\n")[0]
    return evidence if isinstance(error, LaunchError) else f"{error.summary}. {evidence}".strip()


def _digest_of(launch: PortableLaunch) -> str:
    """Returns a digest that two launches share only if the GPU would do the very same."""
    is_cubin, info = launch.image.startswith(elf.MAGIC), launch.kernel
    code = (
        Cubin(Region.of(launch.image)).code_of(info.symbol)
        if is_cubin
        else [launch.image, info.symbol]
    )
    settings = [
        shape_of(name, value) if name in ("grid", "block") else value
        for name, value in launch.settings.items()
    ]
    return digest(code, info.registers, info.shared_bytes, info.cluster, settings, launch.arguments)
