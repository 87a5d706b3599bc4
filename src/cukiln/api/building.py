"""`build`: a project's kernels, compiled ahead of time into one bundle."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cukiln.api.orders import order_of, terms_of
from cukiln.api.settings import pin_of
from cukiln.binary import kiln
from cukiln.binary.image import Label
from cukiln.binary.region import File, Region, naming_damage
from cukiln.builder import choosing
from cukiln.bundle import freshness, matrix, plan
from cukiln.bundle.config import Config, ModuleConfig, read_config
from cukiln.compat.rules import Machine
from cukiln.compiler.build import Build
from cukiln.compiler.files import NO_FILE
from cukiln.compiler.request import StrPath, absolute, strings_of
from cukiln.errors import BundleError, InputError, ToolkitError
from cukiln.files import write_file
from cukiln.log import log
from cukiln.runtime.devices import whole_number
from cukiln.targets.lists import parse_targets
from cukiln.toolchain.choose import pinned_version
from cukiln.toolchain.find import find_toolkits
from cukiln.toolchain.tools import find_programs

# A build with no fleet imports nothing of the readers and the load rules.
if TYPE_CHECKING:
    from cukiln.compat.report import Result


@dataclass(frozen=True)
class Bundle:
    """What `build` made. `builds` has each compile, after the module and defines that it is for.
    `results` are the verdicts for the fleet. `inputs` are the files read, the compiler's too."""

    path: Path
    builds: tuple[tuple[Label, Build], ...] = field(repr=False)
    results: "tuple[Result, ...]" = field(repr=False)
    inputs: tuple[Path, ...] = field(repr=False)
    _modules: Sequence[kiln.Contents] = field(repr=False)
    _data: bytes = field(repr=False)


class Project(NamedTuple):
    config: Config
    fleet: Sequence[Machine]


def build(
    config: StrPath = ".",
    output: StrPath | None = None,
    *,
    targets: str | Iterable[str] | None = None,
    fleet: StrPath | None = None,
    executor: Executor | None = None,
    jobs: int | None = None,
    refresh: bool = False,
) -> Bundle:
    """Compile what a `cukiln.toml` lists, and write one bundle, whole or not at all.

    `config` is that file, a `pyproject.toml` with `[tool.cukiln]`, or the folder of either.
    `output`, `targets` and `fleet` replace the file's own.
    `executor` is as for `compile_many`, and `jobs` limits how many compiles run at once.
    `refresh` compiles again, whatever the cache holds.
    """
    project = project_of(read_config(config), output, targets, fleet)
    bundle = assemble(project, executor, jobs, refresh)
    refuse_overwriting([bundle.path], bundle)
    write_file(bundle.path, bundle._data, parents=True)
    return bundle


def project_of(
    config: Config,
    output: StrPath | None,
    targets: str | Iterable[str] | None,
    fleet: StrPath | None,
) -> Project:
    for name, given in {"output": output, "fleet": fleet}.items():
        if given is not None:
            config = config._replace(**{name: absolute(*strings_of(name, [given]))})  # type: ignore[arg-type]
    if targets is not None:
        texts = [targets] if isinstance(targets, str) else map(str, targets)
        config = config._replace(targets=parse_targets(texts))
    if not config.targets and not config.fleet:
        raise InputError(
            f"{config.path} names no targets and no fleet",
            cause="invalid-config",
            fix=['add targets = ["sm_80", "sm_90"]', 'add fleet = "fleet.csv"'],
        )
    if not config.fleet:
        return Project(config, ())
    from cukiln.api.checking import read_fleet

    return Project(config, read_fleet(config.fleet))


def assemble(
    project: Project, executor: Executor | None, jobs: int | None, refresh: bool
) -> Bundle:
    """All but the writing."""
    config, fleet = project
    if fleet:
        from cukiln.bundle import coverage

        coverage.require_working(fleet)
    choosing.forget_choices()
    modules = [_planned(it, project, refresh) for it in config.modules]
    limit = None if jobs is None else whole_number("jobs", jobs, 1, 1024)
    combinations = matrix.build_all(modules, config.driver, executor, limit)
    is_settled = config.targets and config.targets.settles_ptx
    adds_ptx = not is_settled if config.ptx is None else config.ptx
    contents = [matrix.contents_of(it, adds_ptx=adds_ptx) for it in combinations]
    builds = tuple((it.label, build) for it in combinations for _, build in it.builds)
    read = [it for _, build in builds for it in build._inputs]
    states = freshness.states_of(read)
    described = freshness.described(config, fleet, states)
    if edits := list(freshness.changes(config, fleet, described)):
        raise BundleError(
            "A file was edited during the build",
            cause="source-changed",
            evidence="\n".join(edits),
            fix="build again",
        )
    data = kiln.pack(contents, described)
    files = [config.path]
    if config.fleet:
        from cukiln.api.checking import fleet_files

        files += config.fleet, *fleet_files(config.fleet)  # a folder's age tells of a new snapshot
    files += (path for path, it in states.items() if it not in ("", NO_FILE))
    files += filter(
        os.path.isfile, dict.fromkeys(path for it in read for path in (*it.outside, *it.tools))
    )
    inputs = tuple(map(Path, dict.fromkeys(files)))
    results = coverage.require_covered(data, fleet) if fleet else ()
    return Bundle(Path(config.output), builds, results, inputs, contents, data)


def require_fresh(project: Project) -> None:
    """Raises unless the bundle is whole, and was made from the files and settings of today."""
    from cukiln.binary.reader import read_image

    path = project.config.output
    try:
        image = read_image(path)
        with naming_damage(path):
            inputs = kiln.Bundle(Region(File(path), 0, os.path.getsize(path)), path).inputs
        for entry in image.entries:
            entry.read(), entry.kernels()
        reasons = list(freshness.changes(*project, inputs))
    except InputError as error:
        reasons = [f"{error.summary}. {error.evidence}"]
    if reasons:
        raise BundleError(
            f"{path} is out of date",
            cause="stale-bundle",
            evidence="\n".join(reasons),
            fix="run cukiln build",
        )


def refuse_overwriting(outputs: Iterable[Path], bundle: Bundle) -> None:
    present = [it for it in outputs if it.exists()]
    for path in present:
        if any(path.samefile(it) for it in bundle.inputs):
            raise InputError(
                f"The output {path} is one of the inputs, and is left alone",
                cause="usage",
                fix="give it a name of its own",
            )


def _planned(module: ModuleConfig, project: Project, refresh: bool) -> matrix.Planned:
    config, fleet = project
    settings = {**module.settings, "refresh": refresh}
    settings["include_dirs"] = list(map(config.resolve, settings.get("include_dirs", ())))
    pin = pin_of(settings.get("toolkit"))
    if "toolkit" in settings and not pinned_version(pin):
        pin = config.resolve(pin)
    paths = [Path(config.resolve(it)) for it in module.sources]
    with module.table.blaming():
        order = order_of(paths if len(paths) > 1 else paths[0], settings)
        terms = terms_of(settings)._replace(in_batch=True)
    try:
        return matrix.Planned(module, order, terms, plan.steps_of(order, config, fleet, pin))
    except ToolkitError as error:
        if order.compiler != "auto" or _has_nvrtc() or not find_programs("nvcc"):
            raise
        log(f"{error.summary}, so nvcc compiles {module.name}")
    order = order.with_each(compiler="nvcc")
    return matrix.Planned(module, order, terms, plan.steps_of(order, config, fleet, pin))


def _has_nvrtc() -> bool:
    return any(it.libraries for it in find_toolkits())
