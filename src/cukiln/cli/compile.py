"""`cukiln compile`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cukiln import api
from cukiln.cli import output
from cukiln.compiler.build import Build
from cukiln.errors import InputError

_SOURCE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".cpp")


def compile_command(
    source: Annotated[Path, Argument(help="A CUDA C++ file.", readable=False)],
    target: Annotated[
        str | None, Option(help="As sm_90 or sm_90a. The default is this machine's GPU.")
    ] = None,
    define: Annotated[
        list[str] | None, Option("--define", "-D", metavar="NAME[=VALUE]", help="Define a macro.")
    ] = None,
    include: Annotated[
        list[Path] | None, Option("--include", "-I", metavar="DIR", help="Look for headers here.")
    ] = None,
    name: Annotated[
        list[str] | None, Option(help="Instantiate a template, as 'reduce<float>'.")
    ] = None,
    option: Annotated[
        list[str] | None, Option(help="Pass an option to NVRTC, as --option=--use_fast_math.")
    ] = None,
    debug: Annotated[bool, Option("--debug", "-G", help="Build for a debugger.")] = False,
    lineinfo: Annotated[
        bool, Option("--lineinfo", help="Keep source lines for profilers.")
    ] = False,
    toolkit: Annotated[str | None, Option(help="Pin a CUDA version or folder.")] = None,
    driver: Annotated[str | None, Option(help="The oldest driver that must accept it.")] = None,
    timeout: Annotated[float | None, Option(help="Stop after this many seconds.")] = None,
    out: Annotated[
        Path | None,
        Option("--output", "-o", readable=False, help="Write the cubin, or PTX to a .ptx file."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    traceback: Annotated[bool, Option("--traceback", help="Show an error's traceback.")] = False,
) -> None:
    """Compile a source for a GPU, through the cache. With --target, no GPU is needed."""
    if out:
        _check_output(out, source)
    build = api.compile(
        source,
        target,
        include_dirs=include or (),
        options=[*(f"--define-macro={it}" for it in define or ()), *(option or ())],
        names=name or (),
        debug=debug,
        lineinfo=lineinfo,
        toolkit=toolkit,
        driver=driver,
        timeout=timeout,
    )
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


def _print_json(build: Build, out: Path | None) -> None:
    output.print_json(
        {
            "cache": "hit" if build.cached else "miss",
            "target": build.target,
            "toolkit": build.toolkit,
            "reason": build.reason,
            "output": out and str(out),
            "diagnostics": [asdict(it) for it in build.diagnostics],
            "kernels": [
                {
                    "name": name,
                    "symbol": it.symbol,
                    "parameters": [parameter.type for parameter in it.parameters],
                    "registers": it.registers,
                    "shared_bytes": it.shared_bytes,
                    "stack_bytes": it.stack_bytes,
                }
                for name, it in build.kernels.items()
            ],
        }
    )


def _print_report(build: Build, source: Path, out: Path | None) -> None:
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
    output.print_table(
        ("Kernel", "Registers", "Shared bytes", "Stack bytes"),
        (
            (it.signature, it.registers, it.shared_bytes, it.stack_bytes)
            for it in build.kernels.values()
        ),
    )
