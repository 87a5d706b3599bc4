"""The source of a tuned kernel: what each of the space's names is to it, and how each is built."""

from collections.abc import Collection, Iterator
from concurrent.futures import Executor
from threading import Event

from cukiln.binary.templates import split_arguments
from cukiln.builder.cached_compile import scan_source
from cukiln.builder.key import SourceLookup
from cukiln.builder.plan import with_nvcc_retry
from cukiln.builder.request import BuildRequest
from cukiln.builder.toolkits import PROCESS_CHOOSER
from cukiln.cache.store import digest
from cukiln.compiler.deadline import start_deadline
from cukiln.compiler.jobs.job import CompileJob
from cukiln.compiler.signatures.type_names import CUDA_TYPE_NAMES
from cukiln.compiler.sources.lexer import code_of, split_words
from cukiln.errors import closest, listed
from cukiln.loader.builds import build_and_load
from cukiln.loader.templates.arguments import by_position
from cukiln.log import warn
from cukiln.operators.definition import SETTINGS
from cukiln.runtime.driver.devices import Device, context_of, relaxed_capture
from cukiln.tuning.configurations import Configuration, tuning_error
from cukiln.tuning.variables import Configured
from cukiln.winners.sources import settings_of


class TunableSource:
    """Builds a kernel for any configuration, and always from the same files.

    Args:
        request: How to build the source, without the space's defines.
        kernel: The kernel's name.
        device: The GPU.
        names: The space's parameters.
        in_launch: The names that the rules for the launch take.

    Attributes:
        settings: Those that every configuration is compiled with, as a winners file has them.
        fingerprint: A digest of those, and of the source, its headers and the toolkit.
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
        jobs, self.settings = [job for job, _ in scans], settings_of(request.module)
        self.fingerprint = digest(
            [key for _, key in scans], self.settings, repr(request.module.budget)
        )
        function, has_arguments, rest = kernel.partition("<")
        templates = [
            template
            for job in jobs
            for template in job.declarations.source_templates.kernels
            if f"::{template.name}".endswith(f"::{function.strip().removeprefix('::')}")
        ]
        in_templates = {each.name for template in templates for each in template.parameters}
        self._template_names = [name for name in names if name in in_templates]
        self._function, self._given = kernel, dict[str, str]()
        if has_arguments and self._template_names:  # or its defaults would complete the template
            given = by_position(templates[0], split_arguments(rest.rpartition(">")[0])) or {}
            self._function, self._given = (
                function,
                {name: each.text for name, each in given.items()},
            )
        self._words = {
            word for job in jobs for file in job.files for word in split_words(code_of(file.text))
        }
        others = [name for name in names if name not in (*SETTINGS, *self._template_names)]
        is_scanned = not any(job.incomplete_scan for job in jobs)
        unmentioned = {name for name in others if is_scanned and name not in self._words}
        # One that only the launch uses would cost a compile for each of its values.
        self._define_names = [name for name in others if name not in unmentioned & {*in_launch}]
        for name in sorted(unmentioned - {*in_launch}):
            guess = (
                f" Is it {close}?"
                if (close := closest(name, sorted(self._words, reverse=True)))
                else ""
            )
            warn(f"{name} is tuned as a define, but {request.module.name} never names it.{guess}")
        if fixed := {*self.settings.get("defines", ()), *self._given} & {*names}:
            evidence = f"{listed(fixed)} is in its space, and is also given a value of its own."
            raise tuning_error(kernel, evidence, "keep one")

    def defines_of(self, configuration: Configuration) -> Configuration:
        """A dtype becomes CUDA's type for it, unless the source has a word of that name."""
        values = ((name, configuration[name]) for name in self._define_names)
        return {
            name: value if value in self._words else CUDA_TYPE_NAMES.get(value, value)
            for name, value in values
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
            tuned = {name: configuration[name] for name in self._template_names}
            kernel = module[self._function].specialize(**self._given, **tuned)
        return Configured(module, kernel)


def _scan(request: BuildRequest) -> Iterator[tuple[CompileJob, str]]:
    choice = PROCESS_CHOOSER.choose(request.module, request.target)
    for spec in request.module.sources:
        scanned, key = scan_source(SourceLookup(spec, choice), start_deadline(request.timeout))
        yield scanned.job, key
