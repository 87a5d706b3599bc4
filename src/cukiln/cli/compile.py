"""`cukiln compile`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import cukiln
from cukiln.cli import output
from cukiln.cli.options import PATH, reporting
from cukiln.errors import InputError

if TYPE_CHECKING:
    from cukiln.compiler.build import Build

_SOURCE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".cpp")


@click.command("compile")
@click.argument("source", type=PATH)
@click.option("--target", help="As sm_90 or sm_90a. The default is this machine's GPU.")
@click.option("-D", "--define", multiple=True, metavar="NAME[=VALUE]", help="Define a macro.")
@click.option("-I", "--include", multiple=True, metavar="DIR", help="Look for headers here.")
@click.option("--name", multiple=True, help="Instantiate a template, as 'reduce<float>'.")
@click.option("--option", multiple=True, help="Pass an option to NVRTC, as --use_fast_math.")
@click.option("-G", "--debug", is_flag=True, help="Build for a debugger.")
@click.option("--lineinfo", is_flag=True, help="Keep source lines for profilers.")
@click.option("--toolkit", help="Pin a CUDA version or folder.")
@click.option("--driver", help="The oldest driver that must accept the result.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop a compile that takes longer.")
@click.option("-o", "--output", "out", type=PATH, help="Write the cubin, or PTX to a .ptx file.")
@reporting
def compile_command(
    source: Path,
    define: tuple[str, ...],
    include: tuple[str, ...],
    name: tuple[str, ...],
    option: tuple[str, ...],
    out: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Compile a source for a GPU, through the cache. With --target, no GPU is needed."""
    if out:
        _check_output(out, source)
    options = [*(f"--define-macro={it}" for it in define), *option]
    build = cukiln.compile(source, include_dirs=include, options=options, names=name, **settings)
    if out:
        is_ptx = out.suffix.lower() == ".ptx" or build.target.startswith("compute")
        output.write_file(out, build.ptx.encode() if is_ptx else build.cubin)
    if as_json:
        _print_json(build, out)
    else:
        _print_report(build, source, out)


def _check_output(out: Path, source: Path) -> None:
    is_source = out.exists() and source.exists() and out.samefile(source)
    if is_source or out.suffix.lower() in _SOURCE_SUFFIXES:
        raise InputError(
            f"The output {out} is named like a source file, and is left alone",
            cause="usage",
            fix="end its name in .cubin or .ptx",
        )


def _print_json(build: "Build", out: Path | None) -> None:
    output.print_json(
        {
            "cache": "hit" if build.cached else "miss",
            "target": build.target,
            "toolkit": build.toolkit,
            "reason": build.reason,
            "output": out and str(out),
            "diagnostics": [asdict(it) for it in build.diagnostics],
            "kernels": [
                output.kernel_json(it) | {"name": name} for name, it in build.kernels.items()
            ],
        }
    )


def _print_report(build: "Build", source: Path, out: Path | None) -> None:
    if build.log.strip():
        output.print_text(build.log.rstrip(), to_stderr=True)
    written = f", written to {out}" if out else ""
    output.print_text(
        f"{source}: {build.target}, cache {'hit' if build.cached else 'miss'}{written}"
    )
    output.print_text("\n".join(f"  {line}" for line in build.reason.splitlines()))
    if not build.kernels:
        output.print_text("It has no kernels. A template needs --name, as --name 'reduce<float>'.")
        return
    output.print_kernels(build.kernels.values())
