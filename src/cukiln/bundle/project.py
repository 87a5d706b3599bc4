"""Builds a project's bundle in memory, and checks one on disk against the project."""

import os
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cukiln.binary import kiln
from cukiln.binary.image import ModuleLabel
from cukiln.binary.region import LazyFile, Region, report_read_errors
from cukiln.builder.request import toolkit_pin
from cukiln.builder.toolkits import PROCESS_CHOOSER, ToolkitChooser
from cukiln.bundle import freshness, matrix, toolchains, tuned
from cukiln.bundle.config import Config, ModuleConfig
from cukiln.bundle.plan import Planner
from cukiln.cache.counters import NOT_STORED
from cukiln.compat.rules import Machine
from cukiln.compiler.build import Build, CompileInputs, details_of
from cukiln.compiler.sources.files import NO_FILE
from cukiln.errors import BundleError, InputError, ToolkitError
from cukiln.log import log
from cukiln.toolchain.choose import pinned_version
from cukiln.validation import timeout_seconds, whole_number

# A build with no fleet imports nothing of the readers and the load rules.
if TYPE_CHECKING:
    from cukiln.compat.report import Result


@dataclass(frozen=True)
class Bundle:
    """A bundle that `build` wrote, with the builds that went into it.

    Attributes:
        path: The bundle's file.
        builds: Each compile, as a pair of the module and defines that it is for, and its `Build`.
        results: The verdict for each machine of the fleet.
        inputs: The files that were read, the compiler's own included.
    """

    path: Path
    builds: tuple[tuple[ModuleLabel, Build], ...] = field(repr=False)
    results: "tuple[Result, ...]" = field(repr=False)
    inputs: tuple[Path, ...] = field(repr=False)


class Project(NamedTuple):
    """A configuration, with the machines of its fleet and the files that they were read from."""

    config: Config
    fleet: Sequence[Machine] = ()
    fleet_files: Sequence[str] = ()


class PackedBundle(NamedTuple):
    """A bundle that is yet to be written: its bytes, and its modules for the exports.

    It `is_checkable` unless it holds a build that the cache would not trust to be the same twice.
    """

    bundle: Bundle
    modules: Sequence[kiln.BundleModule]
    data: bytes
    is_checkable: bool


def build_project(
    project: Project, executor: Executor | None, jobs: int | None, refresh: bool
) -> PackedBundle:
    """Compiles every module for every target, packs the builds, and checks the fleet."""
    config, fleet = project.config, project.fleet
    if fleet:
        from cukiln.bundle import coverage

        coverage.require_working_machines(fleet)
    chooser, started = PROCESS_CHOOSER.for_batch(), time.time_ns()
    modules = [_plan_module(module, project, chooser, refresh) for module in config.modules]
    limit = None if jobs is None else whole_number("jobs", jobs, 1, 1024)
    combinations = matrix.build_all(modules, chooser, executor, limit)
    targets_decide_ptx = config.targets and config.targets.specifies_ptx
    adds_ptx = not targets_decide_ptx if config.ptx is None else config.ptx
    contents = [matrix.contents_of(combination, adds_ptx=adds_ptx) for combination in combinations]
    builds = tuple(
        (combination.label, build)
        for combination in combinations
        for _, build in combination.builds
    )
    inputs = [source for _, build in builds for source in details_of(build).inputs]
    states = toolchains.named_system_headers(combinations) | freshness.file_states(inputs)
    description = freshness.describe_inputs(config, fleet, states)
    description["toolchains"] = toolchains.describe(combinations)
    description["uncacheable"] = _reasons_never_fresh(builds)
    installed = _installed_files(inputs)
    edits = list(freshness.changes(config, fleet, description))
    edits += (f"{path} has changed." for path in installed if _changed_since(started, path))
    if edits:
        raise BundleError(
            "A file was edited during the build",
            cause="source-changed",
            evidence="\n".join(edits),
            fix="build again",
        )
    tuned.warn_of_differences(config, builds)
    data = kiln.pack(contents, description, tuned.contents_of(config))
    sources = [path for path, state in states.items() if state not in ("", NO_FILE)]
    files = dict.fromkeys(
        [config.path, *project.fleet_files, *tuned.files_of(config), *sources, *installed]
    )
    results = coverage.require_covered(data, fleet) if fleet else ()
    bundle = Bundle(Path(config.output), builds, results, tuple(map(Path, files)))
    return PackedBundle(bundle, contents, data, is_checkable=not description["uncacheable"])


