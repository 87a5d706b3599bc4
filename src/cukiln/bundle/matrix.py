"""Builds every combination of every module, and picks the entries that go into the bundle."""

import itertools
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import NamedTuple

from cukiln.binary.image import ModuleLabel
from cukiln.binary.kiln import BundleEntry, BundleModule
from cukiln.builder.batch import build_many
from cukiln.builder.parameter_limit import require_parameters_fit
from cukiln.builder.ptx_options import ptx_options_of
from cukiln.builder.request import BuildRequest, ModuleSpec
from cukiln.builder.toolkits import ToolkitChooser
from cukiln.builder.variants import fits
from cukiln.bundle.config import ModuleConfig
from cukiln.bundle.entries import entry_of
from cukiln.bundle.exports import unique_identifier
from cukiln.bundle.plan import BuildStep, Planner
from cukiln.bundle.tuned import with_instantiations
from cukiln.compiler.build import Build, details_of
from cukiln.compiler.messages.instantiations import instantiation_fix
from cukiln.errors import BundleError, Error
from cukiln.targets.facts import Version
from cukiln.targets.target import Target, parse_target

_FAR_FUTURE = Target(990)  # stands for the GPUs that do not exist yet


class PlannedModule(NamedTuple):
    """A module and its compiles. Its `spec` does not have the defines of the matrix yet."""

    config: ModuleConfig
    spec: ModuleSpec
    planner: Planner
    steps: Sequence[BuildStep]
    timeout: float | None
    refresh: bool


@dataclass
class Combination:
    """A module with one value of each define. `stem` is its name in exported files."""

    module: PlannedModule
    label: ModuleLabel
    stem: str
    spec: ModuleSpec
    builds: list[tuple[BuildStep, Build]] = field(default_factory=list)

    def request_for(self, step: BuildStep) -> BuildRequest:
        timeout, refresh = self.module.timeout, self.module.refresh
        # A module with only templates is an error here, whose fix is in the file's own terms.
        return BuildRequest(self.spec, step.target, timeout, refresh, expects_templates=True)


def combinations_of(modules: Sequence[PlannedModule]) -> list[Combination]:
    """Returns each module once for each combination of its defines, with no builds yet."""
    stems: set[str] = set()
    return [combination for module in modules for combination in _combinations(module, stems)]


def build_all(
    modules: Sequence[PlannedModule],
    chooser: ToolkitChooser,
    executor: Executor | None,
    jobs: int | None,
) -> list[Combination]:
    """Builds every combination of every module, for each of its targets.

    The first error is raised only after the other builds have finished, so that they are cached.
    """
    combinations = combinations_of(modules)
    pending = [
        (combination, step) for combination in combinations for step in combination.module.steps
    ]
    while pending:
        requests = [combination.request_for(step) for combination, step in pending]
        results = build_many(requests, "Building", executor, jobs, chooser)
        builds = _builds_or_raise(results, [combination.label for combination, _ in pending])
        finished, pending = zip(pending, builds, strict=True), []
        for (combination, step), build in finished:
            _require_kernels(combination, build)
            if driver := combination.module.planner.driver:
                require_parameters_fit(build, driver, BundleError)
            combination.builds.append((step, build))
            further_steps = combination.module.planner.steps_after(step, parse_target(build.target))
            pending += [(combination, further) for further in further_steps]
    return combinations


def _builds_or_raise(
    results: Sequence[Build | Error], labels: Sequence[ModuleLabel]
) -> list[Build]:
    """Returns the builds if all succeeded. Otherwise raises the first error, naming its module."""
    builds = [result for result in results if isinstance(result, Build)]
    for label, result in zip(labels, results, strict=True):
        if isinstance(result, Error):
            result.summary = f"{label}: {result.summary}"
            result.evidence += (
                f"\n{len(results) - len(builds):,} of {len(results):,} builds failed."
            )
            if result.cause == "undefined-symbol":  # each of `sources` is a module of its own
                result.fix += (
                    f", as source = [...] in a table [modules.{label.name}], not in sources"
                )
            raise result
    return builds


