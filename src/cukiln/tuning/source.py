"""The source of a tuned kernel: what each of the space's names is to it, and how each is built."""

from collections.abc import Collection, Iterator
from concurrent.futures import Executor
from threading import Event

from cukiln.builder.cached_compile import scan_source
from cukiln.builder.key import SourceLookup
from cukiln.builder.plan import with_nvcc_retry
from cukiln.builder.request import BuildRequest
from cukiln.builder.toolkits import PROCESS_CHOOSER
from cukiln.compiler.deadline import start_deadline
from cukiln.compiler.jobs.job import CompileJob
from cukiln.compiler.sources.lexer import code_of, split_words
from cukiln.errors import closest, listed
from cukiln.loader.builds import build_and_load
from cukiln.log import warn
from cukiln.operators.definition import SETTINGS
from cukiln.runtime.driver.devices import Device, context_of, relaxed_capture
from cukiln.tuning.rules import Configuration, tuning_error
from cukiln.tuning.variables import Configured


class TunableSource:
    """Builds a kernel for any configuration, and always from the same files.

    Args:
        request: How to build the source, without the space's defines.
        kernel: The kernel's name.
        device: The GPU.
        names: The space's parameters.
        in_launch: The names that the rules for the launch take.

    Attributes:
        fingerprint: The cache's keys for the source, its headers, the options and the toolkit.
    """

    def __init__(
        self,
        request: BuildRequest,
        kernel: str,
        device: Device,
        names: Collection[str],
        in_launch: Collection[str],
    ) -> None:
        self.request, self.kernel, self.device = request, kernel, device
        scans, _, _ = with_nvcc_retry(request, lambda each: list(_scan(each)))
        jobs, self.fingerprint = [job for job, _ in scans], [key for _, key in scans]
        function = f"::{kernel.partition('<')[0].partition('(')[0].strip().removeprefix('::')}"
        self._template_names = {
            parameter.name
            for job in jobs
            for template in job.declarations.source_templates.kernels
            for parameter in template.parameters
            if f"::{template.name}".endswith(function) and parameter.name in names
        }
        words = {
            word for job in jobs for file in job.files for word in split_words(code_of(file.text))
        }
        others = [name for name in names if name not in (*SETTINGS, *self._template_names)]
        # One that only the launch uses would cost a compile for each of its values.
        unmentioned = (
            []
            if any(job.incomplete_scan for job in jobs)
            else [name for name in others if name not in words]
        )
        self._define_names = [
            name for name in others if name not in unmentioned or name not in in_launch
        ]
        for name in (name for name in unmentioned if name not in in_launch):
            guess = f" Is it {close}?" if (close := closest(name, words)) else ""
            warn(f"{name} is tuned as a define, but {request.module.name} never names it.{guess}")
        if fixed := self.fixed_defines.keys() & names:
            evidence = f"{listed(fixed)} is both in its space and among its defines."
            raise tuning_error(kernel, evidence, "keep one")

    @property
    def fixed_defines(self) -> dict[str, str]:
        """The defines that every configuration has."""
        return dict(self.request.module.sources[0].defines)

    def defines_of(self, configuration: Configuration) -> Configuration:
        return {name: configuration[name] for name in self._define_names}

    def template_arguments_of(self, configuration: Configuration) -> Configuration:
        return {
            name: value for name, value in configuration.items() if name in self._template_names
        }

    def load(
        self,
        configuration: Configuration,
        executor: Executor | None = None,
        cancelled: Event | None = None,
    ) -> Configured:
        """Builds and loads a configuration. Any later instantiation is built in the same way."""
        spec = self.request.module.with_flags(self.defines_of(configuration), ())
        request = self.request._replace(module=spec, executor=executor, cancelled=cancelled)
        with relaxed_capture(context_of(self.device)):
            module = build_and_load(request, self.device, ())
            kernel = module[self.kernel].specialize(**self.template_arguments_of(configuration))
        return Configured(module, kernel)


def _scan(request: BuildRequest) -> Iterator[tuple[CompileJob, str]]:
    choice = PROCESS_CHOOSER.choose(request.module, request.target)
    for spec in request.module.sources:
        scanned, key = scan_source(SourceLookup(spec, choice), start_deadline(request.timeout))
        yield scanned.job, key