def require_up_to_date(project: Project) -> bool:
    """Raises unless the bundle is whole, and a build would make it of the same inputs.

    Returns whether its compilers were compared too, which takes them to be installed.
    """
    from cukiln.binary.reader import read_image

    path, fix = project.config.output, "run cukiln build"
    try:
        image = read_image(path)
        with report_read_errors(path):
            inputs = kiln.BundleFile(Region(LazyFile(path), 0, os.path.getsize(path)), path).inputs
        for entry in image.entries:
            entry.read()  # these raise if the code or the signatures are damaged
            entry.kernels()
        reasons = list(freshness.changes(project.config, project.fleet, inputs))
    except InputError as error:
        inputs, reasons = {}, [f"{error.summary}. {error.evidence}"]
    if not reasons and (reasons := list(map(str, inputs.get("uncacheable", ())))):
        fix = "remove that cause, and run cukiln build\nrun cukiln build in place of the check"
    if outdated := tuned.outdated_winners(project.config):
        reasons, fix = reasons + outdated, "tune again, save the winners, and run cukiln build"
    is_compared = False
    if not reasons and (recorded := inputs.get("toolchains")):
        reasons, is_compared = _toolchain_changes(project, recorded)
    if reasons:
        evidence = "\n".join(reasons)
        raise BundleError(
            f"{path} is out of date", cause="stale-bundle", evidence=evidence, fix=fix
        )
    return is_compared


def refuse_overwriting_inputs(outputs: Iterable[Path], bundle: Bundle) -> None:
    """Raises if one of the output paths is a file that the bundle was made from."""
    for path in filter(Path.exists, outputs):
        if any(map(path.samefile, bundle.inputs)):
            raise InputError(
                f"The output {path} is one of the inputs, and is left alone",
                cause="usage",
                fix="give it a name of its own",
            )


def _toolchain_changes(
    project: Project, recorded: Sequence[toolchains.Toolchain]
) -> tuple[list[str], bool]:
    """Returns how the toolchains have changed, and whether each module's could be compared."""
    chooser, is_compared = PROCESS_CHOOSER.for_batch(), True
    changes: list[str] = []
    for module in project.config.modules:
        try:
            changes += toolchains.changes(_plan_module(module, project, chooser), recorded)
        except (ToolkitError, BundleError) as error:  # the second, if no compiler suits a fleet
            log(f"the compiler of {module.name} is not compared: {error.summary}")
            is_compared = False
    return list(dict.fromkeys(changes)), is_compared


def _plan_module(
    module: ModuleConfig, project: Project, chooser: ToolkitChooser, refresh: bool = False
) -> matrix.PlannedModule:
    """Reads a module's sources and chooses its targets, with nvcc if no NVRTC is installed."""
    config, settings = project.config, module.settings
    pin = toolkit_pin(settings.get("toolkit"))
    if "toolkit" in settings and not pinned_version(pin):
        pin = config.resolve(pin)
    spec = config.spec_of(module)
    with module.table.locating_errors():
        timeout = timeout_seconds(settings.get("timeout"))
    planner = Planner(project.fleet, config.driver, pin, chooser)
    try:
        steps = planner.steps_for(spec, config.targets)
    except ToolkitError as error:
        from cukiln.builder.nvcc_retry import for_nvcc_if_alone

        if not (for_nvcc := for_nvcc_if_alone(spec)):
            raise
        log(f"{error.summary}, so nvcc compiles {module.name}")
        spec = for_nvcc
        steps = planner.steps_for(spec, config.targets)
    return matrix.PlannedModule(module, spec, planner, steps, timeout, bool(refresh))


def _reasons_never_fresh(builds: Sequence[tuple[ModuleLabel, Build]]) -> list[str]:
    """Returns a sentence for each build that is uncacheable, other than for lack of room."""
    sentences = (
        f"{label.name} is never taken to be up to date, since {reason}."
        for label, build in builds
        for counter, reason in details_of(build).uncacheable
        if counter != NOT_STORED
    )
    return list(dict.fromkeys(sentences))


def _changed_since(start_ns: int, path: str) -> bool:
    """Tells whether a file was written after that time. One that is dated ahead was not."""
    return start_ns < os.stat(path).st_mtime_ns <= time.time_ns()


def _installed_files(inputs: Sequence[CompileInputs]) -> list[str]:
    """Returns the system headers and the compiler's files that exist."""
    paths = (path for source in inputs for path in (*source.system_files, *source.tools))
    return list(filter(os.path.isfile, dict.fromkeys(paths)))
