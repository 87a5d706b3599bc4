"""Builds every combination of every module, and picks the pieces that go into the bundle."""

import itertools
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import NamedTuple

from cukiln.binary.image import Label
from cukiln.binary.kiln import Contents, Piece
from cukiln.binary.ptx import version_of
from cukiln.binary.signature import signatures_to_json
from cukiln.builder.many import produce_all
from cukiln.builder.order import Order, Task, Terms
from cukiln.builder.variants import fits
from cukiln.bundle import plan
from cukiln.bundle.config import ModuleConfig
from cukiln.bundle.exports import identifier_for
from cukiln.bundle.plan import Step
from cukiln.compiler.build import Build
from cukiln.compiler.request import varied
from cukiln.errors import BundleError, Error
from cukiln.targets.facts import Version
from cukiln.targets.target import Target, parse_target

_FAR_FUTURE = Target(990)


class Planned(NamedTuple):
    """A module, with its defines still left out of its order."""

    config: ModuleConfig
    order: Order
    terms: Terms
    steps: Sequence[Step]


@dataclass
class Combination:
    """A module with one value of each define."""

    label: Label
    stem: str
    order: Order
    terms: Terms
    builds: list[tuple[Step, Build]] = field(default_factory=list)


def build_all(
    modules: Sequence[Planned], driver: Version | None, executor: Executor | None, jobs: int | None
) -> list[Combination]:
    """Raises the first error once all the rest is built, and so cached."""
    stems: set[str] = set()
    each = [(it, module.steps) for module in modules for it in _combinations(module, stems)]
    pending = [(it, step) for it, steps in each for step in steps]
    while pending:
        tasks = [Task(it.order, step.goal, it.terms) for it, step in pending]
        results = produce_all(tasks, "Building", executor, jobs)
        failed = [
            (at.label, it)
            for (at, _), it in zip(pending, results, strict=True)
            if isinstance(it, Error)
        ]
        if failed:
            label, error = failed[0]
            error.summary = f"{label}: {error.summary}"
            error.evidence += f"\n{len(failed):,} of {len(tasks):,} builds failed."
            raise error
        done, pending = zip(pending, results, strict=True), []
        for (combination, step), build in done:
            assert isinstance(build, Build)
            _require_kernels(combination, build)
            combination.builds.append((step, build))
            rest = plan.left_out(step, parse_target(build.target), driver)
            pending += [(combination, it) for it in rest]
    return [it for it, _ in each]


def contents_of(combination: Combination, *, adds_ptx: bool) -> Contents:
    """The PTX that is added is that of the highest target that suits later GPUs."""
    builds = [build for _, build in combination.builds]
    portable = [it for it in builds if adds_ptx and _suits_later_gpus(it, combination.order)]
    fallback = max(portable, key=lambda it: parse_target(it.target).number, default=None)
    pieces: dict[str, Piece] = {}
    for step, build in combination.builds:
        kinds = ("ptx",) if build.target.startswith("compute") else step.kinds
        if "ptx" in kinds and not build.ptx:
            raise BundleError(
                f"{combination.label} is linked, so it has no PTX for {build.target}",
                cause="invalid-target",
                fix=f"list the target as {build.target}, or with -real",
            )
        signatures = json.dumps(signatures_to_json(build.kernels, build.variables)).encode()
        for kind in (*kinds, *(["ptx"] if build is fallback else [])):
            piece = _piece(kind, build, signatures)
            # Of two for one target, the older toolkit's runs on more drivers.
            rival = pieces.setdefault(piece.target, piece)
            pieces[piece.target] = min(rival, piece, key=lambda it: Version.parse(it.toolkit))
    return Contents(combination.label, combination.stem, list(pieces.values()))


def _suits_later_gpus(build: Build, order: Order) -> bool:
    own = (it for it in order.variants if it.name == build.variant)
    is_meant = all(fits(it, _FAR_FUTURE, Version.parse(build.toolkit)) for it in own)
    return is_meant and bool(build.ptx) and not parse_target(build.target).suffix


def _combinations(module: Planned, stems: set[str]) -> Iterator[Combination]:
    name, matrix = module.config.name, module.config.matrix
    for values in itertools.product(*matrix.values()):
        defines = dict(zip(matrix, values, strict=True))
        with module.config.table.blaming():
            sources = tuple(varied(it, defines, ()) for it in module.order.sources)
        words = [name, *(f"{key}_{it}" for key, it in defines.items() if len(matrix[key]) > 1)]
        stem = identifier_for("_".join(words), stems)
        order = module.order._replace(sources=sources)
        yield Combination(Label(name, defines), stem, order, module.terms)


def _require_kernels(combination: Combination, build: Build) -> None:
    if not build.kernels:
        raise BundleError(
            f"{combination.label} yields no kernel for {build.target}",
            cause="no-kernels",
            evidence=f"{combination.order.name} has no __global__ function that is compiled.",
            fix=['instantiate its templates, as names = ["reduce<float>"]', "check its #if lines"],
        )


def _piece(kind: str, build: Build, signatures: bytes) -> Piece:
    number = build.target.partition("_")[2]
    if kind == "ptx":
        target, version, code = f"compute_{number}", version_of(build.ptx), build.ptx.encode()
    else:
        target, version, code = f"sm_{number}", Version(1, build.cubin[8]), build.cubin
    return Piece(kind, target, version, build.toolkit, build.variant, code, signatures)
