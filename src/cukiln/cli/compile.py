"""`cukiln compile`: compiles sources through the cache, and reports their kernels."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import cukiln
from cukiln.cli import output
from cukiln.cli.options import PATH, report_options
from cukiln.errors import Diagnostic, InputError
from cukiln.files import write_output
from cukiln.flags import budget_options, compile_options, compile_settings

if TYPE_CHECKING:
    from cukiln.builder.twins import Coverage
    from cukiln.compiler.build import Build

_SOURCE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".cpp")
_TARGET_PLACEHOLDER = "{target}"


@click.command("compile")
@click.argument("sources", type=PATH, nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "--target", multiple=True, help="As sm_90a, or sm_86,sm_90. The default is this machine's GPU."
)
@compile_options
@click.option("--lto", is_flag=True, help="Optimise across the sources.")
@click.option(
    "--variant", multiple=True, help="As 'tma when target>=sm_90', then 'plain -DNO_TMA'."
)
@click.option("--fallback", is_flag=True, help="If a variant fails, warn and try the next.")
@budget_options
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop a compile that takes longer.")
@click.option("--refresh", is_flag=True, help="Compile again, whatever the cache holds.")
@click.option(
    "--sanitize",
    is_flag=True,
    help="Also build each kernel's checked twin, and list what it leaves unchecked.",
)
@click.option(
    "-o",
    "--output",
    "out",
    type=PATH,
    help=f"Write the cubin, or PTX to a .ptx file. {_TARGET_PLACEHOLDER} is filled in.",
)
@report_options
def compile_command(
    sources: tuple[Path, ...],
    target: tuple[str, ...],
    variant: tuple[str, ...],
    sanitize: bool,
    out: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Compile through the cache, and link several sources. With --target, no GPU is needed."""
    target_names = (name for text in target for name in re.split(r"[,; ]+", text.strip()))
    targets = list(dict.fromkeys(target_names))
    if out:
        _check_output(out, sources, len(targets))
    settings = compile_settings(flags | {"variants": tuple(map(_parse_variant, variant))})
    source = list(sources) if len(sources) > 1 else sources[0]
    if len(targets) > 1:
        builds = cukiln.compile(source, targets, **settings)
    else:
        builds = [cukiln.compile(source, next(iter(targets), None), **settings)]
    coverages = [_coverage_of(source, build, settings) if sanitize else None for build in builds]
    paths = [out and Path(str(out).replace(_TARGET_PLACEHOLDER, build.target)) for build in builds]
    files = {
        path: _code_for(path, build) for build, path in zip(builds, paths, strict=True) if path
    }
    for file, code in files.items():
        write_output(file, code)
    if as_json:
        _print_json(builds, paths, coverages)
        return
    output.print_diagnostics(_diagnostics(builds))
    for build, path, coverage in zip(builds, paths, coverages, strict=True):
        _print_report(build, " + ".join(map(str, sources)), path)
        if coverage:
            _print_coverage(coverage, build)


def _coverage_of(
    source: Path | list[Path], build: "Build", settings: Mapping[str, Any]
) -> "Coverage":
    from cukiln.api.compile import request_for
    from cukiln.builder.request import module_spec
    from cukiln.builder.twins import coverage_of

    same = {name: value for name, value in settings.items() if name != "driver"}
    request = request_for(module_spec(source, same), build.target, settings.get("driver"), same)
    return coverage_of(request, build)


def _parse_variant(text: str) -> "cukiln.Variant":
    """Parses the value of --variant: a name, any options, and then `when` and a condition."""
    head, _, condition = text.partition(" when ")
    name, *options = head.split() or [""]
    return cukiln.Variant(name, options=options, when=condition)


def _check_output(out: Path, sources: Sequence[Path], target_count: int) -> None:
    """Raises if the output could replace a source, or would be one file for several targets."""
    is_source = out.exists() and any(source.exists() and out.samefile(source) for source in sources)
    if is_source or out.suffix.lower() in _SOURCE_SUFFIXES:
        raise InputError(
            f"The output {out} is named like a source file, and is left alone",
            cause="usage",
            fix="end its name in .cubin or .ptx",
        )
    if target_count > 1 and _TARGET_PLACEHOLDER not in str(out):
        raise InputError(
            f"{target_count} targets cannot all be written to {out}",
            cause="usage",
            fix=[
                f"name it as k.{_TARGET_PLACEHOLDER}.cubin",
                "make one file of them with cukiln build",
            ],
        )


def _code_for(out: Path, build: "Build") -> bytes:
    """Returns the PTX for a .ptx file or a virtual target, and otherwise the cubin."""
    if out.suffix.lower() != ".ptx" and not build.target.startswith("compute"):
        return build.cubin
    if not build.ptx:
        raise InputError("Linked code has no PTX", cause="usage", fix="write a .cubin")
    return build.ptx.encode()


def _diagnostics(builds: Sequence["Build"]) -> Sequence[Diagnostic]:
    """Returns the builds' messages. One that several targets gave is listed once."""
    if len(builds) == 1:
        return builds[0].diagnostics
    from cukiln.compiler.messages.parser import merge_across_targets

    return merge_across_targets((build.target, build.diagnostics) for build in builds)


def _print_json(
    builds: Sequence["Build"], paths: Sequence[Path | None], coverages: Sequence["Coverage | None"]
) -> None:
    builds_json = [
        output.build_json(build) | {"output": path and str(path)} | _coverage_json(coverage)
        for build, path, coverage in zip(builds, paths, coverages, strict=True)
    ]
    overall: dict[str, object] = {
        "cache": output.cache_outcome(all(build.cached for build in builds)),
        "diagnostics": output.diagnostics_json(_diagnostics(builds)),
        "builds": builds_json,
    }
    # A single build's fields also stand at the top level.
    output.print_json(builds_json[0] | overall if len(builds_json) == 1 else overall)


def _coverage_json(coverage: "Coverage | None") -> dict[str, object]:
    if not coverage:
        return {}
    unchecked = [
        {"file": place.file, "line": place.line, "instruction": opcode}
        for place, opcode in coverage.unchecked
    ]
    return {"accesses": {"checked": coverage.checked, "unchecked": unchecked}}


def _print_coverage(coverage: "Coverage", build: "Build") -> None:
    checked = output.pluralize(coverage.checked, "access", "accesses")
    output.print_text(f"Sanitized: {checked} checked, {len(coverage.unchecked):,} unchecked.")
    counts = Counter(place.before(opcode) for place, opcode in coverage.unchecked)
    for text, count in counts.items():
        output.print_text(f"  {text}" + f" ({count:,} times)" * (count > 1))
    if build.templates:
        output.print_text("A template counts only where it is instantiated, as --name does.")


def _print_report(build: "Build", name: str, out: Path | None) -> None:
    if "ptxas info" in build.log:  # the user asked for it, with an option such as -Xptxas -v
        output.print_text(build.log.rstrip(), to_stderr=True)
    facts = [build.target]
    if build.variant:
        facts.append(f"variant {build.variant}")
    facts.append(f"cache {output.cache_outcome(build.cached)}")
    if out:
        facts.append(f"written to {out}")
    output.print_text(f"{name}: {', '.join(facts)}")
    output.print_text("\n".join(f"  {line}" for line in build.reason.splitlines()))
    if build.kernels:
        output.print_kernels(build.kernels.values())
    elif build.templates:
        output.print_text(f"It has only templates: {', '.join(build.templates)}")
    else:
        output.print_text("It has no kernels.")