def contents_of(combination: Combination, *, adds_ptx: bool) -> BundleModule:
    """Returns the cubins and PTX that go into the bundle for one combination.

    With `adds_ptx`, one more PTX is kept, so that the module also runs on later GPUs.
    """
    build_for_later_gpus = _build_for_later_gpus(combination) if adds_ptx else None
    entries: dict[str, BundleEntry] = {}
    for step, build in combination.builds:
        kinds = ("ptx",) if build.target.startswith("compute") else step.kinds
        if "ptx" in kinds and not build.ptx:
            raise BundleError(
                f"{combination.label} is linked, so it has no PTX for {build.target}",
                cause="invalid-target",
                fix=f"list the target as {build.target}, or with -real",
            )
        for kind in (*kinds, *(["ptx"] if build is build_for_later_gpus else [])):
            entry = entry_of(build, kind)
            if kind == "ptx":
                entry = entry._replace(options=ptx_options_of(combination.spec, build))
            # Of two entries for one target, the older toolkit's runs on more drivers.
            kept = entries.setdefault(entry.target, entry)
            if Version.parse(entry.toolkit) < Version.parse(kept.toolkit):
                entries[entry.target] = entry
    return BundleModule(combination.label, combination.stem, list(entries.values()))


def _build_for_later_gpus(combination: Combination) -> Build | None:
    """Returns the build for the highest target, of those whose PTX suits later GPUs."""
    builds = (build for _, build in combination.builds)
    portable = (build for build in builds if _suits_later_gpus(build, combination.spec))
    return max(portable, key=lambda build: parse_target(build.target).number, default=None)


def _suits_later_gpus(build: Build, module: ModuleSpec) -> bool:
    """Says whether a build has PTX that later GPUs can run, and that its variant allows them."""
    variant_allows = all(
        fits(variant, _FAR_FUTURE, Version.parse(build.toolkit))
        for variant in module.variants
        if variant.name == build.variant
    )
    return variant_allows and bool(build.ptx) and not parse_target(build.target).suffix


def _combinations(module: PlannedModule, stems: set[str]) -> Iterator[Combination]:
    """Yields the module once for each combination of its defines. Adds each stem to `stems`."""
    name, matrices = module.config.name, module.config.matrices
    rows = (
        zip(matrix, values, strict=True)
        for matrix in matrices
        for values in itertools.product(*matrix.values())
    )
    sets = list({frozenset(defines.items()): defines for defines in map(dict, rows)}.values())
    shared = set(sets[0].items()).intersection(*(defines.items() for defines in sets))
    for defines in sets:
        with module.config.table.locating_errors():
            spec = module.spec.with_flags(defines, ())
            if module.config.winners:
                spec = with_instantiations(spec, module.config.winners, defines)
        varied = [
            f"{macro}_{value}" for macro, value in defines.items() if (macro, value) not in shared
        ]
        stem = unique_identifier("_".join([name, *varied]), stems)
        yield Combination(module, ModuleLabel(name, defines), stem, spec)


def _require_kernels(combination: Combination, build: Build) -> None:
    if not build.kernels:
        examples, config = list(details_of(build).examples.values()), combination.module.config
        fix = instantiation_fix(examples) if examples else "check its #if lines"
        # At the top of the file, the names would apply to every module.
        if "names=" in fix and config.table.keys[-1] == "sources":
            source = json.dumps(config.sources, ensure_ascii=False)
            fix = f"move it to a table [modules.{config.name}] as source = {source}; there, {fix}"
        raise BundleError(
            f"{combination.label} yields no kernel for {build.target}",
            cause="no-kernels",
            evidence=f"{combination.spec.name} has no __global__ function that is compiled.",
            fix=fix,
        )
