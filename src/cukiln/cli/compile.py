"""`cukiln compile`."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import cukiln
from cukiln.cli import output
from cukiln.cli.options import PATH, describing_a_compile, reporting, settings_of
from cukiln.errors import Diagnostic, InputError
from cukiln.files import write_file

if TYPE_CHECKING:
    from cukiln.compiler.build import Build

_SOURCE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".cpp")
_EACH = "{target}"


@click.command("compile")
@click.argument("sources", type=PATH, nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "--target", multiple=True, help="As sm_90a, or sm_86,sm_90. The default is this machine's GPU."
)
@describing_a_compile
@click.option("--lto", is_flag=True, help="Optimise across the sources.")
@click.option(
    "--variant", multiple=True, help="As 'tma when target>=sm_90', then 'plain -DNO_TMA'."
)
@click.option("--fallback", is_flag=True, help="If a variant fails, warn and try the next.")
@click.option("--max-registers", type=int, metavar="N", help="Fail if a kernel uses more.")
@click.option("--max-spill-bytes", type=int, metavar="N", help="Fail if a kernel spills more.")
@click.option(
    "--max-stack-bytes", type=int, metavar="N", help="Fail if a kernel's stack is larger."
)
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop a compile that takes longer.")
@click.option("--refresh", is_flag=True, help="Compile again, whatever the cache holds.")
@click.option(
    "-o",
    "--output",
    "out",
    type=PATH,
    help=f"Write the cubin, or PTX to a .ptx file. {_EACH} is filled in.",
)
@reporting
def compile_command(
    sources: tuple[Path, ...],
    target: tuple[str, ...],
    variant: tuple[str, ...],
    out: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Compile through the cache, and link several sources. With --target, no GPU is needed."""
    targets = list(dict.fromkeys(it for text in target for it in re.split(r"[,; ]+", text.strip())))
    if out:
        _check_output(out, sources, len(targets))
    settings = settings_of(flags | {"variants": tuple(map(_variant_of, variant))})
    source = list(sources) if len(sources) > 1 else sources[0]
    if len(targets) > 1:
        builds = cukiln.compile(source, targets, **settings)
    else:
        builds = [cukiln.compile(source, next(iter(targets), None), **settings)]
    paths = [out and Path(str(out).replace(_EACH, it.target)) for it in builds]
    contents = {to: _content(it, to) for it, to in zip(builds, paths, strict=True) if to}
    for to, content in contents.items():
        write_file(to, content)
    if as_json:
        _print_json(builds, paths)
        return
    output.print_diagnostics(_diagnostics(builds))
    for build, path in zip(builds, paths, strict=True):
        _print_report(build, " + ".join(map(str, sources)), path)


def _variant_of(text: str) -> "cukiln.Variant":
    """A name, then options, then `when` and a condition."""
    head, _, condition = text.partition(" when ")
    name, *options = head.split() or [""]
    return cukiln.Variant(name, options=options, when=condition)


def _check_output(out: Path, sources: Sequence[Path], targets: int) -> None:
    is_source = out.exists() and any(it.exists() and out.samefile(it) for it in sources)
    if is_source or out.suffix.lower() in _SOURCE_SUFFIXES:
        raise InputError(
            f"The output {out} is named like a source file, and is left alone",
            cause="usage",
            fix="end its name in .cubin or .ptx",
        )
    if targets > 1 and _EACH not in str(out):
        raise InputError(
            f"{targets} targets cannot all be written to {out}",
            cause="usage",
            fix=[f"name it as k.{_EACH}.cubin", "make one file of them with cukiln build"],
        )


def _content(build: "Build", out: Path) -> bytes:
    if out.suffix.lower() != ".ptx" and not build.target.startswith("compute"):
        return build.cubin
    if not build.ptx:
        raise InputError("Linked code has no PTX", cause="usage", fix="write a .cubin")
    return build.ptx.encode()


def _diagnostics(builds: Sequence["Build"]) -> Sequence[Diagnostic]:
    if len(builds) == 1:
        return builds[0].diagnostics
    from cukiln.compiler.messages import fold_targets

    return fold_targets((it.target, it.diagnostics) for it in builds)


def _print_json(builds: Sequence["Build"], paths: Sequence[Path | None]) -> None:
    each = [
        output.build_json(build) | {"output": path and str(path)}
        for build, path in zip(builds, paths, strict=True)
    ]
    overall = {
        "cache": "hit" if all(it.cached for it in builds) else "miss",
        "diagnostics": [asdict(it) for it in _diagnostics(builds)],
        "builds": each,
    }
    output.print_json({**(each[0] if len(each) == 1 else {}), **overall})


def _print_report(build: "Build", name: str, out: Path | None) -> None:
    if "ptxas info" in build.log:  # which was asked for
        output.print_text(build.log.rstrip(), to_stderr=True)
    facts = [build.target, *([f"variant {build.variant}"] if build.variant else [])]
    facts += [f"cache {'hit' if build.cached else 'miss'}", *([f"written to {out}"] if out else [])]
    output.print_text(f"{name}: {', '.join(facts)}")
    output.print_text("\n".join(f"  {line}" for line in build.reason.splitlines()))
    if build.kernels:
        output.print_kernels(build.kernels.values())
    elif build.templates:
        output.print_text(f"It has only templates: {', '.join(build.templates)}")
        output.print_text("Each needs --name, as --name 'reduce<float>'.")
    else:
        output.print_text("It has no kernels.")
